/* Decodes binary protobuf so that a message's large arrays can become weights without a second
 * copy, and the file's pages do not stay resident beside them. */
#ifndef KILN_IMPORT_PROTOBUF_H
#define KILN_IMPORT_PROTOBUF_H

#include "base/blob.h"

#include <protobuf-c/protobuf-c.h>

/* Fails with KILN_BAD_INPUT, with `noun`, such as "a caffemodel", in the message. */
kiln_status kiln_protobuf_unpack(const ProtobufCMessageDescriptor *descriptor,
                                 const kiln_blob *bytes, const char *noun,
                                 ProtobufCMessage **out_message);

/* Accepts NULL. */
void kiln_protobuf_free(ProtobufCMessage *message);

/* A blob that outlives the message. `array` is the start of a `bytes` or repeated field in it, and
 * may be NULL if `size` is 0. The result is aligned for any type. */
kiln_status kiln_protobuf_share(const void *array, size_t size, kiln_blob **out_blob);

/* ---- Walking the fields without decoding them ---- */

typedef struct kiln_wire {
    const uint8_t *at, *end;
} kiln_wire;

typedef struct kiln_wire_field {
    uint32_t number;
    ProtobufCWireType type;
    kiln_wire payload; /* empty for a varint */
} kiln_wire_field;

/* Steps past a field. False at the end, or at anything malformed. */
bool kiln_wire_next(kiln_wire *rest, kiln_wire_field *out_field);

#endif
