"""These tests use the package that is built beside the program, or else an installed one."""

import importlib.util
import sys

import pytest

from harness import PROGRAM

sys.path.insert(0, str(PROGRAM.parent / "python"))
if not importlib.util.find_spec("kiln"):
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def program(kiln):
    """The program, under a name that does not hide the module."""
    return kiln
