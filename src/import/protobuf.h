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

#endif
