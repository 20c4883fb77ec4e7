"""Compares kiln with onnxruntime on seeded models of one node, at every version of each operator.

    python3 tests/onnx_differential.py [--device cpu] [--rounds 5] [--match TEXT] [--verbose]

ONNX's own evaluator is a second opinion, where onnxruntime differs or lacks the case. A case that
neither of them can run is no valid model, and is skipped.
"""

import argparse
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnx_nodes
from onnx_recipes import RECIPES, Dice, constant

FIRST_OPSET = 7
DTYPES = {"float": np.float32, "int32": np.int32, "int64": np.int64}
DTYPES |= {"uint8": np.uint8, "bool": np.bool_}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict


def all_schemas():
    """Each version of each operator that holds at some opset which kiln reads."""
    found = {}
    for name in RECIPES:
        for opset in range(FIRST_OPSET, onnx.defs.onnx_opset_version() + 1):
            if onnx.defs.has(name, opset):
                schema = onnx.defs.get_schema(name, opset)
                if not schema.deprecated:
                    found[name, schema.since_version] = schema
    return list(found.values())


def as_input(value):
    """An array to feed, a constant, or None."""
    if isinstance(value, np.ndarray):
        return value if value.size else constant(value)
    if value is None or isinstance(value, onnx.TensorProto):
        return value
    array = np.asarray(value)
    return constant(array.astype(np.float32) if array.dtype == float else array)


def make_case(schema, seed):
    dtypes = [
        dtype for name, dtype in DTYPES.items() if f"tensor({name})" in schema.inputs[0].types
    ]
    dice = Dice([seed, schema.since_version, *schema.name.encode()], schema, dtypes)
    values, named = RECIPES[schema.name](dice)
    values += [named.get(formal.name) for formal in schema.inputs[len(values) :]]
    while values[-1] is None:
        values.pop()
    inputs = {f"in{i}": as_input(value) for i, value in enumerate(values)}
    outputs = [f"out{i}" for i in range(dice.output_count)]
    node = helper.make_node(
        schema.name,
        ["" if value is None else name for name, value in inputs.items()],
        outputs,
        **{name: value for name, value in named.items() if name in schema.attributes},
    )
    feeds = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    graph = helper.make_graph([node], "case", [], map(helper.make_empty_tensor_value_info, outputs))
    for name, value in inputs.items():
        if name in feeds:
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
        elif value is not None:
            graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(value), name))
    opset = helper.make_opsetid("", max(schema.since_version, FIRST_OPSET))
    model = helper.make_model(graph, opset_imports=[opset], ir_version=10)
    return Case(f"{schema.name}-{schema.since_version} seed {seed}", model, feeds)


def ask_onnxruntime(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    return session.run(None, case.feeds)


def ask_evaluator(case):
    return ReferenceEvaluator(case.model).run(None, case.feeds)


def answer(ask, case):
    try:
        return [np.asarray(output) for output in ask(case)]
    except Exception:  # each has its own ways to refuse
        return None


def difference(actual, expected):
    reasons = map(onnx_nodes.difference, actual, expected)
    return next(filter(None, reasons), None)


def judge(case, device):
    """Gives a verdict, and its reason."""
    first = answer(ask_onnxruntime, case)
    expected = first or answer(ask_evaluator, case)
    if not expected:
        return "skipped", ""
    try:
        actual = onnx_nodes.run_model(case.model, case.feeds, device)
    except onnx_nodes.RunError as error:
        return error.verdict, str(error)
    if not (reason := difference(actual, expected)):
        return "passed" if first else "passed by the evaluator", ""
    second = answer(ask_evaluator, case)
    if second and not difference(actual, second):
        return "passed by the evaluator", f"onnxruntime differs: {reason}"
    return "wrong", reason


def describe(case):
    shapes = [f"{value.dtype}{list(value.shape)}" for value in case.feeds.values()]
    for stored in case.model.graph.initializer:
        array = numpy_helper.to_array(stored)
        shapes.append(f"{stored.name}={array.tolist() if array.size < 11 else list(array.shape)}")
    return " ".join([helper.printable_node(case.model.graph.node[0]), *shapes])


def judge_all(schemas, seeds, device):
    """Gives each case's verdict, its reason, and a line that reports it."""
    for schema in schemas:
        for seed in seeds:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                case = make_case(schema, seed)
                verdict, reason = judge(case, device)
                line = f"{verdict}: {case.name}: {describe(case)}: {reason}"
            yield verdict, reason, line


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="cases for each version")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--match", default="", help="keep the operators whose names hold this")
    parser.add_argument("--verbose", action="store_true", help="also list second opinions")
    options = parser.parse_args()
    schemas = [schema for schema in all_schemas() if options.match in schema.name]
    seeds = range(options.first_seed, options.first_seed + options.rounds)
    counts = Counter()
    for verdict, reason, line in judge_all(schemas, seeds, options.device):
        counts[verdict] += 1
        if verdict in ("wrong", "refused") or (reason and options.verbose):
            print(line, flush=True)
    operators = {schema.name for schema in schemas}
    tally = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    print(f"{len(operators)} operators, {len(schemas)} versions: {tally}")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
