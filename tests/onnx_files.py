"""Writes small ONNX models without the onnx package, which would refuse the malformed ones."""

import numpy as np

from caffe_files import field


def port(name, shape):
    """A float tensor. A dimension is a number or a symbol."""
    dims = b"".join(field(1, field(1 if isinstance(dim, int) else 2, dim)) for dim in shape)
    return field(1, name) + field(2, field(1, field(1, 1) + field(2, dims)))


def constant(name, array):
    dims = b"".join(field(1, dim) for dim in array.shape)
    return field(5, dims + field(2, 1) + field(8, name) + field(9, np.float32(array).tobytes()))


def node(operator, inputs, output):
    wires = b"".join(field(1, name) for name in inputs) + field(2, output)
    return field(1, wires + field(4, operator))


def model(body, input_shape, output="y", **metadata):
    """`body` is nodes and constants, joined. The input is `x`."""
    graph = body + field(11, port("x", input_shape)) + field(12, field(1, output))
    entries = b"".join(field(14, field(1, key) + field(2, text)) for key, text in metadata.items())
    return field(1, 8) + field(7, graph) + field(8, field(2, 13)) + entries
