"""ONNX files as users bring them: old opsets, symbolic shapes, external data and faults."""

import numpy as np
import pytest

from harness import TOLERANCE, disagreement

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
    "equation", ["abc,dbc->bda", "abc,dec->ae", "abc, dbc -> ", "abc,dbc->cadb"]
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


def test_external_data_stays_in_the_folder(kiln, tmp_path):
    folder = tmp_path / "inner"
    folder.mkdir()
    x, weights = seeded(1, 4), seeded(4, 3).astype(np.float16)
    model = make_model([node("MatMul", "x weights", "y")], x.shape, weights=weights)
    path = save(model, folder, save_as_external_data=True, location="data", size_threshold=0)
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
