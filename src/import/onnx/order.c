/* The specification wants each node after those that it reads from. Tools that edit models, such as
 * converters to float16, add theirs at the end, and other engines accept that. */
#include "import/onnx/onnx.h"

typedef struct visit {
    kiln_onnx_entry entry;
    bool has_begun;
    size_t next_input;
    struct visit *waiting; /* the reader that goes on once this node is placed */
} visit;

/* The first producer of the node's inputs that has had no visit, or NULL. */
static visit *next_producer(const kiln_map *producers, visit *reader) {
    const Kiln__Onnx__Operation *node = reader->entry.stored;
    while (reader->next_input < node->n_input) {
        visit *producer = kiln_map_get(producers, node->input[reader->next_input++]);
        if (producer && !producer->has_begun)
            return producer;
    }
    return NULL;
}

/* Writes a node's producers and then the node. Returns the end of what it wrote. */
static kiln_onnx_entry *place(const kiln_map *producers, visit *node, kiln_onnx_entry *out_next) {
    while (node) {
        node->has_begun = true;
        visit *producer = next_producer(producers, node);
        if (producer) {
            producer->waiting = node;
            node = producer;
        } else {
            *out_next++ = node->entry;
            node = node->waiting;
        }
    }
    return out_next;
}

kiln_status kiln_onnx_sort_nodes(kiln_arena *scratch, kiln_onnx_body *body) {
    visit *visits = KILN_NEW(scratch, visit, body->count);
    if (!visits)
        return kiln_no_memory();
    kiln_map producers = {0};
    for (int i = 0; i < body->count; i++) {
        const Kiln__Onnx__Operation *node = body->items[i].stored;
        visits[i].entry = body->items[i];
        for (size_t k = 0; k < node->n_output; k++)
            if (*node->output[k])
                KILN_TRY(kiln_map_put(scratch, &producers, node->output[k], &visits[i]));
    }
    kiln_onnx_entry *next = body->items;
    for (int i = 0; i < body->count; i++)
        if (!visits[i].has_begun)
            next = place(&producers, &visits[i], next);
    return NULL;
}
