"""Float16 overflow: which node of a span does it, and whether it matters."""

import numpy as np

from compare_tensors.graph.arithmetic import FP16_LARGEST, is_tainted
from compare_tensors.graph.executor import is_float
from compare_tensors.graph.network import Node
from compare_tensors.graph.span import Span
from compare_tensors.graph.walk import Sighting, Trace

FOLLOWED = 24  # nodes


def first_nodes(span: Span) -> list[Node]:
    """The first node whose values are too large; the whole span if that is one which only the other side has."""
    network, first = span.network, []

    def watch(name: str, values: np.ndarray) -> np.ndarray:
        is_inner = name not in span.given and name not in network.masks and name not in network.fixed
        if is_inner and is_float(values) and not (np.abs(values) <= FP16_LARGEST).all():
            first.append(name)
        return values

    span.replay(watch=watch)
    return [network.producer[first[0]]] if first else span.core


def is_harmless(trace: Trace, overflowed: Sighting) -> bool:
    """Whether the infinity dies out and leaves the right values, as that of x**3 does in a tanh GELU.

    A dump that holds the infinity cannot show this: its runtime may have gone on with a wider copy.
    """
    network = trace.network
    if trace.evidence.executor is None and is_tainted(overflowed.tensor.array(), False):
        return False
    reached = {overflowed.name}
    pending = sorted({node.index for node in network.consumers[overflowed.name]})
    for _ in range(FOLLOWED):
        if not pending or not reached.isdisjoint(network.outputs):
            break
        for name in network.nodes[pending.pop(0)].outputs:
            if (sighting := trace.sightings.get(name)) is not None:
                if sighting.added is None or (span := trace.replayable(name, reached.__contains__)).baseline is None:
                    return False
                if not is_tainted(span.baseline, False) and not is_tainted(span.wanted, False):
                    if trace.judge(span.baseline, sighting.tensor, name, "fp16").ok:
                        continue
                    return False
            reached.add(name)
            pending = sorted({*pending, *(node.index for node in network.consumers[name])})
    return not pending and reached.isdisjoint(network.outputs)
