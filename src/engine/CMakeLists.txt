target_sources(kiln_core PRIVATE ../base/json.c ../base/utf8.c)
