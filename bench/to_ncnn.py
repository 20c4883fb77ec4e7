"""Write a topology as an ncnn model, with the same weights and tensor names as to_onnx.py."""

import math
from collections import Counter
from pathlib import Path

from to_onnx import pool_end_pads, seeded_weights
from topology import Net, Node

FUSED_ACTS = {
    "linear": "",
    "relu": "9=1",
    "leaky": "9=2 -23310=1,0.1",
    "logistic": "9=4",
    "mish": "9=5",
}
LAYER_ACTS = {
    "relu": ("ReLU", ""),
    "leaky": ("ReLU", "0=0.1"),
    "logistic": ("Sigmoid", ""),
    "mish": ("Mish", ""),
    "swish": ("Swish", ""),
}
PLAIN_OPS = {
    "add": ("BinaryOp", "0=0"),
    "mul": ("BinaryOp", "0=2"),
    "concat": ("Concat", "0=0"),
    "mean": ("Pooling", "0=1 4=1"),
    "lrn": ("LRN", "0=0 1=5 2=0.0001 3=0.75"),
    "softmax": ("Softmax", "0=0 1=1"),
}


def describe(net: Net, node: Node) -> tuple[str, str]:
    """A node's layer type and numbered parameters."""
    a, channels = node.attrs, node.shape[0]
    if node.op in ("conv", "fc"):
        count, act = math.prod(net.weight_shape(node)), FUSED_ACTS.get(node.act, "")
        is_on_vector = net.nodes[node.inputs[0]].shape[1:] == (1, 1) and a.get("k", 1) == 1
        if node.op == "fc" or is_on_vector:
            return "InnerProduct", f"0={channels} 1=1 2={count} {act}"
        common = f"0={channels} 1={a['k']} 3={a['stride']} 4={a['pad']} 5=1 6={count} {act}"
        if a["groups"] > 1:
            return "ConvolutionDepthWise", f"{common} 7={a['groups']}"
        return "Convolution", common
    if node.op == "maxpool":
        bottom, right = pool_end_pads(net, node)
        pads = f"3={a['pad']} 13={a['pad']} 14={right} 15={bottom}"
        return "Pooling", f"0=0 1={a['k']} 2={a['stride']} 5=1 {pads}"
    if node.op == "slice":
        return "Crop", f"-23309=1,{a['start']} -23310=1,{a['start'] + channels} -23311=1,0"
    if node.op == "upsample":
        factor = node.shape[1] / net.nodes[node.inputs[0]].shape[1]
        return "Interp", f"0=1 1={factor} 2={factor}"
    return PLAIN_OPS[node.op]


def write_ncnn(net: Net, param_path: Path, bin_path: Path) -> None:
    lines: list[str] = []
    blobs: list[str] = []
    readers = Counter(x for node in net.nodes for x in node.inputs)
    unread: dict[int, list[str]] = {}  # each blob has one reader, so a Split makes copies

    def layer(kind: str, params: str, inputs: list[str], outputs: list[str]) -> None:
        names = " ".join(inputs + outputs)
        lines.append(f"{kind} l{len(lines)} {len(inputs)} {len(outputs)} {names} {params}")
        blobs.extend(outputs)

    for index, node in enumerate(net.nodes):
        name, inputs = f"n{index}" if index else "input", [unread[x].pop() for x in node.inputs]
        if node.op == "input":
            layer("Input", "0={2} 1={1} 2={0}".format(*node.shape), [], [name])
        elif node.act == "linear" or (node.op in ("conv", "fc") and node.act in FUSED_ACTS):
            layer(*describe(net, node), inputs, [name])
        else:
            layer(*describe(net, node), inputs, [f"{name}_raw"])
            layer(*LAYER_ACTS[node.act], [f"{name}_raw"], [name])
        unread[index] = [name]
        if readers[index] > 1:
            unread[index] = [f"{name}_{i}" for i in range(readers[index])]
            layer("Split", "", [name], unread[index])

    param_path.write_text("\n".join(["7767517", f"{len(lines)} {len(blobs)}", *lines, ""]))
    with bin_path.open("wb") as file:
        for weights, bias in seeded_weights(net):
            file.write(bytes(4))  # the tag for float32
            weights.tofile(file)
            bias.tofile(file)
