"""ONNX files as users bring them: old opsets, symbolic shapes, external data and faults."""

import numpy as np
import pytest

import onnx_files
from caffe_files import field
from harness import TOLERANCE, disagreement, restrict

onnx = pytest.importorskip("onnx")
from onnx import TensorProto, helper, numpy_helper  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), output.split(), **attributes)


def make_model(nodes, shape, opset=17, **constants):
    """From the input "x" to the output "y". Python's floats become float32."""
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(a.astype(np.float32) if a.dtype == float else a, name)
            for name, a in arrays.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def seeded(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def save(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def run(kiln, path, x):
    np.save(path.parent / "x.npy", x)
    options = ["--device", "cpu", "--threads", 1, "--output-dir", path.parent]
    kiln("run", path, "--input", path.parent / "x.npy", *options)
    return np.load(path.parent / "y.npy")


def assert_agrees(kiln, model, x, folder):
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    actual = run(kiln, save(model, folder), x)
    assert actual.shape == expected.shape
    assert disagreement(actual, expected) <= TOLERANCE["fp32"]


def assert_agrees_in_steps(kiln, model, x, folder, steps):
    assert_agrees(kiln, model, x, folder)
    path = folder / "model.onnx"
    report = kiln.json(
        "time", path, "--device", "cpu", "--threads", 1, "--runs", 1, "--no-ceilings"
    )
    assert len(report["per_layer_info"]) <= steps
    listed = {layer for step in report["per_layer_info"] for layer in step["layers"]}
    assert listed >= {item.output[0] for item in model.graph.node if item.op_type != "Transpose"}


def test_layer_norm_is_recognised(kiln, tmp_path):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "square"),
        node("ReduceMean", "square", "variance", axes=[-1]),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred deviation", "plain"),
        node("Mul", "gamma plain", "scaled"),
        node("Add", "scaled beta", "y"),
    ]
    model = make_model(nodes, [2, 5, 9], two=2.0, epsilon=0.1, gamma=seeded(9), beta=seeded(1, 9))
    assert_agrees_in_steps(kiln, model, seeded(2, 5, 9), tmp_path, steps=1)


@pytest.mark.parametrize(("floor", "steps"), [(0.0, 1), (0.4, 14)])
def test_the_layer_norm_of_keras_is_recognised(kiln, tmp_path, floor, steps):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[1]),
        node("Sub", "x mean", "centred"),
        node("Mul", "centred centred", "square"),
        node("ReduceMean", "square", "spread", axes=[1]),
        node("ReduceMean", "centred", "drift", axes=[1]),
        node("Mul", "drift drift", "excess"),
        node("Sub", "spread excess", "rest"),
        node("Max", "rest floor", "variance"),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Reciprocal", "deviation", "inverse"),
        node("Mul", "inverse gamma", "factor"),
        node("Mul", "centred factor", "scaled"),
        node("Add", "scaled gamma", "y"),
    ]
    model = make_model(nodes, [2, 9, 5], floor=floor, epsilon=0.1, gamma=seeded(9, 1))
    assert_agrees_in_steps(kiln, model, seeded(2, 9, 5), tmp_path, steps)


def test_channels_last_layers_fuse_like_convolutions(kiln, tmp_path):
    nodes = [
        node("Pad", "x pads", "padded"),
        node("Conv", "padded filters", "mixed"),
        node("Transpose", "mixed", "last", perm=[0, 2, 3, 1]),
        node("MatMul", "last weights", "product"),
        node("Add", "bias product", "sum"),
        node("Sigmoid", "sum", "gate"),
        node("Mul", "sum gate", "swish"),
        node("Transpose", "swish", "first", perm=[0, 3, 1, 2]),
        node("Add", "first mixed", "joined"),
        node("GlobalAveragePool", "joined", "y"),
    ]
    constants = {"filters": seeded(16, 3, 3, 3), "weights": seeded(16, 16), "bias": seeded(16)}
    model = make_model(nodes, [1, 3, 6, 5], pads=[0, 0, 1, 1] * 2, **constants)
    assert_agrees_in_steps(kiln, model, seeded(1, 3, 6, 5), tmp_path, steps=3)


