/* Einsum, as transposes, sums and batched matrix products. */
#include "import/onnx/onnx.h"

#include <string.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* Labels, each at most once. Two operands have at most this many together. */
typedef struct labels {
    char text[2 * KILN_MAX_RANK + 1];
} labels;

/* A tensor with a label for each axis. */
typedef struct term {
    kiln_tensor *tensor;
    labels axes;
} term;

static int count_of(labels set) {
    return (int)strlen(set.text);
}

/* Those of `set` that are in `others`, or those that are not. */
static labels filter(labels set, labels others, bool is_in) {
    labels kept = {0};
    for (const char *label = set.text; *label; label++)
        if ((strchr(others.text, *label) != NULL) == is_in)
            kept.text[count_of(kept)] = *label;
    return kept;
}

static labels join(labels first, labels second) {
    labels added = filter(second, first, false);
    memcpy(first.text + count_of(first), added.text, count_of(added));
    return first;
}

static int axis_of(const term *x, char label) {
    return (int)(strchr(x->axes.text, label) - x->axes.text);
}

/* The sizes of x along some of its labels. */
static kiln_shape sizes_of(const term *x, labels set) {
    kiln_shape shape = {.rank = count_of(set)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = x->tensor->shape.dims[axis_of(x, set.text[i])];
    return shape;
}

static int64_t span_of(const term *x, labels set) {
    kiln_shape shape = sizes_of(x, set);
    return kiln_shape_elements(&shape);
}

/* Sums over the labels that are not wanted, and puts the others in that order. */
static kiln_tensor *arrange(kiln_builder *b, term x, labels wanted) {
    labels unwanted = filter(x.axes, wanted, false), all = join(wanted, unwanted);
    int order[KILN_MAX_RANK] = {0};
    for (int i = 0; i < count_of(all); i++)
        order[i] = axis_of(&x, all.text[i]);
    kiln_tensor *y = kiln_emit_transpose(b, x.tensor, order);
    unsigned summed = (1U << count_of(all)) - (1U << count_of(wanted));
    return summed ? kiln_onnx_drop_axes(b, kiln_emit_reduce(b, KILN_REDUCE_SUM, y, summed), summed)
                  : y;
}

static kiln_tensor *as_matrices(kiln_builder *b, term x, labels batch, labels rows,
                                labels columns) {
    kiln_tensor *y = arrange(b, x, join(join(batch, rows), columns));
    return kiln_emit_reshape(
        b, y, KILN_SHAPE(span_of(&x, batch), span_of(&x, rows), span_of(&x, columns)));
}

/* The result has the wanted labels, in another order. */
static term multiply(kiln_builder *b, term left, term right, labels wanted) {
    labels shared = filter(left.axes, right.axes, true);
    labels batch = filter(shared, wanted, true), depth = filter(shared, wanted, false);
    labels rows = filter(filter(left.axes, shared, false), wanted, true);
    labels columns = filter(filter(right.axes, shared, false), wanted, true);
    kiln_shape ours = sizes_of(&left, shared), theirs = sizes_of(&right, shared);
    if (!kiln_shape_equal(&ours, &theirs))
        kiln_onnx_refuse(b, "operands that differ in size along '%s' are not supported",
                         shared.text);

    kiln_tensor *factors[2];
    factors[0] = as_matrices(b, left, batch, rows, depth);
    factors[1] = as_matrices(b, right, batch, depth, columns);
    kiln_shape shape = sizes_of(&left, join(batch, rows)), tail = sizes_of(&right, columns);
    for (int i = 0; i < tail.rank; i++)
        shape.dims[shape.rank++] = tail.dims[i];
    kiln_tensor *product = kiln_emit(b, KILN_OP_MATMUL, NULL, factors, 2);
    return (term){kiln_emit_reshape(b, product, shape), join(join(batch, rows), columns)};
}

/* Reads up to KILN_MAX_RANK different letters, and the spaces among them. */
static labels read_labels(const char **cursor) {
    labels set = {0};
    for (;; ++*cursor) {
        char next = **cursor;
        if (next == ' ')
            continue;
        if (!next || !strchr(LETTERS, next) || strchr(set.text, next) ||
            count_of(set) == KILN_MAX_RANK)
            return set;
        set.text[count_of(set)] = next;
    }
}

static bool skip(const char **cursor, const char *mark) {
    bool is_there = strncmp(*cursor, mark, strlen(mark)) == 0;
    *cursor += is_there ? strlen(mark) : 0;
    return is_there;
}

kiln_tensor *kiln_onnx_einsum(kiln_onnx_node *n) {
    const Kiln__Onnx__Attribute *equation = kiln_onnx_attribute(n, "equation", KILN_ONNX_STRING);
    const char *text = equation ? equation->s : "", *cursor = text;
    term terms[2] = {0};
    bool fits = true;
    for (int i = 0; i < n->input_count && fits; i++) {
        terms[i] = (term){n->inputs[i], read_labels(&cursor)};
        fits = n->inputs[i] && count_of(terms[i].axes) == n->inputs[i]->shape.rank &&
               skip(&cursor, i + 1 < n->input_count ? "," : "->");
    }
    labels wanted = read_labels(&cursor);
    if (!fits || *cursor || count_of(filter(wanted, join(terms[0].axes, terms[1].axes), false)))
        return kiln_onnx_refuse(
            n->b,
            "the equation '%s' is not supported: it needs '->', and another letter for each axis",
            text);
    term result = n->input_count == 2 ? multiply(n->b, terms[0], terms[1], wanted) : terms[0];
    return n->b->status ? kiln_builder_placeholder(n->b) : arrange(n->b, result, wanted);
}
