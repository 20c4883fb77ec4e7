#include "base/dynlib.h"

#include <dlfcn.h>
#include <string.h>

/* The loader's message starts with the name that it could not find. That is another's if the
 * library is there, but lacks one that it needs. */
static kiln_status open_library(const char *name, void **out_library) {
    *out_library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    const char *cause = *out_library ? NULL : dlerror();
    if (!cause || strncmp(cause, name, strlen(name)) == 0)
        return NULL;
    return kiln_fail(KILN_UNAVAILABLE, "%s cannot be loaded: %s", name, cause);
}

kiln_status kiln_load_library(const char *const *names, const kiln_symbol *symbols,
                              size_t symbol_count, void *table) {
    void *library = NULL;
    kiln_status broken = NULL;
    const char *name = NULL;
    for (size_t i = 0; names[i] && !library; i++) {
        name = names[i];
        broken = kiln_first_failure(broken, open_library(name, &library));
    }
    if (!library)
        return broken ? broken : kiln_fail(KILN_UNAVAILABLE, "%s was not found", names[0]);
    kiln_status_free(broken);
    for (size_t i = 0; i < symbol_count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !symbols[i].optional)
            return kiln_fail(KILN_UNAVAILABLE, "%s is too old: it lacks %s", name, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return NULL;
}
