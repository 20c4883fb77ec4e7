"""A bad model gets exit status 2, and one message that says where and why."""

import re
import struct

import numpy as np
import pytest

from caffe_files import caffemodel
from formulas import values
from harness import ROOT

NET = "[net]\nwidth=6\nheight=6\nchannels=2\n"
CFG = NET + "[conv]\nfilters=3\n"
HEADER = struct.pack("<iiiq", 0, 2, 0, 0)
INPUT = 'input: "x" input_shape { dim: [1, 2, 6, 6] }\n'
CONV = "convolution_param { num_output: 3 kernel_size: 1 }"
STORED = caffemodel({"c": [values(3, 2, 1, 1), values(3)]})


def prototxt(kind="Convolution", settings=CONV, bottom="x"):
    return INPUT + f'layer {{ name: "c" type: "{kind}" bottom: "{bottom}" top: "c" {settings} }}\n'


def darknet(sections, *words):
    return {"a.cfg": NET + sections.replace(" ", "\n")}, ["a.cfg", *words]


def caffe(text, *words):
    return {"a.prototxt": text}, ["a.prototxt", *words]


def caffe_weights(text, stored, *words):
    return {"a.prototxt": text, "a.caffemodel": stored}, ["a.caffemodel", *words]


CASES = [
    ({"a.cfg": ""}, ["a.cfg", "empty"]),
    ({"a.cfg": "\n<!DOCTYPE html><html>"}, ["a.cfg", "web page"]),
    ({"a.cfg": CFG.encode("utf-16")}, ["a.cfg", "UTF-16"]),
    ({"a.cfg": CFG, "w": "version https://git-lfs.github.com/spec/v1\n"}, ["w:", "Git LFS"]),
    ({"a.weights": HEADER + bytes(36), "a.cfg": CFG}, ["a.weights", "swapped"]),
    ({"a.caffemodel": STORED}, ["a.caffemodel", "only weights"]),
    ({"a.cfg": CFG, "a.caffemodel": STORED}, ["a.caffemodel", "Caffe weights"]),
    ({"a.cfg": CFG, "w": HEADER[:10]}, ["w:", "truncated"]),
    ({"a.cfg": CFG, "w": HEADER + bytes(32)}, ["w:", "expected 9", "found 8", "layer 0"]),
    ({"a.cfg": CFG, "w": HEADER + bytes(37)}, ["w:", "left over"]),
    ({"a.cfg": CFG + "dontload=1", "w": HEADER}, ["layer 0", "dontload"]),
    ({"a.cfg": "\x1b[0m" + CFG}, ["a.cfg", "control characters"]),
    ({"a.cfg": "[conv]\n"}, ["line 1", "[net]"]),
    ({"a.cfg": "[net]\n[conv]\n"}, ["line 1", "width"]),
    darknet("", "no layers"),
    darknet("[conv] [wobble]", "line 6", "layer 1", "wobble", "unknown"),
    darknet("[lstm]", "lstm", "not supported"),
    darknet("[conv] xnor=1", "xnor", "not supported"),
    darknet("[max] maxpool_zero_nonmax=1", "maxpool_zero_nonmax", "not supported"),
    darknet("[softmax] tree=a.tree", "a.tree", "missing"),
    darknet("[conv] activation=silu", "layer 0", "silu"),
    darknet("[conv] filters=many", "line 6", "filters"),
    darknet("[conv] stride=0", "stride=0"),
    darknet("[conv] size=9", "layer 0"),
    darknet("[conv] groups=4", "groups=4"),
    darknet("[conv] [route] layers=-2", "layer 1", "layers=-2"),
    darknet("[conv] [shortcut] from=1", "layer 1", "from=1"),
    darknet("[conv] [route]", "layers", "missing"),
    darknet("[conv] [avg] [route] layers=0,1 [conv]", "1x1x6x6", "1x1x1x1", "line 7"),
    darknet("[conv] filters=9 [yolo] classes=2", "filters=7", "has 9"),
    darknet("[conv] filters=6 [yolo] classes=1 mask=1", "anchor 1"),
    ({"a.yml": "property:\n  gpu-id: 0\n"}, ["a.yml", "YAML"]),
    caffe("name: 'nothing'", "no layers"),
    caffe(prototxt()[:-4], "line 2", "truncated"),
    caffe(INPUT + "layer { name 'c' }", "line 2", "expected ':'"),
    caffe(INPUT + "layers { layer { type: 'conv' } }", "line 2", "V0"),
    caffe(prototxt("Wobble"), "line 2", "'c'", "Wobble", "unknown"),
    caffe(prototxt("LSTM"), "LSTM", "not supported"),
    caffe(prototxt("BN", "bn_param { var_eps: 0.1 }"), "this fork's BN"),
    caffe(INPUT.replace("dim:", "dim: 1 dmi:") + "layer { type: 'ReLU' }", "'dmi'"),
    caffe(prototxt(bottom="nowhere"), "'c'", "nowhere"),
    caffe(prototxt() + prototxt()[len(INPUT) :], "line 3", "already made"),
    caffe(prototxt(settings=""), "'c'", "kernel_size"),
    caffe(prototxt(settings=CONV.replace("1 }", "1 hole: 2 }")), "'c'", "hole"),
    caffe(prototxt(settings=CONV.replace("1 }", "1 num_output: 4 }")), "num_output", "twice"),
    caffe(prototxt("Pooling", "pooling_param { pool: MEDIAN kernel_size: 2 }"), "MEDIAN", "AVE"),
    caffe(prototxt("Reshape", "reshape_param { shape { dim: [5, -1] } }"), "'c'", "1x2x6x6"),
    caffe(prototxt("Reshape", "reshape_param { shape { dim: [-1, -1] } }"), "only one dim"),
    caffe(prototxt("Slice", "slice_param { slice_point: 1 }"), "1 slice points"),
    caffe(prototxt("Crop", 'bottom: "x" crop_param { offset: 1 }'), "cannot crop"),
    caffe(prototxt("Permute", "permute_param { order: [1, 1] }"), "repeated"),
    caffe(prototxt("ShuffleChannel", "shuffle_channel_param { group: 3 }"), "does not divide"),
    caffe(prototxt("Normalize", "normalize_param { eps: 1 }"), "no norm_param", "normalize_param"),
    caffe(prototxt("Softmax", "softmax_param { axis: 4 }"), "axis 4"),
    caffe(prototxt("Eltwise", ""), "1 bottom", "at least 2"),
    caffe("layer { name: 'd' type: 'Data' top: 'x' top: 'label' }", "'d'", "--shape"),
    caffe_weights(prototxt(), STORED[:-5], "truncated"),
    caffe_weights(prototxt(), b"\x89HDF\r\n\x1a\n", "HDF5"),
    caffe_weights(prototxt().replace("3", "4"), STORED, "'c'", "4x2x1x1", "3x2x1x1"),
    caffe_weights(prototxt(), caffemodel({"c": [values(3, 2, 1, 1)]}), "2 blobs, found 1"),
    caffe_weights(prototxt(), caffemodel({"renamed": [values(3)]}), "'c'", "needs weights"),
    caffe_weights(prototxt("Scale", ""), caffemodel({"s": [values(2)]}), "'c'", "needs weights"),
    caffe_weights(prototxt("ReLU", ""), STORED, "'c'", "0 blobs, found 2"),
]


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(files)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1][-1])
def test_is_refused_with_its_cause(kiln, tmp_path, case):
    files, words = case
    result = kiln("inspect", *write(tmp_path, files), status=2, cwd=tmp_path)
    assert len(result.stderr.splitlines()) == 1
    assert [word for word in words if word not in result.stderr] == []


