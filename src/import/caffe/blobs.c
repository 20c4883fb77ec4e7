/* Finds each layer's values: in the caffemodel, in a layer that shares them, or from a filler. */
#include "import/caffe/caffe.h"

#include <math.h>
#include <string.h>

typedef struct shared_blob {
    const kiln_stored_blob *stored; /* the last in the caffemodel, which overwrites the others */
    int position;
    kiln_tensor *tensor; /* once its first layer is built */
} shared_blob;

/* V1 has the name alone. An empty name shares nothing. */
static const char *shared_name(kiln_block layer, kiln_field *param) {
    return param->value ? param->value
                        : kiln_block_text(kiln_field_block(layer, param), "name", "");
}

static kiln_status note_shared_blobs(kiln_caffe *c, const kiln_caffe_layer *layer) {
    const kiln_stored_layer *stored = kiln_map_get(&c->weights.layers, layer->name);
    kiln_field *param = kiln_block_first(layer->block, "param");
    for (int index = 0; param; index++, param = kiln_field_next(param)) {
        const char *name = shared_name(layer->block, param);
        if (!name[0])
            continue;
        shared_blob *shared = kiln_map_get(&c->shared_blobs, name);
        if (!shared && !(shared = KILN_NEW(c->scratch, shared_blob, 1)))
            return kiln_no_memory();
        KILN_TRY(kiln_map_put(c->scratch, &c->shared_blobs, name, shared));
        if (stored && index < stored->blob_count && stored->position >= shared->position)
            *shared = (shared_blob){stored->blobs[index], stored->position};
    }
    return NULL;
}

kiln_status kiln_caffe_find_shared_blobs(kiln_caffe *c, const kiln_caffe_layers *layers) {
    for (int i = 0; i < layers->count; i++)
        KILN_TRY(note_shared_blobs(c, &layers->items[i]));
    return kiln_builder_take_status(c->b);
}

void kiln_caffe_begin_blobs(kiln_caffe *c) {
    c->stored = kiln_map_get(&c->weights.layers, c->layer->name);
    c->blobs_taken = 0;
    c->parameters = 0;
    c->lacks_values = c->has_chosen_filler = false;
}

/* Old files pad every shape to four dimensions. */
static kiln_shape without_leading_ones(kiln_shape shape) {
    kiln_shape rest = {0};
    for (int i = 0; i < shape.rank; i++)
        if (rest.rank || shape.dims[i] != 1)
            rest.dims[rest.rank++] = shape.dims[i];
    return rest;
}

/* With `any_shape`, only the count of values must fit. */
static kiln_status check_stored(const kiln_stored_blob *blob, int index, kiln_shape shape,
                                bool any_shape) {
    kiln_shape found;
    KILN_TRY(kiln_stored_blob_shape(blob, &found));
    kiln_shape wanted_core = without_leading_ones(shape), found_core = without_leading_ones(found);
    if (any_shape ? kiln_shape_elements(&found) == kiln_shape_elements(&shape)
                  : kiln_shape_equal(&wanted_core, &found_core))
        return NULL;
    return kiln_fail(KILN_BAD_INPUT, "does not fit: for blob %d, expected shape %s, found %s",
                     index, kiln_shape_name(&shape).text, kiln_shape_name(&found).text);
}

static kiln_tensor *load(kiln_caffe *c, const kiln_stored_blob *blob, int index, kiln_shape shape,
                         bool any_shape) {
    kiln_blob *values = NULL;
    kiln_status status = check_stored(blob, index, shape, any_shape);
    if (!status)
        status = kiln_stored_blob_values(blob, &values);
    kiln_builder_check(c->b, kiln_annotate(status, "%s", c->job->weights.name));
    kiln_tensor *tensor = kiln_add_weights(c->b, KILN_FLOAT32, shape, values);
    kiln_blob_release(values);
    return tensor;
}

static float bilinear_tap(int64_t index, int64_t size) {
    float half = ceilf((float)size / 2);
    return 1 - fabsf((float)index / half - (float)(size - 1) / (2 * half));
}

static kiln_tensor *fail_without_values(kiln_caffe *c) {
    return kiln_builder_fail(c->b, "needs weights, but %s has none under that name",
                             c->job->weights.name);
}

/* A layer that the caffemodel lacks works only if its fillers were chosen to be its final values:
 * not random, not zero weights, and not all at the defaults that training starts from. */
