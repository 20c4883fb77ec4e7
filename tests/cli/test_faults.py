"""What goes wrong around a command: its cache, its memory, a signal, or a reader that leaves."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from harness import HANG_SECONDS, Program, disagreement, targets
from nets import conv, input_layer, write_net

# The first device that keeps kernels in the cache.
COMPILING = [t for t in targets() if t.device not in ("cpu", "reference")][:1]
on_a_compiling_device = pytest.mark.parametrize("target", COMPILING, ids=str)


@pytest.fixture
def expect_answers(kiln, find_case, target, tmp_path):
    case = find_case("darknet-upsample")

    def call(cache, name="out", program=kiln, prefix=()):
        options = [*target.options, "--no-tune", "--input", case.path("input")]
        command = [*prefix, "run", *case.files, *options, "--output-dir", tmp_path / name]
        assert program(*command, env={"KILN_CACHE_DIR": cache}).stderr == ""
        for output, expected in case.expected().items():
            actual = np.load(tmp_path / name / f"{output}.npy")
            assert disagreement(actual, expected) <= case.tolerance(target.precision)

    return call


def entries(cache):
    return {path.name: path for path in cache.rglob("*") if path.is_file()}


@on_a_compiling_device
def test_eight_processes_fill_a_cache_which_then_survives_damage(expect_answers, tmp_path):
    cache = tmp_path / "cache"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: expect_answers(cache, f"out{i}"), range(8)))
    filled = entries(cache)
    assert len(filled) >= 2
    assert not any(name.endswith(".tmp") for name in filled)

    first, *others = filled.values()
    first.unlink()
    os.mkfifo(first)
    for path in others:
        path.write_bytes(path.read_bytes()[:100])
    expect_answers(cache)
    assert entries(cache).keys() == filled.keys()
    assert all(path.stat().st_size > 100 for path in filled.values())


@on_a_compiling_device
@pytest.mark.parametrize("mount_options", ["ro", "size=4k"], ids=["read-only", "full"])
def test_a_cache_that_takes_nothing_costs_only_time(kiln, expect_answers, tmp_path, mount_options):
    script = f'mount -t tmpfs -o {mount_options} none "$KILN_CACHE_DIR" && exec "$@"'
    prefix = ["--map-root-user", "--mount", "sh", "-c", script, "sh"]
    unshare = Program(Path(shutil.which("unshare") or "/bin/false"))
    (tmp_path / "cache").mkdir()
    env = {"KILN_CACHE_DIR": tmp_path / "cache"}
    if unshare(*prefix, "true", env=env, status=None).returncode:
        pytest.skip("a private mount is not allowed here")
    expect_answers(tmp_path / "cache", program=unshare, prefix=[*prefix, kiln.path])


def wait_until_writing(process, folder):
    """Returns once the process holds a file open in the folder."""
    deadline = time.monotonic() + HANG_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            links = Path(f"/proc/{process.pid}/fd").iterdir()
            if any(link.readlink().parent == folder for link in links):
                return
        time.sleep(0.01)
    pytest.fail("it never opened its result")


@pytest.fixture
def classifier(tmp_path):
    """MODEL WEIGHTS, beside the picture a.png."""
    pytest.importorskip("PIL.Image").new("RGB", (1, 1)).save(tmp_path / "a.png")
    lines = [input_layer(shape=(1, 3, 1, 1)), conv("c", "x", 5)]
    return write_net(tmp_path, *lines, weights={"c": np.ones((5, 3, 1, 1))})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_signal_leaves_the_old_result_and_nothing_else(kiln, classifier, tmp_path, number):
    folder = tmp_path / "results"
    folder.mkdir()
    (folder / "r.json").write_text("old")
    command = [kiln.path, "classify", *classifier, *["a.png"] * 20000, "--device", "cpu"]
    # Nobody reads the pipe, so the command cannot finish.
    with subprocess.Popen(
        [*command, "--json", folder / "r.json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until_writing(process, folder.resolve())
        process.send_signal(number)
        assert process.wait(HANG_SECONDS) == -number
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"r.json": "old"}


SILENT_END = (-signal.SIGPIPE, b"")


def run_unread(kiln, *arguments):
    """The exit status and the messages of a command whose reader has left."""
    reader, writer = os.pipe()
    os.close(reader)
    command = [kiln.path, *arguments]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    return result.returncode, result.stderr


@pytest.mark.parametrize(
    "command",
    [
        ["inspect"],
        ["verify", "--device", "cpu"],
        ["time", "--device", "cpu", "--runs", "1", "--no-ceilings"],
    ],
    ids=lambda command: command[0],
)
def test_a_closed_pipe_costs_no_file_and_no_message(kiln, tmp_path, command):
    files = write_net(tmp_path, input_layer(), conv("c", "x", 1), weights={"c": [[[[1]], [[2]]]]})
    assert run_unread(kiln, *command, *files, "--json", tmp_path / "r.json") == SILENT_END
    assert json.loads((tmp_path / "r.json").read_text())["model"] == str(files[0])


def test_a_closed_pipe_costs_no_junit_file(kiln, tmp_path):
    case = ["softmax", "--shape", "1x4", "--device", "cpu", "--runs", "1"]
    assert run_unread(kiln, "optest", *case, "--junit", tmp_path / "r.xml") == SILENT_END
    assert "<testcase" in (tmp_path / "r.xml").read_text()


def test_messages_for_a_closed_stream_stay_out_of_the_result(kiln, classifier, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"no picture")
    command = ["classify", *classifier, "bad.png", "a.png", "--device", "cpu", "--json", "r.json"]
    kiln(*command, status=1, cwd=tmp_path, preexec_fn=lambda: os.close(2))
    assert json.loads((tmp_path / "r.json").read_text())["images"][-1]["file"] == "a.png"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_log_that_is_appended_to_keeps_its_lines(kiln, tmp_path, stream):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with open(log, "a") as file:
        subprocess.run(
            [kiln.path, "devices", "--json", f"/dev/{stream}"], check=True, **{stream: file}
        )
    earlier, report = log.read_text().split("\n", 1)
    assert earlier == "earlier"
    assert json.loads(report)["devices"]


def test_too_little_memory_is_a_message(kiln):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    options = ["--device", "cpu", "--threads", 1, "--batch", 256]
    result = kiln("time", "yolov3-tiny", *options, status=1, preexec_fn=limit_memory)
    assert "yolov3-tiny: out of memory" in result.stderr
