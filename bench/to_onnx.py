"""Write a Darknet or Caffe topology as ONNX with seeded weights, for timing CPU peers.

python to_onnx.py MODEL OUT.onnx [BATCH]
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from topology import Net, Node, read

Floats = NDArray[np.float32]
ACTS = {"relu": "Relu", "leaky": "LeakyRelu", "mish": "Mish", "logistic": "Sigmoid"}
PLAIN_OPS: dict[str, tuple[str, dict[str, int]]] = {
    "add": ("Add", {}),
    "mul": ("Mul", {}),
    "concat": ("Concat", {"axis": 1}),
    "mean": ("GlobalAveragePool", {}),
    "lrn": ("LRN", {"size": 5}),
    "softmax": ("Softmax", {"axis": 1}),
}


def seeded_weights(net: Net) -> Iterator[tuple[Floats, Floats]]:
    """The weights and bias of each convolution and fully connected layer, in order."""
    rng = np.random.default_rng(42)
    for node in net.nodes:
        if node.op in ("conv", "fc"):
            shape = net.weight_shape(node)
            weights = rng.standard_normal(shape, np.float32)
            weights /= math.sqrt(math.prod(shape[1:]))
            yield weights, rng.standard_normal(shape[0], np.float32) / np.float32(10)


def pool_end_pads(net: Net, node: Node) -> list[int]:
    """The padding below and to the right that gives a pool its recorded size."""
    a, sizes = node.attrs, net.nodes[node.inputs[0]].shape[1:]
    return [
        max(0, (out - 1) * a["stride"] + a["k"] - size - a["pad"])
        for out, size in zip(node.shape[1:], sizes, strict=True)
    ]


def to_onnx(net: Net, batch: int) -> onnx.ModelProto:
    weights = seeded_weights(net)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(values: Any, dtype: Any = np.float32) -> str:
        constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(constants)}"))
        return str(constants[-1].name)

    def op(kind: str, *inputs: str, **attrs: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attrs))
        return str(nodes[-1].output[0])

    names = ["input"]
    for n in net.nodes[1:]:
        xs, a = [names[i] for i in n.inputs], n.attrs
        _, h, w = net.nodes[n.inputs[0]].shape
        if n.op in ("conv", "fc"):
            params = [constant(values) for values in next(weights)]
        if n.op == "conv":
            y = op(
                "Conv",
                xs[0],
                *params,
                strides=[a["stride"]] * 2,
                pads=[a["pad"]] * 4,
                group=a["groups"],
                kernel_shape=[a["k"]] * 2,
            )
        elif n.op == "fc":
            y = op("Gemm", op("Flatten", xs[0]), *params, transB=1)
        elif n.op == "maxpool":
            y = op(
                "MaxPool",
                xs[0],
                kernel_shape=[a["k"]] * 2,
                strides=[a["stride"]] * 2,
                pads=[a["pad"], a["pad"], *pool_end_pads(net, n)],
            )
        elif n.op == "slice":
            bounds = (a["start"], a["start"] + n.shape[0], 1)
            y = op("Slice", xs[0], *(constant([b], np.int64) for b in bounds))
        elif n.op == "upsample":
            y = op(
                "Resize",
                xs[0],
                "",
                constant([1, 1, n.shape[1] / h, n.shape[2] / w]),
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
        elif n.op not in PLAIN_OPS:
            raise ValueError(f"the peers' models cannot have a layer of kind {n.op}")
        else:
            kind, attrs = PLAIN_OPS[n.op]
            y = op(kind, *xs, **attrs)
        if n.act == "swish":
            op("Mul", y, op("Sigmoid", y))
        elif n.act != "linear":
            op(ACTS[n.act], y, **({"alpha": 0.1} if n.act == "leaky" else {}))
        nodes[-1].output[0] = f"n{len(names)}"
        names.append(nodes[-1].output[0])

    def value(name: str, shape: Any = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        nodes,
        "net",
        [value("input", [batch, *net.nodes[0].shape])],
        [value(names[i]) for i in net.outputs()],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


if __name__ == "__main__":
    onnx.save(to_onnx(read(Path(sys.argv[1])), int((sys.argv[3:] or ["1"])[0])), sys.argv[2])
