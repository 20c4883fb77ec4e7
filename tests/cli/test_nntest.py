"""The programs that stand in for ck-nntest's."""

import json

import numpy as np
import pytest

import harness

PROGRAMS = {
    # The default input and output shapes.
    "fullyconnected": ([1, 3, 1, 1], [1, 1, 1, 1]),
    "conv": ([1, 1, 7, 7], [1, 1, 1, 1]),
    "directconv": ([1, 1, 5, 5], [1, 1, 1, 1]),
    "winogradconv": ([1, 1, 5, 5], [1, 1, 1, 1]),
    "depthwiseconv": ([1, 1, 7, 7], [1, 1, 5, 5]),
    "avgpool": ([1, 1, 7, 7], [1, 1, 1, 1]),
    "softmax": ([1, 3, 1, 1], [1, 3, 1, 1]),
}


def shape_variables(side, shape):
    return {f"CK_{side}_SHAPE_{axis}": size for axis, size in zip("NCHW", shape, strict=True)}


def draws(count, seed=42):
    """nntest's floats, from the definition of glibc's generator."""
    r = [seed]
    for i in range(1, 344 + count):
        if i < 31:
            r.append(16807 * r[-1] % (2**31 - 1))
        else:
            r.append(r[i - 31] if i < 34 else (r[i - 31] + r[i - 3]) % 2**32)
    whole = (np.array(r[344:]) >> 1) % 2000001 - 1000000
    return whole.astype(np.float32) / np.float32(1e6)


@pytest.fixture
def ck(kiln, tmp_path):
    """Runs a program in an empty folder, on the CPU unless the options say otherwise."""

    def run(program, variables=None, *options, status=0):
        env = {"KILN_DEVICE": "cpu"} | (variables or {})
        return kiln("ck", program, "--threads", 1, *options, env=env, cwd=tmp_path, status=status)

    run.output = lambda: np.fromfile(tmp_path / "tmp-ck-output.bin", np.float32)
    run.samples = lambda: json.loads((tmp_path / "tmp-ck-output.json").read_text())
    run.timer = lambda: json.loads((tmp_path / "tmp-ck-timer.json").read_text())
    return run


