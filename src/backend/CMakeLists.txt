target_sources(kiln_core PRIVATE backends.c host.c host_threads.c reference/reference.c)
add_subdirectory(cpu)
