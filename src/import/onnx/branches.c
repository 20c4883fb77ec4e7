/* If, with a condition that is known at import. Exporters write one where the code asks for a size.
 * The chosen branch's nodes become layers like any others. */
#include "import/onnx/onnx.h"
#include "import/protobuf.h"

enum {
    MAX_NESTING = 8
};

static kiln_status convert_branch(kiln_onnx_node *n, const Kiln__Onnx__Graph *branch) {
    kiln_onnx *onnx = n->onnx;
    if (branch->n_input || branch->n_output != (size_t)n->output_count)
        return kiln_fail(KILN_BAD_INPUT, "a branch needs no inputs, and the node's %d outputs",
                         n->output_count);
    const kiln_onnx_scope *scope = NULL;
    kiln_onnx_body body;
    KILN_TRY(kiln_onnx_open_branch(onnx, n->scope, branch, &scope));
    KILN_TRY(kiln_onnx_prepare_graph(onnx, branch, scope, &body));
    KILN_TRY(kiln_onnx_convert_nodes(onnx, &body));
    for (int i = 0; i < n->output_count; i++)
        n->outputs[i] =
            kiln_onnx_find_value(onnx, kiln_onnx_global_name(scope, branch->output[i]->name), NULL);
    return NULL;
}

/* A branch in a function is met once for each call, and decoded only the first time. */
static kiln_status unpack_branch(kiln_onnx *onnx, const Kiln__Onnx__Attribute *attribute,
                                 ProtobufCMessage **out_branch) {
    const char *key = kiln_onnx_key_of(onnx, attribute->g.data);
    if (!key)
        return kiln_no_memory();
    *out_branch = kiln_map_get(&onnx->branches, key);
    if (*out_branch)
        return NULL;
    kiln_blob *bytes;
    KILN_TRY(kiln_protobuf_share(attribute->g.data, attribute->g.len, &bytes));
    kiln_status status =
        kiln_protobuf_unpack(&kiln__onnx__graph__descriptor, bytes, "a graph", out_branch);
    kiln_blob_release(bytes);
    KILN_TRY(status);
    status = kiln_map_put(onnx->job->scratch, &onnx->branches, key, *out_branch);
    if (status)
        kiln_protobuf_free(*out_branch);
    return status;
}

kiln_tensor *kiln_onnx_if(kiln_onnx_node *n) {
    double condition;
    if (!kiln_onnx_is_number(kiln_onnx_constant_input(n, 0), &condition))
        return kiln_builder_fail(n->b, "its condition must be one value");
    const char *name = condition != 0 ? "then_branch" : "else_branch";
    const Kiln__Onnx__Attribute *attribute = kiln_onnx_attribute(n, name, KILN_ONNX_GRAPH);
    if (!attribute)
        return kiln_builder_fail(n->b, "it has no %s", name);
    if (n->onnx->nesting == MAX_NESTING)
        return kiln_onnx_refuse(n->b, "branches are nested past the limit of %d", MAX_NESTING);
    ProtobufCMessage *branch = NULL;
    n->onnx->nesting++;
    if (kiln_builder_check(n->b, unpack_branch(n->onnx, attribute, &branch)) && branch)
        kiln_builder_check(n->b, convert_branch(n, (const Kiln__Onnx__Graph *)branch));
    n->onnx->nesting--;
    return n->b->status ? kiln_builder_placeholder(n->b) : n->outputs[0];
}
