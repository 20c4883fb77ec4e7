/* Lists a graph's nodes with every call of the model's own functions replaced by the function's
 * body. What a function or a branch defines gets a new name, so that all names are global. */
#include "import/onnx/onnx.h"

#include <string.h>

enum {
    MAX_CALL_DEPTH = 32,
    /* A few calls can stand for a huge model. Copies may come to this, beyond the file's size. */
    MAX_COPIED_BYTES = 64 << 20,
    /* About the memory that each takes, beyond its bytes in the file. */
    BYTES_PER_ENTRY = 64,    /* an input, an output or an attribute of a node */
    BYTES_PER_BINDING = 128, /* a name or an argument in a scope's map */
};

/* One call of a function. */
typedef struct call_frame {
    const char *name;
    kiln_map arguments; /* Attributes, by name */
    int depth;
} call_frame;

struct kiln_onnx_scope {
    const kiln_onnx_scope *outer; /* the one whose names a branch sees too; or NULL */
    kiln_map names;               /* global names, by local name */
    call_frame *call;             /* the one that this lies in; or NULL */
};

/* ---- The limit on copies ---- */

/* What lies in no call is in the file once, and so is free. */
static kiln_status charge(kiln_onnx *onnx, const kiln_onnx_scope *scope_or_null, size_t bytes) {
    onnx->copied_bytes += scope_or_null && scope_or_null->call ? bytes : 0;
    if (onnx->copied_bytes > MAX_COPIED_BYTES + onnx->job->model.bytes->size)
        return kiln_fail(KILN_UNSUPPORTED, "written out, its functions are past the limit of %d MB",
                         MAX_COPIED_BYTES >> 20);
    return NULL;
}

kiln_status kiln_onnx_charge_tensors(kiln_onnx *onnx, const kiln_onnx_scope *scope_or_null,
                                     int count) {
    return charge(onnx, scope_or_null, count * (sizeof(kiln_tensor) + sizeof(kiln_node)));
}

/* ---- Names ---- */

const char *kiln_onnx_global_name(const kiln_onnx_scope *scope, const char *name) {
    for (; scope && *name; scope = scope->outer) {
        const char *global = kiln_map_get(&scope->names, name);
        if (global)
            return global;
    }
    return name;
}

static kiln_status bind_name(kiln_onnx *onnx, kiln_onnx_scope *scope, const char *local,
                             const char *global) {
    KILN_TRY(charge(onnx, scope, BYTES_PER_BINDING));
    return kiln_map_put(onnx->job->scratch, &scope->names, local, (void *)global);
}

/* Gives a local name a new global one, unless it has one. */
static kiln_status declare(kiln_onnx *onnx, kiln_onnx_scope *scope, const char *name) {
    if (!*name || kiln_map_get(&scope->names, name))
        return NULL;
    const char *global =
        kiln_arena_printf(onnx->job->scratch, "%.100s#%d", name, ++onnx->renamed_count);
    return global ? bind_name(onnx, scope, name, global) : kiln_no_memory();
}

static kiln_status declare_outputs(kiln_onnx *onnx, kiln_onnx_scope *scope,
                                   Kiln__Onnx__Operation *const *nodes, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < nodes[i]->n_output; k++)
            KILN_TRY(declare(onnx, scope, nodes[i]->output[k]));
    return NULL;
}

kiln_status kiln_onnx_open_branch(kiln_onnx *onnx, const kiln_onnx_scope *outer_or_null,
                                  const Kiln__Onnx__Graph *branch,
                                  const kiln_onnx_scope **out_scope) {
    kiln_onnx_scope *scope = KILN_NEW(onnx->job->scratch, kiln_onnx_scope, 1);
    if (!scope)
        return kiln_no_memory();
    *scope = (kiln_onnx_scope){outer_or_null, .call = outer_or_null ? outer_or_null->call : NULL};
    for (size_t i = 0; i < branch->n_initializer; i++)
        KILN_TRY(declare(onnx, scope, branch->initializer[i]->name));
    *out_scope = scope;
    return declare_outputs(onnx, scope, branch->node, branch->n_node);
}

