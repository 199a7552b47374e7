"""Propose the scale factors behind an output. The shapes only bound them; each proposal still has to be replayed.

For each convention, all combinations of simple scales are tried at once on a few positions. If none fits, the best
are refined.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from typing import Any

import numpy as np

from ..convention import Convention
from ..coordinates import COORDINATE_MODES, nearest_pixels
from ..geometry import Geometry
from .catalogue import CUBIC_AS, NEAREST_MODES, Request
from .evidence import Evidence
from .layouts import changed_axes
from .optimise import least_squares, simple_numbers
from .sampling import Window, gather, resample, window_at

_MOST_COMBINATIONS = 2**14
_MOST_SCALES = 28
_MOST_AXES = 6
_MUCH_WORSE = 4
_SMALL = 2**12
"""Below this many values, even a batch or channel axis is suspected of a scale."""


def _families(evidence: Evidence) -> tuple[list[Convention], list[Convention]]:
    """The conventions that take a scale: the common ones, and the rest."""
    shapes = list(zip(evidence.x.shape, evidence.y.shape, strict=True))
    grids = ["half_pixel", "asymmetric", "half_pixel_symmetric", "tf_half_pixel_for_nn"]
    grids += ["pytorch_half_pixel"] * any(m == 1 < n for n, m in shapes)
    widened = [False, True] if any(m < n for n, m in shapes) else [False]
    rules: Any = NEAREST_MODES
    borders: Any = ("clamp", "renormalise")
    nearest = [Convention("nearest", grid, nearest=rule) for grid, rule in product(grids, rules)]
    nearest.sort(key=lambda family: family.nearest != "floor" or family.coordinates == "half_pixel")
    kernels = [("linear", -0.75), *(("cubic", a) for a in CUBIC_AS)]
    smooth = [
        Convention(kernel, grid, border=border, antialias=antialias, cubic_a=a)
        for grid, (kernel, a), antialias, border in product([*grids, "align_corners"], kernels, widened, borders)
        if (antialias or grid != "align_corners") and (antialias or border == "clamp" or kernel == "cubic")
    ]
    others = [
        Convention("area", border="renormalise"),
        Convention("area_blend"),
        Convention("lanczos4"),
        Convention("lanczos3", border="renormalise", antialias=True),
    ]
    return nearest * evidence.copies_values + smooth[:8], others + smooth[8:]


@dataclass(frozen=True)
class _Axis:
    axis: int
    n: int
    m: int
    rounds: bool
    """Whether the length may have been rounded to the nearest, as OpenCV does, and not only down."""

    @property
    def bounds(self) -> tuple[float, float]:
        return (self.m - 0.5 * self.rounds) / self.n, (self.m + 1 - 1e-6) / self.n

    def coordinates(self, family: Convention, scales: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """One row a scale. A scale of one copies the axis."""
        steps: Any = 1 / scales[:, None]
        source = COORDINATE_MODES[str(family.coordinates)].locate(outputs * 1.0, Geometry(self.n, self.m, steps))
        return np.where(steps == 1, outputs, source)

    def window(self, family: Convention, scales: np.ndarray, outputs: np.ndarray) -> Window:
        """With a variant for each scale."""
        source = self.coordinates(family, scales, outputs).T
        if family.kernel == "area_blend":  # Linear, by the share of the cell that lies beyond its first pixel.
            first = np.floor(outputs[:, None] * (1 / scales))
            family, source = Convention(), first + np.maximum(outputs[:, None] + 1 - (first + 1) * scales, 0) % 1
        return window_at(family, self.n, 1 / scales, source)


def _choices(each: _Axis, most: int) -> np.ndarray:
    """The scale of the sizes, simple ones, and enough others to come within half a pixel of any."""
    if each.n == 1:
        return np.array([float(each.m)])
    low, high = each.bounds
    spread = min(math.ceil(2 * each.m * (1 / low - 1 / high)) + 1, most // 3)
    grid = 1 / np.linspace(1 / low, 1 / high, 2 * spread + 1)[1::2]
    simple = simple_numbers(low, high, min(most - spread - 1, 4 + math.ceil(40 * (high - low))))
    return np.array(list(dict.fromkeys([each.m / each.n, *simple, *grid])))


@dataclass(frozen=True)
class _Attempt:
    """A family's best combination of simple scales."""

    error: float
    family: Convention
    axes: list[_Axis]
    scales: np.ndarray


