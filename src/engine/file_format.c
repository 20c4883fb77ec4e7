#include "engine/file_format.h"

#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

uint64_t kiln_header_checksum(const kiln_file_header *header, const void *manifest) {
    uint64_t seed = XXH3_64bits(header, offsetof(kiln_file_header, checksum));
    return XXH3_64bits_withSeed(manifest, header->manifest_bytes, seed);
}

kiln_status kiln_section_checksum(const kiln_blob *blob, size_t offset, size_t size,
                                  kiln_checksum_text *out_checksum) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return kiln_no_memory();
    XXH3_64bits_reset(state);
    for (size_t end = offset + size; offset < end; offset += KILN_FILE_PIECE) {
        size_t piece = kiln_min(end - offset, KILN_FILE_PIECE);
        XXH3_64bits_update(state, (const char *)blob->data + offset, piece);
        kiln_blob_evict(blob, offset, piece);
    }
    snprintf(out_checksum->text, sizeof out_checksum->text, "%016" PRIx64,
             (uint64_t)XXH3_64bits_digest(state));
    XXH3_freeState(state);
    return NULL;
}
