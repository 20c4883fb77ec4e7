#include "import/protobuf.h"

#include "import/limits.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* Allocations from this size up are blobs. */
#define SHARED_BYTES ((size_t)1 << 14)
#define EVICTION_BYTES ((size_t)1 << 22)
#define BLOB_ALIGNMENT 64

/* ---- The wire format ---- */

static uint64_t read_varint(kiln_wire *bytes) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && bytes->at < bytes->end; shift += 7) {
        value |= (uint64_t)(*bytes->at & 0x7f) << shift;
        if (*bytes->at++ < 0x80)
            break;
    }
    return value;
}

bool kiln_wire_next(kiln_wire *rest, kiln_wire_field *out_field) {
    uint64_t tag = read_varint(rest), type = tag & 7, length = 0;
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT)
        read_varint(rest);
    else if (type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        length = read_varint(rest);
    else if (type == PROTOBUF_C_WIRE_TYPE_64BIT || type == PROTOBUF_C_WIRE_TYPE_32BIT)
        length = type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    else
        return false;
    if (tag < 8 || length > (size_t)(rest->end - rest->at))
        return false;
    *out_field = (kiln_wire_field){(uint32_t)(tag >> 3), type, {rest->at, rest->at + length}};
    rest->at += length;
    return true;
}

/* ---- Limits ---- */

/* Decoding makes a hundred bytes of two, so messages are counted first. Anything malformed only
 * ends the count: the decoder reports it. */
enum {
    MAX_MESSAGES = 20 * KILN_MAX_LAYERS,
    MAX_SCHEMA_FIELDS = 32, /* in one kind of message; any more are not counted */
};

/* No schema here is recursive, so the schema bounds the depth. */
static kiln_status count_messages(const ProtobufCMessageDescriptor *schema, kiln_wire bytes,
                                  int *total) {
    int counts[MAX_SCHEMA_FIELDS] = {0};
    for (kiln_wire_field found; kiln_wire_next(&bytes, &found);) {
        if (found.type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            continue;
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(schema, found.number);
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE ||
            field - schema->fields >= MAX_SCHEMA_FIELDS)
            continue;
        KILN_TRY(kiln_count_within(&counts[field - schema->fields], KILN_MAX_LAYERS,
                                   "layers, tensors or other entries in one list"));
        KILN_TRY(kiln_count_within(total, MAX_MESSAGES, "entries in all"));
        KILN_TRY(count_messages(field->descriptor, found.payload, total));
    }
    return NULL;
}

/* ---- Decoding ---- */

/* Lies just before every allocation. */
typedef struct header {
    alignas(max_align_t) kiln_blob *blob; /* NULL if from malloc */
} header;

typedef struct decoding {
    const kiln_blob *file;
    size_t copied_since_eviction;
    bool out_of_memory;
} decoding;

static header *allocate_blob(decoding *state, size_t size) {
    /* protobuf-c fills each array before it asks for the next large one. */
    if (state->copied_since_eviction >= EVICTION_BYTES) {
        kiln_blob_evict(state->file, 0, state->file->size);
        state->copied_since_eviction = 0;
    }
    state->copied_since_eviction += size;
    kiln_blob *blob;
    kiln_status_free(kiln_blob_create(BLOB_ALIGNMENT + size, &blob));
    if (!blob)
        return NULL;
    kiln_blob_populate(blob, 0, blob->size);
    header *start = (header *)((char *)blob->data + BLOB_ALIGNMENT) - 1;
    start->blob = blob;
    return start;
}

static void *allocate(void *user, size_t size) {
    decoding *state = user;
    header *start =
        size >= SHARED_BYTES ? allocate_blob(state, size) : calloc(1, sizeof *start + size);
    state->out_of_memory |= !start;
    return start ? start + 1 : NULL;
}

static void release(void *user, void *pointer) {
    (void)user;
    header *start = (header *)pointer - 1;
    if (start->blob)
        kiln_blob_release(start->blob);
    else
        free(start);
}

kiln_status kiln_protobuf_unpack(const ProtobufCMessageDescriptor *descriptor,
                                 const kiln_blob *bytes, const char *noun,
                                 ProtobufCMessage **out_message) {
    *out_message = NULL;
    if (bytes->size > INT32_MAX)
        return kiln_fail(KILN_UNSUPPORTED, "is past protobuf's limit of 2 GiB");
    const uint8_t *start = bytes->data;
    KILN_TRY(count_messages(descriptor, (kiln_wire){start, start + bytes->size}, &(int){0}));
    kiln_blob_evict(bytes, 0, bytes->size);
    decoding state = {bytes};
    ProtobufCAllocator allocator = {allocate, release, &state};
    *out_message = protobuf_c_message_unpack(descriptor, &allocator, bytes->size, start);
    kiln_blob_evict(bytes, 0, bytes->size);
    if (*out_message)
        return NULL;
    if (state.out_of_memory)
        return kiln_no_memory();
    return kiln_fail(KILN_BAD_INPUT, "is truncated or damaged, or is not %s (%zu bytes)", noun,
                     bytes->size);
}

void kiln_protobuf_free(ProtobufCMessage *message) {
    if (message)
        protobuf_c_message_free_unpacked(message, &(ProtobufCAllocator){allocate, release});
}

kiln_status kiln_protobuf_share(const void *array, size_t size, kiln_blob **out_blob) {
    kiln_blob *owner = size ? ((const header *)array - 1)->blob : NULL;
    if (owner)
        return kiln_blob_slice(owner, BLOB_ALIGNMENT, size, out_blob);
    KILN_TRY(kiln_blob_create(size, out_blob));
    if (size)
        memcpy((*out_blob)->data, array, size);
    return NULL;
}
