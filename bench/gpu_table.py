"""Time kiln beside its GPU peers on one card, check its answers, and print the table.

    python bench/gpu_table.py --topologies DIR --batches 1,32 --peers cudnn,recorded

DIR holds caffe/NAME.prototxt and darknet/NAME.cfg. The peers are those of gpu_peers.py, and
`recorded`: the times in gpu_recorded.json, which count only on the card that they were taken on.
kiln builds each network from an empty cache unless --cache names one, and then again from that
cache. The first and last batch item of every timed engine are checked against kiln's CPU device.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RECORDED = json.loads((HERE / "gpu_recorded.json").read_text())


@dataclass
class Row:
    model: Path
    batch: int
    first: dict[str, Any]  # the profile of the first build
    cached: dict[str, Any]
    peers: dict[str, float] = field(default_factory=dict)

    @property
    def us(self) -> float:
        return float(self.cached["latency_ms"]["median"]) * 1e3

    @property
    def ratio(self) -> float | None:
        return min(self.peers.values()) / self.us if self.peers else None


def find_model(topologies: Path, name: str) -> Path:
    for path in (topologies / "caffe" / f"{name}.prototxt", topologies / "darknet" / f"{name}.cfg"):
        if path.exists():
            return path
    sys.exit(f"{topologies} has no network called {name}")


def time_kiln(args: argparse.Namespace, model: Path, batch: int) -> Row:
    command = [args.kiln, "time", str(model), "--device", args.device, "--batch", str(batch)]
    command += ["--precision", args.precision, "--no-ceilings", "--json", "-"]
    with tempfile.TemporaryDirectory() as empty:
        env = {**os.environ, "KILN_CACHE_DIR": args.cache or empty}

        def profile(*options: str) -> dict[str, Any]:
            done = subprocess.run([*command, *options], env=env, capture_output=True, text=True)
            if not done.stdout:
                sys.exit(done.stderr)
            return dict(json.loads(done.stdout))

        return Row(
            model,
            batch,
            profile("--runs", "1", "--warmup", "1"),
            profile("--check", "--duration", "0.3"),
        )


def add_peers(args: argparse.Namespace, rows: list[Row]) -> None:
    peers = [peer for peer in args.peers.split(",") if peer]
    if "recorded" in peers and args.precision == "fp16":
        for row in rows:
            us = RECORDED["us"].get(row.model.stem, {}).get(str(row.batch))
            if us and RECORDED["device"] in json.dumps(row.cached):
                row.peers["recorded"] = us
    measured = ",".join(peer for peer in peers if peer != "recorded")
    if not measured:
        return
    command = [sys.executable, str(HERE / "gpu_peers.py"), "--peers", measured]
    command += ["--batches", args.batches, "--precision", args.precision]
    command += dict.fromkeys(str(row.model) for row in rows)
    by_case = {(row.model.stem, row.batch): row for row in rows}
    for line in subprocess.check_output(command, text=True).splitlines():
        result = json.loads(line)
        by_case[result["model"], result["batch"]].peers[result["peer"]] = result["us"]


def print_table(rows: list[Row]) -> None:
    print("| Network | Batch | kiln, µs | Peers, µs | Ratio | Error | Build, s | Cached, s |")
    print("|---|---|---|---|---|---|---|---|")
    for batch in dict.fromkeys(row.batch for row in rows):
        group = [row for row in rows if row.batch == batch]
        for row in group:
            check = row.cached["check"]
            cells = [
                row.model.stem,
                str(batch),
                f"{row.us:.1f}",
                ", ".join(f"{us:.0f} {peer}" for peer, us in row.peers.items()),
                f"{row.ratio:.2f}" if row.ratio else "",
                f"{check['error']:.0e}" + ("" if check["passed"] else " WRONG"),
                f"{row.first['build_ms'] / 1e3:.1f}",
                f"{row.cached['build_ms'] / 1e3:.2f}",
            ]
            print(f"| {' | '.join(cells)} |")
        if ratios := [row.ratio for row in group if row.ratio]:
            mean = statistics.geometric_mean(ratios)
            print(f"| geometric mean | {batch} | | | **{mean:.2f}** | | | |")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--topologies", type=Path, required=True)
    parser.add_argument("--networks", default=",".join(RECORDED["us"]))
    parser.add_argument("--batches", default="1")
    parser.add_argument("--peers", default="cudnn,recorded")
    parser.add_argument("--precision", choices=["fp16", "fp32"], default="fp16")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--kiln", default=str(HERE.parent / "build" / "kiln"))
    parser.add_argument("--cache", help="a kernel cache to keep between runs")
    parser.add_argument("--profiles", type=Path, help="a file for every profile, as JSON lines")
    args = parser.parse_args()
    models = [find_model(args.topologies, name) for name in args.networks.split(",")]
    rows = []
    for batch in map(int, args.batches.split(",")):
        for model in models:
            rows.append(time_kiln(args, model, batch))
            print(f"{model.stem}, batch {batch}: {rows[-1].us:.1f} µs", file=sys.stderr)
            if args.profiles:
                with args.profiles.open("a") as profiles:
                    print(json.dumps(rows[-1].cached), file=profiles)
    add_peers(args, rows)
    print_table(rows)
    return 0 if all(row.cached["check"]["passed"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
