"""A seeded case for every version of each ONNX operator, against onnxruntime."""

import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from onnx_differential import all_schemas, judge_all


def test_every_version_agrees_with_onnxruntime():
    results = list(judge_all(all_schemas(), [1], "cpu"))
    assert [line for verdict, _, line in results if verdict in ("wrong", "refused")] == []
    assert sum(verdict == "passed" for verdict, _, _ in results) > 350
