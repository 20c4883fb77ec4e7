"""kiln detect on the output layouts of YOLOv5 and YOLOv8 exports."""

import numpy as np
import pytest

import onnx_files
from onnx_files import constant, node
from pictures import assert_same_boxes, corners, noise, reported, save, suppress, to_pixels

SIZE = 64
CELLS = 8 * 8 + 4 * 4 + 2 * 2
NAMES = "{0: 'cat', 1: \"l'oie\", 2: 'sea lion'}"


def onnx_model(path, output, samples=False, **metadata):
    """Gives `output`, whatever the picture."""
    body = [
        node("GridSample", ["x", "grid"], "maps") if samples else node("Relu", ["x"], "maps"),
        node("Flatten", ["maps"], "flat"),
        node("MatMul", ["flat", "zeros"], "zero"),
        node("Add", ["zero", "values"], "y"),
        constant("zeros", np.zeros((3 * SIZE * SIZE, 1))),
        constant("grid", np.zeros((1, SIZE, SIZE, 2))),
        constant("values", output[None]),
    ]
    path.write_bytes(onnx_files.model(b"".join(body), [1, 3, SIZE, SIZE], **metadata))
    return path


def rows(count, extra):
    """Centres and sizes in the network's pixels, then `extra` numbers from 0 to 1."""
    random = np.random.default_rng(count).random((count, 4 + extra))
    return random * ([SIZE, SIZE, 30, 30] + [1] * extra)


def from_letterbox(boxes):
    """A picture of 200 x 90 becomes 64 x 29, 17 rows down."""
    moved = np.array(boxes)
    moved[:, 2:] = (moved[:, 2:] - [0, 17, 0, 17]) / [SIZE, 29, SIZE, 29]
    return to_pixels(moved, 200, 90)


def best_classes(boxes, scores):
    found = [corners(s.argmax(), s.max(), *box) for box, s in zip(boxes, scores, strict=True)]
    return from_letterbox(suppress([box for box in found if box[1] > 0.25], 0.45))


V5, V8 = rows(3 * CELLS, 4), rows(CELLS, 3)
LAYOUTS = {
    "v5": (V5, best_classes(V5[:, :4], V5[:, 4:5] * V5[:, 5:])),
    "v8": (V8.T, best_classes(V8[:, :4], V8[:, 4:])),
}


@pytest.fixture
def picture(tmp_path):
    return save(tmp_path / "a.png", noise(90, 200))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_told_by_its_shape(kiln, tmp_path, picture, layout, device, exhaustive):
    if device.startswith("opencl") and not exhaustive:
        pytest.skip("slow to compile (--exhaustive runs it)")
    output, expected = LAYOUTS[layout]
    model = onnx_model(tmp_path / "net.onnx", output)
    report = kiln.json(
        "detect", model, picture, "--device", device, "--precision", "fp32", "--no-tune"
    )
    assert_same_boxes(reported(report["images"][0]), expected)
    assert "letterbox" in report["preprocessing"] and "scale 0.00392" in report["preprocessing"]


def test_names_in_the_model_tell_classes_from_mask_coefficients(kiln, tmp_path, picture):
    model = onnx_model(tmp_path / "net.onnx", np.vstack([V8.T, np.ones((32, CELLS))]), names=NAMES)
    (image,) = kiln.json("detect", model, picture, "--device", "cpu")["images"]
    assert_same_boxes(reported(image), LAYOUTS["v8"][1])
    assert {box["label"] for box in image["boxes"]} == {"cat", "l'oie", "sea lion"}


@pytest.mark.parametrize("key_points", [0, 17])
def test_rows_that_are_decoded_already(kiln, tmp_path, picture, key_points):
    output = np.zeros((300, 6 + 3 * key_points))
    output[:2, :6] = [[4, 20, 30, 40, 0.9, 2], [4, 20, 30, 41, 0.8, 2]]
    model = onnx_model(tmp_path / "net.onnx", output, names=NAMES)
    (image,) = kiln.json("detect", model, picture, "--device", "cpu")["images"]
    assert_same_boxes(reported(image), from_letterbox(output[:2, [5, 4, 0, 1, 2, 3]]))


MISLEADING = {
    "YOLOX": (rows(CELLS, 4), {}),
    "rotated boxes": (rows(CELLS, 4).T, {"names": NAMES}),
    "decoded rotated boxes": (rows(300, 3), {"names": NAMES}),
    "queries": (rows(300, 20), {}),
    "queries of two classes": (rows(300, 2), {"samples": True}),
}


@pytest.mark.parametrize("layout", MISLEADING)
def test_other_layouts_are_refused_and_not_misread(kiln, tmp_path, picture, layout):
    output, options = MISLEADING[layout]
    model = onnx_model(tmp_path / "net.onnx", output, **options)
    assert "no detection head" in kiln("detect", model, picture, "--device", "cpu", status=2).stderr
