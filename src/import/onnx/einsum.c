/* Einsum, as transposes, sums and batched matrix products. */
#include "import/onnx/onnx.h"

#include <string.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* In a term as it is read, this stands for "...". Its axes then get the last of the digits. */
#define ELLIPSIS "."
#define DIGITS "012345"

/* Labels, each at most once. There is room for two terms, each one longer than any tensor's. */
typedef struct labels {
    char text[2 * (KILN_MAX_RANK + 1) + 1];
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

/* Drops the axes of size 1 that broadcast along one of the other operand's. */
static term without_broadcast_axes(kiln_builder *b, term x, const term *other) {
    labels kept = {0};
    for (const char *label = x.axes.text; *label; label++) {
        labels own = {{*label}};
        if (span_of(&x, own) != 1 || span_of(other, filter(own, other->axes, true)) == 1)
            kept = join(kept, own);
    }
    return (term){kiln_emit_reshape(b, x.tensor, sizes_of(&x, kept)), kept};
}

/* The result has the wanted labels, in another order. */
static term multiply(kiln_builder *b, term left, term right, labels wanted) {
    left = without_broadcast_axes(b, left, &right);
    right = without_broadcast_axes(b, right, &left);
    if (b->status)
        return left;
    labels shared = filter(left.axes, right.axes, true);
    labels batch = filter(shared, wanted, true), depth = filter(shared, wanted, false);
    labels rows = filter(filter(left.axes, shared, false), wanted, true);
    labels columns = filter(filter(right.axes, shared, false), wanted, true);
    kiln_shape ours = sizes_of(&left, shared), theirs = sizes_of(&right, shared);
    if (!kiln_shape_equal(&ours, &theirs))
        kiln_builder_fail(b, "its operands differ in size along '%s'", shared.text);

    kiln_tensor *factors[2];
    factors[0] = as_matrices(b, left, batch, rows, depth);
    factors[1] = as_matrices(b, right, batch, depth, columns);
    kiln_shape shape = sizes_of(&left, join(batch, rows)), tail = sizes_of(&right, columns);
    for (int i = 0; i < tail.rank; i++)
        shape.dims[shape.rank++] = tail.dims[i];
    kiln_tensor *product = kiln_emit(b, KILN_OP_MATMUL, NULL, factors, 2);
    return (term){kiln_emit_reshape(b, product, shape), join(join(batch, rows), columns)};
}

/* Steps past spaces, and then past `mark` if that is next. */
static bool skip(const char **cursor, const char *mark) {
    *cursor += strspn(*cursor, " ");
    bool is_there = strncmp(*cursor, mark, strlen(mark)) == 0;
    *cursor += is_there ? strlen(mark) : 0;
    return is_there;
}

/* Reads different letters and an ellipsis, up to one more than a tensor has axes. */
static labels read_labels(const char **cursor) {
    labels set = {0};
    while (count_of(set) <= KILN_MAX_RANK) {
        const char *rest = *cursor;
        bool is_ellipsis = skip(&rest, "...");
        const char *next = is_ellipsis ? ELLIPSIS : rest;
        if (!(is_ellipsis || strspn(next, LETTERS)) || strchr(set.text, *next))
            break;
        set.text[count_of(set)] = *next;
        *cursor = rest + !is_ellipsis;
    }
    return set;
}

/* Puts `count` digits in place of the ellipsis, if there is one. */
static labels spell_out(labels set, int count) {
    labels spelled = {0}, digits = {0};
    count = (int)kiln_min(kiln_max(count, 0), KILN_MAX_RANK);
    memcpy(digits.text, &DIGITS[KILN_MAX_RANK - count], count);
    for (const char *label = set.text; *label; label++)
        spelled = join(spelled, *label == *ELLIPSIS ? digits : (labels){{*label}});
    return spelled;
}

/* Without "->", the result has the ellipsis, and then the letters that only one operand has. */
static labels implied_result(const term *terms) {
    labels result = {ELLIPSIS};
    for (const char *label = LETTERS; *label && count_of(result) <= KILN_MAX_RANK + 1; label++)
        if (!strchr(terms[0].axes.text, *label) != !strchr(terms[1].axes.text, *label))
            result.text[count_of(result)] = *label;
    return result;
}

static bool read_equation(const kiln_onnx_node *n, const char *cursor, term *out_terms,
                          labels *out_wanted) {
    int elided = 0;
    for (int i = 0; i < n->input_count; i++) {
        if (!n->inputs[i] || (i > 0 && !skip(&cursor, ",")))
            return false;
        labels written = read_labels(&cursor);
        int rank = n->inputs[i]->shape.rank, letters = count_of(spell_out(written, 0));
        out_terms[i] = (term){n->inputs[i], spell_out(written, rank - letters)};
        if (count_of(out_terms[i].axes) != rank)
            return false;
        elided = (int)kiln_max(elided, rank - letters);
    }
    labels written = skip(&cursor, "->") ? read_labels(&cursor) : implied_result(out_terms);
    int letters = count_of(spell_out(written, 0));
    if (letters > KILN_MAX_RANK || cursor[strspn(cursor, " ")])
        return false;
    *out_wanted = spell_out(written, elided);
    labels unknown = filter(*out_wanted, join(out_terms[0].axes, out_terms[1].axes), false);
    return count_of(*out_wanted) <= KILN_MAX_RANK && count_of(unknown) == 0;
}

kiln_tensor *kiln_onnx_einsum(kiln_onnx_node *n) {
    const Kiln__Onnx__Attribute *equation = kiln_onnx_attribute(n, "equation", KILN_ONNX_STRING);
    const char *text = equation ? equation->s : "";
    term terms[2] = {0};
    labels wanted;
    if (!read_equation(n, text, terms, &wanted))
        return kiln_onnx_refuse(
            n->b, "the equation '%s' is not supported: it needs another letter for each axis",
            text);
    term result = n->input_count == 2 ? multiply(n->b, terms[0], terms[1], wanted) : terms[0];
    return n->b->status ? kiln_builder_placeholder(n->b) : arrange(n->b, result, wanted);
}
