"""Fit lines, a kernel and a border rule to an output, starting from a rough grid."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..convention import Convention
from ..kernels import KERNELS
from ..plan import Line
from .crops import Lines, crop_line
from .grid import correlation
from .optimise import gain_and_offset, gauss_newton
from .pair import ResizePair
from .sampling import BORDERS, Window, pick, resample, resample_whole, window_at
from .tolerances import COORDINATE_SHARE, working_dtype

_SMOOTH = [Convention("cubic", cubic_a=-0.5), *(Convention(kernel) for kernel in KERNELS)]
_COMMON = [Convention(), Convention("cubic", cubic_a=-0.5), Convention("cubic")]
_NEAREST = Convention("nearest", nearest="round_prefer_ceil")

_POINTS, _POINTS_IF_WIDE = 256, 96
_POINTS_A_CLIPPED_BYTE = 128
"""Among this many sampled bytes, one may be an overshoot that was clipped between the passes."""
_FEWEST_FOR_A_GAIN = 64
_MOST_LEFT_BY_A_GAIN = 0.3
"""The share of the error that a gain and a bias may leave, and still count as explaining it."""
_CROP_PREFERENCE = 1.05
"""A crop's exact lines are taken, even if they fit worse by this factor."""
_REFINING_ROUNDS, _KERNEL_ROUNDS = 8, 3
_NEAREST_MOVES = np.stack(np.meshgrid(*[np.linspace(-1, 1, 13)] * 2), -1).reshape(-1, 2)
_NEAREST_REACHES = (0.8, 0.4, 0.1, 0.03)
"""In pixels: how far each round moves the ends of a line."""
_LONGEST_MEASURED, _LINES_MEASURED = 2**14, 16
_SHIFTS = np.array(sorted(np.linspace(-1, 1, 21), key=abs))
"""In pixels from its line: where an output's own coordinate is looked for."""


@dataclass(frozen=True)
class ResizeModel:
    lines: Lines
    convention: Convention
    border: str = "clamp"

    def __hash__(self) -> int:
        return hash((*self.lines.values(), self.convention, self.border))


def kernel_width(convention: Convention, step: float) -> float:
    if convention.kernel in KERNELS:
        return 2 * KERNELS[convention.kernel].radius * (max(step, 1.0) if convention.antialias else 1.0)
    return {"nearest": 1.0, "area_blend": 2.0, "box": max(step, 1.0)}.get(convention.kernel, step)


def _window(model: ResizeModel, length: int, slope: float, source: np.ndarray) -> Window:
    source = source.clip(-0.5, length - 0.5) if model.border == "renormalise" else source
    return window_at(model.convention, length, min(abs(slope), length), source, model.border)


