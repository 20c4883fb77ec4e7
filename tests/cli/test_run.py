"""kiln run: the .npy files that it reads and writes, and recovery from FP16 overflow."""

import numpy as np
import pytest

from harness import targets
from nets import conv, input_layer, layer, overflowing_net, save, write_net

VALUES = np.arange(24).reshape(1, 2, 3, 4)


@pytest.fixture
def run(kiln, tmp_path):
    """Runs a network, by default |x|, on the CPU. Outputs go to tmp_path / "out"."""

    def call(*arguments, lines=None, **options):
        files = write_net(tmp_path, *(lines or [input_layer(), layer("y", "AbsVal", "x")]))
        fixed = ["--device", "cpu", "--output-dir", tmp_path / "out"]
        return kiln("run", *files, *fixed, *arguments, **options)

    return call


@pytest.mark.parametrize(
    ("dtype", "order", "version"),
    [
        ("<f2", "C", (1, 0)),
        ("<f4", "C", (2, 0)),
        ("<f4", "F", (3, 0)),
        (">f4", "C", (1, 0)),
        (">f8", "F", (1, 0)),
        ("u1", "C", (1, 0)),
        (">u8", "C", (1, 0)),
        (">i4", "C", (1, 0)),
        ("<i8", "F", (1, 0)),
        ("?", "C", (1, 0)),
    ],
)
def test_any_layout_of_input_gives_the_same_values(run, tmp_path, dtype, order, version):
    array = (VALUES if "u" in dtype else VALUES - 9).astype(dtype, order=order)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    run("--input", tmp_path / "x.npy")
    output = np.load(tmp_path / "out" / "y.npy")
    assert output.dtype == np.float32
    np.testing.assert_array_equal(output, np.abs(array.astype(np.float32)))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data + b"\0", "left over"),
        (lambda data: b"", "not a NumPy"),
        (lambda data: b"PK\3\4" + data, ".npz"),
        (lambda data: data.replace(b"<f4", b"<c8"), "'<c8'"),
        (lambda data: data.replace(b"(1, 2", b"(?, 2"), "header is damaged"),
        (lambda data: data.replace(b"(1, 2", b"(-1,2"), "impossible"),
        (lambda data: data.replace(b"NUMPY\1", b"NUMPY\7"), "version 7"),
    ],
)
def test_a_bad_array_is_named(run, tmp_path, spoil, words):
    path = save(tmp_path / "x.npy", np.float32(VALUES))
    path.write_bytes(spoil(path.read_bytes()))
    message = run("--input", path, status=2).stderr
    assert "x.npy" in message
    assert words in message
    assert not (tmp_path / "out").exists()


def test_inputs_go_by_name_and_set_the_shape(run, tmp_path):
    subtract = "eltwise_param { coeff: 1 coeff: -1 }"
    lines = [
        input_layer("a"),
        input_layer("b"),
        layer("y", "Eltwise", "a", "b", parameters=subtract),
    ]
    a = save(tmp_path / "n=1.npy", np.full((3, 1, 2, 2), 5.0))
    b = save(tmp_path / "b.npy", np.full((3, 1, 2, 2), 2.0))
    run("--input", f"b={b}", "--input", f"a={a}", lines=lines)
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "y.npy"), np.full((3, 1, 2, 2), 3))

    usual = save(tmp_path / "usual.npy", VALUES)
    assert "input 'b'" in run("--input", f"a={usual}", lines=lines, status=2).stderr
    assert "NAME=" in run("--input", a, "--input", b, lines=lines, status=2).stderr
    assert "--shape" in run("--input", a, "--shape", "1x1x2x2", status=2).stderr


def test_outputs_stay_in_their_folder_and_never_share_a_file(run, tmp_path):
    names = ["a/b", "a_b", "../up", "..", "é" * 300, "é" * 301, "new\nline"]
    lines = [input_layer()] + [
        layer(name, "Power", "x", parameters=f"power_param {{ shift: {i} }}")
        for i, name in enumerate(names)
    ]
    run("--input", save(tmp_path / "x.npy", VALUES), lines=lines)
    shifts = {path.name: np.load(path).flat[0] for path in (tmp_path / "out").iterdir()}
    assert sorted(shifts.values()) == list(range(len(names)))
    assert shifts["a_b.npy"] == 1


def test_an_output_never_replaces_an_input(run, tmp_path):
    (tmp_path / "out").mkdir()
    path = save(tmp_path / "out" / "y.npy", -VALUES)
    assert "overwritten" in run("--input", path, status=2).stderr
    np.testing.assert_array_equal(np.load(path), -VALUES)


def test_a_report_never_replaces_an_output(run, tmp_path):
    path = save(tmp_path / "x.npy", VALUES)
    report = tmp_path / "out" / "y.npy"
    assert "a file of its own" in run("--input", path, "--json", report, status=2).stderr


def test_inner_tensors_can_be_asked_for(run, tmp_path):
    lines = [input_layer(), layer("r", "ReLU", "x"), layer("y", "Sigmoid", "r")]
    path = save(tmp_path / "x.npy", VALUES - 9)
    run("--input", path, "--output", "r", "--output", "r", lines=lines)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["r.npy"]
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "r.npy"), np.maximum(VALUES - 9, 0))


def test_the_report_may_lie_among_the_outputs(run, tmp_path):
    run("--input", save(tmp_path / "x.npy", VALUES), "--json", tmp_path / "out" / "report.json")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"y.npy", "report.json"}


def test_a_file_is_no_output_folder(run, tmp_path):
    (tmp_path / "out").touch()
    assert "not a folder" in run("--input", save(tmp_path / "x.npy", VALUES), status=2).stderr


def test_answers_need_weights(run, tmp_path):
    lines = [input_layer(), conv("c", "x", 3)]
    result = run("--input", save(tmp_path / "x.npy", VALUES), lines=lines, status=2)
    assert "no weights" in result.stderr


@pytest.mark.parametrize("target", [t for t in targets() if t.precision == "fp16"], ids=str)
def test_an_overflow_is_named_and_recomputed(kiln, tmp_path, target):
    files = overflowing_net(tmp_path)
    values = np.linspace(1, 100, 32, dtype=np.float32).reshape(1, 8, 2, 2)
    options = [*target.options, "--no-tune", "--input", save(tmp_path / "x.npy", values)]
    result = kiln("run", *files, *options, "--output-dir", tmp_path)
    assert result.stderr.count("overflowed in layer 'up") == 1
    np.testing.assert_allclose(np.load(tmp_path / "down.npy"), values, rtol=1e-6)

    assert kiln.json("time", *files, *options, "--runs", 1, "--no-ceilings")["precision"] == "fp32"
    report = kiln.json("verify", *files, *options, status=1)
    first = report["steps"][report["first_failure"]]
    assert (first["verdict"], first["layers"][0]) == ("overflow", "up")
