"""These tests use the package that is built beside the program, or else an installed one."""

import importlib.util
import sys

import numpy as np
import pytest

from harness import PROGRAM

sys.path.insert(0, str(PROGRAM.parent / "python"))
if not importlib.util.find_spec("kiln"):
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def program(kiln):
    """The program, under a name that does not hide the module."""
    return kiln


@pytest.fixture(scope="module")
def case(find_case):
    """A network with several outputs, and an input of batch 2."""
    return find_case("caffe-conv-group-dilation")


@pytest.fixture(scope="module")
def x(case):
    return np.load(case.path("input"))