class _Recovery:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self._choices = evidence, cache(_choices)
        x, y = evidence.x, evidence.y
        self.axes = [
            _Axis(axis, n, m, rounds=x.ndim in (2, 3) or axis in evidence.layout.spatial)
            for axis, (n, m) in enumerate(zip(x.shape, y.shape, strict=True))
            if n != m or (n > 1 and (axis in evidence.layout.spatial or x.size <= _SMALL))
        ]

    def request(self, family: Convention, scales: Any, *, with_sizes: bool = True) -> Request:
        by_axis = {each.axis: float(scale) for each, scale in zip(self.axes, scales, strict=True) if scale != 1}
        if all(scale == each.m / each.n for each, scale in zip(self.axes, scales, strict=True)) and with_sizes:
            by_axis = {}
        return Request(self.evidence.x.shape, self.evidence.y.shape, by_axis, (family.cubic_a,), family.kernel)

    def proposals(self) -> Iterator[Request]:
        """On much data no wrong family fits by chance, so the common ones are refined before the rest are tried."""
        evidence, (common, rare) = self.evidence, _families(self.evidence)
        is_large, least = evidence.y.size > _SMALL, math.inf
        for families in (common, rare) if is_large else (common + rare,):
            attempts = []
            for family in families:
                for rounds in self._roundings(family):
                    axes = [replace(each, rounds=each.rounds and rounds) for each in self.axes]
                    errors, best = self._best_combinations(family, axes)
                    for error, scales in zip(errors, best, strict=True):
                        if error <= evidence.noise / (1.5 if evidence.is_integer else 1):
                            yield self.request(family, scales, with_sizes=False)
                    attempts.append(_Attempt(errors.min(), family, axes, best[errors.argmin()]))
            attempts.sort(key=lambda attempt: attempt.error)
            least = min(least, attempts[0].error)
            nearest = [attempt for attempt in attempts if attempt.family.kernel == "nearest"][:8]
            smooth = [attempt for attempt in attempts if attempt.family.kernel != "nearest"][:6]
            for attempt in sorted(nearest + smooth, key=lambda each: each.error * is_large):
                if not is_large or attempt.error <= _MUCH_WORSE * least + evidence.noise:
                    refine = self._refine_nearest if attempt.family.kernel == "nearest" else self._refine_smooth
                    yield from refine(attempt)

    def _roundings(self, family: Convention) -> list[bool]:
        if family.kernel in ("area", "area_blend", "lanczos4"):
            return [True]
        in_opencv = (Convention(), Convention("cubic"), Convention("nearest", "asymmetric", nearest="floor"))
        return [False, True] if family in in_opencv else [False]

    def _best_combinations(self, family: Convention, axes: list[_Axis]) -> tuple[np.ndarray, np.ndarray]:
        """The RMS errors and scales of the best few; among those that fit, the simplest first."""
        evidence = self.evidence
        most = min(int(_MOST_COMBINATIONS ** (1 / max(sum(each.n > 1 for each in axes), 1))), _MOST_SCALES)
        choices = [self._choices(each, max(most, 3)) for each in axes]
        points = evidence.telling_points[:, : 64 if family.kernel == "nearest" else 24]
        tables = {each.axis: each.window(family, c, points[each.axis]) for each, c in zip(axes, choices, strict=True)}
        values = gather(evidence.finite_x, points, {axis: pixels for axis, (pixels, _) in tables.items()})
        for _, table in tables.values():
            values = table.swapaxes(1, 2) @ values.reshape(len(table), -1, table.shape[1]).swapaxes(1, 2)
        values = evidence.clipped(values.reshape(points.shape[1], -1)) - evidence.values(points)[:, None]
        errors = np.sqrt(np.einsum("pc,pc->c", values, values) / len(values))
        picks = np.indices([len(c) for c in choices[::-1]]).reshape(len(axes), -1)[::-1]
        fitting = np.flatnonzero(errors <= max(evidence.tolerance, 1.2 * errors.min()))
        best = fitting[np.argsort(picks[:, fitting].sum(axis=0), kind="stable")[:3]]
        best = np.array(list(dict.fromkeys([*best, errors.argmin()])))
        return errors[best], np.stack([c[pick[best]] for c, pick in zip(choices, picks, strict=True)], axis=1)

    def _refine_smooth(self, attempt: _Attempt) -> Iterator[Request]:
        evidence, family, start = self.evidence, attempt.family, attempt.scales
        unknowns = sum(each.n > 1 for each in self.axes) + (family.kernel == "cubic")
        if evidence.y.size <= unknowns + 4 * evidence.is_integer:  # So few values fit any kernel.
            return
        points = evidence.telling_points[:, : 192 if evidence.footprint < 8 else 96]
        wanted = evidence.values(points)

        def residuals(guess: np.ndarray) -> np.ndarray:
            tuned = replace(family, cubic_a=guess[-1])
            windows = {
                each.axis: each.window(tuned, np.array([max(scale, each.bounds[0] / 2)]), points[each.axis])
                for each, scale in zip(self.axes, guess, strict=False)
            }
            return evidence.clipped(resample(evidence.finite_x, points, windows)[:, 0]) - wanted

        # A scale of exactly one is a copy in every convention, so that nothing near it can be reached by degrees.
        units = np.array([*(scale / each.n for each, scale in zip(self.axes, start, strict=True)), 1.0])
        if family.coordinates == "tf_half_pixel_for_nn":
            units[:-1] *= start != 1
        found, errors = least_squares(residuals, np.append(start, family.cubic_a), units)
        if np.sqrt(np.mean(errors**2)) > evidence.noise:
            return
        for shift in (2e-2, 2e-3, 2e-4, 2e-5):
            simple = [_simplest(each, scale, shift) for each, scale in zip(self.axes, found, strict=False)]
            a = -simple_numbers(abs(found[-1]) - shift, abs(found[-1]) + shift, 1)[0] * -np.sign(found[-1])
            if np.sqrt(np.mean(residuals(np.array([*simple, a])) ** 2)) <= evidence.noise:
                yield self.request(replace(family, cubic_a=float(a)), simple)

    def _refine_nearest(self, attempt: _Attempt) -> Iterator[Request]:
        """One axis at a time. First a tie may fall either way, as float32 lets it; then only scales without ties."""
        evidence, family, axes, rng = self.evidence, attempt.family, attempt.axes, np.random.default_rng(0)
        count = min(4 * max(evidence.y.shape) + 64, 4096)
        points = np.stack([rng.permutation(np.arange(count) * m // count) for m in evidence.y.shape])
        wanted, scales = evidence.values(points), list(attempt.scales)

        def pixels(each: _Axis, trials: Any, nudge: float = 0.0) -> np.ndarray:
            source = each.coordinates(family, np.array(trials), points[each.axis])
            source += nudge * (1 + np.abs(source)) * (np.array(trials) != 1)[:, None]
            return nearest_pixels(source, family.nearest).clip(0, each.n - 1).astype(np.intp)

        def misses(k: int, trials: list[float], combine: np.ufunc) -> np.ndarray:
            index = list(points)
            for each, scale in zip(self.axes, scales, strict=True):
                index[each.axis] = pixels(each, [scale])[0]
            wrong = []
            for nudge in (-3e-7, 3e-7):
                index[self.axes[k].axis] = pixels(self.axes[k], trials, nudge)
                wrong.append(np.abs(evidence.finite_x[tuple(index)] - wanted) > evidence.tolerance)
            return combine(*wrong).mean(axis=1)

        for combine in (np.logical_and, np.logical_or):
            least = 1.0
            for k, each in list(enumerate(axes)) * min(len(axes), 2):
                low, high = each.bounds
                trials = [each.m / each.n, *simple_numbers(low, high, 32), (each.m + 0.1) / each.n, scales[k]]
                for reach in (1 / 8, 1 / 64, 1 / 512, 0):
                    counts = misses(k, trials, combine)
                    scales[k], least = trials[counts.argmin()], counts.min()
                    if least == 0 or not reach:
                        break
                    near = scales[k] - reach * (high - low), scales[k] + reach * (high - low)
                    trials = [scales[k], *simple_numbers(max(near[0], low), min(near[1], high), 32)]
            if least > 0.3:
                return
            yield self.request(family, scales, with_sizes=False)


def _simplest(each: _Axis, scale: float, shift: float) -> float:
    """The simplest scale that moves no sample by more than `shift` source pixels."""
    margin = abs(scale) * shift / each.n
    if each.n == 1 or abs(scale - each.m / each.n) <= margin:
        return each.m / each.n
    return [*simple_numbers(scale - margin, scale + margin, 1), each.m / each.n][0]


def _common_scales(evidence: Evidence) -> Iterator[Request]:
    """The simplest scales that give every length that changed."""
    shape, output_shape = evidence.x.shape, evidence.y.shape
    if changed := changed_axes(shape, output_shape):
        lows, highs = zip(*(_Axis(a, shape[a], output_shape[a], rounds=False).bounds for a in changed), strict=True)
        for scale in simple_numbers(max(lows), min(highs), 2):
            yield Request(shape, output_shape, dict.fromkeys(changed, scale))


def _aspect_ratios(evidence: Evidence) -> Iterator[Request]:
    """One axis's scale used for all, as ONNX's keep_aspect_ratio_policy and a lone scale factor do."""
    shape, output_shape = evidence.x.shape, evidence.y.shape
    changed = changed_axes(shape, output_shape)
    for scale in dict.fromkeys(output_shape[axis] / shape[axis] for axis in changed):
        agreeing = [axis for axis, n in enumerate(shape) if -0.5 <= scale * n - output_shape[axis] <= 0.5 + 1e-6]
        unchanged = [axis for axis in agreeing if axis not in changed and shape[axis] > 1][:3]
        for count in range(len(unchanged) + 1) if set(changed) <= set(agreeing) else ():
            for more in combinations(unchanged, count):
                if any(scale * shape[axis] != output_shape[axis] for axis in (*changed, *more)):
                    yield Request(shape, output_shape, dict.fromkeys(sorted([*changed, *more]), scale))


def _uniform(request: Request) -> Iterator[Request]:
    """A short axis leaves its scale open, and one scale for all axes is then the likelier call."""
    if request.scales:
        scale = request.scales[max(request.scales, key=lambda axis: request.output_shape[axis])]
        if all(-0.5 <= scale * request.shape[axis] - request.output_shape[axis] < 1 for axis in request.scales):
            yield replace(request, scales=dict.fromkeys(request.scales, scale))


def proposals(evidence: Evidence) -> Iterator[Request]:
    """Requests with scales that may reproduce the output, the likeliest first, each once."""
    seen: list[Request] = []
    recovery = _Recovery(evidence)
    for source in (
        _common_scales(evidence),
        _aspect_ratios(evidence),
        recovery.proposals() if 0 < len(recovery.axes) <= _MOST_AXES else (),
    ):
        for request in (variant for proposed in source for variant in (*_uniform(proposed), proposed)):
            if request not in seen:
                seen.append(request)
                yield request
