"""Tiny Caffe networks, written to a folder, for tests of the commands."""

import numpy as np

from caffe_files import caffemodel


def quoted(name):
    """Protobuf text for any bytes or string."""
    raw = name.encode() if isinstance(name, str) else name
    return '"' + "".join(f"\\{byte:03o}" for byte in raw) + '"'


def input_layer(name="x", shape=(1, 2, 3, 4)):
    dims = " ".join(f"dim: {size}" for size in shape)
    return f"input: {quoted(name)} input_shape {{ {dims} }}\n"


def layer(name, kind, *bottoms, parameters=""):
    """A layer whose top has its own name."""
    inputs = " ".join(f"bottom: {quoted(bottom)}" for bottom in bottoms)
    return (
        f'layer {{ name: {quoted(name)} type: "{kind}" {inputs} top: {quoted(name)} '
        f"{parameters} }}\n"
    )


def conv(name, bottom, channels):
    parameters = f"convolution_param {{ num_output: {channels} kernel_size: 1 bias_term: false }}"
    return layer(name, "Convolution", bottom, parameters=parameters)


def write_net(folder, *lines, weights=None):
    """Gives MODEL [WEIGHTS]. `weights` maps a layer's name to its one array."""
    model = folder / "net.prototxt"
    model.write_text("".join(lines))
    if weights is None:
        return [model]
    stored = folder / "net.caffemodel"
    stored.write_bytes(caffemodel({name: [np.float32(w)] for name, w in weights.items()}))
    return [model, stored]


def overflowing_net(folder):
    """Multiplies by 4096, and then divides by it. Inputs above 16 overflow FP16 in `up`."""
    identity = np.eye(8).reshape(8, 8, 1, 1)
    return write_net(
        folder,
        input_layer(shape=(1, 8, 2, 2)),
        conv("up", "x", 8),
        conv("down", "up", 8),
        weights={"up": identity * 4096, "down": identity / 4096},
    )


def save(path, array):
    np.save(path, array)
    return path
