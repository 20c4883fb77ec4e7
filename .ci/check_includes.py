"""Checks that data moves one way: a folder includes only itself and those before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = [
    "include/kiln",
    "src/base",
    "src/graph",
    "src/import",
    "src/optimize",
    "src/plan",
    "src/backend",
    "src/engine",
    "src/vision",
    "src/measure",
    "cli",
]
SEARCH_PATH = [Path("include"), Path("src"), Path()]
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.*?)[">]')


def rank(file: Path) -> int:
    """The place of the file's folder in ORDER, or -1 if it has none."""
    folders = (Path(folder).resolve() for folder in ORDER)
    return next((i for i, folder in enumerate(folders) if folder in file.resolve().parents), -1)


def wrong_includes(file: Path) -> Iterator[str]:
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
        if include := INCLUDE.match(line):
            candidates = (folder / include[1] for folder in [file.parent, *SEARCH_PATH])
            header = next((path for path in candidates if path.is_file()), None)
            if header and rank(header) > rank(file):
                yield f"{file}:{number}: {ORDER[rank(file)]} may not include {header}"


def main() -> int:
    files = sorted(file for folder in ORDER for file in Path(folder).rglob("*.[ch]"))
    faults = [fault for file in files for fault in wrong_includes(file)]
    print(*faults, f"{len(files)} files, {len(faults)} includes that point the wrong way", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
