"""kiln detect: each kind of head against its rules, the corpus's boxes, and the result files."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from formulas import sigmoid, softmax, values
from harness import SCORE_TOLERANCE, cases, overlap
from nets import conv, input_layer, layer, write_net
from pictures import (
    COLUMNS,
    HEIGHT,
    ROWS,
    WIDTH,
    assert_same_boxes,
    corners,
    head_model,
    noise,
    preprocessing_options,
    reported,
    save,
    suppress,
    to_pixels,
)

ANCHORS = np.array([[20, 12], [9, 14]])
YOLO = "[yolo] classes=3 num=3 mask=2,0 anchors=9,14,1,1,20,12"
RAW = values(2 * 8, ROWS, COLUMNS)
CPU = ["--device", "cpu"]
TWO_CLASSES = "detection_output_param { num_classes: 2 }"


def candidates(x, y, width, height, scores, threshold=0.25):
    """All are [anchor][row][column], with `scores` by class first. x and y are within the cell."""
    return [
        corners(
            c,
            scores[c, a, i, j],
            (j + x[a, i, j]) / x.shape[2],
            (i + y[a, i, j]) / x.shape[1],
            width[a, i, j],
            height[a, i, j],
        )
        for c, a, i, j in np.argwhere(scores > threshold)
    ]


def entries(raw):
    return raw.reshape(2, -1, *raw.shape[1:]).swapaxes(0, 1)


def sizes(width, height):
    return width * ANCHORS[:, :1, None] / WIDTH, height * ANCHORS[:, 1:, None] / HEIGHT


def yolo(raw=RAW, scale=1, threshold=0.25):
    t = entries(raw)
    x, y = sigmoid(t[:2]) * scale - (scale - 1) / 2
    return candidates(x, y, *sizes(*np.exp(t[2:4])), sigmoid(t[4]) * sigmoid(t[5:]), threshold)


def new_coords():
    t = entries(sigmoid(RAW))
    return candidates(*(2 * t[:2] - 0.5), *sizes(*(4 * t[2:4] ** 2)), t[4] * t[5:])


def gaussian(raw):
    t = entries(raw)
    width, height = sizes(*np.exp(t[[4, 6]]))
    scores = sigmoid(t[8]) * sigmoid(t[9:]) * (1 - sigmoid(t[1:8:2]).mean(0))
    x, y = sigmoid(t[0]) + width * COLUMNS / 2, sigmoid(t[2]) + height * ROWS / 2
    return candidates(x, y, width, height, scores)


def region():
    t = entries(RAW)
    cell = WIDTH / COLUMNS
    return candidates(
        *sigmoid(t[:2]), *sizes(*(cell / 10 * np.exp(t[2:4]))), sigmoid(t[4]) * softmax(t[5:], 0)
    )


def grid(flat):
    scores, confidences, boxes = np.split(flat.ravel(), [8, 16])
    t = boxes.reshape(2, 2, 2, 4).transpose(3, 2, 0, 1)
    scores = scores.reshape(2, 2, 2).transpose(2, 0, 1)[:, None] * confidences.reshape(
        2, 2, 2
    ).transpose(2, 0, 1)
    return candidates(*t[:2], *t[2:] ** 2, scores)


GAUSSIAN_RAW, GRID_RAW = values(2 * 12, ROWS, COLUMNS), sigmoid(values(2, ROWS, COLUMNS))
HEADS = {
    "yolo": (YOLO, RAW, suppress(yolo(), 0.45)),
    "scale_x_y": (
        f"{YOLO} scale_x_y=1.3 nms_kind=greedynms",
        RAW,
        suppress(yolo(scale=1.3), 0.45, 0.6),
    ),
    "new_coords": (
        f"{YOLO} new_coords=1 scale_x_y=2 nms_kind=diounms beta_nms=.8",
        sigmoid(RAW),
        suppress(new_coords(), 0.45, 0.8),
    ),
    "gaussian": (
        YOLO.replace("yolo", "Gaussian_yolo") + " yolo_point=left_top",
        GAUSSIAN_RAW,
        suppress(gaussian(GAUSSIAN_RAW), 0.45),
    ),
    "region": (
        "[region] classes=3 num=2 softmax=1 anchors=2,1.2,.9,1.4",
        RAW,
        suppress(region(), 0.45),
    ),
    "detection": (
        "[detection] side=2 num=2 classes=2 coords=4 sqrt=1",
        GRID_RAW,
        suppress(grid(GRID_RAW), 0.45),
    ),
}


@pytest.fixture
def picture(tmp_path):
    return save(tmp_path / "in" / "a.png", noise(90, 70))


@pytest.mark.parametrize("name", HEADS)
def test_head(kiln, tmp_path, picture, name, device, exhaustive):
    if device.startswith("opencl") and name not in ("gaussian", "region") and not exhaustive:
        pytest.skip("slow to compile (--exhaustive runs it)")
    head, raw, expected = HEADS[name]
    options = ["--device", device, "--precision", "fp32", "--no-tune"]
    report = kiln.json("detect", *head_model(tmp_path, head, raw), picture, *options)
    assert_same_boxes(reported(report["images"][0]), to_pixels(expected, 70, 90))


def test_letterbox_maps_back_by_half_the_margin(kiln, tmp_path):
    picture = save(tmp_path / "a.png", noise(90, 71))
    fitted = 71 * HEIGHT // 90
    moved = np.array(yolo())
    moved[:, [2, 4]] = (moved[:, [2, 4]] * WIDTH - (WIDTH - fitted) / 2) / fitted
    model = head_model(tmp_path, YOLO, RAW, net="letter_box=1")
    report = kiln.json("detect", *model, picture, *CPU, "--nms", 0.3)
    assert_same_boxes(reported(report["images"][0]), to_pixels(suppress(moved, 0.3), 71, 90))


def test_no_box_is_lost_past_the_devices_capacity(kiln, tmp_path, picture, device):
    raw = values(2 * 8, 16, 24) + 0.2
    options = ["--device", device, "--precision", "fp32", "--no-tune", "--nms", 1, "--batch", 2]
    report = kiln.json("detect", *head_model(tmp_path, YOLO, raw), picture, *options)
    expected = to_pixels(yolo(raw), 70, 90)
    assert len(expected) > 1024
    assert_same_boxes(reported(report["images"][0]), expected)


def has_known_head(case):
    return "detections" in case.record and (
        case["format"] == "darknet" or str(case).endswith("ssd")
    )


def is_matched(box, others):
    return any(
        box[0] == other[0]
        and abs(box[1] - other[1]) <= SCORE_TOLERANCE
        and overlap(box[2:], other[2:]) >= 0.9
        for other in others
    )


@pytest.mark.parametrize("case", list(filter(has_known_head, cases("trained"))), ids=str)
def test_recorded_boxes(kiln, corpus, case, target, exhaustive):
    if target.is_slow and not exhaustive:
        pytest.skip("slow on this device (--exhaustive runs it)")
    record = json.loads(case.path("detections").read_text())
    files = [corpus / "images" / name for name in record["images"]]
    options = [*preprocessing_options(case), "--labels", case.path("labels"), *target.options]
    if case["format"] != "darknet":
        options += ["--threshold", record["threshold"]]
    report = kiln.json("detect", *case.files, *files, *options, "--no-tune")
    for image, stated in zip(report["images"], record["images"].values(), strict=True):
        limits = [stated["width"], stated["height"]] * 2
        actual = reported(image)
        expected = [(*box[:2], *np.clip(box[2:], 0, limits)) for box in reported(stated)]
        for boxes, others in ((actual, expected), (expected, actual)):
            sure = [box for box in boxes if box[1] > record["threshold"] + SCORE_TOLERANCE]
            assert [box for box in sure if not is_matched(box, others)] == []


def test_result_files_agree_and_never_collide(kiln, tmp_path, picture):
    twin = save(tmp_path / "other" / "a.jpg", noise(200, 300))
    (tmp_path / "names").write_text("traffic light\nb\nc\n")
    options = [
        "--yolo",
        "yolo",
        "--kitti",
        "kitti",
        "--draw",
        "drawn",
        "--coco",
        "coco.json",
        "--labels",
        "names",
    ]
    report = kiln.json(
        "detect", *head_model(tmp_path, YOLO, RAW), picture, twin, *options, *CPU, cwd=tmp_path
    )
    coco = json.loads((tmp_path / "coco.json").read_text())
    for image, stem, extension in zip(report["images"], ["a", "a-2"], ["png", "jpg"], strict=True):
        boxes, size = np.array(reported(image)), [image["width"], image["height"]]
        rows = np.loadtxt(tmp_path / "yolo" / f"{stem}.txt")
        np.testing.assert_allclose(rows[:, 0], boxes[:, 0])
        np.testing.assert_allclose(
            (rows[:, 1:3] - rows[:, 3:] / 2) * size, boxes[:, 2:4], atol=1e-3
        )
        rows = np.loadtxt(tmp_path / "kitti" / f"{stem}.txt", usecols=(15, 4, 5, 6, 7))
        np.testing.assert_allclose(rows, boxes[:, 1:], atol=1e-3)
        assert [box["bbox"][:2] for box in coco if box["image_id"] == stem] == boxes[
            :, 2:4
        ].tolist()
        assert list(Image.open(tmp_path / "drawn" / f"{stem}.{extension}").size) == size
    assert (np.array(Image.open(tmp_path / "drawn" / "a.png")) != noise(90, 70)).any()


@pytest.mark.parametrize("option", [["--draw", "in/../in"], ["--json", "in/a.png"]], ids=str)
def test_an_input_is_never_overwritten(kiln, tmp_path, picture, option):
    before = picture.read_bytes()
    result = kiln(
        "detect", *head_model(tmp_path, YOLO, RAW), "in", *option, *CPU, cwd=tmp_path, status=2
    )
    assert "a.png" in result.stderr
    assert picture.read_bytes() == before


@pytest.mark.parametrize("option", ["--draw", "--yolo", "--kitti"])
def test_a_file_where_a_folder_is_wanted_is_bad_usage(kiln, tmp_path, picture, option):
    (tmp_path / "taken").touch()
    command = ["detect", *head_model(tmp_path, YOLO, RAW), picture, option, "taken", *CPU]
    assert "taken" in kiln(*command, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(("threshold", "is_noted"), [(0.001, True), (0.5, False)])
def test_a_threshold_below_the_ssd_layers_own_is_noted(
    kiln, find_case, corpus, threshold, is_noted
):
    files = find_case("caffe-yufacedetectnet-v1-ssd").files
    result = kiln("detect", *files, corpus / "images" / "faces.jpg", "--threshold", threshold, *CPU)
    assert ("confidence_threshold of 0.01" in result.stderr) == is_noted


def test_results_keep_their_order_on_many_threads(kiln, tmp_path):
    heights = [5 + 37 * i % 200 for i in range(60)]
    for i, height in enumerate(heights):
        save(tmp_path / "in" / f"{i:02}.bmp", noise(height, 50))
    report = kiln.json(
        "detect",
        *head_model(tmp_path, YOLO, RAW),
        tmp_path / "in",
        *CPU,
        "--threads",
        3,
        "--batch",
        2,
    )
    assert [image["height"] for image in report["images"]] == heights


def test_a_classifier_and_a_detector_are_told_apart(kiln, tmp_path, picture):
    assert (
        "no detection head"
        in kiln("detect", *head_model(tmp_path, "", RAW), picture, *CPU, status=2).stderr
    )
    assert (
        "kiln detect"
        in kiln("classify", *head_model(tmp_path, YOLO, RAW), picture, *CPU, status=2).stderr
    )


def test_video_without_ffmpeg_says_so(kiln, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x18ftypisom")
    model = head_model(tmp_path, YOLO, RAW)
    assert (
        "install"
        in kiln("detect", *model, tmp_path / "a.mp4", env={"PATH": tmp_path}, status=2).stderr
    )


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is absent")
def test_video(kiln, tmp_path):
    source = ["-f", "lavfi", "-i", "testsrc=size=65x48:rate=7", "-frames:v", "9"]
    subprocess.run(
        ["ffmpeg", "-v", "error", *source, "-c:v", "png", f"file:{tmp_path}/-a:b.mkv"], check=True
    )
    (tmp_path / "broken.mp4").write_bytes(b"\0\0\0\x18ftypisom")
    model = [*head_model(tmp_path, YOLO, RAW), *CPU]
    report = kiln.json(
        "detect", *model, ".", "--draw", "out", "--kitti", "out", cwd=tmp_path, status=1
    )
    assert [(image["frame"], image["width"]) for image in report["images"]] == [
        (i, 65) for i in range(9)
    ]
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["-a:b", "-a:b.mp4"]
    assert len(list((tmp_path / "out" / "-a:b").iterdir())) == 9
    assert len(kiln.json("detect", *model, tmp_path / "out" / "-a:b.mp4")["images"]) == 9


PARENTS = [-1, -1, 0, 0, 0, 2, 3, 3, 6, 6]


def absolute_scores(folder, raw):
    """Writes the tree's file. `raw` is by class first."""
    (folder / "Kinds.tree").write_text("".join(f"n{i} {up}\n" for i, up in enumerate(PARENTS)))
    scores = np.concatenate([softmax(run, 0) for run in np.split(raw, [2, 5, 6, 8])])
    for child, parent in enumerate(PARENTS):
        scores[child] *= scores[parent] if parent >= 0 else 1
    return scores


