"""What the tests share: the program, its devices, the model cases and the contract's bounds."""

import json
import os
import resource
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
PROGRAM = Path(os.environ.get("KILN_PROGRAM", ROOT / "build" / "kiln")).absolute()
CORPUS = Path(os.environ.get("KILN_CORPUS", ROOT.parent / "shared" / "corpus")).absolute()

TOLERANCE = {"fp32": 2e-4, "fp16": 2e-2}
SCORE_TOLERANCE = 0.03
HANG_SECONDS = 600


@dataclass(frozen=True)
class Program:
    """The kiln program. Arguments may be strings, numbers or paths."""

    path: Path

    def __call__(self, *args, status=0, env=None, **options):
        """Runs it and checks the exit status, unless that is None. `env` adds variables, and
        `options` go to subprocess.run."""
        command = [str(self.path), *map(str, args)]
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("text", True)
        options.setdefault("timeout", HANG_SECONDS)
        added = {name: str(value) for name, value in (env or {}).items()}
        result = subprocess.run(
            command, capture_output=True, check=False, env=os.environ | added, **options
        )
        assert status is None or result.returncode == status, (
            f"{' '.join(command)}\nexited with {result.returncode}, not {status}:\n{result.stderr}"
        )
        return result

    def json(self, *args, **options):
        """Runs it with `--json -` and gives the parsed report."""
        return json.loads(self(*args, "--json", "-", **options).stdout)


@dataclass(frozen=True)
class Target:
    """A device and a precision that it offers."""

    device: str
    precision: str
    is_gpu: bool

    def __str__(self):
        return f"{self.device}-{self.precision}"

    @property
    def options(self):
        return ["--device", self.device, "--precision", self.precision]

    @property
    def is_slow(self):
        """True of the reference, and of OpenCL on a processor."""
        return not self.is_gpu and self.device != "cpu"


@cache
def targets():
    """Every device and precision that the program finds on this machine."""
    return [
        Target(device["id"], precision, device["is_gpu"])
        for device in Program(PROGRAM).json("devices")["devices"]
        if device["available"]
        for precision in (["fp32", "fp16"] if device["has_fp16"] else ["fp32"])
    ]


@dataclass(frozen=True)
class Case:
    """A record of a manifest. `case["key"]` gives a field, and `case.path("key")` its file."""

    folder: Path
    record: dict

    def __getitem__(self, key):
        return self.record[key]

    def __str__(self):
        return self["name"]

    def path(self, key):
        return self.folder / self[key]

    @property
    def files(self):
        """MODEL [WEIGHTS], as the commands take them."""
        return [self.path(key) for key in ("model", "weights") if self[key]]

    def expected(self):
        """What the original framework computes from `path("input")`, by output name."""
        return {name: np.load(self.folder / file) for name, file in self["outputs"].items()}

    def tolerance(self, precision):
        return self["fp16_tolerance" if precision == "fp16" else "tolerance"]


@cache
def cases(kind):
    """The "layer" cases, which are in the repository, or the corpus's "trained" or "topology"
    cases, of which there are none without the corpus."""
    folder = DATA if kind == "layer" else CORPUS
    manifest = folder / "manifest.json"
    records = json.loads(manifest.read_text()) if manifest.exists() else []
    return [Case(folder, record) for record in records if record["kind"] == kind]


def disagreement(actual, expected):
    """The largest difference, divided by the expected tensor's largest magnitude."""
    assert actual.shape == expected.shape
    difference = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    return difference / (np.abs(expected).max(initial=0) or 1)


def overlap(a, b):
    """Intersection over union of two boxes given as left, top, right, bottom."""
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    return width * height / union if union > 0 else 0


def restrict():
    """The process is killed after a second on the processor, and cannot allocate past 100 MB."""
    resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
    resource.setrlimit(resource.RLIMIT_DATA, (100_000_000,) * 2)
