"""Time kiln's CPU device against OpenVINO, ncnn and onnxruntime, in FP32 with equal threads.

    python3 bench/cpu_peers.py --threads 1,2 --batches 1,8 MODEL...

A MODEL is a .cfg or .prototxt, which is given seeded weights, or a .onnx, which ncnn sits out.
The peers are installed from PyPI on first use, in an environment of their own. Each must give
kiln's answers. All then take turns, for several rounds, and the median round counts.

A ratio is the fastest peer's figure over kiln's. Memory and time to the first answer are those of
a process that loads the model and runs it once; a peer is not charged for Python and NumPy, and
nobody for ending the process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parent
PEERS = ["openvino", "ncnn", "onnxruntime"]
TOLERANCE = 2e-4
SETTLING_SECONDS = 0.05  # for the last engine's threads to stop spinning


@dataclass
class Result:
    first_ms: float
    peak_mb: float
    error: float = 0
    rounds: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return statistics.median(self.rounds)


def install_peers(venv: Path) -> Path:
    python, marker = venv / "bin" / "python", venv / "installed"
    if not marker.exists():
        pip = [str(python), "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([*pip, "numpy", "onnx", "onnxruntime", "openvino"], check=True)
        subprocess.run([*pip, "--no-deps", "ncnn"], check=True)  # the rest serve its model zoo
        marker.touch()
    return python


def peer_versions(python: Path, peers: list[str]) -> str:
    installed = subprocess.check_output([python, "-m", "pip", "freeze"], text=True).split()
    return ", ".join(line.replace("==", " ") for line in installed if line.split("==")[0] in peers)


def first_kiln_answer(kiln: Path, folder: Path, options: list[str]) -> Result:
    files = ["--input", str(folder / "input.npy"), "--output-dir", str(folder / "kiln")]
    start = time.perf_counter()
    with subprocess.Popen([kiln, "run", *options, *files], stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()  # it lists the outputs once they are written
        first_ms = (time.perf_counter() - start) * 1000
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit("kiln could not run the model")
    return Result(first_ms, usage.ru_maxrss / 1024)


def time_kiln(kiln: Path, options: list[str], seconds: float) -> float:
    command = [str(kiln), "time", *options, f"--duration={seconds}", "--no-ceilings", "--json=-"]
    return float(json.loads(subprocess.check_output(command))["latency_ms"]["median"])


def ask(worker: "subprocess.Popen[str]", question: str = "") -> str:
    assert worker.stdin and worker.stdout
    worker.stdin.write(question)
    worker.stdin.flush()
    return str(worker.stdout.readline()) or sys.exit("a peer has failed")


def measure(
    args: argparse.Namespace, worker: list[str], folder: Path, threads: int
) -> dict[str, Result]:
    options = [str(folder / "model.onnx"), "--device", "cpu", "--threads", str(threads)]
    results = {"kiln": first_kiln_answer(args.kiln, folder, options)}
    with ExitStack() as stack:
        workers = {}
        for peer in args.peers:
            if peer == "ncnn" and not (folder / "model.param").exists():
                continue
            command = [*worker, peer, str(folder), str(threads)]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            workers[peer] = stack.enter_context(process)
            results[peer] = Result(**json.loads(ask(process)))
            time.sleep(SETTLING_SECONDS)
        for _ in range(args.rounds):
            results["kiln"].rounds.append(time_kiln(args.kiln, options, args.seconds))
            for peer, process in workers.items():
                results[peer].rounds.append(float(ask(process, f"{args.seconds}\n")))
                time.sleep(SETTLING_SECONDS)
    return results


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_table(args: argparse.Namespace, python: Path, threads: int, batch: int) -> bool:
    """Returns whether all answers agreed."""
    print(f"\nBatch {batch}, {threads} thread{'s' * (threads > 1)}\n")
    headings = [
        "Network",
        "kiln ms",
        *args.peers,
        "Ratio",
        "Peak MB: kiln / peer",
        "First answer ms: kiln / best",
        "Difference",
    ]
    print_row(headings)
    print_row(["---"] * len(headings))
    worker, ratios, agreed = [str(python), str(BENCH / "cpu_worker.py")], [], True
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*worker, "prepare", folder, model, str(batch)], check=True)
            peers = measure(args, worker, Path(folder), threads)
        kiln = peers.pop("kiln")
        if not peers:
            sys.exit(f"none of the chosen peers can run {model}")
        fastest = min(peers.values(), key=lambda result: result.ms)
        agrees = all(result.error <= TOLERANCE for result in peers.values())
        agreed &= agrees
        ratios.append(fastest.ms / kiln.ms)
        print_row(
            [
                model.stem,
                f"{kiln.ms:.4g}",
                *(f"{peers[peer].ms:.4g}" if peer in peers else "" for peer in args.peers),
                f"{ratios[-1]:.2f}",
                f"{kiln.peak_mb:.0f} / {fastest.peak_mb:.0f}",
                f"{kiln.first_ms:.0f} / {min(result.first_ms for result in peers.values()):.0f}",
                f"{max(result.error for result in peers.values()):.0e}"
                + ("" if agrees else " FAILED"),
            ]
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    return agreed


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def main() -> int:
    build = BENCH.parent / "build"
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=PEERS)
    parser.add_argument("--threads", type=numbers, default=[2])
    parser.add_argument("--batches", type=numbers, default=[1])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in a round")
    parser.add_argument("--kiln", type=Path, default=build / "kiln")
    parser.add_argument("--venv", type=Path, default=build / "cpu-peers")
    args = parser.parse_args()
    if not set(args.peers) <= set(PEERS):
        parser.error(f"the peers are {', '.join(PEERS)}")
    for path in [args.kiln, *args.models]:
        if not path.is_file():
            parser.error(f"{path} does not exist")

    python = install_peers(args.venv)
    print(peer_versions(python, args.peers))
    agreed = [print_table(args, python, t, batch) for batch in args.batches for t in args.threads]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
