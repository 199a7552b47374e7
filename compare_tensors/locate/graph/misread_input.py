"""Finding that the other side was fed an input in another layout, where its dump does not hold that input."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from compare_tensors.backends.runtime import Values, is_float
from compare_tensors.causes.verification import is_verified
from compare_tensors.match.layout import CHANNELS_FIRST, CHANNELS_LAST, IMAGE_RANK
from compare_tensors.model import operators
from compare_tensors.noise.distance import Miss
from compare_tensors.noise.likeness import CLEARLY_NEARER
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.noise.propagation import Disturbance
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
    if first is None or first.added is None or first.added.stats is None or not first.exceeds_tolerance:
        return None
    span = trace.replayable(first.name)
    for name in (name for name in unseen if name in span.given and _only_an_input_could(span, name)):
        for slips, values in _readings(trace.inputs[name]):
            after = span.miss(span.replay(watch=_in_place_of(name, values)))
            if is_verified(span.wanted, span.before, after, _noise(span)):
                finding = InputMisread(trace.other_side.role, name, slips, span.before.l2, after.l2)
                return finding, trace.inputs | {name: values}
    return None


def _in_place_of(name: str, values: np.ndarray) -> Disturbance:
    return lambda read, given: values if read == name else given


def _noise(span: Span) -> Iterator[Miss]:
    yield Miss(min(PRECISIONS["bf16"].kernel, span.before.l2 / CLEARLY_NEARER), math.inf)  # it may round more, too
    yield span.noise()


def _only_an_input_could(span: Span, name: str) -> bool:
    """Without a product the output is merely rearranged, and a node that rearranges may have slipped itself."""
    is_rearranged = any(node.op_type in ("Transpose", "Reshape", "Gather") for node in span.network.consumers[name])
    return not is_rearranged and any(node.op_type in operators.HEAVY for node in span.core)


def _readings(values: np.ndarray) -> Iterator[tuple[tuple[InputSlip, ...], np.ndarray]]:
    yield from (((slip,), read) for slip, read in _layouts(values))
    for axis in (axis for axis in (1, -1) if values.ndim == IMAGE_RANK and values.shape[axis] == COLOURS):
        flipped = np.ascontiguousarray(np.flip(values, axis))
        yield (InputSlip.REVERSED_CHANNELS,), flipped
        yield from (((slip, InputSlip.REVERSED_CHANNELS), read) for slip, read in _layouts(flipped, only_images=True))


def _layouts(values: np.ndarray, only_images: bool = False) -> Iterator[tuple[InputSlip, np.ndarray]]:
    def written(axes: Sequence[int]) -> np.ndarray:
        return np.ascontiguousarray(values.transpose(axes)).reshape(values.shape)

    def read(axes: Sequence[int]) -> np.ndarray:
        return np.ascontiguousarray(values.reshape([values.shape[axis] for axis in axes]).transpose(np.argsort(axes)))

    rank = values.ndim
    if rank == IMAGE_RANK and values.shape[1] <= values.shape[-1]:  # the model's channels come first
        yield InputSlip.CHANNELS_LAST, written(CHANNELS_LAST)
        yield InputSlip.CHANNELS_FIRST, read(CHANNELS_LAST)
    elif rank == IMAGE_RANK:
        yield InputSlip.CHANNELS_FIRST, written(CHANNELS_FIRST)
        yield InputSlip.CHANNELS_LAST, read(CHANNELS_FIRST)
    if rank > 1 and not only_images:
        yield InputSlip.COLUMN_MAJOR, written(range(rank)[::-1])
    if rank > 2 and not only_images:
        yield InputSlip.TRANSPOSED, written([*range(rank - 2), rank - 1, rank - 2])