def test_attention_is_two_products_and_a_softmax(kiln, tmp_path):
    model = make_model(
        [node("Attention", "x x x mask", "y")], [1, 2, 5, 16], 23, mask=np.ones((5, 5), bool)
    )
    assert_agrees_in_steps(kiln, model, seeded(1, 2, 5, 16), tmp_path, steps=3)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions_of_volumes(kiln, tmp_path, operator):
    window = {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [1, 0, 1, 2, 1, 0]}
    x, weights = seeded(2, 3, 6, 4, 5), seeded(3, 3, 3, 2, 2)
    model = make_model([node(operator, "x w b", "y", **window)], x.shape, w=weights, b=seeded(3))
    assert_agrees(kiln, model, x, tmp_path)


@pytest.mark.parametrize(
    "equation",
    [
        "abc,dbc->bda",
        "abc,dec->ae",
        "abc, dbc -> ",
        "abc,dbc->cadb",
        "a...,d...->...ad",
        "Z..., a...",
    ],
)
def test_einsum(kiln, tmp_path, equation):
    model = make_model(
        [node("Einsum", "x w", "y", equation=equation)], [2, 3, 4], w=seeded(5, 3, 4)
    )
    assert_agrees(kiln, model, seeded(2, 3, 4), tmp_path)


def choice(condition, output, then_node, else_node):
    def branch(only):
        result = helper.make_tensor_value_info(only.output[0], TensorProto.FLOAT, None)
        return helper.make_graph([only], "branch", [], [result])

    return node(
        "If", condition, output, then_branch=branch(then_node), else_branch=branch(else_node)
    )


def test_a_branch_is_chosen_by_the_shape(kiln, tmp_path):
    nodes = [
        node("Size", "x", "size"),
        node("Less", "size four", "small"),
        choice("small", "first", node("Neg", "x", "local"), node("Abs", "x", "local")),
        choice("small", "y", node("Exp", "first", "local"), node("Sin", "first", "local")),
    ]
    for length in (3, 5):
        assert_agrees(kiln, make_model(nodes, ["n"], four=4), seeded(length), tmp_path)


def test_nodes_may_come_in_any_order(kiln, tmp_path):
    nodes = [node("Add", "a b", "y"), node("Exp", "b", "a"), node("Neg", "x", "b")]
    x = seeded(3)
    assert np.allclose(run(kiln, save(make_model(nodes, [3]), tmp_path), x), np.exp(-x) - x)


def call(name, inputs, output, **attributes):
    return node(name, inputs, output, domain="own", **attributes)


def with_functions(model, **bodies):
    """Each goes from "x" and "limit" to "y", and has an attribute "slope", by default 0.5."""
    model.opset_import.append(helper.make_opsetid("own", 1))
    slope = [helper.make_attribute("slope", 0.5)]
    for name, nodes in bodies.items():
        model.functions.append(
            helper.make_function(
                "own", name, ["x", "limit"], ["y"], nodes, model.opset_import, [], slope
            )
        )
    return model


