/* The graph's inputs, and the sizes of their symbolic dimensions. */
#include "base/text.h"
#include "import/onnx/onnx.h"

/* Exporters also write a size that they do not know as 0 or -1. */
static bool is_fixed(const Kiln__Onnx__Dimension *dimension) {
    return dimension->value > 0;
}

static const Kiln__Onnx__Shape *declared_shape(const Kiln__Onnx__Value *input) {
    return input->type && input->type->tensor ? input->type->tensor->shape : NULL;
}

/* Fails with "its shape is 1x3x<height>x<width>", then `problem`. */
static kiln_status fail_on_shape(const Kiln__Onnx__Shape *declared, const char *problem) {
    if (!problem)
        return kiln_no_memory();
    kiln_text text = {0};
    kiln_text_printf(&text, "its shape is %s", declared->n_dim ? "" : "scalar");
    for (size_t i = 0; i < declared->n_dim; i++) {
        const Kiln__Onnx__Dimension *dimension = declared->dim[i];
        if (is_fixed(dimension))
            kiln_text_printf(&text, "%s%" PRId64, i ? "x" : "", dimension->value);
        else
            kiln_text_printf(&text, "%s<%s>", i ? "x" : "",
                             *dimension->symbol ? dimension->symbol : "?");
    }
    kiln_status status =
        text.failed ? kiln_no_memory() : kiln_fail(KILN_BAD_ARGUMENT, "%s%s", text.data, problem);
    kiln_text_free(&text);
    return status;
}

/* Checks a chosen shape, and records what it says of the symbols, which other inputs may share. */
static kiln_status bind_symbols(kiln_arena *scratch, const Kiln__Onnx__Shape *declared,
                                const kiln_shape *chosen, kiln_map *symbols) {
    bool fits = declared->n_dim == (size_t)chosen->rank;
    for (int i = 0; fits && i < chosen->rank; i++) {
        const Kiln__Onnx__Dimension *dimension = declared->dim[i];
        if (is_fixed(dimension))
            fits = dimension->value == chosen->dims[i];
        else if (*dimension->symbol)
            KILN_TRY(kiln_map_put(scratch, symbols, dimension->symbol, (void *)&chosen->dims[i]));
    }
    if (fits)
        return NULL;
    return fail_on_shape(
        declared,
        kiln_arena_printf(
            scratch,
            ", which conflicts with %s; export the model with dynamic axes, or at that shape",
            kiln_shape_name(chosen).text));
}

static kiln_status resolve_shape(const kiln_onnx *onnx, const Kiln__Onnx__Value *input,
                                 const kiln_map *symbols, kiln_shape *out_shape) {
    const Kiln__Onnx__Shape *declared = declared_shape(input);
    kiln_arena *scratch = onnx->job->scratch;
    int batch = onnx->job->options->batch;
    if (!declared)
        return kiln_fail(KILN_BAD_ARGUMENT, "its shape is not stated; pass --shape %s=NxCxHxW",
                         input->name);
    *out_shape = (kiln_shape){.rank = (int)declared->n_dim};
    KILN_TRY(kiln_shape_check(out_shape));
    for (int i = 0; i < out_shape->rank; i++) {
        const int64_t *bound = kiln_map_get(symbols, declared->dim[i]->symbol);
        if (is_fixed(declared->dim[i]))
            out_shape->dims[i] = declared->dim[i]->value;
        else if (bound || i == 0)
            out_shape->dims[i] = bound ? *bound : kiln_max(batch, 1);
        else
            return fail_on_shape(
                declared,
                kiln_arena_printf(scratch, "; pass --shape %s=%.*s with a number for each",
                                  input->name, 2 * out_shape->rank - 1,
                                  out_shape->rank == 4 ? "NxCxHxW" : "AxBxCxDxExF"));
    }
    bool is_first = onnx->b->graph->inputs.count == 0;
    if (is_first && batch && batch != (out_shape->rank ? out_shape->dims[0] : 1))
        return fail_on_shape(
            declared,
            kiln_arena_printf(
                scratch,
                ", which conflicts with a batch of %d; export the model with a dynamic batch",
                batch));
    return NULL;
}

static void add_input(kiln_onnx *onnx, const Kiln__Onnx__Value *input, const kiln_map *symbols) {
    kiln_builder *b = onnx->b;
    const kiln_shape *chosen = kiln_chosen_shape(onnx->job->options, input->name);
    kiln_shape shape = chosen ? *chosen : (kiln_shape){0};
    kiln_dtype dtype = KILN_FLOAT32;
    if (!input->type || !input->type->tensor)
        kiln_onnx_refuse(b, "it is not a tensor");
    else
        dtype = kiln_onnx_dtype(b, input->type->tensor->elem_type);
    if (kiln_map_get(&b->graph->tensors_by_name, input->name))
        kiln_builder_fail(b, "it is declared twice");
    if (!chosen)
        kiln_builder_check(b, resolve_shape(onnx, input, symbols, &shape));
    b->status = kiln_annotate(b->status, "input '%s'", input->name);
    kiln_add_input(b, input->name, dtype, shape);
}

void kiln_onnx_add_inputs(kiln_onnx *onnx) {
    kiln_builder *b = onnx->b;
    kiln_map symbols = {0};
    for (size_t i = 0; i < onnx->graph->n_input && !b->status; i++) {
        const Kiln__Onnx__Value *input = onnx->graph->input[i];
        const kiln_shape *chosen = kiln_chosen_shape(onnx->job->options, input->name);
        if (chosen && declared_shape(input) && !kiln_map_get(&onnx->initializers, input->name))
            b->status = kiln_annotate(
                bind_symbols(onnx->job->scratch, declared_shape(input), chosen, &symbols),
                "input '%s'", input->name);
    }
    for (size_t i = 0; i < onnx->graph->n_input && !b->status; i++)
        if (!kiln_map_get(&onnx->initializers, onnx->graph->input[i]->name))
            add_input(onnx, onnx->graph->input[i], &symbols);
}
