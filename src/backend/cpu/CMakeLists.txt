target_sources(kiln_core PRIVATE backend.c)
