#include "base/dynlib.h"

#include <dlfcn.h>
#include <string.h>

kiln_status kiln_load_library(const char *const *names, const kiln_symbol *symbols,
                              size_t symbol_count, void *table) {
    void *library = NULL;
    const char *const *name = names;
    while (*name && !(library = dlopen(*name, RTLD_NOW | RTLD_LOCAL)))
        name++;
    if (!library)
        return kiln_fail(KILN_UNAVAILABLE, "%s was not found", names[0]);
    for (size_t i = 0; i < symbol_count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !symbols[i].optional)
            return kiln_fail(KILN_UNAVAILABLE, "%s is too old: it lacks %s", *name,
                             symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return NULL;
}
