"""One pass over a pair: the histogram of its errors, and which planes hold the worst."""

from dataclasses import dataclass

import numpy as np

from compare_tensors.core.blocks import map_boxes
from compare_tensors.core.tensor import Box
from compare_tensors.preview import ranks
from compare_tensors.preview.layout import Layout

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
class Survey:
    histogram: Histogram
    planes: tuple[int, ...]  # the worst first
    profile: np.ndarray  # the worst rank in each run of `profile_step` planes
    profile_step: int


def survey(ranker: ranks.Ranker, layout: Layout, keep: int) -> Survey:
    """Memory does not grow with the number of planes: only the `keep` worst are remembered."""

    def look(box: Box) -> tuple[np.ndarray, ...]:
        found = ranker.rank(box).ranks
        numbers, worst = layout.numbers(box), np.ravel(found.max(axis=face))
        peaks = np.zeros(len(profile), np.uint64)
        np.maximum.at(peaks, numbers // step, worst)
        good = np.flatnonzero(worst >= np.partition(worst, -min(keep, worst.size))[-min(keep, worst.size)])
        best = good[np.argsort(~worst[good], kind="stable")[:keep]]
        return numbers[best], worst[best], peaks, ranks.tally(np.atleast_1d(found))

    face = tuple(axis for axis in (layout.down, layout.across) if axis is not None)
    step = -(-layout.planes // PROFILE_POINTS)
    profile = np.zeros(-(-layout.planes // step), np.uint64)
    counts = np.zeros((4, ranks.EXPONENTS), np.int64)
    planes, scores = np.empty(0, np.int64), np.empty(0, np.uint64)
    for numbers, worst, peaks, tally in map_boxes(look, ranker.boxes()):
        counts += tally
        np.maximum(profile, peaks, out=profile)
        planes, scores = _leaders(np.append(planes, numbers), np.append(scores, worst), keep)
    return Survey(_histogram(counts), tuple(planes.tolist()), profile, step)


def _leaders(planes: np.ndarray, scores: np.ndarray, keep: int) -> tuple[np.ndarray, np.ndarray]:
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
    octaves = -(-(stop - first) // MOST_BARS)
    passing, failing = (np.add.reduceat(row[:stop], np.arange(first, stop, octaves)) for row in (passing, failing))
    return Histogram(
        first - _EXPONENT_BIAS, octaves, tuple(passing.tolist()), tuple(failing.tolist()), equal, nonfinite
    )