static kiln_tensor *fill(kiln_caffe *c, int index, kiln_shape shape, kiln_caffe_filler filler) {
    const char *type = kiln_block_text(filler.block, "type", "constant");
    float value =
        filler.block.message ? kiln_block_float(filler.block, "value", 0) : filler.default_value;
    bool is_bilinear = strcmp(type, "bilinear") == 0 && shape.rank == 4;
    if (!is_bilinear && (strcmp(type, "constant") != 0 || (index == 0 && value == 0)))
        return fail_without_values(c);
    c->lacks_values = true;
    c->has_chosen_filler |= is_bilinear || value != filler.default_value;
    kiln_tensor *tensor;
    float *values = kiln_add_floats(c->b, shape, &tensor);
    int64_t count = kiln_shape_elements(&shape), height = shape.dims[2], width = shape.dims[3];
    for (int64_t i = 0; values && i < count; i++)
        values[i] = is_bilinear
                        ? bilinear_tap(i / width % height, height) * bilinear_tap(i % width, width)
                        : value;
    return tensor;
}

static kiln_field *nth_field(kiln_block block, const char *key, int index) {
    kiln_field *field = kiln_block_first(block, key);
    for (; field && index; index--)
        field = kiln_field_next(field);
    return field;
}

static kiln_tensor *reuse(kiln_caffe *c, kiln_tensor *owned, kiln_field *param, int index,
                          kiln_shape shape) {
    kiln_block layer = c->layer->block;
    const kiln_field *v1_mode = nth_field(layer, "blob_share_mode", index);
    bool is_permissive =
        param->value
            ? v1_mode && strcmp(kiln_field_text(layer, v1_mode), "PERMISSIVE") == 0
            : kiln_block_enum(kiln_field_block(layer, param), "share_mode", "STRICT PERMISSIVE", 0);
    if (is_permissive ? kiln_shape_elements(&owned->shape) == kiln_shape_elements(&shape)
                      : kiln_shape_equal(&owned->shape, &shape))
        return kiln_emit_reshape(c->b, owned, shape);
    return kiln_builder_fail(c->b, "needs a blob of shape %s, but the shared '%.60s' is %s",
                             kiln_shape_name(&shape).text, shared_name(layer, param),
                             kiln_shape_name(&owned->shape).text);
}

kiln_tensor *kiln_caffe_take_blob(kiln_caffe *c, kiln_shape shape, kiln_caffe_filler filler) {
    int index = c->blobs_taken++;
    if (!kiln_builder_check(c->b, kiln_shape_check(&shape)))
        return kiln_add_weights(c->b, KILN_FLOAT32, shape, NULL);
    c->parameters += kiln_shape_elements(&shape);
    kiln_field *param = nth_field(c->layer->block, "param", index);
    shared_blob *shared =
        param ? kiln_map_get(&c->shared_blobs, shared_name(c->layer->block, param)) : NULL;
    if (shared && shared->tensor)
        return reuse(c, shared->tensor, param, index, shape);
    const kiln_stored_blob *own =
        c->stored && index < c->stored->blob_count ? c->stored->blobs[index] : NULL;
    const kiln_stored_blob *stored = shared ? shared->stored : own;
    kiln_tensor *tensor;
    if (stored)
        tensor = load(c, stored, index, shape, stored != own);
    else if (c->job->weights.bytes && !c->stored)
        tensor = fill(c, index, shape, filler);
    else /* to be seeded, or else refused for the count of blobs */
        tensor = kiln_add_weights(c->b, KILN_FLOAT32, shape, NULL);
    if (shared)
        shared->tensor = tensor;
    return tensor;
}

void kiln_caffe_end_blobs(kiln_caffe *c) {
    if (c->lacks_values && !c->has_chosen_filler)
        fail_without_values(c);
    if (!c->stored || (c->stored->is_claimed && !c->blobs_taken))
        return;
    if (c->stored->is_claimed)
        kiln_builder_fail(c->b,
                          "an earlier layer has the same name, and weights are found by name");
    else if (c->stored->blob_count != c->blobs_taken)
        kiln_builder_fail(c->b, "%s: does not fit: expected %d blobs, found %d",
                          c->job->weights.name, c->blobs_taken, c->stored->blob_count);
    c->stored->is_claimed = true;
}