def test_a_tree_gives_the_most_specific_class(kiln, tmp_path, picture):
    raw = values(2 * 15, ROWS, COLUMNS)
    t = entries(raw)
    t[5:] *= 4
    scores = absolute_scores(tmp_path, t[5:])
    likely = scores > 0.5
    is_last = likely & (likely[::-1].cumsum(0)[::-1] == 1) & (sigmoid(t[4]) > 0.25)
    expected = candidates(*sigmoid(t[:2]), *sizes(*(0.8 * np.exp(t[2:4]))), scores * is_last)
    head = "[region] classes=10 num=2 anchors=2,1.2,.9,1.4 tree=data/Kinds.tree"
    report = kiln.json("detect", *head_model(tmp_path, head, raw), picture, *CPU)
    assert_same_boxes(reported(report["images"][0]), to_pixels(suppress(expected, 0.45), 70, 90))


def test_a_tree_gives_a_classifier_absolute_scores(kiln, tmp_path, picture):
    raw = values(10, 1, 1)
    expected = absolute_scores(tmp_path, raw).ravel()
    model = head_model(tmp_path, "[softmax] tree=Kinds.tree", raw)
    (image,) = kiln.json("classify", *model, picture, *CPU, "--top", 10)["images"]
    assert {c["class_id"]: c["score"] for c in image["top"]} == pytest.approx(
        dict(enumerate(expected)), 1e-5
    )


