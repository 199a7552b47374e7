"""One plan, in its framework's own arithmetic, judged on a few output positions before it is replayed on all."""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from ..convention import Convention
from ..coordinates import locate
from ..geometry import Geometry
from ..plan import AxisPlan, Plan
from ..taps import Taps, plan_taps
from .evidence import Evidence
from .sampling import Window, resample
from .wording import BY_CELLS

_SHORT_AXIS = 256
_MOST_TRACED = 2**12
_NOISE_PERIOD = 4099


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, _NOISE_PERIOD)


class Tables:
    """Tap tables and their effects, each worked out once."""

    def __init__(self) -> None:
        self._taps = cache(lambda convention, geometry: plan_taps(AxisPlan(0, convention, geometry)))
        self._located = lru_cache(4)(locate)
        self._traces = cache(self._trace)

    def taps(self, along: AxisPlan) -> Taps:
        return self._taps(along.convention, along.geometry)

    def moves(self, along: AxisPlan) -> bool:
        return along.geometry.in_length != along.geometry.out_length or not self.taps(along).is_identity

    def window(self, along: AxisPlan, outputs: np.ndarray) -> Window:
        convention, geometry = along.convention, along.geometry
        needs_whole = convention.kernel in BY_CELLS or convention.fixed_point == "int16"
        needs_whole |= convention.coordinates == "tf_crop_and_resize"
        if needs_whole or max(geometry.in_length, geometry.out_length) <= _SHORT_AXIS:
            taps = self.taps(along)
            return taps.first[outputs, None] + np.arange(taps.width), taps.weights[outputs]
        source = self._located(convention.coordinates, convention.arithmetic, geometry)[outputs]
        placed = replace(convention, coordinates=lambda *_: source, arithmetic="float64")
        taps = plan_taps(AxisPlan(0, placed, Geometry(geometry.in_length, len(source), geometry.step)))
        return taps.indices, taps.weights

    def effect(self, plan: Plan) -> list[np.ndarray]:
        """What the plan does to one fixed line of noise along each axis; on a long axis, to a sample of it."""
        lines = {along.axis: self._traces(along.convention, along.geometry) for along in plan.axes}
        return [
            lines[axis] if axis in lines else _noise()[_traced(n) % _NOISE_PERIOD]
            for axis, n in enumerate(plan.input_shape)
        ]

    def _trace(self, convention: Convention, geometry: Geometry) -> np.ndarray:
        pixels, weights = self.window(AxisPlan(0, convention, geometry), _traced(geometry.out_length))
        return np.einsum("ik,ik->i", _noise()[pixels % _NOISE_PERIOD], weights)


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
        self.tables = Tables()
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
        windows = {along.axis: self.tables.window(along, points[along.axis]) for along in plan.axes}
        wanted, dtype = evidence.values(points), evidence.y.dtype

        def whole(values: np.ndarray) -> np.ndarray:
            return rounded(values, plan.rounding, dtype)

        between = whole if evidence.is_integer and plan.summation == "rounded_passes" else None
        values = resample(evidence.finite_x, points, windows, between=between)
        for along in plan.axes:
            crops = along.convention.coordinates == "tf_crop_and_resize"
            if crops and (outside := self.tables.taps(along).outside) is not None:
                values[outside[points[along.axis]]] = plan.fill
        if not evidence.is_integer:
            return np.abs(values - wanted) - 1.1 * evidence.tolerance
        slack = evidence.tie_slack
        return np.maximum(whole(values - slack) - wanted, wanted - whole(values + slack)) - levels
