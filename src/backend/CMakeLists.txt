target_sources(kiln_core PRIVATE backends.c)
