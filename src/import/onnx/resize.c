/* Resize and Upsample. Every mode is separable, so axes are resized one after another, but for the
 * height and width of a feature map, which share a node. */
#include "graph/ops.h"
#include "import/onnx/onnx.h"

#define MAX_DENOMINATOR (1 << 24)

/* One axis goes from `input` cells to `output`, at the scale up / down. */
typedef struct scaling {
    int64_t input, output, up, down;
    float cut_before, cut_after; /* tf_crop_and_resize: the shares of the axis that are left out */
} scaling;

/* Output cell i samples (i * step + origin) / denominator. The denominator is even. */
typedef struct sampling {
    int64_t step, origin, denominator;
} sampling;

static bool changes(scaling s) {
    return s.input != s.output || s.up != s.down || s.cut_before != 0 || s.cut_after != 0;
}

/* Finds the simplest fraction that rounds to `scale`, so that 0.6 is 3 / 5 and ties stay ties. */
static scaling scale_by(kiln_builder *b, int64_t input, float scale) {
    if (!(scale >= 1.0f / MAX_DENOMINATOR && scale * (float)input < 0x1p31f &&
          scale < MAX_DENOMINATOR)) {
        kiln_builder_fail(b, "a scale of %g is impossible", scale);
        return (scaling){input, input, 1, 1};
    }
    scaling s = {input, (int64_t)(scale * (float)input), (int64_t)scale, 1};
    int64_t earlier_up = 1, earlier_down = 0;
    for (double rest = scale - floorf(scale);
         (float)((double)s.up / (double)s.down) != scale && rest > 0;) {
        double whole = floor(1 / rest);
        if (whole * (double)s.down > MAX_DENOMINATOR)
            break;
        int64_t up = (int64_t)whole * s.up + earlier_up;
        int64_t down = (int64_t)whole * s.down + earlier_down;
        earlier_up = s.up;
        earlier_down = s.down;
        s.up = up;
        s.down = down;
        rest = 1 / rest - whole;
    }
    return s;
}

/* Gives all the listed axes the smallest or the largest of their scales. */
static void keep_aspect_ratio(scaling *axes, unsigned listed, bool takes_largest) {
    scaling best = {0};
    for (int i = 0; i < KILN_MAX_RANK; i++)
        if (listed >> i & 1 &&
            (!best.down || (axes[i].up * best.down > best.up * axes[i].down) == takes_largest))
            best = axes[i];
    for (int i = 0; best.down && i < KILN_MAX_RANK; i++)
        if (listed >> i & 1)
            axes[i] =
                (scaling){axes[i].input, (axes[i].input * best.up + best.down / 2) / best.down,
                          best.up, best.down};
}

static bool is_early_form(const kiln_onnx_node *n) {
    return n->onnx->opset < 11 || n->op->max_inputs == 2;
}

static void read_scalings(kiln_onnx_node *n, scaling *out_axes) {
    const kiln_shape *x = &n->inputs[0]->shape;
    kiln_onnx_list scales = kiln_onnx_floats(n, "scales", is_early_form(n) ? 1 : 2);
    kiln_onnx_list sizes = kiln_onnx_ints(n, "sizes", 3);
    kiln_onnx_list axes = kiln_onnx_ints(n, "axes", KILN_ONNX_NO_SLOT);
    int count = axes.is_given ? axes.count : x->rank;
    unsigned listed = axes.is_given ? kiln_onnx_axes(n->b, axes, x->rank) : (1U << x->rank) - 1;
    if (scales.count + sizes.count != count || (scales.count && sizes.count) ||
        kiln_shape_elements(x) == 0)
        kiln_builder_fail(
            n->b, "it needs either a scale or a size for each of %d axes, and cells to resize",
            count);
    for (int i = 0; i < KILN_MAX_RANK; i++)
        out_axes[i] = (scaling){x->dims[i], x->dims[i], 1, 1};
    for (int i = 0; i < count && !n->b->status; i++) {
        int axis = axes.is_given ? kiln_onnx_axis(n->b, axes.ints[i], x->rank) : i;
        int64_t input = x->dims[axis];
        scaling s = scales.count ? scale_by(n->b, input, scales.floats[i])
                                 : (scaling){input, sizes.ints[i], sizes.ints[i], input};
        if (s.output < 1 || s.output > MAX_DENOMINATOR || (changes(s) && input > MAX_DENOMINATOR))
            kiln_builder_fail(n->b, "%" PRId64 " cells cannot be resized to %" PRId64, input,
                              s.output);
        out_axes[axis] = s;
    }
    bool takes_largest = kiln_onnx_string_is(n, "keep_aspect_ratio_policy", "not_smaller");
    if (!n->b->status && sizes.count &&
        (takes_largest || kiln_onnx_string_is(n, "keep_aspect_ratio_policy", "not_larger")))
        keep_aspect_ratio(out_axes, listed, takes_largest);
    for (int i = 0; i < x->rank; i++)
        if (out_axes[i].output > MAX_DENOMINATOR && changes(out_axes[i]))
            kiln_builder_fail(n->b, "a size is past the limit of %d", MAX_DENOMINATOR);
}

