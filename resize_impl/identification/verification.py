"""The one standard of "verified": replayed on the whole input, it gives every output to within the tolerance.

A few positions are looked at first, but they only ever reject.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from ..engine import apply
from ..plan import Plan, Shape
from ..taps import plan_taps
from .pair import BLOCK, ResizePair
from .sampling import resample, windows_of, with_index
from .tolerances import rounded, working_dtype

_FIRST_POINTS, _MOST_POINTS = 6, 64
_FEWEST_POINTS, _OUTPUTS_A_POINT = 16, 256
"""Under a wide footprint, where the points of a small output would cost as much as a replay."""


class Verifier:
    """Judges plans against one pair. A position that told against one plan is tried first on the next."""

    def __init__(self, pair: ResizePair) -> None:
        self.pair = pair
        self._points = pair.points_by_contrast

    def verify(self, plan: Plan, levels: int = 0) -> float | None:
        """The plan's largest error if it reproduces the output, to within that many levels if that is an integer."""
        return self.confirm(apply(plan, self.pair.x), levels) if self.admits(plan, levels) else None

    def confirm(self, replayed: np.ndarray, levels: int = 0) -> float | None:
        """The same, for a whole result."""
        limit = self.pair.limits.tolerance or levels
        error, position = largest_error(replayed, self.pair.y, limit)
        if error <= limit:
            return error
        self._try_first(position)
        return None

    def admits(self, plan: Plan, levels: int = 0, alpha_axis: int | None = None) -> bool:
        """Whether a few positions leave it possible that the plan reproduces the output.

        Given `alpha_axis`, only the last channel is judged: the others were multiplied by it.
        """
        points = self._points
        if alpha_axis is not None:
            points = with_index(points, alpha_axis, plan.input_shape[alpha_axis] - 1)
        first, last = _FIRST_POINTS, _MOST_POINTS
        if self.pair.has_wide_footprint:
            first, last = 1, min(_FEWEST_POINTS + self.pair.y.size // _OUTPUTS_A_POINT, _MOST_POINTS)
        if self._excess(plan, points[:, :first], levels).max() > 0:
            return False
        rest = points[:, first:last]
        if rest.size and (excess := self._excess(plan, rest, levels)).max() > 0:
            self._try_first(rest[:, excess.argmax()])
            return False
        return True

    def _try_first(self, position: tuple[int, ...] | np.ndarray) -> None:
        if np.isfinite(self.pair.y[tuple(position)]):
            self._points = np.column_stack([position, self._points])

    def _excess(self, plan: Plan, points: np.ndarray, levels: int) -> np.ndarray:
        """At each position, by how much the plan's error exceeds what is allowed."""
        pair, wanted = self.pair, self.pair.values(points)
        whole = partial(rounded, rule=plan.rounding, dtype=pair.y.dtype)
        between = whole if pair.is_integer and plan.summation == "rounded_passes" else None
        values = resample(pair.finite_x, points, windows_of(plan, points), between=between)
        for along in plan.axes:
            crops = along.convention.coordinates == "tf_crop_and_resize"
            if crops and (outside := plan_taps(along, points[along.axis]).outside) is not None:
                values[outside] = plan.fill
        if not pair.is_integer:
            return np.abs(values - wanted) - pair.limits.sampled_tolerance
        slack = pair.limits.tie_slack
        return np.maximum(whole(values - slack) - wanted, wanted - whole(values + slack)) - levels


def largest_error(got: np.ndarray, wanted: np.ndarray, limit: float = math.inf) -> tuple[float, tuple[int, ...]]:
    """The largest difference or, once `limit` is passed, that one and its position. Equal non-finite values agree."""
    work, worst = working_dtype(got, wanted), 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for box in _boxes(wanted.shape):
            a, b = got[box], wanted[box]
            errors = np.subtract(a, b, dtype=work)
            largest = max(errors.max(), -errors.min())
            if math.isnan(largest):
                agree = (a == b) | ((a != a) & (b != b))
                errors = np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))
                largest = np.abs(errors).max()
            worst = max(worst, float(largest))
            if worst > limit:
                at = np.unravel_index(np.abs(errors).argmax(), errors.shape)
                return worst, tuple(int(part.start + i) for part, i in zip(box, at, strict=True))
    return worst, ()


def _boxes(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Parts that fit the cache. Flattening instead would copy an array whose axes were moved."""
    parts = []
    for axis, length in enumerate(shape):
        step = max(BLOCK // math.prod(shape[axis + 1 :]), 1)
        parts.append([slice(start, start + step) for start in range(0, length, step)])
    return product(*parts)
