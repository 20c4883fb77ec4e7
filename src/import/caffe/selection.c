/* Picks the layers that inference runs: by their phase rules, and without what serves training. */
#include "import/caffe/caffe.h"

#include <limits.h>
#include <string.h>

/* ---- Phases ---- */

typedef struct net_state {
    int phase, level;
    kiln_map stages;
} net_state;

enum {
    TEST_PHASE = 1
};
static const char phases[] = "TRAIN TEST";

static net_state read_state(kiln_caffe *c, kiln_block net) {
    kiln_block block = kiln_block_child(net, "state");
    net_state state = {kiln_block_enum(block, "phase", phases, TEST_PHASE),
                       kiln_block_int(block, "level", 0, -INT_MAX)};
    for (kiln_field *stage = kiln_block_first(block, "stage"); stage;
         stage = kiln_field_next(stage))
        kiln_builder_check(
            c->b, kiln_map_put(c->scratch, &state.stages, kiln_field_text(block, stage), stage));
    return state;
}

static bool stages_are(kiln_block rule, const char *key, const net_state *state, bool present) {
    for (kiln_field *stage = kiln_block_first(rule, key); stage; stage = kiln_field_next(stage))
        if ((kiln_map_get(&state->stages, kiln_field_text(rule, stage)) != NULL) != present)
            return false;
    return true;
}

static bool any_rule_matches(kiln_block layer, const char *key, const net_state *state) {
    for (kiln_field *field = kiln_block_first(layer, key); field; field = kiln_field_next(field)) {
        kiln_block rule = kiln_field_block(layer, field);
        if (kiln_block_enum(rule, "phase", phases, state->phase) == state->phase &&
            kiln_block_int(rule, "min_level", state->level, -INT_MAX) <= state->level &&
            kiln_block_int(rule, "max_level", state->level, -INT_MAX) >= state->level &&
            stages_are(rule, "stage", state, true) && stages_are(rule, "not_stage", state, false))
            return true;
    }
    return false;
}

static bool is_included(kiln_block layer, const net_state *state) {
    if (!kiln_block_has(layer, "include"))
        return !any_rule_matches(layer, "exclude", state);
    if (kiln_block_has(layer, "exclude"))
        kiln_builder_fail(layer.b, "has both include and exclude rules");
    return any_rule_matches(layer, "include", state);
}

/* ---- Reading layers ---- */

/* Leaves room for one more. */
static const char **read_names(kiln_caffe *c, kiln_block block, const char *key, int *out_count) {
    const char **names = KILN_NEW(c->scratch, const char *, kiln_block_count(block, key) + 1);
    *out_count = 0;
    for (kiln_field *field = kiln_block_first(block, key); field && names;
         field = kiln_field_next(field))
        names[(*out_count)++] = kiln_field_text(block, field);
    return names;
}

static kiln_status append_layer(kiln_caffe *c, kiln_caffe_layer layer, const char *top_key,
                                kiln_caffe_layers *layers) {
    layer.kind = kiln_caffe_find_kind(layer.type);
    layer.bottom_names = read_names(c, layer.block, "bottom", &layer.bottom_count);
    layer.top_names = read_names(c, layer.block, top_key, &layer.top_count);
    layer.drops_top = KILN_NEW(c->scratch, bool, layer.top_count + 1);
    if (!layer.bottom_names || !layer.top_names || !layer.drops_top)
        return kiln_no_memory();
    if (layer.kind && layer.kind->type)
        layer.type = layer.kind->type;
    KILN_TRY(kiln_builder_take_status(c->b));
    return KILN_APPEND(c->scratch, *layers, layer);
}

static kiln_status read_layer(kiln_caffe *c, kiln_block block, const net_state *state,
                              kiln_caffe_layers *layers) {
    if (kiln_block_has(block, "layer"))
        return kiln_fail(KILN_UNSUPPORTED,
                         "a `layer` inside `%s` is the V0 format, which is not supported; convert "
                         "it with Caffe's upgrade_net_proto_text",
                         block.message->name);
    if (!is_included(block, state))
        return kiln_builder_take_status(c->b);
    const kiln_field *top = kiln_block_first(block, "top");
    const char *name = kiln_block_text(block, "name", top ? kiln_field_text(block, top) : "");
    kiln_caffe_layer layer = {block, name, kiln_block_text(block, "type", "")};
    return append_layer(c, layer, "top", layers);
}

/* ---- Training ---- */

static bool has_role(const kiln_caffe_layer *layer, unsigned role) {
    return layer->kind && layer->kind->role == role;
}

/* What is known of a blob's name. */
typedef struct blob_use {
    bool is_learned; /* it depends on weights, so it is a prediction and not a target */
    bool feeds_inference, feeds_target, is_silenced;
} blob_use;