def given(inner, name):
    """Makes a node's attribute the call's slope."""
    inner.attribute.add(name=name, type=onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    return inner


def test_functions_are_written_out(kiln, tmp_path):
    leak = [
        node("Constant", "", "yes", value=numpy_helper.from_array(np.array(True))),
        choice("yes", "a", given(node("LeakyRelu", "x", "b"), "alpha"), node("Abs", "x", "b")),
        helper.make_node("Clip", ["a", "", "limit"], ["y"]),
    ]
    twice = [given(call("Leak", "x limit", "a"), "slope"), call("Leak", "a", "y")]
    nodes = [call("Twice", "x top", "a", slope=0.1), call("Twice", "a", "y")]
    path = save(with_functions(make_model(nodes, [9], top=0.25), Leak=leak, Twice=twice), tmp_path)
    x = seeded(9)
    assert np.allclose(run(kiln, path, x), np.where(x < 0, x * 0.1 / 8, np.minimum(x, 0.25)))
    assert "y/y/y" in [layer["name"] for layer in kiln.json("inspect", path)["layers"]]


def test_functions_are_limited(kiln, tmp_path):
    def refusal(**bodies):
        model = with_functions(make_model([call("F0", "x", "y")], [1]), **bodies)
        return kiln("inspect", save(model, tmp_path), status=2).stderr

    assert "limit of 32 functions" in refusal(F0=[call("F0", "x", "y")])
    assert "Hardmax (node 'y/y')" in refusal(F0=[node("Hardmax", "x", "y")])


# A few calls repeat each of these: as calls alone, as many tensors, or as a branch's many names.
REPEATED = {
    "calls": (30, [node("Relu", "x", "y")]),
    "sum": (9, [node("Sum", "x " * 1500, "y")]),
    "volume": (14, [node("Conv", "x limit", "y", pads=[32, 0, 0, 31, 0, 0])]),
    "branch": (
        10,
        [
            node("Constant", "", "yes", value_int=1),
            choice("yes", "z", node("Concat", "x " * 15000, "b", axis=0), node("Abs", "x", "b")),
            node("Relu", "x", "y"),
        ],
    ),
}


@pytest.mark.parametrize("name", REPEATED)
def test_calls_that_multiply_are_refused_cheaply(kiln, tmp_path, name):
    depth, innermost = REPEATED[name]
    bodies = {f"F{depth}": innermost}
    for i in range(depth):
        bodies[f"F{i}"] = [call(f"F{i + 1}", "x limit", "a"), call(f"F{i + 1}", "a limit", "y")]
    model = make_model([call("F0", "x w", "y")], [1, 1, 2, 1, 1], w=np.ones((1, 1, 64, 1, 1)))
    path = save(with_functions(model, **bodies), tmp_path)
    assert "limit of 64 MB" in kiln("inspect", path, status=2, preexec_fn=restrict).stderr


def test_nodes_in_functions_count_as_layers(kiln, tmp_path):
    relu = node("Relu", "x", "a")
    model = make_model([relu] * 99_000 + [call("F", "x", "y")], [1])
    path = save(with_functions(model, F=[relu] * 1000), tmp_path)
    assert "limit of 100000 nodes" in kiln("inspect", path, status=2).stderr


@pytest.mark.parametrize("corner", [1e9, np.inf, np.nan])
def test_a_huge_box_costs_no_more_than_the_picture(kiln, tmp_path, corner):
    nodes = [
        node("ConstantOfShape", "dims", "picture"),
        node("RoiAlign", "picture box image", "y", output_height=300, output_width=300),
    ]
    model = make_model(nodes, [1], dims=[1, 1, 500, 500], box=[[0, 0, corner, corner]], image=[0])
    kiln("inspect", save(model, tmp_path), preexec_fn=restrict)


def test_a_place_outside_the_picture_reads_nothing(kiln, tmp_path):
    grid = [[[[9.0, 9], [-9, -9], [np.nan, 0]]]]
    model = make_model([node("GridSample", "x grid", "y")], [1, 1, 2, 2], grid=grid)
    y = run(kiln, save(model, tmp_path), np.full((1, 1, 2, 2), np.nan, np.float32))
    assert np.array_equal(y, np.zeros((1, 1, 1, 3)))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"w": (1, 1, 5, 2), "offsets": (1, 20, 0, 2)}, "its kernel does not fit"),
        ({"w": (0, 1, 2, 2)}, "its kernel does not fit"),
        ({"offsets": (1, 8, 2, 3)}, "offsets of shape 1x8x2x3"),
        ({"mask": (1, 3, 2, 4)}, "a mask of shape 1x3x2x4"),
    ],
)
def test_the_parts_of_a_deformable_convolution_must_fit(kiln, tmp_path, shapes, cause):
    shapes = {"w": (1, 1, 2, 2), "offsets": (1, 8, 3, 2), "mask": (1, 4, 3, 2)} | shapes
    nodes = [helper.make_node("DeformConv", ["x", "w", "offsets", "", "mask"], ["y"])]
    model = make_model(nodes, [1, 1, 4, 3], 19, **{k: np.ones(v) for k, v in shapes.items()})
    assert cause in kiln("inspect", save(model, tmp_path), status=2).stderr


