/* The detection layers of SSD's fork. */
#include "import/caffe/caffe.h"

#include <float.h>
#include <math.h>

enum {
    MAX_RATIOS = 256,
    MAX_SIZES = 256
};

typedef struct prior_size {
    float width, height; /* in pixels */
} prior_size;

typedef KILN_LIST(prior_size) prior_sizes;

/* Starts with 1. Returns the count. */
static int read_ratios(kiln_block settings, float ratios[MAX_RATIOS]) {
    bool flips = kiln_block_bool(settings, "flip", true);
    int count = 0;
    ratios[count++] = 1;
    for (kiln_field *field = kiln_block_first(settings, "aspect_ratio"); field;
         field = kiln_field_next(field)) {
        float ratio = kiln_field_float(settings, field);
        if (ratio <= 0 || count + 2 > MAX_RATIOS) {
            kiln_builder_fail(settings.b, "aspect ratios must be positive, and at most %d",
                              MAX_RATIOS);
            break;
        }
        bool is_new = true;
        for (int i = 0; i < count; i++)
            is_new &= fabsf(ratios[i] - ratio) >= 1e-6f;
        if (is_new)
            ratios[count++] = ratio;
        if (is_new && flips)
            ratios[count++] = 1 / ratio;
    }
    return count;
}

/* The boxes of one cell, in order. */
static kiln_status read_sizes(kiln_caffe *c, kiln_block settings, prior_sizes *sizes) {
    float ratios[MAX_RATIOS];
    int ratio_count = read_ratios(settings, ratios);
    int min_count = kiln_block_count(settings, "min_size");
    int max_count = kiln_block_count(settings, "max_size");
    if (!min_count || min_count > MAX_SIZES || (max_count && max_count != min_count))
        return kiln_fail(KILN_BAD_INPUT, "needs 1 to %d min_size, and as many max_size or none",
                         MAX_SIZES);
    const kiln_field *max_field = kiln_block_first(settings, "max_size");
    for (kiln_field *field = kiln_block_first(settings, "min_size"); field;
         field = kiln_field_next(field)) {
        float side = truncf(kiln_field_float(settings, field));
        KILN_TRY(KILN_APPEND(c->scratch, *sizes, (prior_size){side, side}));
        if (max_field) {
            float middle = sqrtf(side * truncf(kiln_field_float(settings, max_field)));
            KILN_TRY(KILN_APPEND(c->scratch, *sizes, (prior_size){middle, middle}));
            max_field = kiln_field_next(max_field);
        }
        for (int i = 1; i < ratio_count; i++)
            KILN_TRY(KILN_APPEND(c->scratch, *sizes,
                                 (prior_size){side * sqrtf(ratios[i]), side / sqrtf(ratios[i])}));
    }
    return NULL;
}

/* Each pair is height, width. */
typedef struct prior_grid {
    int64_t cells[2];
    float image[2], step[2], offset;
    bool clips;
} prior_grid;

static prior_grid read_grid(kiln_caffe *c, kiln_block settings, const kiln_tensor *features) {
    prior_grid grid = {.offset = kiln_block_float(settings, "offset", 0.5f),
                       .clips = kiln_block_bool(settings, "clip", false)};
    int image[2];
    kiln_caffe_read_pair(settings, "img_size", "img", 0, image);
    bool has_image = image[0] && image[1];
    if (!has_image && (c->layer->bottom_count < 2 || c->bottoms[1]->shape.rank != 4)) {
        kiln_builder_fail(c->b, "needs the image as its second bottom");
        return grid;
    }
    for (int axis = 0; axis < 2; axis++) {
        grid.cells[axis] = features->shape.dims[2 + axis];
        grid.image[axis] = (float)(has_image ? image[axis] : c->bottoms[1]->shape.dims[2 + axis]);
        float step = kiln_block_float(settings, axis ? "step_w" : "step_h",
                                      kiln_block_float(settings, "step", 0));
        grid.step[axis] = step > 0 ? step : grid.image[axis] / (float)grid.cells[axis];
    }
    return grid;
}

