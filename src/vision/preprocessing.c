/* Decides how pictures become the network's input, and puts that before the graph's own nodes. */
#include "base/text.h"
#include "import/compose.h"
#include "import/paths.h"
#include "vision/mean_image.h"
#include "vision/setup.h"
#include "vision/stored_options.h"

#include <string.h>

typedef struct recipe {
    kiln_channel_order channels;
    float mean[3], scale[3];
    const char *style;
    kiln_source_file mean_image; /* owns its bytes, if it has any */
} recipe;

kiln_status kiln_setup_measure_input(kiln_setup *setup) {
    const kiln_graph *graph = setup->builder.graph;
    if (graph->inputs.count != 1)
        return kiln_fail(KILN_UNSUPPORTED, "has %d inputs, but pictures need a model with one",
                         graph->inputs.count);
    const kiln_shape *shape = &graph->inputs.items[0].tensor->shape;
    setup->is_channels_last = shape->dims[1] != 1 && shape->dims[1] != 3;
    int64_t channels = shape->dims[setup->is_channels_last ? 3 : 1];
    if (shape->rank != 4 || (channels != 1 && channels != 3) || !kiln_shape_elements(shape))
        return kiln_fail(KILN_UNSUPPORTED, "its input, %s, is not a picture of 1 or 3 channels",
                         kiln_shape_name(shape).text);
    kiln_vision_info *info = &setup->pipeline->info;
    info->batch = (int)shape->dims[0];
    info->height = (int)shape->dims[setup->is_channels_last ? 1 : 2];
    info->width = (int)shape->dims[setup->is_channels_last ? 2 : 3];
    setup->pipeline->sampler.attrs = (kiln_sample_attrs){info->height, info->width, (int)channels};
    return NULL;
}

/* ---- Settings, from the weakest source to the strongest ---- */

static void set_all(float values[3], float value) {
    values[0] = values[1] = values[2] = value;
}

static void follow_model(const kiln_setup *setup, kiln_sampler *sampler, recipe *how) {
    const kiln_picture_recipe *stated = &setup->builder.graph->metadata.picture;
    how->channels = sampler->attrs.channels == 1 ? KILN_CHANNELS_GRAY
                    : stated->channels           ? stated->channels
                                                 : KILN_CHANNELS_RGB;
    memcpy(how->mean, stated->mean, sizeof how->mean);
    set_all(how->scale, stated->scale != 0      ? stated->scale
                        : setup->is_ultralytics ? 1.0f / 255
                                                : 1);
    how->style = stated->darknet_sampling ? "Darknet's bilinear" : "half-pixel bilinear";
    sampler->fit = stated->fit             ? stated->fit
                   : setup->is_ultralytics ? KILN_FIT_LETTERBOX
                                           : KILN_FIT_STRETCH;
    sampler->aligns_corners = stated->darknet_sampling;
    sampler->rounds_size = !stated->darknet_sampling;
    sampler->attrs.padding = stated->darknet_sampling ? 127.5f : 114;
}

static void follow_nvinfer(const kiln_nvinfer *config, kiln_sampler *sampler, recipe *how) {
    static const kiln_channel_order orders[] = {KILN_CHANNELS_RGB, KILN_CHANNELS_BGR,
                                                KILN_CHANNELS_GRAY};
    how->channels = orders[config->color_format];
    for (int c = 0; c < 3; c++)
        how->mean[c] =
            config->offsets.count ? (float)config->offsets.items[c % config->offsets.count] : 0;
    set_all(how->scale, (float)config->scale);
    how->style = "half-pixel bilinear, placed as DeepStream does";
    *sampler = (kiln_sampler){sampler->attrs,
                              config->keeps_aspect_ratio ? KILN_FIT_LETTERBOX : KILN_FIT_STRETCH,
                              .pads_at_end = !config->pads_symmetrically};
    sampler->attrs.padding = 0;
}

static void follow_options(const kiln_vision_options *options, kiln_sampler *sampler, recipe *how) {
    if (options->fit)
        sampler->fit = options->fit;
    if (options->channels)
        how->channels = options->channels;
    if (options->has_mean)
        memcpy(how->mean, options->mean, sizeof how->mean);
    for (int c = 0; c < 3 && options->scale[0] != 0; c++)
        how->scale[c] = options->scale[c] != 0 ? options->scale[c] : options->scale[0];
    sampler->crop = options->crop;
}

