"""An nvinfer configuration as the model."""

import json

import numpy as np
import pytest

import onnx_files
from caffe_files import caffemodel
from formulas import sigmoid, values
from harness import overlap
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


def detect(kiln, folder, keys, rules):
    """The boxes in a picture of 80x64, and the messages. `rules` has spaces for line breaks."""
    config = configure(folder, "\n".join([keys, "[class-attrs-all]", *rules.split()]))
    picture = save(folder / "a.png", noise(64, 80))
    result = kiln("detect", config, picture, picture, *CPU, "--json", "-")
    first, second = json.loads(result.stdout)["images"]
    assert first == second
    return reported(first), result.stderr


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
    ("keys", "nms", "top", "least"),
    [
        ("", 0.5, 20, 0.1),
        ("cluster-mode=0", 0.5, 20, 0.1),
        ("cluster-mode=2\nenable-dbscan=1\noutput-io-formats=a:fp32:chw", 0.1, 3, 0.1),
        ("cluster-mode=4", 1, 3, 0),
    ],
)
def test_each_cluster_mode_takes_its_own_values(kiln, tmp_path, keys, nms, top, least):
    head_model(tmp_path, HEAD, RAW)
    rules = "threshold=0 post-cluster-threshold=0.1 nms-iou-threshold=0.1 topk=3 group-threshold=2"
    rules += " eps=0.1 minBoxes=9 [class-attrs-1] post-cluster-threshold=1"
    boxes, message = detect(kiln, tmp_path, FILES + keys, rules)
    kept = suppress([box for box in best_of_each_cell() if box[1] > least], nms)
    classes = [0, 2] if least else [0, 1, 2]
    expected = [box for c in classes for box in [box for box in kept if box[0] == c][:top]]
    assert_same_boxes(boxes, to_pixels(expected, 80, 64))
    assert ("cluster-mode=0, the default," in message) == (top == 20)


@pytest.mark.parametrize("crops", [0, 1])
def test_a_box_across_an_offset_is_dropped_or_cropped(kiln, tmp_path, crops):
    head_model(tmp_path, HEAD, RAW)
    keys = FILES + f"cluster-mode=4\ncrop-objects-to-roi-boundary={crops}"
    boxes, _ = detect(kiln, tmp_path, keys, "threshold=0 roi-top-offset=9 roi-bottom-offset=15")
    expected = []
    for c, score, left, top, right, bottom in to_pixels(best_of_each_cell(), 80, 64):
        start = max(top, 9)
        end = min(start + bottom - top, 49)
        if end > start and (crops or (top >= 9 and bottom <= 49)):
            expected.append((c, score, left, start, right, end))
    assert_same_boxes(boxes, expected)


def detectnet_model(folder, size, scores, edges):
    """A Caffe model that gives these maps, whatever the picture."""
    text = f'input: "x" input_shape {{ dim: [1, 3, {size[0]}, {size[1]}] }}\n'
    stored = {}
    for name, maps in [("conv2d_bbox", edges), ("conv2d_cov/Sigmoid", scores)]:
        text += f"""
            layer {{ name: "{name}/means" type: "Pooling" bottom: "x" top: "{name}/means"
                     pooling_param {{ global_pooling: true }} }}
            layer {{ name: "{name}" type: "InnerProduct" bottom: "{name}/means" top: "{name}/flat"
                     inner_product_param {{ num_output: {maps.size} }} }}
            layer {{ type: "Reshape" bottom: "{name}/flat" top: "{name}"
                     reshape_param {{ shape {{ dim: {[0, *maps.shape]} }} }} }}"""
        stored[name] = [np.zeros((maps.size, 3)), maps.ravel()]
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(caffemodel(stored))
    return "[property]\nproto-file=../net.prototxt\nmodel-file=../net.caffemodel\nbatch-size=2\n"


def detectnet_boxes(size, scores, edges):
    """In the network's pixels, and in the order of the maps."""
    limits = np.array(size[::-1] * 2)
    for c, row, column in np.ndindex(scores.shape):
        corner = np.array([column, row] * 2) * np.ceil(limits / (scores.shape[:0:-1] * 2)) + 0.5
        box = corner + 35 * edges[4 * c : 4 * c + 4, row, column] * [-1, -1, 1, 1]
        yield (c, scores[c, row, column], *np.where(box >= limits, limits - 1, box.clip(0)))


def dbscan(boxes, eps, min_boxes):
    """Unlike a textbook's, a cluster does not grow past its first box's neighbours."""

    def near(box, others):
        return [b for b in others if b[0] == box[0] and 1 - overlap(box[2:], b[2:]) < eps]

    free = [box for box in boxes if len(near(box, boxes)) >= min_boxes]
    while free:
        yield (members := near(free[0], free))
        free = [box for box in free if box not in members]


def merged(clusters, min_score):
    for members in map(np.array, clusters):
        box = np.average(members[:, 2:], 0, members[:, 1])
        side = np.sqrt(np.prod(box[2:] - box[:2]))
        if members[:, 1].sum() >= min_score and side <= 60 * (len(members) + 1):
            yield (members[0, 0], members[:, 1].max(), *box)


@pytest.mark.parametrize(
    ("keys", "eps", "min_boxes", "min_score"),
    [
        ("cluster-mode=1", 0.5, 3, 1.5),
        ("enable-dbscan=1", 0.2, 1, 0),
        ("cluster-mode=1", 1.5, 2, 0),
        ("cluster-mode=3", 0.4, 4, 9),
    ],
)
def test_detectnet_with_dbscan(kiln, tmp_path, keys, eps, min_boxes, min_score):
    size, random = (150, 200), np.random.default_rng(0)
    scores, edges = random.random((2, 10, 13)), random.uniform(0.2, 1.2, (8, 10, 13))
    edges[:, 5, 6], scores[:, 5, 6] = 3, 0.9  # too large for a cluster of one
    rules = f"threshold=0.3 eps={eps} minBoxes={min_boxes} dbscan-min-score={min_score}"
    boxes, _ = detect(kiln, tmp_path, detectnet_model(tmp_path, size, scores, edges) + keys, rules)
    found = [box for box in detectnet_boxes(size, scores, edges) if box[1] >= 0.3]
    clusters = list(dbscan(found, eps, min_boxes))
    if keys == "cluster-mode=3":
        expected = suppress([box for members in clusters for box in members], 0.3)
    else:
        expected = merged(clusters, min_score)
    fractions = np.array(list(expected)) / [1, 1, *size[::-1] * 2]
    assert_same_boxes(boxes, to_pixels(fractions, 80, 64))


def test_maps_that_do_not_fit_deepstreams_parser_are_refused(kiln, tmp_path):
    keys = detectnet_model(tmp_path, (8, 8), np.ones((2, 2, 2)), np.ones((4, 2, 2)))
    picture = save(tmp_path / "a.png", noise(8, 8))
    message = kiln("detect", configure(tmp_path, keys), picture, *CPU, status=2).stderr
    assert "'conv2d_bbox'" in message and "2x4x2x2" in message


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
