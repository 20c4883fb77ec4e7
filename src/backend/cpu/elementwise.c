/* The operators that are maps. */
#include "backend/cpu/map.h"

static kiln_cpu_map start_map(const kiln_view *out, const kiln_view *x,
                              kiln_activation activation) {
    return (kiln_cpu_map){.operands = {{*out}, {*x}}, .operand_count = 2, .activation = activation};
}

static kiln_cpu_map start_node(const kiln_cpu_program *program, const kiln_node *node) {
    return start_map(kiln_cpu_view(program, node->outputs[0]),
                     kiln_cpu_view(program, node->inputs[0]), node->activation);
}

static void push(kiln_cpu_map *map, kiln_cpu_formula formula, kiln_cpu_operand p) {
    map->formulas[map->formula_count++] = formula;
    map->operands[map->operand_count++] = p;
}

/* Either may be NULL. */
static void push_rescale(kiln_cpu_map *map, const kiln_cpu_operand *scale,
                         const kiln_cpu_operand *shift) {
    if (scale && shift) {
        push(map, KILN_CPU_MUL_ADD, *scale);
        map->operands[map->operand_count++] = *shift;
    } else if (scale || shift) {
        push(map, scale ? KILN_CPU_MUL : KILN_CPU_ADD, scale ? *scale : *shift);
    }
}

/* Values that broadcast along every axis of the output but `axis`, which may be -1. */
static kiln_cpu_operand along_axis(const kiln_cpu_map *map, int axis, const float *values) {
    return (kiln_cpu_operand){
        {.shape = map->operands[0].view.shape, .strides = {axis == 0, axis == 1}}, values};
}

kiln_status kiln_cpu_lower_copy(kiln_cpu_program *program, const kiln_node *node) {
    kiln_cpu_map map = start_node(program, node);
    return kiln_cpu_add_map(program, &map);
}

/* A TILE that repeats only axes of one element is a copy that broadcasts. */
bool kiln_cpu_accepts_tile(const kiln_node *node) {
    const kiln_shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    for (int axis = 0; axis < in->rank; axis++) {
        if (in->dims[axis] != 1 && in->dims[axis] != out->dims[axis])
            return false;
    }
    return true;
}

/* A border that is read from the input must be one pass over it. */
bool kiln_cpu_accepts_pad(const kiln_node *node) {
    const kiln_pad_attrs *pad = &node->attrs.pad;
    const kiln_shape *in = &node->inputs[0]->shape;
    bool fits = true;
    for (int axis = 0; axis < in->rank; axis++)
        fits &= kiln_max(pad->before[axis], pad->after[axis]) < in->dims[axis];
    return fits || pad->kind == KILN_PAD_CONSTANT || pad->kind == KILN_PAD_EDGE;
}

/* `count` cells along an axis, from `first` on, which may lie outside the view. */
static kiln_view slice_of(kiln_view view, int axis, int64_t first, int64_t count, int step) {
    view.offset += first * view.strides[axis];
    view.shape.dims[axis] = count;
    view.strides[axis] *= step;
    return view;
}

/* Fills the cells just before or after `filled`, the part of the output that is done. */
static kiln_status add_border(kiln_cpu_program *program, const kiln_pad_attrs *pad,
                              const float *value, const kiln_view *filled, int axis,
                              bool is_after) {
    int64_t size = filled->shape.dims[axis],
            count = is_after ? pad->after[axis] : pad->before[axis];
    kiln_view to = slice_of(*filled, axis, is_after ? size : -count, count, 1), from;
    if (pad->kind == KILN_PAD_REFLECT)
        from = slice_of(*filled, axis, is_after ? size - 2 : count, count, -1);
    else if (pad->kind == KILN_PAD_WRAP)
        from = slice_of(*filled, axis, is_after ? 0 : size - count, count, 1);
    else
        from = slice_of(*filled, axis, is_after ? size - 1 : 0, 1, 1);
    kiln_cpu_map map = start_map(&to, &from, (kiln_activation){KILN_ACT_NONE});
    if (pad->kind == KILN_PAD_CONSTANT)
        map.operands[1] = along_axis(&map, -1, value);
    return kiln_cpu_add_map(program, &map);
}

