/* libFuzzer's entry points. $KILN_FUZZ_TARGET chooses the reader. */
#include "fuzz/mutate.h"
#include "fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t most);

static kiln_fuzz_target *target;
static bool starts_with_protobuf, ends_with_protobuf;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    const char *name = getenv("KILN_FUZZ_TARGET");
    target = kiln_find_fuzz_target(name ? name : "");
    if (!name || !target) {
        fprintf(stderr, "%s: set KILN_FUZZ_TARGET to a reader, such as cfg\n", **argv);
        exit(2);
    }
    starts_with_protobuf = strcmp(name, "onnx") == 0;
    ends_with_protobuf = strcmp(name, "caffemodel") == 0;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    kiln_status_free(target(bytes, size));
    return 0;
}

/* Half of the mutations are libFuzzer's own. The others change the first file, or the rest. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned seed) {
    static const char separator[] = KILN_FUZZ_SEPARATOR;
    if (rand_r(&seed) % 2)
        return LLVMFuzzerMutate(bytes, size, most);
    const char *all = (const char *)bytes, *start = all, *end = all + size;
    const char *middle = memmem(all, size, separator, sizeof separator - 1);
    if (middle && rand_r(&seed) % 2)
        start = middle + sizeof separator - 1;
    else if (middle)
        end = middle;
    kiln_text changed = {0};
    kiln_text_append(&changed, all, start - all);
    if (start == all ? starts_with_protobuf : ends_with_protobuf)
        kiln_mutate_protobuf(start, end - start, &seed, &changed);
    else
        kiln_mutate_text(start, end - start, &seed, &changed);
    kiln_text_append(&changed, end, all + size - end);
    if (!changed.failed && changed.length && changed.length <= most) {
        size = changed.length;
        memcpy(bytes, changed.data, size);
    }
    kiln_text_free(&changed);
    return size;
}
