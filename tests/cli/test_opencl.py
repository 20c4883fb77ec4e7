"""What a user is told when OpenCL cannot be used."""

import pytest

from harness import DATA

MODEL = DATA / "layers" / "darknet-upsample" / "net.cfg"


def test_no_platform_says_what_to_install(kiln, tmp_path):
    env = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    done = kiln("time", MODEL, "--device", "opencl", status=2, env=env)
    assert "OpenCL driver for your GPU" in done.stderr


def test_a_failed_compile_gives_the_log_and_a_way_out(kiln, tmp_path):
    if "pthread-" not in kiln("devices").stdout:
        pytest.skip("only PoCL's compiler can be made to fail")
    env = {
        "OCL_ICD_VENDORS": "pocl.icd",
        "POCL_EXTRA_BUILD_FLAGS": "-Dposition=0",
        "KILN_CACHE_DIR": str(tmp_path),
    }
    done = kiln("time", MODEL, "--device", "opencl", status=2, env=env)
    assert "use --device cpu" in done.stderr
    assert "It said: error" in done.stderr