def test_branches_nest_only_so_deep(kiln, tmp_path):
    inner = node("Relu", "x", "y")
    for _ in range(9):
        inner = choice("yes", "y", inner, node("Relu", "x", "y"))
    path = save(make_model([inner], [1], yes=True), tmp_path)
    assert "nested past the limit of 8" in kiln("inspect", path, status=2).stderr


@pytest.mark.parametrize("indices", [[[0, 1], [2, 3]], [-1, -3], [-1, 0, 1], [2, 2], -2])
def test_gathers_by_constants(kiln, tmp_path, indices):
    model = make_model([node("Gather", "x at", "y", axis=1)], [2, 4, 3], at=indices)
    assert_agrees(kiln, model, seeded(2, 4, 3), tmp_path)


def test_a_gather_may_leave_out_part_of_the_batch(kiln, tmp_path):
    model = make_model([node("GatherElements", "x at", "y", axis=1)], [3, 2], at=[[1], [0]])
    x = seeded(3, 2)
    assert np.array_equal(run(kiln, save(model, tmp_path), x), [[x[0, 1]], [x[1, 0]]])


def test_softmax_follows_its_opset(kiln, tmp_path):
    x = seeded(2, 3, 4)
    for opset, axes in [(11, (1, 2)), (13, 1)]:
        path = save(make_model([node("Softmax", "x", "y", axis=1)], x.shape, opset), tmp_path)
        assert np.allclose(run(kiln, path, x), np.exp(x) / np.exp(x).sum(axes, keepdims=True))


def test_settings_of_early_opsets_are_attributes(kiln, tmp_path):
    nodes = [
        node("Slice", "x", "cut", starts=[1], ends=[99], axes=[3]),
        node("Pad", "cut", "padded", pads=[0, 0, 0, 1, 0, 0, 0, 0], value=9.0),
        node("Clip", "padded", "clipped", max=0.5),
        node("Upsample", "clipped", "large", scales=[1.0, 1.0, 2.0, 1.0]),
        node("Squeeze", "large", "y", axes=[0]),
    ]
    x = seeded(1, 2, 2, 3)
    expected = np.minimum(x, 0.5).repeat(2, axis=2)[0]
    expected[..., 0] = 0.5
    assert np.array_equal(run(kiln, save(make_model(nodes, x.shape, 7), tmp_path), x), expected)


def test_batch_norm_may_be_marked_as_not_spatial(kiln, tmp_path):
    x = seeded(2, 3, 4)
    nodes = [node("BatchNormalization", "x v v v one", "y", spatial=0, epsilon=0.0)]
    for v in (seeded(3), seeded(3, 4)):  # MXNet writes the first
        path = save(make_model(nodes, x.shape, 7, v=v, one=np.ones_like(v)), tmp_path)
        each = v.reshape(3, -1)
        assert np.allclose(run(kiln, path, x), (x - each) * each + each, atol=1e-6)


def test_whole_powers_of_integers_are_exact(kiln, tmp_path):
    nodes = [
        node("Cast", "x", "base", to=TensorProto.INT64),
        node("Pow", "base three", "y"),
    ]
    path = save(make_model(nodes, [1], three=3.0), tmp_path)
    assert run(kiln, path, np.float32([1001])) == 1001**3


def test_the_extremes_of_no_integers_are_those_of_the_type(kiln, tmp_path):
    nodes = [node("ReduceMax", "none", "y", keepdims=0)]
    path = save(make_model(nodes, [1], none=np.zeros(0, np.int32)), tmp_path)
    assert run(kiln, path, seeded(1)) == -(2**31)


