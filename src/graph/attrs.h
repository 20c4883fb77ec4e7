/* The operators, their inputs and their attributes. Every shape is known when a node is made, so
 * attributes are explicit numbers: a format's rules and defaults end in its importer. */
#ifndef KILN_GRAPH_ATTRS_H
#define KILN_GRAPH_ATTRS_H

#include "graph/picture_attrs.h"

#include <kiln/types.h>

/* Inputs are in brackets where optional. Windows slide over the H and W of N, C, H, W. */
typedef enum kiln_op {
    /* kiln_conv_slot; weights are [out][in / groups][h][w]. A fully connected layer is a
     * convolution whose window is its whole input. */
    KILN_OP_CONV,
    KILN_OP_DECONV, /* kiln_conv_slot; weights are [in][out / groups][h][w] */
    KILN_OP_LOCAL,  /* x, weights [out h][out w][out][in][h][w]: an unshared convolution */
    /* a [..., M, K], b [..., K, N], of equal rank; leading dimensions broadcast. The sums are
     * multiplied by kiln_matmul_scale. */
    KILN_OP_MATMUL,
    KILN_OP_POOL,             /* x */
    KILN_OP_POOL_INDEX,       /* x; int32 h * W + w of each window's first maximum */
    KILN_OP_UNPOOL,           /* x, int32 indices; scatters into zeros, the last writer winning */
    KILN_OP_RESIZE,           /* x of rank 4 */
    KILN_OP_GRID_SAMPLE,      /* x, grid [N][out h][out w][2], as across and down */
    KILN_OP_ROI_ALIGN,        /* x, boxes [R][4], their int32 images [R]; gives [R][C][h][w] */
    KILN_OP_ACTIVATION,       /* x; the function is the node's activation */
    KILN_OP_AFFINE,           /* kiln_affine_slot; x * scale + shift along axis 1 */
    KILN_OP_BINARY,           /* a, b of equal rank and type; dimensions of 1 broadcast */
    KILN_OP_WHERE,            /* bool condition, a, b; broadcast likewise */
    KILN_OP_CAST,             /* x */
    KILN_OP_YOLO,             /* x of rank 4 */
    KILN_OP_REDUCE,           /* x; reduced axes stay, with size 1 */
    KILN_OP_SOFTMAX,          /* x */
    KILN_OP_NORMALIZE,        /* see kiln_normalize_slot */
    KILN_OP_LRN,              /* x of rank 4 */
    KILN_OP_TOP_K,            /* x; two outputs: values and int64 indices, in order */
    KILN_OP_COPY,             /* x; the planner's way to change a layout or a storage type */
    KILN_OP_RESHAPE,          /* x */
    KILN_OP_TRANSPOSE,        /* x */
    KILN_OP_SLICE,            /* x */
    KILN_OP_CONCAT,           /* one or more */
    KILN_OP_PAD,              /* x */
    KILN_OP_TILE,             /* x; repeated up to the shape, a multiple of its own on each axis */
    KILN_OP_GATHER,           /* x, integer indices; a negative index counts from the end */
    KILN_OP_GATHER_ELEMENTS,  /* likewise, with indices of x's rank */
    KILN_OP_DETECTION_OUTPUT, /* SSD's locations, confidences, priors; the output is ragged */
    KILN_OP_SUPPRESS_BOXES,   /* its first half, for each class; see ops/detection.c */
    KILN_OP_MERGE_BOXES,      /* and the second, for each image */
    KILN_OP_MOMENTS,          /* x, [variances]; gives means and variances; see ops/reduce.c */
    KILN_OP_SAMPLE_PICTURE,   /* pixels, taps; see picture_attrs.h */
    KILN_OP_SELECT_BOXES,     /* a detection head, anchors, a page; likewise */
    KILN_OP_COUNT
} kiln_op;

/* y = activation(before_residual(sum * scale + bias) + residual). All but X and WEIGHTS are
 * optional. WEIGHTS to SLOPE are constants, and BIAS to SLOPE have shape [out]. Importers give only
 * X, WEIGHTS and BIAS. Folding sets SCALE and leaves the weights alone, so that they are read once,
 * when a back end packs them. */
typedef enum kiln_conv_slot {
    KILN_CONV_X,
    KILN_CONV_WEIGHTS,
    KILN_CONV_BIAS,
    KILN_CONV_SCALE,
    KILN_CONV_SLOPE,    /* for the one activation that is KILN_ACT_PRELU */
    KILN_CONV_RESIDUAL, /* of the output's shape */
    KILN_CONV_SLOTS
} kiln_conv_slot;

/* All but X are constants of shape [C]. SLOPE is there only if the activation is KILN_ACT_PRELU. */
typedef enum kiln_affine_slot {
    KILN_AFFINE_X,
    KILN_AFFINE_SCALE,
    KILN_AFFINE_SHIFT,
    KILN_AFFINE_SLOPE,
    KILN_AFFINE_SLOTS
} kiln_affine_slot;

