"""kiln ck tensorrt-time, as Collective Knowledge would run it."""

import json
import re

import pytest

from harness import Program
from nets import conv, input_layer, layer, write_net


@pytest.fixture
def variables(tmp_path):
    lines = [input_layer("data"), conv("c", "data", 2), layer("r", "ReLU", "c")]
    weights = {"c": [[[[1]], [[2]]], [[[3]], [[4]]]]}
    model, stored = write_net(tmp_path, *lines, layer("prob", "Softmax", "r"), weights=weights)
    return {"CK_CAFFE_MODEL": model, "CK_ENV_MODEL_CAFFE_WEIGHTS": stored, "KILN_DEVICE": "cpu"}


def test_a_link_gives_the_old_lines_and_files(kiln, variables, tmp_path):
    link = tmp_path / "tensorrt-time"
    link.symlink_to(kiln.path)
    env = variables | {
        "CK_CAFFE_BATCH_SIZE": 2,
        "CK_TENSORRT_CJSON_PATH": "profiler.json",
        "CK_TENSORRT_INFO_LOG": "info.log",
    }
    shown = Program(link)(env=env, cwd=tmp_path).stdout
    assert "     TENSORRT_BATCH_SIZE=2\n" in shown
    assert "2x2x3x4" in (tmp_path / "info.log").read_text()

    rows = json.loads((tmp_path / "profiler.json").read_text())["per_layer_info"]
    assert set(rows[0]) == {"name", "index", "time_ms"}
    assert [row["name"] for row in rows if "(copy)" not in row["name"]] == ["c + r", "prob"]
    lines = re.findall(
        r"^\[tensorrt-time\] index: (\d+); name: (.*); time: \S+ \(ms\)$", shown, re.M
    )
    assert lines == [(str(row["index"]), row["name"]) for row in rows]
    total = sum(row["time_ms"] for row in rows)
    last = re.fullmatch(r"\[tensorrt-time\] Total time: (\S+) \(ms\)", shown.splitlines()[-1])
    assert float(last[1]) == pytest.approx(total, rel=1e-5)

    results = json.loads((tmp_path / "results.json").read_text())
    assert results["time_fw_ms"] == pytest.approx(total)
    assert results["execution_time"] == pytest.approx(total / 1000)
    assert (results["memory_bytes"], results["post_processed"]) == (0, "yes")
    assert results["per_layer_info"][0]["label"] == "00: " + rows[0]["name"]


def test_without_a_path_the_profile_goes_to_standard_error(kiln, variables, tmp_path):
    env = variables | {"CK_CAFFE_MODEL_OUTPUT_BLOB_NAME": "c", "CK_TENSORRT_ENABLE_CACHE": "yes"}
    result = kiln("ck", "tensorrt-time", "--device", "reference", env=env, cwd=tmp_path)
    assert "TENSORRT_ENABLE_CACHE=0" in result.stdout
    assert "on reference" in result.stdout
    assert [row["name"] for row in json.loads(result.stderr)["per_layer_info"]] == ["c"]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("CK_CAFFE_MODEL", "", "CK_CAFFE_MODEL is not set"),
        ("CK_ENV_MODEL_CAFFE_WEIGHTS", "absent.caffemodel", "absent.caffemodel"),
        ("CK_CAFFE_MODEL_INPUT_BLOB_NAME", "image", "not 'image'"),
        ("CK_CAFFE_MODEL_OUTPUT_BLOB_NAME", "fc9", "fc9"),
        ("CK_CAFFE_BATCH_SIZE", "many", "CK_CAFFE_BATCH_SIZE"),
        ("KILN_DEVICE", "cuda:99", "cuda:99"),
    ],
)
def test_a_failure_has_status_1(kiln, variables, tmp_path, name, value, words):
    result = kiln("ck", "tensorrt-time", env=variables | {name: value}, cwd=tmp_path, status=1)
    assert words in result.stderr
    assert not (tmp_path / "results.json").exists()
