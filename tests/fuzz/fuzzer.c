/* libFuzzer's entry points. $KILN_FUZZ_TARGET chooses the reader. */
#include "fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static kiln_fuzz_target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    const char *name = getenv("KILN_FUZZ_TARGET");
    target = kiln_find_fuzz_target(name ? name : "");
    if (!target) {
        fprintf(stderr, "%s: set KILN_FUZZ_TARGET to a reader, such as cfg\n", **argv);
        exit(2);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    kiln_status_free(target(bytes, size));
    return 0;
}
