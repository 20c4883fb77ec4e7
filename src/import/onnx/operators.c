/* Finds operators in the table, and lists what a model needs beyond it. */
#include "base/text.h"
#include "import/onnx/onnx.h"

#include <stdio.h>
#include <string.h>

static const kiln_onnx_operator *const families[] = {
    kiln_onnx_windowed,  kiln_onnx_elementwise, kiln_onnx_constants,  kiln_onnx_reshaping,
    kiln_onnx_indexing,  kiln_onnx_products,    kiln_onnx_statistics, kiln_onnx_resizing,
    kiln_onnx_gathering, kiln_onnx_normalizing,
};

bool kiln_onnx_is_standard_domain(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

const char *kiln_onnx_node_name(const Kiln__Onnx__Operation *node) {
    return *node->name || !node->n_output ? node->name : node->output[0];
}

const kiln_onnx_operator *kiln_onnx_find_operator(const Kiln__Onnx__Operation *node) {
    for (size_t i = 0; kiln_onnx_is_standard_domain(node->domain) && i < KILN_COUNT_OF(families);
         i++)
        for (const kiln_onnx_operator *op = families[i]; op->name; op++)
            if (strcmp(op->name, node->op_type) == 0)
                return op;
    return NULL;
}

/* Looks for `word` among items that `separator` parts, up to the end of the list or of the outer
 * item. Returns what follows the word, or NULL. */
static const char *find_word(const char *list, const char *separator, const char *word) {
    for (const char *item = list; item; item++) {
        size_t length = strcspn(item, " =|");
        if (length > 0 && strlen(word) == length && strncmp(item, word, length) == 0)
            return item + length;
        item += *separator == ' ' ? strcspn(item, " ") : length;
        if (*item != *separator)
            break;
    }
    return NULL;
}

typedef struct report {
    kiln_arena *scratch;
    kiln_map listed;
    kiln_text lines;
    kiln_map computed; /* the names of the values that depend on the data */
} report;

/* Each thing is listed once, with the first node that needs it. */
static kiln_status list_missing(report *r, const Kiln__Onnx__Operation *node, char *what) {
    if (!what)
        return kiln_no_memory();
    if (kiln_map_get(&r->listed, what))
        return NULL;
    kiln_text_printf(&r->lines, "%s%s (node '%s')", r->listed.count ? "; " : "", what,
                     kiln_onnx_node_name(node));
    return kiln_map_put(r->scratch, &r->listed, what, what);
}

static kiln_status check_attribute(report *r, const Kiln__Onnx__Operation *node,
                                   const kiln_onnx_operator *op,
                                   const Kiln__Onnx__Attribute *attribute) {
    const char *values = find_word(op->attributes, " ", attribute->name);
    if (!values)
        return list_missing(
            r, node,
            kiln_arena_printf(r->scratch, "%s with attribute %s", op->name, attribute->name));
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, attribute->i);
    const char *value = attribute->type == KILN_ONNX_INT ? number : attribute->s;
    bool is_left_blank = !*value && strcmp(attribute->name, "auto_pad") == 0;
    if (*values != '=' || is_left_blank || find_word(values + 1, "|", value))
        return NULL;
    return list_missing(
        r, node, kiln_arena_printf(r->scratch, "%s with %s=%s", op->name, attribute->name, value));
}

static kiln_status check_node(report *r, const Kiln__Onnx__Operation *node) {
    const kiln_onnx_operator *op = kiln_onnx_find_operator(node);
    if (!op)
        return list_missing(r, node,
                            kiln_arena_printf(r->scratch, "%s%s%s", node->domain,
                                              *node->domain ? "." : "", node->op_type));
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Kiln__Onnx__Attribute *attribute = node->attribute[i];
        KILN_TRY(check_attribute(r, node, op, attribute));
        if (strcmp(attribute->name, "kernel_shape") == 0 && attribute->n_ints > (size_t)op->variant)
            KILN_TRY(list_missing(r, node,
                                  kiln_arena_printf(r->scratch, "%s over %zu dimensions", op->name,
                                                    attribute->n_ints)));
    }
    for (size_t i = 0; i < node->n_input && i < (size_t)kiln_max(op->max_inputs, 0); i++)
        if (op->constant_slots >> i & 1 && kiln_map_get(&r->computed, node->input[i]))
            KILN_TRY(
                list_missing(r, node,
                             kiln_arena_printf(r->scratch, "%s with input %zu computed at run time",
                                               op->name, i + 1)));
    return NULL;
}

static kiln_status follow_data(report *r, const Kiln__Onnx__Operation *node) {
    if (strcmp(node->op_type, "Shape") == 0 || strcmp(node->op_type, "Size") == 0)
        return NULL;
    bool is_computed = false;
    for (size_t i = 0; i < node->n_input; i++)
        is_computed |= kiln_map_get(&r->computed, node->input[i]) &&
                       (i == 0 || strcmp(node->op_type, "CastLike") != 0);
    for (size_t i = 0; is_computed && i < node->n_output; i++)
        if (*node->output[i])
            KILN_TRY(kiln_map_put(r->scratch, &r->computed, node->output[i], r));
    return NULL;
}

static kiln_status check_nodes(report *r, const kiln_onnx_body *body) {
    for (int i = 0; i < body->count; i++) {
        KILN_TRY(check_node(r, body->items[i].stored));
        KILN_TRY(follow_data(r, body->items[i].stored));
    }
    return NULL;
}

/* Not for a branch, whose nodes find out when they are converted. */
static kiln_status mark_inputs(report *r, const kiln_onnx *onnx) {
    for (size_t i = 0; onnx->nesting == 0 && i < onnx->graph->n_input; i++) {
        const char *name = onnx->graph->input[i]->name;
        if (*name && !kiln_map_get(&onnx->initializers, name))
            KILN_TRY(kiln_map_put(r->scratch, &r->computed, name, r));
    }
    return NULL;
}

kiln_status kiln_onnx_check_support(const kiln_onnx *onnx, const kiln_onnx_body *body) {
    report r = {onnx->job->scratch};
    kiln_status status = mark_inputs(&r, onnx);
    if (!status)
        status = check_nodes(&r, body);
    if (!status && r.lines.failed)
        status = kiln_no_memory();
    else if (!status && r.lines.length)
        status = kiln_fail(KILN_UNSUPPORTED, "needs what is not supported: %s", r.lines.data);
    kiln_text_free(&r.lines);
    return status;
}
