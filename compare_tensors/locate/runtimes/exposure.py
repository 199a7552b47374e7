"""Which tensors to ask a runtime for."""

import math
from collections.abc import Iterator, Sequence

from compare_tensors.core.dtypes import kind_of
from compare_tensors.locate.runtimes.pieces import Cutter
from compare_tensors.model.network import Network, Node
from compare_tensors.model.operators import named

MOST_BYTES = 1 << 30  # exposed at once: the runtime holds them all, and so do we
COPIES = named("Identity Dropout")  # a runtime drops these, and then has two outputs for one tensor
ABSORBERS = named("Conv ConvTranspose Gemm MatMul BatchNormalization Add")
ABSORBED = named("Relu Clip LeakyRelu PRelu Sigmoid Tanh HardSwish HardSigmoid Elu Gelu BatchNormalization Add Mul")
FOLDED = named("Pad Cast Reshape Transpose Squeeze Unsqueeze Flatten QuantizeLinear DequantizeLinear")


def plans(cutter: Cutter) -> Iterator[list[str]]:
    """All the inner tensors, and then only those that runtimes tend to keep. One that it lacks can fail the load."""
    network, own = cutter.network, cutter.own
    names = [
        name
        for node in network.nodes
        for name in node.outputs
        if cutter.is_observable(name) and name not in network.outputs and node.op_type not in COPIES and own[name].size
    ]
    step = math.ceil(sum(own[name].size * own[name].dtype.itemsize for name in names) / MOST_BYTES)
    kept = [name for name in names if kind_of(own[name].dtype) == "f" and not _is_fusable(network, name)]
    if names:
        yield names[::step]
    if kept and kept != names:
        yield kept[::step]


def _is_fusable(network: Network, name: str) -> bool:
    maker, readers = network.producer[name], network.consumers[name]
    return maker.op_type in FOLDED or (maker.op_type in ABSORBERS and all(n.op_type in ABSORBED for n in readers))


def halving(nodes: Sequence[Node], names: Sequence[str]) -> str:
    """The one of these tensors that depends on about half of these nodes."""
    ancestry: dict[str, int] = {}  # a bit for each node
    for at, node in enumerate(nodes):
        bits = 1 << at
        for name in node.reads:
            bits |= ancestry.get(name, 0)
        ancestry |= dict.fromkeys(node.outputs, bits)
    return min(names, key=lambda name: abs(2 * ancestry[name].bit_count() - len(nodes)))
