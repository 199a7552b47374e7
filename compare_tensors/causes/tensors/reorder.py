"""The cause `reordered`: a familiar order, found by the probe, or any order, found by matching slices."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from compare_tensors.causes.fits import centred, rms, unexplained
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.faulty import spatial_axes
from compare_tensors.causes.tensors.probe import PERFECT
from compare_tensors.causes.tensors.sample import ROLES, Sample, real
from compare_tensors.causes.tensors.views import flip, take
from compare_tensors.core.gather import fits_in_memory
from compare_tensors.core.grid import by_index, scrambled
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor, row_major_strides
from compare_tensors.results.tensor_findings import (
    CandidateTransposed,
    Flipped,
    Interleaved,
    Permuted,
    Role,
    SortedAlong,
    TensorFinding,
    opposite,
)

_LONGEST = 1 << 19  # axis that is searched for any order
_LONGEST_CORRELATED = 1024  # the same, with another cause on top
_ALIKE = 0.75  # the correlation of a slice with its counterpart, under another cause
_FEWEST_CORRELATED = 12  # values in a slice, for its correlation to say which it is
_MOST_UNSETTLED = 512  # slices that are each compared with all others


@dataclass(frozen=True)
class _Order:
    """A familiar order. `groups` is 0 for a flip; otherwise the axis is dealt out as a transpose of that many rows."""

    axes: Shape
    groups: int = 0

    def source(self, length: int) -> Callable[[np.ndarray], np.ndarray]:
        if not self.groups:
            return lambda index: length - 1 - index
        return lambda index: index % (length // self.groups) * self.groups + index // (length // self.groups)


def reordered(case: Case) -> Iterator[Proposal]:
    if not case.aligned:
        return
    orders, candidate = _familiar(case.shape), case.pair.candidate
    floor, strides = case.score_to_beat, row_major_strides(case.shape)

    def locate(which: np.ndarray, indices: np.ndarray) -> np.ndarray:
        @cache
        def move(axis: int, groups: int) -> np.ndarray:
            return strides[axis] * (_Order((axis,), groups).source(case.shape[axis])(indices[axis]) - indices[axis])

        flat = case.probe.flat(indices)
        return np.array([sum((move(axis, orders[i].groups) for axis in orders[i].axes), flat) for i in which.tolist()])

    if floor < PERFECT:
        for i, _ in case.probe.best(candidate, len(orders), locate, floor=floor):
            yield _familiar_step(case, orders[i], math.log2(len(orders)))


@lru_cache(maxsize=32)
def _familiar(shape: Shape) -> list[_Order]:
    long = [axis for axis, length in enumerate(shape) if length > 1]
    flips = [_Order(axes) for count in (1, 2, 3) for axes in itertools.combinations(long[-5:], count)]
    flips += [_Order((axis,)) for axis in long[:-5]]
    return flips + [
        _Order((axis,), groups)
        for axis in long
        for groups in sorted({g for n in (2, 3, 4, 8) if shape[axis] % n == 0 for g in (n, shape[axis] // n)})
        if 1 < groups < shape[axis]
    ]


def with_quarter_turn(findings: list[TensorFinding], shape: Shape) -> list[TensorFinding]:
    """Exchanging height and width and then reversing one of them is a turn, and is named so."""
    plane = spatial_axes(shape) if len(shape) > 1 else ()
    match findings, plane:
        case [CandidateTransposed(axes=order) as first, Flipped() as flip, *rest], (rows, columns):
            if order.index(rows) > order.index(columns) and (rows in flip.axes) != (columns in flip.axes):
                return [first, replace(flip, turn="clockwise" if rows in flip.axes else "anticlockwise"), *rest]
    return findings


def reversed_axis(case: Case, axis: int, role: Role = "candidate") -> Proposal:
    return _familiar_step(case, _Order((axis,)), 4, role)


def _familiar_step(case: Case, order: _Order, bits: float, role: Role = "candidate") -> Proposal:
    axis, length = order.axes[0], case.tensor(role).shape[order.axes[0]]

    def move(tensor: Tensor) -> Tensor:
        for axis in order.axes:
            tensor = take(tensor, axis, order.source(tensor.shape[axis])) if order.groups else flip(tensor, axis)
        return tensor

    finding = Interleaved(axis, length, order.groups) if order.groups else Flipped(order.axes, length, role)
    return Proposal(finding, case.moved(role, move), bits)


def permuted(case: Case) -> Iterator[Proposal]:
    """An arbitrary order of one axis, provided that each slice holds enough values to say where it came from."""
    if not case.aligned:
        return
    size = case.pair.reference.size
    for axis, length in enumerate(case.shape):
        if not 2 < length <= min(size // 3, _LONGEST) or _sums_are_unrelated(case, axis):
            continue
        sample = case.draw(case.mismatches, 64 if length <= _LONGEST_CORRELATED else 2, axis)
        order = None
        if case.pair.mask is None and _same_lines(sample, axis):
            order = _matched(case.draw(case.mismatches, min(4096, max(8, 2**20 // length)), axis), axis)
        elif length <= _LONGEST_CORRELATED:
            order = _correlated(sample, axis)
        if order is not None and abs((order[1:] - order[:-1]).clip(-1, 1).sum()) < length - 1:  # a flip is familiar
            yield _permutation_step(case, axis, order)


def _sums_are_unrelated(case: Case, axis: int) -> bool:
    """No order along the axis changes the sums along it. They say nothing where they are all alike."""
    sample = case.sample
    if not sample.is_plain or sample.shape[axis] < case.shape[axis]:
        return False
    ours, theirs = sample.reference.sum(axis).ravel(), sample.candidate.sum(axis).ravel()
    return bool(rms(centred(ours)) > 0.5 * sample.deviation) and unexplained(ours, theirs) > 0.8


def _same_lines(sample: Sample, axis: int) -> bool:
    """Whether nearly every line along the axis holds the same values on both sides."""
    reference, candidate = (np.sort(values, axis) for values in (sample.reference, sample.candidate))
    left = np.count_nonzero(~sample.tolerance.allows(reference, candidate))
    return bool(left < 0.02 * reference.size and 2 * left < np.count_nonzero(sample.failing))


def _matched(sample: Sample, axis: int) -> np.ndarray:
    """Pair equal slices: sort both sides by a random projection, then mend the ranks that drift has swapped."""
    moved = np.flatnonzero(by_index(sample.failing, axis).any(1))
    reference, candidate = (by_index(values, axis)[moved] for values in (sample.reference, sample.candidate))
    order, ours, theirs = np.arange(sample.shape[axis]), np.arange(moved.size), np.arange(moved.size)
    sizes = np.abs(reference[np.isfinite(reference) & (reference != 0)][:4096])
    unit = np.quantile(sizes, 0.25) if sizes.size else 1.0
    directions = scrambled(8 * reference.shape[1]).reshape(-1, 8) - 0.5
    a, b = (
        np.nan_to_num(np.arcsinh(x / unit), nan=99, posinf=98, neginf=-98) @ directions for x in (reference, candidate)
    )
    for turn in range(4):
        ours, theirs = ours[np.argsort(a[ours, turn])], theirs[np.argsort(b[theirs, turn])]
        order[moved[ours]] = moved[theirs]
        unsettled = ~sample.tolerance.allows(reference[ours], candidate[theirs]).all(1)
        ours, theirs = ours[unsettled], theirs[unsettled]
        if not ours.size or (turn and unsettled.mean() > 0.99 and ours.size > _MOST_UNSETTLED):
            return order
    if ours.size <= _MOST_UNSETTLED:
        distances = np.square(a[ours, None] - b[theirs]).sum(2)
        for row in np.argsort(distances.min(1)):
            nearest = distances[row].argmin()
            order[moved[ours[row]]], distances[:, nearest] = moved[theirs[nearest]], np.inf
    return order


def _correlated(sample: Sample, axis: int) -> np.ndarray | None:
    """Pair slices that are alike up to a scale and an offset."""
    if sample.usable.size < _FEWEST_CORRELATED * sample.shape[axis]:
        return None
    usable = by_index(sample.usable, axis).all(0)
    if usable.sum() < _FEWEST_CORRELATED:
        return None
    rows = []
    for values in (sample.reference, sample.candidate):
        centred = by_index(values, axis)[:, usable]
        centred = centred - centred.mean(1, keepdims=True)
        rows.append((centred / np.fmax(np.sqrt(np.vecdot(centred, centred)), 1e-300)[:, None]).astype(np.float32))
    alive = [np.flatnonzero(side.any(1)) for side in rows]
    if len(alive[0]) != len(alive[1]) or len(alive[0]) < 2:
        return None
    if np.einsum("ik,jk->ij", rows[0][alive[0][:8]], rows[1]).max(1).mean() < _ALIKE:
        return None
    likeness = np.einsum("ik,jk->ij", rows[0][alive[0]], rows[1])
    likeness[np.arange(len(alive[0])), alive[0]] += 1e-5
    order = np.full(len(rows[0]), -1)
    order[alive[0]] = likeness.argmax(1)
    unused = np.setdiff1d(np.arange(len(order)), order)
    if len(unused) != len(order) - len(alive[0]):
        return None
    order[order < 0] = unused
    return order


def _permutation_step(case: Case, axis: int, order: np.ndarray) -> Proposal:
    seen = int(np.count_nonzero(order[case.sample.grid[axis]] != case.sample.grid[axis]))  # moved, and in the sample
    result = case.moved("candidate", lambda tensor: take(tensor, axis, order.__getitem__))
    return Proposal(Permuted(axis, tuple(order.tolist())), result, seen * math.log2(len(order)), 4 + seen // 2)


def sorted_values(case: Case) -> Iterator[Proposal]:
    """Each row sorted by itself. Sorting makes any two large draws alike, so only near-identity counts."""
    if not case.aligned or case.is_complex or case.pair.mask is not None:
        return
    for role, axis in itertools.product(ROLES, range(len(case.shape))):
        other = case.tensor(opposite(role))
        if case.sample.shape[axis] < 4 or not fits_in_memory(other):
            continue
        lines = case.sample.of(role).swapaxes(0, axis)
        descending = bool((lines[1:] < lines[:-1]).any())
        if (lines[1:] > lines[:-1]).any() == descending:
            continue
        values = other.array()
        values = np.sort(values if values.dtype.isbuiltin == 1 else real(values), axis)
        ordered = ArrayTensor(np.flip(values, axis) if descending else values, other.origin)
        result = case.with_pair(replace(case.pair, **{opposite(role): ordered}))
        if result.sample.misfit < 1e-8:
            yield Proposal(SortedAlong(role, axis, descending), result, bits=16)
