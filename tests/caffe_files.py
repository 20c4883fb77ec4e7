"""Writes Caffe's binary files, for tests that need weights of their own."""

import numpy as np


def varint(number):
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def field(number, payload):
    """An integer, or else bytes or text with its length."""
    if isinstance(payload, int):
        return varint(number << 3) + varint(payload)
    payload = payload.encode() if isinstance(payload, str) else payload
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def blob(array, legacy=False, raw=False):
    """A BlobProto. A float64 array is stored as doubles, `legacy` gives four dimensions, and `raw`
    is NVCaffe's form."""
    array = np.asarray(array)
    if legacy:
        dims = (1,) * (4 - array.ndim) + array.shape
        shape = b"".join(field(axis + 1, dim) for axis, dim in enumerate(dims))
    else:
        shape = field(7, field(1, b"".join(map(varint, array.shape))))
    if raw:
        return shape + field(10, [8, 4, 2].index(array.itemsize)) + field(12, array.tobytes())
    return shape + field(8 if array.dtype == np.float64 else 5, array.tobytes())


def caffemodel(layers, generation=2, raw=False):
    """`layers` maps names to lists of arrays."""
    net, name_field, blob_field = {2: (100, 1, 7), 1: (2, 4, 6), 0: (2, 1, 50)}[generation]
    out = field(1, "net")
    for name, arrays in layers.items():
        layer = field(name_field, name)
        layer += b"".join(field(blob_field, blob(array, generation < 2, raw)) for array in arrays)
        out += field(net, field(1, layer) if generation == 0 else layer)
    return out