/* ---- Copies of nodes ---- */

static kiln_status rename_all(kiln_onnx *onnx, const kiln_onnx_scope *scope, size_t count,
                              char ***names) {
    char **renamed = KILN_NEW(onnx->job->scratch, char *, count);
    if (!renamed)
        return kiln_no_memory();
    for (size_t i = 0; i < count; i++) {
        renamed[i] = (char *)kiln_onnx_global_name(scope, (*names)[i]);
        KILN_TRY(charge(onnx, scope, BYTES_PER_ENTRY + strlen(renamed[i])));
    }
    *names = renamed;
    return NULL;
}

/* An attribute that refers to one of the call's takes its value, or goes if there is none. */
static kiln_status pass_arguments(kiln_onnx *onnx, const kiln_onnx_scope *scope,
                                  Kiln__Onnx__Operation *node) {
    kiln_arena *scratch = onnx->job->scratch;
    KILN_LIST(Kiln__Onnx__Attribute *) passed = {0};
    for (size_t i = 0; i < node->n_attribute; i++) {
        Kiln__Onnx__Attribute *attribute = node->attribute[i];
        KILN_TRY(charge(onnx, scope, BYTES_PER_ENTRY));
        if (*attribute->reference) {
            const Kiln__Onnx__Attribute *argument =
                kiln_map_get(&scope->call->arguments, attribute->reference);
            if (!argument || argument->type == KILN_ONNX_GRAPH) /* which has another scope */
                continue;
            KILN_TRY(
                charge(onnx, scope,
                       sizeof *argument + protobuf_c_message_get_packed_size(&argument->base)));
            attribute = kiln_arena_copy(scratch, argument, 1, sizeof *argument);
            if (!attribute)
                return kiln_no_memory();
            attribute->name = node->attribute[i]->name;
        }
        KILN_TRY(KILN_APPEND(scratch, passed, attribute));
    }
    node->attribute = passed.items;
    node->n_attribute = passed.count;
    return NULL;
}

/* Replaces *node with a copy that means the same outside its scope. */
static kiln_status lift(kiln_onnx *onnx, const kiln_onnx_scope *scope,
                        const Kiln__Onnx__Operation **node) {
    kiln_arena *scratch = onnx->job->scratch;
    const char *name = kiln_onnx_node_name(*node);
    Kiln__Onnx__Operation *copy = kiln_arena_copy(scratch, *node, 1, sizeof **node);
    if (scope->call)
        name = kiln_arena_printf(scratch, "%.200s/%.100s", scope->call->name, name);
    if (!copy || !name)
        return kiln_no_memory();
    KILN_TRY(charge(onnx, scope, sizeof *copy + strlen(name)));
    copy->name = (char *)name;
    *node = copy;
    KILN_TRY(rename_all(onnx, scope, copy->n_input, &copy->input));
    KILN_TRY(rename_all(onnx, scope, copy->n_output, &copy->output));
    return scope->call ? pass_arguments(onnx, scope, copy) : NULL;
}

/* ---- Functions ---- */

static const char *function_key(kiln_onnx *onnx, const char *domain, const char *name,
                                const char *overload) {
    return kiln_arena_printf(onnx->job->scratch, "%s\n%s\n%s", domain, name, overload);
}

kiln_status kiln_onnx_add_functions(kiln_onnx *onnx, const Kiln__Onnx__Model *model) {
    for (size_t i = 0; i < model->n_function; i++) {
        Kiln__Onnx__Function *function = model->function[i];
        const char *key = function_key(onnx, function->domain, function->name, function->overload);
        KILN_TRY(key ? kiln_map_put(onnx->job->scratch, &onnx->functions, key, function)
                     : kiln_no_memory());
    }
    return NULL;
}

