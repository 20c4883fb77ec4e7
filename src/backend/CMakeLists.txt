target_sources(kiln_core PRIVATE backends.c crew.c host.c host_threads.c latch.c
                                 reference/reference.c)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(gpu)
add_subdirectory(opencl)
