"""A fault, and which nodes of its span the data allows us to name for it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import Trace
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.changes import SetConstant
from compare_tensors.results.graph import WrongSide
from compare_tensors.results.node_findings import Edited

CLEARING = 30 * epsilon("fp32")  # relative L2
PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "Conv", "Mul", "Div")
# A tensor that passes after one of these says little about the nodes before it.
SELECTIVE = ("Slice", "Split", "Gather", "Shape", "Size", "ReduceM", "TopK", "Arg", "Where", "Softmax", "Norm")


@dataclass(frozen=True)
class Fault:
    nodes: tuple[Node, ...]  # none for an input
    tensor: str  # where it was seen
    findings: tuple[Finding, ...]
    replay: TensorResult
    also: tuple[str, ...] = ()  # other names in the model for the same place
    narrowed: bool = False  # a verified cause singled it out
    trace: Trace | None = None  # in which it can be replayed
    wrong_side: WrongSide | None = None
    is_replay_right: bool = False


def merged(faults: Sequence[Fault]) -> list[Fault]:
    """Faults that share a node are one: the data cannot tell one shared cause from two separate ones."""
    kept: list[Fault | None] = []
    holder: dict[tuple[Node, bool], int] = {}
    for fault in faults:
        earlier = sorted({holder[node, fault.narrowed] for node in fault.nodes if (node, fault.narrowed) in holder})
        for position in reversed(earlier):
            if (other := kept[position]) is not None:
                nodes = tuple(sorted({*other.nodes, *fault.nodes}))
                fault = replace(other, nodes=nodes, findings=other.findings or fault.findings)
                kept[position] = None
        holder |= {(node, fault.narrowed): len(kept) for node in fault.nodes}
        kept.append(fault)
    return sorted(filter(None, kept), key=lambda fault: fault.nodes[:1])


def alike_nodes(span: Span, node: Node, edits: Sequence[Edited]) -> list[Node]:
    """A factor that fits this node could as well have come from the product before or after it."""
    fitted = (edit.change for edit in edits if edit.change.number is not None and not edit.stated)
    is_factor = (
        isinstance(each, SetConstant) if node.op_type in ("Mul", "Div") else each.name == "alpha" for each in fitted
    )
    if node.op_type not in PRODUCTS or not any(is_factor):
        return [node]
    network, inside, found = span.network, set(span.core), {node}
    before = [network.producer.get(name) for name in network.data(node)] if node.op_type in ("Mul", "Div") else []
    after = list(network.consumers[node.outputs[0]])
    while after:
        if (other := after.pop()).op_type in operators.MOVERS and other in inside:
            after += network.consumers[other.outputs[0]]
        else:
            before.append(other)
    found.update(other for other in before if other is not None and other in inside and other.op_type in PRODUCTS)
    return sorted(found)


def cleared_nodes(trace: Trace) -> set[Node]:
    """Those whose unseen output flows whole into a tensor that passes."""
    cleared: set[Node] = set()
    passing = {
        name
        for name, each in trace.paired_tensors.items()
        if each.added and each.added.ok and each.added.severity <= CLEARING and each.tensor.dtype.kind == "f"
    }
    for node in reversed(trace.network.nodes):
        if not passing.isdisjoint(node.outputs) and not any(word in node.op_type for word in SELECTIVE):
            cleared.add(node)
            passing.update(name for name in node.reads if name not in trace.paired_tensors)
    return cleared


def suspect_nodes(span: Span, cleared: Container[Node]) -> list[Node]:
    """For a fault with no cause. Nodes that only work out shapes are suspects only if the shape is wrong."""
    nodes = span.core
    if span.baseline is not None and span.baseline.shape == span.wanted.shape:
        nodes = [node for node in nodes if node.outputs[0] not in span.network.measures] or nodes
    return [node for node in nodes[:-1] if node not in cleared] + nodes[-1:]
