"""kiln.Engine, as a Python user meets it."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kiln
from binding import Lender, assert_close


@pytest.fixture(scope="module")
def engine(case):
    return kiln.Engine(*case.files, device="cpu", batch=4, threads=1)


def test_describes_itself(engine, case, x, program):
    assert (engine.device, engine.precision) == ("cpu", "fp32")
    assert engine.inputs == [kiln.Port("data", (4, *x.shape[1:]), "float32")]
    assert {port.name for port in engine.outputs} == case.expected().keys()
    assert kiln.__version__ in program("--version").stdout


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: {"data": x},
        np.asfortranarray,
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f8"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
        Lender,
    ],
    ids=[
        "plain",
        "dict",
        "fortran",
        "reversed",
        "gaps",
        "big-endian",
        "unaligned",
        "list",
        "dlpack",
    ],
)
def test_takes_any_form_of_array(engine, case, x, form):
    assert_close(engine.run(form(x)), case.expected())


@pytest.mark.parametrize("batch", [1, 3, 4])
def test_serves_every_batch_up_to_the_largest(engine, case, x, batch):
    items = np.arange(batch) % len(x)
    assert_close(engine.run(x[items]), {k: v[items] for k, v in case.expected().items()})


def test_a_result_outlives_the_next_run_and_the_engine(case, x):
    engine = kiln.Engine(*case.files, device="cpu", shape=x.shape)
    first = engine.run(x)
    engine.run(np.zeros_like(x))
    del engine
    gc.collect()
    assert_close(first, case.expected())


def test_writes_into_the_callers_arrays(engine, case, x):
    out = {name: np.zeros_like(array) for name, array in case.expected().items()}
    outputs = engine.run(x, out=out)
    assert all(outputs[name] is out[name] for name in out)
    assert_close(out, case.expected())
    for spoil in (np.asfortranarray, np.float64, lambda a: a[:1], lambda a: a.astype(">f4"), list):
        with pytest.raises(ValueError, match="writable, contiguous float32"):
            engine.run(x, out={name: spoil(array) for name, array in out.items()})


def test_a_result_may_overwrite_its_input(tmp_path):
    model = tmp_path / "net.cfg"
    model.write_text("[net]\nwidth=8\nheight=8\nchannels=4\n[maxpool]\nsize=3\nstride=1\n")
    engine = kiln.Engine(model, device="cpu")
    values = np.random.default_rng(1).random((1, 4, 8, 8), np.float32)
    expected = engine.run(values)
    np.testing.assert_equal(engine.run(values, out=values), expected)
    values.flags.writeable = False
    with pytest.raises(ValueError, match="writable"):
        engine.run(values, out=values)


def test_a_call_keeps_no_reference(engine, x):
    out = engine.run(x)
    wide = x.astype(np.float64)
    watched = [x, wide, out, *out.values()]
    before = list(map(sys.getrefcount, watched))
    engine.run(x, out=out)
    engine.run(wide, out=out)
    with pytest.raises(ValueError, match="must be writable"):
        engine.run(x[:1], out=out)
    assert list(map(sys.getrefcount, watched)) == before


def test_threads_share_an_engine(engine, x):
    inputs = [x * scale for scale in range(64)]
    with ThreadPoolExecutor(4) as pool:
        for given, outputs in zip(inputs, pool.map(engine.run, inputs), strict=True):
            np.testing.assert_equal(outputs, engine.run(given))


def test_gives_chosen_tensors(case, x):
    name = min(case.expected())
    engine = kiln.Engine(*case.files, device="cpu", shape={"data": x.shape}, outputs=name)
    assert_close(engine.run(x), {name: case.expected()[name]})


def test_none_asks_for_the_default(case, x):
    engine = kiln.Engine(*case.files, device="cpu", shape=x.shape, batch=None, precision=None)
    assert_close(engine.run(x), case.expected())


def test_detections_are_cut_to_the_rows_found(find_case):
    case = find_case("caffe-yufacedetectnet-v1-ssd")
    outputs = kiln.Engine(*case.files, device="cpu").run(np.load(case.path("input")))
    assert_close(outputs, case.expected())


def test_a_saved_engine_opens_again(engine, case, x, tmp_path):
    engine.save(tmp_path / "net.kiln")
    assert_close(kiln.Engine(tmp_path / "net.kiln", device="cpu").run(x), case.expected())


def test_refuses_inputs_that_do_not_fit(engine, x):
    for wrong in (x[0], x[:0], x[..., 1:], np.tile(x, (3, 1, 1, 1)), np.float32(1)):
        with pytest.raises(ValueError, match="the engine takes 'data' of shape"):
            engine.run(wrong)
    with pytest.raises(ValueError, match=r"dict of the inputs \['data'\]"):
        engine.run({"picture": x})
    with pytest.raises(TypeError, match="complex"):
        engine.run(x * 1j)


def test_errors_carry_the_librarys_message(case, tmp_path):
    with pytest.raises(kiln.Error, match=r"absent\.cfg") as caught:
        kiln.Engine(tmp_path / "absent.cfg")
    assert pickle.loads(pickle.dumps(caught.value)).code == "bad_input"
    with pytest.raises(kiln.Error, match="tpu"):
        kiln.Engine(*case.files, device="tpu")
    with pytest.raises(ValueError, match="auto, fp32, fp16"):
        kiln.Engine(*case.files, precision="int8")
    with pytest.raises(TypeError, match="unknown option 'batchsize'"):
        kiln.Engine(*case.files, batchsize=2)


def test_without_weights_it_times_but_does_not_answer(case, x):
    engine = kiln.Engine(case.path("model"), device="cpu", shape=x.shape, threads=1)
    with pytest.raises(ValueError, match="has no weights"):
        engine.run(x)
    profile = engine.profile(runs=3)
    assert profile.latency_ms > 0
    for step in profile.steps:
        assert step["name"] in repr(profile)
        assert f"<td>{step['name']}</td>" in profile._repr_html_()


def test_notices_are_logged(case, caplog):
    kiln.Engine(*case.files, device="cpu", precision="fp16")
    assert [record.name for record in caplog.records] == ["kiln"]
    assert "FP32" in caplog.text.upper()


def test_ctrl_c_stops_a_build():
    """The other thread runs only if the build has released the GIL."""
    tasks, started = [], threading.Event()

    def progress(*task):
        tasks.append(task)
        started.set()

    def interrupt():
        started.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A job that a script starts in the background ignores SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            kiln.Engine("resnet50", device="cpu", batch=range(1, 9), progress=progress)
    finally:
        sys.setswitchinterval(interval)
        signal.signal(signal.SIGINT, handler)
    _, done, total = tasks[-1]
    assert done < total


FORK = """
import os, signal, sys, numpy, kiln
engine = kiln.Engine(*sys.argv[2:], device=sys.argv[1], tune=False)
x = numpy.zeros(engine.inputs[0].shape)
engine.run(x)
if os.fork() == 0:
    signal.alarm(60)
    try:
        engine.run(x)
    except kiln.Error as error:
        print(error, flush=True)
    del engine
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


def test_a_forked_child_runs_or_is_told_why_not(find_case, device):
    command = [sys.executable, "-c", FORK, device, *find_case("darknet-upsample").files]
    env = os.environ | {"PYTHONPATH": str(Path(kiln.__file__).parent.parent)}
    said = subprocess.check_output(command, env=env, text=True)
    assert ("forked" in said) == (device not in ("cpu", "reference"))


def test_takes_torchs_host_tensors(engine, case, x):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(x).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert_close(engine.run(tensor), case.expected())
