/* Walks a .cfg's sections in order, which is also the order of the weights file. */
#include "import/darknet/darknet.h"

#include <string.h>

static const char input_name[] = "data";

static kiln_tensor *pass_through(kiln_darknet *d) {
    const char *why_not_image = d->layers[d->index - 1].why_not_image;
    d->layers[d->index].why_not_image = why_not_image;
    return why_not_image ? kiln_darknet_read(d, d->index - 1)
                         : kiln_darknet_read_image(d, d->index - 1);
}

static kiln_tensor *cost(kiln_darknet *d) {
    return kiln_darknet_read_flat(d, d->index - 1);
}

typedef struct layer_kind {
    const char *name, *alias;
    kiln_darknet_layer_builder *build; /* NULL if not supported */
} layer_kind;

static const layer_kind layer_kinds[] = {
    {"convolutional", "conv", kiln_darknet_convolutional},
    {"deconvolutional", "deconv", kiln_darknet_deconvolutional},
    {"connected", "conn", kiln_darknet_connected},
    {"local", NULL, kiln_darknet_local},
    {"batchnorm", NULL, kiln_darknet_batchnorm},
    {"implicit", NULL, kiln_darknet_implicit},
    {"maxpool", "max", kiln_darknet_maxpool},
    {"local_avgpool", "local_avg", kiln_darknet_local_avgpool},
    {"avgpool", "avg", kiln_darknet_avgpool},
    {"upsample", NULL, kiln_darknet_upsample},
    {"reorg", NULL, kiln_darknet_reorg},
    {"reorg3d", NULL, kiln_darknet_reorg3d},
    {"crop", NULL, kiln_darknet_crop},
    {"route", NULL, kiln_darknet_route},
    {"shortcut", NULL, kiln_darknet_shortcut},
    {"sam", NULL, kiln_darknet_sam},
    {"scale_channels", NULL, kiln_darknet_scale_channels},
    {"activation", NULL, kiln_darknet_activation},
    {"logistic", NULL, kiln_darknet_logistic},
    {"softmax", "soft", kiln_darknet_softmax},
    {"normalization", "lrn", kiln_darknet_lrn},
    {"l2norm", NULL, kiln_darknet_l2norm},
    {"yolo", NULL, kiln_darknet_yolo},
    {"Gaussian_yolo", "gaussian_yolo", kiln_darknet_gaussian_yolo},
    {"region", NULL, kiln_darknet_region},
    {"detection", NULL, kiln_darknet_detection},
    {"dropout", NULL, pass_through},
    {"empty", "silence", pass_through},
    {"contrastive", NULL, pass_through},
    {"cost", NULL, cost},
    {"rnn"},
    {"gru"},
    {"lstm"},
    {"crnn"},
    {"conv_lstm"},
    {"history"},
    {"iseg"},
    /* YOLOR's, which only PyTorch runs. */
    {"implicit_add"},
    {"implicit_mul"},
    {"shift_channels"},
    {"control_channels"},
};

static const layer_kind *find_kind(const char *name) {
    for (const layer_kind *kind = layer_kinds; kind < layer_kinds + KILN_COUNT_OF(layer_kinds);
         kind++)
        if (strcmp(kind->name, name) == 0 || (kind->alias && strcmp(kind->alias, name) == 0))
            return kind;
    return NULL;
}

static kiln_status add_input(kiln_darknet *d, const kiln_import_job *job) {
    const kiln_import_options *options = job->options;
    if (strcmp(d->section->name, "net") != 0 && strcmp(d->section->name, "network") != 0)
        return kiln_fail(KILN_BAD_INPUT,
                         "the first section is [%.60s], but a Darknet model starts with [net]",
                         d->section->name);
    int64_t batch = kiln_chosen_batch(options);
    kiln_shape shape =
        KILN_SHAPE(batch, kiln_darknet_int(d, "channels", 0, 0),
                   kiln_darknet_int(d, "height", 0, 0), kiln_darknet_int(d, "width", 0, 0));
    if (!shape.dims[1] || !shape.dims[2] || !shape.dims[3])
        shape = KILN_SHAPE(batch, kiln_darknet_int(d, "inputs", 0, 0));
    KILN_TRY(kiln_builder_take_status(d->b));
    const kiln_shape *chosen = options->shape_count ? &options->shapes[0].shape : NULL;
    if (chosen && ((chosen->rank != 4 && chosen->rank != 2) || !kiln_shape_elements(chosen)))
        return kiln_fail(KILN_BAD_ARGUMENT, "the input's shape must be NxCxHxW, not %s",
                         kiln_shape_name(chosen).text);
    if (!chosen && !shape.dims[1])
        return kiln_fail(KILN_BAD_INPUT, "[net] must give the input's width, height and channels");
    if (chosen && shape.dims[1])
        kiln_note_other_shape(job, input_name, *chosen, shape);
    d->layers[-1].output = kiln_add_input(d->b, input_name, KILN_FLOAT32, chosen ? *chosen : shape);
    kiln_picture_recipe *picture = &d->b->graph->metadata.picture;
    *picture = (kiln_picture_recipe){.darknet_sampling = true, .scale = 1.0f / 255};
    picture->channels =
        d->layers[-1].output->shape.dims[1] == 1 ? KILN_CHANNELS_GRAY : KILN_CHANNELS_RGB;
    picture->fit = kiln_darknet_flag(d, "letter_box") ? KILN_FIT_LETTERBOX : KILN_FIT_AUTO;
    return kiln_builder_take_status(d->b);
}

