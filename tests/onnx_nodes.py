"""Runs ONNX's own node tests through `kiln run`, and counts passed, refused and wrong.

    python3 tests/onnx_nodes.py [--device cpu] [--match TEXT] [--verbose]

Inputs that kiln needs at import, such as shapes, axes and weights, become initializers, and
so do empty ones, which are nothing but a shape. A case is refused if kiln exits with status 2, and
wrong if it gives another answer or fails in another way.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import harness

# The first input that is a setting, by operator. All later ones are too.
FIRST_SETTING = {"ConstantOfShape": 0, "If": 0, "Range": 0} | dict.fromkeys(
    """Conv ConvTranspose CumSum DeformConv Dropout Expand Pad Reshape Resize
    ScatterND Slice Split Squeeze Tile TopK Trilu Unsqueeze Upsample
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare""".split(),  # noqa: SIM905
    1,
)


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def prepare(case):
    """Gives the model with its settings as initializers, and the arrays that are left to feed."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    settings = {"shape"} | {
        name
        for node in model.graph.node
        for name in node.input[FIRST_SETTING.get(node.op_type, len(node.input)) :]
    }
    feeds = {}
    for port, value in zip(model.graph.input, map(as_array, case.data_sets[0][0]), strict=True):
        if not isinstance(value, np.ndarray | np.generic):
            continue
        if port.name in settings or value.size == 0:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
        else:
            feeds[port.name] = value
    return model, feeds


class RunError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.verdict = "refused" if status == 2 else "wrong"


def run_model(model, feeds, device):
    """Gives the outputs, in order."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "model.onnx")
        options = ["--device", device, "--precision", "fp32", "--threads", 1, "--no-tune"]
        for i, (port, value) in enumerate(feeds.items()):
            np.save(folder / f"{i}.npy", value)
            options += ["--input", f"{port}={folder / f'{i}.npy'}"]
        result = harness.Program(harness.PROGRAM)(
            "run", folder / "model.onnx", "--output-dir", folder / "out", *options, status=None
        )
        if result.returncode:
            raise RunError(result.returncode, result.stderr.strip().replace(f"{folder}/", ""))
        return [np.load(folder / "out" / f"{port.name}.npy") for port in model.graph.output]


def difference(actual, expected, rtol=1e-3, atol=1e-7):
    """Why an output is wrong, or None. kiln gives every floating type as float32."""
    is_float = expected.dtype.kind == "f"
    if (actual.shape, actual.dtype) != (expected.shape, np.float32 if is_float else expected.dtype):
        return f"{actual.dtype}{actual.shape} in place of {expected.dtype}{expected.shape}"
    agrees = actual == expected
    if is_float:
        # ONNX's bounds on each element, or else kiln's on the tensor, of its own precision.
        wide = expected.astype(np.float64)
        bound = harness.TOLERANCE["fp16" if expected.dtype == np.float16 else "fp32"]
        allowed = max(atol, bound * np.abs(wide[np.isfinite(wide)]).max(initial=0))
        agrees = np.isclose(actual, wide, rtol=rtol, atol=allowed, equal_nan=True)
    return None if agrees.all() else f"{actual[~agrees][:4]} in place of {expected[~agrees][:4]}"


def run_case(case, device):
    """Gives "passed", "refused" or "wrong", and the reason."""
    try:
        outputs = run_model(*prepare(case), device)
    except RunError as error:
        return error.verdict, str(error)
    ports, answers = case.model.graph.output, map(as_array, case.data_sets[0][1])
    for port, actual, expected in zip(ports, outputs, answers, strict=True):
        if reason := difference(actual, np.asarray(expected), case.rtol, case.atol):
            return "wrong", f"{port.name}: {reason}"
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--match", default="", help="keep the cases whose names hold this")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--verbose", action="store_true", help="also say why each is refused")
    options = parser.parse_args()
    cases = [case for case in load_cases() if options.match in case.name]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda case: run_case(case, options.device), cases))
    for case, (verdict, reason) in zip(cases, results, strict=True):
        if verdict == "wrong" or (verdict == "refused" and options.verbose):
            print(verdict, case.name, reason)
    counts = Counter(verdict for verdict, _ in results)
    print(*(f"{counts[verdict]} {verdict}" for verdict in ("passed", "refused", "wrong")), sep=", ")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