static bool maps_by(kiln_onnx_node *n, const char *mode) {
    return kiln_onnx_string_is(n, "coordinate_transformation_mode", mode);
}

static void read_region(kiln_onnx_node *n, scaling *axes) {
    int rank = n->inputs[0]->shape.rank;
    kiln_onnx_list region = kiln_onnx_floats(n, "roi", 1);
    kiln_onnx_list listed = kiln_onnx_ints(n, "axes", KILN_ONNX_NO_SLOT);
    int count = listed.is_given ? listed.count : rank;
    if (!kiln_onnx_ints(n, "sizes", 3).count ||
        !(kiln_onnx_string_is(n, "mode", "linear") || kiln_onnx_string_is(n, "mode", "cubic")))
        kiln_onnx_refuse(
            n->b, "tf_crop_and_resize is supported only with sizes, and in linear or cubic mode");
    if (region.count != 2 * count)
        kiln_builder_fail(n->b, "its region needs a start and an end for each of %d axes", count);
    for (int i = 0; i < count && !n->b->status; i++) {
        scaling *s = &axes[listed.is_given ? kiln_onnx_axis(n->b, listed.ints[i], rank) : i];
        s->cut_before = region.floats[i];
        s->cut_after = 1 - region.floats[count + i];
    }
}

static sampling map_coordinates(kiln_onnx_node *n, scaling s) {
    sampling map = {2 * s.down, s.down - s.up, 2 * s.up}; /* half_pixel */
    if (is_early_form(n) || maps_by(n, "asymmetric") ||
        (maps_by(n, "pytorch_half_pixel") && s.output == 1))
        map.origin = 0;
    if (maps_by(n, "tf_half_pixel_for_nn"))
        map.origin = s.down;
    if (maps_by(n, "half_pixel_symmetric"))
        map.origin = (s.input - 1) * s.up - (s.output - 1) * s.down;
    if (maps_by(n, "align_corners"))
        return (sampling){2 * (s.input - 1), 0, 2 * kiln_max(s.output - 1, 1)};
    return map;
}

/* Moves the origin so that the floor rounds as asked. Lowest terms show kernels a whole factor. */
static sampling round_to_cells(kiln_onnx_node *n, scaling s, sampling map) {
    if (is_early_form(n) ? s.up < s.down : kiln_onnx_string_is(n, "nearest_mode", "ceil"))
        map.origin += map.denominator - 1;
    else if (!is_early_form(n) && !kiln_onnx_string_is(n, "nearest_mode", "floor"))
        map.origin +=
            map.denominator / 2 - !kiln_onnx_string_is(n, "nearest_mode", "round_prefer_ceil");
    int64_t divisor = kiln_common_divisor(map.denominator, map.step);
    return (sampling){map.step / divisor, kiln_floor_div(map.origin, divisor),
                      map.denominator / divisor};
}

static kiln_resize_attrs read_kind(kiln_onnx_node *n) {
    kiln_resize_attrs resize = {KILN_RESIZE_FLOOR,
                                .cubic_a = kiln_onnx_float(n, "cubic_coeff_a", -0.75f)};
    if (kiln_onnx_string_is(n, "mode", "linear") || kiln_onnx_string_is(n, "mode", "bilinear"))
        resize.kind = KILN_RESIZE_LINEAR;
    else if (kiln_onnx_string_is(n, "mode", "cubic"))
        resize.kind = KILN_RESIZE_CUBIC;
    return resize;
}

static kiln_tensor *resize_map(kiln_onnx_node *n, kiln_tensor *x, scaling height, scaling width) {
    kiln_attrs attrs = {.resize = read_kind(n)};
    for (int i = 0; i < 2; i++) {
        scaling s = i == 0 ? height : width;
        sampling map = changes(s) ? map_coordinates(n, s) : (sampling){1, 0, 1};
        if (changes(s) && attrs.resize.kind == KILN_RESIZE_FLOOR)
            map = round_to_cells(n, s, map);
        attrs.resize.size[i] = (int)s.output;
        attrs.resize.step[i] = map.step;
        attrs.resize.origin[i] = map.origin;
        attrs.resize.denominator[i] = map.denominator;
    }
    return kiln_emit(n->b, KILN_OP_RESIZE, &attrs, &x, 1);
}

/* Whether the RESIZE operator falls short: for a region, for a filter that antialiasing widens, and
 * for one that loses its taps outside the image. */
static bool needs_matrix(kiln_onnx_node *n, scaling s) {
    kiln_resize_attrs resize = read_kind(n);
    return changes(s) && resize.kind != KILN_RESIZE_FLOOR &&
           (maps_by(n, "tf_crop_and_resize") ||
            (kiln_onnx_int(n, "antialias", 0) && s.up < s.down) ||
            (kiln_onnx_int(n, "exclude_outside", 0) && resize.kind == KILN_RESIZE_CUBIC));
}

