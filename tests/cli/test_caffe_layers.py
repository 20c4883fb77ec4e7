"""Caffe's rarer layers, its forks' layers and its wiring rules, against their formulas."""

import numpy as np
import pytest

from caffe_files import caffemodel
from formulas import assert_close, channels, convolve, softmax, values, windows

X = values(2, 6, 4, 5)
FILTERS, BIAS = values(6, 6, 3, 3), values(6)
CONV = "convolution_param { num_output: 6 kernel_size: 3 pad: 1 }"


def layer(kind, settings="", bottoms="x", tops="y", name=None):
    wires = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    name = name or tops.split()[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {settings} }}\n'


@pytest.fixture
def run(kiln, tmp_path):
    """Runs layers on the input `x`, and gives the outputs by name."""

    def run_layers(*layers, x=X, weights=None, start='input: "x"\n', **form):
        (tmp_path / "net.prototxt").write_text(start + "".join(layers))
        stored = caffemodel({"unused": [BIAS]} | (weights or {}), **form)
        (tmp_path / "net.caffemodel").write_bytes(stored)
        np.save(tmp_path / "x.npy", x)
        files = ["net.prototxt", "net.caffemodel", "--input", "x.npy", "--output-dir", "out"]
        kiln("run", *files, "--device", "cpu", "--threads", 1, cwd=tmp_path)
        return {file.stem: np.load(file) for file in (tmp_path / "out").iterdir()}

    return run_layers


def centred(axes):
    return X - X.mean(axes, keepdims=True)


def standard(axes, epsilon):
    return centred(axes) / (X.std(axes, keepdims=True) + epsilon)


RANKED = np.argsort(-X.reshape(2, -1))[:, :3]
RANKED_VALUES = np.take_along_axis(X.reshape(2, -1), RANKED, 1)

WITHOUT_WEIGHTS = [
    ("ReLU6", "relu6_param { negative_slope: .5 }", np.where(X > 0, X, X / 2)),
    ("Swish", "swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
    ("Clip", "clip_param { min: - 1 max: 0.5f }", X.clip(-1, 0.5)),
    ("Mish", "", X * np.tanh(np.log1p(np.exp(X)))),
    ("Threshold", "threshold_param { threshold: 0.3 }", X > 0.3),
    ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", 2 ** (1 + X / 2)),
    ("Log", "log_param { base: 10 shift: 9 }", np.log10(9 + X)),
    ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", 0.75 * X),
    ("Tile", "tile_param { axis: -2 tiles: 2 }", np.tile(X, (2, 1))),
    ("Permute", "permute_param { order: 0 order: 3 }", X.transpose(0, 3, 1, 2)),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", X[:, [0, 3, 1, 4, 2, 5]]),
    ("Upsample", "upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
    ("Interp", "interp_param { shrink_factor: 2 pad_end: -1 }", X[:, :, :3:2, :4:3]),
    ("Flatten", "flatten_param { axis: 1 end_axis: 2 }", X.reshape(2, 24, 5)),
    (
        "Reshape",
        "reshape_param { shape { dim: [2, -1] } axis: 1 num_axes: 1 }",
        X.reshape(2, 2, 3, 4, 5),
    ),
    ("Reshape", "reshape_param { shape { dim: 1 } axis: -1 }", X[..., None]),
    ("MVN", "", standard((2, 3), 0)),
    ("MVN", "mvn_param { across_channels: true eps: 0.5 }", standard((1, 2, 3), 0.5)),
    ("MVN", "mvn_param { normalize_variance: false }", centred((2, 3))),
    ("BatchNorm", "batch_norm_param { use_global_stats: false eps: 0 }", standard((0, 2, 3), 0)),
    ("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }", 2 * abs(X).sum((2, 3))),
    ("Reduction", "reduction_param { operation: 3 }", (X * X).sum()),
    ("ArgMax", "argmax_param { axis: 1 }", X.argmax(1)[:, None]),
    ("ArgMax", "argmax_param { axis: -1 out_max_val: true }", X.max(3, keepdims=True)),
    (
        "ArgMax",
        "argmax_param { top_k: 3 out_max_val: true }",
        np.stack([RANKED, RANKED_VALUES], 1)[..., None],
    ),
    (
        "Pooling",
        "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }",
        windows(X, 2, 2).max((4, 5)),
    ),
    (
        "Pooling",
        "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }",
        windows(X, 2, 2).max((4, 5)),
    ),
    (
        "Pooling",
        "pooling_param { kernel_size: 6 stride: 3 pool: AVE }",
        X.mean((2, 3), keepdims=True),
    ),
    (
        "Pooling",
        "pooling_param { global_pooling: true kernel_size: 2 stride: 2 }",
        X.max((2, 3), keepdims=True),
    ),
    ("Scale", "scale_param { filler { value: 3 } }", 3 * X),
]


@pytest.mark.parametrize("case", WITHOUT_WEIGHTS, ids=lambda case: case[0])
def test_layer_without_weights(run, case):
    kind, settings, expected = case
    assert_close(run(layer(kind, settings))["y"], expected.astype(np.float32))


def test_interp_aligns_corners(run):
    y = run(layer("Interp", "interp_param { zoom_factor: 2 }"))["y"]
    assert_close(y[:, :, ::2, ::2], X)
    assert_close(y[:, :, 1::2, 1::2], windows(X, 2).mean((4, 5)))


def test_unpooling(run):
    x = values(1, 2, 4, 6)
    pool = layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", tops="p mask")
    y = run(pool, layer("Upsample", bottoms="p mask"), x=x)["y"]
    assert_close(y, x * (x == windows(x, 2, 2).max((4, 5)).repeat(2, 2).repeat(2, 3)))


def test_axpy(run):
    mean = layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", tops="a")
    y = run(mean, layer("Axpy", bottoms="a x x"))["y"]
    assert_close(y, X.mean((2, 3), keepdims=True) * X + X)


def test_normalize_defaults_to_the_whole_sample(run):
    y = run(layer("Normalize"), weights={"y": [np.float32(3)]})["y"]
    assert_close(y, 3 * X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True)))


