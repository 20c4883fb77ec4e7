"""kiln optest. tests/optest checks that it catches wrong kernels."""

import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

import onnx_files
from caffe_files import field

QUICK = ["--device", "cpu", "--threads", 1, "--runs", 1]
OPERATORS = {
    *("fullyconnected", "conv", "depthwiseconv", "avgpool", "maxpool"),
    *("softmax", "gemm", "reshape", "resizebilinear"),
}
CONV = ["conv", "--shape", "1x8x9x9", "--kernel", 3]


def cases_of(report):
    return [case["case"] for case in report["cases"]]


def write_case(path, **variables):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({f"CK_{name}": value for name, value in variables.items()}))
    return path


@pytest.fixture(scope="module")
def builtin(kiln):
    return kiln.json("optest", *QUICK)


def test_builtin_set(builtin):
    assert {case["operator"] for case in builtin["cases"]} == OPERATORS
    assert (builtin["precision"], builtin["failed"]) == ("fp32", 0)
    for case in builtin["cases"]:
        assert case["passed"] and case["seed"] == 42
        assert case["error"] <= case["bound"] < 0.01
        assert case["gb_per_s"] == pytest.approx(case["bytes"] / case["time_ms"] / 1e6)


def test_each_command_repeats_its_case(kiln, builtin):
    for case in builtin["cases"]:
        (again,) = kiln.json(*shlex.split(case["command"])[1:], "--runs", 1)["cases"]
        assert (again["case"], again["output_shape"]) == (case["case"], case["output_shape"])
        assert again["worst"] == case["worst"]


def test_on_each_device(kiln, target, exhaustive):
    chosen = [] if exhaustive or not target.is_slow else [*CONV, "--nhwc"]
    report = kiln.json("optest", *chosen, *target.options, "--runs", 1, "--no-tune")
    assert (report["device"], report["precision"]) == (target.device, target.precision)
    assert report["passed"] == len(report["cases"]) > 0


def test_options_and_batches(kiln):
    options = ["--filters", 6, "--groups", 2, "--stride", "2x1", "--pad", "0,1,2,3"]
    report = kiln.json("optest", *CONV, *options, "--batch", "1,3", "--seed", 7, *QUICK)
    assert [case["output_shape"] for case in report["cases"]] == [[1, 6, 5, 11], [3, 6, 5, 11]]
    assert report["cases"][0]["flops"] == 2 * 6 * 5 * 11 * 4 * 9
    assert report["cases"][0]["seed"] == 7


def test_table(kiln):
    lines = kiln("optest", "softmax", "reshape", *QUICK).stdout.splitlines()
    assert lines[2].split()[:7] == ["Case", "Verdict", "Error", "Bound", "Time", "GFLOP/s", "GB/s"]
    assert [line.split()[0] for line in lines[3:-2]] == ["softmax", "softmax", "reshape"]
    assert lines[-1] == "3 passed, 0 failed"


def test_failure_is_reported_everywhere(kiln, tmp_path):
    case = write_case(tmp_path / 'a<&"é.json', IN_SHAPE_C=32, OUT_SHAPE_C=8, CONV_KERNEL=5)
    files = ["--json", tmp_path / "report", "--junit", tmp_path / "junit.xml"]
    text = kiln("optest", case, "--tolerance", 0, *files, *QUICK, status=1).stdout
    (result,) = json.loads((tmp_path / "report").read_text())["cases"]
    assert (result["verdict"], result["time_ms"]) == ("wrong", None)
    assert "FAILED: element [0, " in text and result["command"] in text
    kiln(*shlex.split(result["command"])[1:], status=1)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert case.name in suite.find("testcase").get("name")
    assert suite.find("testcase/failure").text == result["command"]


def test_folders(kiln, tmp_path):
    write_case(tmp_path / "tensor-softmax-1" / "a.json", IN_SHAPE_C=10)
    write_case(tmp_path / "tensor-fullyconnected-1" / "a.json", IN_SHAPE_C=5, OUT_SHAPE_C="4")
    write_case(tmp_path / "mine" / "a.json", POOL_KERNEL=3)
    write_case(tmp_path / "tensor-lstm" / "a.json", LSTM_OP_ID=0)
    write_case(tmp_path / ".cm" / "meta.json")
    assert cases_of(kiln.json("optest", tmp_path, *QUICK)) == [
        "avgpool --shape 1x1x7x7 --kernel 3",
        "fullyconnected --shape 1x5x1x1 --filters 4",
        "softmax --shape 1x10x1x1",
    ]
    assert "LSTM" in kiln("optest", tmp_path, *QUICK).stderr
    assert len(kiln.json("optest", "softmax", tmp_path, *QUICK)["cases"]) == 1
    inside = kiln.json("optest", "a.json", *QUICK, cwd=tmp_path / "tensor-softmax-1")
    assert inside["cases"][0]["name"] == "tensor-softmax-1/a.json"


