"""Fit lines, a kernel and a border rule to an output, starting from a rough grid."""

import operator
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from ..convention import Convention
from ..kernels import KERNELS
from .crops import Lines, crop_line
from .evidence import Evidence
from .grid import correlation
from .optimise import least_squares
from .sampling import BORDERS, Window, resample, window_at

_SMOOTH = [Convention("cubic", cubic_a=-0.5), *(Convention(kernel) for kernel in KERNELS)]
_COMMON = [Convention(), Convention("cubic", cubic_a=-0.5), Convention("cubic")]
_NEAREST = Convention("nearest", nearest="round_prefer_ceil")


@dataclass(frozen=True)
class Model:
    lines: Lines
    convention: Convention
    border: str = "clamp"

    def __hash__(self) -> int:
        return hash((*self.lines.values(), self.convention, self.border))


def kernel_width(convention: Convention, step: float) -> float:
    if convention.kernel in KERNELS:
        return 2 * KERNELS[convention.kernel].radius * (max(step, 1.0) if convention.antialias else 1.0)
    return {"nearest": 1.0, "area_blend": 2.0, "box": max(step, 1.0)}.get(convention.kernel, step)


def _window(model: Model, length: int, slope: float, source: np.ndarray) -> Window:
    source = source.clip(-0.5, length - 0.5) if model.border == "renormalise" else source
    return window_at(model.convention, length, min(abs(slope), length), source, model.border)