/* Caffe looks in the working folder. People also keep the file beside the model. */
static kiln_status find_stated_mean(const kiln_setup *setup, const char *path,
                                    kiln_blob **out_bytes) {
    kiln_status_free(kiln_blob_map_file(path, out_bytes));
    if (*out_bytes)
        return NULL;
    kiln_status_free(kiln_source_side_file(setup->source, kiln_base_name(path), out_bytes));
    if (kiln_blob_retain(*out_bytes))
        return NULL;
    return kiln_fail(KILN_BAD_INPUT,
                     "its mean_file, %s, is missing; give that file or the mean values with --mean",
                     path);
}

static kiln_status find_mean_image(const kiln_setup *setup, kiln_source_file *out_file) {
    const char *stated = setup->builder.graph->metadata.picture.mean_file;
    if (setup->options.mean_path) {
        out_file->name = setup->options.mean_path;
        return kiln_blob_map_file(out_file->name, &out_file->bytes);
    }
    if (setup->options.has_mean)
        return NULL;
    *out_file = kiln_source_find(setup->source, KILN_FILE_MEAN);
    if (kiln_blob_retain(out_file->bytes) || !stated || setup->nvinfer)
        return NULL;
    out_file->name = stated;
    return find_stated_mean(setup, stated, &out_file->bytes);
}

/* ---- The graph ---- */

/* Channel order, mean and scale are one affine map of red, green and blue. */
static void set_mix(const recipe *how, kiln_sample_attrs *attrs) {
    static const float luma[3] = {0.299f, 0.587f, 0.114f};
    for (int c = 0; c < attrs->channels; c++) {
        int source = how->channels == KILN_CHANNELS_BGR ? 2 - c : c;
        for (int k = 0; k < 3; k++)
            attrs->mix[c][k] =
                how->scale[c] *
                (how->channels == KILN_CHANNELS_GRAY ? luma[k] : (float)(k == source));
        attrs->offset[c] = how->mean_image.bytes ? 0 : -how->mean[c] * how->scale[c];
    }
}

static kiln_tensor *subtract_mean_image(kiln_builder *b, kiln_tensor *x, const recipe *how,
                                        const kiln_sample_attrs *attrs) {
    kiln_tensor *mean;
    float *values =
        kiln_add_floats(b, KILN_SHAPE(1, attrs->channels, attrs->height, attrs->width), &mean);
    if (values)
        kiln_builder_check(b,
                           kiln_annotate(kiln_read_mean_image(how->mean_image.bytes, attrs, values),
                                         "%s", how->mean_image.name));
    int64_t plane = (int64_t)attrs->height * attrs->width;
    for (int64_t i = 0; values && i < attrs->channels * plane; i++)
        values[i] *= how->scale[i / plane];
    return kiln_emit_binary(b, KILN_BINARY_SUB, x, mean);
}

static kiln_tensor *add_planes(kiln_builder *b, const kiln_pipeline *pipeline) {
    const kiln_sample_attrs *attrs = &pipeline->sampler.attrs;
    int batch = pipeline->info.batch;
    if (!pipeline->samples_on_device)
        return kiln_add_input(b, "planes", KILN_FLOAT32,
                              KILN_SHAPE(batch, attrs->channels, attrs->height, attrs->width));
    kiln_tensor *pixels = kiln_add_input(
        b, "pixels", KILN_UINT8, KILN_SHAPE(batch, (int64_t)kiln_packed_picture_bytes(attrs)));
    kiln_tensor *taps =
        kiln_add_input(b, "taps", KILN_INT32, KILN_SHAPE(batch, attrs->height + attrs->width, 4));
    return kiln_emit(b, KILN_OP_SAMPLE_PICTURE, &(kiln_attrs){.sample = *attrs},
                     (kiln_tensor *[]){pixels, taps}, 2);
}

/* Makes the nodes from `first_new` on run first, with `planes` in the place of the input `old`. */
static kiln_status splice(kiln_graph *graph, int first_new, kiln_tensor *planes, kiln_tensor *old) {
    kiln_node **nodes = graph->nodes.items;
    for (int i = 0; i < first_new; i++)
        for (int slot = 0; slot < nodes[i]->input_count; slot++)
            if (nodes[i]->inputs[slot] == old)
                nodes[i]->inputs[slot] = planes;
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].tensor == old)
            graph->outputs.items[i].tensor = planes;
    for (int i = first_new; i < graph->nodes.count; i++) {
        kiln_node *node = nodes[i];
        memmove(nodes + i - first_new + 1, nodes + i - first_new, first_new * sizeof *nodes);
        nodes[i - first_new] = node;
    }
    return kiln_graph_prune(graph);
}