def test_scale_over_later_axes(run):
    scale, shift = values(2, 4, 5)
    settings = "scale_param { axis: 2 num_axes: -1 bias_term: true }"
    y = run(layer("Scale", settings), weights={"y": [scale, shift]})["y"]
    assert_close(y, X * scale + shift)


def test_batch_norm_with_a_zero_factor(run):
    y = run(layer("BatchNorm"), weights={"y": [BIAS, BIAS, np.zeros(1, np.float32)]})["y"]
    assert_close(y, X / np.sqrt(1e-5))


@pytest.mark.parametrize("generation", [0, 1, 2])
def test_weights_of_any_generation_and_doubles(run, generation):
    weights = {"y": [FILTERS.astype(np.float64), BIAS]}
    y = run(layer("Convolution", CONV), weights=weights, generation=generation)["y"]
    assert_close(y, convolve(X, FILTERS, 1, 1) + channels(BIAS))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_raw_weights(run, dtype):
    filters, bias = FILTERS.astype(dtype), BIAS.astype(dtype)
    y = run(layer("Convolution", CONV), weights={"y": [filters, bias]}, raw=True)["y"]
    assert_close(y, convolve(X, filters, 1, 1) + channels(bias))


@pytest.mark.parametrize("setting", ["scale_bias: true", "scale_filler { value: 1 }"])
def test_nvcaffes_batch_norm_scales_too(run, setting):
    mean, variance, gamma, beta = abs(values(4, 6))
    blobs = [mean, variance, np.float32([7]), gamma, beta]
    settings = f"batch_norm_param {{ eps: 0.1 {setting} }}"
    y = run(layer("BatchNorm", settings), weights={"y": blobs})["y"]
    assert_close(
        y, (X - channels(mean)) * channels(gamma / np.sqrt(variance + 0.1)) + channels(beta)
    )


def test_segnets_bn(run):
    scale, shift = values(2, 1, 6, 1, 1)
    y = run(layer("BN", "bn_param { bn_mode: INFERENCE }"), weights={"y": [scale, shift]})["y"]
    assert_close(y, X * scale + shift)


@pytest.mark.parametrize("shape", [(1, 6), (1, 6, 1, 1)])
def test_pspnets_bn(run, shape):
    blobs = abs(values(4, *shape))
    slope, bias, mean, variance = blobs.reshape(4, 6, 1, 1)
    settings = "bn_param { slope_filler { value: 1 } frozen: true momentum: 0.95 eps: 0.1 }"
    y = run(layer("BN", settings), weights={"y": list(blobs)})["y"]
    assert_close(y, (X - mean) / np.sqrt(variance + 0.1) * slope + bias)


def test_one_convolution_for_two_bottoms(run):
    both = layer("Convolution", CONV, "x a", "y z")
    out = run(layer("AbsVal", tops="a"), both, weights={"y": [FILTERS, BIAS]})
    assert_close(out["z"], convolve(abs(X), FILTERS, 1, 1) + channels(BIAS))


def test_convolution_over_one_axis(run):
    x, filters = X[:, :, 0], FILTERS[:, :, 0]
    y = run(layer("Convolution", CONV), x=x, weights={"y": [filters, BIAS]})["y"]
    expected = convolve(x[:, :, None], filters[:, :, None], 1, 1)[:, :, 1]
    assert_close(y, expected + BIAS[:, None])


def test_depthwise_variant_ignores_num_output(run):
    settings = "convolution_param { num_output: 99 kernel_size: 3 bias_term: false }"
    y = run(layer("ConvolutionDepthwise", settings), weights={"y": [FILTERS[:, :1]]})["y"]
    assert_close(y, np.einsum("nchwij,cij->nchw", windows(X, 3), FILTERS[:, 0]))