/* Gives NULL for a node that is no call. */
static kiln_status find_function(kiln_onnx *onnx, const Kiln__Onnx__Operation *node,
                                 const Kiln__Onnx__Function **out_function) {
    *out_function = NULL;
    if (!onnx->functions.count || kiln_onnx_find_operator(node))
        return NULL;
    const char *key = function_key(onnx, node->domain, node->op_type, node->overload);
    if (!key)
        return kiln_no_memory();
    *out_function = kiln_map_get(&onnx->functions, key);
    return NULL;
}

static kiln_status add_arguments(kiln_onnx *onnx, kiln_onnx_scope *scope,
                                 Kiln__Onnx__Attribute *const *attributes, size_t count) {
    KILN_TRY(charge(onnx, scope, count * BYTES_PER_BINDING));
    for (size_t i = 0; i < count; i++)
        KILN_TRY(kiln_map_put(onnx->job->scratch, &scope->call->arguments, attributes[i]->name,
                              attributes[i]));
    return NULL;
}

/* Fills the scope of one call. An input that the call leaves out is absent in the body too. */
static kiln_status bind_call(kiln_onnx *onnx, const Kiln__Onnx__Operation *call,
                             const Kiln__Onnx__Function *function, kiln_onnx_scope *scope) {
    if (call->n_input > function->n_input || call->n_output > function->n_output)
        return kiln_fail(KILN_BAD_INPUT,
                         "node '%s' (%s) has more inputs or outputs than its function",
                         kiln_onnx_node_name(call), call->op_type);
    KILN_TRY(charge(onnx, scope, protobuf_c_message_get_packed_size(&function->base)));
    for (size_t i = 0; i < call->n_output; i++)
        if (*call->output[i])
            KILN_TRY(bind_name(onnx, scope, function->output[i], call->output[i]));
    for (size_t i = 0; i < function->n_input; i++)
        KILN_TRY(
            bind_name(onnx, scope, function->input[i], i < call->n_input ? call->input[i] : ""));
    KILN_TRY(declare_outputs(onnx, scope, function->node, function->n_node));
    KILN_TRY(
        add_arguments(onnx, scope, function->default_attribute, function->n_default_attribute));
    return add_arguments(onnx, scope, call->attribute, call->n_attribute);
}

static kiln_status list_node(kiln_onnx *onnx, const Kiln__Onnx__Operation *node,
                             const kiln_onnx_scope *scope, kiln_onnx_body *body) {
    KILN_TRY(kiln_count_within(&onnx->node_count, KILN_MAX_LAYERS,
                               "nodes, with those of functions and branches"));
    if (scope)
        KILN_TRY(lift(onnx, scope, &node));
    const Kiln__Onnx__Function *function;
    KILN_TRY(find_function(onnx, node, &function));
    if (!function)
        return KILN_APPEND(onnx->job->scratch, *body, (kiln_onnx_entry){node, scope});

    kiln_onnx_scope *inner = KILN_NEW(onnx->job->scratch, kiln_onnx_scope, 1);
    call_frame *call = KILN_NEW(onnx->job->scratch, call_frame, 1);
    if (!inner || !call)
        return kiln_no_memory();
    call->name = kiln_onnx_node_name(node);
    call->depth = scope && scope->call ? scope->call->depth : 0;
    inner->call = call;
    KILN_TRY(kiln_count_within(&call->depth, MAX_CALL_DEPTH, "functions that call each other"));
    KILN_TRY(bind_call(onnx, node, function, inner));
    for (size_t i = 0; i < function->n_node; i++)
        KILN_TRY(list_node(onnx, function->node[i], inner, body));
    return NULL;
}

kiln_status kiln_onnx_list_nodes(kiln_onnx *onnx, const Kiln__Onnx__Graph *graph,
                                 const kiln_onnx_scope *scope_or_null, kiln_onnx_body *out_body) {
    *out_body = (kiln_onnx_body){0};
    for (size_t i = 0; i < graph->n_node; i++)
        KILN_TRY(list_node(onnx, graph->node[i], scope_or_null, out_body));
    return NULL;
}
