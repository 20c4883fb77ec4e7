target_sources(kiln_core PRIVATE
  arena.c blob.c cache.c dynlib.c embedded.c file.c map.c shape.c status.c text.c)
