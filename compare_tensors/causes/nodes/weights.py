"""Other weights: the slips that converters make with them, and how two weights differ."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from compare_tensors.backends.runtime import Value, is_array, is_float
from compare_tensors.causes.fits import dot
from compare_tensors.causes.nodes.parts import LONGEST_PATTERN
from compare_tensors.causes.verification import LEAST_GAIN
from compare_tensors.core.grid import thinned
from compare_tensors.core.tensor import Shape
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon, miss, size
from compare_tensors.replay.edits import Edit, operands
from compare_tensors.replay.span import Span
from compare_tensors.results import changes
from compare_tensors.results.changes import (
    BiasSlip,
    Change,
    ChangeBias,
    OffsetWeight,
    Plain,
    RearrangeWeight,
    ReorderGates,
    SiblingWeights,
    WeightLayout,
)

GATES = {"LSTM": "iofc", "GRU": "zrh"}  # as ONNX stacks them
GATED = (1, 2, 3)  # the positions of W, R and B
BIAS_AT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "LayerNormalization": 2, "LSTM": 3, "GRU": 3, "RNN": 3, "Add": 0}
KERNEL_LAYOUTS = (
    WeightLayout.FIRST_AXES_SWAPPED,
    WeightLayout.LAST_AXES_SWAPPED,
    WeightLayout.CHANNELS_LAST,
    WeightLayout.KERNEL_FIRST,
)
SMALLEST_MATRIX, COLOURS = 2 * 2, 3
ROUNDINGS = 4  # by which two stored copies of one weight may differ
CHUNK = 1 << 16  # values; a table may be the largest thing in memory
MOST_SIBLINGS = 4
FEW = 8  # values, up to which a weight is a constant that can be shown whole


def choices(span: Span, node: Node) -> Iterator[Change]:
    floats = {at: name for at, name in enumerate(node.reads) if name in span.network.fixed and span.holds_floats(name)}
    yield from _gate_orders(node, floats)
    if (gates := GATES.get(node.op_type)) and (at := BIAS_AT[node.op_type]) in floats:
        yield ChangeBias(floats[at], at, BiasSlip.RECURRENT_HALF_LEFT_OUT, gates)
        if "f" in gates:
            yield ChangeBias(floats[at], at, BiasSlip.ONE_ADDED_TO_FORGET_GATE, gates)
    for position, name in floats.items():
        if BIAS_AT.get(node.op_type) == position:
            yield ChangeBias(name, position, BiasSlip.LEFT_OUT)
        if _is_gain(node, position, span.shape(name) or ()):
            yield from (OffsetWeight(name, position, offset) for offset in (1, -1))
        yield from _rearrangements(name, position, span.shape(name) or ())
    yield from _sibling_weights(span, node, floats)


def _is_gain(node: Node, position: int, shape: Shape) -> bool:
    is_vector = math.prod(shape) == max(shape, default=0) > 1
    return is_vector and (node.op_type == "Mul" or ("Normalization" in node.op_type and position == 1))


def _sibling_weights(span: Span, node: Node, floats: Mapping[int, str]) -> Iterator[SiblingWeights]:
    """Gate and up, or query, key and value, in each other's place."""
    network = span.network
    if node.op_type not in ("MatMul", "Gemm", "Conv") or 1 not in floats:
        return

    def shapes(other: Node) -> list[Shape | None]:
        return [span.shape(name) or network.declared(name).lengths for name in other.reads[1:]]

    readers = (other for other in network.consumers[node.reads[0]] if other.op_type == node.op_type)
    siblings = [other for other in readers if network.data(other) == [node.reads[0]] and shapes(other) == shapes(node)]
    for other in siblings if node in siblings and len(siblings) <= MOST_SIBLINGS else ():
        if other is not node:
            first, second = sorted(map(siblings.index, (node, other)))
            values = _Constants(span, {position: other.reads[position] for position in floats})
            is_gated = len(siblings) == 2 and not _products_after(span, node).isdisjoint(_products_after(span, other))
            yield SiblingWeights(floats[1], 1, other.name, values, (first, second, len(siblings)), is_gated)


class _Constants(Mapping[int, np.ndarray]):
    """Read when they are tried, since a long span has all of a model's weights to offer. Stored as a plain dict."""

    def __init__(self, span: Span, names: Mapping[int, str]) -> None:
        self.backend, self.names = span.backend, names

    def __getitem__(self, position: int) -> np.ndarray:
        return self.backend.constant(self.names[position])

    def __iter__(self) -> Iterator[int]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


def _products_after(span: Span, node: Node) -> set[Node]:
    """The Mul nodes that its result reaches before any heavy node."""
    found, pending = set[Node](), [node]
    while pending and len(found) < LONGEST_PATTERN:
        readers = {reader for name in pending.pop().outputs for reader in span.network.consumers[name]}
        pending += (light := [each for each in readers - found if each.op_type not in operators.HEAVY])
        found.update(light)
    return {each for each in found if each.op_type == "Mul"}


def _gate_orders(node: Node, weights: Mapping[int, str]) -> Iterator[ReorderGates]:
    """Each framework stacks the gates of an LSTM or a GRU in its own order."""
    gates, gated = GATES.get(node.op_type, ""), {at: name for at, name in weights.items() if at in GATED}
    for order in itertools.islice(itertools.permutations(gates), 1, None) if gated else ():
        yield ReorderGates(gated[min(gated)], min(gated), gates, "".join(order), gated)


