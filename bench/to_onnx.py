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


class Writer:
    """Gathers a graph's nodes and constants."""

    def __init__(self, net: Net) -> None:
        self.net = net
        self.weights = seeded_weights(net)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind: str, *inputs: str, **attrs: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attrs))
        return name

    def parameters(self) -> list[str]:
        return [self.constant(values) for values in next(self.weights)]

    def layer(self, node: Node, inputs: list[str]) -> str:
        """Without its activation."""
        x, a = inputs[0], node.attrs
        if node.op in ("conv", "maxpool"):
            window = {"kernel_shape": [a["k"]] * 2, "strides": [a["stride"]] * 2}
            pads = [a["pad"]] * 2
            if node.op == "maxpool":
                return self.op("MaxPool", x, pads=pads + pool_end_pads(self.net, node), **window)
            return self.op(
                "Conv", x, *self.parameters(), pads=pads * 2, group=a["groups"], **window
            )
        if node.op == "fc":
            return self.op("Gemm", self.op("Flatten", x), *self.parameters(), transB=1)
        if node.op == "slice":
            bounds = (a["start"], a["start"] + node.shape[0], 1)
            return self.op("Slice", x, *(self.constant([b], np.int64) for b in bounds))
        if node.op == "upsample":
            _, height, width = self.net.nodes[node.inputs[0]].shape
            scales = self.constant([1, 1, node.shape[1] / height, node.shape[2] / width])
            modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return self.op("Resize", x, "", scales, **modes)
        if node.op not in PLAIN_OPS:
            raise ValueError(f"the peers' models cannot have a layer of kind {node.op}")
        kind, attrs = PLAIN_OPS[node.op]
        return self.op(kind, *inputs, **attrs)

    def activation(self, kind: str, x: str) -> None:
        if kind == "swish":
            self.op("Mul", x, self.op("Sigmoid", x))
        elif kind != "linear":
            self.op(ACTS[kind], x, **({"alpha": 0.1} if kind == "leaky" else {}))


def to_onnx(net: Net, batch: int) -> onnx.ModelProto:
    writer = Writer(net)
    names = ["input"]
    for node in net.nodes[1:]:
        writer.activation(node.act, writer.layer(node, [names[i] for i in node.inputs]))
        names.append(f"n{len(names)}")
        writer.nodes[-1].output[0] = names[-1]

    def value(name: str, shape: Any = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        writer.nodes,
        "net",
        [value("input", [batch, *net.nodes[0].shape])],
        [value(names[i]) for i in net.outputs()],
        writer.constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


if __name__ == "__main__":
    onnx.save(to_onnx(read(Path(sys.argv[1])), int((sys.argv[3:] or ["1"])[0])), sys.argv[2])
