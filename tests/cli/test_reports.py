"""kiln time and kiln inspect: their figures, and the files that they write."""

import csv
import json
import shutil
import subprocess
import unicodedata
from itertools import pairwise

import pytest

from nets import conv, input_layer, layer, write_net

QUICK = ["--device", "cpu", "--threads", 1, "--runs", 4, "--warmup", 0]
AWKWARD_NAMES = [
    "</script><script>document.title='owned'</script><!--",
    '=cmd|"/c calc"!A1;@sum',
    'quote" back\\N &lt; /*DATA*/',
    "\033[31mred\nline",
    "卷积" * 40,
    b"latin\xe9",
]


def chain(folder, names):
    """Convolutions in a row, which stay a step each."""
    pairs = zip(names, ["x", *names], strict=False)
    return write_net(folder, input_layer(), *(conv(name, below, 4) for name, below in pairs))[0]


def as_text(name):
    return name if isinstance(name, str) else name.decode(errors="replace")


def columns(line):
    return sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in line)


@pytest.fixture(scope="module")
def awkward(kiln, tmp_path_factory):
    """A folder with every report of a network whose names are meant to cause trouble."""
    folder = tmp_path_factory.mktemp("reports")
    model = chain(folder, AWKWARD_NAMES)
    reports = [f"--{kind}={folder / kind}" for kind in ("json", "csv", "trace", "export-profile")]
    shown = kiln("time", model, *QUICK, *reports, "--html", folder / "page.html").stdout
    shown += kiln("inspect", model, "--dot", folder / "dot").stdout
    (folder / "terminal").write_text(shown + kiln("verify", model, "--device", "cpu").stdout)
    return folder


def test_json_follows_the_contract(kiln, find_case):
    case = find_case("darknet-shortcut")
    report = kiln.json("time", *case.files, *QUICK, "--batch", 2)
    assert (report["device"], report["precision"], report["batch"]) == ("cpu", "fp32", 2)
    assert report["runs"] == 4
    assert report["build_ms"] > 0
    for latency in (report["latency_ms"], report["host_latency_ms"]):
        assert 0 < latency["min"] <= latency["median"] <= latency["p90"] <= latency["p99"]
    rows = report["per_layer_info"]
    assert [row["index"] for row in rows] == list(range(len(rows)))
    working = {row["name"] for row in kiln.json("inspect", *case.files)["layers"] if row["flops"]}
    assert working <= {name for row in rows for name in row["layers"]}
    ceilings = report["ceilings"]
    for row in rows:
        assert all(source < row["index"] for source in row["sources"])
        limits = {
            "compute": row["flops"] / ceilings["flops_per_s"] * 1e3,
            "memory": row["bytes"] / ceilings["bytes_per_s"] * 1e3,
            "latency": ceilings["step_ms"],
        }
        assert limits[row["bound"]] == pytest.approx(max(limits.values()), abs=2e-6)


def test_the_terminal_view_is_plain_text_that_fits(awkward):
    text = (awkward / "terminal").read_text()
    assert "\033" not in text
    assert "Most worth attention" in text
    assert max(map(columns, text.splitlines())) <= 100


def test_names_survive_in_every_json_format(awkward):
    names = list(map(as_text, AWKWARD_NAMES))
    rows = json.loads((awkward / "json").read_text())["per_layer_info"]
    assert [name for row in rows if row["flops"] for name in row["layers"]] == names

    events = json.loads((awkward / "trace").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == [row["name"] for row in rows]
    for a, b in pairwise(spans):  # in whole nanoseconds, as Perfetto reads them
        assert 0 <= int(b["ts"] * 1000) - int(a["ts"] * 1000) - int(a["dur"] * 1000) <= 3

    count, *exported = json.loads((awkward / "export-profile").read_text())
    assert count == {"count": 4}
    assert set(exported[0]) == {"name", "timeMs", "averageMs", "medianMs", "percentage"}
    assert sum(row["percentage"] for row in exported) == pytest.approx(100)


def test_csv_holds_no_formula(awkward):
    with open(awkward / "csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert all(None not in row and float(row["time_ms"]) >= 0 for row in rows)
    assert "'" + AWKWARD_NAMES[1].replace(";", ";'") in [row["name"] for row in rows]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_the_names_as_they_are(awkward):
    drawing = json.loads(subprocess.check_output(["dot", "-Tjson", awkward / "dot"]))
    drawn = {step.get("text") for node in drawing["objects"] for step in node["_ldraw_"]}
    assert set(AWKWARD_NAMES[:3]) <= drawn


def test_the_drawing_can_show_fusion(kiln, tmp_path):
    files = write_net(tmp_path, input_layer(), conv("c", "x", 4), layer("r", "ReLU", "c"))
    assert kiln("inspect", *files, "--dot").stdout.count("->") == 3
    fused = kiln("inspect", *files, "--dot", "--optimized").stdout
    assert fused.count("->") == 2
    assert r"c\nr\n(conv, relu)" in fused


def test_the_page_is_self_contained(awkward):
    page = (awkward / "page.html").read_text()
    assert page.count("</script>") == 2
    assert not any(mark in page for mark in ("<!--", " src=", " href=", "url(", "@import"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_draws_itself_in_a_browser(awkward):
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = ["chromium", *options, f"--user-data-dir={awkward / 'browser'}", "--dump-dom"]
    page = subprocess.check_output(
        [*command, (awkward / "page.html").as_uri()], text=True, timeout=120
    )
    steps = len(json.loads((awkward / "json").read_text())["per_layer_info"])
    assert page.count('<tr id="step-') == page.count("<g class") == steps
    assert page.count("<circle") == len(AWKWARD_NAMES)
    assert "net.prototxt - kiln</title>" in page
    assert "&lt;/script&gt;&lt;script&gt;" in page


def test_steps_can_be_sorted(kiln, tmp_path):
    model = chain(tmp_path, ["b10", "b9", "a"])
    table = kiln("time", model, *QUICK, "--sort", "name", "--brief").stdout.split("\n\n")[1]
    names = [line.split()[-1] for line in table.splitlines() if "(copy)" not in line]
    assert names == ["Layers", "a", "b9", "b10"]


def test_a_sweep_records_a_failed_point_and_goes_on(kiln, tmp_path):
    pairs = "reshape_param { shape { dim: -1 dim: 48 } }"  # needs an even batch
    files = write_net(tmp_path, input_layer(), layer("r", "Reshape", "x", parameters=pairs))
    table = tmp_path / "sweep.csv"
    options = ["--batch", "2,3,4", "--precision", "fp16,fp32", "--csv", table, "--no-ceilings"]
    points = kiln.json("time", *files, *QUICK, *options, status=1)["sweep"]
    assert [point["batch"] for point in points] == [2, 3, 4, 2, 3, 4]
    assert all("no FP16" in point["error"] for point in points[:3])
    assert ["latency_ms" in point for point in points[3:]] == [True, False, True]
    assert "layer 'r'" in points[4]["error"]
    assert len(table.read_text().splitlines()) == 7


def test_the_timed_engine_can_be_checked(kiln, find_case):
    files = find_case("darknet-yolo-two-heads").files
    check = kiln.json("time", *files, *QUICK, "--batch", 3, "--check")["check"]
    assert (check["device"], check["passed"]) == ("reference", True)
    assert 0 < check["error"] <= check["bound"] == 2e-4
