"""The same work through the command, the C API, Python and Ray. It needs the tests' build.

calls: the median time of a synchronous run on the caller's own memory, in C and in Python.
pictures: from a folder of JPEGs to boxes, each as a whole process with its start and its build.

GPU kernels are not tuned, so that every interface runs the same ones.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import kiln

BUILD = Path(__file__).resolve().parent.parent / "build"
CALLS = 2000

PYTHON_JOB = """
import sys, concurrent.futures, kiln
device, threads, *files = sys.argv[1:]
detector = kiln.Detector(*files, device=device, threads=1, tune=False)
with concurrent.futures.ThreadPoolExecutor(int(threads)) as pool:
    list(pool.map(detector, sys.stdin.read().splitlines()))
"""


def run(*command: object, stdin: str = "") -> str:
    words = list(map(str, command))
    result = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def median_microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def compare_calls(model: str, args: argparse.Namespace) -> None:
    lines = run(args.c_api, "calls", args.device, model).splitlines()
    in_c = [statistics.median(json.loads(line)) for line in lines]
    engine = kiln.Engine(model, device=args.device, threads=1, tune=False, seeded_weights=True)
    inputs = {"NumPy": np.full(engine.inputs[0].shape, 0.0115, np.float32)}
    if args.device == "cuda":
        import torch

        inputs["PyTorch"] = torch.from_numpy(inputs["NumPy"]).cuda()
    print(f"{model} on {engine.device}, with {len(engine.outputs)} output(s)")
    for (name, x), c in zip(inputs.items(), in_c, strict=True):
        into_old = median_microseconds(partial(engine.run, x, out=engine.run(x)))
        into_new = median_microseconds(partial(engine.run, x))
        print(f"  C {c:7.1f} µs; {name} {into_old - c:+.1f} with out=, {into_new - c:+.1f} without")


def compare_pictures(args: argparse.Namespace) -> None:
    paths = sorted(args.folder.glob("*.jpg"))
    listed = "".join(f"{path}\n" for path in paths)
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        detect = ["detect", *args.files, args.folder, "--device", args.device, "--no-tune"]
        jobs = {
            "command": [args.program, *detect, "--json", f"{scratch}/boxes.json"],
            "c": [args.c_api, "pictures", args.device, cores, *args.files],
            "python": [sys.executable, "-c", PYTHON_JOB, args.device, cores, *args.files],
            "ray": [sys.executable, "-m", "kiln._ray_command", *detect, "-o", f"{scratch}/boxes"],
        }
        for name in args.through.split(","):
            start = time.perf_counter()
            run(*jobs[name], stdin=listed)
            seconds = time.perf_counter() - start
            print(f"{name:8} {len(paths) / seconds:8.1f} pictures/s ({seconds:.1f} s)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("what", choices=["calls", "pictures"])
    add("files", nargs="+", help="for calls, models; for pictures, a model and its weights")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--folder", type=Path, default=Path())
    add("--through", default="command,c,python", help="add `ray` if a cluster is running")
    add("--program", default=BUILD / "kiln")
    add("--c-api", default=BUILD / "bench" / "c_api")
    args = parser.parse_args()
    if args.what == "pictures":
        compare_pictures(args)
    else:
        for model in args.files:
            compare_calls(model, args)


if __name__ == "__main__":
    main()
