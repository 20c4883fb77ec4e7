"""An nvinfer configuration as the model."""

import json

import numpy as np
import pytest

import onnx_files
from formulas import sigmoid, values
from pictures import (
    COLUMNS,
    HEIGHT,
    ROWS,
    WIDTH,
    assert_same_boxes,
    corners,
    darknet_model,
    head_model,
    mirror_model,
    mirrored,
    noise,
    reported,
    save,
    suppress,
    to_pixels,
)

RAW = values(8, ROWS, COLUMNS)
HEAD = "[yolo] classes=3 anchors=20,12 nms_kind=greedynms"
FILES = "[property]\ncustom-network-config=../net.cfg\nmodel-file = ../net.weights\n"
DETECTOR = FILES + "gie-unique-id=1\ncluster-mode=2\n"
CPU = ["--device", "cpu"]


def configure(folder, text):
    """As Windows saves it, and in a folder of its own."""
    (folder / "réglages").mkdir()
    path = folder / "réglages" / "config_infer.txt"
    path.write_bytes(("\ufeff# A detector\n\n" + text).replace("\n", "\r\n").encode())
    return path


def best_of_each_cell():
    """In fractions of the network's input, to which they are clamped."""
    for row, column in np.ndindex(ROWS, COLUMNS):
        t = RAW[:, row, column]
        x, y = (sigmoid(t[:2]) + np.array([column, row])) / [COLUMNS, ROWS]
        size = np.exp(t[2:4]) * [20 / WIDTH, 12 / HEIGHT]
        box = corners(t[5:].argmax(), sigmoid(t[4]) * sigmoid(t[5:].max()), x, y, *size)
        yield (*box[:2], *np.clip(box[2:], 0, 1))


def test_boxes_follow_deepstreams_rules(kiln, tmp_path):
    head_model(tmp_path, HEAD, RAW)
    (tmp_path / "labels.txt").write_text("car;vehicle\n\nsign\nperson\n")
    rules = """maintain-aspect-ratio=1
               labelfile-path=../labels.txt
               [class-attrs-0]
               topk=2
               [class-attrs-all]
               pre-cluster-threshold=0.15
               nms-iou-threshold=0.2
               [class-attrs-1]
               threshold=0.3
               [class-attrs-2]
               detected-min-w=40
               """
    picture = save(tmp_path / "a.png", noise(64, 80))
    (image,) = kiln.json("detect", configure(tmp_path, DETECTOR + rules), picture, *CPU)["images"]
    kept = np.array(suppress([box for box in best_of_each_cell() if box[1] >= 0.15], 0.2))
    kept[:, [2, 4]] *= WIDTH / 40
    boxes = to_pixels(kept, 80, 64)
    expected = [box for box in boxes if box[0] == 0][:2]
    expected += [box for box in boxes if box[0] == 1 and box[1] >= 0.3]
    expected += [box for box in boxes if box[0] == 2 and box[4] - box[2] >= 40]
    assert len(expected) < len(boxes)
    assert_same_boxes(reported(image), expected)
    assert {box["label"] for box in image["boxes"] if box["class_id"] == 0} == {"car"}


@pytest.mark.parametrize(
    ("keys", "notice"),
    [
        ("", "cluster-mode=0, the default,"),
        ("cluster-mode=0", "cluster-mode=0 runs"),
        ("enable-dbscan=1", "cluster-mode=1 runs"),
        ("cluster-mode=3", "cluster-mode=3 runs"),
        ("cluster-mode=2\noutput-io-formats=a:fp32:chw\nlayer-device-precision=a:fp32:gpu", None),
    ],
)
def test_nms_stands_in_for_other_clustering(kiln, tmp_path, keys, notice):
    head_model(tmp_path, HEAD, RAW)
    picture = save(tmp_path / "a.png", noise(64, 80))
    result = kiln("detect", configure(tmp_path, FILES + keys), picture, *CPU, "--json", "-")
    kept = suppress([box for box in best_of_each_cell() if box[1] >= 0.2], 0.3)
    assert_same_boxes(reported(json.loads(result.stdout)["images"][0]), to_pixels(kept, 80, 64))
    assert notice in result.stderr if notice else "cluster-mode" not in result.stderr


