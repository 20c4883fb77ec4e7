target_sources(kiln_core PRIVATE optimize.c)