def published_rows(program, corpus):
    lines = (corpus / "nntest" / "published.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if row["program"] == program]
    for row in rows:
        row["variables"] = json.loads((corpus / "nntest" / row["case"]).read_text())
    return rows


def is_small(row):
    sizes = row["variables"]
    inputs, outputs = (
        np.prod([sizes.get(f"CK_{side}_SHAPE_{axis}", 1) for axis in "CHW"])
        for side in ("IN", "OUT")
    )
    return (inputs * outputs if row["program"] == "fullyconnected" else inputs + outputs) < 3e6


@pytest.mark.parametrize(
    "program",
    ["fullyconnected", "conv", "depthwiseconv", "avgpool", "softmax", "reshape", "resizebilinear"],
)
def test_published_outputs(ck, corpus, device, program, exhaustive):
    rows = published_rows(program, corpus)
    if not exhaustive:
        if device.startswith("opencl") and program not in ("fullyconnected", "depthwiseconv"):
            pytest.skip("OpenCL compilers are slow: use --exhaustive")
        rows = [row for row in rows if is_small(row)]
        rows = rows[:: -(-len(rows) // (5 if device == "cpu" else 1))]
    assert rows
    for row in rows:
        ck(program, row["variables"], "--device", device)
        samples = np.array(ck.samples())
        assert len(samples) == row["length"], row["case"]
        assert np.abs(samples[row["at"]] - row["values"]).max() <= 0.001, row["case"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_defaults(ck, program):
    ck(program)
    state = ck.timer()["run_time_state"]
    shapes = tuple([state[f"{side}_shape_{axis}"] for axis in "NCHW"] for side in ("in", "out"))
    assert shapes == PROGRAMS[program]
    assert (state["rnd_seed"], state["data_bits"]) == (42, 32)
    assert ck.samples() == ck.output().tolist()


@pytest.mark.parametrize("seed", [42, 1, 2**31 - 1])
def test_inputs_are_the_same_bits(ck, seed):
    ck("reshape", {"CK_IN_SHAPE_C": 500, "CK_OUT_SHAPE_H": 500, "CK_SEED": seed})
    assert ck.output().tobytes() == draws(500, seed).tobytes()


def test_weight_and_bias_constants_count(ck):
    constants = {"CK_IN_WEIGHTS_CONST_VALUE": 0.5, "CK_IN_BIAS_CONST_VALUE": -2}
    ck("fullyconnected", shape_variables("IN", [2, 10, 6, 6]) | {"CK_OUT_SHAPE_C": 3} | constants)
    sums = draws(720).reshape(2, 360).sum(1)
    assert sums[0] == pytest.approx(0.66348, abs=1e-4)
    assert ck.output() == pytest.approx(np.repeat(0.5 * sums - 2, 3), abs=1e-4)


def test_depthwise_is_channels_last(ck):
    variables = {"CK_DEPTHWISE_KERNEL": 2, "CK_DEPTHWISE_DEPTH_MULTIPLIER": 2}
    ck("depthwiseconv", shape_variables("IN", [1, 3, 2, 3]) | variables)
    x, weights = np.split(draws(18 + 24), [18])
    x, weights = x.reshape(2, 3, 3, 1), weights.reshape(2, 2, 3, 2)
    expected = [(x[:, left : left + 2] * weights).sum((0, 1)) for left in range(2)]
    assert ck.output() == pytest.approx(np.ravel(expected), abs=1e-5)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, lambda x: [x[:3, :3].mean()]),
        ({"CK_POOL_PAD": 1}, lambda x: [x[:2, :2].sum() / 9, x[:2, 1:].sum() / 9]),
        ({"CK_POOL_PAD": 1, "CK_EXCLUDE_PADDING": 1}, lambda x: [x[:2, :2].mean()]),
        ({"CK_POOL_PAD_SCHEME": 1}, lambda x: [x[:3, :3].mean(), x[:3, 2:].mean()]),
    ],
)
def test_avgpool_padding(ck, variables, expected):
    window = {"CK_POOL_KERNEL": 3, "CK_POOL_STRIDE": 2}
    ck("avgpool", shape_variables("IN", [1, 1, 4, 4]) | window | variables)
    first = expected(draws(16).reshape(4, 4))
    assert len(ck.output()) == (4 if variables else 1)
    assert ck.output()[: len(first)] == pytest.approx(first, abs=1e-6)


GEMM = {"CK_GEMM_M": 3, "CK_GEMM_K": 2, "CK_GEMM_N": 4, "CK_GEMM_ALPHA": 2, "CK_GEMM_BETA": 0.5}


def test_gemm(ck):
    ck("gemm", GEMM)
    a, b, c = np.split(draws(26), [6, 14])
    expected = 2 * (a.reshape(3, 2) @ b.reshape(2, 4)).ravel() + 0.5 * c
    assert ck.output() == pytest.approx(expected, abs=1e-5)
    timer = ck.timer()
    state = timer["run_time_state"]
    assert [state[f"out_shape_{axis}"] for axis in "NCHW"] == [1, 1, 3, 4]
    assert "in_shape_N" not in state
    assert timer["flops"] == 2 * 24 + 3 * 12
    assert timer["GFLOPS"] == pytest.approx(timer["Gflops"] / state["time_test"])


def test_gemm_matrix_from_a_file_uses_no_draws(ck, tmp_path):
    a = np.arange(6, dtype=np.float32)
    a.tofile(tmp_path / "case.A")
    files = {"CK_DATASET_PATH": f"{tmp_path}/", "CK_DATASET_FILENAME": "case"}
    printed = ck("gemm", GEMM | files | {"CK_PRINT_IN_TENSOR": 1}).stdout
    assert "A 1x1x3x2:\n0.000000 1.000000\n" in printed
    b, c = np.split(draws(20), [8])
    expected = 2 * (a.reshape(3, 2) @ b.reshape(2, 4)).ravel() + 0.5 * c
    assert ck.output() == pytest.approx(expected, abs=1e-5)
    a[:5].tofile(tmp_path / "case.A")
    assert "takes 24 bytes, but there are 20" in ck("gemm", GEMM | files, status=1).stderr


def test_timer_file(ck, tmp_path):
    files = {"XOPENME_TIME_FILE": "times.json", "CK_OUT_RAW_DATA": "raw"}
    ck("softmax", files | {"CK_ADD_RAW_NNTEST_OUTPUT": "yes", "API_TOKEN": "private"})
    assert {path.name for path in tmp_path.iterdir()} == {"times.json", "raw", "tmp-ck-output.json"}
    timer = json.loads((tmp_path / "times.json").read_text())
    state = timer["run_time_state"]
    assert timer["execution_time"] == pytest.approx(state["time_setup"] + state["time_test"])
    assert timer["execution_time_kernel_0"] == timer["execution_time"]
    assert timer["execution_time_kernel_1"] == state["time_test"] > 0
    assert timer["post_processed"] == "yes"
    assert timer["output"] == ck.samples()
    assert timer["env"]["CK_OUT_RAW_DATA"] == "raw"
    assert "API_TOKEN" not in timer["env"]


def test_large_outputs_are_sampled(ck):
    ck("reshape", {"CK_IN_SHAPE_C": 150528, "CK_OUT_SHAPE_C": 150528})
    places, position = [], 0.0
    while position < 150528:
        places.append(int(position))
        position += 150528 / 100000
    assert ck.samples() == ck.output()[places].tolist()


def test_validation(ck, tmp_path):
    ck("softmax")
    values = ck.samples()
    (tmp_path / "tmp-ck-output.bin").rename(tmp_path / "saved.bin")
    assert "passed" in ck("softmax", {}, "--expect", "saved.bin").stdout
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps([values[0], values[1] + 0.002, values[2]]))
    assert "\n1) " in ck("softmax", {}, "--expect", saved, status=1).stdout
    ck("softmax", {"CK_ABS_DIFF_THRESHOLD": 0.003}, "--expect", saved)
    saved.write_text(json.dumps(values[:2]))
    assert "3 values, and 2" in ck("softmax", {}, "--expect", saved, status=1).stdout
    np.full(3, np.nan, np.float32).tofile(tmp_path / "saved.bin")
    assert "3 of 3" in ck("softmax", {}, "--expect", "saved.bin", status=1).stdout
    assert "missing.json" in ck("softmax", {}, "--expect", "missing.json", status=1).stderr
    assert "overwritten" in ck("softmax", {}, "--expect", "tmp-ck-output.json", status=1).stderr
    assert "sums to" in ck("softmax", {"CK_SOFTMAX_BATCH_SUM": 2}, status=1).stdout