typedef enum kiln_activation_kind {
    KILN_ACT_NONE,
    KILN_ACT_LINEAR, /* alpha * x + beta */
    KILN_ACT_RELU,
    KILN_ACT_LEAKY, /* x > 0 ? x : alpha * x */
    KILN_ACT_PRELU, /* the same with a slope per channel; only on nodes with a SLOPE input */
    KILN_ACT_CLIP,  /* min(max(x, alpha), beta) */
    KILN_ACT_SIGMOID,
    KILN_ACT_TANH,
    KILN_ACT_ELU,          /* beta * (x >= 0 ? x : alpha * (e^x - 1)) */
    KILN_ACT_SWISH,        /* x * sigmoid(alpha * x) */
    KILN_ACT_MISH,         /* x * tanh(softplus(x)) */
    KILN_ACT_HARD_MISH,    /* x * clip(x / 2 + 1, 0, 1) */
    KILN_ACT_HARD_SIGMOID, /* clip(alpha * x + beta, 0, 1) */
    KILN_ACT_HARD_SWISH,   /* x * clip(x / 6 + 1 / 2, 0, 1) */
    KILN_ACT_GELU,         /* with erf */
    KILN_ACT_GELU_TANH,
    KILN_ACT_SOFTPLUS,
    KILN_ACT_THRESHOLD, /* x > alpha ? 1 : 0 */
    KILN_ACT_EXP,
    KILN_ACT_LOG,
    KILN_ACT_SQRT,
    KILN_ACT_POWER, /* x ^ alpha */
    KILN_ACT_ABS,
    KILN_ACT_FLOOR,
    KILN_ACT_CEIL,
    KILN_ACT_ROUND, /* a half goes to the even side */
    KILN_ACT_ERF,
    KILN_ACT_SIN,
    KILN_ACT_COS,
    KILN_ACT_ATAN,
    KILN_ACT_COUNT
} kiln_activation_kind;

typedef struct kiln_activation {
    kiln_activation_kind kind;
    float alpha, beta;
} kiln_activation;

/* Each pair is height, width. With extent = dilation * (size - 1) + 1, the output's size is
 *   (in + pad_before + pad_after - extent) / stride + 1, or for DECONV
 *   (in - 1) * stride + extent - pad_before - pad_after, where a pad may be negative. */
typedef struct kiln_window {
    int size[2], stride[2], dilation[2], pad_before[2], pad_after[2];
} kiln_window;

typedef struct kiln_conv_attrs {
    kiln_window window;
    int groups;
    kiln_activation before_residual; /* NONE without a residual */
} kiln_conv_attrs;

/* Cells outside the image add nothing. A window with no cell inside gives -FLT_MAX or 0. */
typedef struct kiln_pool_attrs {
    enum {
        KILN_POOL_MAX,
        KILN_POOL_MEAN_INSIDE, /* divides by the cells inside the image */
        KILN_POOL_MEAN_PADDED, /* divides by the cells inside the image and its padding */
    } kind;
    kiln_window window;
    int overhang[2]; /* room after pad_after, from rounding the size up; never in a divisor */
} kiln_pool_attrs;

/* Output cell i samples the input at (i * step + origin) / denominator; a tap past an edge reads
 * that edge. The fraction is exact, so that every device rounds a tie the same way. */
typedef struct kiln_resize_attrs {
    enum {
        KILN_RESIZE_FLOOR, /* the cell at the floor of the coordinate; `origin` sets the rounding */
        KILN_RESIZE_LINEAR,
        KILN_RESIZE_CUBIC,
    } kind;
    int size[2];
    int64_t step[2], origin[2], denominator[2];
    float cubic_a;
} kiln_resize_attrs;

/* Bilinear. In the grid, -1 and 1 are the picture's edges. */
typedef struct kiln_grid_sample_attrs {
    bool aligns_corners; /* they are the centres of its outer cells instead */
    bool repeats_edge;   /* else there are zeros outside */
} kiln_grid_sample_attrs;

/* A box is left, top, right and bottom. It is cut into bins, and each gives the mean of its
 * samples. An image number that is out of range is clamped. */
typedef struct kiln_roi_align_attrs {
    int size[2];
    int samples;     /* along each side of a bin; with 0, its size in cells, rounded up */
    float scale;     /* from a box's units to cells */
    bool is_centred; /* cell i has its centre at i + 0.5; else at i, and no box is under one cell */
} kiln_roi_align_attrs;

typedef enum kiln_binary_kind {
    KILN_BINARY_ADD,
    KILN_BINARY_SUB,
    KILN_BINARY_MUL,
    KILN_BINARY_DIV, /* integers round towards zero */
    KILN_BINARY_MAX, /* this and the next keep NaN, unlike a reduction or a pool */
    KILN_BINARY_MIN,
    KILN_BINARY_POW,
    KILN_BINARY_MOD,   /* with the divisor's sign */
    KILN_BINARY_FMOD,  /* with the dividend's sign */
    KILN_BINARY_PRELU, /* a > 0 ? a : a * b */
    KILN_BINARY_EQUAL, /* this and the rest give bool */
    KILN_BINARY_LESS,
    KILN_BINARY_LESS_EQUAL,
    KILN_BINARY_COUNT
} kiln_binary_kind;

