"""Shows that cost is linear: processor time and peak memory at one size, and at ten times that.

    python3 bench/scaling.py [--match TEXT]

Models are built (imported, optimised, planned and packed) in three formats and three shapes: a
chain of convolutions, residual blocks, and branches that all read the input and meet in one
concatenation. Pictures are 8x8. It needs the `onnx` and `pillow` packages, and GNU time.
"""

import argparse
import json
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
CHANNELS, SIDE = 4, 4


class Layer(NamedTuple):
    kind: str  # conv, relu, add or concat
    sources: list[int]  # earlier layers; -1 is the input


def chain(count: int) -> list[Layer]:
    return [Layer("relu" if i % 2 else "conv", [i - 1]) for i in range(count)]


def residual(count: int) -> list[Layer]:
    return [
        Layer("add", [i - 1, i - 3]) if i and i % 3 == 0 else Layer("conv", [i - 1])
        for i in range(count)
    ]


def branches(count: int) -> list[Layer]:
    layers = [Layer("conv", [-1])]
    layers += [Layer("conv", [0]) if i % 2 else Layer("relu", [i - 1]) for i in range(1, count - 1)]
    return [*layers, Layer("concat", list(range(2, count - 1, 2)))]


def write_darknet(layers: list[Layer], folder: Path) -> Path:
    """A layer that does not read the one before it needs a route, which is a layer too."""
    sections = [f"[net] width={SIDE} height={SIDE} channels={CHANNELS}"]
    places = {-1: -1}
    for i, (kind, sources) in enumerate(layers):
        if kind != "concat" and sources[0] != i - 1:
            sections.append(f"[route] layers={places[sources[0]]}")
        listed = ",".join(str(places[source]) for source in sources)
        sections.append(
            {
                "conv": f"[conv] filters={CHANNELS} batch_normalize=1 activation=linear",
                "relu": "[activation] activation=relu",
                "add": f"[shortcut] from={places[sources[-1]]}",
                "concat": f"[route] layers={listed}",
            }[kind]
        )
        places[i] = len(sections) - 2
    (folder / "net.cfg").write_text("\n".join(sections).replace(" ", "\n"))
    return folder / "net.cfg"


def write_caffe(layers: list[Layer], folder: Path) -> Path:
    types = {
        "conv": f'"Convolution" convolution_param {{ num_output: {CHANNELS} kernel_size: 1 }}',
        "relu": '"ReLU"',
        "add": '"Eltwise"',
        "concat": '"Concat"',
    }
    lines = [f'input: "-1" input_shape {{ dim: [1, {CHANNELS}, {SIDE}, {SIDE}] }}']
    for i, (kind, sources) in enumerate(layers):
        bottoms = " ".join(f'bottom: "{source}"' for source in sources)
        lines.append(f'layer {{ name: "{i}" type: {types[kind]} {bottoms} top: "{i}" }}')
    (folder / "net.prototxt").write_text("\n".join(lines))
    return folder / "net.prototxt"


def write_onnx(layers: list[Layer], folder: Path) -> Path:
    filters = np.eye(CHANNELS, dtype=np.float32)[..., None, None]
    nodes, weights = [], []
    for i, (kind, sources) in enumerate(layers):
        inputs = [str(source) for source in sources]
        if kind == "conv":
            inputs.append(f"w{i}")
            weights.append(numpy_helper.from_array(filters, f"w{i}"))
        nodes.append(helper.make_node(kind.title(), inputs, [str(i)]))
        if kind == "concat":
            nodes[-1].attribute.append(helper.make_attribute("axis", 1))
    x = helper.make_tensor_value_info("-1", onnx.TensorProto.FLOAT, [1, CHANNELS, SIDE, SIDE])
    y = helper.make_tensor_value_info(str(len(layers) - 1), onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "net", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), folder / "net.onnx"
    )
    return folder / "net.onnx"


def write_pictures(count: int, folder: Path) -> list[object]:
    """Pictures with COCO's annotations, and a detector that needs no weights."""
    (folder / "in").mkdir()
    for i in range(count):
        if i % 10000 == 0:  # a file can have only so many links
            original = folder / f"{i}.png"
            Image.new("RGB", (8, 8), (90, 120, 200)).save(original)
        (folder / "in" / f"{i}.png").hardlink_to(original)
    truth = {
        "images": [{"id": i, "file_name": f"{i}.png"} for i in range(count)],
        "categories": [{"id": 1, "name": "0"}],
        "annotations": [
            {"image_id": i, "category_id": 1, "bbox": [1, 1, 5, 5]} for i in range(count)
        ],
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    sections = "[net] width=8 height=8 channels=3 [avgpool] [route] layers=0,0"
    sections += " [yolo] classes=1 anchors=3,3"
    (folder / "net.cfg").write_text(sections.replace(" ", "\n"))
    return [folder / "net.cfg"]


# Writes the files for a count into a folder, and gives kiln's arguments.
Job = Callable[[int, Path], list[object]]


def model_job(
    write: Callable[[list[Layer], Path], Path], shape: Callable[[int], list[Layer]]
) -> Job:
    return lambda count, folder: ["build", write(shape(count), folder), "-o", "net.kiln"]


def picture_job(command: str, *options: str) -> Job:
    return lambda count, folder: [command, *write_pictures(count, folder), *options]


def jobs() -> Iterator[tuple[str, int, Job]]:
    for name, write in (("Darknet", write_darknet), ("Caffe", write_caffe), ("ONNX", write_onnx)):
        for shape in (chain, residual, branches):
            yield f"{name}, {shape.__name__}", 1000, model_job(write, shape)
    yield "detect", 10000, picture_job("detect", "in", "--json", "a.json", "--coco", "b.json")
    yield "eval", 10000, picture_job("eval", "--images", "in", "--truth", "truth.json")


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: Path, device: str, job: Job, count: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory starts from its parent's, so a small parent goes between.
        command = ["time", "-o", "cost", "-f", "%M", program, *job(count, folder)]
        command += ["--device", device, "--threads", 1, "--no-tune"]
        start = children_seconds()
        subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
        seconds, kilobytes = children_seconds() - start, int((folder / "cost").read_text())
    return f"{count:,}: {seconds * 1000:.0f} ms, {kilobytes / 1000:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "kiln")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--match", default="", help="keep the rows whose names hold this")
    options = parser.parse_args()
    for name, count, job in jobs():
        if options.match in name:
            costs = [
                measure(options.program.absolute(), options.device, job, n)
                for n in (count, 10 * count)
            ]
            print("|", " | ".join([name, *costs]), "|", flush=True)


if __name__ == "__main__":
    main()