@pytest.mark.parametrize(
    ("program", "name", "value"),
    [
        ("conv", "CK_CONV_KERNEL", "3x3"),
        ("conv", "CK_CONV_STRIDE", "0"),
        ("conv", "CK_IN_SHAPE_C", "2.5"),
        ("conv", "CK_IN_BIAS_CONST_VALUE", "nan"),
        ("gemm", "CK_GEMM_ALPHA", "1,5"),
        ("avgpool", "CK_POOL_PAD_SCHEME", "3"),
        ("softmax", "CK_IN_SHAPE_H", "2"),
        ("softmax", "CK_SEED", "random"),
        ("softmax", "CK_ABS_DIFF_THRESHOLD", "small"),
        ("softmax", "CK_COMPUTE_DEVICE_ID", "gpu"),
    ],
)
def test_bad_variable_is_named(ck, tmp_path, program, name, value):
    assert name in ck(program, {name: value}, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_opencl_choice(ck):
    absent = {"CK_COMPUTE_PLATFORM_ID": 99}
    ck("softmax", absent)
    assert ck.timer()["device"] == "cpu"
    assert "CK_COMPUTE_PLATFORM_ID" in ck("softmax", absent, "--device", "auto", status=1).stderr
    if any(target.device.startswith("opencl") for target in harness.targets()):
        ck("softmax", {"CK_COMPUTE_PLATFORM_ID": 0, "KILN_DEVICE": ""})
        assert ck.timer()["device"].startswith("opencl")


def test_link_runs_its_program(kiln, tmp_path):
    (tmp_path / "avgpool").symlink_to(kiln.path)
    assert (
        "avgpool on cpu"
        in harness.Program(tmp_path / "avgpool")("--device=cpu", cwd=tmp_path).stdout
    )
