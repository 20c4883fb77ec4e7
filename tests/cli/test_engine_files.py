"""kiln build, and engine files as the MODEL of other commands."""

import resource
import shutil

import numpy as np
import pytest

from harness import DATA, disagreement


@pytest.fixture
def case(find_case):
    return find_case("darknet-shortcut")


def expect_answers(kiln, case, model, folder, *options, precision="fp32"):
    kiln("run", model, "--input", case.path("input"), "--output-dir", folder, *options)
    for name, expected in case.expected().items():
        assert disagreement(np.load(folder / f"{name}.npy"), expected) <= case.tolerance(precision)


def test_a_file_stands_alone_on_any_device(kiln, case, target, tmp_path):
    copies = [shutil.copy(file, tmp_path) for file in case.files]
    model = tmp_path / "net.kiln"
    kiln("build", *copies, *target.options, "--no-tune", "-o", model)
    for name in ("net.cfg", "net.weights"):
        (tmp_path / name).unlink()
    assert str(tmp_path).encode() not in model.read_bytes()
    expect_answers(kiln, case, model, tmp_path, "--device", "cpu")
    same = ["--device", target.device, "--no-tune"]
    expect_answers(kiln, case, model, tmp_path, *same, precision=target.precision)
    expect_answers(
        kiln, case, model, tmp_path, *same, "--ignore-kernels", precision=target.precision
    )


def test_the_first_format_still_opens(kiln, case, tmp_path):
    """The file was written by release 0.1.0. Never write it again."""
    expect_answers(kiln, case, DATA / "version1.kiln", tmp_path, "--device", "cpu")


def test_labels_and_preprocessing_travel_with_the_file(kiln, find_case, corpus, tmp_path):
    case, model = find_case("darknet-yolo-fastest-1.1"), tmp_path / "net.kiln"
    options = ["--labels", case.path("labels"), "--resize", "letterbox", "--threshold", 0.5]
    kiln("build", *case.files, "--device", "cpu", *options, "-o", model)
    picture = [corpus / "images" / "dog.jpg", "--device", "cpu"]
    stored = kiln.json("detect", model, *picture)["images"]
    assert stored == kiln.json("detect", *case.files, *picture, *options)["images"]
    assert "car" in [box["label"] for box in stored[0]["boxes"]]


def test_options_become_defaults_that_can_be_overridden(kiln, case, tmp_path):
    model = tmp_path / "net.kiln"
    channels = np.load(case.path("input")).shape[1]
    options = ["--shape", f"1x{channels}x10x12", "--batch", "4,2", "--output", "0"]
    kiln("build", *case.files, "--device", "cpu", *options, "-o", model)

    def inspect(*arguments):
        report = kiln.json("inspect", model, *arguments)
        return report["inputs"][0]["shape"], [output["name"] for output in report["outputs"]]

    assert inspect() == ([2, channels, 10, 12], ["0"])
    assert inspect("--batch", 7) == ([7, channels, 10, 12], ["0"])
    assert inspect("--shape", f"3x{channels}x6x6", "--output", "1") == ([3, channels, 6, 6], ["1"])
    assert kiln.json("time", model, "--device", "cpu", "--runs", 1, "--no-ceilings")["batch"] == 2
    sweep = ["--device", "cpu", "--runs", 1, "--no-ceilings", "--precision", "fp32,fp16"]
    assert kiln.json("time", model, *sweep)["sweep"][0]["batch"] == 2
    assert kiln.json("verify", model, "--device", "cpu")["passed"]
    assert "its own weights" in kiln("inspect", model, case.path("weights"), status=2).stderr


def test_a_cut_or_altered_file_is_refused(kiln, tmp_path):
    whole = (DATA / "version1.kiln").read_bytes()
    path = tmp_path / "bad.kiln"

    def complaint(data):
        path.write_bytes(data)
        message = kiln("inspect", path, status=2).stderr
        assert "bad.kiln" in message
        return message

    for length in (4, 31, 100, len(whole) // 2, len(whole) - 1):
        assert "truncated" in complaint(whole[:length])
    assert "left over" in complaint(whole + b"\0")
    assert "later release" in complaint(whole[:8] + b"\2" + whole[9:])
    for position in [*range(0, 32, 3), *range(32, len(whole), len(whole) // 16), len(whole) - 1]:
        altered = bytearray(whole)
        altered[position] ^= 0x10
        assert "damaged" in complaint(altered), position


def test_a_failed_write_leaves_the_old_file(kiln, case, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    model = tmp_path / "net.kiln"
    model.write_bytes(b"old")
    command = ["build", *case.files, "--device", "cpu", "-o", model]
    assert "cannot write" in kiln(*command, status=1, preexec_fn=limit_file_size).stderr
    assert model.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [model]
