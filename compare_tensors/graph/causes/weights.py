"""Other weights: the slips that converters make with them, and the wording of a difference between two."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from compare_tensors.graph.replay.span import Edit, Span
from compare_tensors.graph.running import operators
from compare_tensors.graph.running.executor import is_array, is_float
from compare_tensors.graph.running.network import Node
from compare_tensors.graph.running.noise import epsilon, miss
from compare_tensors.graph.running.runtime import Value
from compare_tensors.wording import bracketed, counted, number, printable

GATES = {"LSTM": "iofc", "GRU": "zrh"}  # as ONNX stacks them
TORCH_GATES = ("ifco", "rzh")
GATED = (1, 2, 3)  # the positions of W, R and B
BIAS_AT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "LayerNormalization": 2, "LSTM": 3, "GRU": 3, "RNN": 3}


def choices(span: Span, node: Node) -> Iterator[Edit]:
    weights = {
        position: weight
        for position, name in enumerate(node.reads)
        if name in span.network.fixed and is_float(weight := span.operand(node, position))
    }
    yield from _recurrent_choices(node, weights) if node.op_type in GATES else ()
    for position, weight in weights.items():
        name = node.reads[position]
        if BIAS_AT.get(node.op_type) == position or (node.op_type == "Add" and position == 0):
            phrase = f"leaves out the bias {printable(name)}"
            yield Edit(node, "weights", name, phrase=phrase, operands={position: np.zeros_like(weight)})
        for how, values in _rearrangements(weight):
            yield Edit(node, "weights", name, None, how, f"has {printable(name)} {how}", operands={position: values})


def _recurrent_choices(node: Node, weights: Mapping[int, np.ndarray]) -> Iterator[Edit]:
    gated = {position: weights[position] for position in GATED if position in weights}
    if not gated:
        return
    first, names = node.reads[min(gated)], ", ".join(printable(node.reads[position]) for position in gated)
    for orders in zip(*(_gate_orders(node, *item) for item in gated.items()), strict=False):
        how, operands = orders[0][0], {position: values for position, (_, values) in zip(gated, orders, strict=True)}
        yield Edit(node, "weights", first, None, how, f"has {names} {how}", operands=operands)
    if (bias := gated.get(BIAS_AT[node.op_type])) is None:
        return
    name, gates = node.reads[BIAS_AT[node.op_type]], GATES[node.op_type]
    gate = np.arange(bias.shape[-1]) * 2 * len(gates) // bias.shape[-1]  # the input's gates, then the state's
    slips = {f"leaves out the recurrent half of the bias {printable(name)}": bias * (gate < len(gates))}
    if "f" in gates:
        slips["adds 1 to the bias of the forget gate"] = bias + (gate == gates.index("f"))
    for phrase, values in slips.items():
        yield Edit(node, "weights", name, phrase=phrase, operands={BIAS_AT[node.op_type]: values})


def _gate_orders(node: Node, position: int, weight: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each framework stacks the gates of an LSTM or a GRU in its own order."""
    gates = GATES.get(node.op_type, "")
    halves = 2 if position == BIAS_AT.get(node.op_type) else 1
    if (
        not gates
        or position not in GATED
        or weight.ndim < 2
        or not weight.size
        or weight.shape[1] % (halves * len(gates))
    ):
        return
    stacked = weight.reshape(len(weight) * halves, len(gates), -1)
    for order in itertools.islice(itertools.permutations(gates), 1, None):
        whose = " (PyTorch's)" * ("".join(order) in TORCH_GATES)
        how = f"with the gates in the order {', '.join(order)}{whose}, not {', '.join(gates)}"
        yield how, stacked[:, [gates.index(gate) for gate in order]].reshape(weight.shape)


def _rearrangements(weight: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The slips that a converter makes with a weight's layout. Each keeps the shape."""
    if weight.size < 4 or weight.ndim < 2 or not is_float(weight):
        return
    rank, shape = weight.ndim, weight.shape
    spatial = tuple(range(2, rank))
    orders: dict[str, tuple[int, ...]] = {"transposed": (1, 0, *spatial)}
    if rank > 2:
        orders = {
            "transposed in its first two axes": orders["transposed"],
            "transposed in its last two axes": (*range(rank - 2), rank - 1, rank - 2),
            "laid out channels-last (OHWI)": (0, *spatial, 1),
            "laid out kernel-first (HWIO)": (*spatial, 1, 0),
        }
        yield "with its kernel flipped", np.ascontiguousarray(np.flip(weight, spatial))
        if shape[1] == 3:
            yield "with its input channels reversed", np.ascontiguousarray(weight[:, ::-1])
    for how, order in orders.items():
        yield how, np.ascontiguousarray(weight.transpose(order)).reshape(shape)
        if (turned := tuple(shape[axis] for axis in order)) != shape or rank > 2:
            yield f"read as if {how}", np.ascontiguousarray(weight.reshape(turned).transpose(np.argsort(order)))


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
    for how, rearranged in itertools.chain(_gate_orders(node, position, ours), _rearrangements(ours)):
        if miss(rearranged, theirs).l2 <= 4 * epsilon(precision):
            return replace(edit, theirs=how, phrase=f"has {printable(name)} {how}")
    changed = f"{np.count_nonzero(ours != theirs):,} of {counted(ours.size, 'value')}"
    return replace(
        edit, phrase=f"has other weights in {printable(name)}: {changed}, by {number(error, 2)} in relative L2"
    )


def _plain_values(values: np.ndarray) -> Any:
    items = [operators.short_float(item) if is_float(values) else item for item in values.ravel().tolist()]
    return items[0] if len(items) == 1 else items
