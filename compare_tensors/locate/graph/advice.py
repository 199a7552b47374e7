"""Which tensors to dump next, to narrow a span down or to confirm a culprit."""

from collections.abc import Sequence
from itertools import accumulate

from compare_tensors.locate.graph.faults import Fault
from compare_tensors.model.network import Network, Node

ADVISED_FROM = 3  # nodes in a span
ADVISED = 3  # tensors to dump next


def dump_next(network: Network, fault: Fault) -> tuple[str, ...]:
    return _cuts(network, fault.nodes) if len(fault.nodes) >= ADVISED_FROM else _to_confirm(fault)


def _to_confirm(fault: Fault) -> tuple[str, ...]:
    """The tensors around a node that was singled out of a span by its cause alone."""
    trace, node = fault.trace, fault.nodes[0]
    if trace is None or len(fault.nodes) > 1:
        return ()
    around = (*trace.network.data(node), node.outputs[0])
    return tuple(name for name in around if name not in trace.paired_tensors and name not in trace.inputs)


def _cuts(network: Network, nodes: Sequence[Node]) -> tuple[str, ...]:
    """Tensors that cut the span into even parts, each where few others cross."""
    inner = [node for node in nodes[:-1] if node.outputs[0] not in network.measures] or list(nodes[:-1])
    position = {node: at for at, node in enumerate(inner)}
    change = [0] * (len(inner) + 1)
    for at, node in enumerate(inner):
        readers = [position.get(reader, len(inner)) for name in node.outputs for reader in network.consumers[name]]
        change[at] += 1
        change[max([at, *readers])] -= 1
    crossing = list(accumulate(change))
    parts = min(ADVISED, len(inner))
    chosen = []
    for part in range(1, parts + 1):
        centre, reach = part * len(inner) / (parts + 1), len(inner) / (parts + 1) / 2
        near = [at for at in range(len(inner)) if abs(at + 0.5 - centre) <= max(reach, 0.5)]
        chosen.append(min(near, key=lambda at: (crossing[at], abs(at + 0.5 - centre))))
    return tuple(dict.fromkeys(inner[at].outputs[0] for at in chosen))
