target_sources(kiln_core PRIVATE backends.c host.c host_threads.c reference/reference.c)
add_subdirectory(cpu)
add_subdirectory(gpu)
add_subdirectory(opencl)
