/* Bilinear sampling of a picture at places that another tensor holds. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

static kiln_status grid_sample_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0], *grid = node->inputs[1];
    KILN_TRY(kiln_require_feature_map(x));
    KILN_TRY(kiln_require_feature_map(grid));
    const int64_t *in = x->shape.dims, *places = grid->shape.dims;
    KILN_REQUIRE(places[0] == in[0] && places[3] == 2,
                 "a grid of shape %s does not fit an input of shape %s", KILN_SHAPE_OF(grid),
                 KILN_SHAPE_OF(x));
    return kiln_set_output(node, KILN_FLOAT32, KILN_SHAPE(in[0], in[1], places[1], places[2]));
}

static int64_t grid_sample_flops(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 8);
}

double kiln_grid_coordinate(const kiln_grid_sample_attrs *attrs, double place, int64_t size) {
    double last = (double)size - 1, margin = attrs->repeats_edge ? 0 : 2;
    double coordinate = (place * (attrs->aligns_corners ? last : last + 1) + last) / 2;
    return fmin(fmax(coordinate, -margin), last + margin);
}

static void grid_sample_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                              int64_t end) {
    const int64_t *in = node->inputs[0]->shape.dims, *out = node->outputs[0]->shape.dims;
    const float *x = operands->inputs[0], *grid = operands->inputs[1];
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        const float *plane = x + (at.index[0] * in[1] + at.index[1]) * in[2] * in[3];
        const float *place =
            grid + 2 * ((at.index[0] * out[2] + at.index[2]) * out[3] + at.index[3]);
        double across = kiln_grid_coordinate(&node->attrs.grid_sample, place[0], in[3]);
        double down = kiln_grid_coordinate(&node->attrs.grid_sample, place[1], in[2]);
        y[at.position] = (float)kiln_sample_plane(plane, in[2], in[3], down, across);
    }
}

static kiln_status grid_sample_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, grid_sample_range);
}

const kiln_op_info kiln_grid_sample_op = {
    .name = "grid_sample",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .fp32_slots = 1U << 1,
    .infer = grid_sample_infer,
    .flops = grid_sample_flops,
    .separate_axes = kiln_image_axis,
    .reference = grid_sample_reference,
};
