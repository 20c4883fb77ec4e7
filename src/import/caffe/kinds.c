/* The table of layer types. */
#include "import/caffe/caffe.h"

#include <stdlib.h>
#include <string.h>

#define ANY KILN_CAFFE_ANY
#define LEARNED KILN_CAFFE_LEARNED

static const kiln_caffe_kind kinds[] = {
    {"Input", "input_param", kiln_caffe_input, KILN_CAFFE_INPUT, .extra_tops = ANY},
    {"Convolution", "convolution_param", kiln_caffe_convolution, LEARNED, ANY, ANY},
    {"DepthwiseConvolution", "convolution_param", kiln_caffe_convolution, LEARNED, ANY, ANY},
    {"ConvolutionDepthwise", "convolution_param", kiln_caffe_depthwise, LEARNED, ANY, ANY},
    {"Deconvolution", "convolution_param", kiln_caffe_deconvolution, LEARNED, ANY, ANY},
    {"InnerProduct", "inner_product_param", kiln_caffe_inner_product, LEARNED},
    {"BatchNorm", "batch_norm_param", kiln_caffe_batch_norm, LEARNED},
    {"BN", "bn_param", kiln_caffe_bn, LEARNED},
    {"Scale", "scale_param", kiln_caffe_scale, LEARNED, .extra_bottoms = 1},
    {"Bias", "bias_param", kiln_caffe_bias, LEARNED, .extra_bottoms = 1},
    {"PReLU", "prelu_param", kiln_caffe_prelu, LEARNED},
    {"Normalize", "norm_param", kiln_caffe_normalize, LEARNED},
    {"ReLU", "relu_param", kiln_caffe_relu},
    {"ReLU6", "relu6_param", kiln_caffe_relu6},
    {"ELU", "elu_param", kiln_caffe_elu},
    {"Swish", "swish_param", kiln_caffe_swish},
    {"Clip", "clip_param", kiln_caffe_clip},
    {"Sigmoid", "sigmoid_param", kiln_caffe_function, .function = KILN_ACT_SIGMOID},
    {"TanH", "tanh_param", kiln_caffe_function, .function = KILN_ACT_TANH},
    {"AbsVal", "", kiln_caffe_function, .function = KILN_ACT_ABS},
    {"BNLL", "", kiln_caffe_function, .function = KILN_ACT_SOFTPLUS},
    {"Mish", "mish_param", kiln_caffe_function, .function = KILN_ACT_MISH},
    {"Threshold", "threshold_param", kiln_caffe_threshold},
    {"Power", "power_param", kiln_caffe_power},
    {"Exp", "exp_param", kiln_caffe_exp},
    {"Log", "log_param", kiln_caffe_log},
    {"Dropout", "dropout_param", kiln_caffe_dropout},
    {"Eltwise", "eltwise_param", kiln_caffe_eltwise, .extra_bottoms = ANY,
     .required_extra_bottoms = 1},
    {"Axpy", "", kiln_caffe_axpy, .extra_bottoms = 2, .required_extra_bottoms = 2},
    {"Split", "", kiln_caffe_split, .extra_tops = ANY},
    {"Concat", "concat_param", kiln_caffe_concat, .extra_bottoms = ANY},
    {"Slice", "slice_param", kiln_caffe_slice, .extra_tops = ANY},
    {"Crop", "crop_param", kiln_caffe_crop, .extra_bottoms = 1, .required_extra_bottoms = 1},
    {"Reshape", "reshape_param", kiln_caffe_reshape},
    {"Flatten", "flatten_param", kiln_caffe_flatten},
    {"Tile", "tile_param", kiln_caffe_tile},
    {"Permute", "permute_param", kiln_caffe_permute},
    {"ShuffleChannel", "shuffle_channel_param", kiln_caffe_shuffle},
    {"Pooling", "pooling_param", kiln_caffe_pooling, .extra_tops = 1},
    {"Upsample", "upsample_param", kiln_caffe_upsample, .extra_bottoms = 1},
    {"Interp", "interp_param", kiln_caffe_interp, .extra_bottoms = 1},
    {"Softmax", "softmax_param", kiln_caffe_softmax},
    {"SoftmaxWithLoss", "softmax_param", kiln_caffe_softmax, KILN_CAFFE_SOFTMAX_LOSS},
    {"LRN", "lrn_param", kiln_caffe_lrn},
    {"MVN", "mvn_param", kiln_caffe_mvn},
    {"ArgMax", "argmax_param", kiln_caffe_argmax},
    {"Reduction", "reduction_param", kiln_caffe_reduction},
    {"PriorBox", "prior_box_param", kiln_caffe_prior_box, .extra_bottoms = 1},
    {"DetectionOutput", "detection_output_param", kiln_caffe_detection_output, .extra_bottoms = 3,
     .required_extra_bottoms = 2},
    {"Silence", .role = KILN_CAFFE_SILENCE},
    {"Accuracy", .role = KILN_CAFFE_TRAINING},
    {"DetectionEvaluate", .role = KILN_CAFFE_TRAINING},
    {"HDF5Output", .role = KILN_CAFFE_TRAINING},
    {"LSTM"},
    {"RNN"},
    {"Embed"},
    {"Python"},
    {"Im2col"},
    {"SPP"},
    {"Filter"},
    {"BatchReindex"},
    {"Parameter"},
    {"ROIPooling"},
    {"Yolov3DetectionOutput"},
};