static void write_corners(const prior_grid *grid, int64_t cell, prior_size size, float corners[4]) {
    int64_t row = cell / grid->cells[1], column = cell % grid->cells[1];
    float x = ((float)column + grid->offset) * grid->step[1];
    float y = ((float)row + grid->offset) * grid->step[0];
    corners[0] = (x - size.width / 2) / grid->image[1];
    corners[1] = (y - size.height / 2) / grid->image[0];
    corners[2] = (x + size.width / 2) / grid->image[1];
    corners[3] = (y + size.height / 2) / grid->image[0];
    for (int i = 0; grid->clips && i < 4; i++)
        corners[i] = fminf(fmaxf(corners[i], 0), 1);
}

static void read_variances(kiln_block settings, float variances[4]) {
    int count = kiln_block_count(settings, "variance");
    if (count > 1 && count != 4)
        kiln_builder_fail(settings.b, "has %d variances, but takes 1 or 4", count);
    const kiln_field *field = kiln_block_first(settings, "variance");
    for (int i = 0; i < 4; i++) {
        variances[i] = field ? kiln_field_float(settings, field) : 0.1f;
        if (field && count > 1)
            field = kiln_field_next(field);
    }
}

/* Priors depend only on shapes, so they are a constant: all the corners, then all the variances. */
kiln_tensor *kiln_caffe_prior_box(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    prior_sizes sizes = {0};
    float variances[4];
    read_variances(settings, variances);
    if (!kiln_builder_check(c->b, read_sizes(c, settings, &sizes)) ||
        !kiln_caffe_require_image(c, x))
        return x;
    prior_grid grid = read_grid(c, settings, x);
    int64_t count = grid.cells[0] * grid.cells[1] * sizes.count;
    kiln_tensor *priors;
    float *values = kiln_add_floats(c->b, KILN_SHAPE(1, 2, 4 * count), &priors);
    for (int64_t i = 0; values && i < count; i++)
        write_corners(&grid, i / sizes.count, sizes.items[i % sizes.count], values + 4 * i);
    for (int64_t i = 0; values && i < 4 * count; i++)
        values[4 * count + i] = variances[i % 4];
    return priors;
}

/* A fourth bottom is only a picture to draw on. */
kiln_tensor *kiln_caffe_detection_output(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    (void)x;
    if (!kiln_block_has(settings, "num_classes"))
        return kiln_builder_fail(c->b, "num_classes is missing");
    kiln_block nms = kiln_block_child(settings, "nms_param");
    int coding = kiln_block_enum(settings, "code_type", "- CORNER CENTER_SIZE CORNER_SIZE", 1);
    kiln_detection_output_attrs attrs = {
        .coding = (int)kiln_max(coding - 1, KILN_BOX_CORNER),
        .classes = kiln_block_int(settings, "num_classes", 1, 1),
        .background = kiln_block_int(settings, "background_label_id", 0, -1),
        .top_k = kiln_block_int(nms, "top_k", -1, -1),
        .keep_top_k = kiln_block_int(settings, "keep_top_k", -1, -1),
        .share_location = kiln_block_bool(settings, "share_location", true),
        .variance_in_target = kiln_block_bool(settings, "variance_encoded_in_target", false),
        .score_threshold = kiln_block_float(settings, "confidence_threshold", -FLT_MAX),
        .nms_threshold = kiln_block_float(nms, "nms_threshold", 0.3f),
        .eta = kiln_block_float(nms, "eta", 1),
        .clips = kiln_block_bool(settings, "clip", false), /* OpenCV's addition */
    };
    kiln_block_refuse_unread(nms);
    if (attrs.background >= attrs.classes)
        attrs.background = -1;
    kiln_graph *graph = c->b->graph;
    kiln_head head = {KILN_HEAD_SSD, c->layer->top_names[0], attrs.classes};
    kiln_builder_check(c->b, kiln_metadata_add_head(&graph->arena, &graph->metadata, head));
    return kiln_emit(c->b, KILN_OP_DETECTION_OUTPUT, &(kiln_attrs){.detection_output = attrs},
                     c->bottoms, 3);
}
