"""The programs in examples/ run. KILN_EXAMPLES names their folder, if it is not the build's."""

import os
from pathlib import Path

import numpy as np
import pytest

from harness import PROGRAM, Program

FOLDER = Path(os.environ.get("KILN_EXAMPLES", PROGRAM.parent / "examples"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the examples are not built")


@pytest.fixture
def files(find_case):
    return find_case("darknet-yolo-two-heads").files


def test_run(kiln, find_case, tmp_path):
    files = find_case("darknet-old-header-classifier").files
    np.save(tmp_path / "x.npy", np.zeros(kiln.json("inspect", *files)["inputs"][0]["shape"]))
    kiln("run", *files, "--input", tmp_path / "x.npy", "--output-dir", tmp_path / "out")
    (output,) = (tmp_path / "out").iterdir()
    words = Program(FOLDER / "run")(*files).stdout.split()
    assert (words[0], int(words[3])) == (f"{output.stem}:", np.load(output).argmax())


def test_detect(kiln, files, tmp_path):
    picture = tmp_path / "grey.png"
    pytest.importorskip("PIL.Image").new("RGB", (40, 30), "grey").save(picture)
    boxes = kiln.json("detect", *files, picture)["images"][0]["boxes"]
    lines = Program(FOLDER / "detect")(*files, picture).stdout.splitlines()
    assert boxes
    assert [line.split()[0] for line in lines] == [box["label"] for box in boxes]


def test_profile(files):
    assert " ms\n" in Program(FOLDER / "profile")(files[0]).stdout


def test_threads(files):
    assert "4 threads" in Program(FOLDER / "threads")(*files).stdout


def test_a_failure_is_reported():
    assert "absent.cfg" in Program(FOLDER / "run")("absent.cfg", status=1).stderr
