"""Measure a resize that no framework is known to do: each axis's line, the kernel and the border rule."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..convention import Convention
from ..kernels import KERNELS
from ..plan import Plan
from .evidence import Evidence
from .grid import Lines, correlation, rough_grids
from .optimise import least_squares
from .records import AxisFit
from .sampling import Window, resample, window_at
from .wording import line_of

_BORDERS = ("clamp", "renormalise", "zeros", "reflect", "symmetric", "wrap")
_SMOOTH = [Convention("cubic", cubic_a=-0.5), *(Convention(kernel) for kernel in KERNELS)]
_NEAREST = Convention("nearest", nearest="round_prefer_ceil")
_RELATED = 0.45
"""The correlation of fine detail from which an output is worth a closer look."""
_FAITHFUL = 0.8
"""And from which a fit that is not exact is reported."""
_LITTLE_LEFT = 0.05
"""The share of the output's spread that a gain and bias may leave, and still be reported."""


@dataclass(frozen=True)
class Measurement:
    fit: tuple[AxisFit, ...] = ()
    gain: float = 1.0
    bias: float = 0.0
    """The output is `gain * resized + bias`."""
    misses: int = 0
    first_miss: tuple[int, ...] = ()
    """Of a fit that holds nearly everywhere."""


@dataclass(frozen=True)
class _Model:
    lines: Lines
    convention: Convention
    border: str = "clamp"


def _width(convention: Convention, step: float) -> float:
    if convention.kernel in KERNELS:
        return 2 * KERNELS[convention.kernel].radius * (max(step, 1.0) if convention.antialias else 1.0)
    return {"nearest": 1.0, "area_blend": 2.0, "box": max(step, 1.0)}.get(convention.kernel, step)


def _window(model: _Model, length: int, slope: float, source: np.ndarray) -> Window:
    """The kernel is placed on a padded axis, and the padding then folded back by the border rule."""
    step = min(abs(slope), length)
    reach = math.ceil(_width(model.convention, step) / 2)
    if model.border in ("clamp", "renormalise"):
        source = source.clip(-reach, length - 1 + reach) if model.border == "clamp" else source.clip(-0.5, length - 0.5)
    pad = math.ceil(max(-source.min(), source.max() - length + 1, 0)) + reach + 1
    pixels, weights = window_at(model.convention, length + 2 * pad, step, source + pad)
    pixels = pixels - pad
    if model.border in ("renormalise", "zeros"):
        weights = weights * ((pixels >= 0) & (pixels < length))
    if model.border == "renormalise":
        total = weights.sum(axis=1, keepdims=True)
        weights = weights / np.where(total == 0, 1, total)
    if model.border in ("reflect", "symmetric"):
        period = max(2 * length - 2 * (model.border == "reflect"), 1)
        pixels = np.minimum(pixels % period, period - (model.border == "symmetric") - pixels % period)
    return pixels % length if model.border == "wrap" else pixels.clip(0, length - 1), weights


