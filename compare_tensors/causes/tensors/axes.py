"""The causes `reshaped` and `axis-order`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from compare_tensors.causes.fits import rms
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain, Proposal
from compare_tensors.causes.tensors.probe import MARGIN, Probe
from compare_tensors.causes.tensors.reorder import reversed_axis
from compare_tensors.causes.tensors.sample import COLOURS, FEW, UNRELATED
from compare_tensors.causes.tensors.views import reshape, transpose
from compare_tensors.core.stats import passes
from compare_tensors.core.tensor import ArrayTensor, Pair, Shape, Tensor, row_major_strides
from compare_tensors.noise import choose_tolerance
from compare_tensors.options import Options
from compare_tensors.results.tensor_findings import CandidateTransposed, ReferenceTransposed, Reshaped, Role, opposite

_CONVINCING = 0.9  # the right layout scores 1.2 under any scale
_MOST_WITH_COLOURS = 5  # axes longer than one, whose orders are tried together with BGR
_EXACT = 1.6  # a score that leaves no room for a better layout


def reshaped(case: Case) -> Iterator[Proposal]:
    if not case.aligned and case.pair.reference.size == case.pair.candidate.size:
        result = case.moved("candidate", lambda tensor: reshape(tensor, case.shape))
        finding, is_doubtful = Reshaped(case.shape, case.pair.candidate.shape), result.sample.misfit > 0.01
        yield Proposal(
            finding, result, 0, 0, is_evident=True, is_doubtful=is_doubtful, is_lookalike=_passes_in_any_order
        )


def _passes_in_any_order(chain: Chain) -> bool:
    """Values that differ by more than rounding, but are all within the tolerance of each other."""
    sample = chain.case.sample
    jitter = 2 * rms(sample.grain("reference")) + 1e-4 * sample.typical
    return not (sample.misfit < UNRELATED / 4 or sample.deviation <= jitter or sample.usable.sum() < FEW)


def too_small_to_search(pair: Pair, options: Options) -> list[Reshaped]:
    """Of one value or none, nothing can be said but that it is the same in another shape."""
    if pair.reference.shape == pair.candidate.shape or not pair.reference.size == pair.candidate.size == 1:
        return []
    flat = Pair(reshape(pair.reference, (1,)), reshape(pair.candidate, (1,)))
    return (
        [Reshaped(pair.reference.shape, pair.candidate.shape)] if passes(flat, choose_tolerance(flat, options)) else []
    )


def axis_order(case: Case) -> Iterator[Proposal]:
    """Either side may be the other's transpose, whatever shape it was then given."""
    if case.pair.reference.size != case.pair.candidate.size:
        return
    proposed = set()
    for step in itertools.chain(_by_all_values(case), _by_colour_planes(case)):
        findings = tuple(part.finding for part in (*step.after, step))
        if findings not in proposed:
            proposed.add(findings)
            yield step


