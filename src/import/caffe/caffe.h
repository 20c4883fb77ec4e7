/* The state of a Caffe import, shared by the files that build its layers. Like the builder's own
 * calls, these record the first failure and go on returning harmless values. */
#ifndef KILN_IMPORT_CAFFE_CAFFE_H
#define KILN_IMPORT_CAFFE_CAFFE_H

#include "import/caffe/caffemodel.h"
#include "import/caffe/settings.h"
#include "import/compose.h"
#include "import/format.h"

typedef struct kiln_caffe kiln_caffe;

/* Returns the first top, and puts any others in c->tops. */
typedef kiln_tensor *kiln_caffe_layer_builder(kiln_caffe *c, kiln_block settings, kiln_tensor *x);

#define KILN_CAFFE_ANY 0x7fffffff

typedef struct kiln_caffe_kind {
    const char *type, *settings_key;
    kiln_caffe_layer_builder *build; /* NULL if not supported */
    enum {
        KILN_CAFFE_PLAIN,
        KILN_CAFFE_LEARNED,
        KILN_CAFFE_INPUT,
        KILN_CAFFE_DATA,         /* its tops after the first are labels */
        KILN_CAFFE_SOFTMAX_LOSS, /* a Softmax, once its labels are dropped */
        KILN_CAFFE_TRAINING,     /* losses and accuracies, which are dropped */
        KILN_CAFFE_SILENCE,
    } role;
    int extra_bottoms, extra_tops; /* the most that it takes beyond one */
    int required_extra_bottoms;
    kiln_activation_kind function; /* what kiln_caffe_function applies */
} kiln_caffe_kind;

typedef struct kiln_caffe_layer {
    kiln_block block;
    const char *name, *type;
    const kiln_caffe_kind *kind; /* NULL if unknown */
    const char **bottom_names, **top_names;
    int bottom_count, top_count;
    bool *drops_top; /* of an input or data layer: it is a label */
} kiln_caffe_layer;

typedef KILN_LIST(kiln_caffe_layer) kiln_caffe_layers;

struct kiln_caffe {
    kiln_builder *b;
    kiln_arena *scratch;
    const kiln_import_job *job;
    kiln_caffemodel weights;
    kiln_map shared_blobs;  /* by `param { name }` */
    int64_t declared_batch; /* the first input's, in the file; 0 before that */
    /* The layer being built. */
    const kiln_caffe_layer *layer;
    kiln_tensor **bottoms, **tops;
    kiln_stored_layer *stored; /* NULL if the caffemodel has no blobs for it */
    int blobs_taken;
    int64_t parameters;
    bool lacks_values, has_chosen_filler;
};

/* ---- kinds.c ---- */

/* Takes the names of V1 and V2, and V1's numbers. NULL if unknown. */
const kiln_caffe_kind *kiln_caffe_find_kind(const char *type);

/* Whether a layer may have a block of that name: one that all may have, or some kind's settings. */
bool kiln_caffe_is_known_block(const char *key);

/* ---- selection.c ---- */

/* The layers that inference runs, in order, with the net's `input` fields as a first one. */
kiln_status kiln_caffe_select_layers(kiln_caffe *c, kiln_block net, kiln_caffe_layers *out_layers);

/* ---- blobs.c ---- */

/* Where a blob's values come from if the caffemodel lacks its layer. */
typedef struct kiln_caffe_filler {
    kiln_block block;
    float default_value;
} kiln_caffe_filler;

kiln_status kiln_caffe_find_shared_blobs(kiln_caffe *c, const kiln_caffe_layers *layers);
void kiln_caffe_begin_blobs(kiln_caffe *c);
/* The layer's next blob. */
kiln_tensor *kiln_caffe_take_blob(kiln_caffe *c, kiln_shape shape, kiln_caffe_filler filler);
void kiln_caffe_end_blobs(kiln_caffe *c);

/* ---- The layers ---- */

/* inputs.c */
kiln_caffe_layer_builder kiln_caffe_input, kiln_caffe_data;
/* learned.c */
kiln_caffe_layer_builder kiln_caffe_convolution, kiln_caffe_depthwise, kiln_caffe_deconvolution,
    kiln_caffe_inner_product, kiln_caffe_batch_norm, kiln_caffe_bn, kiln_caffe_scale,
    kiln_caffe_bias, kiln_caffe_prelu;
/* elementwise.c */
kiln_caffe_layer_builder kiln_caffe_relu, kiln_caffe_relu6, kiln_caffe_elu, kiln_caffe_swish,
    kiln_caffe_clip, kiln_caffe_function, kiln_caffe_threshold, kiln_caffe_power, kiln_caffe_exp,
    kiln_caffe_log, kiln_caffe_dropout, kiln_caffe_eltwise, kiln_caffe_axpy;
/* reshaping.c */
kiln_caffe_layer_builder kiln_caffe_split, kiln_caffe_concat, kiln_caffe_slice, kiln_caffe_crop,
    kiln_caffe_reshape, kiln_caffe_flatten, kiln_caffe_tile, kiln_caffe_permute, kiln_caffe_shuffle;
/* spatial.c */
kiln_caffe_layer_builder kiln_caffe_pooling, kiln_caffe_upsample, kiln_caffe_interp;
/* statistics.c */
kiln_caffe_layer_builder kiln_caffe_softmax, kiln_caffe_lrn, kiln_caffe_mvn, kiln_caffe_normalize,
    kiln_caffe_argmax, kiln_caffe_reduction;
/* ssd.c */
kiln_caffe_layer_builder kiln_caffe_prior_box, kiln_caffe_detection_output;

/* ---- spatial.c: what layers on images share ---- */

/* Fails unless `x` is N, C, H, W. */
bool kiln_caffe_require_image(kiln_caffe *c, const kiln_tensor *x);

/* A height and a width, from `stem`_h and `stem`_w, or else from one or two `key` fields. */
void kiln_caffe_read_pair(kiln_block settings, const char *key, const char *stem, int fallback,
                          int out_pair[2]);

/* The axes from `first` to the last of `x`. */
static inline unsigned kiln_caffe_axes_from(const kiln_tensor *x, int first) {
    return ((1U << x->shape.rank) - 1) >> first << first;
}

#endif
