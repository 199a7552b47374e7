"""How far rounding can take a result, value by value: the spread of a few runs that each round in their own way."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from compare_tensors.core.blocks import boxes
from compare_tensors.core.grid import thinned
from compare_tensors.noise.distance import Miss, miss, working
from compare_tensors.noise.masks import MASKED

REACH = 8.0  # times the spread of a value, which rounding does not pass
STRAYS = 0.05  # the share of values that may pass it all the same, since a few runs only estimate the spread
MOST_DOUBT = 3.0  # by which a bound widens where the runs disagree on the size of the error
FEWEST_FOR_GAIN = 8  # values
SAMPLED = 4099  # values
FEW = 16  # values; the error of so few varies twofold between two correct runs


@dataclass(frozen=True)
class Bound:
    centre: np.ndarray  # the result without that rounding
    limit: Miss
    moved: np.ndarray  # the most that a run moved each value
    least: float  # relative
    most_gain: float
    masks: bool
    skip: np.ndarray | None

    @cached_property
    def spread(self) -> np.ndarray:
        """A few runs may by chance hardly move a value, so none gets less than is usual in its quietest line.

        One that no run moved, such as a zero after a Relu, may have been a near thing.
        """
        centre = working(self.centre)
        counted = np.isfinite(centre) & (centre.real > MASKED if self.masks else True)
        is_moved = counted & (self.moved > 0)
        spread = np.where(is_moved, self.moved, self.moved.mean(where=is_moved) if is_moved.any() else 0)
        lines = [spread.mean(axis, keepdims=True) for axis, length in enumerate(spread.shape) if length > 1]
        usual = reduce(np.minimum, lines) if lines else spread
        return np.maximum(spread, usual) + self.least * np.where(counted, np.abs(centre), 0)

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Where rounding does not explain these values."""
        with np.errstate(all="ignore"):
            values, centre = working(values), working(self.centre)
            outside = np.abs(values - centre) > REACH * self.spread
            if self.masks:
                outside &= (values > MASKED) | (centre > MASKED)
        return np.asarray(outside if self.skip is None else outside & ~self.skip)

    def admits(self, values: np.ndarray) -> bool:
        """As a whole. A few values may still lie `outside`."""
        error = miss(self.centre, values, self.masks, self.skip)
        if error.l2 > self.limit.l2 or (error.l2 > self.most_gain and _gain(values, self.centre) > self.most_gain):
            return False
        return int(self.outside(values).sum()) <= math.ceil(STRAYS * values.size)


def bound_of(
    centre: np.ndarray,
    runs: Iterable[np.ndarray | None],
    margin: Miss,
    least: Miss,
    masks: bool = False,
    skip: np.ndarray | None = None,
    least_gain: float = math.inf,
) -> Bound:
    """`margin` times the largest error of the runs, or of `least`. A run that failed or changed shape says nothing."""
    moved, errors = np.zeros(centre.shape, working(centre.flat[:1]).real.dtype), []
    gains = [0.0]
    for run in runs:
        if run is not None and run.shape == centre.shape:
            error = miss(run, centre, masks, skip)
            if error.l2 == math.inf:  # rounding made or unmade a NaN, which says nothing of the other values
                error = miss(np.where(np.isfinite(run) & np.isfinite(centre), run, centre), centre, masks, skip)
            errors.append(error)
            gains += [_gain(run, centre)] if least_gain < math.inf else []
            _note_moves(moved, run, centre)
        del run  # before the next is made
    sizes = [max(error.l2, least.l2) for error in errors] or [least.l2]
    peak = max([least.peak, *(error.peak for error in errors)])
    # Where few values, or few causes, decide the error, its size is itself a matter of chance.
    doubt = min(math.sqrt(max(sizes) / min(sizes)) * (1 + math.sqrt(FEW / max(centre.size, 1))), MOST_DOUBT)
    limit = Miss(margin.l2 * doubt * max(sizes), margin.peak * peak)
    has_gain = centre.size >= FEWEST_FOR_GAIN and max(sizes) < 1  # values that are only rounding may lean any way
    most_gain = least_gain + MOST_DOUBT * max(gains) if has_gain else math.inf
    return Bound(centre, limit, moved, least.l2, most_gain, masks, skip)


def _gain(values: np.ndarray, centre: np.ndarray) -> float:
    """The share by which most values are too large or too small. Rounding leans neither way."""
    ours, theirs = (working(thinned(each.ravel(), SAMPLED)).real for each in (centre, values))
    usable = np.isfinite(ours) & np.isfinite(theirs) & (ours > MASKED) & (ours != 0)
    if not usable.any():
        return 0.0
    low, high = np.quantile(theirs[usable] / ours[usable] - 1, (0.25, 0.75))
    return float(max(low, -high, 0))


def _note_moves(moved: np.ndarray, run: np.ndarray, centre: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        for box in boxes(centre.shape):
            distance = np.abs(working(run[box]) - working(centre[box]))
            moved[box] = np.maximum(moved[box], np.where(np.isfinite(distance), distance, 0))
