"""The `kiln-ray` command: from a folder of pictures to Parquet, on a running Ray cluster."""

import argparse
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from kiln import Classifier, Detector, Error

PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png"}
# The work that is redone when a worker dies.
PICTURES_PER_TASK = 256
# A small job still has this many tasks for each worker, so that the workers end together.
TASKS_PER_WORKER = 32


def whole_path(text: str) -> str:
    """Workers start in other folders. What is no file, such as a built-in name, stays as it is."""
    return os.path.abspath(text) if os.path.exists(text) else text


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def number(text: str) -> float:
    """It may be a fraction, such as 1/255."""
    numerator, is_fraction, denominator = text.partition("/")
    if is_fraction and float(denominator) == 0:
        raise ValueError(text)
    return float(numerator) / float(denominator) if is_fraction else float(text)


def numbers(text: str) -> float | list[float]:
    return [number(part) for part in text.split(",")] if "," in text else number(text)


def mean(text: str) -> float | list[float] | str:
    return whole_path(text) if os.path.isfile(text) else numbers(text)


def rectangle(text: str) -> tuple[int, ...]:
    x, y, width, height = map(int, text.split(","))
    return x, y, width, height


def shape(text: str) -> list[int]:
    return [count(part) for part in text.split("x")]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kiln-ray",
        description="Detects or classifies a folder's pictures on a Ray cluster. Every node must "
        "see the model, the pictures and the output under the same paths.",
    )
    add = parser.add_argument
    add("task", choices=["detect", "classify"])
    add("model", type=whole_path)
    add("weights", type=whole_path, nargs="?")
    add("folder", type=Path, help="searched with its subfolders for JPEG, PNG and BMP files")
    add("-o", "--output", type=Path, required=True, help="a new folder for the Parquet files")
    add("--address", default="auto", help="the cluster; by default RAY_ADDRESS or this machine's")
    add("--workers", type=count, help="the most to use; by default as many as fit")

    group = parser.add_argument_group(
        "options as for `kiln detect` and `kiln classify`", argument_default=argparse.SUPPRESS
    )
    add = group.add_argument
    add("--device", choices=["cpu", "cuda"])
    add("--precision", choices=["fp32", "fp16"])
    add("--resize", choices=["stretch", "letterbox", "crop"])
    add("--channels", choices=["rgb", "bgr", "gray"])
    add("--no-tune", dest="tune", action="store_false")
    add("--ignore-kernels", action="store_true")
    add("--threads", type=count, help="cores for each worker")
    for name, kind in {
        "batch": count,
        "shape": shape,
        "labels": whole_path,
        "mean": mean,
        "scale": numbers,
        "crop": rectangle,
        "threshold": float,
        "nms": float,
        "top": count,
    }.items():
        add(f"--{name}", type=kind)
    return parser


def refuse(problem: object) -> NoReturn:
    print(f"kiln-ray: {problem}", file=sys.stderr)
    sys.exit(2)


def list_pictures(folder: Path) -> list[str]:
    paths = sorted(
        os.path.join(parent, name)
        for parent, _, names in os.walk(folder.absolute(), onerror=refuse)
        for name in names
        if os.path.splitext(name)[1].lower() in PICTURE_SUFFIXES and not name.startswith(".")
    )
    # Parquet's strings are UTF-8. Any other name is escaped, and its row reports it as missing.
    return [os.fsencode(path).decode(errors="backslashreplace") for path in paths]


def place_workers(resources: dict[str, float], options: dict[str, Any]) -> tuple[int, int, int]:
    """How many workers fit the cluster, and the cores and the GPUs of each."""
    cores = int(resources.get("CPU", 0))
    gpus = 0 if options.get("device") == "cpu" else int(resources.get("GPU", 0))
    if options.get("device") == "cuda" and not gpus:
        refuse("the cluster has no GPU")
    # A GPU worker's cores decode pictures.
    threads = options.get("threads", max(1, min(8, cores // gpus - 1)) if gpus else 1)
    if threads > cores:
        refuse(f"a worker needs {threads} cores, and the cluster has {cores}")
    return min(gpus or cores, cores // threads), threads, 1 if gpus else 0


def check_model(job: dict[str, Any], options: dict[str, Any]) -> None:
    """A fault in the model or the options is found here at once, and not by every worker."""
    finder_type = Detector if job["task"] == "detect" else Classifier
    on_this_cpu: Any = options | {"device": "cpu", "precision": "fp32", "threads": 1, "batch": ()}
    finder_type(job["model"], job["weights"], **on_this_cpu)


def run_job(job: dict[str, Any], options: dict[str, Any], paths: list[str], folder: Path) -> int:
    """Writes the Parquet files, and gives the number of pictures that could not be read."""
    import pyarrow as pa
    import pyarrow.dataset
    import ray

    import kiln.ray

    try:
        ray.init(address=job["address"])
    except ConnectionError as error:
        refuse(f"{error}\nStart a cluster with `ray start --head`, or name one with --address.")
    fitting, cores, gpus = place_workers(ray.cluster_resources(), options)
    workers = min(job["workers"] or fitting, fitting, len(paths))
    size = max(1, min(PICTURES_PER_TASK, len(paths) // (TASKS_PER_WORKER * workers)))
    blocks = [pa.table({"path": paths[i : i + size]}) for i in range(0, len(paths), size)]
    ray.data.from_arrow(blocks).map_batches(
        kiln.ray.Detect if job["task"] == "detect" else kiln.ray.Classify,
        fn_constructor_args=[job["model"], job["weights"]],
        fn_constructor_kwargs=options,
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cores,
        num_gpus=gpus,
    ).write_parquet(str(folder), min_rows_per_file=100_000, ray_remote_args={"num_cpus": 0})
    return int(
        pyarrow.dataset.dataset(folder).count_rows(pyarrow.dataset.field("error").is_valid())
    )


def main() -> int:
    options = vars(make_parser().parse_intermixed_args())
    names = "task", "model", "weights", "folder", "output", "address", "workers"
    job = {name: options.pop(name) for name in names}
    if not importlib.util.find_spec("ray"):
        refuse("Ray is missing: pip install 'kiln-nn[ray]'")
    output = job["output"].absolute()
    if os.path.lexists(output):
        refuse(f"{output} is there already")
    paths = list_pictures(job["folder"])
    if not paths:
        refuse(f"{job['folder']} has no JPEG, PNG or BMP files")
    try:
        check_model(job, options)
        scratch = Path(tempfile.mkdtemp(prefix=f".{output.name}.", dir=output.parent))
    except (Error, OSError, TypeError) as error:
        refuse(error)

    try:
        unread = run_job(job, options, paths, scratch / "parts")
        (scratch / "parts").rename(output)
    finally:
        shutil.rmtree(scratch)
    print(f"{output}: {len(paths) - unread} read, {unread} unreadable", file=sys.stderr)
    return 1 if unread else 0


if __name__ == "__main__":
    sys.exit(main())