class _Fitter:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.points = evidence.points[:, :256]
        self.wanted = evidence.values(self.points)

    def predict(self, model: _Model, points: np.ndarray) -> np.ndarray:
        x = self.evidence.finite_x
        windows = {a: _window(model, x.shape[a], s, s * points[a] + o) for a, (s, o) in model.lines.items()}
        return self._clipped(resample(x, points, windows))

    def affine(self, values: np.ndarray) -> tuple[float, float]:
        """The gain and bias that take `values` to the output; none unless they explain most of what is left."""
        centred = values - values.mean()
        gain = float(centred @ self.wanted / (centred @ centred)) if centred.any() else 1.0
        bias = float(self.wanted.mean() - gain * values.mean())
        helps = np.linalg.norm(gain * values + bias - self.wanted) < 0.3 * np.linalg.norm(values - self.wanted)
        return (gain, bias) if helps and gain > 0 and len(values) >= 64 and not self._within(values) else (1.0, 0.0)

    def _within(self, values: np.ndarray) -> bool:
        return bool(np.abs(values - self.wanted).max() <= self.evidence.noise)

    def residuals(self, model: _Model) -> np.ndarray:
        values = self.predict(model, self.points)
        gain, bias = self.affine(values)
        return gain * values + bias - self.wanted

    def error(self, model: _Model) -> float:
        return float(np.linalg.norm(self.residuals(model)))

    def share_left(self, model: _Model) -> float:
        return self.error(model) / (float(np.linalg.norm(self.wanted - self.wanted.mean())) or 1.0)

    def is_exact(self, model: _Model) -> bool:
        """On the sampled positions."""
        gain, bias = self.affine(self.predict(model, self.points))
        points = self.evidence.points
        errors = gain * self.predict(model, points) + bias - self.evidence.values(points)
        return bool(np.abs(errors).max() <= self._limit(gain))

    def misses(self, model: _Model) -> np.ndarray:
        """The positions, one a row, at which the model does not reproduce the whole output."""
        evidence = self.evidence
        values = evidence.finite_x
        for axis, (slope, offset) in sorted(model.lines.items(), key=lambda item: -abs(item[1][0])):
            source = slope * np.arange(evidence.y.shape[axis]) + offset
            pixels, weights = _window(model, values.shape[axis], slope, source)
            columns = weights.T.reshape(weights.shape[1], -1, *[1] * (values.ndim - axis - 1))
            values = reduce(np.add, (values.take(p, axis) * w for p, w in zip(pixels.T, columns, strict=True)))
        gain, bias = self.affine(self.predict(model, self.points))
        errors = np.abs(gain * self._clipped(values) + bias - evidence.y)
        return np.argwhere((errors > self._limit(gain)) & np.isfinite(errors))

    def _limit(self, gain: float) -> float:
        return self.evidence.tolerance * gain or self.evidence.noise

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        return values.clip(0, 255) if self.evidence.y.dtype == self.evidence.x.dtype == np.uint8 else values

    def refined(self, model: _Model) -> _Model:
        def with_lines(values: np.ndarray) -> _Model:
            return replace(model, lines=dict(zip(model.lines, map(tuple, values.reshape(-1, 2).tolist()), strict=True)))

        pixels = {axis: _width(model.convention, abs(slope)) / 4 for axis, (slope, _) in model.lines.items()}
        units = np.ravel([(pixel / self.evidence.y.shape[axis], pixel) for axis, pixel in pixels.items()])
        start = np.ravel(list(model.lines.values()))
        return with_lines(least_squares(lambda values: self.residuals(with_lines(values)), start, units, 8)[0])

    def refined_nearest(self, model: _Model) -> _Model:
        """Nearest has no gradient: try moves of both ends, and take the middle of those that do best."""
        x, points = self.evidence.finite_x, self.evidence.points
        wanted, lines = self.evidence.values(points), dict(model.lines)
        moves = np.stack(np.meshgrid(*[np.linspace(-1, 1, 13)] * 2), -1).reshape(-1, 2)
        for reach in (0.8, 0.4, 0.1, 0.03):
            for axis in lines:
                index = list(points)
                ends = np.array([[1, -1], [0, self.evidence.y.shape[axis]]]) / self.evidence.y.shape[axis]
                trials = lines[axis] + reach * moves @ ends.T
                for a, line in lines.items():
                    slope, offset = trials.T[..., None] if a == axis else line
                    index[a] = np.floor(slope * points[a] + offset + 0.5).clip(0, x.shape[a] - 1).astype(np.intp)
                misses = (np.abs(x[tuple(index)] - wanted) > self.evidence.tolerance).sum(axis=1)
                best = trials[misses == misses.min()]
                slope, offset = best[np.abs((best - best.mean(axis=0)) @ np.linalg.inv(ends.T)).sum(axis=1).argmin()]
                lines[axis] = float(slope), float(offset)
        return _Model(lines, _NEAREST)

    def best_model(self, lines: Lines) -> _Model:
        widened = (False, True) if any(abs(slope) > 1 for slope, _ in lines.values()) else (False,)
        model = self.refined(min((_Model(lines, Convention(antialias=w)) for w in widened), key=self.error))
        if self.evidence.copies_values and self.is_exact(nearest := self.refined_nearest(model)):
            return nearest
        kernels = [replace(kernel, antialias=w) for kernel in _SMOOTH for w in widened]
        for _ in range(3):
            if self.is_exact(model):
                break
            ranked = sorted((replace(model, convention=kernel) for kernel in kernels), key=self.error)
            bordered = [min((replace(each, border=b) for b in _BORDERS), key=self.error) for each in ranked[:2]]
            before, model = model, min(map(self.refined, bordered), key=self.error)
            if (model.convention, model.border) == (before.convention, before.border):
                break
        return model

    def detail(self, model: _Model) -> float:
        points, beside = self.evidence.points, self.evidence.neighbours
        with np.errstate(invalid="ignore"):
            wanted = self.evidence.values(points) - self.evidence.values(beside)
        return correlation(self.predict(model, points) - self.predict(model, beside), wanted)

    def border_shows(self, model: _Model) -> bool:
        values = self.predict(model, self.points)
        others = (self.predict(replace(model, border=b), self.points) for b in _BORDERS if b != model.border)
        return any(np.abs(other - values).max() > 2 * self.evidence.noise for other in others)

    def coordinates(self, model: _Model, axis: int, *, exact: bool) -> np.ndarray:
        """The line's coordinates; if it is not exact, each output's own best coordinate near it."""
        evidence, (slope, offset) = self.evidence, model.lines[axis]
        line = slope * np.arange(evidence.y.shape[axis]) + offset
        if exact or len(line) > 2**14:
            return line
        x, through = evidence.finite_x, self.points[:, :16]
        others = {
            a: _window(model, x.shape[a], s, s * through[a] + o) for a, (s, o) in model.lines.items() if a != axis
        }
        gain, bias = self.affine(self.predict(model, self.points))
        sources = gain * resample(x, through, others, keep=axis) + bias
        outputs = np.nan_to_num(resample(evidence.y, through, {}, keep=axis), posinf=0, neginf=0)
        shifts = np.array(sorted(np.linspace(-1, 1, 21), key=abs))
        windows = (_window(model, x.shape[axis], slope, line + shift) for shift in shifts)
        errors = [(((sources[:, pixels] * weights).sum(-1) - outputs) ** 2).sum(axis=0) for pixels, weights in windows]
        return line + shifts[np.argmin(errors, axis=0)]