@pytest.mark.parametrize(("symmetric", "left"), [(0, 0), (1, 1)])
def test_preprocessing_pads_with_black(kiln, tmp_path, symmetric, left):
    mirror_model(tmp_path, 2, 4)
    keys = "offsets=1 ; 2;3;\nnet-scale-factor=0.5\nmodel-color-format=1\nmaintain-aspect-ratio=1\n"
    config = configure(tmp_path, f"{FILES}{keys}symmetric-padding={symmetric}\nbatch-size=3")
    report = kiln.json("classify", config, save(tmp_path / "a.png", noise(2, 2)), "--top", 24, *CPU)
    padded = np.zeros((2, 4, 3))
    padded[:, left : left + 2] = noise(2, 2)[..., ::-1]
    np.testing.assert_allclose(
        mirrored(report["images"][0], 2, 4), (padded - [1, 2, 3]) / 2, atol=1e-4
    )


def test_a_repeated_section_adds_to_itself(kiln, tmp_path):
    head_model(tmp_path, HEAD, RAW)
    rules = """[class-attrs-all]
               threshold=0.01
               [class-attrs-0]
               threshold=1
               [class-attrs-1]
               topk=1
               [class-attrs-0]
               topk=5
               """
    picture = save(tmp_path / "a.png", noise(64, 80))
    (image,) = kiln.json("detect", configure(tmp_path, DETECTOR + rules), picture, *CPU)["images"]
    assert {box["class_id"] for box in image["boxes"]} == {1, 2}


@pytest.mark.parametrize("dims", ["3;4;5", "4;5;3"])
def test_infer_dims_of_a_model_with_channels_last(kiln, tmp_path, dims):
    relu = onnx_files.node("Relu", ["x"], "y")
    (tmp_path / "net.onnx").write_bytes(onnx_files.model(relu, list("nhwc")))
    keys = f"[property]\nonnx-file=../net.onnx\nnetwork-input-order=1\ninfer-dims={dims}\n"
    assert kiln.json("inspect", configure(tmp_path, keys))["inputs"][0]["shape"] == [1, 4, 5, 3]


def test_eps_counts_only_with_a_configuration(kiln, tmp_path):
    sections = "[net] width=1 height=1 channels=1 [batchnorm] eps=0.04"
    files = darknet_model(tmp_path, sections, [0], [1], [0], [0])
    np.save(tmp_path / "x.npy", np.ones((1, 1, 1, 1)))
    for model, epsilon in [(files, 1e-5), ([configure(tmp_path, FILES)], 0.04)]:
        kiln("run", *model, "--input", "x.npy", "--output-dir", ".", *CPU, cwd=tmp_path)
        assert np.load(tmp_path / "0.npy").item() == pytest.approx(epsilon**-0.5, rel=1e-4)


def test_batch_and_precision_reach_other_commands(kiln, tmp_path):
    head_model(tmp_path, HEAD, RAW)
    config = configure(tmp_path, FILES + "batch-size=3\nnetwork-mode=1\nint8-calib-file=absent\n")
    assert kiln.json("inspect", config)["inputs"][0]["shape"] == [3, 3, HEIGHT, WIDTH]
    message = kiln("time", config, *CPU, "--runs", 1).stderr
    assert "INT8" in message and "FP16" in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DETECTOR + "parse-bbox-func-name=Mine", "Mine"),
        (DETECTOR + "input-tensor-from-meta=1", "line 8: input-tensor-from-meta: only 0"),
        (DETECTOR + "net-scale=2", "line 8: the key 'net-scale'"),
        (DETECTOR + "offsets=1;2", "offsets"),
        (DETECTOR + "infer-dims=3;32.5;32", "infer-dims has 32.5"),
        (DETECTOR + "network-mode=fast", "network-mode"),
        (DETECTOR + "labelfile-path=absent.txt", "absent.txt"),
        ("[property]\nmodel-engine-file=a.engine\ntlt-encoded-model=a.etlt", "names no model"),
    ],
    ids=lambda value: value.splitlines()[-1],
)
def test_what_cannot_be_followed_is_refused(kiln, tmp_path, text, words):
    head_model(tmp_path, HEAD, RAW)
    picture = save(tmp_path / "a.png", noise(8, 8))
    message = kiln("detect", configure(tmp_path, text), picture, *CPU, status=2).stderr
    assert "config_infer.txt" in message and words in message
