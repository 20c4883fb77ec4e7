"""kiln eval and kiln ck tensorrt-test."""

import json

import numpy as np
import pytest

from caffe_files import blob, caffemodel
from formulas import values
from pictures import darknet_model, mirror_model, noise, save

CPU = ["--device", "cpu"]
OPTIONS = [*CPU, "--threshold", 0.01, "--nms", 0.9]


@pytest.fixture
def scene(kiln, tmp_path):
    """A detector with over 100 boxes of a class in each picture, and COCO truth near some."""
    net = "[net] width=16 height=16 channels=3 [conv] filters=8 activation=linear"
    model = darknet_model(
        tmp_path, f"{net} [yolo] classes=3 anchors=4,4", np.zeros(8), values(8, 3)
    )
    for i in range(5):
        save(tmp_path / "images" / f"{i + 1}.png", noise(40, 60, seed=i))
    report = kiln.json("detect", *model, "images", *OPTIONS, cwd=tmp_path)
    random = np.random.default_rng(1)
    truth = {"images": [], "annotations": [], "info": {}}
    truth["categories"] = [{"id": 7 * c + 1, "name": f"kind {c}"} for c in (2, 0, 1)]
    found = []
    for number, image in enumerate(report["images"], 1):
        truth["images"].insert(0, {"id": number, "file_name": f"{number}.png"})
        for box in image["boxes"]:
            numbers = [box[key] for key in "xywh"]
            common = {"image_id": number, "category_id": 7 * box["class_id"] + 1}
            found.append(common | {"bbox": numbers, "score": box["score"]})
            if random.random() < box["score"] ** 2 / 4:
                moved = (numbers + random.normal(0, 0.07, 4) * (numbers[2:] * 2)).tolist()
                own = {
                    "id": len(found),
                    "bbox": moved,
                    "area": 1,
                    "iscrowd": int(random.random() < 0.1),
                }
                truth["annotations"].append(common | own)
    return model, truth, found


