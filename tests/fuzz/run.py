#!/usr/bin/env python3
"""Builds the fuzzer with Clang, and runs each target under AddressSanitizer and UBSan.

The inputs that it learns from stay in build/fuzz/TARGET/corpus, so a later run goes on from there.
A finding is saved in build/fuzz/TARGET, beside its log, and makes the exit status 1.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import seeds

ROOT = seeds.ROOT
BUILD = ROOT / "build" / "fuzz"
HERE = ROOT / "tests" / "fuzz"


def build():
    # Unlike GCC, Clang does not define the macro that gives each allocation a block to itself.
    flags = f"-O1 -g1 -D__SANITIZE_ADDRESS__ -fsanitize-coverage-ignorelist={HERE / 'unguided.txt'}"
    settings = {
        "CMAKE_C_COMPILER": "clang",
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_C_FLAGS_DEBUG": flags,
        "KILN_SANITIZE": "address,undefined,fuzzer-no-link",
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *definitions], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--target", "fuzzer"], check=True)


def plant(folders):
    for target in seeds.KEYWORD_SOURCES:
        (BUILD / target / "corpus").mkdir(parents=True, exist_ok=True)
        (BUILD / target / "dictionary").write_text(seeds.dictionary(target))
    for target, data in seeds.find(folders):
        (BUILD / target / "corpus" / hashlib.sha1(data).hexdigest()).write_bytes(data)


def fuzz(target, seconds):
    """Prints what was done, and says whether it ended without a finding."""
    folder = BUILD / target
    options = {
        "max_total_time": seconds,
        "max_len": seeds.MAX_BYTES,
        "timeout": 60,
        "rss_limit_mb": 3000,
        "entropic_scale_per_exec_time": 1,  # favours quick inputs over those with huge tensors
        "dict": folder / "dictionary",
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    command = [BUILD / "fuzzer", *(f"-{name}={value}" for name, value in options.items())]
    command += [folder / "corpus", HERE / "inputs" / target]
    before = os.times()
    with (folder / "log").open("w") as log:
        environment = os.environ | {"KILN_FUZZ_TARGET": target}
        status = subprocess.call(command, cwd=ROOT, env=environment, stderr=log)
    used = sum(os.times()[2:4]) - sum(before[2:4])
    log = (folder / "log").read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", log) or ["?"]
    verdict = f"a finding; see {folder / 'log'}" if status else "no finding"
    print(f"{target}: {runs[-1]} inputs in {used:.0f} s of processor time; {verdict}", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(seeds.KEYWORD_SOURCES)
    parser.add_argument("targets", nargs="*", help=f"any of {names}; by default all")
    parser.add_argument("--seconds", type=int, default=900, help="for each target")
    parser.add_argument("--seeds", type=Path, action="append", default=[], help="more models")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(seeds.KEYWORD_SOURCES):
        parser.error(f"no target is named {unknown.pop()}")
    build()
    plant([ROOT / "tests" / "data", *options.seeds])
    results = [fuzz(target, options.seconds) for target in options.targets or seeds.KEYWORD_SOURCES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