class Fitter:
    """Measures models against some positions of one pair, and improves them."""

    def __init__(self, pair: ResizePair) -> None:
        self.pair = pair
        self.points = pair.points[:, : _POINTS_IF_WIDE if pair.has_wide_footprint else _POINTS]
        self.wanted = pair.values(self.points)
        self.predicted = cache(lambda model: self.predict(model, self.points))
        self.affine = cache(self._affine)

    def _windows(self, model: ResizeModel, outputs: np.ndarray | list[np.ndarray]) -> dict[int, Window]:
        """For these output indices, by axis."""
        return {
            axis: _window(model, self.pair.x.shape[axis], slope, slope * outputs[axis] + offset)
            for axis, (slope, offset) in model.lines.items()
        }

    def predict(self, model: ResizeModel, points: np.ndarray) -> np.ndarray:
        return self.pair.clipped(resample(self.pair.finite_x, points, self._windows(model, points)))

    def _affine(self, model: ResizeModel) -> tuple[float, float]:
        """The gain and bias that take its values to the output; none unless they explain most of what is left."""
        values = self.predicted(model)
        errors = values - self.wanted
        if len(values) < _FEWEST_FOR_A_GAIN or np.abs(errors).max() <= self.pair.limits.noise:
            return 1.0, 0.0
        gain, bias = (each.item() for each in gain_and_offset(values, self.wanted))
        helps = np.linalg.norm(gain * values + bias - self.wanted) < _MOST_LEFT_BY_A_GAIN * np.linalg.norm(errors)
        return (gain, bias) if helps and gain > 0 else (1.0, 0.0)

    def residuals(self, model: ResizeModel) -> np.ndarray:
        gain, bias = self.affine(model)
        return gain * self.predicted(model) + bias - self.wanted

    def error(self, model: ResizeModel) -> float:
        return float(np.linalg.norm(self.residuals(model)))

    def share_left(self, model: ResizeModel) -> float:
        return self.error(model) / (float(np.linalg.norm(self.wanted - self.wanted.mean())) or 1.0)

    def is_exact(self, model: ResizeModel) -> bool:
        """On the sampled positions. Only `misses` looks at all of them."""
        gain, bias = self.affine(model)
        allowed = self.pair.points.shape[1] // _POINTS_A_CLIPPED_BYTE if self.pair.y.dtype == np.uint8 else 0
        wrong = np.count_nonzero(np.abs(self.residuals(model)) > self._limit(gain))
        if wrong <= allowed and (rest := self.pair.points[:, len(self.wanted) :]).size:
            errors = gain * self.predict(model, rest) + bias - self.pair.values(rest)
            wrong += np.count_nonzero(np.abs(errors) > self._limit(gain))
        return bool(wrong <= allowed)

    def misses(self, model: ResizeModel) -> np.ndarray:
        """The flat positions at which the model does not reproduce the whole output."""
        pair = self.pair
        windows = self._windows(model, [np.arange(length) for length in pair.y.shape])
        values = resample_whole(pair.finite_x, windows, working_dtype(pair.x, pair.y))
        gain, bias = self.affine(model)
        errors = np.abs(gain * pair.clipped(values) + bias - pair.y)
        return np.flatnonzero((errors > self._limit(gain)) & np.isfinite(errors))

    def _limit(self, gain: float) -> float:
        return self.pair.limits.tolerance * gain or self.pair.limits.noise

    def refined(self, model: ResizeModel) -> ResizeModel:
        def with_lines(values: np.ndarray) -> ResizeModel:
            return replace(model, lines=dict(zip(model.lines, map(tuple, values.reshape(-1, 2).tolist()), strict=True)))

        pixels = {axis: kernel_width(model.convention, abs(slope)) / 4 for axis, (slope, _) in model.lines.items()}
        units = np.ravel([(pixel / self.pair.y.shape[axis], pixel) for axis, pixel in pixels.items()])
        start = np.ravel(list(model.lines.values()))
        best, _ = gauss_newton(lambda values: self.residuals(with_lines(values)), start, units, _REFINING_ROUNDS)
        model = with_lines(best)
        crop = self.nearest_crop(model)
        snapped = replace(model, lines={axis: crop_line(self.pair.x.shape[axis], *crop[axis]) for axis in crop})
        return snapped if crop and self.error(snapped) <= _CROP_PREFERENCE * self.error(model) else model

    def nearest_crop(self, model: ResizeModel) -> dict[int, tuple[int, int]]:
        """The whole lengths and starts that come closest to its lines; none unless the output fits inside those."""
        crop = {}
        for axis, (slope, offset) in model.lines.items():
            n, m = self.pair.x.shape[axis], self.pair.y.shape[axis]
            length = round(n / slope) if slope > COORDINATE_SHARE else 0
            centre = offset + 0.5 + slope * (m - 1) / 2
            start = round(centre * length / n - m / 2)
            if not 0 <= start <= length - m:
                return {}
            crop[axis] = length, start
        return crop

    def refined_nearest(self, model: ResizeModel) -> ResizeModel:
        lines = dict(model.lines)
        for reach in _NEAREST_REACHES:
            for axis in lines:
                lines[axis] = self._nearest_line(lines, axis, reach)
        return ResizeModel(lines, _NEAREST)

    def _nearest_line(self, lines: Lines, axis: int, reach: float) -> Line:
        """Nearest has no gradient: try moves of both ends, and take the middle of those that do best."""
        x, points, m = self.pair.finite_x, self.pair.points, self.pair.y.shape[axis]
        ends_to_line = np.array([[1, 0], [-1, m]]) / m
        trials = lines[axis] + reach * _NEAREST_MOVES @ ends_to_line
        sources = {a: slope * points[a] + offset for a, (slope, offset) in lines.items()}
        sources[axis] = trials[:, :1] * points[axis] + trials[:, 1:]
        pixels = {a: np.floor(source + 0.5).clip(0, x.shape[a] - 1).astype(np.intp) for a, source in sources.items()}
        errors = np.abs(pick(x, points, pixels) - self.pair.values(points))
        misses = (errors > self.pair.limits.tolerance).sum(axis=1)
        best = trials[misses == misses.min()]
        from_middle = np.abs((best - best.mean(axis=0)) @ np.linalg.inv(ends_to_line)).sum(axis=1)
        slope, offset = best[from_middle.argmin()]
        return float(slope), float(offset)

    def best_model(self, lines: Lines) -> ResizeModel:
        widened = (False, True) if any(abs(slope) > 1 for slope, _ in lines.values()) else (False,)
        model = min((ResizeModel(lines, replace(k, antialias=w)) for k in _COMMON for w in widened), key=self.error)
        was_exact = self.is_exact(model)
        model = model if was_exact else self.refined(model)
        nearest = ResizeModel(model.lines, _NEAREST)
        if self.pair.copies_values and np.median(np.abs(self.residuals(nearest))) <= self.pair.limits.tolerance:
            nearest = nearest if was_exact else self.refined_nearest(model)
            if self.is_exact(nearest):
                return nearest
        kernels = [replace(kernel, antialias=w) for kernel in _SMOOTH for w in widened]
        for _ in range(_KERNEL_ROUNDS):
            if self.is_exact(model):
                break
            ranked = sorted((replace(model, convention=kernel) for kernel in kernels), key=self.error)
            bordered = [min(self._bordered(each), key=self.error) for each in ranked[:2]]
            before, model = model, min(map(self.refined, bordered), key=self.error)
            if (model.convention, model.border) == (before.convention, before.border):
                break
        return model

    def _bordered(self, model: ResizeModel) -> list[ResizeModel]:
        """With each border rule, if it reaches a border."""
        for axis, (slope, offset) in model.lines.items():
            ends = offset, slope * (self.pair.y.shape[axis] - 1) + offset
            reach = kernel_width(model.convention, abs(slope)) / 2
            if min(ends) - reach < 0 or max(ends) + reach > self.pair.x.shape[axis] - 1:
                return [replace(model, border=border) for border in BORDERS]
        return [model]

    def detail(self, model: ResizeModel) -> float:
        """How well it gives the differences between neighbouring outputs, as a correlation."""
        points, beside = self.pair.points, self.pair.neighbours
        with np.errstate(invalid="ignore"):
            wanted = self.pair.values(points) - self.pair.values(beside)
        return correlation(self.predict(model, points) - self.predict(model, beside), wanted)

    def border_shows(self, model: ResizeModel) -> bool:
        changes = (self.predicted(other) - self.predicted(model) for other in self._bordered(model))
        return any(np.abs(change).max() > 2 * self.pair.limits.noise for change in changes)

    def coordinates(self, model: ResizeModel, axis: int, *, exact: bool) -> np.ndarray:
        """The line's coordinates; if it is not exact, each output's own best coordinate near it."""
        pair, (slope, offset) = self.pair, model.lines[axis]
        line = slope * np.arange(pair.y.shape[axis]) + offset
        if exact or len(line) > _LONGEST_MEASURED:
            return line
        x, through = pair.finite_x, self.points[:, :_LINES_MEASURED]
        others = self._windows(model, through)
        del others[axis]
        gain, bias = self.affine(model)
        sources = gain * resample(x, through, others, keep=axis) + bias
        outputs = np.nan_to_num(resample(pair.y, through, {}, keep=axis), posinf=0, neginf=0)
        windows = (_window(model, x.shape[axis], slope, line + shift) for shift in _SHIFTS)
        errors = [(((sources[:, pixels] * weights).sum(-1) - outputs) ** 2).sum(axis=0) for pixels, weights in windows]
        return line + _SHIFTS[np.argmin(errors, axis=0)]
