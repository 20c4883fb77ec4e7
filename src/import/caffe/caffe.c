/* Wires a prototxt's layers together by the names of their blobs. */
#include "import/caffe/caffe.h"

#include <stdlib.h>
#include <string.h>

/* The latest value under a name. */
typedef struct named_blob {
    const char *name;
    kiln_tensor *tensor;
    bool is_consumed;
} named_blob;

typedef struct wiring {
    kiln_map by_name;
    KILN_LIST(named_blob *) blobs;
} wiring;

static bool is_source(const kiln_caffe_kind *kind) {
    return kind->role == KILN_CAFFE_INPUT || kind->role == KILN_CAFFE_DATA;
}

static kiln_status check_count(const char *noun, int count, int64_t least, int64_t most) {
    if (count >= least && count <= most)
        return NULL;
    const char *bound = count < least ? "at least " : "at most ";
    return kiln_fail(KILN_BAD_INPUT, "has %d %ss, but takes %s%d", count, noun,
                     least == most ? "" : bound, (int)(count < least ? least : most));
}

static kiln_status check_kind(const kiln_caffe_layer *layer) {
    const kiln_caffe_kind *kind = layer->kind;
    if (!kind)
        return kiln_fail(KILN_BAD_INPUT, layer->type[0] ? "unknown layer type" : "has no type");
    if (!kind->build)
        return kiln_fail(KILN_UNSUPPORTED, "this kind of layer is not supported; to time or run "
                                           "the layers before it, remove it and those after it");
    int64_t first = !is_source(kind);
    KILN_TRY(check_count("bottom", layer->bottom_count, first + kind->required_extra_bottoms,
                         first + kind->extra_bottoms));
    return check_count("top", layer->top_count, 1, 1 + (int64_t)kind->extra_tops);
}

static kiln_status find_bottoms(kiln_caffe *c, wiring *wires) {
    for (int i = 0; i < c->layer->bottom_count; i++) {
        named_blob *blob = kiln_map_get(&wires->by_name, c->layer->bottom_names[i]);
        if (!blob)
            return kiln_fail(KILN_BAD_INPUT, "its bottom '%s' is not made by any earlier layer",
                             c->layer->bottom_names[i]);
        blob->is_consumed = true;
        c->bottoms[i] = blob->tensor;
    }
    return NULL;
}

static kiln_status name_top(kiln_caffe *c, wiring *wires, int index) {
    const kiln_caffe_layer *layer = c->layer;
    const char *name = layer->top_names[index];
    named_blob *blob = kiln_map_get(&wires->by_name, name);
    bool in_place = index < layer->bottom_count && strcmp(layer->bottom_names[index], name) == 0;
    if (blob && !in_place)
        return kiln_fail(KILN_BAD_INPUT, "its top '%s' is already made by an earlier layer", name);
    if (!kiln_shape_elements(&c->tops[index]->shape))
        return kiln_fail(KILN_BAD_INPUT, "its top '%s' is empty", name);
    if (!blob) {
        if (!(blob = KILN_NEW(c->scratch, named_blob, 1)))
            return kiln_no_memory();
        KILN_TRY(kiln_map_put(c->scratch, &wires->by_name, name, blob));
        KILN_TRY(KILN_APPEND(c->scratch, wires->blobs, blob));
    }
    *blob = (named_blob){name, c->tops[index]};
    kiln_name_tensor(c->b, name, blob->tensor);
    return NULL;
}

/* What it names may be a label, and so be gone already. */
static void silence(wiring *wires, const kiln_caffe_layer *layer) {
    for (int i = 0; i < layer->bottom_count; i++) {
        named_blob *blob = kiln_map_get(&wires->by_name, layer->bottom_names[i]);
        if (blob)
            blob->is_consumed = true;
    }
}

/* Settings under another fork's name, or a misspelt one, would leave the layer at its defaults. */
static kiln_status refuse_stray_settings(const kiln_caffe_layer *layer) {
    for (const kiln_field *field = layer->block.message->children; field; field = field->next)
        if (field->children && !kiln_caffe_is_known_block(field->name))
            return kiln_fail(KILN_UNSUPPORTED, "has the unknown block '%.60s' (line %d), and no %s",
                             field->name, field->line, layer->kind->settings_key);
    return NULL;
}

