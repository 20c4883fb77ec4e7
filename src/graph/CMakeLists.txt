file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c)
target_sources(kiln_core PRIVATE ${sources})
