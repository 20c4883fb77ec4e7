"""Plain NumPy forms of common layers, for tests to compute expected values with."""

import numpy as np

from harness import disagreement


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def windows(x, size, stride=1, pad=0):
    """N, C, row, column, then the window's own two axes."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    rows, columns = np.broadcast_to(stride, 2)
    view = np.lib.stride_tricks.sliding_window_view(padded, np.broadcast_to(size, 2), (2, 3))
    return view[:, :, ::rows, ::columns]


def convolve(x, weights, stride=1, pad=0):
    return np.einsum("nchwij,ocij->nohw", windows(x, weights.shape[2:], stride, pad), weights)


def channels(per_channel):
    return np.reshape(per_channel, (1, -1, 1, 1))


def assert_close(actual, expected):
    assert disagreement(actual, np.asarray(expected)) < 2e-5