class Fitter:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.points = evidence.points[:, : 256 if evidence.footprint < 256 else 96]
        self.wanted = evidence.values(self.points)
        self.predicted = cache(lambda model: self.predict(model, self.points))

    def predict(self, model: Model, points: np.ndarray) -> np.ndarray:
        x = self.evidence.finite_x
        windows = {a: _window(model, x.shape[a], s, s * points[a] + o) for a, (s, o) in model.lines.items()}
        return self.evidence.clipped(resample(x, points, windows))

    def affine(self, values: np.ndarray) -> tuple[float, float]:
        """The gain and bias that take `values` to the output; none unless they explain most of what is left."""
        centred = values - values.mean()
        gain = float(centred @ self.wanted / (centred @ centred)) if centred.any() else 1.0
        bias = float(self.wanted.mean() - gain * values.mean())
        helps = np.linalg.norm(gain * values + bias - self.wanted) < 0.3 * np.linalg.norm(values - self.wanted)
        return (gain, bias) if helps and gain > 0 and len(values) >= 64 and not self._within(values) else (1.0, 0.0)

    def _within(self, values: np.ndarray) -> bool:
        return bool(np.abs(values - self.wanted).max() <= self.evidence.noise)

    def residuals(self, model: Model) -> np.ndarray:
        values = self.predicted(model)
        gain, bias = self.affine(values)
        return gain * values + bias - self.wanted

    def error(self, model: Model) -> float:
        return float(np.linalg.norm(self.residuals(model)))

    def share_left(self, model: Model) -> float:
        return self.error(model) / (float(np.linalg.norm(self.wanted - self.wanted.mean())) or 1.0)

    def is_exact(self, model: Model) -> bool:
        """On the sampled positions; in bytes, but for a rare overshoot that was clipped between the passes."""
        gain, bias = self.affine(self.predicted(model))
        allowed = self.evidence.points.shape[1] // 128 * (self.evidence.y.dtype == np.uint8)
        wrong = np.count_nonzero(np.abs(self.residuals(model)) > self._limit(gain))
        if wrong <= allowed and (rest := self.evidence.points[:, len(self.wanted) :]).size:
            errors = gain * self.predict(model, rest) + bias - self.evidence.values(rest)
            wrong += np.count_nonzero(np.abs(errors) > self._limit(gain))
        return bool(wrong <= allowed)

    def misses(self, model: Model) -> np.ndarray:
        """The flat positions at which the model does not reproduce the whole output."""
        evidence = self.evidence
        values, work = evidence.finite_x, evidence.working_dtype
        windows = {
            axis: _window(model, values.shape[axis], slope, slope * np.arange(evidence.y.shape[axis]) + offset)
            for axis, (slope, offset) in sorted(model.lines.items())
        }
        read = {axis: slice(pixels.min(), pixels.max() + 1) for axis, (pixels, _) in windows.items()}
        values = np.ascontiguousarray(values[tuple(read.get(axis, slice(None)) for axis in range(values.ndim))])
        for axis, (pixels, weights) in windows.items():
            columns = weights.T.astype(work).reshape(weights.shape[1], -1, *[1] * (values.ndim - axis - 1))
            taps = zip(pixels.T - read[axis].start, columns, strict=True)
            values = reduce(operator.iadd, (values.take(tap, axis) * weight for tap, weight in taps))
        gain, bias = self.affine(self.predicted(model))
        errors = np.abs(gain * evidence.clipped(values) + bias - evidence.y)
        return np.flatnonzero((errors > self._limit(gain)) & np.isfinite(errors))

    def _limit(self, gain: float) -> float:
        return self.evidence.tolerance * gain or self.evidence.noise

    def refined(self, model: Model) -> Model:
        def with_lines(values: np.ndarray) -> Model:
            return replace(model, lines=dict(zip(model.lines, map(tuple, values.reshape(-1, 2).tolist()), strict=True)))

        pixels = {axis: kernel_width(model.convention, abs(slope)) / 4 for axis, (slope, _) in model.lines.items()}
        units = np.ravel([(pixel / self.evidence.y.shape[axis], pixel) for axis, pixel in pixels.items()])
        start = np.ravel(list(model.lines.values()))
        model = with_lines(least_squares(lambda values: self.residuals(with_lines(values)), start, units, 8)[0])
        crop = self.nearest_crop(model)
        snapped = replace(model, lines={axis: crop_line(self.evidence.x.shape[axis], *crop[axis]) for axis in crop})
        return snapped if crop and self.error(snapped) <= 1.05 * self.error(model) else model

    def nearest_crop(self, model: Model) -> dict[int, tuple[int, int]]:
        """The whole lengths and starts that come closest to its lines; none unless the output fits inside those."""
        crop = {}
        for axis, (slope, offset) in model.lines.items():
            n, m = self.evidence.x.shape[axis], self.evidence.y.shape[axis]
            length = round(n / slope) if slope > 1e-6 else 0
            crop[axis] = length, round((offset + 0.5 + slope * (m - 1) / 2) * length / n - m / 2)
            if not 0 <= crop[axis][1] <= length - m:
                return {}
        return crop

    def refined_nearest(self, model: Model) -> Model:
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
        return Model(lines, _NEAREST)

    def best_model(self, lines: Lines) -> Model:
        widened = (False, True) if any(abs(slope) > 1 for slope, _ in lines.values()) else (False,)
        model = min((Model(lines, replace(k, antialias=w)) for k in _COMMON for w in widened), key=self.error)
        was_exact = self.is_exact(model)
        model = model if was_exact else self.refined(model)
        nearest = Model(model.lines, _NEAREST)
        may_copy = self.evidence.copies_values and np.median(np.abs(self.residuals(nearest))) <= self.evidence.tolerance
        if may_copy and self.is_exact(nearest := nearest if was_exact else self.refined_nearest(model)):
            return nearest
        kernels = [replace(kernel, antialias=w) for kernel in _SMOOTH for w in widened]
        for _ in range(3):
            if self.is_exact(model):
                break
            ranked = sorted((replace(model, convention=kernel) for kernel in kernels), key=self.error)
            bordered = [min(self._bordered(each), key=self.error) for each in ranked[:2]]
            before, model = model, min(map(self.refined, bordered), key=self.error)
            if (model.convention, model.border) == (before.convention, before.border):
                break
        return model

    def _bordered(self, model: Model) -> list[Model]:
        """With each border rule, if it reaches a border."""
        for axis, (slope, offset) in model.lines.items():
            ends = offset, slope * (self.evidence.y.shape[axis] - 1) + offset
            reach = kernel_width(model.convention, abs(slope)) / 2
            if min(ends) - reach < 0 or max(ends) + reach > self.evidence.x.shape[axis] - 1:
                return [replace(model, border=border) for border in BORDERS]
        return [model]

    def detail(self, model: Model) -> float:
        points, beside = self.evidence.points, self.evidence.neighbours
        with np.errstate(invalid="ignore"):
            wanted = self.evidence.values(points) - self.evidence.values(beside)
        return correlation(self.predict(model, points) - self.predict(model, beside), wanted)

    def border_shows(self, model: Model) -> bool:
        changes = (self.predicted(other) - self.predicted(model) for other in self._bordered(model))
        return any(np.abs(change).max() > 2 * self.evidence.noise for change in changes)

    def coordinates(self, model: Model, axis: int, *, exact: bool) -> np.ndarray:
        """The line's coordinates; if it is not exact, each output's own best coordinate near it."""
        evidence, (slope, offset) = self.evidence, model.lines[axis]
        line = slope * np.arange(evidence.y.shape[axis]) + offset
        if exact or len(line) > 2**14:
            return line
        x, through = evidence.finite_x, self.points[:, :16]
        others = {
            a: _window(model, x.shape[a], s, s * through[a] + o) for a, (s, o) in model.lines.items() if a != axis
        }
        gain, bias = self.affine(self.predicted(model))
        sources = gain * resample(x, through, others, keep=axis) + bias
        outputs = np.nan_to_num(resample(evidence.y, through, {}, keep=axis), posinf=0, neginf=0)
        shifts = np.array(sorted(np.linspace(-1, 1, 21), key=abs))
        windows = (_window(model, x.shape[axis], slope, line + shift) for shift in shifts)
        errors = [(((sources[:, pixels] * weights).sum(-1) - outputs) ** 2).sum(axis=0) for pixels, weights in windows]
        return line + shifts[np.argmin(errors, axis=0)]