static blob_use *use_of(kiln_caffe *c, kiln_map *uses, const char *name, blob_use *spare) {
    blob_use *use = kiln_map_get(uses, name);
    if (use)
        return use;
    use = KILN_NEW(c->scratch, blob_use, 1);
    kiln_builder_check(c->b, use ? kiln_map_put(c->scratch, uses, name, use) : kiln_no_memory());
    return use ? use : spare;
}

static void mark_learned(kiln_caffe *c, kiln_map *uses, const kiln_caffe_layer *layer) {
    blob_use spare = {0};
    bool is_learned = has_role(layer, KILN_CAFFE_LEARNED);
    for (int i = 0; i < layer->bottom_count; i++)
        is_learned |= use_of(c, uses, layer->bottom_names[i], &spare)->is_learned;
    for (int i = 0; i < layer->top_count; i++)
        use_of(c, uses, layer->top_names[i], &spare)->is_learned |= is_learned;
}

/* Called on the layers from last to first. Returns whether the layer stays. */
static bool trace_uses(kiln_caffe *c, kiln_map *uses, kiln_caffe_layer *layer) {
    blob_use spare = {0};
    bool is_wanted = false, feeds_target = has_role(layer, KILN_CAFFE_TRAINING);
    for (int i = 0; i < layer->top_count && !has_role(layer, KILN_CAFFE_TRAINING); i++) {
        blob_use *use = use_of(c, uses, layer->top_names[i], &spare);
        bool is_label = use->feeds_target || (i > 0 && has_role(layer, KILN_CAFFE_DATA));
        layer->drops_top[i] = is_label && !use->feeds_inference;
        is_wanted |= use->feeds_inference || !(is_label || use->is_silenced);
        feeds_target |= use->feeds_target;
        *use = (blob_use){use->is_learned};
    }
    bool stays = is_wanted || !feeds_target;
    for (int i = 0; i < layer->bottom_count; i++) {
        blob_use *use = use_of(c, uses, layer->bottom_names[i], &spare);
        bool serves_training = !stays || (i > 0 && has_role(layer, KILN_CAFFE_SOFTMAX_LOSS));
        if (has_role(layer, KILN_CAFFE_SILENCE))
            use->is_silenced = true;
        else if (serves_training && !use->is_learned)
            use->feeds_target = true;
        else
            use->feeds_inference = true;
    }
    return stays;
}

static void make_softmax(kiln_caffe_layer *layer) {
    layer->type = "Softmax";
    layer->bottom_count = (int)kiln_min(layer->bottom_count, 1);
    if (!layer->top_count)
        layer->top_names[0] = layer->name;
    layer->top_count = 1;
}

/* Drops losses, accuracies, and the inputs and layers that only prepare their targets. */
static void drop_training(kiln_caffe *c, kiln_caffe_layers *layers) {
    kiln_map uses = {0};
    for (int i = 0; i < layers->count; i++)
        mark_learned(c, &uses, &layers->items[i]);
    int first_kept = layers->count;
    for (int i = layers->count - 1; i >= 0; i--) {
        kiln_caffe_layer layer = layers->items[i];
        if (!trace_uses(c, &uses, &layer))
            continue;
        if (has_role(&layer, KILN_CAFFE_SOFTMAX_LOSS))
            make_softmax(&layer);
        layers->items[--first_kept] = layer;
    }
    if (first_kept)
        layers->items += first_kept;
    layers->count -= first_kept;
}

kiln_status kiln_caffe_select_layers(kiln_caffe *c, kiln_block net, kiln_caffe_layers *out_layers) {
    *out_layers = (kiln_caffe_layers){0};
    if (kiln_block_count(net, "layer") + kiln_block_count(net, "layers") > KILN_MAX_LAYERS)
        return kiln_fail(KILN_UNSUPPORTED, "is past the limit of %d layers", KILN_MAX_LAYERS);
    net_state state = read_state(c, net);
    const kiln_field *input = kiln_block_first(net, "input");
    if (input) {
        net.message->line = input->line;
        KILN_TRY(append_layer(c, (kiln_caffe_layer){net, "input", "Input"}, "input", out_layers));
    }
    KILN_TRY(kiln_builder_take_status(c->b));
    for (kiln_field *field = net.message->children; field; field = field->next)
        if (strcmp(field->name, "layer") == 0 || strcmp(field->name, "layers") == 0)
            KILN_TRY(kiln_annotate(read_layer(c, kiln_field_block(net, field), &state, out_layers),
                                   "line %d", field->line));
        else if (!field->value && kiln_block_has(kiln_field_block(net, field), "top"))
            return kiln_fail(KILN_BAD_INPUT, "line %d: expected `layer`, but found '%.60s'",
                             field->line, field->name);
    drop_training(c, out_layers);
    return kiln_builder_take_status(c->b);
}
