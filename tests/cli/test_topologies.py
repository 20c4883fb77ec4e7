"""Real definitions without weights give their original's shapes and sizes, and can be timed."""

import json
import re

import pytest

from harness import cases

# Blobs that only training needs.
TRAINING_BLOBS = {"label", "accuracy", "loss"}

# What is timed by default where time is short: small networks with many kinds of layer.
TIMED_ON_SLOW_DEVICES = {"caffe-topology-lenet_train_test"}
TIMED_ON_THE_CPU = TIMED_ON_SLOW_DEVICES | {
    "caffe-topology-ck_googlenet",
    "caffe-topology-densenet121",
    "caffe-topology-mobilenet_ssd",
    "caffe-topology-se_resnet50",
    "darknet-topology-enet-coco",
    "darknet-topology-tiny",
    "darknet-topology-yolov2-tiny",
    "darknet-topology-yolov7-tiny",
}

each_topology = pytest.mark.parametrize("case", cases("topology"), ids=str)


def recorded(case):
    return json.loads(case.path("shapes").read_text())


def shape_option(record):
    shape = record.get("input_shape") or record["inputs"]["data"]
    return ["--shape", "x".join(map(str, shape))]


def caffe_blob_shapes(prototxt, report):
    """A blob has the shape of the last layer whose first top it is."""
    layers = {layer["name"]: layer["shape"] for layer in report["layers"]}
    blobs = {port["name"]: port["shape"] for port in report["inputs"]}
    for layer in re.split(r"\blayers?\s*\{", re.sub("#.*", "", prototxt))[1:]:
        name, top = (re.search(rf"\b{key}\s*:\s*[\"'](.*?)[\"']", layer) for key in ("name", "top"))
        if top and name[1] in layers:
            blobs[top[1]] = layers[name[1]]
    return blobs


@each_topology
def test_shapes_and_parameters(kiln, case, tmp_path):
    record = recorded(case)
    # The records are stock Caffe's, which has no `ceil_mode` and rounded up whatever it said. kiln
    # obeys that field, as the fork that DenseNet was trained on does.
    definition = re.sub(r"ceil_mode: *false", "", case.path("model").read_text())
    model = tmp_path / case.path("model").name
    model.write_text(definition)
    report = kiln.json("inspect", model, *shape_option(record))
    assert report["parameters"] == record["parameters"]

    if case["format"] == "caffe":
        actual = caffe_blob_shapes(definition, report)
        expected = {k: v for k, v in record["blobs"].items() if k not in TRAINING_BLOBS}
    else:
        actual = {layer["name"]: layer["shape"] for layer in report["layers"]}
        expected = {str(layer["index"]): layer["shape"] for layer in record["layers"]}
    assert {name: actual.get(name) for name in expected} == expected

    outputs = {str(name) for name in record["outputs"] or []}
    if outputs and not outputs & TRAINING_BLOBS:
        assert {port["name"] for port in report["outputs"]} == outputs


@each_topology
def test_can_be_timed(kiln, case, target, exhaustive):
    by_default = TIMED_ON_SLOW_DEVICES if target.is_slow else TIMED_ON_THE_CPU
    if not (exhaustive or target.is_gpu or case["name"] in by_default):
        pytest.skip("slow on this device (--exhaustive runs it)")
    options = [*shape_option(recorded(case)), *target.options, "--no-tune", "--no-ceilings"]
    report = kiln.json("time", *case.files, *options, "--runs", 2, "--warmup", 0)
    assert report["precision"] == target.precision
    assert 0 < report["latency_ms"]["min"] <= report["latency_ms"]["median"]
    assert any(step["layers"] for step in report["per_layer_info"])