def coco_precisions(path, found):
    """Overall, at IoU 0.5, and for each class."""
    coco = pytest.importorskip("pycocotools.coco").COCO(path)
    scorer = pytest.importorskip("pycocotools.cocoeval").COCOeval(coco, coco.loadRes(found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, -1]
    return [precision.mean(), precision[0].mean(), *precision.mean((0, 1))]


@pytest.mark.parametrize("layout", ["coco", "yolo"])
def test_map_equals_pycocotools(kiln, tmp_path, scene, layout):
    model, truth, found = scene
    if layout == "yolo":
        (tmp_path / "labels").mkdir()
        for annotation in truth["annotations"]:
            annotation["iscrowd"] = 0
            x, y, w, h = np.divide(annotation["bbox"], [60, 40, 60, 40])
            with (tmp_path / "labels" / f"{annotation['image_id']}.txt").open("a") as file:
                file.write(f"{annotation['category_id'] // 7} {x + w / 2} {y + h / 2}\t{w} {h}\r\n")
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    given = ["--truth", "truth.json"] if layout == "coco" else []
    report = kiln.json("eval", *model, "--images", "images", *given, *OPTIONS, cwd=tmp_path)
    actual = [report["map"], report["map50"], *(row["ap"] for row in report["per_class"])]
    assert report["images"] == 5 and report["map"] > 0.01
    np.testing.assert_allclose(actual, coco_precisions(tmp_path / "truth.json", found), atol=1e-4)


def ranked_picture(path):
    """As a `mirror_model` of 1 x 2 sees it, class 0 is best and class 5 worst."""
    return save(path, np.uint8([[[60, 40, 20], [50, 30, 10]]]), format="PNG")


def test_val_txt(kiln, tmp_path):
    for name in ("a.png", "b c.png", "d.png", "e.png"):
        ranked_picture(tmp_path / "in" / name)
    (tmp_path / "val.txt").write_bytes(
        b"\xef\xbb\xbfa.png 0\r\n\r\nb c.png\t4\r\nd.png 5\r\ne.png  0"
    )
    command = ["eval", *mirror_model(tmp_path, 1, 2), "--images", "in", "--truth", "val.txt", *CPU]
    report = kiln.json(*command, cwd=tmp_path)
    assert (report["images"], report["top1"], report["top5"]) == (4, 0.5, 0.75)
    (tmp_path / "val.txt").write_text("a.png 0\nabsent.png 1\n")
    assert "absent.png" in kiln(*command, cwd=tmp_path, status=1).stderr
    (tmp_path / "val.txt").write_text("a.png 0\nd.png 6\n")
    assert "val.txt: line 2" in kiln(*command, cwd=tmp_path, status=2).stderr


def test_a_folder_for_each_class(kiln, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("n9", "sea lion", "5"):
        ranked_picture(tmp_path / "in" / name / "a.png")
    (tmp_path / "names").write_text("n9 zebra\nsea lion\nsea cow\nd\ne\nf\n")
    command = ["eval", *mirror_model(tmp_path, 1, 2), "--images", "in", *CPU]
    report = kiln.json(*command, "--labels", "names", cwd=tmp_path)
    assert (report["top1"], report["top5"]) == pytest.approx((1 / 3, 2 / 3))
    assert "--labels" in kiln(*command, cwd=tmp_path, status=2).stderr


@pytest.fixture
def imagenet(tmp_path):
    """The variables of a model whose classes are the picture's BGR values, less the mean."""
    files = {
        "CK_CAFFE_MODEL": b"""input: "data" input_dim: [10, 3, 1, 2]
            layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }
            layer { name: "prob" type: "Softmax" bottom: "flat" top: "prob" }""",
        "CK_ENV_MODEL_CAFFE_WEIGHTS": caffemodel({"unused": [values(1)]}),
        "CK_CAFFE_IMAGENET_MEAN_BIN": blob(
            np.float32([[[20, 11]], [[42, 33]], [[64, 55]]]), legacy=True
        ),
        "CK_CAFFE_IMAGENET_SYNSET_WORDS_TXT": "".join(
            f"n0000000{c} jack-o'-lantern {c}\n" for c in range(6)
        ).encode(),
        "CK_CAFFE_IMAGENET_VAL_TXT": "".join(
            f"ILSVRC2012_val_0000000{i}.JPEG {c}\n" for i, c in enumerate([0, 4, 5])
        ).encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for i in range(4):
        ranked_picture(tmp_path / "val" / f"ILSVRC2012_val_0000000{i}.JPEG")
    return {name: name for name in files} | {
        "CK_ENV_DATASET_IMAGENET_VAL": "val",
        "KILN_DEVICE": "cpu",
    }


def test_tensorrt_test(kiln, tmp_path, imagenet):
    result = kiln("ck", "tensorrt-test", env=imagenet, cwd=tmp_path)
    line = "[tensorrt-test]  'val/ILSVRC2012_val_00000001.JPEG' -> 63.369"
    assert any(
        text.startswith(line) and text.endswith("% class #0 (jack-o'-lantern 0)")
        for text in result.stdout.splitlines()
    )
    assert "00000003.JPEG" in result.stderr
    report = json.loads((tmp_path / "results.json").read_text())
    assert (report["accuracy_top1"], report["accuracy_top5"]) == pytest.approx((1 / 3, 2 / 3))
    best = report["info_per_image"][1]["best_prediction"]
    assert (best["class"], best["accuracy_top1"], best["accuracy_top5"]) == (0, "no", "yes")

    kiln("ck", "tensorrt-test", env=imagenet | {"CK_TENSORRT_MAX_NUM_IMAGES": 1}, cwd=tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["accuracy_top1"] == 1
    one = kiln(
        "ck", "tensorrt-test", "val/ILSVRC2012_val_00000003.JPEG", env=imagenet, cwd=tmp_path
    )
    assert one.stdout.count("class #0") == 1
    assert "CK_CAFFE_MODEL" in kiln("ck", "tensorrt-test", cwd=tmp_path, status=1).stderr