def test_a_mistyped_built_in_name_gets_the_list(kiln):
    assert "resnet50, yolov3-tiny" in kiln("inspect", "resnet", status=2).stderr


@pytest.mark.parametrize("shape", ["2x6x6", "1x6x6x2"])
def test_an_input_of_another_shape_is_named_as_the_cause(kiln, tmp_path, shape):
    files = write(tmp_path, {"a.prototxt": prototxt(), "a.caffemodel": STORED})
    message = kiln("inspect", *files, "--shape", shape, cwd=tmp_path, status=2).stderr
    assert f"'x' is given as {shape}, but the file has 1x2x6x6" in message


def test_channels_last_are_named_before_darknets_weights_are_blamed(kiln, tmp_path):
    files = write(tmp_path, {"a.cfg": CFG, "a.weights": HEADER + bytes(36)})
    message = kiln("inspect", *files, "--shape", "1x6x6x2", cwd=tmp_path, status=2).stderr
    assert message.startswith("kiln: 'data' is given as 1x6x6x2, but the file has 1x2x6x6")


RESAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "from a web page": lambda text: text.replace("\n", "\n\u00a0\u00a0"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "comments": lambda text: text.replace("\n", "\t # a, b\n\n").rstrip(),
}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("name", ["darknet-yolo-two-heads", "caffe-v1-format"])
def test_resaved_text_under_any_name_means_the_same(kiln, find_case, tmp_path, name, resave):
    case = find_case(name)
    (model,) = write(tmp_path, {"модель 1.txt": RESAVED[resave](case.path("model").read_text())})
    options = ["--input", case.path("input"), "--output-dir", ".", "--device", "reference"]
    kiln("run", model, case.path("weights"), *options, cwd=tmp_path)
    for output, expected in case.expected().items():
        np.testing.assert_allclose(np.load(tmp_path / f"{output}.npy"), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "count"), [("resnet50", 25610269), ("yolov3-tiny", 8858734)])
def test_built_in_models_have_the_published_sizes(kiln, name, count):
    assert kiln.json("inspect", name)["parameters"] == count


@pytest.mark.parametrize(
    ("section", "source", "row"),
    [
        ("Darknet", "darknet/darknet.c", r'^    \{"(\w+)"'),
        ("Darknet", "darknet/activations.c", r'^    \{"(\w+)"'),
        ("Caffe", "caffe/kinds.c", r'^    \{"(\w+)"(?!, .role = KILN_CAFFE_TRAINING)'),
    ],
    ids=["sections", "activations", "types"],
)
def test_the_manual_names_every_layer_that_is_read_or_refused(section, source, row):
    manual = (ROOT / "docs/layers.md").read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    names = re.findall(row, (ROOT / "src/import" / source).read_text(), re.MULTILINE)
    assert len(names) > 20
    assert [name for name in names if f"`{name}`" not in manual] == []
