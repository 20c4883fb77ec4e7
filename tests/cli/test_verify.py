"""kiln verify. Faults planted inside a device are tested in tests/measure."""

import shutil

import numpy as np
import pytest

from nets import input_layer, layer, save, write_net


@pytest.fixture
def case(find_case):
    return find_case("darknet-shortcut")


def test_every_device_passes(kiln, case, target):
    folder = case.path("input").parent
    report = kiln.json("verify", *case.files, *target.options, "--no-tune", "--expect", folder)
    assert (report["passed"], report["first_failure"]) == (True, None)
    assert report["precision"] == target.precision
    assert {step["verdict"] for step in report["steps"]} == {"ok"}
    assert all(step["fp16_headroom"] > 1 for step in report["steps"])
    assert [row["name"] for row in report["expected"]] == list(case["outputs"])


def test_the_first_step_past_the_bound_is_named(kiln, case):
    result = kiln("verify", case.path("model"), "--device", "cpu", "--tolerance", 0, status=1)
    assert "seeded" in result.stderr
    assert "The first wrong step is 0, '0" in result.stdout


def test_the_first_unexpected_tensor_is_named(kiln, tmp_path):
    lines = [input_layer(), layer("a/1", "ReLU", "x"), layer("b", "Exp", "a/1")]
    command = ["verify", *write_net(tmp_path, *lines, layer("c", "AbsVal", "b")), "--device", "cpu"]
    values = np.linspace(-1, 1, 24).reshape(1, 2, 3, 4)
    assert "--input" in kiln(*command, "--expect", tmp_path, status=2).stderr
    save(tmp_path / "input.npy", values)
    assert "c.npy" in kiln(*command, "--expect", tmp_path, status=2).stderr

    save(tmp_path / "a_1.npy", np.maximum(values, 0)[0])
    save(tmp_path / "b.npy", np.exp(values))
    save(tmp_path / "c.npy", np.zeros((1, 4, 3, 2)))
    shown = kiln(*command, "--expect", tmp_path, status=1).stdout
    assert "not as expected is 'b'" in shown
    assert "the file has shape 1x4x3x2" in shown


def test_a_nan_is_never_as_expected(kiln, case, tmp_path):
    shutil.copy(case.path("input"), tmp_path)
    for name, values in case.expected().items():
        values.flat[0] = np.nan
        save(tmp_path / f"{name}.npy", values)
    kiln("verify", *case.files, "--device", "cpu", "--expect", tmp_path, status=1)


def test_detections_are_matched_as_a_set(kiln, find_case):
    case = find_case("caffe-yufacedetectnet-v1-ssd")
    folder = case.path("input").parent
    assert kiln.json("verify", *case.files, "--device", "cpu", "--expect", folder)["passed"]
