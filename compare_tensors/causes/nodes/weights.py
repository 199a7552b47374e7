"""Other weights: the slips that converters make with them, and how two weights differ."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from compare_tensors.backends.runtime import Value, is_array, is_float
from compare_tensors.core.tensor import Shape
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon, miss
from compare_tensors.replay.edits import Edit, operands
from compare_tensors.replay.span import Span
from compare_tensors.results import changes
from compare_tensors.results.changes import (
    BiasSlip,
    Change,
    ChangeBias,
    Plain,
    RearrangeWeight,
    ReorderGates,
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
        yield from _rearrangements(name, position, span.shape(name) or ())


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
) -> RearrangeWeight | ReorderGates | None:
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


def weight_edit(node: Node, position: int, ours: Value, theirs: Value, precision: str) -> Edit | None:
    """A stated edit; None if the two differ by no more than rounding."""
    if not is_array(theirs):
        return None
    if ours is None:
        return Edit(node, changes.AddWeight(f"input {position}", position, theirs), stated=True)
    with np.errstate(all="ignore"):
        theirs = np.asarray(theirs, ours.dtype, order="C")
    name, error, rounding = node.reads[position], miss(theirs, ours).l2, 4 * epsilon(precision)
    if error <= (rounding if is_float(ours) else 0):
        return None
    if max(ours.size, theirs.size) <= FEW:
        change: Change = changes.SetConstant(name, _plain_values(ours), _plain_values(theirs), position, theirs)
    elif ours.shape != theirs.shape:
        change = changes.ReplaceWeight(name, position, theirs, old_shape=ours.shape)
    else:
        changed, same_as = int(np.count_nonzero(ours != theirs)), _same_as(node, position, ours, theirs, rounding)
        change = changes.ReplaceWeight(name, position, theirs, changed, error, same_as=same_as)
    return Edit(node, change, stated=True)


def _plain_values(values: np.ndarray) -> Plain:
    items = [operators.short_float(item) if is_float(values) else item for item in values.ravel().tolist()]
    return items[0] if len(items) == 1 else items