def _by_all_values(case: Case) -> Iterator[Proposal]:
    reference, candidate = case.pair.reference, case.pair.candidate
    exhaustive = 8 if isinstance(candidate, ArrayTensor) else 5
    ours, theirs = _orders(reference.shape, exhaustive), _orders(candidate.shape, exhaustive)
    floor = case.score_to_beat
    bits = math.log2(1 + len(ours) + len(theirs))

    def in_transposed_reference(orders: np.ndarray, which: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return _strides(reference.shape, orders[which]) @ indices

    def in_transposed_candidate(which: np.ndarray, indices: np.ndarray) -> np.ndarray:
        flat, strides = case.probe.flat(indices), _strides(candidate.shape, theirs[which])
        steps = zip(strides.T, candidate.shape, row_major_strides(candidate.shape), strict=True)
        return np.asarray(sum(flat // stride[:, None] % n * step for stride, n, step in steps if n > 1))

    # The shapes themselves may say which order it is; then it is worth trying even with other causes on top.
    lengths = [n for n in candidate.shape if n > 1]
    fits = len(lengths) == sum(n > 1 for n in reference.shape)
    admitted = ours[(np.array(reference.shape)[ours] == lengths).all(1)] if fits else ours[:0]
    found = case.probe.best(candidate, len(admitted), partial(in_transposed_reference, admitted), floor=-1)
    lead = max((score for _, score in found), default=0.0)
    if lead <= _EXACT:
        best = case.probe.best(candidate, len(ours), partial(in_transposed_reference, ours), floor=floor)
        others = [(score, partial(_stored_as, case, ours[i])) for i, score in best]
        best = case.probe.best(candidate, len(theirs), in_transposed_candidate, floor=floor)
        others += [(score, partial(_transposed_back, case, theirs[i])) for i, score in best]
        yield from (
            step(bits) for score, step in sorted(others, key=lambda entry: -entry[0])[:2] if score > lead + MARGIN
        )
    for i, score in found:
        if score > floor or not case.aligned or len(admitted) == 1:
            yield _stored_as(case, admitted[i], math.log2(len(admitted)) - 6 * (not case.aligned))


def _by_colour_planes(case: Case) -> Iterator[Proposal]:
    """Under BGR the right order of axes scores no better than a wrong one, so the two are looked for together."""
    if found := _colour_layout(case, "reference"):
        order, axis, bits = found
        yield (step := _stored_as(case, order, bits))
        if axis is not None:
            yield replace(reversed_axis(step.result, axis), after=(step,))
    elif found := _colour_layout(case, "candidate"):
        order, axis, bits = found
        yield _transposed_back(case, order, bits)
        if axis is not None:  # first, while the channels still have an axis
            step = reversed_axis(case, axis)
            yield replace(_transposed_back(step.result, order, bits), after=(step,))
        step = _transposed_back(case, order, bits, "reference")
        yield step if axis is None else replace(reversed_axis(step.result, axis, "reference"), after=(step,))


def _colour_layout(case: Case, role: Role) -> tuple[np.ndarray, int | None, float] | None:
    """The order in which the other side stores this side's axes, the axis of three that it reverses, and the bits."""
    image = case.tensor(role)
    long = np.flatnonzero(np.array(image.shape) > 1)
    if COLOURS not in image.shape or not 2 <= len(long) <= _MOST_WITH_COLOURS:
        return None
    orders = long[_permutations(len(long), True)]
    strides = _strides(image.shape, orders)
    best, floor = None, _CONVINCING
    for axis in (axis for axis, length in enumerate(image.shape) if length == COLOURS):

        def locate(which: np.ndarray, indices: np.ndarray, axis: int = axis) -> np.ndarray:
            """Each order comes twice: as it is, then with the channels reversed."""
            steps = strides[which // 2]
            return np.asarray(steps @ indices + np.outer(which % 2 * steps[:, axis], 2 - 2 * indices[axis]))

        probe = Probe(image, case.pair.mask if role == "reference" else None, case.tolerance, planes=axis)
        for i, score in probe.best(case.tensor(opposite(role)), 2 * len(orders), locate, keep=1, floor=floor):
            floor = score
            best = (orders[i // 2], axis if i % 2 else None, math.log2(2 * len(orders))) if i > 1 else None
    return best


def _stored_as(case: Case, moved: np.ndarray, bits: float) -> Proposal:
    """The candidate holds reference.transpose(axes)."""
    given = case.pair.candidate.shape
    axes = _with_unit_axes(case.shape, moved, given)
    stored, back = tuple(case.shape[axis] for axis in axes), tuple(np.argsort(axes).tolist())
    earlier = case.options.transpose or range(len(back))
    flag = tuple(earlier[axis] % len(back) for axis in back) if stored == given else ()
    result = case.moved("candidate", lambda tensor: transpose(reshape(tensor, stored), back))
    return Proposal(CandidateTransposed(axes, stored, given, flag), result, bits)


def _transposed_back(case: Case, moved: np.ndarray, bits: float, role: Role = "candidate") -> Proposal:
    """The reference holds candidate.transpose(axes). Undone on the reference, its channels get an axis to scale."""
    shape = case.pair.candidate.shape
    axes = _with_unit_axes(shape, moved, case.shape)
    stored = tuple(shape[axis] for axis in axes)

    def move(tensor: Tensor) -> Tensor:
        if role == "candidate":
            return reshape(transpose(tensor, axes), case.shape)
        return transpose(reshape(tensor, stored), np.argsort(axes).tolist())

    return Proposal(ReferenceTransposed(axes, stored, case.shape, role), case.moved(role, move), bits)


def _with_unit_axes(shape: Shape, moved: np.ndarray, wanted: Shape) -> Shape:
    """Axes of length one can go anywhere: put them where the shape `wanted` has them, or leave them in place."""
    long, units = moved.tolist(), [axis for axis, length in enumerate(shape) if length == 1]
    admits = len(wanted) == len(shape) and [n for n in wanted if n > 1] == [shape[axis] for axis in long]
    return tuple((units if length == 1 else long).pop(0) for length in (wanted if admits else shape))


def _strides(shape: Shape, orders: np.ndarray) -> np.ndarray:
    """Each axis's stride when the axes are stored in each of these orders."""
    lengths = np.array(shape)[orders]
    strides = np.zeros((len(orders), len(shape)), np.intp)
    np.put_along_axis(strides, orders, np.cumprod(lengths[:, ::-1], 1)[:, ::-1] // lengths, 1)
    return strides


def _orders(shape: Sequence[int], exhaustive: int) -> np.ndarray:
    """The other orders of the axes that are longer than one."""
    long = np.flatnonzero(np.array(shape) > 1)
    return long[_permutations(len(long), len(long) <= exhaustive)[1:]]


@cache
def _permutations(rank: int, every: bool) -> np.ndarray:
    """The identity first. Short of `every` one: the reversal, swaps of two axes, and moves of a run of axes."""
    axes = tuple(range(rank))
    if every:
        flat = itertools.chain.from_iterable(itertools.permutations(axes))
        return np.fromiter(flat, np.int8).reshape(math.factorial(rank), rank)
    moves = (axes[:a] + axes[b:c] + axes[a:b] + axes[c:] for a, b, c in itertools.combinations(range(rank + 1), 3))
    swaps = (tuple({a: b, b: a}.get(axis, axis) for axis in axes) for a, b in itertools.combinations(axes, 2))
    return np.array(list(dict.fromkeys([axes, axes[::-1], *moves, *swaps])), np.int8)