def test_ssd_rows_become_boxes(kiln, tmp_path):
    """One prior, half the picture's size, whose offsets are zero and whose score is 0.8."""
    lines = [
        input_layer(shape=(1, 3, 4, 4)),
        layer("mean", "Pooling", "x", parameters="pooling_param { global_pooling: true }"),
        layer("priors", "PriorBox", "mean", "x", parameters="prior_box_param { min_size: 2 }"),
        conv("offsets", "mean", 4),
        conv("scores", "mean", 2),
        layer("out", "DetectionOutput", "offsets", "scores", "priors", parameters=TWO_CLASSES),
    ]
    weights = {"offsets": np.zeros((4, 3, 1, 1)), "scores": np.full((2, 3, 1, 1), 0.8 / 3)}
    picture = save(tmp_path / "a.png", np.ones((20, 40, 3), np.uint8))
    command = ["detect", *write_net(tmp_path, *lines, weights=weights), picture, *CPU]
    assert_same_boxes(reported(kiln.json(*command)["images"][0]), [(1, 0.8, 10, 5, 30, 15)])
    assert kiln.json(*command, "--threshold", 0.9)["images"][0]["boxes"] == []


def test_eighty_classes_get_cocos_category_ids(kiln, tmp_path, picture):
    raw = np.zeros((85, 1, 1))
    raw[[4, 5, 5 + 11, 5 + 79]] = 9
    model = head_model(tmp_path, "[yolo] classes=80 anchors=9,9", raw)
    kiln("detect", *model, picture, *CPU, "--threshold", 0.9, "--coco", tmp_path / "coco.json")
    boxes = json.loads((tmp_path / "coco.json").read_text())
    assert sorted(box["category_id"] for box in boxes) == [1, 13, 90]
