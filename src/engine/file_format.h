/* What the reader and the writer of engine files share. */
#ifndef KILN_ENGINE_FILE_FORMAT_H
#define KILN_ENGINE_FILE_FORMAT_H

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the header is written as it lies");

#define KILN_FILE_MAGIC "\x89KILN\r\n\x1a"
#define KILN_FILE_VERSION 1
/* Sections start on this boundary, so that weights are used where they are mapped. */
#define KILN_FILE_ALIGNMENT 64

typedef struct kiln_file_header {
    char magic[8];
    uint32_t version;
    uint32_t manifest_bytes; /* with the spaces that pad it */
    uint64_t file_bytes;
    uint64_t checksum;
} kiln_file_header;

static inline uint64_t kiln_header_checksum(const kiln_file_header *header, const void *manifest) {
    uint64_t seed = XXH3_64bits(header, offsetof(kiln_file_header, checksum));
    return XXH3_64bits_withSeed(manifest, header->manifest_bytes, seed);
}

typedef struct kiln_checksum_text {
    char text[17];
} kiln_checksum_text;

static inline kiln_checksum_text kiln_section_checksum(const void *bytes, size_t size) {
    kiln_checksum_text checksum;
    snprintf(checksum.text, sizeof checksum.text, "%016" PRIx64,
             (uint64_t)XXH3_64bits(bytes, size));
    return checksum;
}

#endif
