"""Showing that a Conv or MatMul ran with other weights, when the other side does not say which."""

import math

import numpy as np
import onnx

from compare_tensors.backends.ort.executor import is_float
from compare_tensors.backends.ort.runtime import RunError
from compare_tensors.causes.nodes import findings
from compare_tensors.causes.nodes.search import Search
from compare_tensors.causes.nodes.weights import weight_edit
from compare_tensors.match.evidence import Evidence
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Span
from compare_tensors.results.findings import Worded

SPARE_ROWS = 1.5  # equations per unknown; with fewer, any output could be fitted
MOST_UNKNOWNS = 1200
MOST_PATCH_VALUES = 32 << 20


def other_weights(span: Span, evidence: Evidence) -> list[Worded]:
    """The weights that least squares recovers, if replaying with them leaves only noise."""
    node = span.core[-1]
    source, weight = span.operand(node, 0), span.operand(node, 1)
    if len(span.core) > 1 or not (is_float(source) and is_float(weight)) or node.reads[1] not in span.network.fixed:
        return []
    if span.baseline is None or span.before.l2 == math.inf or span.skip is not None:
        return []
    excess = span.wanted.astype(np.float64) - span.baseline
    attributes = span.network.attributes(node.proto)
    if node.op_type == "Conv" and attributes.get("group") == 1:
        rows, excess = _patches(span, node, source, weight), np.moveaxis(excess, 1, -1)
        turned = True
    elif node.op_type in ("MatMul", "Gemm") and weight.ndim == 2 and not attributes.get("transA"):
        rows, turned = source * attributes.get("alpha", 1.0), bool(attributes.get("transB"))
    else:
        return []
    if rows is None or not np.isfinite(excess).all():
        return []
    rows = rows.reshape(-1, rows.shape[-1]).astype(np.float64)
    if rows.shape[1] > MOST_UNKNOWNS or len(rows) < SPARE_ROWS * rows.shape[1] + 4 or not np.isfinite(rows).all():
        return []
    every = max(1, len(rows) // (8 * rows.shape[1] + 64)) | 1
    change = np.linalg.lstsq(rows[::every], excess.reshape(len(rows), -1)[::every])[0]
    change[np.abs(change) < 1e-4 * np.abs(change).max()] = 0
    fitted = weight + (change.T if turned else change).reshape(weight.shape)
    edit = weight_edit(node, 1, weight, fitted, span.precision)
    found = edit and Search(span, subtle=False).stated((edit,))
    if not edit or not found:
        return []
    finding = findings.from_edit(edit, evidence, findings.proof(span.before, found.after))
    return [Worded("weights", finding.summary, {**finding.params, "stated": False}, finding.evidence)]


def _patches(span: Span, node: Node, source: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """What the kernel sees at each output position: the same Conv, with one filter for each weight."""
    count = math.prod(weight.shape[1:])
    if count > MOST_UNKNOWNS or count * span.wanted.size // len(weight) > MOST_PATCH_VALUES:
        return None
    proto = onnx.NodeProto(op_type="Conv", input=node.proto.input[:2], output=["y"], attribute=node.proto.attribute)
    operators.set_attribute(proto, "activation", None)
    filters = np.eye(count, dtype=source.dtype).reshape(count, *weight.shape[1:])
    try:
        return np.moveaxis(span.executor.run(proto, [source, filters])[0], 1, -1)
    except RunError:
        return None