/* Fills one row of a zeroed matrix with the weights that sample the input at `centre`. */
static void fill_filter(kiln_onnx_node *n, scaling s, double centre, float *row) {
    kiln_resize_attrs resize = read_kind(n);
    double width = kiln_onnx_int(n, "antialias", 0) ? fmax((double)s.down / (double)s.up, 1) : 1;
    double total = 0;
    bool excludes_outside = kiln_onnx_int(n, "exclude_outside", 0);
    for (int64_t cell = (int64_t)ceil(centre - 2 * width); (double)cell < centre + 2 * width;
         cell++) {
        if (excludes_outside && cell != kiln_clamp_index(cell, s.input))
            continue;
        double weight = kiln_resize_weight(&resize, fabs((double)cell - centre) / width);
        row[kiln_clamp_index(cell, s.input)] += (float)weight;
        total += weight;
    }
    for (int64_t cell = 0; cell < s.input; cell++)
        row[cell] /= (float)total;
}

static double region_coordinate(scaling s, int64_t index) {
    double progress = s.output > 1 ? (double)index / (double)(s.output - 1) : 0.5;
    return (s.cut_before * (1 - progress) + (1.0 - s.cut_after) * progress) * (double)(s.input - 1);
}

/* Resizes axis 2 of 4 with a matrix [output][input]. A cell outside a region gets no weights, and a
 * term of its own. */
static kiln_tensor *resize_by_matrix(kiln_onnx_node *n, kiln_tensor *x, scaling s) {
    bool crops = maps_by(n, "tf_crop_and_resize");
    sampling map = map_coordinates(n, s);
    kiln_tensor *matrix, *terms;
    float *rows =
        kiln_generate_constant(n->b, KILN_FLOAT32, KILN_SHAPE(1, 1, s.output, s.input), &matrix);
    float *outside = kiln_generate_constant(n->b, KILN_FLOAT32, KILN_SHAPE(s.output, 1), &terms);
    for (int64_t i = 0; rows && outside && i < s.output; i++) {
        double centre = crops ? region_coordinate(s, i)
                              : (double)(i * map.step + map.origin) / (double)map.denominator;
        if (!crops || (centre >= 0 && centre <= (double)(s.input - 1)))
            fill_filter(n, s, centre, rows + i * s.input);
        else
            outside[i] = kiln_onnx_float(n, "extrapolation_value", 0);
    }
    x = kiln_emit(n->b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){matrix, x}, 2);
    return crops ? kiln_emit_binary(n->b, KILN_BINARY_ADD, x, terms) : x;
}

static kiln_tensor *resize_axis(kiln_onnx_node *n, kiln_tensor *x, int axis, scaling s) {
    kiln_shape shape = x->shape;
    int64_t outer = kiln_shape_span(&shape, 0, axis);
    int64_t inner = kiln_shape_span(&shape, axis + 1, shape.rank);
    shape.dims[axis] = s.output;
    x = kiln_emit_reshape(n->b, x, KILN_SHAPE(1, outer, s.input, inner));
    x = needs_matrix(n, s) ? resize_by_matrix(n, x, s)
                           : resize_map(n, x, s, (scaling){inner, inner, 1, 1});
    return kiln_emit_reshape(n->b, x, shape);
}

static kiln_tensor *resize(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0];
    scaling axes[KILN_MAX_RANK];
    if (is_early_form(n) && (n->input_count > 2 || n->stored->n_attribute > 1U + !n->inputs[1]))
        return kiln_builder_fail(n->b, "before opset 11 it takes only scales and a mode");
    read_scalings(n, axes);
    if (maps_by(n, "tf_crop_and_resize"))
        read_region(n, axes);
    kiln_dtype dtype = x->dtype; /* floats hold a mask or a picture's bytes exactly */
    if (read_kind(n).kind == KILN_RESIZE_FLOOR && kiln_dtype_size(dtype) == 1)
        x = kiln_emit_cast(n->b, x, KILN_FLOAT32);
    int left = x->shape.rank;
    if (!n->b->status && left == 4 && (changes(axes[2]) || changes(axes[3])) &&
        !needs_matrix(n, axes[2]) && !needs_matrix(n, axes[3])) {
        x = resize_map(n, x, axes[2], axes[3]);
        left = 2;
    }
    for (int axis = 0; axis < left && !n->b->status; axis++)
        if (changes(axes[axis]))
            x = resize_axis(n, x, axis, axes[axis]);
    return kiln_emit_cast(n->b, x, dtype);
}

const kiln_onnx_operator kiln_onnx_resizing[] = {
    {"Resize", resize, 1, 4,
     "antialias axes coordinate_transformation_mode=half_pixel|half_pixel_symmetric|"
     "pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
     "cubic_coeff_a "
     "exclude_outside extrapolation_value keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "mode=nearest|linear|cubic nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil"},
    {"Upsample", resize, 1, 2, "mode=nearest|linear|bilinear scales"},
    {0},
};
