"""What all commands share: options, help, exit statuses and streams."""

import os
import pty
import re
import subprocess

import pytest

from nets import conv, input_layer, write_net


@pytest.fixture
def net(tmp_path):
    return write_net(tmp_path, input_layer(), conv("c", "x", 3))[0]


def test_every_command_has_help_that_fits_the_page(kiln):
    for prefix in ([], ["ck"]):
        menu = kiln(*prefix, "--help").stdout
        names = re.findall(r"^  (\S+)  ", menu, re.MULTILINE)
        assert names
        for name in names:
            text = kiln(*prefix, name, "--help").stdout
            assert text.startswith("usage: kiln")
            assert max(map(len, (menu + text).splitlines())) <= 100, name


def test_version(kiln):
    assert re.fullmatch(r"kiln \d+\.\d+\.\d+\n", kiln("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--bogus"], "no option --bogus"),
        (["--devcie", "cpu"], "did you mean --device?"),
        (["--batch-size=2"], "did you mean --batch?"),
        (["-threads", "2"], "did you mean --threads?"),
        (["--batch"], "--batch needs a value"),
        (["--batch", "0"], "--batch: expected"),
        (["--batch", "2,"], "--batch: expected"),
        (["--batch", "99999999999"], "--batch: expected"),
        (["--shape", "1x2x"], "--shape: expected"),
        (["--shape", "1x2x3x4", "--batch", "2"], "conflicts"),
        (["--precision", "int8"], "'int8'"),
        (["--runs", "1.5"], "--runs: expected"),
        (["--duration", "nan"], "--duration: expected"),
        (["--no-tune=1"], "takes no value"),
        (["--sort", "colour"], "'colour'"),
        (["--device", "tpu"], "unknown device"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--json", "/absent/folder/a.json"], "cannot write"),
        (["--json", "-", "--csv", "-"], "standard output"),
        (["--batch", "1,2", "--trace", "-"], "cannot sweep"),
        (["a", "b"], "'b'"),
    ],
)
def test_bad_usage_gets_one_message(kiln, net, arguments, words):
    result = kiln("time", net, *arguments, status=2)
    assert words in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_no_command_or_no_model_is_bad_usage(kiln):
    assert "usage" in kiln(status=2).stderr
    assert "no command 'tiem'; did you mean time?" in kiln("tiem", status=2).stderr
    assert "comes first" in kiln("--device", "cpu", "time", status=2).stderr
    assert "MODEL" in kiln("time", status=2).stderr


def test_options_go_anywhere_in_either_form(kiln, net):
    report = kiln.json("inspect", "--shape=x=3X2x5x6", net, "--batch", "3")
    assert report["outputs"][0]["shape"] == [3, 3, 5, 6]


def test_inspect_takes_the_options_of_a_build(kiln, net):
    options = ["--device", "cpu", "--threads", 1, "--precision", "fp16", "--no-tune"]
    assert kiln.json("inspect", net, *options) == kiln.json("inspect", net)
    assert "unknown device" in kiln("inspect", net, "--device", "tpu", status=2).stderr


def test_an_option_that_swallows_an_input_is_caught(kiln, net, tmp_path):
    weights = tmp_path / "net.caffemodel"
    weights.write_text("precious")
    assert "looks like an input" in kiln("build", net, "-o", weights, status=2).stderr
    assert weights.read_text() == "precious"


def test_a_result_never_replaces_an_input(kiln, net):
    before = net.read_bytes()
    assert "overwritten" in kiln("inspect", net, "--json", net, status=2).stderr
    assert net.read_bytes() == before


def test_an_engine_file_never_replaces_its_labels(kiln, net, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_text("a\nb\nc\n")
    assert "is an input" in kiln("build", net, "--labels", labels, "-o", labels, status=2).stderr
    assert labels.read_text() == "a\nb\nc\n"


def test_of_a_repeated_result_the_last_counts(kiln, net, tmp_path):
    assert "Parameters" in kiln("inspect", net, "--json", "-", "--json", tmp_path / "a").stdout


def test_a_short_option_is_no_value(kiln, net, tmp_path):
    assert '"file"' in kiln("build", net, "--json", "-o", tmp_path / "a", "--device=cpu").stdout


def test_a_profile_may_come_through_a_pipe(kiln, net, tmp_path):
    saved = tmp_path / "a.json"
    kiln("time", net, "--device", "cpu", "--runs", 1, "--no-ceilings", "--json", saved)
    result = kiln("compare", saved, "/dev/stdin", "--fail-above", "5%", input=saved.read_text())
    assert "not more than 5% slower" in result.stdout


def test_two_results_never_share_a_file(kiln, net, tmp_path):
    result = kiln("inspect", net, "--json", "a", "--dot", "./a", cwd=tmp_path, status=2)
    assert "cannot both go" in result.stderr


def test_a_full_disk_is_a_failure(kiln, net):
    assert "cannot write" in kiln("inspect", net, "--json", "/dev/full", status=1).stderr
    with open("/dev/full", "w") as full:
        result = subprocess.run([kiln.path, "inspect", net], stdout=full, check=False)
    assert result.returncode == 1


@pytest.mark.parametrize(("no_color", "is_colored"), [("", True), ("1", False)])
def test_colour_is_for_terminals_that_want_it(kiln, net, no_color, is_colored):
    assert "\033" not in kiln("inspect", net).stdout
    reader, writer = pty.openpty()
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([kiln.path, "inspect", net], stdout=writer, env=env, check=True)
    shown = os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    assert (b"\033[" in shown) == is_colored


def test_devices_explains_each_and_names_the_default(kiln):
    report = kiln.json("devices")
    usable = [device["id"] for device in report["devices"] if device["available"]]
    assert {"cpu", "reference", report["auto"]} <= set(usable)
    assert all(device["available"] or device["reason"] for device in report["devices"])


def test_auto_never_picks_opencl_on_a_processor(kiln):
    report = kiln.json("devices", env={"OCL_ICD_VENDORS": "/etc/OpenCL/vendors"})
    gpus = [device["id"] for device in report["devices"] if device["is_gpu"]]
    assert report["auto"] == [*gpus, "cpu"][0]


def test_a_precision_that_the_device_lacks_is_reported(kiln, net):
    options = ["--device", "cpu", "--precision", "fp16", "--runs", 1, "--no-ceilings"]
    result = kiln("time", net, *options)
    assert "no FP16" in result.stderr
    assert "cpu, fp32" in result.stdout