static kiln_status replace_input(kiln_setup *setup, const recipe *how) {
    kiln_builder *b = &setup->builder;
    kiln_graph *graph = b->graph;
    kiln_tensor *old = graph->inputs.items[0].tensor;
    kiln_port last = graph->inputs.items[graph->inputs.count - 1]; /* the page, if there is one */
    int first_new = graph->nodes.count;
    graph->inputs.count = 0;
    kiln_begin_layer(b, "preprocessing", "Picture");
    kiln_tensor *x = add_planes(b, setup->pipeline);
    if (last.tensor != old)
        kiln_builder_check(b, KILN_APPEND(&graph->arena, graph->inputs, last));
    if (how->mean_image.bytes)
        x = subtract_mean_image(b, x, how, &setup->pipeline->sampler.attrs);
    if (setup->is_channels_last)
        x = kiln_emit_transpose(b, x, (int[]){0, 2, 3, 1});
    if (old->dtype != KILN_FLOAT32) /* a cast truncates */
        x = kiln_emit_cast(b, kiln_emit_linear(b, x, 1, 0.5f), old->dtype);
    KILN_TRY(kiln_builder_take_status(b));
    return splice(graph, first_new, x, old);
}

/* ---- In words ---- */

static void describe_values(kiln_text *text, const char *name, const float values[3], int count) {
    bool are_equal = count == 1 || (values[0] == values[1] && values[1] == values[2]);
    kiln_text_printf(text, ", %s ", name);
    for (int c = 0; c < (are_equal ? 1 : 3); c++)
        kiln_text_printf(text, "%s%g", c ? "," : "", values[c]);
}

static kiln_status describe(kiln_pipeline *pipeline, const recipe *how) {
    const kiln_sampler *sampler = &pipeline->sampler;
    kiln_text text = {0};
    if (sampler->crop.width)
        kiln_text_printf(&text, "region %d,%d,%d,%d, ", sampler->crop.x, sampler->crop.y,
                         sampler->crop.width, sampler->crop.height);
    kiln_text_printf(&text, "%s to %dx%d (%s), channels %s", kiln_fit_names[sampler->fit],
                     sampler->attrs.width, sampler->attrs.height, how->style,
                     kiln_channel_names[how->channels]);
    if (how->mean_image.bytes)
        kiln_text_printf(&text, ", mean from %s", how->mean_image.name);
    else
        describe_values(&text, "mean", how->mean, sampler->attrs.channels);
    describe_values(&text, "scale", how->scale, sampler->attrs.channels);
    pipeline->info.preprocessing = kiln_arena_take_text(&pipeline->arena, &text);
    return pipeline->info.preprocessing ? NULL : kiln_no_memory();
}

/* A caller may leave the second and third at zero. */
static bool is_one_value(const float values[3]) {
    return values[1] == values[2] && (values[1] == values[0] || values[1] == 0);
}

static kiln_status check_gray(const recipe *how) {
    if (how->channels != KILN_CHANNELS_GRAY)
        return kiln_fail(KILN_BAD_ARGUMENT, "takes 1 channel, so its channels must be gray, not %s",
                         kiln_channel_names[how->channels]);
    if (!is_one_value(how->mean) || !is_one_value(how->scale))
        return kiln_fail(KILN_BAD_ARGUMENT, "takes 1 channel, so its %s must be one value",
                         is_one_value(how->mean) ? "scale" : "mean");
    return NULL;
}

kiln_status kiln_setup_inputs(kiln_setup *setup) {
    kiln_sampler *sampler = &setup->pipeline->sampler;
    recipe how = {0};
    follow_model(setup, sampler, &how);
    if (setup->nvinfer)
        follow_nvinfer(setup->nvinfer, sampler, &how);
    follow_options(&setup->options, sampler, &how);
    if (sampler->attrs.channels == 1)
        KILN_TRY(check_gray(&how));
    KILN_TRY(find_mean_image(setup, &how.mean_image));
    set_mix(&how, &sampler->attrs);
    kiln_status status = describe(setup->pipeline, &how);
    if (!status)
        status = replace_input(setup, &how);
    kiln_blob_release(how.mean_image.bytes);
    return status;
}
