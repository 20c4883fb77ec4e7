"""Fixtures for the tests that use kiln as a user does. docs/contributing.md lists them."""

import os

import pytest

import harness


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="also run the large networks on slow devices, and time every topology",
    )
    parser.addoption(
        "--require-corpus",
        action="store_true",
        default=os.environ.get("CI") == "true",
        help="fail without the corpus, in place of skipping its tests (the default if CI=true)",
    )


def pytest_configure(config):
    # PoCL would compile each kernel a second time, for its work-group size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    if not harness.PROGRAM.is_file():
        raise pytest.UsageError(f"{harness.PROGRAM} is missing: build it, or set KILN_PROGRAM")
    if config.getoption("require_corpus") and not harness.cases("trained"):
        raise pytest.UsageError(f"there is no corpus in {harness.CORPUS}: set KILN_CORPUS")


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs on each device; `target`, in each precision too."""
    if "device" in metafunc.fixturenames and not is_parametrized(metafunc, "device"):
        devices = [target.device for target in harness.targets() if target.precision == "fp32"]
        metafunc.parametrize("device", devices)
    if "target" in metafunc.fixturenames and not is_parametrized(metafunc, "target"):
        metafunc.parametrize("target", harness.targets(), ids=str)


def is_parametrized(metafunc, name):
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0]
        if name in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, unless KILN_CACHE_DIR names one for them."""
    os.environ.setdefault("KILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def kiln():
    """The program: kiln("time", "resnet50"), kiln(..., status=2), kiln.json("inspect", ...)."""
    return harness.Program(harness.PROGRAM)


@pytest.fixture(scope="session")
def corpus():
    """The corpus's folder. The test is skipped without it."""
    if not harness.cases("trained"):
        pytest.skip("the corpus is absent (set KILN_CORPUS)")
    return harness.CORPUS


@pytest.fixture(scope="session")
def find_case(request):
    """Gives the harness.Case of a name. The test is skipped if that needs an absent corpus."""

    def find(name):
        for kind in ("layer", "trained", "topology"):
            for case in harness.cases(kind):
                if case["name"] == name:
                    return case
        request.getfixturevalue("corpus")
        raise KeyError(name)

    return find


@pytest.fixture(scope="session")
def exhaustive(request):
    return request.config.getoption("exhaustive")
