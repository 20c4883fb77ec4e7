"""Seeded settings for each ONNX operator, for onnx_differential.py.

A recipe gives values under the specification's names. Each becomes an attribute or an input, as the
opset has it, and is left out if the opset lacks it or it is None. Arrays are fed at run time; lists
and numbers are constants.
"""

import numpy as np
from onnx import helper, numpy_helper

RECIPES = {}
FAR = [2**63 - 1, -(2**63) + 1]
ODD_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1.5, 2.5, 90.0, -90.0]


class Dice:
    """Draws for one case. `dtype` is a type that the operator's first input may have."""

    def __init__(self, seed, schema, dtypes):
        self.rng = np.random.default_rng(seed)
        self.schema, self.version, self.output_count = schema, schema.since_version, 1
        self.dtype = np.float32 if np.float32 in dtypes and self.coin() else self.pick(*dtypes)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def coin(self):
        return self.int(0, 1)

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, *choices):
        return self.pick(None, *choices)

    def shape(self, least_rank=0, most_rank=5):
        return self.ints(self.int(least_rank, most_rank), 1, 5)

    def axis(self, rank):
        return self.int(-rank if self.version >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.int(min(least, rank), rank)].tolist()
        return [axis - rank * (self.version >= 11 and self.coin()) for axis in chosen]

    def floats(self, shape, low=-2.0, high=2.0):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def tensor(self, shape, odd=False):
        if self.dtype != np.float32:
            low = {np.bool_: 0, np.uint8: 0}.get(self.dtype, -9)
            high = {np.bool_: 2, np.uint8: 256}.get(self.dtype, 10)
            return np.asarray(self.rng.integers(low, high, shape), self.dtype)
        values = self.floats(shape)
        if odd and self.coin():
            is_odd = self.rng.random(shape) < 0.4
            return np.asarray(np.where(is_odd, self.rng.choice(ODD_FLOATS, shape), values), "f")
        return values

    def broadcast(self, shape):
        return [self.pick(1, size, size) for size in shape[self.int(0, len(shape)) :]]

    def either(self, array):
        """As a constant, or fed at run time."""
        return self.pick(array, constant(array))


def constant(array):
    return numpy_helper.from_array(np.asarray(array))