@pytest.mark.parametrize("operator", ["Max", "Min"])
def test_the_larger_or_smaller_of_nan_is_nan(kiln, tmp_path, operator):
    model = make_model([node(operator, "x other", "y")], [3], other=[0, np.nan, 1])
    y = run(kiln, save(model, tmp_path), np.float32([np.nan, 0, 1]))
    assert np.array_equal(y, [np.nan, np.nan, 1], equal_nan=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_best_index_passes_infinities_and_stops_at_nan(kiln, tmp_path, axis):
    x = np.float32([[-np.inf, -np.inf, -np.inf], [np.inf, np.nan, -np.nan], [-0.0, 0, -1]])
    model = make_model([node("ArgMax", "x", "y", axis=axis, keepdims=0)], x.shape)
    assert np.array_equal(run(kiln, save(model, tmp_path), x), x.argmax(axis))


@pytest.mark.parametrize("operator", ["Mul", "Div"])
def test_arithmetic_before_a_rounding_keeps_its_last_bit(kiln, tmp_path, operator):
    nodes = [node("Sub", "x three", "a"), node(operator, "a by", "b"), node("Floor", "b", "y")]
    x = np.tile(np.arange(200, dtype=np.float32), (1, 99, 1, 1))
    by = np.arange(1, 100).reshape(-1, 1, 1) / (100 if operator == "Mul" else 1)
    model = make_model(nodes, x.shape, three=3.0, by=by)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert np.array_equal(run(kiln, save(model, tmp_path), x), expected)


def test_auto_pad_may_be_left_blank(kiln, tmp_path):
    model = make_model([node("MaxPool", "x", "y", kernel_shape=[2], auto_pad="")], [1, 1, 2])
    assert run(kiln, save(model, tmp_path), np.float32([[[1, 2]]])) == 2


def test_the_opset_is_the_highest_or_follows_from_the_ir_version(kiln, tmp_path):
    model = make_model([node("Softmax", "x", "y")], [1, 2, 4], opset=13)
    model.opset_import.append(helper.make_opsetid("ai.onnx", 6))
    assert np.allclose(run(kiln, save(model, tmp_path), np.zeros((1, 2, 4), "f")), 1 / 4)
    model.ClearField("opset_import")
    model.ir_version = 2
    assert "uses opset 1," in kiln("inspect", save(model, tmp_path), status=2).stderr


def test_symbolic_dimensions_come_from_options_or_the_array(kiln, tmp_path):
    nodes = [
        node("Shape", "x", "leading", end=1),
        node("Concat", "leading rest", "flat", axis=0),
        node("Reshape", "x flat", "y"),
    ]
    path = save(make_model(nodes, ["batch", 3, "side", 2], rest=[-1]), tmp_path)
    assert "<batch>x3x<side>x2; pass --shape x=" in kiln("inspect", path, status=2).stderr
    assert kiln.json("inspect", path, "--shape", "2x3x5x2")["outputs"][0]["shape"] == [2, 30]
    assert run(kiln, path, seeded(4, 3, 1, 2)).shape == (4, 6)
    assert "conflicts" in kiln("inspect", path, "--shape", "2x4x5x2", status=2).stderr


def test_only_a_symbolic_batch_can_be_chosen(kiln, tmp_path):
    path = save(make_model([node("Relu", "x", "y")], ["n", 3]), tmp_path)
    assert kiln.json("inspect", path)["outputs"][0]["shape"] == [1, 3]
    assert kiln.json("inspect", path, "--batch", 4)["outputs"][0]["shape"] == [4, 3]
    path = save(make_model([node("Relu", "x", "y")], [2, 3]), tmp_path)
    assert kiln.json("inspect", path)["outputs"][0]["shape"] == [2, 3]
    assert "a batch of 4" in kiln("inspect", path, "--batch", 4, status=2).stderr


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4", "i8", "?"])
def test_values_may_be_in_typed_fields(kiln, tmp_path, dtype):
    values = np.array([0, 1, -3, 200]).astype(dtype)
    model = make_model([node("Cast", "stored", "y", to=TensorProto.FLOAT)], [1])
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("stored", kind, [4], values))
    model.graph.input.append(helper.make_tensor_value_info("stored", kind, [4]))
    assert np.array_equal(run(kiln, save(model, tmp_path), seeded(1)), values)


