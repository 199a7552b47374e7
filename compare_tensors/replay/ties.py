"""Operators that choose among equals. Either choice is right."""

from collections.abc import Iterator, Mapping

import numpy as np

from compare_tensors.core.wording import printable
from compare_tensors.model.network import Node

CHOOSERS = ("ArgMax", "ArgMin", "TopK", "Hardmax", "MaxPool")
RANKERS = ("ArgMax", "ArgMin", "TopK")


def is_specified(node: Node, attributes: Mapping[str, int], is_torch: bool) -> bool:
    """Whether the specification says which of equal values it takes. torch's own topk promises nothing."""
    if node.op_type == "TopK":
        return bool(attributes.get("sorted", 1)) and not is_torch
    return node.op_type in ("ArgMax", "ArgMin", "Hardmax")


def note(node: Node) -> str:
    return f"{printable(node.name)} ({node.op_type}) breaks a tie the other way, which is no fault."


def other_choices(
    node: Node, attributes: Mapping[str, int], source: np.ndarray, chosen: np.ndarray
) -> Iterator[np.ndarray]:
    """Other indices that a ranker could as rightly give. Each index that a tie decides changes in some of them."""
    axis = attributes["axis"]
    is_descending = node.op_type == "ArgMax" or attributes.get("largest", node.op_type == "TopK")
    keys = np.moveaxis(source.astype(np.float64), axis, -1) * (-1 if is_descending else 1)
    order = np.argsort(keys, kind="stable")
    ranked, length = np.take_along_axis(keys, order, -1), keys.shape[-1]
    places = np.arange(length)
    starts = np.maximum.accumulate(np.where(ranked != np.roll(ranked, 1, -1), places, 0), -1)
    is_last = ranked != np.roll(ranked, -1, -1)
    ends = np.minimum.accumulate(np.where(is_last, places + 1, length)[..., ::-1], -1)[..., ::-1]
    count = chosen.shape[axis] if node.op_type == "TopK" else 1
    for turn in (0, 1, -1, 2, 3, 5, 8):
        turned = (starts + (places - starts + turn) % (ends - starts))[..., :count]
        choice = np.moveaxis(np.take_along_axis(order, turned, -1), -1, axis).reshape(chosen.shape)
        if not np.array_equal(choice, chosen):
            yield choice


def is_tie(
    node: Node,
    attributes: Mapping[str, int],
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
    unsorted = node.op_type == "TopK" and not attributes.get("sorted", 1)
    if (picks := _picks(node, name, source.astype(np.float64), ours, theirs, axis, unsorted)) is None:
        return False
    if unsorted:
        picks = [np.sort(side, axis) for side in picks]
    with np.errstate(all="ignore"):
        reach = slack * np.abs(picks[0][np.isfinite(picks[0])]).max(initial=0)
        return bool(((picks[0] == picks[1]) | (np.abs(picks[0] - picks[1]) <= reach)).all())


def _picks(
    node: Node, name: str, source: np.ndarray, ours: np.ndarray, theirs: np.ndarray, axis: int, unsorted: bool
) -> list[np.ndarray] | None:
    """The values that each side's output stands for; None if theirs is no choice at all."""
    if node.op_type == "Hardmax":
        is_one_hot = np.isin(theirs, (0, 1)).all() and (theirs.sum(axis) == 1).all()
        return [(source * ours).sum(axis), (source * theirs).sum(axis)] if is_one_hot else None
    if ours.dtype.kind == "i" and name == node.proto.output[-1] and node.op_type != "MaxPool":
        sides = [side if side.ndim == source.ndim else np.expand_dims(side, axis) for side in (ours, theirs)]
        repeats = (np.diff(np.sort(sides[1], axis), axis=axis) == 0).any()
        if repeats or theirs.min() < 0 or theirs.max() >= source.shape[axis]:
            return None
        return [np.take_along_axis(source, side, axis) for side in sides]
    if unsorted:
        return [ours.astype(np.float64), theirs.astype(np.float64)]
    if ours.dtype.kind == "i" and name != node.proto.output[0] and 0 <= theirs.min() <= theirs.max() < source.size:
        return [source.ravel()[ours], source.ravel()[theirs]]
    return None
