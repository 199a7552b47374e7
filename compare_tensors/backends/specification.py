"""ONNX as it is specified: onnx's reference evaluator, with the operators that it does badly or slowly replaced."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from compare_tensors.backends.runtime import RunError, Runtime, Session, Value, Values
from compare_tensors.model import operators
from compare_tensors.model.model import all_graphs

# The evaluator loops over each value of these in Python.
SLOW = operators.named(
    "AveragePool Col2Im ConvTranspose DeformConv GatherND GridSample LpPool LRN MaxPool MaxUnpool NonMaxSuppression "
    "RoiAlign Scatter ScatterElements ScatterND"
)
MOST_IN_PYTHON = 1 << 15  # values that one of them reads
# Alone, a node of these would lose the type of its value.
UNTYPED = operators.named("Optional OptionalGetElement OptionalHasElement")


class Specification(Runtime):
    name = "the specification"

    def load(self, model: onnx.ModelProto, folder: Path | None = None, threads: int = 1) -> Session:
        from onnx.reference import ReferenceEvaluator

        op_type = model.graph.node[0].op_type
        opset = next((each.version for each in model.opset_import if not operators.domain(each.domain)), 1)
        if any(_outdated(node, opset) for graph in all_graphs(model.graph) for node in graph.node):
            raise RunError(f"onnx's evaluator does not have this form of {op_type}")
        evaluator = ReferenceEvaluator(model, new_ops=_replacements())

        def run(feeds: Mapping[str, Value], seconds: float | None = None) -> Values:
            if is_slow(op_type, list(feeds.values())):
                raise RunError(f"its {op_type} is too slow for tensors of this size")
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                outputs = evaluator.run(None, dict(feeds))
            return dict(zip(evaluator.output_names, map(_plain, outputs), strict=True))

        return run


def is_slow(op_type: str, arguments: Sequence[Value]) -> bool:
    return op_type in SLOW and sum(getattr(value, "size", 0) for value in arguments) > MOST_IN_PYTHON


def through_optional(op_type: str, arguments: Sequence[Value]) -> list[Value]:
    """One of the UNTYPED operators. An optional is its value, or None."""
    value = arguments[0] if arguments else None
    if op_type == "OptionalGetElement" and value is None:
        raise RunError("the optional is empty")
    return [np.array(value is not None) if op_type == "OptionalHasElement" else value]


def _plain(value: Value) -> Value:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, object if value.dtype.kind == "U" else None, order="C")
    return value


@cache
def _replacements() -> list[Any]:
    from onnx.reference.op_run import OpRun

    class Erf(OpRun):  # the evaluator's rounds to float32
        def _run(self, x: np.ndarray) -> tuple[np.ndarray]:  # type: ignore[override]
            return (np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype),)

    class Resize(OpRun):
        def _run(self, x: np.ndarray, *lengths: Value, **given: Any) -> Any:  # type: ignore[override]
            import resize_impl

            named = zip(("roi", "scales", "sizes"), lengths, strict=False)
            stated = {name: value.tolist() for name, value in named if value is not None and value.size}
            attributes = {name: value for name, value in given.items() if value is not None}
            return (resize_impl.resize(x, **stated, **attributes),)

    return [Erf, Resize]


def _outdated(node: onnx.NodeProto, opset: int) -> bool:
    """The evaluator has only the newest form of these, or leaves part of them out."""
    if node.op_type in ("LSTM", "GRU", "RNN"):
        stated = {attribute.name for attribute in node.attribute}
        return bool(stated & {"clip", "activations", "input_forget"}) or any(node.input[4:5])
    if node.op_type == "GridSample":  # it clamps the position, where torch, which is cited, clamps each cubic tap
        texts = {attribute.s for attribute in node.attribute}
        return b"border" in texts and bool(texts & {b"cubic", b"bicubic"})
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax"):
        return opset < 13
    return node.op_type == "Upsample" or (node.op_type == "Resize" and opset < 11)