/* Copies the input into the middle, and then widens that along one axis after another. */
kiln_status kiln_cpu_lower_pad(kiln_cpu_program *program, const kiln_node *node) {
    const kiln_pad_attrs *pad = &node->attrs.pad;
    float *value = KILN_NEW(kiln_cpu_arena(program), float, 1);
    if (!value)
        return kiln_no_memory();
    *value = (float)pad->value;
    kiln_cpu_map middle = start_node(program, node);
    kiln_view filled = middle.operands[0].view;
    const kiln_shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    for (int axis = 0; axis < in->rank; axis++)
        filled = slice_of(filled, axis, pad->before[axis], in->dims[axis], 1);
    middle.operands[0].view = filled;
    KILN_TRY(kiln_cpu_add_map(program, &middle));
    for (int axis = 0; axis < in->rank; axis++) {
        KILN_TRY(add_border(program, pad, value, &filled, axis, false));
        KILN_TRY(add_border(program, pad, value, &filled, axis, true));
        filled = slice_of(filled, axis, -pad->before[axis], out->dims[axis], 1);
    }
    return NULL;
}

kiln_status kiln_cpu_lower_affine(kiln_cpu_program *program, const kiln_node *node) {
    kiln_cpu_map map = start_node(program, node);
    kiln_cpu_operand slots[KILN_AFFINE_SLOTS];
    for (int slot = KILN_AFFINE_SCALE; slot < KILN_AFFINE_SLOTS; slot++)
        slots[slot] = along_axis(&map, 1, kiln_tensor_floats(node->inputs[slot]));
    push_rescale(&map, &slots[KILN_AFFINE_SCALE], &slots[KILN_AFFINE_SHIFT]);
    if (node->activation.kind == KILN_ACT_PRELU) {
        push(&map, KILN_CPU_PRELU, slots[KILN_AFFINE_SLOPE]);
        map.activation.kind = KILN_ACT_NONE;
    }
    return kiln_cpu_add_map(program, &map);
}

kiln_status kiln_cpu_lower_yolo(kiln_cpu_program *program, const kiln_node *node) {
    const kiln_yolo_attrs *yolo = &node->attrs.yolo;
    int64_t channels = node->outputs[0]->shape.dims[1];
    float *squashes = KILN_NEW(kiln_cpu_arena(program), float, 3 * channels);
    if (!squashes)
        return kiln_no_memory();
    float *scales = squashes + channels, *shifts = scales + channels;
    for (int c = 0; c < channels; c++) {
        int entry = c % yolo->entries;
        bool is_centre = entry < 32 && yolo->centre_entries >> entry & 1;
        squashes[c] = yolo->sigmoid_entries >> kiln_min(entry, 31) & 1;
        scales[c] = is_centre ? yolo->scale_xy : 1;
        shifts[c] = -(scales[c] - 1) / 2;
    }
    kiln_cpu_map map = start_node(program, node);
    push(&map, KILN_CPU_SIGMOID_IF, along_axis(&map, 1, squashes));
    kiln_cpu_operand scale = along_axis(&map, 1, scales), shift = along_axis(&map, 1, shifts);
    if (yolo->scale_xy != 1)
        push_rescale(&map, &scale, &shift);
    return kiln_cpu_add_map(program, &map);
}

static bool find_formula(kiln_binary_kind kind, kiln_cpu_formula *out_formula) {
    static const kiln_binary_kind kinds[] = {
        [KILN_CPU_ADD] = KILN_BINARY_ADD,    [KILN_CPU_SUB] = KILN_BINARY_SUB,
        [KILN_CPU_MUL] = KILN_BINARY_MUL,    [KILN_CPU_DIV] = KILN_BINARY_DIV,
        [KILN_CPU_MAX] = KILN_BINARY_MAX,    [KILN_CPU_MIN] = KILN_BINARY_MIN,
        [KILN_CPU_PRELU] = KILN_BINARY_PRELU};
    for (*out_formula = 0; *out_formula < KILN_COUNT_OF(kinds); ++*out_formula) {
        if (kinds[*out_formula] == kind)
            return true;
    }
    return false;
}

bool kiln_cpu_accepts_binary(const kiln_node *node) {
    kiln_cpu_formula formula;
    return find_formula(node->attrs.binary, &formula);
}

kiln_status kiln_cpu_lower_binary(kiln_cpu_program *program, const kiln_node *node) {
    kiln_cpu_map map = start_node(program, node);
    kiln_cpu_formula formula;
    find_formula(node->attrs.binary, &formula);
    push(&map, formula, (kiln_cpu_operand){*kiln_cpu_view(program, node->inputs[1])});
    return kiln_cpu_add_map(program, &map);
}

kiln_status kiln_cpu_add_rescale(kiln_cpu_program *program, const kiln_node *node,
                                 const kiln_view *scale, const kiln_view *shift) {
    const kiln_view *out = kiln_cpu_view(program, node->outputs[0]);
    kiln_cpu_map map = start_map(out, out, node->activation);
    push_rescale(&map, scale ? &(kiln_cpu_operand){*scale} : NULL,
                 shift ? &(kiln_cpu_operand){*shift} : NULL);
    return kiln_cpu_is_plain_copy(&map) ? NULL : kiln_cpu_add_map(program, &map);
}
