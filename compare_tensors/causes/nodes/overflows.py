"""Float16 overflow: which node of a span does it, and whether it matters."""

import numpy as np

from compare_tensors.backends.non_finite import FP16_LARGEST, is_tainted
from compare_tensors.backends.runtime import is_float
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace

FOLLOWED = 24  # nodes
POLES = ("Log", "Div", "Reciprocal")  # their infinity is as likely to come from a zero


def first_nodes(span: Span) -> list[Node]:
    """The first node whose values are too large; the whole span if that is one which only the other side has."""
    excess = _with_overflow(span)[0]
    return [span.network.producer[next(iter(excess))]] if excess else span.core


def hidden(span: Span) -> tuple[Node, float] | None:
    """A node inside the span whose overflow accounts for what is not finite at its end, and its largest value."""
    if span.baseline is None or span.baseline.shape != span.wanted.shape or span.skip is not None:
        return None
    ours, theirs = (is_tainted(side, False) for side in (span.baseline, span.wanted))
    excess, narrow = _with_overflow(span) if ours != theirs else ({}, None)
    if not excess or narrow is None:
        return None
    name, (dtype, largest) = next(iter(excess.items()))
    is_cause = dtype == np.float16 if ours else _overflows_alike(narrow, span.wanted)
    return (
        (span.network.producer[name], largest)
        if is_cause and span.network.producer[name].op_type not in POLES
        else None
    )


def _overflows_alike(narrow: np.ndarray, wanted: np.ndarray) -> bool:
    """Where no value is finite, float32 may have overflowed as well, and only the NaNs and signs tell."""
    finite = np.isfinite(wanted)
    return np.array_equal(np.isfinite(narrow), finite) and (finite.any() or np.array_equal(narrow, wanted, True))


def _with_overflow(span: Span) -> tuple[dict[str, tuple[np.dtype, float]], np.ndarray | None]:
    """The inner tensors beyond float16, in order, and the target when they turn into infinity."""
    network, excess = span.network, {}

    def watch(name: str, values: np.ndarray) -> np.ndarray:
        if name in span.given or name in network.masks or name in network.fixed or not is_float(values):
            return values
        beyond = np.abs(values) > FP16_LARGEST
        if beyond.any():
            excess[name] = values.dtype, float(np.abs(values[beyond]).max())
        return np.where(beyond, np.copysign(np.inf, values), values).astype(values.dtype)

    return excess, span.replay(watch=watch)


def is_harmless(trace: Trace, overflowed: PairedTensor) -> bool:
    """Whether the infinity dies out and leaves the right values, as that of x**3 does in a tanh GELU.

    A dump that holds the infinity cannot show this: its runtime may have gone on with a wider copy.
    """
    network = trace.network
    if not trace.other_side.has_nodes and is_tainted(overflowed.tensor.array(), False):
        return False
    reached = {overflowed.name}
    pending = sorted({node.index for node in network.consumers[overflowed.name]})
    for _ in range(FOLLOWED):
        if not pending or not reached.isdisjoint(network.outputs):
            break
        for name in network.nodes[pending.pop(0)].outputs:
            if (paired_tensor := trace.paired_tensors.get(name)) is not None:
                if (
                    paired_tensor.added is None
                    or (span := trace.replayable(name, reached.__contains__)).baseline is None
                ):
                    return False
                if not is_tainted(span.baseline, False) and not is_tainted(span.wanted, False):
                    if trace.judge(span.baseline, paired_tensor.tensor, name, "fp16").ok:
                        continue
                    return False
            reached.add(name)
            pending = sorted({*pending, *(node.index for node in network.consumers[name])})
    return not pending and reached.isdisjoint(network.outputs)
