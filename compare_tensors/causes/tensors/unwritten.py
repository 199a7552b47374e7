"""The cause `unwritten`: right up to some point, and then constant."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.faulty import Counts, at_indices, holds, stands_out
from compare_tensors.causes.tensors.sample import FEW, ROLES, Sample, real
from compare_tensors.causes.tensors.views import BUDGET, both, everywhere, flat_part, replaced, window
from compare_tensors.core.gather import gather_flat, read_flat
from compare_tensors.core.grid import choose_grid
from compare_tensors.core.stats import passes
from compare_tensors.core.tensor import Pair, Tensor, whole
from compare_tensors.results.tensor_findings import Unwritten, opposite

_LEAST_WRITTEN = 0.005  # of the values; with fewer, the buffer was never written at all


def unwritten_tail(case: Case) -> Iterator[Unwritten]:
    """Right up to some place in memory."""
    size = case.pair.reference.size
    for role in ROLES:
        tensor = case.tensor(role)
        last = real(gather_flat(tensor, np.arange(max(0, size - 3), size)))
        value = float(last[-1]) + 0.0
        if not holds(last, value).all() or not holds(case.sample.of(role)[case.sample.failing], value).all():
            continue
        start = start_of_tail(tensor, value)
        if start < max(_LEAST_WRITTEN * size, min(2 * FEW, size / 4)):
            continue
        head = both(case.pair, partial(flat_part, start=0, stop=start))
        tail = _draw(case, both(case.pair, partial(flat_part, start=start, stop=size)))
        lost = tail.of(opposite(role))[tail.failing]
        if lost.size < (3 if value == 0 else 4) or (value != 0 and np.unique(lost).size < 2):
            continue
        if _draw(case, head).is_telling() and passes(head, case.tolerance):
            yield Unwritten(role, case.shape, None, start, value)


def start_of_tail(tensor: Tensor, value: float) -> int:
    """The place in memory from which it holds nothing but this value."""
    for stop in range(tensor.size, 0, -BUDGET):
        first = max(0, stop - BUDGET)
        if (written := np.flatnonzero(~holds(real(read_flat(tensor, first, stop)), value))).size:
            return first + int(written[-1]) + 1
    return 0


def unwritten_along(case: Case, counts: Counts) -> Unwritten | None:
    """Right up to some index of one axis."""
    sample = case.sample
    for role, (axis, count) in itertools.product(ROLES, enumerate(counts)):
        start, value = int(np.flatnonzero(count)[0]), float(sample.of(role)[sample.failing][0])
        if not start or len(count) - start < 2 or count.sum() < 8:
            continue
        inside = np.broadcast_to(at_indices(sample, axis, np.arange(len(count)) >= start), sample.shape)
        if not (holds(sample.of(role)[inside], value).all() and stands_out(sample, inside)):
            continue
        if _constant(window(case.tensor(role), replaced(whole(case.shape), axis, slice(start, len(count)))), value):
            return Unwritten(role, case.shape, axis, start, value)
    return None


def _draw(case: Case, pair: Pair) -> Sample:
    return Sample.draw(pair, choose_grid(pair.reference.shape), case.tolerance)


def _constant(tensor: Tensor, value: float) -> bool:
    return everywhere(lambda values: holds(real(values), value), None, tensor)