static kiln_status add_layer(kiln_darknet *d) {
    const layer_kind *kind = find_kind(d->section->name);
    if (!kind || !kind->build)
        return kind ? kiln_fail(KILN_UNSUPPORTED, "this kind of layer is not supported")
                    : kiln_fail(KILN_BAD_INPUT, "unknown layer type");
    d->name = kiln_arena_printf(d->scratch, "%d", d->index);
    if (!d->name)
        return kiln_no_memory();
    d->inputs.count = 0;
    d->is_head = false;
    int64_t consumed_before = d->weights.consumed;
    kiln_layer *layer = kiln_begin_layer(d->b, d->name, kind->name);
    if (!layer)
        return kiln_builder_take_status(d->b);
    kiln_tensor *output = kind->build(d);
    if (!kiln_shape_elements(&output->shape))
        kiln_builder_fail(d->b, "its output, %s, is empty", kiln_shape_name(&output->shape).text);
    d->layers[d->index].output = output;
    layer->parameters = d->weights.consumed - consumed_before;
    layer->weight_offset = d->weights.consumed;
    kiln_end_layer(d->b, d->inputs.items, d->inputs.count, &output, 1);
    kiln_name_tensor(d->b, d->name, output);
    if (d->is_head)
        kiln_add_output(d->b, d->name, output);
    return kiln_builder_take_status(d->b);
}

/* Without a head, the output is the last layer that is not a cost. */
static kiln_status finish(kiln_darknet *d) {
    kiln_graph *graph = d->b->graph;
    if (graph->metadata.picture.fit == KILN_FIT_AUTO)
        graph->metadata.picture.fit = graph->outputs.count ? KILN_FIT_STRETCH : KILN_FIT_CROP;
    for (int i = graph->layers.count - 1; i >= 0 && !graph->outputs.count && !d->b->status; i--)
        if (strcmp(graph->layers.items[i].type, "cost") != 0)
            kiln_add_output(d->b, graph->layers.items[i].name, d->layers[i].output);
    if (!graph->outputs.count)
        kiln_builder_fail(d->b, "the model has no layers");
    return kiln_builder_take_status(d->b);
}

static kiln_status add_network(kiln_darknet *d, const kiln_import_job *job) {
    kiln_cfg cfg;
    KILN_TRY(kiln_cfg_parse(d->scratch, job->model.bytes, &cfg));
    if (!cfg.count)
        return kiln_fail(KILN_BAD_INPUT, "has no [net] section");
    kiln_darknet_layer *layers = KILN_NEW(d->scratch, kiln_darknet_layer, cfg.count);
    if (!layers)
        return kiln_no_memory();
    d->layers = layers + 1;
    d->section = &cfg.items[0];
    KILN_TRY(kiln_annotate(add_input(d, job), "line %d", d->section->line));
    for (d->index = 0; d->index < cfg.count - 1; d->index++) {
        d->section = &cfg.items[d->index + 1];
        KILN_TRY(kiln_annotate(add_layer(d), "line %d: layer %d [%.60s]", d->section->line,
                               d->index, d->section->name));
    }
    return finish(d);
}

/* Darknet accepts a file of any length, and so runs a mismatched pair without a word. */
static kiln_status check_length(const kiln_darknet *d, const kiln_import_job *job) {
    const kiln_darknet_weights *weights = &d->weights;
    size_t expected = weights->header_size + weights->consumed * sizeof(float);
    if (weights->file->size == expected)
        return NULL;
    const kiln_layer *layer = d->b->graph->layers.items;
    const kiln_layer *last = layer + d->b->graph->layers.count - 1;
    while (layer < last && layer->weight_offset <= weights->available)
        layer++;
    bool is_short = weights->file->size < expected;
    return kiln_fail(KILN_BAD_INPUT,
                     "%s: does not fit %s: expected %lld values (%zu bytes), found %lld (%zu "
                     "bytes); %s layer %s [%s]",
                     job->weights.name, job->model.name, (long long)weights->consumed, expected,
                     (long long)weights->available, weights->file->size,
                     is_short ? "it is truncated or of another model, and ends in"
                              : "bytes are left over after the last layer,",
                     layer->name, layer->type);
}

/* For versions past 1000 the two Darknets disagree on the header's size, so the length decides. */
static kiln_status settle_header(const kiln_import_job *job, kiln_darknet_weights *weights) {
    kiln_builder builder = {0};
    KILN_TRY(kiln_graph_create(&builder.graph));
    kiln_darknet trial = {.b = &builder, .scratch = job->scratch, .source = job->source};
    kiln_status status = add_network(&trial, job);
    kiln_graph_destroy(builder.graph);
    if (trial.weights.consumed == weights->available + 1 && weights->header_size == 20) {
        weights->header_size = 16;
        weights->available++;
    }
    return kiln_annotate(status, "%s", job->model.name);
}

kiln_status kiln_import_darknet(const kiln_import_job *job) {
    kiln_darknet d = {.b = job->builder, .scratch = job->scratch, .source = job->source};
    kiln_blob *file = job->weights.bytes;
    if (file)
        KILN_TRY(
            kiln_annotate(kiln_darknet_read_header(file, &d.weights), "%s", job->weights.name));
    if (d.weights.transposed_connected)
        KILN_TRY(settle_header(job, &d.weights));
    KILN_TRY(kiln_annotate(add_network(&d, job), "%s", job->model.name));
    if (!file)
        return NULL;
    kiln_blob_evict(file, 0, file->size); /* the pages around the batch statistics */
    return check_length(&d, job);
}
