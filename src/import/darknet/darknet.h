/* The state of a Darknet import, shared by the files that build its layers. Like the builder's own
 * calls, these record the first failure and go on returning harmless values. */
#ifndef KILN_IMPORT_DARKNET_DARKNET_H
#define KILN_IMPORT_DARKNET_DARKNET_H

#include "import/compose.h"
#include "import/darknet/cfg.h"
#include "import/format.h"

/* The largest size, stride or count that a setting may give. */
#define KILN_DARKNET_MAX_SETTING (1 << 24)

/* A layer's stored values. Those of batch normalisation lie in the weights file. */
typedef struct kiln_darknet_parameters {
    kiln_tensor *weights, *bias;
    bool normalizes;
    kiln_batch_norm norm;
} kiln_darknet_parameters;

typedef struct kiln_darknet_layer {
    kiln_tensor *output;                /* N, C, H, W, or N, C if flat */
    const char *why_not_image;          /* set if only flat layers may read the output */
    kiln_darknet_parameters parameters; /* a convolution's, for `share_index` */
} kiln_darknet_layer;

typedef struct kiln_darknet_weights {
    kiln_blob *file; /* NULL without one */
    size_t header_size;
    bool transposed_connected;
    int64_t available, consumed; /* values after the header; `consumed` may run past the end */
} kiln_darknet_weights;

typedef struct kiln_darknet {
    kiln_builder *b;
    kiln_arena *scratch;
    const kiln_source *source;
    kiln_darknet_weights weights;
    kiln_darknet_layer *layers; /* layers[-1] is the input */
    /* The layer being built. */
    int index;
    const kiln_cfg_section *section;
    const char *name;
    KILN_LIST(kiln_tensor *) inputs; /* what it has read, for the layer table */
    bool is_head;
} kiln_darknet;

/* ---- settings.c: the current section's settings ---- */

const char *kiln_darknet_text(kiln_darknet *d, const char *key, const char *fallback);
/* From `minimum` to KILN_DARKNET_MAX_SETTING. */
int kiln_darknet_int(kiln_darknet *d, const char *key, int fallback, int minimum);
bool kiln_darknet_flag(kiln_darknet *d, const char *key);
float kiln_darknet_float(kiln_darknet *d, const char *key, float fallback);
/* Returns the count, which is 0 if the key is absent. */
int kiln_darknet_list(kiln_darknet *d, const char *key, const double **out_values);
/* Fails if the key is there and not 0. */
void kiln_darknet_refuse(kiln_darknet *d, const char *key);

/* The index of the earlier layer that a relative or absolute number means. */
int kiln_darknet_resolve(kiln_darknet *d, const char *key, double reference);
/* The same for a list that must be there. Returns the count, which is at least 1. */
int kiln_darknet_references(kiln_darknet *d, const char *key, const int **out_indices);

/* An earlier layer's output as it is, as N, C, H, W, or as N, C * H * W. */
kiln_tensor *kiln_darknet_read(kiln_darknet *d, int index);
kiln_tensor *kiln_darknet_read_image(kiln_darknet *d, int index);
kiln_tensor *kiln_darknet_read_flat(kiln_darknet *d, int index);

/* ---- weights.c: the next values of the weights file ---- */

kiln_status kiln_darknet_read_header(kiln_blob *file, kiln_darknet_weights *out_weights);
/* NULL without a file, or past its end. */
const float *kiln_darknet_take_floats(kiln_darknet *d, int64_t count);
kiln_tensor *kiln_darknet_take_weights(kiln_darknet *d, kiln_shape shape);

/* ---- activations.c ---- */

/* Applies the section's `activation`. */
kiln_tensor *kiln_darknet_activate(kiln_darknet *d, kiln_tensor *x, const char *fallback);

/* ---- tree.c ---- */

/* Along the rows of [rows, classes]; or with the section's `tree`, among siblings. */
kiln_tensor *kiln_darknet_class_softmax(kiln_darknet *d, kiln_tensor *x);

/* ---- The layers. Each returns its output. ---- */

typedef kiln_tensor *kiln_darknet_layer_builder(kiln_darknet *d);

/* learned.c */
kiln_darknet_layer_builder kiln_darknet_convolutional, kiln_darknet_deconvolutional,
    kiln_darknet_connected, kiln_darknet_local, kiln_darknet_batchnorm, kiln_darknet_implicit;
/* spatial.c */
kiln_darknet_layer_builder kiln_darknet_maxpool, kiln_darknet_local_avgpool, kiln_darknet_avgpool,
    kiln_darknet_upsample, kiln_darknet_reorg, kiln_darknet_reorg3d, kiln_darknet_crop;
/* joins.c */
kiln_darknet_layer_builder kiln_darknet_route, kiln_darknet_shortcut, kiln_darknet_sam,
    kiln_darknet_scale_channels;
/* activations.c */
kiln_darknet_layer_builder kiln_darknet_activation, kiln_darknet_logistic, kiln_darknet_softmax,
    kiln_darknet_lrn, kiln_darknet_l2norm;
/* heads.c */
kiln_darknet_layer_builder kiln_darknet_yolo, kiln_darknet_gaussian_yolo, kiln_darknet_region,
    kiln_darknet_detection;

/* ---- spatial.c: what convolutions and pools share ---- */

/* With `antialiasing`, a layer runs at stride 1 and is then blurred at its declared stride. */
typedef struct kiln_darknet_stride {
    int declared[2], own[2]; /* height, width */
    int antialiasing;
} kiln_darknet_stride;

kiln_darknet_stride kiln_darknet_read_stride(kiln_darknet *d);
kiln_tensor *kiln_darknet_antialias(kiln_darknet *d, kiln_tensor *x, kiln_darknet_stride stride);

#endif
