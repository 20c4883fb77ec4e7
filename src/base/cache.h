/* Results that are slow to make, kept on disk: in $KILN_CACHE_DIR, else $XDG_CACHE_HOME/kiln, else
 * ~/.cache/kiln. Losing one only costs time, so no failure is reported. Any number of threads and
 * processes may share the cache. */
#ifndef KILN_BASE_CACHE_H
#define KILN_BASE_CACHE_H

#include "base/blob.h"

/* `shelf` names a folder and `name` a file in it: neither may come from a user. Gives NULL if the
 * entry is absent or damaged. The bytes are aligned to 8. */
kiln_blob *kiln_cache_load(const char *shelf, const char *name);

void kiln_cache_store(const char *shelf, const char *name, const void *bytes, size_t size);

/* Deletes a shelf's least recently used entries until the rest take at most `max_bytes` of the
 * disk, and what killed writers left there. Files that `is_entry` does not know neither count nor
 * go. */
void kiln_cache_trim(const char *shelf, bool (*is_entry)(const char *name), int64_t max_bytes);

#endif