def recipe(names):
    def register(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return register


# ---- Element by element ----


@recipe("""Abs Atan Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN
    LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin Size Softplus Softsign
    Sqrt Swish Tan Tanh""")
def function(d):
    d.dtype = np.float32 if d.schema.name == "Erf" else d.dtype
    return [d.tensor(d.shape(), odd=d.schema.name != "Gelu")], {  # whose -infinity is 0 or NaN
        "alpha": d.maybe(0.3, 1.7, -0.5),
        "beta": d.maybe(0.1),
        "gamma": d.maybe(2.0),
        "approximate": d.maybe("tanh", "none"),
        "detect_negative": d.maybe(0, 1),
        "detect_positive": d.maybe(0, 1),
    }


@recipe("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Or Sub Xor")
def arithmetic(d):
    shape = d.shape()
    left, right = (d.tensor(d.broadcast(shape), odd=True) for _ in range(2))
    if d.dtype != np.float32 and d.schema.name in ("Div", "Mod"):
        right = np.asarray(np.where(right == 0, 3, right), d.dtype)
    needs_fmod = d.dtype == np.float32 and d.version < 28
    operands = d.pick([left, d.either(right)], [constant(left), right])
    return operands, {"fmod": 1 if needs_fmod else d.maybe(0, 1)}


@recipe("Max Mean Min Sum")
def variadic(d):
    shape = d.shape()
    shapes = [d.broadcast(shape) if d.version >= 8 else shape for _ in range(d.int(1, 3))]
    return [d.tensor(each, odd=True) for each in shapes], {}


@recipe("Pow")
def power(d):
    shape = d.shape()
    dtype = d.pick(d.dtype, np.float32, np.int64) if d.version >= 12 else d.dtype
    if d.coin():
        exponent = d.pick(0, 1, 2, 3, 9, *([0.5, -0.5, -1, 1.5] if d.dtype == np.float32 else []))
        return [d.tensor(shape), constant(np.asarray(exponent).astype(dtype))], {}
    return [d.tensor(shape), np.asarray(d.rng.integers(0, 4, d.broadcast(shape)), dtype)], {}


@recipe("PRelu")
def prelu(d):
    shape = d.shape(1)
    return [d.tensor(shape), d.either(d.tensor(d.broadcast(shape)))], {}


@recipe("Where")
def where(d):
    shape = d.shape()
    condition = np.asarray(d.floats(d.broadcast(shape)) > 0)
    return [condition, *(d.either(d.tensor(d.broadcast(shape), odd=True)) for _ in "xy")], {}


@recipe("Clip")
def clip(d):
    bounds = [d.tensor([]) for _ in range(2)]
    low, high = (d.maybe(d.either(bound) if d.version >= 11 else float(bound)) for bound in bounds)
    return [d.tensor(d.shape())], {"min": low, "max": high}


@recipe("Cast CastLike")
def cast(d):
    dtype = np.dtype(d.pick("f", "?", "i4", "i8", "u1" if d.dtype != np.float32 else "i4"))
    return [d.tensor(d.shape())], {
        "to": helper.np_dtype_to_tensor_dtype(dtype),
        "target_type": constant(np.zeros(1, dtype)),
    }


@recipe("Dropout")
def dropout(d):
    d.output_count = 1 + (d.version >= 12 and d.coin())  # before that the mask is not defined
    return [d.tensor(d.shape())], {"ratio": d.maybe(0.3)}


# ---- Windows ----


def window(d, rank):
    """Gives an input's spatial sizes, and a window's attributes."""
    kernel = d.ints(rank, 1, 4 if rank < 3 else 3)
    auto_pad = d.pick(None, None, "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    is_explicit = auto_pad in (None, "NOTSET") or "auto_pad" not in d.schema.attributes
    # With a stride longer than the window, onnxruntime's SAME padding is negative.
    strides = [d.int(1, 3 if is_explicit or auto_pad == "VALID" else size) for size in kernel]
    return d.ints(rank, 7, 12 if rank < 3 else 8), {
        "kernel_shape": kernel,
        "strides": d.maybe(strides, strides),
        "dilations": d.pick(None, None, d.ints(rank, 1, 2)),
        "auto_pad": auto_pad,
        "pads": d.maybe(*[[d.int(0, size - 1) for size in kernel * 2]] * 3)
        if is_explicit
        else None,
    }


@recipe("AveragePool MaxPool")
def pool(d):
    sizes, settings = window(d, d.pick(1, 2, 2, 3))
    d.output_count = d.int(1, len(d.schema.outputs)) if len(sizes) < 3 else 1
    flags = {name: d.maybe(0, 1) for name in ("ceil_mode", "count_include_pad", "storage_order")}
    if settings["auto_pad"] not in (None, "NOTSET"):  # see docs/layers.md
        flags |= {"ceil_mode": None, "dilations": None}
    return [d.tensor(d.ints(2, 1, 3) + sizes)], settings | flags


@recipe("Conv ConvTranspose")
def convolution(d):
    sizes, settings = window(d, d.pick(1, 2, 2, 3))
    groups, depth, filters = d.ints(3, 1, 3)
    kernel, strides = settings["kernel_shape"], settings["strides"] or [1] * len(sizes)
    leading = [groups * filters, depth] if d.schema.name == "Conv" else [groups * depth, filters]
    full = [(n - 1) * step + k for n, step, k in zip(sizes, strides, kernel, strict=True)]
    return [d.floats([d.int(1, 2), groups * depth, *sizes])], settings | {
        "W": constant(d.floats(leading + kernel)),
        "B": d.maybe(constant(d.floats(groups * filters))),
        "group": groups,
        "kernel_shape": d.maybe(kernel),
        "output_padding": d.maybe([d.int(0, step - 1) for step in strides]),
        "output_shape": d.pick(None, None, [max(size - d.int(0, 2), 1) for size in full]),
    }


@recipe("DeformConv")
def deformable_convolution(d):
    sizes, settings = window(d, 2)
    batch, groups, offset_groups = d.ints(3, 1, 2)
    kernel, pads = np.array(settings["kernel_shape"]), np.array(settings["pads"] or [0] * 4)
    room = pads[:2] + sizes + pads[2:] - (kernel - 1) * (settings["dilations"] or 1) - 1
    out, taps = room // (settings["strides"] or 1) + 1, offset_groups * kernel.prod()
    return [d.floats([batch, 4, *sizes])], settings | {
        "W": constant(d.floats([6, 4 // groups, *kernel])),
        "offset": d.floats([batch, 2 * taps, *out]),
        "B": d.maybe(constant(d.floats(6))),
        "mask": d.maybe(d.floats([batch, taps, *out])),
        "group": groups,
        "offset_group": offset_groups,
    }


@recipe("Resize Upsample")
def resize(d):
    shape = d.ints(2, 1, 3) + d.ints(d.pick(0, 1, 2, 2, 2, 3), 1, 9)
    kept = 2 * (len(shape) > 2)
    choices = [1.0, 1.3, 1.5, 2.0, 2.0, 3.0] + [0.5, 0.6, 0.75] * (d.schema.name == "Resize")
    scales = [1.0] * kept + [d.pick(*choices) for _ in shape[kept:]]
    scales = [s if int(n * s) not in (0, n) else 1.0 for n, s in zip(shape, scales, strict=True)]
    mode = d.pick("nearest", "linear", "cubic" if d.version >= 11 else "linear")
    x = d.tensor(shape) if mode == "nearest" and d.dtype == np.uint8 else d.floats(shape)
    if d.version < 11:
        return [x], {"mode": mode, "scales": scales}
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    mappings += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(d.version, [])
    sizes = d.maybe(shape[:kept] + d.ints(len(shape) - kept, 1, 14))
    first = d.pick(0, kept) if d.version >= 18 else 0
    nothing = constant(np.zeros(0, "f")) if d.version == 11 or d.coin() else None
    return [x], {
        "mode": mode,
        "roi": nothing,
        "scales": nothing if sizes else scales[first:],
        "sizes": sizes and sizes[first:],
        "axes": list(range(first, len(shape))) if first else None,
        "coordinate_transformation_mode": d.maybe(*mappings),
        "nearest_mode": d.maybe("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.coin() if mode == "cubic" else None,
        "antialias": d.maybe(0, 1) if mode != "nearest" else None,
        "keep_aspect_ratio_policy": d.maybe("not_larger", "not_smaller") if first else None,
    }


@recipe("GridSample")
def grid_sample(d):
    shape = d.shape(4, 4)
    return [d.floats(shape), d.floats([shape[0], *d.shape(2, 2), 2])], {
        "align_corners": d.maybe(0, 1),
        "padding_mode": d.maybe("zeros", "border"),
    }


@recipe("RoiAlign")
def roi_align(d):
    shape, count = d.ints(2, 1, 3) + d.ints(2, 1, 9), d.int(1, 6)
    corners = np.sort(d.floats([count, 2, 2], -4, 14), axis=1).reshape(count, 4)
    return [d.floats(shape), corners, d.rng.integers(0, shape[0], count)], {
        "output_height": d.maybe(2, 3),
        "output_width": d.maybe(2, 5),
        "sampling_ratio": d.maybe(0, 1, 2),
        "spatial_scale": d.maybe(0.5, 4.0),
        "coordinate_transformation_mode": d.maybe("half_pixel", "output_half_pixel"),
    }


# ---- Products ----


@recipe("MatMul")
def matmul(d):
    batch, (rows, depth, columns) = d.shape(0, 3), d.shape(3, 3)
    left = d.pick([depth], *[[*d.broadcast(batch), rows, depth]] * 3)
    right = d.pick([depth], *[[*d.broadcast(batch), depth, columns]] * 3)
    return [d.floats(left), d.either(d.floats(right))], {}


@recipe("Gemm")
def gemm(d):
    (rows, depth, columns), turn_a, turn_b = d.shape(3, 3), d.coin(), d.coin()
    addend = d.either(d.floats(d.broadcast([rows, columns])))
    return [d.floats([depth, rows] if turn_a else [rows, depth])], {
        "B": d.either(d.floats([columns, depth] if turn_b else [depth, columns])),
        "C": d.maybe(addend) if d.version >= 11 else addend,
        "transA": turn_a,
        "transB": turn_b,
        "alpha": d.maybe(0.5, 0.0),
        "beta": d.maybe(-2.0, 0.0),
    }


@recipe("Einsum")
def einsum(d):
    sizes, elided = dict(zip("abZd", d.shape(4, 4), strict=True)), d.maybe(d.shape(0, 2))
    dots = "" if elided is None else "..."
    terms = ["".join(d.rng.permutation(list(sizes))[: d.int(1, 3)]) for _ in range(d.int(1, 2))]
    used = d.rng.permutation(sorted(set("".join(terms))))
    result = d.pick("", " -> " + dots + "".join(used[: d.int(0, len(used))]))
    shapes = [[d.pick(1, n) for n in elided or []] + [sizes[c] for c in term] for term in terms]
    return [*map(d.floats, shapes)], {"equation": ",".join(dots + term for term in terms) + result}


@recipe("Attention")
def attention(d):
    batch, heads, queries, keys, width = d.ints(5, 2, 4)
    is_flat = d.coin()
    shapes = [[batch, heads, count, width] for count in (queries, keys, keys)]
    mask = d.floats([*d.broadcast([batch, heads]), queries, keys])
    return [d.floats([n, t, h * w] if is_flat else [n, h, t, w]) for n, h, t, w in shapes], {
        "attn_mask": d.maybe(d.either(mask), d.either(mask > -1)),
        "scale": d.maybe(0.3),
        "q_num_heads": heads if is_flat else None,
        "kv_num_heads": heads if is_flat else None,
    }


# ---- Statistics ----


@recipe("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def reduction(d):
    shape = d.shape(1, 4)
    is_real = d.schema.name in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd")
    return [d.floats(shape, 0.5, 1.5) if is_real else d.tensor(shape)], {
        "axes": d.maybe(*[d.axes(len(shape))] * 3),
        "keepdims": d.maybe(0, 1),
        "noop_with_empty_axes": d.maybe(0, 1),
    }


@recipe("ArgMax ArgMin CumSum LogSoftmax LpNormalization Softmax TopK")
def along_an_axis(d):
    shape = d.shape(2, 4)
    axis = d.axis(len(shape))
    k = d.int(1, shape[axis])
    d.output_count = len(d.schema.outputs)
    flags = "keepdims select_last_index largest exclusive reverse"
    return [d.tensor(shape)], {name: d.maybe(0, 1) for name in flags.split()} | {
        "axis": axis if d.schema.name in ("CumSum", "TopK") else d.maybe(axis, axis),
        "k": k,
        "K": [k],
        "p": d.maybe(1, 2),
    }


@recipe("GlobalAveragePool GlobalMaxPool LRN")
def over_a_map(d):
    shape = d.shape(4, 4) if d.schema.name == "LRN" else d.shape(3, 5)
    settings = {name: d.maybe(0.6, 2.0) for name in ("alpha", "beta", "bias")}
    return [d.floats(shape)], settings | {"size": d.pick(1, 3, 5)}


@recipe("BatchNormalization GroupNormalization InstanceNormalization")
def channel_norm(d):
    groups, members = d.ints(2, 1, 3)
    shape = [d.int(1, 2), groups * members, *d.ints(d.int(1, 3), 2, 5)]
    spatial = d.maybe(0, 1) if "spatial" in d.schema.attributes else None
    each = shape[1:] if spatial == 0 else groups if d.version == 18 else shape[1]
    store = d.pick(constant, d.either)
    factors = [store(d.floats(each, 0.5, 2)) for _ in d.schema.inputs[1:]]
    settings = {"epsilon": d.maybe(0.1), "num_groups": groups, "spatial": spatial}
    return [d.floats(shape), *factors], settings


@recipe("LayerNormalization RMSNormalization")
def layer_norm(d):
    shape = [*d.shape(0, 3), d.int(3, 20)]
    axis = d.axis(len(shape))
    d.output_count = d.int(1, len(d.schema.outputs))
    scale, shift = (d.either(d.floats(d.broadcast(shape[axis:]))) for _ in range(2))
    return [d.floats(shape), scale], {"B": d.maybe(shift), "axis": axis, "epsilon": d.maybe(0.1)}


# ---- Parts and shapes ----


@recipe("Slice")
def slices(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape)))
    count = len(axes or shape)
    starts, ends = ([d.pick(d.int(-7, 7), d.int(-2, 2), *FAR) for _ in range(count)] for _ in "se")
    steps = d.maybe([d.pick(1, 2, -1, -3, 100) for _ in range(count)])
    if steps:  # onnxruntime takes the largest number for the far end in either direction
        ends = [9 if step < 0 and end > 9 else end for end, step in zip(ends, steps, strict=True)]
    return [d.tensor(shape)], {"starts": starts, "ends": ends, "axes": axes, "steps": steps}


@recipe("Split")
def split(d):
    shape, sizes = d.shape(1), [*d.ints(d.int(0, 2), 0, 3), d.int(1, 3)]
    axis, is_equal, d.output_count = d.axis(len(shape)), d.coin(), len(sizes)
    shape[axis] = 3 * len(sizes) - (d.version >= 18 and d.coin()) if is_equal else sum(sizes)
    settings = {"num_outputs": len(sizes)} if is_equal else {"split": sizes}
    return [d.tensor(shape)], settings | {"axis": axis}


@recipe("Concat")
def concat(d):
    shape = np.array(d.shape(1))
    axis = d.axis(len(shape))
    is_joined = np.arange(len(shape)) == axis % len(shape)
    parts = [d.tensor(np.where(is_joined, size, shape)) for size in d.ints(d.int(0, 3), 0, 3)]
    return [d.tensor(shape), *map(d.either, parts)], {"axis": axis}


@recipe("Pad")
def pad(d):
    shape = d.ints(d.int(1, 4), 3, 5)
    axes = d.maybe(d.axes(len(shape))) if d.version >= 18 else None
    return [d.tensor(shape) if d.version >= 11 else d.floats(shape)], {
        "pads": d.ints(2 * len(axes or shape), -d.coin(), 2),
        "mode": d.maybe("constant", "edge", "reflect", *["wrap"] * (d.version >= 19)),
        "value": d.maybe(1.5),
        "constant_value": d.maybe(constant(d.tensor([]))),
        "axes": axes,
    }


@recipe("Gather GatherElements")
def gather(d):
    shape = d.shape(1, 4)
    axis = d.axis(len(shape))
    named = d.shape(0, 2) if d.schema.name == "Gather" else [d.int(1, size) for size in shape]
    indices = d.rng.integers(-shape[axis] * (d.version >= 11), shape[axis], named)
    return [d.tensor(shape), d.either(np.asarray(indices, d.pick("i4", "i8")))], {"axis": axis}


@recipe("GatherND ScatterND")
def blocks(d):
    shape = d.shape(1, 4)
    first = d.int(0, len(shape) - 1) if "batch_dims" in d.schema.attributes else 0
    covered = np.array(shape[first : d.int(first + 1, len(shape))])
    dtype = d.pick("i4", "i8") if d.version >= 29 else "i8"
    if d.schema.name == "GatherND":
        tuples = d.rng.integers(-covered, covered, [*shape[:first], *d.shape(0, 2), len(covered)])
        return [d.tensor(shape), d.either(tuples.astype(dtype))], {"batch_dims": first}
    rows = d.rng.permutation(covered.prod())[: d.int(1, 4)]
    tuples = np.stack(np.unravel_index(rows, covered), 1) - covered * d.coin()
    updates = d.tensor([len(rows), *shape[len(covered) :]])
    return [d.tensor(shape), constant(tuples.astype(dtype)), d.either(updates)], {}


@recipe("Trilu")
def triangle(d):
    return [d.tensor(d.shape(2))], {"k": d.maybe(d.int(-6, 6)), "upper": d.maybe(0, 1)}


@recipe("Reshape")
def reshape(d):
    shape = d.shape(1)
    kept = d.int(0, len(shape) - 1)
    rest = d.rng.permutation(shape[kept:]).tolist()
    rest[d.int(0, len(rest) - 1)] = -1
    return [d.tensor(shape)], {"shape": [d.pick(0, size) for size in shape[:kept]] + rest}


@recipe("Flatten Shape Tile Transpose")
def rearrangement(d):
    shape = d.shape(1, 4)
    return [d.tensor(shape)], {
        "axis": d.maybe(d.axis(len(shape)), len(shape)),
        "start": d.maybe(d.int(-6, 6)),
        "end": d.maybe(d.int(-6, 6)),
        "repeats": d.ints(len(shape), d.coin(), 3),
        "perm": d.maybe(d.rng.permutation(len(shape)).tolist()),
    }


@recipe("Squeeze Unsqueeze")
def squeeze(d):
    shape = np.array(d.shape(1))
    axes = d.axes(len(shape))
    if d.schema.name == "Unsqueeze":
        return [d.tensor(np.delete(shape, axes))], {"axes": axes}
    shape[axes] = 1
    return [d.tensor(shape)], {"axes": d.maybe(axes, axes)}


@recipe("Expand")
def expand(d):
    shape = d.shape()
    return [d.tensor(d.broadcast(shape))], {"shape": constant(np.int64(d.broadcast(shape)))}


@recipe("DepthToSpace SpaceToDepth")
def block_moves(d):
    block = d.int(1, 3)
    factors = [1, block**2, 1, 1] if d.schema.name == "DepthToSpace" else [1, 1, block, block]
    settings = {"blocksize": block, "mode": d.maybe("DCR", "CRD")}
    return [d.tensor(np.multiply(d.ints(4, 1, 3), factors))], settings


@recipe("Range")
def sequence(d):
    step = np.asarray(d.pick(1, 3, -2, 0.75 if d.dtype == np.float32 else 2), d.dtype)
    return [constant(d.tensor([])), constant(d.tensor([])), constant(step)], {}


@recipe("ConstantOfShape")
def constant_of_shape(d):
    value = d.maybe(constant(np.asarray([3], d.pick("f", "i4", "i8", "?"))))
    return [constant(np.int64(d.ints(d.int(0, 3), 0, 3)))], {"value": value}
