"""What a plain Add or Mul is for, as its neighbours show: a mask, the attention scale, an epsilon, a bias."""

import math

import numpy as np

from compare_tensors.backends.runtime import is_array, is_float
from compare_tensors.model import operators
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.masks import MASKED
from compare_tensors.replay.span import Span
from compare_tensors.results.node_findings import Part

PRODUCTS = ("MatMul", "FusedMatMul", "Einsum")
LONGEST_PATTERN = 12  # nodes that a runtime may fuse


def part_of(span: Span, node: Node) -> Part | None:
    network = span.network
    sizes = [math.prod(span.shape(name) or ()) for name in node.reads if name in network.fixed]
    if mask_position(span, node) is not None:
        return Part.ATTENTION_MASK
    if node.op_type in ("Mul", "Div") and sizes == [1] and _scales_scores(network, node):
        return Part.ATTENTION_SCALE
    makers = {network.producer[name].op_type for name in network.data(node) if name in network.producer}
    if node.op_type == "Add" and sizes == [1] and makers == {"ReduceMean"}:
        return Part.EPSILON
    if node.op_type == "Add" and sizes and not makers.isdisjoint(operators.HEAVY):
        return Part.BIAS
    mean = network.producer.get(node.reads[1]) if node.op_type == "Sub" else None
    return Part.CENTRING if mean and mean.op_type == "ReduceMean" and mean.reads[0] == node.reads[0] else None


def mask_position(span: Span, node: Node) -> int | None:
    """Which input is the mask, if the node masks the scores of an attention."""
    if node.op_type not in ("Add", "Where") or node.outputs[0] not in span.network.masks:
        return None
    values = [span.value(name) for name in node.reads]
    if not all(map(is_array, values)):
        return None
    hides = [is_float(each) and bool((each <= MASKED).any()) for each in values]
    if not any(hides) or not any(_holds_scores(each) for each in values):
        return None
    masks = [0] if node.op_type == "Where" else [at for at in (0, 1) if hides[at] and not _holds_scores(values[at])]
    return next((at for at in masks if values[at].ndim), None)


def _holds_scores(values: np.ndarray) -> bool:
    return is_float(values) and bool(((values > MASKED) & (values != 0)).any())


def _scales_scores(network: Network, node: Node) -> bool:
    """It comes just after the product of queries and keys, or just before."""

    def makes_scores(other: Node | None) -> bool:
        if other is None or other.op_type not in PRODUCTS:
            return False
        return other.outputs[0] in network.masks and len(network.data(other)) == 2

    after = network.consumers[node.outputs[0]]
    while len(after) == 1 and after[0].op_type in operators.MOVERS:
        after = network.consumers[after[0].outputs[0]]
    return any(map(makes_scores, (*after, *map(network.producer.get, node.reads))))


def fusable(network: Network, last: Node) -> list[Node]:
    """The light nodes that only feed `last`, from it backwards: what a runtime may compute with it in one kernel."""
    found, pending = [last], set(network.data(last))
    while len(found) < LONGEST_PATTERN and (makers := [network.producer[n] for n in pending if n in network.producer]):
        node = max(makers)
        pending -= set(node.outputs)
        is_private = all(set(network.consumers[name]) <= set(found) for name in node.outputs)
        if is_private and node.op_type not in operators.HEAVY:
            found.append(node)
            pending.update(network.data(node))
    return found


def enclosing(network: Network, nodes: list[Node], inner: Node) -> tuple[Node, ...]:
    """The fewest of `fusable`'s nodes that hold `inner` and read one tensor; all of them if no fewer do."""
    for count in range(nodes.index(inner) + 1, len(nodes)):
        made = {name for node in nodes[:count] for name in node.outputs}
        if len({name for node in nodes[:count] for name in network.data(node)} - made) == 1:
            return tuple(sorted(nodes[:count]))
    return tuple(sorted(nodes))
