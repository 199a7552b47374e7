"""The cause `shifted`. Only the overlap is compared, so it must be most of the tensor."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from compare_tensors.causes.fits import centred, least_squares, median, rms, unexplained
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain, Proposal
from compare_tensors.causes.tensors.probe import PERFECT, PROMISING
from compare_tensors.causes.tensors.sample import FEW, real
from compare_tensors.causes.tensors.views import both, replaced, reshape, roll, window
from compare_tensors.core.gather import gather
from compare_tensors.core.tensor import Box, Pair, Shape, row_major_strides
from compare_tensors.results.tensor_findings import Margins, Shifted

_REACH, _REACH_OF_TWO, _REACH_FLAT = 16, 4, 32
_MOST_PLACES = 2048  # of a crop that are tried; with more, `crops` finds it
_AS_GOOD, _AS_GOOD_FLAT = 0.05, 0.02  # of a score, by which a second shift may trail the best
_UNCHANGED = 0.7  # of the median error
_MENDED = 10  # times the largest error that is left
_INNER = 0.8  # of the values, those with the smallest errors
_LEAST_BLEND = 0.1  # of a neighbour; less is no blur that a shift could pass for
_LEFT_BY_BLEND = 0.75  # of the RMS error; a blur along another axis as well leaves that much


def shifted(case: Case) -> Iterator[Proposal]:
    reference, candidate = case.pair.reference, case.pair.candidate
    offsets = _offsets(reference.shape, candidate.shape)
    # In memory order: a header that was read as values, or a pointer that is off.
    reach = min(_REACH_FLAT, reference.size // 4) if case.aligned and sum(n > 1 for n in case.shape) > 1 else 0
    slides = np.array([sign * n for n in range(1, reach + 1) for sign in (1, -1)], np.intp)
    if not len(offsets) + len(slides):
        return
    strides = np.array(row_major_strides(candidate.shape))

    def along_axes(which: np.ndarray, indices: np.ndarray) -> np.ndarray:
        outside = np.zeros((len(which), indices.shape[1]), bool)
        for index, offset, length in zip(indices, offsets[which].T, candidate.shape, strict=True):
            if offset.any() or not case.aligned:
                outside |= (index + offset[:, None]).view(np.uintp) >= length  # as is any negative index
        return np.where(outside, -1, (offsets[which] @ strides)[:, None] + strides @ indices)

    def in_memory(which: np.ndarray, indices: np.ndarray) -> np.ndarray:
        moved = case.probe.flat(indices) + slides[which][:, None]
        return np.where(moved < reference.size, moved, -1)

    floor = case.score_to_beat if case.aligned else PROMISING
    if floor > PERFECT:
        return
    bits = math.log2(len(offsets) + len(slides)) + 4
    found = case.probe.best(candidate, len(offsets), along_axes, floor=floor)
    lead = found[0][1] if found else floor
    for i, _ in found[:1]:
        yield from _wrapped(case, tuple(offsets[i].tolist()), bits)
    for i, _ in case.probe.best(candidate, len(slides), in_memory, keep=1, floor=max(floor, lead - _AS_GOOD_FLAT)):
        step = overlapping(case, (int(slides[i]),), bits, is_flat=True)
        yield from () if _may_be_a_blur(step.result, slides[i : i + 1]) else (step,)
    for i, score in found:
        if score > lead - _AS_GOOD:
            step = overlapping(case, tuple(offsets[i].tolist()), bits)
            yield from () if case.aligned and _may_be_a_blur(step.result, offsets[i]) else (step,)


def _may_be_a_blur(case: Case, offsets: np.ndarray) -> bool:
    return case.is_ramp_along(np.flatnonzero(offsets).tolist()) or _leaves_a_blur(case, offsets)


def _leaves_a_blur(case: Case, offsets: np.ndarray) -> bool:
    """Whether what the shift leaves is mostly a blend of neighbours. A blur of even width moves by half a step."""
    sample, points = case.sample, np.ix_(*case.sample.grid)
    rises = []
    for axis, step in itertools.product(np.flatnonzero(offsets).tolist(), (-1, 1)):
        beside = replaced(points, axis, (points[axis] + step).clip(0, case.shape[axis] - 1))
        rises.append(sample.flat(real(gather(case.pair.reference, beside)) - sample.reference))
    values, errors = sample.flat(sample.reference), sample.flat(sample.error)
    if errors.size < 2 * FEW:
        return False
    # The edges of a blur are wrong in their own way, and would pull the fit.
    inner = np.abs(errors) <= np.quantile(np.abs(errors), _INNER)
    basis, errors = np.stack([*rises, values, np.ones(values.size)], 1)[inner], errors[inner]
    blend = least_squares(basis, errors)
    if blend is None or np.abs(blend[: len(rises)]).sum() < _LEAST_BLEND * abs(1 + blend[len(rises)]):
        return False
    left_by_a_line = rms(centred(errors)) * math.sqrt(unexplained(values[inner], errors))
    return bool(rms(errors - basis @ blend) < _LEFT_BY_BLEND * left_by_a_line)


def _only_cuts_an_edge(chain: Chain) -> bool:
    """Whether the shift leaves the errors as they were, as under a blur, and passes only for dropping the worst."""
    case, shift = chain.before(-1), chain.steps[-1].finding
    if not (case.aligned and isinstance(shift, Shifted)):
        return False
    before, after = np.abs(case.sample.error), np.abs(chain.case.sample.error)
    if not median(after.ravel()) > _UNCHANGED * median(before.ravel()) > 0:
        return False
    # Where most values are background, both medians are mere drift.
    places, lengths = np.ix_(*case.sample.grid), case.shape
    if shift.is_flat:
        places, lengths = (np.ravel_multi_index(places, lengths),), (math.prod(lengths),)
    for place, length, offset in zip(places, lengths, shift.offsets, strict=True):
        before = before * ((place >= abs(offset)) & (place < length - abs(offset)))
    return bool(np.count_nonzero(before > _MENDED * after.max()) < FEW / 4)


@lru_cache(maxsize=32)
def _offsets(shape: Shape, other: Shape) -> np.ndarray:
    """Where the reference's first element may lie in the candidate; the smallest moves first."""
    if len(shape) != len(other) or any(3 * min(n, m) < 2 * max(n, m) for n, m in zip(shape, other, strict=True)):
        return np.zeros((0, len(shape)), np.intp)
    if shape != other:  # a crop, or padding in front
        ranges = [range(min(0, m - n), max(0, m - n) + 1) for n, m in zip(shape, other, strict=True)]
        found = list(itertools.product(*ranges)) if math.prod(map(len, ranges)) <= _MOST_PLACES else []
        found = found or [tuple(int((m - n) / 2) for n, m in zip(shape, other, strict=True))]
    else:

        def moves(axis: int, reach: int) -> list[int]:
            return [sign * n for n in range(1, min(reach, shape[axis] // 3) + 1) for sign in (1, -1)]

        still = (0,) * len(shape)
        found = [replaced(still, axis, n) for axis in range(len(shape)) for n in moves(axis, _REACH)]
        for axis in range(max(0, len(shape) - 3), len(shape) - 1):
            pairs = itertools.product(moves(axis, _REACH_OF_TWO), moves(axis + 1, _REACH_OF_TWO))
            found += [(*still[:axis], *pair, *still[axis + 2 :]) for pair in pairs]
        if len(shape) >= 3:
            found += [(*still[:-3], *move) for move in itertools.product(*(moves(a, 1) for a in (-3, -2, -1)))]
    found = sorted((offset for offset in found if any(offset)), key=lambda offset: sum(map(abs, offset)))
    return np.array(found, np.intp).reshape(-1, len(shape))


def _wrapped(case: Case, offsets: Shape, bits: float) -> Iterator[Proposal]:
    if not case.aligned:
        return
    axes = tuple(axis for axis, offset in enumerate(offsets) if offset)
    tensor = case.pair.candidate
    for axis in axes:
        tensor = roll(tensor, axis, offsets[axis])
    result = case.with_pair(replace(case.pair, candidate=tensor))
    seam = tuple(length - 1 if offset > 0 else 0 for length, offset in zip(case.shape, offsets, strict=True))
    glance = result.draw((seam,), 512)
    if not glance.failing_share:
        yield Proposal(Shifted(offsets, overlap=None), result, bits, is_lookalike=_only_cuts_an_edge)


def overlapping(case: Case, offsets: Shape, bits: float, is_flat: bool = False) -> Proposal:
    """Doubtful, since a ramp that is offset is also shifted."""
    pair = both(case.pair, lambda tensor: reshape(tensor, (tensor.size,))) if is_flat else case.pair
    spans = zip(pair.reference.shape, pair.candidate.shape, offsets, strict=True)
    ours = tuple(slice(max(0, -offset), min(n, m - offset)) for n, m, offset in spans)
    theirs = tuple(slice(part.start + offset, part.stop + offset) for part, offset in zip(ours, offsets, strict=True))
    overlap = _margins(ours, pair.reference.shape), _margins(theirs, pair.candidate.shape)
    mask = pair.mask and window(pair.mask, ours)
    result = case.with_pair(Pair(window(pair.reference, ours), window(pair.candidate, theirs), mask))
    finding = Shifted(offsets, overlap, not case.aligned, is_flat)
    return Proposal(
        finding, result if case.aligned else result.rejudged(), bits, is_doubtful=True, is_lookalike=_only_cuts_an_edge
    )


def _margins(box: Box, shape: Shape) -> Margins:
    return tuple((part.start, length - part.stop) for part, length in zip(box, shape, strict=True))
