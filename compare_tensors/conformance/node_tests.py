"""ONNX's node tests. The onnx package makes them as their modules are imported."""

import re
import warnings
from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from compare_tensors.backends.randomness import is_random
from compare_tensors.backends.runtime import Runtime
from compare_tensors.conformance.case import Case, is_portable, standalone
from compare_tensors.conformance.oracle import Oracle
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.model import operators
from compare_tensors.model.model import Model
from compare_tensors.results import Unchecked

NOT_PORTABLE = "it takes or gives a sequence, an optional or a type that numpy lacks"
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "its divisor counts where a window overhangs the end, which onnxruntime and three other runtimes leave out"
    ),
    "test_roialign_mode_max": "its outputs are those of onnxruntime, which warns that they are incorrect",
}


def by_operator(op_types: Collection[str]) -> dict[str, list[Case | Unchecked]]:
    """Without the expanded forms, which test other operators."""
    found: dict[str, list[Case | Unchecked]] = {op_type: [] for op_type in op_types}
    for test in _collected(found.__contains__):
        nodes = test.model.graph.node
        if "_expanded" not in test.name and len(nodes) == 1 and nodes[0].op_type in found:
            found[nodes[0].op_type].append(_case(test))
    return found


def _case(test: Any) -> Case | Unchecked:
    if test.name in DISPUTED:
        return Unchecked(test.name, DISPUTED[test.name])
    graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
    arguments = {value.name: _array(each) for value, each in zip(graph.input, inputs, strict=True)}
    stated = {value.name: _array(each) for value, each in zip(graph.output, outputs, strict=True)}
    are_tensors = all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))
    if not are_tensors or not all(map(is_portable, (*arguments.values(), *stated.values()))):
        return Unchecked(test.name, NOT_PORTABLE)
    if is_random(Model(test.model, test.name), graph.node[0], arguments.get):
        return Unchecked(test.name, "its output is random")
    opsets = {operators.domain(each.domain): each.version for each in test.model.opset_import}
    tolerance = Tolerance(test.atol, test.rtol)
    return standalone(test.name, graph.node[0], arguments, opsets, stated=stated, tolerance=tolerance)


def in_settled_opset(case: Case, yardstick: Runtime) -> Case:
    """Runtimes refuse onnx's newest opset. An older one will do if onnxruntime gives the stated outputs in it."""
    newest, op_type = onnx.defs.onnx_opset_version(), case.node.op_type
    if case.opsets.get("") != newest or not onnx.defs.has(op_type, newest - 1):
        return case
    opsets = case.opsets | {"": onnx.defs.get_schema(op_type, newest - 1).since_version}
    older = standalone(case.name, case.node, case.arguments, opsets, stated=case.stated, tolerance=case.tolerance)
    oracle = Oracle(older, yardstick)
    return older if older.is_valid() and oracle.authority is oracle.yardstick else case


def _collected(is_wanted: Callable[[str], bool]) -> list[Any]:
    """onnx's own `collect_testcases` imports every module, and its filter holds for the life of the process."""
    package = import_module("onnx.backend.test.case.node")
    home, state = Path(package.__path__[0]), np.random.get_state()
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for file in sorted(home.rglob("[!_]*.py")):
                if any(map(is_wanted, re.findall(r'"([A-Z]\w+)"', file.read_text(encoding="utf-8")))):
                    import_module(".".join((package.__name__, *file.relative_to(home).with_suffix("").parts)))
    finally:
        np.random.set_state(state)  # they seed it
    return list(package._NodeTestCases)


def _array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, object if value.dtype.kind in "US" else None, order="C")
    return value
