"""kiln compare, on profiles from kiln, tensorrt-time and trtexec."""

import json

import pytest


def ours(latency, *rows):
    info = [{"name": "?", "layers": layers, "time_ms": time} for layers, time in rows]
    return {"latency_ms": {"median": latency}, "per_layer_info": info}


@pytest.fixture
def compare(kiln, tmp_path):
    def call(a, b, *arguments, **options):
        (tmp_path / "a.json").write_text(json.dumps(a))
        # As a Windows editor would save it.
        (tmp_path / "b.json").write_text(json.dumps(b, indent=1), "utf-8-sig", newline="\r\n")
        return kiln.json("compare", tmp_path / "a.json", tmp_path / "b.json", *arguments, **options)

    return call


def groups(report):
    return [(" ".join(row["layers"]), row["a_ms"], row["b_ms"]) for row in report["groups"]]


def test_different_fusions_line_up(compare):
    a = ours(7, (["a", "b"], 1), (["c"], 2), (["d"], 4))
    b = ours(56, (["a"], 8), (["b", "c"], 16), (["e"], 32))
    assert groups(compare(a, b)) == [("a b c", 3, 24), ("d", 4, None), ("e", None, 32)]


def test_tensorrt_names_are_taken_apart(compare):
    a = ours(99, (["c1"], 1), (["r1"], 1), (["x"], 2), (["y"], 2), (["s", "f(1, 2)", "m"], 3))
    old = [("c1 + r1", 5), ("x||y", 6), ("c1 + r1 input reformatter 0", 1)]
    report = compare(a, {"per_layer_info": [{"name": n, "time_ms": t} for n, t in old]})
    assert groups(report)[:2] == [("c1 r1", 2, 6), ("x y", 4, 6)]
    assert (report["total"], report["a_ms"], report["b_ms"]) == ("sum", 9, 12)

    new = [
        ("Reformatting CopyNode for Input Tensor 0 to x || y", 1),
        ("x || y", 2),
        ("c1 + PWN(PWN(s, f(1, 2)), m)", 4),
    ]
    rows = [{"name": n, "timeMs": 10 * t, "averageMs": t, "medianMs": t} for n, t in new]
    lined_up = groups(compare(a, [{"count": 10}, *rows]))
    assert lined_up == [("c1 s f(1, 2) m", 4, 4), ("r1", 1, None), ("x y", 4, 3)]


def test_tensorrt_copies_count_with_their_layer(compare):
    names = ["/a", "/a_copy_output", "/a_output_0 copy", "reshape_before_/a", "reshape_after_/a"]
    rows = [{"name": name, "averageMs": 1} for name in names]
    assert groups(compare(ours(1, (["/a"], 1)), rows)) == [("/a", 1, 5)]


@pytest.mark.parametrize(("latency", "status"), [(0.5, 0), (1.1, 0), (1.11, 1)])
def test_a_regression_sets_the_status(compare, latency, status):
    a, b = ours(1, (["a"], 1)), ours(latency, (["a"], 1))
    assert compare(a, b, "--fail-above", 10, status=status)["passed"] == (status == 0)
    assert compare(a, b)["passed"]


def test_kiln_reads_what_it_writes(kiln, find_case, tmp_path):
    a, b = tmp_path / "a.json", tmp_path / "b.json"
    timing = ["time", *find_case("caffe-batchnorm-scale").files, "--runs", 1, "--no-ceilings"]
    kiln(*timing, "--device", "cpu", "--export-profile", a)
    kiln(*timing, "--device", "reference", "--json", b)
    rows = kiln.json("compare", a, b)["groups"]
    assert any(row["b_steps"] > row["a_steps"] > 0 for row in rows)
    assert "Sum of the steps" in kiln("compare", a, b).stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"a": }', "line 2"),
        pytest.param("[" * 2000, "limit of 1000 levels", id="deep"),
        ("{} {}", "not valid JSON"),
        ('{"layers": []}', "holds no profile"),
        ('{"sweep": []}', "sweep"),
        ('[{"name": "a"}]', "row 0"),
    ],
)
def test_other_files_are_refused(kiln, tmp_path, text, words):
    path = tmp_path / "bad.json"
    path.write_text(text)
    message = kiln("compare", path, path, status=2).stderr
    assert "bad.json" in message
    assert words in message
