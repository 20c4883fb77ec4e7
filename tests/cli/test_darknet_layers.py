"""Darknet's rarer layers and settings, against their formulas."""

import struct

import numpy as np
import pytest

from formulas import assert_close, channels, convolve, sigmoid, softmax, values, windows

X = values(2, 8, 4, 6)
COPY = "[activation]"
SHORTCUT = "[shortcut] from=0"


@pytest.fixture
def run(kiln, tmp_path):
    """Runs sections, written with spaces for line breaks, and gives the only output."""

    def run_sections(sections, *arrays, x=X, header=(0, 2, 20)):
        _, depth, height, width = x.shape
        text = f"[net] channels={depth} height={height} width={width} {sections}"
        (tmp_path / "net.cfg").write_text("\n".join(text.split()))
        stored = b"".join(np.asarray(array, np.float32).tobytes() for array in arrays)
        start = struct.pack("<ii", *header[:2]).ljust(header[2], b"\0")
        (tmp_path / "net.weights").write_bytes(start + stored)
        np.save(tmp_path / "x.npy", x)
        files = ["net.cfg", "net.weights", "--input", "x.npy", "--output-dir", "out"]
        kiln("run", *files, "--device", "cpu", "--threads", 1, cwd=tmp_path)
        (output,) = (tmp_path / "out").iterdir()
        return np.load(output)

    return run_sections


def share(x):
    return x / (1e-4 + x.sum(1, keepdims=True))


ACTIVATIONS = {
    "revleaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "loggy": lambda x: 2 * sigmoid(x) - 1,
    "hardtan": lambda x: x.clip(-1, 1),
    "relu6": lambda x: x.clip(0, 6),
    "ramp": lambda x: x.clip(0) + 0.1 * x,
    "selu": lambda x: 1.0507 * np.where(x >= 0, x, 1.6732 * np.expm1(x)),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x]),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 0.01 * (x - 4) + 1], x / 8 + 0.5),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 0.001 * (x - 1) + 1], x),
    "stair": lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)),
    "normalize_channels": lambda x: share(x.clip(0)),
    "normalize_channels_softmax": lambda x: share(np.exp(x)),
    "normalize_channels_softmax_maxval": lambda x: share(np.exp(x - x.max(1, keepdims=True))),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(run, name):
    assert_close(run(f"[activation] activation={name}", x=4 * X), ACTIVATIONS[name](4 * X))


@pytest.mark.parametrize("kind", ["dropout", "empty", "contrastive", "cost"])
def test_a_layer_for_training_passes_its_input_on(run, kind):
    result = run(f"{COPY} [{kind}] [activation] activation=relu")
    assert_close(result, X.clip(0).reshape(len(X), -1) if kind == "cost" else X.clip(0))


BIAS, FILTERS = values(8), values(8, 8, 3, 3)
CONV = "[conv] filters=8 size=3 pad=1 activation=linear"


def test_stride_per_axis(run):
    expected = convolve(X, FILTERS, (1, 2), 1) + channels(BIAS)
    assert_close(run(f"{CONV} stride_x=2", BIAS, FILTERS), expected)


@pytest.mark.parametrize(("kind", "taps", "pad"), [(1, [0.25, 0.5, 0.25], 1), (2, [0.5, 0.5], 0)])
def test_antialiasing(run, kind, taps, pad):
    sharp = convolve(X, FILTERS, 1, 1) + channels(BIAS)
    expected = (windows(sharp, len(taps), 2, pad) * np.outer(taps, taps)).sum((4, 5))
    assert_close(run(f"{CONV} stride=2 antialiasing={kind}", BIAS, FILTERS), expected)


def test_shared_and_flipped_filters(run):
    once = convolve(X, FILTERS, 1, 1) + channels(BIAS)
    actual = run(f"{CONV} flipped=1 {CONV} share_index=-1", BIAS, FILTERS.reshape(8, -1).T)
    assert_close(actual, convolve(once, FILTERS, 1, 1) + channels(BIAS))


def test_unloaded_scales_keep_their_first_values(run):
    actual = run(f"{CONV} batch_normalize=1 dontloadscales=1", BIAS, FILTERS)
    assert_close(actual, convolve(X, FILTERS, 1, 1) / np.sqrt(1e-5) + channels(BIAS))


def test_deconvolution(run):
    filters = values(8, 3, 2, 2)
    expected = np.einsum("nchw,coij->nohiwj", X, filters).reshape(2, 3, 8, 12) + channels(BIAS[:3])
    actual = run("[deconv] filters=3 size=2 stride=2 activation=linear", BIAS[:3], filters)
    assert_close(actual, expected)


@pytest.mark.parametrize("header_size", [16, 20])
def test_transposed_connected_weights(run, header_size):
    weights = values(X[0].size, 8)
    actual = run("[conn] output=8 activation=linear", BIAS, weights, header=(1001, 0, header_size))
    assert_close(actual, X.reshape(2, -1) @ weights + BIAS)


def test_local(run):
    bias, weights = values(3, 2, 3), values(2, 3, 3, 8, 3, 3)
    expected = np.einsum("nchwij,hwocij->nohw", windows(X, 3, 2, 1), weights) + bias
    actual = run("[local] filters=3 size=3 stride=2 pad=1 activation=linear", bias, weights)
    assert_close(actual, expected)


def test_batchnorm(run):
    stored = np.abs(values(4, 8))
    bias, scale, mean, variance = map(channels, stored)
    assert_close(run("[batchnorm]", stored), scale * (X - mean) / np.sqrt(variance + 1e-5) + bias)


