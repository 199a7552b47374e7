"""A resize evaluated at a few output positions, in plain numpy: searching compiles nothing and reads little."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ..convention import Convention
from ..geometry import Geometry
from ..plan import AxisPlan, Plan
from ..taps import Taps, plan_taps
from .evidence import Evidence

Window = tuple[np.ndarray, np.ndarray]
"""For each position, the source pixels along one axis and their weights."""

BY_CELLS = ("area", "adaptive", "area_blend")
"""Kernels that are placed by the geometry, not by a coordinate."""
_SHORT_AXIS = 256
_MOST_GATHERED = 2**20
_WIDE_WINDOW = 2**12


def window_at(convention: Convention, length: int, step: float, source: np.ndarray) -> Window:
    """The convention's kernel at these source coordinates."""
    placed = replace(convention, coordinates=lambda *_: source, arithmetic="float64")
    taps = plan_taps(AxisPlan(0, placed, Geometry(length, len(source), step)))
    return taps.indices, taps.weights


def gather(x: np.ndarray, points: np.ndarray, pixels: Mapping[int, np.ndarray]) -> np.ndarray:
    """A block of `x` for each position. Its axes are those of `pixels`, the first of them last."""
    index = [row.reshape(-1, *[1] * len(pixels)) for row in points]
    for depth, (axis, along) in enumerate(pixels.items()):
        index[axis] = along.reshape(len(along), *[1] * (len(pixels) - depth - 1), -1, *[1] * depth)
    return x[tuple(index)].astype(np.float64)


def resample(
    x: np.ndarray,
    points: np.ndarray,
    windows: Mapping[int, Window],
    *,
    keep: int | None = None,
    between: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """The output at each position; with `keep`, the whole unresized line through it along that axis."""
    pixels = {axis: window[0] for axis, window in windows.items()}
    if keep is not None:
        pixels[keep] = np.broadcast_to(np.arange(x.shape[keep]), (points.shape[1], x.shape[keep]))
    if keep is None and math.prod(along.shape[1] for along in pixels.values()) > _WIDE_WINDOW:
        return np.array([_one_output(x, points[:, p], windows, p, between) for p in range(points.shape[1])])
    count = max(_MOST_GATHERED // math.prod(along.shape[1] for along in pixels.values()), 1)
    parts = []
    for start in range(0, points.shape[1], count):
        part = slice(start, start + count)
        values = gather(x, points[:, part], {axis: along[part] for axis, along in pixels.items()})
        for depth, (_, weights) in enumerate(windows.values()):
            values = np.einsum("p...k,pk->p...", between(values) if between and depth else values, weights[part])
        parts.append(values)
    return np.concatenate(parts)


def _one_output(
    x: np.ndarray,
    point: np.ndarray,
    windows: Mapping[int, Window],
    row: int,
    between: Callable[[np.ndarray], np.ndarray] | None,
) -> float:
    """A wide window is read much faster as a slice than pixel by pixel."""
    spans = {axis: slice(pixels[row].min(), pixels[row].max() + 1) for axis, (pixels, _) in windows.items()}
    values = x[tuple(spans.get(axis, slice(at, at + 1)) for axis, at in enumerate(point))].astype(np.float64)
    for depth, (axis, (pixels, weights)) in enumerate(windows.items()):
        dense = np.bincount(pixels[row] - spans[axis].start, weights[row])
        values = np.moveaxis(between(values) if between and depth else values, axis, -1)
        values = np.expand_dims(np.einsum("...k,k->...", values, dense), axis)
    return values.item()


class Tables:
    """Tap tables, each built once."""

    def __init__(self) -> None:
        self._taps: dict[tuple[Convention, Geometry], Taps] = {}

    def taps(self, along: AxisPlan) -> Taps:
        key = along.convention, along.geometry
        if (taps := self._taps.get(key)) is None:
            taps = self._taps[key] = plan_taps(along)
        return taps

    def window(self, along: AxisPlan, outputs: np.ndarray) -> Window:
        convention, geometry = along.convention, along.geometry
        needs_whole = convention.kernel in BY_CELLS or convention.fixed_point == "int16"
        needs_whole |= convention.coordinates == "tf_crop_and_resize"
        if geometry.out_length > _SHORT_AXIS and not needs_whole:
            return window_at(convention, geometry.in_length, geometry.step, along.coordinates()[outputs])
        taps = self.taps(along)
        return taps.first[outputs, None] + np.arange(taps.width), taps.weights[outputs]

    def effect(self, plan: Plan) -> list[np.ndarray]:
        """What the plan does to one fixed line of noise along each axis."""
        lines = [np.random.default_rng(0).uniform(-1, 1, length) for length in plan.input_shape]
        for along in plan.axes:
            taps = self.taps(along)
            lines[along.axis] = np.einsum("ik,ik->i", lines[along.axis][taps.indices], taps.weights)
        return lines


def rounded(values: np.ndarray, rule: str, dtype: np.dtype) -> np.ndarray:
    whole = np.trunc(values) if rule == "truncate" else np.floor(values + 0.5) if rule == "half_up" else np.rint(values)
    return whole.clip(*((0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)))


class Screen:
    """Rejects plans on a few positions. It learns: a position that told against one plan is tried first on the next."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.tables = Tables()
        self._points = evidence.telling_points

    def learn(self, position: tuple[int, ...] | np.ndarray) -> None:
        if np.isfinite(self.evidence.y[tuple(position)]):
            self._points = np.column_stack([position, self._points])

    def admits(self, plan: Plan, levels: int = 0) -> bool:
        """Whether the plan may reproduce the output, to within that many levels if it is an integer."""
        first = 6 if self.evidence.footprint < 256 else 1
        for stage, points in enumerate((self._points[:, :first], self._points[:, first:128])):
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
