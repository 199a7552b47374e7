"""Differences that the specification leaves open, or on which its authorities disagree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Span

POOLS = ("AveragePool", "LpPool", "MaxPool")
SCATTERS = ("ScatterElements", "ScatterND")
SAME_RATIO = 0.02  # relative; enough for half precision


def is_open(span: Span, node: Node, is_source: bool) -> bool:
    """A module that the model was made from settles what the specification does not."""
    if node.outputs[0] != span.target or span.baseline is None:
        return False
    if node.op_type in POOLS:
        return _in_last_window(span, node, span.baseline)
    if is_source or span.baseline.shape != span.wanted.shape:
        return False
    differing = span.wanted != span.baseline
    if node.op_type in SCATTERS:
        return _writes_twice(span, node, span.baseline, differing)
    return node.op_type == "Cast" and _is_out_of_range(span.operand(node, 0), span.baseline.dtype, differing)


def _in_last_window(span: Span, node: Node, ours: np.ndarray) -> bool:
    """With ceil_mode, runtimes and opsets differ on whether that window exists, and on what it is divided by."""
    attributes, source, theirs = span.network.attributes(node.proto), span.shape(node.reads[0]), span.wanted
    if not attributes.get("ceil_mode") or source is None or ours.ndim != theirs.ndim:
        return False
    if ours.shape != theirs.shape:
        return theirs.shape == (*source[:2], *_with_every_window(source[2:], attributes))
    inner: Any = (..., *[slice(-1)] * (ours.ndim - 2))
    if node.op_type != "AveragePool" or span.bound().outside(theirs)[inner].any():
        return False
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    powers = np.square(ours).sum((0, 1))
    ratios = np.divide((ours * theirs).sum((0, 1)), powers, out=np.ones_like(powers), where=powers > 0)
    is_divided_otherwise = np.linalg.norm(theirs - ratios * ours) <= SAME_RATIO * np.linalg.norm(theirs)
    return bool(is_divided_otherwise and (ratios * np.prod(attributes["kernel_shape"]) >= 1 - SAME_RATIO).all())


def _writes_twice(span: Span, node: Node, ours: np.ndarray, differing: np.ndarray) -> bool:
    """Whether a scatter without a reduction has an index twice, and the other side kept another update."""
    updates = span.operand(node, 2)
    if updates is None or span.network.attributes(node.proto).get("reduction", "none") != "none":
        return False
    lost = updates[~np.isin(updates, ours)]
    return bool(np.isin(span.wanted[differing], lost).all())


def _is_out_of_range(source: Any, dtype: np.dtype, differing: np.ndarray) -> bool:
    if not is_float(source) or dtype.kind not in "iu":
        return False
    values, limits = source[differing].astype(np.float64), np.iinfo(dtype)
    return not ((limits.min - 1 < values) & (values < limits.max + 1)).any()


def _with_every_window(lengths: Sequence[int], attributes: Mapping[str, Any]) -> list[int]:
    """The output's lengths, if a window that starts in the padding counts."""
    ones = [1] * len(lengths)
    pads = np.reshape(attributes["pads"] or [0] * 2 * len(lengths), (2, -1)).sum(0)
    reach = (np.array(attributes["kernel_shape"]) - 1) * (attributes.get("dilations") or ones) + 1
    return (-((reach - pads - lengths) // (attributes["strides"] or ones)) + 1).tolist()
