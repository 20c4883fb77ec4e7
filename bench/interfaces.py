"""What Python and Ray add to the C API's time: per call, and from a folder of JPEGs to boxes.

python bench/interfaces.py calls MODEL [WEIGHTS] [--device cuda]
python bench/interfaces.py pictures MODEL WEIGHTS --folder DIR [--ray ADDRESS]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import kiln


def median_microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(5000):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def compare_calls(args: argparse.Namespace) -> None:
    engine = kiln.Engine(*args.files, device=args.device, threads=1, seeded_weights=True)
    array = np.random.default_rng(0).uniform(-1, 1, engine.inputs[0].shape).astype(np.float32)
    in_c = engine.profile(runs=5000).report["host_latency_ms"]["median"] * 1000
    print(f"C API, host memory    {in_c:8.1f} µs")
    print(f"Python, NumPy         {median_microseconds(lambda: engine.run(array)):8.1f} µs")
    if args.device == "cuda":
        import torch

        tensor = torch.from_numpy(array).cuda()
        print(f"Python, CUDA tensors  {median_microseconds(lambda: engine.run(tensor)):8.1f} µs")


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def compare_pictures(args: argparse.Namespace) -> None:
    """Each on one core, from the start of the job to its end."""
    paths = sorted(args.folder.rglob("*.jpg"))
    scripts = Path(sys.executable).parent
    common = ["detect", *args.files, args.folder, "--device", "cpu", "--threads", 1]
    times = {}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        times["kiln detect"] = seconds("taskset", 1, scripts / "kiln", *common, "--json", out / "a")
        assert len(json.loads((out / "a").read_text())["images"]) == len(paths)

        start = time.perf_counter()
        detector = kiln.Detector(*args.files, device="cpu", threads=1)
        for path in paths:
            detector(path)
        times["kiln.Detector"] = time.perf_counter() - start

        if args.ray:
            cluster = ["--address", args.ray, "--workers", 1]
            times["kiln-ray"] = seconds(scripts / "kiln-ray", *common, *cluster, "-o", out / "b")
    for name, elapsed in times.items():
        print(f"{name:14} {len(paths) / elapsed:8.1f} pictures/s ({elapsed:.1f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["calls", "pictures"])
    parser.add_argument("files", nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, default=Path())
    parser.add_argument("--ray", help="the address of a running cluster")
    args = parser.parse_args()
    (compare_calls if args.what == "calls" else compare_pictures)(args)


if __name__ == "__main__":
    main()
