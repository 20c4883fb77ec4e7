"""ONNX's own node tests, for the operators that docs/layers.md lists."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT

pytest.importorskip("onnx")
import onnx_nodes
import onnx_recipes

# Why a case of a supported operator may be refused: a type, an opset, or a random result.
ACCEPTED_REASONS = re.compile(
    r"NumPy type|the type \w+ is not|element type|Cast with to=|not a tensor|uses opset 1,"
    r"|\(Dropout\): it is in training mode"
)
# These have forms that are refused, as the manual says.
PARTLY_SUPPORTED = {
    "Attention",
    "Einsum",
    "GridSample",
    "If",
    "RoiAlign",
    "ScatterND",
}


def operators_in_the_code():
    sources = "".join(path.read_text() for path in (ROOT / "src/import/onnx").glob("*.c"))
    return set(re.findall(r'^    \{"([A-Z]\w+)", ', sources, re.MULTILINE))


def test_the_manual_lists_every_operator():
    table = (ROOT / "docs/layers.md").read_text().split("## Operators")[1].split("##")[0]
    assert set(re.findall(r"`([A-Z]\w+)`", table)) == operators_in_the_code()


def test_every_operator_has_a_recipe():
    assert set(onnx_recipes.RECIPES) | {"Constant", "If"} == operators_in_the_code()


def test_supported_operators_pass(exhaustive):
    supported = operators_in_the_code()
    cases = [
        case
        for case in onnx_nodes.load_cases()
        if all(node.op_type in supported for node in case.model.graph.node)
        and (exhaustive or "_expanded" not in case.name)
    ]
    assert len(cases) > 500
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda case: onnx_nodes.run_case(case, "cpu"), cases)
    failures, passed = [], set()
    for case, (verdict, reason) in zip(cases, results, strict=True):
        operators = {node.op_type for node in case.model.graph.node}
        may_be_refused = (
            "_expanded" in case.name
            or operators & PARTLY_SUPPORTED
            or ACCEPTED_REASONS.search(reason)
        )
        if verdict == "passed":
            passed |= operators
        elif verdict == "wrong" or not may_be_refused:
            failures.append((case.name, reason))
    assert failures == []
    assert passed >= PARTLY_SUPPORTED
