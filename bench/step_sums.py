"""Check that the rows of `kiln time` add up to within 10% of its latency, on a quiet machine.

    python3 bench/step_sums.py --device cpu MODEL...

Other options go to `kiln time`, written as --name=value. The exit status is 1 if a model misses.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

LIMIT = 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--kiln", default=Path(__file__).resolve().parent.parent / "build" / "kiln")
    arguments, passed_on = parser.parse_known_args()

    print("| Model | Latency, ms | Sum of the rows, ms | Ratio |\n|---|---|---|---|")
    worst = 0.0
    for model in arguments.models:
        options = ["--device", arguments.device, "--no-ceilings", "--json", "-", *passed_on]
        report = json.loads(subprocess.check_output([arguments.kiln, "time", model, *options]))
        latency = report["latency_ms"]["median"]
        total = sum(row["time_ms"] for row in report["per_layer_info"])
        worst = max(worst, abs(total / latency - 1))
        print(f"| {model.stem} | {latency:.4g} | {total:.4g} | {total / latency:.3f} |", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
