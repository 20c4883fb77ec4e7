# Only the header is needed to build: the library is loaded at run time.
find_path(KILN_OPENCL_INCLUDE CL/cl.h)
if(KILN_OPENCL_INCLUDE)
  target_include_directories(kiln_core SYSTEM PRIVATE ${KILN_OPENCL_INCLUDE})
else()
  kiln_note_missing(opencl-c-headers)
endif()
target_sources(kiln_core PRIVATE api.c device.c driver.c sequence.c)
kiln_embed(kiln_core kiln_opencl_files kernels/prelude.h)
