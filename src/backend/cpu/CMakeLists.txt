kiln_require(cpuinfo cpuinfo.h libcpuinfo-dev)

target_sources(kiln_core PRIVATE
  backend.c chain.c conv.c deconv.c dense.c depthwise.c direct.c elementwise.c folded.c lines.c
  lower.c machine.c map.c matmul.c pack.c prologue.c shuffle.c spatial.c stage.c stem.c team.c
  winograd.c)

# The kernels are compiled once for each instruction set; machine.c chooses among them at run time.
function(kiln_add_cpu_kernels isa)
  add_library(kiln_${isa}_kernels OBJECT
    kernels/copy.c kernels/depthwise.c kernels/elementwise.c kernels/folded.c kernels/gemm.c
    kernels/lines.c kernels/sliding.c kernels/sparse.c kernels/spatial.c kernels/table.c
    kernels/winograd.c)
  target_include_directories(kiln_${isa}_kernels PRIVATE
                             $<TARGET_PROPERTY:kiln_core,INCLUDE_DIRECTORIES>)
  target_compile_definitions(kiln_${isa}_kernels PRIVATE _GNU_SOURCE KILN_ISA_$<UPPER_CASE:${isa}>)
  target_compile_options(kiln_${isa}_kernels PRIVATE -ffp-contract=off ${ARGN})
  target_sources(kiln_core PRIVATE $<TARGET_OBJECTS:kiln_${isa}_kernels>)
endfunction()

kiln_add_cpu_kernels(plain)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  kiln_add_cpu_kernels(avx2 -mavx2 -mfma -mbmi)
  kiln_add_cpu_kernels(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mbmi)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # GCC's first scheduling pass hoists loads until the sums no longer fit the registers.
  kiln_add_cpu_kernels(neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
