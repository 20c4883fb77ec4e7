target_sources(kiln_core PRIVATE
  arena.c blob.c cache.c dynlib.c embedded.c file.c json.c map.c npy.c shape.c sort.c status.c
  text.c utf8.c)
