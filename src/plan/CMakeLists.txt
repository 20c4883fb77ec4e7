target_sources(kiln_core PRIVATE memory.c packing.c placement.c plan.c steps.c view.c)