def test_repeated_fields_may_be_packed_or_not(kiln, tmp_path):
    floats = b"".join(b"\x25" + np.float32(value).tobytes() for value in (1, 2))  # field 4, twice
    stored = field(5, field(1, bytes([1, 2])) + field(2, 1) + floats + field(8, "c"))
    path = tmp_path / "model.onnx"
    path.write_bytes(onnx_files.model(stored + onnx_files.node("Add", ["x", "c"], "y"), [1]))
    assert np.array_equal(run(kiln, path, np.float32([10])), [[11, 12]])


def test_external_data_stays_in_the_folder(kiln, tmp_path):
    folder = tmp_path / "inner"
    folder.mkdir()
    x, weights = seeded(1, 4), seeded(4, 3).astype(np.float16)
    model = make_model([node("MatMul", "x weights", "y")], x.shape, weights=weights)
    path = save(model, folder, save_as_external_data=True, location="data", size_threshold=0)
    assert np.allclose(run(kiln, path, x), x @ weights, atol=1e-6)
    model.graph.initializer[0].external_data[-1].value = "0"  # a length that is not stated
    path.write_bytes(model.SerializeToString())
    assert np.allclose(run(kiln, path, x), x @ weights, atol=1e-6)
    (tmp_path / "data").write_bytes((folder / "data").read_bytes())
    (folder / "data").write_bytes(b"short")
    assert "data is truncated" in kiln("inspect", path, status=2).stderr
    model.graph.initializer[0].external_data[0].value = "../data"
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in kiln("inspect", path, status=2).stderr


def test_one_message_lists_all_that_is_unsupported(kiln, tmp_path):
    nodes = [
        node("Hardmax", "x", "a"),
        node("Hardmax", "a", "b"),
        node("Relu", "b", "c", colour=1),
        node("Gelu", "c", "d", domain="com.example"),
        node("Gelu", "d", "y", approximate="roughly"),
        choice("y", "z", node("Neg", "x", "e"), node("Abs", "x", "e")),
    ]
    message = kiln("inspect", save(make_model(nodes, [1]), tmp_path), status=2).stderr
    assert (
        "Hardmax (node 'a'); Relu with attribute colour (node 'c'); com.example.Gelu (node 'd'); "
        "Gelu with approximate=roughly (node 'y'); If with input 1 computed at run time (node 'z')"
    ) in message


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Relu", "ghost", "y")], "node 'y' (Relu): 'ghost' is no input"),
        ([node("Relu", "x", "y"), node("Relu", "x", "y")], "defined twice"),
        ([node("Relu", "x x", "y")], "cannot take 2 inputs"),
        ([node("Softmax", "x", "y", axis=1.5)], "axis has the wrong type"),
        ([node("Softmax", "x", "y", axis=7)], "no axis 7"),
        ([node("ArgMax", "x", "s"), node("Reshape", "x s", "y")], "'s' must be a constant"),
        ([node("Range", "one huge one", "y")], "limit"),
        ([node("Relu", "x", "z")], "output 'y'"),
        ([node("Relu", "z", "y"), node("Relu", "y", "z")], "depends on itself"),
        ([node("Conv", "x x", "y")], "Conv with input 2 computed at run time"),
        ([node("Gather", "x huge", "y")], "index 1073741824 is outside axis 0"),
        ([node("Relu", "x", "z y")], "optional output of node 'z' (Relu)"),
        ([node("Einsum", "x", "y", equation="aa->a")], "equation 'aa->a'"),
    ],
)
def test_bad_graphs_are_named(kiln, tmp_path, nodes, words):
    path = save(make_model(nodes, [2, 3], one=1, huge=1 << 30), tmp_path)
    message = kiln("inspect", path, status=2).stderr
    assert str(path) in message
    assert words in message


def test_every_truncation_is_refused(kiln, tmp_path):
    whole = make_model([node("Add", "x one", "y")], [2], one=1.0).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "cut.onnx" in kiln("inspect", tmp_path / "cut.onnx", status=2).stderr