static kiln_status build_tops(kiln_caffe *c) {
    const kiln_caffe_layer *layer = c->layer;
    kiln_block settings = kiln_block_child(layer->block, layer->kind->settings_key);
    if (!settings.message && layer->kind->settings_key[0] && !is_source(layer->kind))
        KILN_TRY(refuse_stray_settings(layer));
    kiln_caffe_begin_blobs(c);
    c->tops[0] = layer->kind->build(c, settings, c->bottoms[0]);
    kiln_caffe_end_blobs(c);
    kiln_block_refuse_unread(settings);
    return kiln_builder_take_status(c->b);
}

static kiln_status add_layer(kiln_caffe *c, wiring *wires, const kiln_caffe_layer *layer) {
    if (layer->kind && layer->kind->role == KILN_CAFFE_SILENCE) {
        silence(wires, layer);
        return NULL;
    }
    KILN_TRY(check_kind(layer));
    c->layer = layer;
    c->bottoms = KILN_NEW(c->scratch, kiln_tensor *, layer->bottom_count + 1);
    c->tops = KILN_NEW(c->scratch, kiln_tensor *, layer->top_count);
    if (!c->bottoms || !c->tops)
        return kiln_no_memory();
    KILN_TRY(find_bottoms(c, wires));
    kiln_layer *row = kiln_begin_layer(c->b, layer->name, layer->type);
    if (!row)
        return kiln_builder_take_status(c->b);
    KILN_TRY(build_tops(c));
    row->parameters = c->parameters;
    int made = 0; /* labels leave gaps among a data layer's tops */
    for (int i = 0; i < layer->top_count; i++)
        if (c->tops[i]) {
            KILN_TRY(name_top(c, wires, i));
            c->tops[made++] = c->tops[i];
        }
    kiln_end_layer(c->b, c->bottoms, layer->bottom_count, c->tops, made);
    return kiln_builder_take_status(c->b);
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(named_blob *const *)a)->name, (*(named_blob *const *)b)->name);
}

/* The outputs are the blobs that nothing consumes, in alphabetical order. */
static kiln_status add_outputs(kiln_caffe *c, wiring *wires) {
    if (wires->blobs.count)
        qsort(wires->blobs.items, wires->blobs.count, sizeof *wires->blobs.items, compare_names);
    for (int i = 0; i < wires->blobs.count; i++)
        if (!wires->blobs.items[i]->is_consumed)
            kiln_add_output(c->b, wires->blobs.items[i]->name, wires->blobs.items[i]->tensor);
    if (!c->b->graph->outputs.count)
        kiln_builder_fail(c->b, "has no outputs");
    return kiln_builder_take_status(c->b);
}

static kiln_status add_network(kiln_caffe *c, const kiln_caffe_layers *layers) {
    KILN_TRY(kiln_caffe_find_shared_blobs(c, layers));
    c->b->graph->metadata.picture =
        (kiln_picture_recipe){.fit = KILN_FIT_STRETCH, .channels = KILN_CHANNELS_BGR};
    wiring wires = {0};
    for (int i = 0; i < layers->count; i++) {
        const kiln_caffe_layer *layer = &layers->items[i];
        KILN_TRY(kiln_annotate(add_layer(c, &wires, layer), "line %d: layer '%s' (%s)",
                               layer->block.message->line, layer->name, layer->type));
    }
    return add_outputs(c, &wires);
}

static kiln_status read_definition(kiln_caffe *c, kiln_caffe_layers *out_layers) {
    kiln_block net = {c->b, .batch = kiln_chosen_batch(c->job->options)};
    KILN_TRY(kiln_prototxt_parse(c->scratch, c->job->model.bytes, &net.message));
    KILN_TRY(kiln_caffe_select_layers(c, net, out_layers));
    if (!kiln_block_has(net, "layer") && !kiln_block_has(net, "layers"))
        return kiln_fail(KILN_BAD_INPUT, "has no layers, so it is not a network's definition");
    return NULL;
}

/* Each import decodes the caffemodel afresh. The graph is then the only owner of the decoded
 * weights, and each goes as soon as a back end has packed it. */
kiln_status kiln_import_caffe(const kiln_import_job *job) {
    kiln_caffe c = {job->builder, job->scratch, job};
    kiln_caffe_layers layers;
    KILN_TRY(kiln_annotate(read_definition(&c, &layers), "%s", job->model.name));
    kiln_status status = NULL;
    if (job->weights.bytes)
        status = kiln_annotate(kiln_caffemodel_read(c.scratch, job->weights.bytes, &c.weights),
                               "%s", job->weights.name);
    if (!status)
        status = kiln_annotate(add_network(&c, &layers), "%s", job->model.name);
    kiln_caffemodel_free(&c.weights);
    return status;
}
