"""Operators that choose among equals. Either choice is right."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from compare_tensors.graph.network import Node

CHOOSERS = ("ArgMax", "ArgMin", "TopK", "Hardmax", "MaxPool")


def is_tie(
    node: Node,
    attributes: Mapping[str, Any],
    name: str,
    source: np.ndarray,
    ours: np.ndarray,
    theirs: np.ndarray,
    slack: float,
) -> bool:
    """Whether both outputs pick the same values from `source`, to within `slack` times the largest."""
    if ours.shape != theirs.shape or not ours.size:
        return False
    axis = attributes.get("axis")
    axis = -1 if axis is None else axis
    source = source.astype(np.float64)
    unsorted = node.op_type == "TopK" and not attributes.get("sorted", 1)
    if node.op_type == "Hardmax":
        if not (np.isin(theirs, (0, 1)).all() and (theirs.sum(axis) == 1).all()):
            return False
        picks = [(source * side).sum(axis) for side in (ours, theirs)]
    elif ours.dtype.kind != "i" or name != node.proto.output[-1] or node.op_type == "MaxPool":
        if unsorted:
            picks = [ours.astype(np.float64), theirs.astype(np.float64)]
        elif (
            ours.dtype.kind == "i" and name != node.proto.output[0] and 0 <= theirs.min() <= theirs.max() < source.size
        ):
            picks = [source.ravel()[side] for side in (ours, theirs)]
        else:
            return False
    else:
        sides = [side if side.ndim == source.ndim else np.expand_dims(side, axis) for side in (ours, theirs)]
        repeats = (np.diff(np.sort(sides[1], axis), axis=axis) == 0).any()
        if repeats or theirs.min() < 0 or theirs.max() >= source.shape[axis]:
            return False
        picks = [np.take_along_axis(source, side, axis) for side in sides]
    if unsorted:
        picks = [np.sort(side, axis) for side in picks]
    with np.errstate(all="ignore"):
        reach = slack * np.abs(picks[0][np.isfinite(picks[0])]).max(initial=0)
        return bool(((picks[0] == picks[1]) | (np.abs(picks[0] - picks[1]) <= reach)).all())