def _rearrangements(name: str, position: int, shape: Shape) -> Iterator[RearrangeWeight]:
    """The slips that a converter makes with a weight's layout. Each keeps the shape."""
    rank = len(shape)
    if math.prod(shape) < SMALLEST_MATRIX or rank < 2:
        return
    if rank > 2:
        yield RearrangeWeight(name, position, WeightLayout.KERNEL_FLIPPED)
        if shape[1] == COLOURS:
            yield RearrangeWeight(name, position, WeightLayout.CHANNELS_REVERSED)
    for layout in KERNEL_LAYOUTS if rank > 2 else (WeightLayout.TRANSPOSED,):
        yield RearrangeWeight(name, position, layout)
        if rank > 2 or shape[0] != shape[1]:
            yield RearrangeWeight(name, position, layout, is_inverse=True)


def _same_as(
    node: Node, position: int, ours: np.ndarray, theirs: np.ndarray, within: float
) -> RearrangeWeight | ReorderGates | OffsetWeight | None:
    for offset in (1, -1) if is_float(ours) and _is_gain(node, position, ours.shape) else ():
        if miss(ours + ours.dtype.type(offset), theirs).l2 <= within:
            return OffsetWeight(node.reads[position], position, offset)
    ranges = [np.array([side.min(), side.max()]) for side in (ours, theirs)]  # which no rearrangement changes
    if not is_float(ours) or miss(ranges[1], ranges[0]).l2 > within:
        return None
    name = node.reads[position]
    slips: list[RearrangeWeight | ReorderGates] = [*_gate_orders(node, {position: name})]
    with suppress(ValueError):  # a weight that does not hold whole gates
        for slip in (*slips, *_rearrangements(name, position, ours.shape)):
            if miss(operands(slip, lambda _: ours)[position], theirs).l2 <= within:
                return slip
    return None


def weight_edit(
    node: Node, position: int, ours: Value, theirs: Value, precision: str, by_element: bool = False
) -> Edit | None:
    """A stated edit; None if the two differ by no more than rounding, as a whole or `by_element`."""
    if not is_array(theirs):
        return None
    if ours is None:
        return Edit(node, changes.AddWeight(f"input {position}", position, theirs), stated=True)
    with np.errstate(all="ignore"):
        ours, theirs = np.asarray(ours, order="C"), np.asarray(theirs, ours.dtype, order="C")
    name, rounding = node.reads[position], ROUNDINGS * epsilon(precision) if is_float(ours) else 0
    changed = _beyond(ours, theirs, rounding) if ours.shape == theirs.shape else None
    if by_element and changed is not None and not changed.any():
        return None
    if (error := miss(theirs, ours).l2) <= rounding and not by_element:
        return None
    if max(ours.size, theirs.size) <= FEW:
        change: Change = changes.SetConstant(name, _plain_values(ours), _plain_values(theirs), position, theirs)
    elif changed is None:
        change = changes.ReplaceWeight(name, position, theirs, old_shape=ours.shape)
    else:
        same_as, rows = _same_as(node, position, ours, theirs, rounding), _rows(changed)
        change = changes.ReplaceWeight(name, position, theirs, int(changed.sum()), error, same_as=same_as, rows=rows)
    return Edit(node, change, stated=True)


def rescaled(node: Node, position: int, ours: Value, theirs: Value, scale: str) -> Edit | None:
    """A stated edit, if their dequantised weight is ours times one factor. Rounding to steps gives no such gain."""
    if not is_float(ours) or not is_float(theirs) or ours.shape != theirs.shape or ours.size <= FEW:
        return None
    own, other = (thinned(side.ravel(), CHUNK).astype(np.float64) for side in (ours, theirs))
    with np.errstate(all="ignore"):
        factor = float(dot(own, other) / dot(own, own))
    error = miss(other, own).l2
    if not factor > 0 or not error > max(LEAST_GAIN * miss(other / factor, own).l2, epsilon("bf16")):
        return None
    values = theirs.astype(ours.dtype, copy=False)
    change = changes.ReplaceWeight(node.reads[position], position, values, ours.size, error, scaled=(scale, factor))
    return Edit(node, change, stated=True)


def _beyond(ours: np.ndarray, theirs: np.ndarray, rounding: float) -> np.ndarray:
    """Where they differ by more than rounding, of each value and of a typical one: converters flush the tiniest."""
    if not rounding:
        return np.asarray(ours != theirs)
    floor, wide = rounding * size(thinned(ours.ravel(), CHUNK), False) / 2, f"f{max(ours.itemsize, 4)}"
    changed = np.empty(ours.size, bool)
    for part in (slice(start, start + CHUNK) for start in range(0, ours.size, CHUNK)):
        own, other = (side.ravel()[part].astype(wide, copy=False) for side in (ours, theirs))
        changed[part] = ~np.isclose(other, own, rounding, floor, equal_nan=True)
    return changed.reshape(ours.shape)


def _rows(changed: np.ndarray) -> range | None:
    rows = np.flatnonzero(changed.reshape(len(changed), -1).any(1))
    is_part = changed.ndim == 2 and len(rows) > 0 and rows[-1] - rows[0] < len(changed) // 2
    return range(rows[0], rows[-1] + 1) if is_part else None


def _plain_values(values: np.ndarray) -> Plain:
    items = [operators.short_float(item) if is_float(values) else item for item in values.ravel().tolist()]
    return items[0] if len(items) == 1 else items
