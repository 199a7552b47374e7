"""Showing that a Conv or MatMul ran with other weights, when the other side does not say which."""

import math
from dataclasses import replace

import numpy as np
import onnx

from compare_tensors.backends.runtime import RunError, is_float
from compare_tensors.causes.fits import least_squares
from compare_tensors.causes.nodes.caveats import kept
from compare_tensors.causes.nodes.search import Search
from compare_tensors.causes.nodes.weights import weight_edit
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Span
from compare_tensors.results.findings import Finding
from compare_tensors.results.node_findings import Replayed

SPARE_ROWS = 1.5  # equations per unknown; with fewer, any output could be fitted
SPARE_EQUATIONS = 4  # on top of those
MOST_UNKNOWNS = 1200
NEGLIGIBLE = 1e-4  # of the largest change in a weight
MOST_PATCH_VALUES = 32 << 20


def other_weights(span: Span, role: str) -> list[Finding]:
    """The weights that least squares recovers, if replaying with them leaves only noise."""
    node = span.core[-1]
    source, weight = span.operand(node, 0), span.operand(node, 1)
    if len(span.core) > 1 or not (is_float(source) and is_float(weight)) or node.reads[1] not in span.network.fixed:
        return []
    if span.before.l2 == math.inf or span.skip is not None or (change := _change(span, node, source, weight)) is None:
        return []
    change[np.abs(change) < NEGLIGIBLE * np.abs(change).max()] = 0
    edit = weight_edit(node, 1, weight, weight + change.reshape(weight.shape), span.precision)
    found = edit and Search(span, subtle=False).stated((edit,))
    if not edit or not found:
        return []
    return [kept(replace(edit, stated=False), role, Replayed(span.before.l2, found.after.l2))]


def _change(span: Span, node: Node, source: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    assert span.baseline is not None
    excess = span.wanted.astype(np.float64) - span.baseline
    attributes = span.network.attributes(node.proto)
    if node.op_type == "Conv" and attributes.get("group") == 1:
        rows, excess, turned = _patches(span, node, source, weight), np.moveaxis(excess, 1, -1), True
    elif node.op_type in ("MatMul", "Gemm") and weight.ndim == 2 and not attributes.get("transA"):
        rows, turned = source * attributes.get("alpha", 1.0), bool(attributes.get("transB"))
    else:
        return None
    if rows is None:
        return None
    rows = rows.reshape(-1, rows.shape[-1]).astype(np.float64)
    if rows.shape[1] > MOST_UNKNOWNS or len(rows) < SPARE_ROWS * rows.shape[1] + SPARE_EQUATIONS:
        return None
    every = max(1, len(rows) // (8 * rows.shape[1] + 64)) | 1
    change = least_squares(rows[::every], excess.reshape(len(rows), -1)[::every])
    return change.T if turned and change is not None else change


def _patches(span: Span, node: Node, source: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """What the kernel sees at each output position: the same Conv, with one filter for each weight."""
    count = math.prod(weight.shape[1:])
    if count > MOST_UNKNOWNS or count * span.wanted.size // len(weight) > MOST_PATCH_VALUES:
        return None
    proto = onnx.NodeProto(op_type="Conv", input=node.proto.input[:2], output=["y"], attribute=node.proto.attribute)
    operators.set_attribute(proto, "activation", None)
    filters = np.eye(count, dtype=source.dtype).reshape(count, *weight.shape[1:])
    try:
        return np.moveaxis(span.backend.run(proto, [source, filters])[0], 1, -1)
    except RunError:
        return None
