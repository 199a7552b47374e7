"""Other weights: the slips that converters make with them, and the wording of a difference between two."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from compare_tensors.backends.ort.executor import is_array, is_float
from compare_tensors.backends.ort.runtime import Value
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, counted, number, printable
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon, miss
from compare_tensors.replay.span import Edit, Span

GATES = {"LSTM": "iofc", "GRU": "zrh"}  # as ONNX stacks them
TORCH_GATES = ("ifco", "rzh")
GATED = (1, 2, 3)  # the positions of W, R and B
BIAS_AT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "LayerNormalization": 2, "LSTM": 3, "GRU": 3, "RNN": 3}


Change = Callable[[np.ndarray], np.ndarray]  # made only when it is tried, since a span may hold gigabytes of weights


def choices(span: Span, node: Node) -> Iterator[Edit]:
    shapes = {
        position: span.shape(name) or ()
        for position, name in enumerate(node.reads)
        if name in span.network.fixed and span.holds_floats(name)
    }
    if node.op_type in GATES:
        yield from _recurrent_choices(node, [position for position in GATED if position in shapes])
    for position, shape in shapes.items():
        name = node.reads[position]
        if BIAS_AT.get(node.op_type) == position or (node.op_type == "Add" and position == 0):
            phrase = f"leaves out the bias {printable(name)}"
            yield Edit(node, "weights", name, phrase=phrase, operands={position: np.zeros_like})
        for how, change in _rearrangements(shape):
            yield Edit(node, "weights", name, None, how, f"has {printable(name)} {how}", operands={position: change})


def _recurrent_choices(node: Node, positions: Sequence[int]) -> Iterator[Edit]:
    gates, names = GATES[node.op_type], [node.reads[position] for position in positions]
    for how, order in _gate_orders(gates) if names else ():
        operands = {position: partial(_regated, order) for position in positions}
        yield Edit(node, "weights", names[0], None, how, f"has {printable(', '.join(names))} {how}", operands=operands)
    if (at := BIAS_AT[node.op_type]) not in positions:
        return

    def gate(bias: np.ndarray) -> np.ndarray:
        """Which gate each entry is for: first come the input's gates, then the state's."""
        return np.arange(bias.shape[-1]) * 2 * len(gates) // bias.shape[-1]

    phrase = f"leaves out the recurrent half of the bias {printable(names[-1])}"
    yield Edit(node, "weights", names[-1], phrase=phrase, operands={at: lambda bias: bias * (gate(bias) < len(gates))})
    if "f" in gates:
        phrase, forget = "adds 1 to the bias of the forget gate", gates.index("f")
        yield Edit(node, "weights", names[-1], phrase=phrase, operands={at: lambda bias: bias + (gate(bias) == forget)})


def _gate_orders(gates: str) -> Iterator[tuple[str, list[int]]]:
    """Each framework stacks the gates of an LSTM or a GRU in its own order."""
    for order in itertools.islice(itertools.permutations(gates), 1, None):
        whose = " (PyTorch's)" * ("".join(order) in TORCH_GATES)
        how = f"with the gates in the order {', '.join(order)}{whose}, not {', '.join(gates)}"
        yield how, [gates.index(gate) for gate in order]


def _regated(order: Sequence[int], weight: np.ndarray) -> np.ndarray:
    stacks = len(weight) * (2 if weight.ndim == 2 else 1)  # for each direction; a bias has two
    return weight.reshape(stacks, len(order), -1)[:, order].reshape(weight.shape)


def _rearrangements(shape: Shape) -> Iterator[tuple[str, Change]]:
    """The slips that a converter makes with a weight's layout. Each keeps the shape."""
    rank = len(shape)
    if math.prod(shape) < 4 or rank < 2:
        return
    spatial = tuple(range(2, rank))
    orders: dict[str, tuple[int, ...]] = {"transposed": (1, 0)}
    if rank > 2:
        orders = {
            "transposed in its first two axes": (1, 0, *spatial),
            "transposed in its last two axes": (*range(rank - 2), rank - 1, rank - 2),
            "laid out channels-last (OHWI)": (0, *spatial, 1),
            "laid out kernel-first (HWIO)": (*spatial, 1, 0),
        }
        yield "with its kernel flipped", partial(np.flip, axis=spatial)
        if shape[1] == 3:
            yield "with its input channels reversed", partial(np.flip, axis=1)
    for how, order in orders.items():
        yield how, partial(_turned, shape, order)
        if (turned := tuple(shape[axis] for axis in order)) != shape or rank > 2:
            yield f"read as if {how}", partial(_turned, turned, np.argsort(order).tolist())


def _turned(shape: Shape, order: Sequence[int], weight: np.ndarray) -> np.ndarray:
    return weight.reshape(shape).transpose(order).reshape(weight.shape)


def _how_rearranged(node: Node, position: int, ours: np.ndarray, theirs: np.ndarray, within: float) -> str | None:
    ranges = [np.array([side.min(), side.max()]) for side in (ours, theirs)]  # which no rearrangement changes
    if not is_float(ours) or miss(ranges[1], ranges[0]).l2 > within:
        return None
    gates = GATES.get(node.op_type, "") if position in GATED else ""
    regated = ((how, partial(_regated, order)) for how, order in _gate_orders(gates))
    changes: list[tuple[str, Change]] = [*regated, *_rearrangements(ours.shape)]
    with suppress(ValueError):  # a weight that does not hold whole gates
        return next((how for how, change in changes if miss(change(ours), theirs).l2 <= within), None)
    return None


def weight_edit(node: Node, position: int, ours: Value, theirs: Value, precision: str) -> Edit | None:
    """None if the two differ by no more than rounding."""
    if not is_array(theirs):
        return None
    name = node.reads[position]
    if ours is None:
        phrase = f"gives it a weight as input {position}, where there is none"
        return Edit(node, "weights", f"input {position}", phrase=phrase, operands={position: theirs}, stated=True)
    with np.errstate(all="ignore"):
        theirs = np.asarray(theirs, ours.dtype, order="C")
    error = miss(theirs, ours).l2
    if error <= (4 * epsilon(precision) if is_float(ours) else 0):
        return None
    edit = Edit(node, "weights", name, operands={position: theirs}, stated=True)
    if max(ours.size, theirs.size) <= 8:
        return replace(edit, ours=_plain_values(ours), theirs=_plain_values(theirs))
    if ours.shape != theirs.shape:
        return replace(
            edit,
            phrase=f"has {printable(name)} in another shape",
            ours=bracketed(ours.shape),
            theirs=bracketed(theirs.shape),
        )
    if how := _how_rearranged(node, position, ours, theirs, 4 * epsilon(precision)):
        return replace(edit, theirs=how, phrase=f"has {printable(name)} {how}")
    changed = f"{np.count_nonzero(ours != theirs):,} of {counted(ours.size, 'value')}"
    return replace(
        edit, phrase=f"has other weights in {printable(name)}: {changed}, by {number(error, 2)} in relative L2"
    )


def _plain_values(values: np.ndarray) -> Any:
    items = [operators.short_float(item) if is_float(values) else item for item in values.ravel().tolist()]
    return items[0] if len(items) == 1 else items