/* Caffe and its forks have dozens of each, told by the end of their names. */
static const kiln_caffe_kind data_kind = {NULL, "", kiln_caffe_data, KILN_CAFFE_DATA,
                                          .extra_tops = ANY};
static const kiln_caffe_kind loss_kind = {.role = KILN_CAFFE_TRAINING};

/* By V1's numbers, from 1. */
static const char *const v1_types[] = {
    "Accuracy",
    "BNLL",
    "Concat",
    "Convolution",
    "Data",
    "Dropout",
    "EuclideanLoss",
    "Flatten",
    "HDF5Data",
    "HDF5Output",
    "Im2col",
    "ImageData",
    "InfogainLoss",
    "InnerProduct",
    "LRN",
    "MultinomialLogisticLoss",
    "Pooling",
    "ReLU",
    "Sigmoid",
    "Softmax",
    "SoftmaxWithLoss",
    "Split",
    "TanH",
    "WindowData",
    "Eltwise",
    "Power",
    "SigmoidCrossEntropyLoss",
    "HingeLoss",
    "MemoryData",
    "ArgMax",
    "Threshold",
    "DummyData",
    "Slice",
    "MVN",
    "AbsVal",
    "Silence",
    "ContrastiveLoss",
    "Exp",
    "Deconvolution",
};

static bool ends_with(const char *type, const char *ending) {
    size_t length = strlen(type), ending_length = strlen(ending);
    return length >= ending_length && kiln_same_word(ending, type + length - ending_length);
}

bool kiln_caffe_is_known_block(const char *key) {
    static const char *const shared[] = {
        "param",      "include",         "exclude",           "blobs",
        "loss_param", "transform_param", "quantization_param"};
    for (size_t i = 0; i < KILN_COUNT_OF(shared); i++)
        if (strcmp(shared[i], key) == 0)
            return true;
    for (size_t i = 0; i < KILN_COUNT_OF(kinds); i++)
        if (kinds[i].settings_key && strcmp(kinds[i].settings_key, key) == 0)
            return true;
    return false;
}

const kiln_caffe_kind *kiln_caffe_find_kind(const char *type) {
    char *end;
    long number = strtol(type, &end, 10);
    if (!*end && number >= 1 && number <= (long)KILN_COUNT_OF(v1_types))
        type = v1_types[number - 1];
    if (kiln_same_word("SOFTMAX_LOSS", type))
        type = "SoftmaxWithLoss";
    for (size_t i = 0; i < KILN_COUNT_OF(kinds); i++)
        if (kiln_same_word(kinds[i].type, type))
            return &kinds[i];
    if (ends_with(type, "Data"))
        return &data_kind;
    return ends_with(type, "Loss") ? &loss_kind : NULL;
}
