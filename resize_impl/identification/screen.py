"""One plan, in its framework's own arithmetic, judged on a few output positions before it is replayed on all."""

from functools import cache

import numpy as np

from ..plan import AxisPlan, Plan
from ..taps import plan_taps
from .evidence import Evidence
from .sampling import Window, resample

_SHORT_AXIS = 256
_MOST_TRACED = 2**12
_NOISE_PERIOD = 4099


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, _NOISE_PERIOD)


def moves(along: AxisPlan) -> bool:
    return along.geometry.in_length != along.geometry.out_length or not plan_taps(along).is_identity


def window_of(along: AxisPlan, outputs: np.ndarray) -> Window:
    """A short axis's whole table costs no more than a part of it, and is kept."""
    if max(along.geometry.in_length, along.geometry.out_length) <= _SHORT_AXIS:
        taps = plan_taps(along)
        return taps.first[outputs, None] + np.arange(taps.width), taps.weights[outputs]
    taps = plan_taps(along, outputs)
    return taps.indices, taps.weights


def effect_of(plan: Plan) -> list[np.ndarray]:
    """What the plan does to one fixed line of noise along each axis; on a long axis, to a sample of it."""
    lines = [_noise()[_traced(n) % _NOISE_PERIOD] for n in plan.output_shape]
    for along in plan.axes:
        pixels, weights = window_of(along, _traced(along.geometry.out_length))
        lines[along.axis] = np.einsum("ik,ik->i", _noise()[pixels % _NOISE_PERIOD], weights)
    return lines


def _traced(length: int) -> np.ndarray:
    """Every output, or both ends and a seeded spread: a regular one could step over all of nearest's ties."""
    if length <= _MOST_TRACED:
        return np.arange(length)
    return np.r_[:16, np.random.default_rng(0).integers(length, size=_MOST_TRACED), length - 16 : length]


def rounded(values: np.ndarray, rule: str, dtype: np.dtype) -> np.ndarray:
    whole = np.trunc(values) if rule == "truncate" else np.floor(values + 0.5) if rule == "half_up" else np.rint(values)
    return clipped(whole, dtype)


def clipped(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    low, high = _limits(dtype)
    return np.minimum(np.maximum(values, low), high)


@cache
def _limits(dtype: np.dtype) -> tuple[float, float]:
    return (0.0, 1.0) if dtype.kind == "b" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


class Screen:
    """Rejects plans on a few positions. It learns: a position that told against one plan is tried first on the next."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._points = evidence.telling_points

    def learn(self, position: tuple[int, ...] | np.ndarray) -> None:
        if np.isfinite(self.evidence.y[tuple(position)]):
            self._points = np.column_stack([position, self._points])

    def admits(self, plan: Plan, levels: int = 0, alpha_axis: int | None = None) -> bool:
        """Whether the plan may reproduce the output, to within that many levels if it is an integer.

        Given `alpha_axis`, only the last channel is judged: the others were multiplied by it.
        """
        trials = self._points
        if alpha_axis is not None:
            trials = trials.copy()
            trials[alpha_axis] = plan.input_shape[alpha_axis] - 1
        first, last = (6, 64) if self.evidence.footprint < 256 else (1, min(16 + self.evidence.y.size // 256, 64))
        for stage, points in enumerate((trials[:, :first], trials[:, first:last])):
            if points.size and (excess := self._excess(plan, points, levels)).max() > 0:
                if stage:
                    self.learn(points[:, excess.argmax()])
                return False
        return True

    def _excess(self, plan: Plan, points: np.ndarray, levels: int) -> np.ndarray:
        evidence = self.evidence
        windows = {along.axis: window_of(along, points[along.axis]) for along in plan.axes}
        wanted, dtype = evidence.values(points), evidence.y.dtype

        def whole(values: np.ndarray) -> np.ndarray:
            return rounded(values, plan.rounding, dtype)

        between = whole if evidence.is_integer and plan.summation == "rounded_passes" else None
        values = resample(evidence.finite_x, points, windows, between=between)
        for along in plan.axes:
            crops = along.convention.coordinates == "tf_crop_and_resize"
            if crops and (outside := plan_taps(along, points[along.axis]).outside) is not None:
                values[outside] = plan.fill
        if not evidence.is_integer:
            return np.abs(values - wanted) - 1.1 * evidence.tolerance
        slack = evidence.tie_slack
        return np.maximum(whole(values - slack) - wanted, wanted - whole(values + slack)) - levels
