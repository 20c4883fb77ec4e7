/* Inputs, whether declared as such or left by a training prototxt's data layers. */
#include "import/caffe/caffe.h"

#include <string.h>

/* The file's batch is a training setting. An input that does not share it keeps its own shape. */
static kiln_tensor *add_input(kiln_caffe *c, int top, kiln_shape declared) {
    if (c->layer->drops_top[top])
        return NULL;
    const char *name = c->layer->top_names[top];
    const kiln_shape *chosen = kiln_chosen_shape(c->job->options, name);
    if (!c->declared_batch)
        c->declared_batch = declared.dims[0];
    if (chosen) {
        kiln_note_other_shape(c->job, name, *chosen, declared);
        return kiln_add_input(c->b, name, KILN_FLOAT32, *chosen);
    }
    if (!declared.rank)
        return kiln_builder_fail(
            c->b, "the file does not give the size of '%s'; pass it as --shape %s=NxCxHxW", name,
            name);
    if (declared.dims[0] == c->declared_batch)
        declared.dims[0] = kiln_chosen_batch(c->job->options);
    return kiln_add_input(c->b, name, KILN_FLOAT32, declared);
}

/* There is no shape, one for all tops, or one for each. */
static kiln_tensor *add_shaped_inputs(kiln_caffe *c, kiln_block block, const char *key) {
    int count = kiln_block_count(block, key);
    if (count > 1 && count != c->layer->top_count)
        return kiln_builder_fail(c->b, "has %d shapes for %d inputs", count, c->layer->top_count);
    kiln_field *field = kiln_block_first(block, key);
    kiln_shape shape = {0};
    for (int top = 0; top < c->layer->top_count; top++) {
        if (field) {
            shape = kiln_block_dims(kiln_field_block(block, field), 1);
            field = kiln_field_next(field);
        }
        c->tops[top] = add_input(c, top, shape);
    }
    return c->tops[0];
}

kiln_tensor *kiln_caffe_input(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    (void)x;
    kiln_block net = c->layer->block;
    if (!kiln_block_has(net, "input"))
        return add_shaped_inputs(c, settings, "shape");
    int count = kiln_block_count(net, "input_dim");
    if (!count)
        return add_shaped_inputs(c, net, "input_shape");
    if (count != 4 * c->layer->top_count)
        return kiln_builder_fail(c->b,
                                 "each input takes 4 input_dim fields, but there are %d for %d",
                                 count, c->layer->top_count);
    const kiln_field *dim = kiln_block_first(net, "input_dim");
    for (int top = 0; top < c->layer->top_count; top++) {
        kiln_shape shape = {4};
        for (int axis = 0; axis < 4; axis++, dim = kiln_field_next(dim))
            shape.dims[axis] = kiln_field_int(net, dim, 1);
        c->tops[top] = add_input(c, top, shape);
    }
    return c->tops[0];
}

/* Each kind of data layer has its own `..data_param`. */
static kiln_block data_settings(kiln_block layer) {
    kiln_field *field = layer.message->children;
    while (field && (!strstr(field->name, "data_param") || strstr(field->name, "annotated")))
        field = field->next;
    return kiln_field_block(layer, field);
}

static void record_transform(kiln_caffe *c, kiln_block transform) {
    kiln_graph *graph = c->b->graph;
    kiln_picture_recipe *picture = &graph->metadata.picture;
    picture->scale = kiln_block_float(transform, "scale", 1);
    const kiln_field *mean = kiln_block_first(transform, "mean_value");
    for (int channel = 0; mean && channel < 3; channel++) {
        picture->mean[channel] = kiln_field_float(transform, mean);
        if (kiln_field_next(mean))
            mean = kiln_field_next(mean);
    }
    const char *mean_file = kiln_block_text(transform, "mean_file", NULL);
    if (mean_file && !(picture->mean_file = kiln_arena_strdup(&graph->arena, mean_file)))
        kiln_builder_check(c->b, kiln_no_memory());
    if (kiln_block_int(transform, "crop_size", 0, 0))
        picture->fit = KILN_FIT_CROP;
}

/* Rank 0 if the size is known only to the data set. */
static kiln_shape picture_shape(kiln_block data, kiln_block transform) {
    kiln_block resize = kiln_block_child(transform, "resize_param");
    kiln_shape shape = KILN_SHAPE(1, 3, 0, 0);
    static const char *const keys[2][2] = {{"height", "new_height"}, {"width", "new_width"}};
    for (int axis = 0; axis < 2; axis++) {
        int size = kiln_block_int(transform, "crop_size", 0, 0);
        size = size ? size : kiln_block_int(resize, keys[axis][0], 0, 0);
        size = size ? size : kiln_block_int(data, keys[axis][0], 0, 0);
        shape.dims[2 + axis] = size ? size : kiln_block_int(data, keys[axis][1], 0, 0);
    }
    bool is_gray =
        !kiln_block_bool(data, "is_color", true) || kiln_block_bool(transform, "force_gray", false);
    int means = kiln_block_count(transform, "mean_value");
    shape.dims[1] = kiln_block_int(data, "channels", is_gray ? 1 : means > 1 ? means : 3, 1);
    return shape.dims[2] && shape.dims[3] ? shape : (kiln_shape){0};
}

/* The old form of DummyData has one field for each axis, given once or for each top. */
static kiln_tensor *add_dummy_inputs(kiln_caffe *c, kiln_block data) {
    const kiln_field *dims[] = {kiln_block_first(data, "num"), kiln_block_first(data, "channels"),
                                kiln_block_first(data, "height"), kiln_block_first(data, "width")};
    if (!dims[1] || !dims[2] || !dims[3])
        return kiln_builder_fail(c->b, "needs num, channels, height and width");
    kiln_shape shape = {4};
    for (int top = 0; top < c->layer->top_count; top++) {
        for (int axis = 0; axis < 4; axis++)
            if (dims[axis]) {
                shape.dims[axis] = kiln_field_int(data, dims[axis], 1);
                dims[axis] = kiln_field_next(dims[axis]);
            }
        c->tops[top] = add_input(c, top, shape);
    }
    return c->tops[0];
}

kiln_tensor *kiln_caffe_data(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    (void)settings, (void)x;
    kiln_block data = data_settings(c->layer->block);
    if (kiln_block_has(data, "shape"))
        return add_shaped_inputs(c, data, "shape");
    if (kiln_block_has(data, "num"))
        return add_dummy_inputs(c, data);
    kiln_block transform = kiln_block_child(c->layer->block, "transform_param");
    if (!transform.message) /* old files keep these among the data settings */
        transform = data;
    if (!c->b->graph->inputs.count)
        record_transform(c, transform);
    for (int top = 0; top < c->layer->top_count; top++)
        c->tops[top] =
            add_input(c, top, top == 0 ? picture_shape(data, transform) : (kiln_shape){0});
    return c->tops[0];
}
