"""Every model case agrees with its original framework, on each device and precision present."""

import re

import numpy as np
import pytest

from harness import SCORE_TOLERANCE, cases, disagreement, overlap

# Each network costs OpenCL on a processor a compile for every layer, so only these run there by
# default. Between them they hold the three formats, depthwise convolutions and an SSD head.
TRAINED_ON_EVERY_DEVICE = {
    ("caffe-lenet-mnist", "fp16"),
    ("caffe-yufacedetectnet-v1-ssd", "fp32"),
    ("darknet-yoloface-50k", "fp16"),
    ("onnx-mnist", "fp32"),
}

# A DetectionOutput row is: image, class, score, left, top, right, bottom.
IMAGE_AND_CLASS, SCORE, BOX = slice(0, 2), 2, slice(3, 7)


def detection_setting(case, name):
    """A number from the model's DetectionOutput layer, or None where it has no such layer."""
    if case["format"] != "caffe":
        return None
    found = re.search(rf"\b{name}\s*:\s*([\d.e+-]+)", case.path("model").read_text())
    return float(found[1]) if found else None


def unmatched_rows(rows, others, bound):
    """The rows that no row of `others` equals in class, and to within `bound` in the rest."""
    return [
        row
        for row in rows
        if not any(
            np.array_equal(row[IMAGE_AND_CLASS], other[IMAGE_AND_CLASS])
            and overlap(row[BOX], other[BOX]) > 0.5
            and abs(row[SCORE] - other[SCORE]) <= min(bound, SCORE_TOLERANCE)
            and np.abs(row[BOX] - other[BOX]).max() <= bound
            for other in others
        )
    ]


def assert_same_detections(case, actual, expected, bound):
    """Rows are a set, and one within the bound of the threshold or the cut may come or go."""
    assert (*actual.shape[:2], actual.shape[3]) == (1, 1, 7)
    actual, expected = actual[0, 0], expected[0, 0]
    edge = detection_setting(case, "confidence_threshold")
    if len(expected) == detection_setting(case, "keep_top_k"):
        edge = expected[:, SCORE].min()
    missing = unmatched_rows(expected, actual, bound)
    extra = unmatched_rows(actual, expected, bound)
    assert [row for row in missing if row[SCORE] > edge + bound] == []
    assert [row for row in extra if row[SCORE] > edge + bound] == []
    assert len(actual) - len(extra) == len(expected) - len(missing), "a row is there twice"


def assert_agrees(kiln, case, target, folder):
    kiln("run", *case.files, *target.options, "--input", case.path("input"), "--output-dir", folder)
    outputs = {name.replace("/", "_"): array for name, array in case.expected().items()}
    assert {file.stem for file in folder.iterdir()} == set(outputs)
    bound = case.tolerance(target.precision)
    for name, expected in outputs.items():
        actual = np.load(folder / f"{name}.npy")
        assert actual.dtype == np.float32
        if expected.shape[-1] == 7 and detection_setting(case, "confidence_threshold"):
            assert_same_detections(case, actual, expected, bound)
        else:
            error = disagreement(actual, expected)
            assert error <= bound, f"output '{name}' is off by {error:.2g}"


@pytest.mark.parametrize("case", cases("layer"), ids=str)
def test_layer(kiln, case, target, tmp_path):
    assert_agrees(kiln, case, target, tmp_path)


@pytest.mark.parametrize("case", cases("trained"), ids=str)
def test_trained(kiln, case, target, exhaustive, tmp_path):
    compiles_slowly = target.is_slow and target.device != "reference"
    is_chosen = exhaustive or (case["name"], target.precision) in TRAINED_ON_EVERY_DEVICE
    if compiles_slowly and not is_chosen:
        pytest.skip("slow on this device (--exhaustive runs it)")
    assert_agrees(kiln, case, target, tmp_path)
