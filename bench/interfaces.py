"""The same work through the command, the C API, Python and Ray. It needs the tests' build.

calls: the median time of a synchronous run in C and in Python, on the same buffers.
pictures: from a folder of JPEGs to boxes, each as a whole process with its start and its build.

GPU kernels are not tuned, so that every interface runs the same ones.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kiln

BUILD = Path(__file__).resolve().parent.parent / "build"
ROUNDS = 20
CALLS_IN_A_ROUND = 100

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


def time_in_python(call: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(CALLS_IN_A_ROUND):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def time_in_c(library: ctypes.CDLL, context: ctypes.c_void_p, arrays: list[Any]) -> list[float]:
    on_gpu = not isinstance(arrays[0], np.ndarray)
    addresses = [array.data_ptr() if on_gpu else array.ctypes.data for array in arrays]
    buffers = (ctypes.c_void_p * len(arrays))(*addresses)
    times = (ctypes.c_double * CALLS_IN_A_ROUND)()
    library.bench_time_calls(context, buffers, on_gpu, CALLS_IN_A_ROUND, times)
    return list(times)


def median_microseconds(*timers: Callable[[], list[float]]) -> list[float]:
    """The timers take turns, so that a drifting clock affects them alike."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(ROUNDS):
        for own, timer in zip(times, timers, strict=True):
            own += timer()
    return [statistics.median(own) * 1e6 for own in times]


def compare_calls(model: str, args: argparse.Namespace) -> None:
    engine = kiln.Engine(model, device=args.device, threads=1, tune=False, seeded_weights=True)
    library = ctypes.CDLL(f"{args.c_api}.so")
    library.bench_open.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.bench_open(os.fsencode(model), args.device.encode()))
    inputs = {"NumPy": np.full(engine.inputs[0].shape, 0.01, np.float32)}
    if args.device == "cuda":
        import torch

        inputs["PyTorch"] = torch.from_numpy(inputs["NumPy"]).cuda()
    print(f"{model} on {engine.device}, with {len(engine.outputs)} output(s)")
    for name, x in inputs.items():
        out = engine.run(x)
        c, into_old, into_new = median_microseconds(
            partial(time_in_c, library, context, [x, *out.values()]),
            partial(time_in_python, partial(engine.run, x, out=out)),
            partial(time_in_python, partial(engine.run, x)),
        )
        print(f"  C {c:7.1f} µs; {name} {into_old - c:+.1f} with out=, {into_new - c:+.1f} without")


def compare_pictures(args: argparse.Namespace) -> None:
    paths = sorted(args.folder.glob("*.jpg"))
    listed = "".join(f"{path}\n" for path in paths)
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        detect = ["detect", *args.files, args.folder, "--device", args.device, "--no-tune"]
        jobs = {
            "command": [args.program, *detect, "--json", f"{scratch}/boxes.json"],
            "c": [args.c_api, args.device, cores, *args.files],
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