@pytest.mark.parametrize("stored", [["a"], ["y"], ["y", "a"]])
def test_shared_weights_are_the_last_stored(run, stored):
    shared = CONV + ' param { name: "w" } param { name: "b" }'
    weights = {name: [0 * FILTERS, 0 * BIAS] for name in stored} | {stored[-1]: [FILTERS, BIAS]}
    layers = layer("Convolution", shared, tops="a"), layer("Convolution", shared, "a")
    once = convolve(X, FILTERS, 1, 1) + channels(BIAS)
    assert_close(run(*layers, weights=weights)["y"], convolve(once, FILTERS, 1, 1) + channels(BIAS))


def test_bilinear_deconvolution_needs_no_stored_weights(run):
    settings = """convolution_param { num_output: 6 group: 6 kernel_size: 4 stride: 2 pad: 1
                                      weight_filler { type: "bilinear" } }"""
    y = run(layer("Deconvolution", settings))["y"]
    nearer = np.outer([0.75, 0.25], [0.75, 0.25])
    assert_close(y[:, :, 1:-1:2, 1:-1:2], (windows(X, 2) * nearer).sum((4, 5)))


def test_prior_boxes(run):
    settings = "prior_box_param { min_size: 2.9 max_size: 8 aspect_ratio: [4, 1] }"
    y = run(layer("PriorBox", settings, "x x"))["y"]
    sizes = np.array([[2, 2], [4, 4], [4, 1], [1, 4]])
    centres = np.stack(np.meshgrid(np.arange(5), np.arange(4)), 2).reshape(-1, 1, 2) + 0.5
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], 2) / [5, 4, 5, 4]
    assert_close(y, [[corners.ravel(), np.full(corners.size, 0.1)]])


@pytest.mark.parametrize(("clip", "corners"), [(0, [-0.5, -0.5, 1.5, 1.5]), (1, [0, 0, 1, 1])])
def test_opencvs_detections_may_be_clipped(run, clip, corners):
    settings = f"detection_output_param {{ num_classes: 2 clip: {clip} }}"
    out = run(
        layer("PriorBox", "prior_box_param { min_size: 2 }", "x x", "priors"),
        layer("Slice", "slice_param { slice_point: 4 }", tops="offsets scores"),
        layer("DetectionOutput", settings, "offsets scores priors"),
        x=np.float32([0, 0, 0, 0, 0.25, 0.75]).reshape(1, 6, 1, 1),
    )
    assert_close(out["y"], [[[[0, 1, 0.75, *corners]]]])


def test_rules_follow_the_state(run):
    rules = {
        "level": "include { min_level: 2 max_level: 2 }",
        "either": 'include { phase: TRAIN } include { stage: "a" not_stage: "b" }',
        "train": "exclude { phase: TEST }",
        "both": 'include { stage: "a" stage: "b" }',
        "low": "include { max_level: 1 }",
    }
    layers = [layer("ReLU", rule, tops=name) for name, rule in rules.items()]
    out = run(*layers, start='input: "x" state { level: 2 stage: "a" }\n')
    assert set(out) == {"level", "either"}


def test_training_layers_and_labels_are_dropped(run):
    out = run(
        layer("Data", "transform_param { crop_size: 9 }", "", "x label"),
        layer("Slice", "", "label", "first second"),
        layer("Silence", "", "second", "", name="silence"),
        layer("Convolution", CONV, tops="scores"),
        layer("Accuracy", "", "scores first", "accuracy"),
        layer("SoftmaxWithLoss", "", "scores first", "loss"),
        layer("AbsVal", "", "scores", "guess"),
        layer("EuclideanLoss", "", "first guess", "distance"),
        weights={"scores": [FILTERS, BIAS]},
        start="",
    )
    assert set(out) == {"loss", "guess"}
    assert_close(out["loss"], softmax(convolve(X, FILTERS, 1, 1) + channels(BIAS), 1))


def test_dummy_data_gives_each_size_once_or_for_each_top(kiln, tmp_path):
    sizes = "dummy_data_param { num: 8 channels: [3, 5] height: 2 width: [4, 1] }"
    readers = layer("ReLU") + layer("ReLU", "", "z", "w")
    (tmp_path / "net.prototxt").write_text(layer("DummyData", sizes, "", "x z") + readers)
    inputs = kiln.json("inspect", tmp_path / "net.prototxt")["inputs"]
    assert [port["shape"] for port in inputs] == [[1, 3, 2, 4], [1, 5, 2, 1]]


def test_v1_numbers_and_escaped_names(run):
    out = run("layers { name: 'r' type: 18 bottom: '\\x78' top: 'a\\142' \"c\" }")
    assert_close(out["abc"], X.clip(0))


def test_stochastic_pooling_weighs_by_share(run):
    x = (X - 0.5).clip(0)
    y = run(layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }"), x=x)["y"]
    assert_close(y, windows(x * x, 2).sum((4, 5)) / windows(x, 2).sum((4, 5)).clip(1e-30))
