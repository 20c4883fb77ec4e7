"""Time kiln's FP32 fully connected layers, GEMM and convolutions beside CLBlast and cuBLAS.

    python bench/gpu_blas.py --device opencl --convolutions NNTEST/tensor-conv-0001
    python bench/gpu_blas.py --device cuda

On OpenCL the peer is the system's CLBlast (libclblast1) with its default parameters, on the first
GPU, or else the first device, which is kiln's opencl:0. On CUDA it is cuBLAS through PyTorch with
TF32 off, twenty calls to a CUDA graph; it has no convolution. `kiln optest` checks every element
of kiln's results and times them. All times are medians of calls queued back to back on random
data. kiln's layers add a bias and the peers' do not.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

LAYERS = [(2048, 1000), (4096, 1000), (4096, 4096), (9216, 4096), (25088, 4096)]
GEMM_SIDE = 1024
ROUNDS, CALLS = 5, 20


@dataclass
class Case:
    operator: str
    batch: int
    variables: dict[str, int]  # nntest's, without their CK_

    def sizes(self, *names: str) -> list[int]:
        return [self.variables[name] for name in names]


def median_us(queue_calls_and_wait: Callable[[], None], calls: int) -> float:
    times = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        queue_calls_and_wait()
        times.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(times[1:])


class CLBlast:
    ROW_MAJOR, PLAIN, TRANSPOSED, CROSS_CORRELATION = 101, 111, 112, 151
    GPU, ANY_DEVICE, COPY_HOST_MEMORY = 4, 0xFFFFFFFF, 32

    def __init__(self) -> None:
        self.cl = ctypes.CDLL("libOpenCL.so.1")
        self.blas = ctypes.CDLL("libclblast.so.1")
        for name in ("clCreateContext", "clCreateCommandQueue", "clCreateBuffer"):
            getattr(self.cl, name).restype = ctypes.c_void_p
        device = self.first_device()
        context = self.cl.clCreateContext(None, 1, ctypes.byref(device), None, None, None)
        self.context = ctypes.c_void_p(context)
        queue = self.cl.clCreateCommandQueue(self.context, device, ctypes.c_uint64(0), None)
        self.queue = ctypes.c_void_p(queue)
        self.buffers: list[ctypes.c_void_p] = []

    def first_device(self) -> ctypes.c_void_p:
        platforms, count, device = (ctypes.c_void_p * 16)(), ctypes.c_uint(), ctypes.c_void_p()
        self.cl.clGetPlatformIDs(len(platforms), platforms, ctypes.byref(count))
        for kind in map(ctypes.c_uint64, (self.GPU, self.ANY_DEVICE)):
            for platform in map(ctypes.c_void_p, platforms[: count.value]):
                if self.cl.clGetDeviceIDs(platform, kind, 1, ctypes.byref(device), None) == 0:
                    return device
        sys.exit("there is no OpenCL device")

    def random(self, count: int) -> list[Any]:
        """A buffer and an offset into it."""
        values = np.random.default_rng(0).random(count, np.float32) - np.float32(0.5)
        buffer = self.cl.clCreateBuffer(
            self.context,
            ctypes.c_uint64(self.COPY_HOST_MEMORY),
            ctypes.c_size_t(values.nbytes),
            ctypes.c_void_p(values.ctypes.data),
            None,
        )
        self.buffers.append(ctypes.c_void_p(buffer))
        return [self.buffers[-1], 0]

    def call_for(self, case: Case) -> tuple[Any, list[Any]]:
        one, zero, m = ctypes.c_float(1), ctypes.c_float(0), case.batch
        if case.operator == "conv":
            c, h, w, filters = case.sizes("IN_SHAPE_C", "IN_SHAPE_H", "IN_SHAPE_W", "OUT_SHAPE_C")
            size, stride, pad = case.sizes("CONV_KERNEL", "CONV_STRIDE", "CONV_PAD")
            rows, columns = ((side + 2 * pad - size) // stride + 1 for side in (h, w))
            geometry = [c, h, w, size, size, pad, pad, stride, stride, 1, 1, filters, m]
            data = self.random(m * c * h * w) + self.random(filters * c * size * size)
            data += self.random(m * filters * rows * columns)
            return self.blas.CLBlastSconvgemm, [self.CROSS_CORRELATION, *geometry, *data]
        if case.operator == "gemm":
            m, n, k = case.sizes("GEMM_M", "GEMM_N", "GEMM_K")
            order, pitch = self.PLAIN, n
        else:
            k, n = case.sizes("IN_SHAPE_C", "OUT_SHAPE_C")
            order, pitch = self.TRANSPOSED, k
        x, weights, y = self.random(m * k), self.random(n * k), self.random(m * n)
        if m == 1:
            operands = [one, *weights, k, *x, 1, zero, *y, 1]
            return self.blas.CLBlastSgemv, [self.ROW_MAJOR, self.PLAIN, n, k, *operands]
        operands = [one, *x, k, *weights, pitch, zero, *y, n]
        return self.blas.CLBlastSgemm, [self.ROW_MAJOR, self.PLAIN, order, m, n, k, *operands]

    def time_us(self, case: Case) -> float:
        function, arguments = self.call_for(case)
        arguments = [ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments]

        def run() -> None:
            for _ in range(CALLS):
                if status := function(*arguments, ctypes.byref(self.queue), None):
                    sys.exit(f"CLBlast failed with status {status}")
            self.cl.clFinish(self.queue)

        us = median_us(run, CALLS)
        while self.buffers:
            self.cl.clReleaseMemObject(self.buffers.pop())
        return us


def cublas_us(case: Case) -> float:
    import torch  # slow, and only this peer needs it

    torch.backends.cuda.matmul.allow_tf32 = False
    if case.operator == "gemm":
        m, n, k = case.sizes("GEMM_M", "GEMM_N", "GEMM_K")
        weights = torch.randn(k, n, device="cuda")
    else:
        m, (k, n) = case.batch, case.sizes("IN_SHAPE_C", "OUT_SHAPE_C")
        weights = torch.randn(n, k, device="cuda").T
    x = torch.randn(m, k, device="cuda")
    y = x @ weights
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            torch.matmul(x, weights, out=y)

    def run() -> None:
        for _ in range(CALLS):
            graph.replay()
        torch.cuda.synchronize()

    return median_us(run, CALLS * CALLS)


def list_cases(args: argparse.Namespace) -> list[Case]:
    flat = {"IN_SHAPE_H": 1, "IN_SHAPE_W": 1, "OUT_SHAPE_H": 1, "OUT_SHAPE_W": 1}
    cases = [
        Case("fullyconnected", batch, {"IN_SHAPE_C": inputs, "OUT_SHAPE_C": outputs, **flat})
        for batch in map(int, args.batches.split(","))
        for inputs, outputs in LAYERS
    ]
    cases.append(Case("gemm", 1, dict.fromkeys(("GEMM_M", "GEMM_N", "GEMM_K"), GEMM_SIDE)))
    for path in sorted(args.convolutions.glob("*.json")) if args.convolutions else []:
        variables = json.loads(path.read_text())
        cases.append(Case("conv", 1, {key[3:]: int(value) for key, value in variables.items()}))
    return [case for case in cases if case.operator in args.operators.split(",")]


def time_kiln(args: argparse.Namespace, cases: list[Case]) -> list[dict[str, Any]]:
    """The rows of `kiln optest` for cases of one operator and batch."""
    with tempfile.TemporaryDirectory() as folder:
        for i, case in enumerate(cases):
            variables = {f"CK_{key}": value for key, value in case.variables.items()}
            Path(folder, f"{i:03}.json").write_text(json.dumps(variables))
        command = [args.kiln, "optest", cases[0].operator, folder, "--device", args.device]
        command += ["--batch", str(cases[0].batch), "--json", "-", *["--no-tune"] * args.no_tune]
        done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return list(json.loads(done.stdout)["cases"])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["opencl", "cuda"], default="opencl")
    parser.add_argument("--operators", default="fullyconnected,gemm,conv")
    parser.add_argument("--batches", default="1,2,3,4", help="of the fully connected layers")
    parser.add_argument("--convolutions", type=Path, help="a folder of nntest's JSON files")
    parser.add_argument("--no-tune", action="store_true")
    parser.add_argument("--kiln", default=str(Path(__file__).parents[1] / "build" / "kiln"))
    args = parser.parse_args()
    if args.convolutions and args.device == "cuda":
        parser.error("cuBLAS has no convolution")
    peer_us = CLBlast().time_us if args.device == "opencl" else cublas_us

    groups: dict[tuple[str, int], list[Case]] = {}
    for case in list_cases(args):
        groups.setdefault((case.operator, case.batch), []).append(case)
    ratios: dict[str, list[float]] = {}
    passed = True
    print("| Case | kiln, µs | Peer, µs | Ratio | GFLOP/s | GB/s |\n|---|---|---|---|---|---|")
    for cases in groups.values():
        for case, row in zip(cases, time_kiln(args, cases), strict=True):
            ours, theirs = row["time_ms"] * 1e3, peer_us(case)
            ratios.setdefault(case.operator, []).append(theirs / ours)
            passed &= row["passed"]
            print(
                f"| {row['case']}{'' if row['passed'] else ' WRONG'} | {ours:.1f} | {theirs:.1f} "
                f"| {theirs / ours:.2f} | {row['gflop_per_s']:.0f} | {row['gb_per_s']:.0f} |",
                flush=True,
            )
    for operator, values in ratios.items():
        print(
            f"| {operator}, geometric mean | | | **{statistics.geometric_mean(values):.2f}** | | |"
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
