"""One pass over a pair: the histogram of its errors, and which planes hold the worst."""

import math
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.blocks import map_boxes
from compare_tensors.core.tensor import Box
from compare_tensors.preview import landmarks, ranks
from compare_tensors.preview.landmarks import Kind, Landmark
from compare_tensors.preview.layout import PlaneLayout

MOST_BARS = 48
PROFILE_POINTS = 512
_EXPONENT_BIAS = 1023


@dataclass(frozen=True)
class Histogram:
    """Counts of absolute errors. Bar `i` starts at `2 ** (first + i * octaves)`."""

    first: int
    octaves: int
    passing: tuple[int, ...]
    failing: tuple[int, ...]
    equal: int  # no error at all
    nonfinite: int  # mismatches whose error is NaN or infinite

    @property
    def mismatched(self) -> int:
        return sum(self.failing) + self.nonfinite


@dataclass(frozen=True)
class ErrorSummary:
    histogram: Histogram
    planes: tuple[int, ...]  # those of the landmarks, then the worst
    profile: np.ndarray  # the worst rank in each run of `profile_step` planes
    profile_step: int
    landmarks: tuple[Landmark, ...]


def summarise(ranker: ranks.Ranker, layout: PlaneLayout, keep: int) -> ErrorSummary:
    """Memory does not grow with the number of planes: only the `keep` worst are remembered."""
    face = tuple(axis for axis in (layout.down, layout.across) if axis is not None)
    step = math.ceil(layout.planes / PROFILE_POINTS)
    profile = np.zeros(math.ceil(layout.planes / step), np.uint64)

    def summarise_box(box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[Landmark]]:
        ranked = ranker.rank(box)
        tally = ranks.tally(np.atleast_1d(ranked.ranks))
        found = ranks.shared_nans_as_equal(ranked.ranks) if tally[ranks.SHARED_NAN].any() else ranked.ranks
        numbers, worst = layout.numbers(box), np.ravel(found.max(axis=face))
        peaks = np.zeros_like(profile)
        np.maximum.at(peaks, numbers // step, worst)
        kept = min(keep, worst.size)
        contenders = np.flatnonzero(worst >= np.partition(worst, -kept)[-kept])
        chosen = contenders[np.argsort(~worst[contenders], kind="stable")[:keep]]
        return numbers[chosen], worst[chosen], peaks, tally, landmarks.in_box(box, ranked, tally)

    counts = np.zeros((len(ranks.STATUSES), ranks.EXPONENTS), np.int64)
    planes, scores = np.empty(0, np.int64), np.empty(0, np.uint64)
    marks: list[Landmark] = []
    for numbers, worst, peaks, tally, in_box in map_boxes(summarise_box, ranker.boxes()):
        marks += in_box
        counts += tally
        np.maximum(profile, peaks, out=profile)
        planes, scores = _worst_planes(np.append(planes, numbers), np.append(scores, worst), keep)
    histogram = _histogram(counts)
    chosen = landmarks.in_order(marks, histogram.nonfinite, sum(histogram.failing))
    if ranker.largest is not None and ranker.largest not in [mark.index for mark in chosen]:
        there = ranker.rank(tuple(slice(at, at + 1) for at in ranker.largest))
        chosen += (Landmark(Kind.LARGEST, ranker.largest, there.reference.flat[0], there.candidate.flat[0]),)
    first = dict.fromkeys([*(layout.number(mark.index) for mark in chosen), *planes.tolist()])
    return ErrorSummary(histogram, tuple(first)[:keep], profile, step, chosen)


def _worst_planes(planes: np.ndarray, scores: np.ndarray, keep: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((planes, ~scores))
    first = np.sort(np.unique(planes[order], return_index=True)[1])[:keep]
    return planes[order[first]], scores[order[first]]


def _histogram(counts: np.ndarray) -> Histogram:
    passing, failing = counts[ranks.PASSING], counts[ranks.FAILING]
    equal, nonfinite = int(passing[0] + counts[ranks.SHARED_NAN, 0]), int(failing[-1])
    passing[0] = failing[-1] = 0
    used = np.flatnonzero(passing + failing)
    if not used.size:
        return Histogram(0, 1, (), (), equal, nonfinite)
    first, stop = int(used[0]), int(used[-1]) + 1
    octaves = math.ceil((stop - first) / MOST_BARS)
    passing, failing = (np.add.reduceat(row[:stop], np.arange(first, stop, octaves)) for row in (passing, failing))
    return Histogram(
        first - _EXPONENT_BIAS, octaves, tuple(passing.tolist()), tuple(failing.tolist()), equal, nonfinite
    )
