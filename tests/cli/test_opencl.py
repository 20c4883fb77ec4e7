"""What a user is told when OpenCL cannot be used."""

import pytest

from harness import DATA

MODEL = DATA / "layers" / "darknet-upsample" / "net.cfg"


def test_no_platform_says_what_to_install(kiln, tmp_path):
    env = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    done = kiln("time", MODEL, "--device", "opencl", status=2, env=env)
    assert "OpenCL driver for your GPU" in done.stderr


@pytest.fixture
def pocl(kiln, tmp_path):
    """The environment for PoCL alone, whose faults and limits can be set."""
    if "pthread-" not in kiln("devices").stdout:
        pytest.skip("PoCL is not installed")
    return {"OCL_ICD_VENDORS": "pocl.icd", "KILN_CACHE_DIR": str(tmp_path)}


def test_a_device_below_the_least_is_refused_with_the_cause(kiln, pocl):
    env = pocl | {"POCL_MAX_WORK_GROUP_SIZE": "16"}
    done = kiln("time", MODEL, "--device", "opencl", status=2, env=env)
    assert "lacks groups of 32 work items" in done.stderr


def test_a_failed_compile_gives_the_log_and_a_way_out(kiln, pocl):
    env = pocl | {"POCL_EXTRA_BUILD_FLAGS": "-Dposition=0"}
    done = kiln("time", MODEL, "--device", "opencl", status=2, env=env)
    assert "use --device cpu" in done.stderr
    assert "It said: error" in done.stderr
