#include "import/protobuf.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* Allocations from this size up are blobs. */
#define SHARED_BYTES ((size_t)1 << 14)
#define EVICTION_BYTES ((size_t)1 << 22)
#define BLOB_ALIGNMENT 64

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
    decoding state = {bytes};
    ProtobufCAllocator allocator = {allocate, release, &state};
    *out_message = protobuf_c_message_unpack(descriptor, &allocator, bytes->size, bytes->data);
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