class Measurer:
    """Measures in two steps, so that a caller can first ask whether there is anything to measure."""

    def __init__(self, evidence: Evidence) -> None:
        self._fitter = _Fitter(evidence)
        self._grids = (grid for grid in rough_grids(evidence) if grid.correlation >= _RELATED)
        self._first = next(self._grids, None)

    @property
    def related(self) -> bool:
        """Whether the output looks derived from the input at all."""
        return self._first is not None

    def measure(self) -> Measurement:
        fitter, grid = self._fitter, self._first
        best: tuple[float, _Model] | None = None
        distinct = len(np.unique(fitter.wanted))
        while grid is not None:
            model = fitter.best_model(grid.lines)
            unknowns = 2 * len(model.lines)
            if fitter.is_exact(model) and len(fitter.wanted) >= 2 * unknowns + 2 and distinct > 1:
                return self._report(model, exact=True)
            detail = fitter.detail(model)
            if len(fitter.wanted) >= 16 * unknowns and detail > (best[0] if best else _FAITHFUL):
                best = detail, model
            grid = next(self._grids, None) if detail < 0.98 else None
        return self._report(best[1], exact=False) if best else Measurement()

    def _report(self, model: _Model, *, exact: bool) -> Measurement:
        fitter = self._fitter
        gain, bias = fitter.affine(fitter.predict(model, fitter.points))
        if not exact and (gain, bias) != (1, 0) and fitter.share_left(model) > _LITTLE_LEFT:
            return Measurement()  # Between unlike ranges, any gain removes most of the error.
        border = model.border if exact and fitter.border_shows(model) else None
        misses = fitter.misses(model) if exact else np.empty((0, 0))
        fit = tuple(
            AxisFit(
                axis,
                round(slope, 6) + 0.0,
                round(offset, 5) + 0.0,
                model.convention.kernel,
                round(_width(model.convention, abs(slope)), 4),
                border,
                exact and not len(misses),
                fitter.coordinates(model, axis, exact=exact),
            )
            for axis, (slope, offset) in model.lines.items()
        )
        return Measurement(fit, gain, bias, len(misses), tuple(map(int, misses[:1].ravel())))


def fit_of(plan: Plan) -> tuple[AxisFit, ...]:
    """The lines of a plan that was found to reproduce the output."""
    return tuple(
        AxisFit(
            along.axis,
            round(slope, 6) + 0.0,
            round(offset, 5) + 0.0,
            along.convention.kernel,
            round(_width(along.convention, along.geometry.step), 4),
            along.convention.border,
            True,
            along.coordinates().astype(np.float64),
        )
        for along in sorted(plan.axes, key=lambda along: along.axis)
        for slope, offset in [line_of(along)]
    )
