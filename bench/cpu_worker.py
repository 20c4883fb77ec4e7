"""The part of cpu_peers.py that runs in the peers' environment.

    cpu_worker.py prepare FOLDER MODEL BATCH   writes the model in each format, and an input
    cpu_worker.py PEER FOLDER THREADS          loads it and prints a line of JSON; then, for each
                                               number of seconds read, prints a median in ms

A peer is imported only where it is used, so that it is not charged for the others.
"""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], dict[str, Any]]


def prepare(folder: Path, model: Path, batch: int) -> None:
    import onnx

    from to_ncnn import write_ncnn
    from to_onnx import to_onnx
    from topology import read

    if model.suffix == ".onnx":
        converted = onnx.load(model)  # with any weights that lie in other files
        graph = converted.graph
        constants = {tensor.name for tensor in graph.initializer}
        (port,) = (value for value in graph.input if value.name not in constants)
        shape = [dim.dim_value or batch for dim in port.type.tensor_type.shape.dim]
    else:
        net = read(model)
        converted = to_onnx(net, batch)
        graph = converted.graph
        write_ncnn(net, folder / "model.param", folder / "model.bin")
        shape = [batch, *net.nodes[0].shape]
    onnx.save(converted, folder / "model.onnx")
    (folder / "outputs.json").write_text(json.dumps([value.name for value in graph.output]))
    np.save(folder / "input.npy", np.random.default_rng(1).random(shape, np.float32))


def load_onnxruntime(folder: Path, x: Any, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    names = [port.name for port in session.get_outputs()]
    return lambda: dict(zip(names, session.run(None, feed), strict=True))


def load_openvino(folder: Path, x: Any, threads: int) -> Run:
    # Without its converter, OpenVINO does not load the module that reports usage.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    model = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    request = model.create_infer_request()
    request.set_input_tensor(openvino.Tensor(x))
    names = json.loads((folder / "outputs.json").read_text())  # its own may be aliases

    def run() -> dict[str, Any]:
        results = request.infer(share_outputs=True)
        return dict(zip(names, results.values(), strict=True))

    return run


def load_ncnn(folder: Path, x: Any, threads: int) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in (
        "fp16_packed",
        "fp16_storage",
        "fp16_arithmetic",
        "bf16_storage",
        "vulkan_compute",
    ):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(folder / "model.param")) or net.load_model(str(folder / "model.bin")):
        raise RuntimeError("ncnn cannot load the model")
    images = [ncnn.Mat(image).clone() for image in x]

    def run() -> dict[str, Any]:
        outputs: dict[str, list[Any]] = {name: [] for name in net.output_names()}
        for image in images:  # ncnn has no batch axis
            with net.create_extractor() as extractor:
                extractor.input("input", image)
                for name, values in outputs.items():
                    values.append(extractor.extract(name)[1])
        return outputs

    return run


PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "ncnn": load_ncnn}


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def disagreement(outputs: dict[str, Any], folder: Path) -> float:
    """The largest difference from kiln's outputs, over the tensor's largest magnitude.

    That counts as at least 1e-3, since onnxruntime's sigmoid is only good to 1e-7 near zero.
    """
    errors = []
    for name, values in outputs.items():
        theirs = np.array(values).ravel()
        ours = np.load(folder / "kiln" / f"{name.replace('/', '_')}.npy").ravel()
        errors.append(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-3))
    return float(np.max(errors))


def median_ms(run: Run, seconds: float) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def serve(peer: str, folder: Path, threads: int) -> None:
    """Starting Python and NumPy is left out of the peer's time and memory."""
    start, memory = time.perf_counter(), peak_megabytes()
    run = PEERS[peer](folder, np.load(folder / "input.npy"), threads)
    outputs = run()
    first = {"first_ms": (time.perf_counter() - start) * 1000, "peak_mb": peak_megabytes() - memory}
    print(json.dumps({**first, "error": disagreement(outputs, folder)}), flush=True)
    for line in sys.stdin:
        print(median_ms(run, float(line)), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
    else:
        serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