def test_implicit_multiplier(run):
    actual = run(f"{COPY} [implicit] filters=8 [scale_channels] from=0", BIAS)
    assert_close(actual, X * channels(BIAS))


@pytest.mark.parametrize("count", [2, 3])
def test_maxpool_depth(run, count):
    expected = np.stack([X[:, first::count].max(1) for first in range(count)], 1)
    assert_close(run(f"[maxpool] maxpool_depth=1 out_channels={count}"), expected)


def test_scale_by_a_map(run):
    actual = run(f"{COPY} [maxpool] maxpool_depth=1 [scale_channels] from=0 scale_wh=1")
    assert_close(actual, X * X.max(1, keepdims=True))


def test_negative_upsample_sums(run):
    assert_close(run("[upsample] stride=-2 scale=3"), 3 * windows(X, 2, 2).sum((4, 5)))


def to_depth(x):
    return np.concatenate([x[:, :, row::2, column::2] for row in (0, 1) for column in (0, 1)], 1)


def to_space(x):
    order = to_depth(np.arange(x.size).reshape(len(x), -1, 2 * x.shape[2], 2 * x.shape[3]))
    return x.ravel()[order.ravel().argsort()].reshape(len(x), -1, 2 * x.shape[2], 2 * x.shape[3])


def test_reorg3d(run):
    assert_close(run("[reorg3d] stride=2"), to_depth(X))


def test_reversed_reorg(run):
    assert_close(run("[reorg] stride=2 reverse=1"), to_space(X))


def test_reversed_reorg3d_scrambles(run):
    x = values(2, 16, 2, 3)
    expected = to_space(x.reshape(2, 4, 4, 6)).reshape(2, 4, 4, 6)
    assert_close(run("[reorg3d] stride=2 reverse=1", x=x), expected)


def test_crop(run):
    assert_close(run("[crop] crop_height=3 crop_width=3"), 2 * X[:, :, :3, 1:4] - 1)


def test_lrn_keeps_the_running_sum_fault(run):
    squares = X * X
    sums = [squares[:, :2].sum(1)]
    for k in range(1, 8):
        sums.append(sums[-1] - (k >= 3) * squares[:, k - 3] + (k < 6) * squares[:, (k + 2) % 8])
    assert_close(run("[lrn] alpha=0.1 kappa=2"), X * (2 + 0.1 * np.stack(sums, 1)) ** -0.75)


def test_l2norm(run):
    assert_close(run("[l2norm]"), X / np.linalg.norm(X, axis=1, keepdims=True))


def test_softmax_groups_and_temperature(run):
    expected = softmax(X.reshape(2, 4, -1) / 2, 2).reshape(2, -1)
    assert_close(run("[softmax] groups=4 temperature=2"), expected)


def test_route_of_unequal_maps_is_flat(run):
    joined = np.concatenate([X.mean((2, 3)), X.reshape(2, -1)], 1)
    assert_close(run(f"{COPY} [avgpool] [route] layers=1,0 [softmax]"), softmax(joined, 1))


def test_shortcut_samples_a_larger_source(run):
    expected = windows(X, 2, 2).max((4, 5)) + X[:, :, ::2, ::2]
    assert_close(run(f"{COPY} [maxpool] stride=2 {SHORTCUT}"), expected)


def test_shortcut_spreads_a_smaller_source_and_scales_only_the_overlap(run):
    expected = X.repeat(2, 2).repeat(2, 3)
    expected[:, :4, ::2, ::2] = 3 * X[:, :4] + 0.5 * X[:, 4:]
    half = "[route] layers=0 groups=2 group_id=1"
    larger = "[route] layers=0 [upsample]"
    assert_close(run(f"{COPY} {half} {larger} [shortcut] from=1 alpha=3 beta=.5"), expected)


@pytest.mark.parametrize("kind", ["per_feature", "per_channel"])
@pytest.mark.parametrize("method", ["relu", "softmax"])
def test_weighted_shortcut(run, kind, method):
    stored = values(3, 8 if kind == "per_channel" else 1)
    weights = stored.clip(0.001) if method == "relu" else np.exp(stored - stored.max(0))
    weights = weights / (1e-4 + weights.sum(0))
    inputs = [sigmoid(np.tanh(X)), X, np.tanh(X)]
    layers = f"{COPY} [activation] activation=tanh [logistic]"
    actual = run(
        f"{layers} {SHORTCUT},1 weights_type={kind} weights_normalization={method}", stored
    )
    assert_close(actual, sum(channels(w) * x for w, x in zip(weights, inputs, strict=True)))


def test_gaussian_yolo(run):
    x = values(1, 11, 2, 3)
    expected = sigmoid(x)
    expected[:, [4, 6]] = x[:, [4, 6]]
    expected[:, [0, 2]] = 1.2 * expected[:, [0, 2]] - 0.1
    assert_close(run("[Gaussian_yolo] classes=2 scale_x_y=1.2", x=x), expected)


def test_region_without_softmax_leaves_classes_raw(run):
    expected = X.transpose(0, 2, 3, 1).copy()
    expected[..., 4] = sigmoid(expected[..., 4])
    assert_close(run("[region] classes=3"), expected)


def test_detection_softmax(run):
    x = values(2, 8, 2, 2)
    expected = x.reshape(2, -1).copy()
    expected[:, :12] = softmax(expected[:, :12].reshape(2, 4, 3), 2).reshape(2, 12)
    assert_close(run("[detection] side=2 classes=3 coords=4 softmax=1", x=x), expected)
