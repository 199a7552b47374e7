"""Finding that the other side was fed an input in another layout, where its dump does not hold that input."""

from collections.abc import Iterator, Sequence

import numpy as np

from compare_tensors.backends.runtime import Values, is_float
from compare_tensors.causes.verification import is_verified
from compare_tensors.match.layout import CHANNELS_FIRST, CHANNELS_LAST, IMAGE_RANK
from compare_tensors.noise.likeness import SAME_IN_ANY_PRECISION
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import Trace
from compare_tensors.results.run_findings import InputMisread, InputSlip

COLOURS = 3


def find(trace: Trace) -> tuple[InputMisread, Values] | None:
    """The finding, and the inputs as the other side had them."""
    if trace.other_side.has_nodes or trace.other_side.backend.is_source or not trace.options.diagnose:
        return None
    unseen = [name for name, value in trace.inputs.items() if name not in trace.paired_tensors and is_float(value)]
    computed = (each for each in trace.paired_tensors.values() if each.name in trace.network.producer and each.added)
    first = next((each for each in computed if not set(unseen).isdisjoint(trace.span(each.name)[1])), None)
    if first is None or first.added is None or first.added.stats is None:
        return None
    if not first.exceeds_tolerance or first.added.severity < SAME_IN_ANY_PRECISION:
        return None
    span = trace.replayable(first.name)
    for name in filter(span.given.__contains__, unseen):
        for slip, values in _readings(trace.inputs[name]):
            after = span.miss(span.replay(watch=lambda read, old, new={name: values}: new.get(read, old)))  # type: ignore[misc]
            if is_verified(span.wanted, span.before, after, _noise(span)) and not _is_the_node(span, name):
                finding = InputMisread(trace.other_side.role, name, slip, span.before.l2, after.l2)
                return finding, trace.inputs | {name: values}
    return None


def _noise(span: Span) -> Iterator:
    yield span.noise()


def _is_the_node(span: Span, name: str) -> bool:
    """Whether one node, or one that rearranges its input, could as well have done it."""
    readers = span.network.consumers[name]
    return len(span.core) == 1 or any(node.op_type in ("Transpose", "Reshape", "Gather", "Slice") for node in readers)


def _readings(values: np.ndarray) -> Iterator[tuple[InputSlip, np.ndarray]]:
    def read(axes: Sequence[int]) -> np.ndarray:
        return np.ascontiguousarray(values.transpose(axes)).reshape(values.shape)

    rank = values.ndim
    if rank == IMAGE_RANK:
        yield InputSlip.CHANNELS_LAST, read(CHANNELS_LAST)
        yield InputSlip.CHANNELS_FIRST, read(CHANNELS_FIRST)
        for axis in (axis for axis in (1, -1) if values.shape[axis] == COLOURS):
            yield InputSlip.REVERSED_CHANNELS, np.ascontiguousarray(np.flip(values, axis))
    if rank > 1:
        yield InputSlip.COLUMN_MAJOR, read(range(rank)[::-1])
    if rank > 2:
        yield InputSlip.TRANSPOSED, read([*range(rank - 2), rank - 1, rank - 2])
