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

/* The part of `whole` that has the shape of `part`, from `start` on along each axis. */
static kiln_view window_of(const kiln_view *whole, const kiln_view *part, const int64_t *start) {
    kiln_view view = *whole;
    view.shape = part->shape;
    for (int axis = 0; axis < view.shape.rank; axis++)
        view.offset += start[axis] * view.strides[axis];
    return view;
}

kiln_status kiln_cpu_lower_pad(kiln_cpu_program *program, const kiln_node *node) {
    float *value = KILN_NEW(kiln_cpu_arena(program), float, 1);
    if (!value)
        return kiln_no_memory();
    *value = (float)node->attrs.pad.value;
    kiln_cpu_map fill = start_node(program, node), copy = fill;
    fill.operands[1] = along_axis(&fill, -1, value);
    copy.operands[0].view =
        window_of(&copy.operands[0].view, &copy.operands[1].view, node->attrs.pad.before);
    KILN_TRY(kiln_cpu_add_map(program, &fill));
    return kiln_cpu_add_map(program, &copy);
}

kiln_status kiln_cpu_lower_affine(kiln_cpu_program *program, const kiln_node *node) {
    kiln_cpu_map map = start_node(program, node);
    kiln_cpu_operand slots[KILN_AFFINE_SLOTS];
    for (int slot = KILN_AFFINE_SCALE; slot < KILN_AFFINE_SLOTS; slot++)
        slots[slot] = along_axis(&map, 1, kiln_tensor_floats(node->inputs[slot]));
    push_rescale(&map, node->inputs[KILN_AFFINE_SCALE] ? &slots[KILN_AFFINE_SCALE] : NULL,
                 node->inputs[KILN_AFFINE_SHIFT] ? &slots[KILN_AFFINE_SHIFT] : NULL);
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