def test_file_needs_an_operator(kiln, tmp_path):
    case = write_case(tmp_path / "cases" / "a.json", IN_SHAPE_C=6, OUT_SHAPE_H=6)
    assert "name one" in kiln("optest", case, status=2).stderr
    report = kiln.json("optest", "reshape", case, *QUICK)
    assert cases_of(report) == ["reshape --shape 1x6x1x1 --to 1x6x1"]


def test_published_datasets(kiln, corpus):
    names = ["avgpool-0001", "depthwiseconv-synthetic-0001", "reshape-synthetic-0002"]
    report = kiln.json("optest", *(corpus / "nntest" / f"tensor-{name}" for name in names), *QUICK)
    assert report["passed"] == 17 + 2 + 6


def test_model_gives_its_distinct_layers(kiln, tmp_path):
    conv = "[convolutional]\nfilters=4\nsize=3\npad=1\nactivation=leaky\n"
    model = tmp_path / "net.cfg"
    model.write_text(
        f"[net]\nwidth=6\nheight=6\nchannels=4\n{conv}{conv}{conv}groups=4\n"
        "[maxpool]\nsize=2\nstride=2\n[avgpool]\n[connected]\noutput=5\n[softmax]\n"
    )
    report = kiln.json("optest", model, "--batch", 2, *QUICK)
    assert cases_of(report) == [
        "conv --shape 2x4x6x6 --filters 4 --kernel 3 --pad 1",
        "depthwiseconv --shape 2x4x6x6 --kernel 3 --pad 1",
        "maxpool --shape 2x4x6x6 --kernel 2 --stride 2 --pad 0,0,1,1",
        "avgpool --shape 2x4x3x3 --kernel 3",
        "fullyconnected --shape 2x4x1x1 --filters 5",
        "softmax --shape 2x5x1x1",
    ]
    assert [case["name"] for case in report["cases"]][:2] == ["0", "2"]


def test_model_gives_its_products_and_its_resizes(kiln, tmp_path):
    linear = field(5, field(1, "mode") + field(4, "linear") + field(20, 3))
    wires = field(1, "square") + field(1, "") + field(1, "scales") + field(2, "y")
    body = onnx_files.node("MatMul", ["x", "x"], "square")
    body += onnx_files.constant("scales", np.array([1, 1, 2, 3]))
    body += field(1, wires + field(4, "Resize") + linear)
    model = tmp_path / "net.onnx"
    model.write_bytes(onnx_files.model(body, (1, 2, 4, 4)))
    assert cases_of(kiln.json("optest", model, *QUICK)) == [
        "gemm --m 4 --n 4 --k 4 --batch 2",
        "resizebilinear --shape 1x2x4x4 --size 8x12 --sampling half-pixel",
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["convolution"], "no operator"),
        (["--kernel", 3], "name one operator"),
        (["conv", "--kernel", 3], "needs --shape"),
        (["conv", "--shape", "1x1x5x5"], "needs --kernel"),
        (["gemm", "--m", 2, "--n", 2], "needs --k"),
        (["softmax", "--shape", "1x5", "--kernel", 3], "--kernel does not apply to softmax"),
        ([*CONV, "--groups", 3], "3 groups"),
        ([*CONV, "--pad", "1,2,3"], "--pad"),
        ([*CONV, "--stride", 0], "--stride"),
        ([*CONV, "--seed", -1], "--seed"),
        (["conv", "--shape", "1x1x2x2", "--kernel", 3], "1x1x2x2"),
        (["reshape", "--shape", "1x4", "--to", "5x1x1"], "1x5x1x1"),
        (["resnet50", "--kernel", 3], "does not apply"),
        (["resnet50", "gemm"], "no case"),
        (["missing.json"], "missing.json"),
    ],
)
def test_bad_use(kiln, arguments, words):
    assert words in kiln("optest", *arguments, status=2).stderr
