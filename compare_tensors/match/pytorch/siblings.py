"""Operators that are one node in an export, and several uses of one of them on the same tensor.

An export that loses an argument can make two such uses alike, so that their values no longer tell them apart.
"""

from collections.abc import Collection, Mapping

from compare_tensors.backends.pytorch.trace import TorchTrace, Value
from compare_tensors.model.network import Network, Node

# Operators that an export makes of one torch operator, with a part of that operator's name. They pair by their place
# alone, so that faults that follow one another or meet in one node come apart.
COUNTERPARTS = {
    "Resize": "upsample_",
    "Upsample": "upsample_",
    "GridSample": "grid_sampler",
    "AveragePool": "avg_pool",
    "MaxPool": "max_pool",
    "Pad": "_pad",
    "LayerNormalization": "layer_norm",
    "Gelu": "gelu",
    "Softmax": "_softmax",
    "LogSoftmax": "_log_softmax",
    "DepthToSpace": "pixel_shuffle",
}


def of_node(node: Node, network: Network) -> list[Node]:
    """In order, the node itself included."""
    readers = {node, *network.consumers[node.reads[0]]}
    return sorted(other for other in readers if (other.op_type, other.reads[0]) == (node.op_type, node.reads[0]))


def of_value(value: Value, trace: TorchTrace) -> list[Value]:
    """In order, the value itself included."""
    if value.call is None or not value.parents:
        return [value]
    return [
        other
        for other in trace.readers[value.parents[0]]
        if other.call and other.call.name == value.call.name
        if (other.place, other.parents[:1]) == (value.place, value.parents[:1])
    ]


def merged(
    network: Network, trace: TorchTrace, pairs: Mapping[str, Value], taken: Collection[Value], settled: Collection[Node]
) -> list[str]:
    """Tensors that serve for two of torch's, one of them wrongly. Paired, they would put the fault on their reader."""
    names = []
    for node in network.nodes:
        name = node.outputs[0]
        if (
            node.op_type in COUNTERPARTS
            and name in pairs
            and any(each not in settled for each in network.consumers[name])
        ):
            calls, shape = of_value(pairs[name], trace), pairs[name].tensor.shape
            is_left_over = any(call not in taken and call.tensor.shape == shape for call in calls)
            if is_left_over and len(calls) > len(of_node(node, network)):
                names.append(name)
    return names
