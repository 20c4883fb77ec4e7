"""Check kiln against onnxruntime on networks exported by both of PyTorch's exporters.

    python3 bench/onnx_exports.py FOLDER [--networks resnet,vit] [--side 224] [--device cuda]
    python3 bench/onnx_exports.py FOLDER --trained PICTURE...

The exports are kept in FOLDER, for later runs and for cpu_peers.py. With --trained it fetches
timm's ResNet-50 and compares the best class of each picture in FP32 and FP16 instead.
--against-torch also times kiln on CUDA beside torch.compile, in FP16 and with CUDA graphs.

It needs torch, torchvision, onnx, onnxscript and onnxruntime, and for --trained, timm.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from onnx_torch_compile import time_torch
from torch_networks import NETWORKS, make_network

TOLERANCE = {"fp32": 2e-4, "fp16": 2e-2}
EXPORTERS = ["torchscript", "dynamo"]
TRAINED = "resnet50.a1_in1k"


def export(network: Any, side: int, exporter: str, path: Path) -> None:
    torch.onnx.export(
        network,
        (torch.zeros(1, 3, side, side),),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamo=exporter == "dynamo",
        verbose=False,
    )


def run_kiln(options: argparse.Namespace, model: Path, x: Any, precision: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), x)
        command = [options.kiln, "run", model, "--input", Path(folder, "x.npy")]
        command += ["--output-dir", folder, "--device", options.device, "--precision", precision]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return np.load(Path(folder, "y.npy"))


def run_onnxruntime(model: Path, x: Any) -> Any:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x})[0]


def export_path(options: argparse.Namespace, name: str, exporter: str) -> Path:
    return Path(options.folder, f"{name}-{options.side}-{exporter}.onnx")


def race_torch(options: argparse.Namespace) -> None:
    ratios = {}
    for name, theirs in time_torch(options.networks, options.side).items():
        command = [options.kiln, "time", export_path(options, name, options.exporters[0])]
        command += ["--device", "cuda", "--precision", "fp16", "--no-ceilings", "--json", "-"]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        ours = 1000 * report["latency_ms"]["median"]
        ratios[name] = theirs / ours
        print(f"{name:14}kiln {ours:.0f} us, torch.compile {theirs:.0f} us: {ratios[name]:.2f}x")
    if convolutional := [ratio for name, ratio in ratios.items() if name != "vit"]:
        print(f"geometric mean without ViT: {statistics.geometric_mean(convolutional):.2f}x")


def check_export(options: argparse.Namespace, name: str, exporter: str) -> bool:
    model = export_path(options, name, exporter)
    if not model.exists():
        export(make_network(name, options.side), options.side, exporter, model)
    x = np.random.default_rng(1).standard_normal((1, 3, options.side, options.side), np.float32)
    expected = run_onnxruntime(model, x)
    try:
        actual = run_kiln(options, model, x, options.precision)
    except subprocess.CalledProcessError:
        print(f"{name:14}{exporter:13}FAILED", flush=True)
        return False
    error = np.inf
    if actual.shape == expected.shape:
        error = np.abs(actual - expected).max() / np.abs(expected).max()
    agrees = bool(error <= TOLERANCE[options.precision])
    print(f"{name:14}{exporter:13}{error:.1e}{'' if agrees else '  WRONG'}", flush=True)
    return agrees


def check_trained(options: argparse.Namespace) -> list[bool]:
    import timm
    from PIL import Image

    network = timm.create_model(TRAINED, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
    model = options.folder / f"{TRAINED}.onnx"
    export(network, 224, "torchscript", model)
    results = []
    for picture in options.trained:
        x = prepare(Image.open(picture).convert("RGB"))[None].numpy()
        best = {"onnxruntime": run_onnxruntime(model, x).argmax()}
        best |= {name: run_kiln(options, model, x, name).argmax() for name in TOLERANCE}
        print(f"{picture.name:16}", *(f"{name} {index:<4}" for name, index in best.items()))
        results.append(len(set(best.values())) == 1)
    return results


def comma_list(text: str) -> list[str]:
    return text.split(",")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kiln", default=Path(__file__).resolve().parent.parent / "build" / "kiln")
    parser.add_argument("--networks", type=comma_list, default=list(NETWORKS))
    parser.add_argument("--exporters", type=comma_list, default=EXPORTERS)
    parser.add_argument("--side", type=int, default=224, help="a multiple of 32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=TOLERANCE, default="fp32")
    parser.add_argument("--trained", type=Path, nargs="+", metavar="PICTURE")
    parser.add_argument("--against-torch", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.trained:
        results = check_trained(options)
    else:
        results = [
            check_export(options, name, exporter)
            for exporter in options.exporters
            for name in options.networks
        ]
    print(f"{sum(results)} of {len(results)} agree")
    if options.against_torch:
        race_torch(options)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
