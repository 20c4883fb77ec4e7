/* What the reader and the writer of engine files share. */
#ifndef KILN_ENGINE_FILE_FORMAT_H
#define KILN_ENGINE_FILE_FORMAT_H

#include "base/blob.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the header is written as it lies");

#define KILN_FILE_MAGIC "\x89KILN\r\n\x1a"
#define KILN_FILE_VERSION 1
/* Sections start on this boundary, so that weights are used where they are mapped. */
#define KILN_FILE_ALIGNMENT 64
/* Sections are read and written this much at a time, and each piece is then evicted. */
#define KILN_FILE_PIECE ((size_t)4 << 20)

typedef struct kiln_file_header {
    char magic[8];
    uint32_t version;
    uint32_t manifest_bytes; /* with the spaces that pad it */
    uint64_t file_bytes;
    uint64_t checksum;
} kiln_file_header;

uint64_t kiln_header_checksum(const kiln_file_header *header, const void *manifest);

typedef struct kiln_checksum_text {
    char text[17];
} kiln_checksum_text;

/* Of a range of `blob`. A mapped file never becomes resident as a whole. */
kiln_status kiln_section_checksum(const kiln_blob *blob, size_t offset, size_t size,
                                  kiln_checksum_text *out_checksum);

#endif
