"""Pictures a second from a folder of JPEGs to boxes, beside what bounds it and beside OpenCV.

    python3 bench/pictures.py --device cpu PICTURE_OR_FOLDER...

The pictures are repeated to make up the count. The model is yolov3-tiny with seeded weights, unless
--model names a Darknet one. OpenCV's dnn is timed if `cv2` still has its Darknet reader, as
`pip install "opencv-python-headless<5"` does. Start-up and builds are left out on both sides.
"""

import argparse
import json
import os
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
THRESHOLD, NMS = 0.25, 0.45


def kiln_report(program: Path, *arguments: object) -> Any:
    command = [str(program), *map(str, arguments), "--json", "-"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def write_weights(path: Path, arrays: list[Any]) -> Path:
    values = b"".join(np.asarray(array, np.float32).tobytes() for array in arrays)
    path.write_bytes(struct.pack("<iiiq", 0, 2, 0, 0) + values)
    return path


def seeded_tiny(program: Path, folder: Path) -> list[Path]:
    """Its heads are biased so that, as in a trained model, few boxes pass."""
    cfg, random = ROOT / "models" / "yolov3-tiny.cfg", np.random.default_rng(0)
    layers = kiln_report(program, "inspect", cfg)["layers"]
    arrays: list[Any] = []
    for layer in layers:
        if layer["type"] == "convolutional":
            filters = layer["shape"][1]
            is_head = layers[layer["index"] + 1]["type"] == "yolo"
            start = np.repeat([-0.8] if is_head else [0, 1, 0, 1], filters)
            count = layer["parameters"] - len(start)
            arrays += [start, random.normal(0, (1.5 * filters / count) ** 0.5, count)]
    return [cfg, write_weights(folder / "tiny.weights", arrays)]


def decoder_only(folder: Path) -> list[Path]:
    """A network so small that running it costs nothing."""
    cfg = folder / "nothing.cfg"
    cfg.write_text("[net]\nwidth=2\nheight=2\nchannels=3\n[avgpool]\n")
    return [cfg, write_weights(folder / "nothing.weights", [])]


def repeat_pictures(sources: list[Path], count: int, folder: Path) -> list[Path]:
    files = [f for s in sources for f in (sorted(s.glob("*.jpg")) if s.is_dir() else [s])]
    folder.mkdir()
    for i in range(count):
        (folder / f"{i:06}.jpg").symlink_to(files[i % len(files)].resolve())
    return sorted(folder.iterdir())


def opencv_rate(
    model: list[Path], size: list[int], files: list[Path], threads: int
) -> float | None:
    try:
        import cv2

        detector = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(*map(str, model)))
    except (ImportError, AttributeError):
        return None
    cv2.setNumThreads(threads)
    detector.setInputParams(scale=1 / 255, size=size, swapRB=True)
    detector.detect(cv2.imread(str(files[0])), THRESHOLD, NMS)
    start = time.perf_counter()
    for file in files:
        detector.detect(cv2.imread(str(file)), THRESHOLD, NMS)
    return len(files) / (time.perf_counter() - start)


def measure(options: argparse.Namespace, folder: Path) -> None:
    program, pictures = options.kiln, folder / "pictures"
    model = options.model or seeded_tiny(program, folder)
    files = repeat_pictures(options.pictures, options.count, pictures)
    threads = ["--threads", options.threads]
    device = ["--device", options.device, *threads]
    size = kiln_report(program, "inspect", *model)["inputs"][0]["shape"][:1:-1]
    rounds: dict[str, list[float]] = {}
    for _ in range(options.rounds):
        found = kiln_report(program, "detect", *model, pictures, *device)
        decoded = kiln_report(
            program, "classify", *decoder_only(folder), pictures, "--device", "cpu", *threads
        )
        timed = kiln_report(
            program, "time", *model, *device, "--batch", found["batch"], "--no-ceilings"
        )
        rates = {
            "kiln detect": len(files) / found["seconds"],
            "JPEG decoding alone": len(files) / decoded["seconds"],
            "the network alone": 1e3 * found["batch"] / timed["latency_ms"]["median"],
            "OpenCV dnn": opencv_rate(model, size, files, options.threads)
            if options.device == "cpu"
            else None,
        }
        for name, rate in rates.items():
            if rate:
                rounds.setdefault(name, []).append(rate)
    medians = {name: statistics.median(values) for name, values in rounds.items()}
    boxes = statistics.mean(len(image["boxes"]) for image in found["images"])
    print(f"{found['device']}, {found['precision']}, batch {found['batch']}, ", end="")
    print(f"{options.threads} threads, {boxes:.1f} boxes a picture")
    for name, rate in medians.items():
        ratio = medians["kiln detect"] / rate
        print(f"{name:20} {rate:9.1f} pictures/s   kiln detect is {ratio:.2f}x")
    if options.threads == 1 and options.device == "cpu":
        whole, decoding, network = (1e3 / rate for rate in list(medians.values())[:3])
        rest = whole - decoding - network
        print(f"resizing, box decoding and NMS: {rest:.2f} ms, {rest / network:.1%} of the network")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--kiln", type=Path, default=ROOT / "build" / "kiln")
    parser.add_argument("--model", type=Path, nargs=2, metavar=("CFG", "WEIGHTS"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
