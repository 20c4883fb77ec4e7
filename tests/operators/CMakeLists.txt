add_library(kiln_operator_cases STATIC
  case.c chains.c conv.c detection.c elementwise.c movement.c reduce.c spatial.c)
target_link_libraries(kiln_operator_cases PUBLIC kiln_test_support)

# With no arguments the program tests the reference back end.
kiln_add_test(operators main.c)
target_link_libraries(test_operators PRIVATE kiln_operator_cases)

function(kiln_add_operator_test name)
  add_test(NAME operators_${name} COMMAND test_operators ${ARGN})
  get_test_property(operators ENVIRONMENT environment)
  set_tests_properties(operators_${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endfunction()

kiln_add_operator_test(cpu cpu)
kiln_add_operator_test(cuda cuda)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64) # else only the processor's widest kernels would run
  foreach(isa plain avx2)
    kiln_add_operator_test(cpu_${isa} cpu)
    set_property(TEST operators_cpu_${isa} APPEND PROPERTY ENVIRONMENT KILN_CPU_ISA=${isa})
  endforeach()
endif()
# These two take a share of the table: waiting threads spin on a busy machine, and OpenCL compilers
# for CPUs are slow. `test_operators opencl` runs all of it.
kiln_add_operator_test(cpu_threads cpu 1/5 --threads=2)
kiln_add_operator_test(opencl opencl 1/11)