/* A detection head's activation. Channel c holds entry e = c % entries. Entries below 32 get a
 * sigmoid if their bit is set, later ones if bit 31 is. Then those whose bit is set in
 * `centre_entries` become v * scale_xy - (scale_xy - 1) / 2. */
typedef struct kiln_yolo_attrs {
    int entries;
    uint32_t sigmoid_entries, centre_entries;
    float scale_xy;
} kiln_yolo_attrs;

typedef enum kiln_reduce_kind {
    KILN_REDUCE_SUM,
    KILN_REDUCE_MEAN, /* over H and W, this is global average pooling */
    KILN_REDUCE_MAX,
    KILN_REDUCE_MIN,
    KILN_REDUCE_PRODUCT,
    KILN_REDUCE_SUM_ABS,
    KILN_REDUCE_SUM_SQUARES,
    KILN_REDUCE_COUNT
} kiln_reduce_kind;

/* In `axes`, bit i stands for axis i. */
typedef struct kiln_reduce_attrs {
    kiln_reduce_kind kind;
    unsigned axes;
} kiln_reduce_attrs;

/* All but X are optional. SCALE and SHIFT broadcast as in BINARY. MEAN and VARIANCE come together,
 * shaped as MOMENTS gives them: a back end may work out a standard normalisation's beforehand. */
typedef enum kiln_normalize_slot {
    KILN_NORMALIZE_X,
    KILN_NORMALIZE_SCALE,
    KILN_NORMALIZE_SHIFT,
    KILN_NORMALIZE_MEAN,
    KILN_NORMALIZE_VARIANCE,
    KILN_NORMALIZE_SLOTS
} kiln_normalize_slot;

typedef struct kiln_normalize_attrs {
    enum {
        KILN_NORMALIZE_STANDARD, /* (x - mean) / sqrt(variance + epsilon) */
        KILN_NORMALIZE_L2,       /* x / sqrt(sum of squares + epsilon) */
    } kind;
    unsigned axes;
    float epsilon;
} kiln_normalize_attrs;

typedef struct kiln_softmax_attrs {
    int axis;
    bool logarithm;
} kiln_softmax_attrs;

/* y[c] = x[c] * (bias + alpha * s) ^ -beta, where s sums x^2 over channels c - before to c + after.
 * Darknet's sum is short by the square of one fixed channel. */
typedef struct kiln_lrn_attrs {
    int before, after;
    float alpha, beta, bias;
    int subtracted_channel; /* or -1 */
} kiln_lrn_attrs;

typedef struct kiln_top_k_attrs {
    int axis, k;
    bool smallest;
    bool last_wins; /* among equal values the higher index comes first */
} kiln_top_k_attrs;

/* Output index i on an axis reads start + i * step. A step may be negative. */
typedef struct kiln_slice_attrs {
    kiln_shape shape;
    int64_t start[KILN_MAX_RANK], step[KILN_MAX_RANK];
} kiln_slice_attrs;

typedef struct kiln_pad_attrs {
    enum {
        KILN_PAD_CONSTANT,
        KILN_PAD_EDGE,
        KILN_PAD_REFLECT,
        KILN_PAD_WRAP
    } kind;
    int64_t before[KILN_MAX_RANK], after[KILN_MAX_RANK]; /* not negative */
    double value;
} kiln_pad_attrs;

typedef struct kiln_detection_output_attrs {
    enum {
        KILN_BOX_CORNER,
        KILN_BOX_CENTRE_SIZE,
        KILN_BOX_CORNER_SIZE
    } coding;
    int classes, background; /* background is a class, or -1 */
    int top_k, keep_top_k;   /* per class before NMS, and per image after it; -1 for all */
    bool share_location, variance_in_target;
    float score_threshold, nms_threshold, eta;
    bool clips; /* corners to 0..1, before NMS */
} kiln_detection_output_attrs;

typedef union kiln_attrs {
    kiln_conv_attrs conv; /* CONV, DECONV, LOCAL */
    kiln_pool_attrs pool; /* POOL, POOL_INDEX */
    kiln_resize_attrs resize;
    kiln_grid_sample_attrs grid_sample;
    kiln_roi_align_attrs roi_align;
    kiln_binary_kind binary;
    kiln_dtype cast;
    kiln_yolo_attrs yolo;
    kiln_reduce_attrs reduce;
    kiln_normalize_attrs normalize;
    kiln_softmax_attrs softmax;
    kiln_lrn_attrs lrn;
    kiln_top_k_attrs top_k;
    kiln_shape shape;         /* the output's: RESHAPE, TILE, UNPOOL */
    int order[KILN_MAX_RANK]; /* TRANSPOSE: output axis i is input axis order[i] */
    kiln_slice_attrs slice;
    int axis; /* CONCAT, GATHER, GATHER_ELEMENTS */
    kiln_pad_attrs pad;
    kiln_detection_output_attrs detection_output; /* and its halves */
    kiln_sample_attrs sample;
    kiln_select_boxes_attrs select_boxes;
} kiln_attrs;

#endif
