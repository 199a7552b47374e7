"""Propose the scale factors behind an output. The shapes only bound them; each proposal still has to be replayed.

For each convention, all combinations of simple scales are tried at once on a few positions. If none fits, the best
are refined.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from typing import cast, get_args

import numpy as np

from ..convention import Border, Convention
from ..coordinates import COORDINATE_MODES, nearest_pixels
from ..frameworks.opencv import OPENCV_RANKS
from ..geometry import Geometry
from .catalogue import CUBIC_AS, NEAREST_MODES, CallRequest
from .layouts import changed_axes
from .optimise import gauss_newton, simple_numbers
from .pair import ResizePair
from .sampling import Window, pick, resample, resample_combinations, spread_positions, window_at
from .tolerances import LENGTH_SLACK, LEVELS_FROM_UNROUNDED, TIE_NUDGE, may_become, rounds_to

_MOST_COMBINATIONS = 2**14
_FEWEST_SCALES, _MOST_SCALES = 3, 28
_FEWEST_SIMPLE, _SIMPLE_A_UNIT = 4, 40
"""How many simple scales are tried on an axis: these, and more the wider its range of scales."""
_MOST_AXES = 6
_MOST_UNCHANGED_AXES = 3
_COMMON_FAMILIES = 8
"""The first of the smooth ones."""
_POINTS_FOR_NEAREST, _POINTS_FOR_SMOOTH = 64, 24
_COMBINATIONS_PROPOSED = 3
_NEARLY_AS_GOOD, _MUCH_WORSE = 1.2, 4
"""Factors on the least error."""
_REFINED_NEAREST, _REFINED_SMOOTH = 8, 6
_REFINING_POINTS, _REFINING_POINTS_IF_WIDE, _WIDE_FOOTPRINT = 192, 96, 8
_SPARE_INTEGERS = 4
"""Beyond one for each unknown, since rounding hides part of each."""
_SHIFTS = (2e-2, 2e-3, 2e-4, 2e-5)
"""In pixels: how far a simpler scale may move a sample, from the loosest to the strictest."""
_NEAREST_TRIALS, _NEAREST_POINTS = 32, 4096
_NEAREST_REACHES = (1 / 8, 1 / 64, 1 / 512)
"""Shares of the range of scales, around the best so far."""
_MOST_MISSED = 0.3
"""The share of positions that nearest's best scales may get wrong, and still be worth a replay."""
_SMALL = 2**12
"""Below this many values, even a batch or channel axis is suspected of a scale."""


def _families(pair: ResizePair) -> tuple[list[Convention], list[Convention]]:
    """The conventions that take a scale: the common ones, and the rest."""
    grids = ["half_pixel", "asymmetric", "half_pixel_symmetric", "tf_half_pixel_for_nn"]
    if any(m == 1 < n for n, m in pair.lengths):
        grids.append("pytorch_half_pixel")
    widened = [False, True] if any(m < n for n, m in pair.lengths) else [False]
    rules = NEAREST_MODES if pair.copies_values else ()
    borders = get_args(Border)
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
    return nearest + smooth[:_COMMON_FAMILIES], others + smooth[_COMMON_FAMILIES:]


@dataclass(frozen=True)
class _ScaledAxis:
    axis: int
    n: int
    m: int
    rounds: bool
    """Whether the length may have been rounded to the nearest, as OpenCV does, and not only down."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The scales that give its length."""
        shortest = self.m - 0.5 if self.rounds else self.m
        return shortest / self.n, (self.m + 1 - LENGTH_SLACK) / self.n

    def coordinates(self, family: Convention, scales: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """One row a scale. A scale of one copies the axis."""
        steps = 1 / scales[:, None]
        geometry = Geometry(self.n, self.m, cast(float, steps))  # The formulas broadcast.
        source = COORDINATE_MODES[str(family.coordinates)].locate(outputs * 1.0, geometry)
        return np.where(steps == 1, outputs, source)

    def window(self, family: Convention, scales: np.ndarray, outputs: np.ndarray) -> Window:
        """With a variant for each scale."""
        source = self.coordinates(family, scales, outputs).T
        if family.kernel == "area_blend":  # Linear, by the share of the cell that lies beyond its first pixel.
            first = np.floor(outputs[:, None] * (1 / scales))
            family, source = Convention(), first + np.maximum(outputs[:, None] + 1 - (first + 1) * scales, 0) % 1
        return window_at(family, self.n, 1 / scales, source)


def _choices(each: _ScaledAxis, most: int) -> np.ndarray:
    """The scale of the sizes, simple ones, and enough others to come within half a pixel of any."""
    if each.n == 1:
        return np.array([float(each.m)])
    low, high = each.bounds
    spread = min(math.ceil(2 * each.m * (1 / low - 1 / high)) + 1, most // 3)
    grid = 1 / np.linspace(1 / low, 1 / high, 2 * spread + 1)[1::2]
    wanted = _FEWEST_SIMPLE + math.ceil(_SIMPLE_A_UNIT * (high - low))
    simple = simple_numbers(low, high, min(most - spread - 1, wanted))
    return np.array(list(dict.fromkeys([each.m / each.n, *simple, *grid])))


@dataclass(frozen=True)
class _Attempt:
    """A family's best combination of simple scales."""

    error: float
    family: Convention
    axes: list[_ScaledAxis]
    scales: np.ndarray


class _Recovery:
    """Searches the scales of each family, on the axes that may have one."""

    def __init__(self, pair: ResizePair) -> None:
        self.pair, self._choices = pair, cache(_choices)
        x = pair.x
        self.axes = [
            _ScaledAxis(axis, n, m, rounds=x.ndim in OPENCV_RANKS or axis in pair.layout.spatial)
            for axis, (n, m) in enumerate(pair.lengths)
            if n != m or (n > 1 and (axis in pair.layout.spatial or x.size <= _SMALL))
        ]

    def request(self, family: Convention, scales: Sequence[float], *, with_sizes: bool = True) -> CallRequest:
        by_axis = {each.axis: float(scale) for each, scale in zip(self.axes, scales, strict=True) if scale != 1}
        if all(scale == each.m / each.n for each, scale in zip(self.axes, scales, strict=True)) and with_sizes:
            by_axis = {}
        return CallRequest(self.pair.x.shape, self.pair.y.shape, by_axis, (family.cubic_a,), family.kernel)

    def proposals(self) -> Iterator[CallRequest]:
        """On much data no wrong family fits by chance, so the common ones are refined before the rest are tried."""
        pair = self.pair
        common, rare = _families(pair)
        is_large, least = pair.y.size > _SMALL, math.inf
        typical_error = pair.limits.noise / LEVELS_FROM_UNROUNDED if pair.is_integer else pair.limits.noise
        for families in (common, rare) if is_large else (common + rare,):
            attempts = []
            for family in families:
                for rounds in self._roundings(family):
                    axes = [replace(each, rounds=each.rounds and rounds) for each in self.axes]
                    errors, best = self._best_combinations(family, axes)
                    for scales in best[errors <= typical_error]:
                        yield self.request(family, scales, with_sizes=False)
                    attempts.append(_Attempt(errors.min(), family, axes, best[errors.argmin()]))
            least = min(least, *(attempt.error for attempt in attempts))
            yield from self._refined(attempts, _MUCH_WORSE * least + pair.limits.noise if is_large else None)

    def _refined(self, attempts: list[_Attempt], most_error: float | None) -> Iterator[CallRequest]:
        """The best attempts, refined. Without `most_error` their errors say little, and nearest comes first."""
        attempts = sorted(attempts, key=lambda attempt: attempt.error)
        chosen = [attempt for attempt in attempts if attempt.family.kernel == "nearest"][:_REFINED_NEAREST]
        chosen += [attempt for attempt in attempts if attempt.family.kernel != "nearest"][:_REFINED_SMOOTH]
        if most_error is not None:
            chosen = sorted((each for each in chosen if each.error <= most_error), key=lambda each: each.error)
        for attempt in chosen:
            refine = self._refine_nearest if attempt.family.kernel == "nearest" else self._refine_smooth
            yield from refine(attempt)

    def _roundings(self, family: Convention) -> list[bool]:
        """Whether its lengths are rounded to the nearest, as OpenCV's are: either, if others have it too."""
        if family.kernel in ("area", "area_blend", "lanczos4"):
            return [True]
        in_opencv = (Convention(), Convention("cubic"), Convention("nearest", "asymmetric", nearest="floor"))
        return [False, True] if family in in_opencv else [False]

    def _best_combinations(self, family: Convention, axes: list[_ScaledAxis]) -> tuple[np.ndarray, np.ndarray]:
        """The RMS errors and scales of the best few; among those that fit, the simplest first."""
        pair = self.pair
        unknowns = max(sum(each.n > 1 for each in axes), 1)
        most = min(max(int(_MOST_COMBINATIONS ** (1 / unknowns)), _FEWEST_SCALES), _MOST_SCALES)
        choices = [self._choices(each, most) for each in axes]
        count = _POINTS_FOR_NEAREST if family.kernel == "nearest" else _POINTS_FOR_SMOOTH
        points = pair.points_by_contrast[:, :count]
        windows = {each.axis: each.window(family, c, points[each.axis]) for each, c in zip(axes, choices, strict=True)}
        values = pair.clipped(resample_combinations(pair.finite_x, points, windows)) - pair.values(points)[:, None]
        errors = np.sqrt(np.einsum("pc,pc->c", values, values) / len(values))
        picks = np.indices([len(c) for c in choices[::-1]]).reshape(len(axes), -1)[::-1]
        fitting = np.flatnonzero(errors <= max(pair.limits.tolerance, _NEARLY_AS_GOOD * errors.min()))
        best = fitting[np.argsort(picks[:, fitting].sum(axis=0), kind="stable")[:_COMBINATIONS_PROPOSED]]
        best = np.array(list(dict.fromkeys([*best, errors.argmin()])))
        return errors[best], np.stack([c[row[best]] for c, row in zip(choices, picks, strict=True)], axis=1)

    def _refine_smooth(self, attempt: _Attempt) -> Iterator[CallRequest]:
        pair, family, start = self.pair, attempt.family, attempt.scales
        unknowns = sum(each.n > 1 for each in self.axes) + (family.kernel == "cubic")
        if pair.y.size <= unknowns + (_SPARE_INTEGERS if pair.is_integer else 0):  # So few values fit any kernel.
            return
        count = _REFINING_POINTS if pair.footprint < _WIDE_FOOTPRINT else _REFINING_POINTS_IF_WIDE
        points = pair.points_by_contrast[:, :count]
        wanted = pair.values(points)

        def residuals(guess: np.ndarray) -> np.ndarray:
            """`guess` holds the scales, then cubic's parameter."""
            tuned = replace(family, cubic_a=guess[-1])
            windows = {
                each.axis: each.window(tuned, np.array([max(scale, each.bounds[0] / 2)]), points[each.axis])
                for each, scale in zip(self.axes, guess, strict=False)
            }
            return pair.clipped(resample(pair.finite_x, points, windows)[:, 0]) - wanted

        # A scale of exactly one is a copy in every convention, so that nothing near it can be reached by degrees.
        units = np.array([*(scale / each.n for each, scale in zip(self.axes, start, strict=True)), 1.0])
        if family.coordinates == "tf_half_pixel_for_nn":
            units[:-1] *= start != 1
        found, errors = gauss_newton(residuals, np.append(start, family.cubic_a), units)
        if np.sqrt(np.mean(errors**2)) > pair.limits.noise:
            return
        for shift in _SHIFTS:
            simple = [_simplest(each, scale, shift) for each, scale in zip(self.axes, found, strict=False)]
            a = simple_numbers(abs(found[-1]) - shift, abs(found[-1]) + shift, 1)[0] * np.sign(found[-1])
            if np.sqrt(np.mean(residuals(np.array([*simple, a])) ** 2)) <= pair.limits.noise:
                yield self.request(replace(family, cubic_a=float(a)), simple)

    def _refine_nearest(self, attempt: _Attempt) -> Iterator[CallRequest]:
        """One axis at a time. First a tie may fall either way, as float32 lets it; then only scales without ties."""
        search = _NearestScales(self.pair, attempt)
        for ties_are_free in (True, False):
            for k in list(range(len(attempt.axes))) * min(len(attempt.axes), 2):
                missed = search.improve(k, ties_are_free)
            if missed > _MOST_MISSED:
                return
            yield self.request(attempt.family, search.scales, with_sizes=False)


class _NearestScales:
    """Nearest has no gradient, so its scales are found by counting the positions that they get wrong."""

    def __init__(self, pair: ResizePair, attempt: _Attempt) -> None:
        self._pair, self._family, self._axes = pair, attempt.family, attempt.axes
        count = min(4 * max(pair.y.shape) + _POINTS_FOR_NEAREST, _NEAREST_POINTS)  # Each index, several times.
        self._points = spread_positions(pair.y.shape, count, np.random.default_rng(0))
        self._wanted = pair.values(self._points)
        self.scales = list(attempt.scales)

    def improve(self, k: int, ties_are_free: bool) -> float:
        """Find a better scale for the kth axis, in ever narrower ranges. Returns the share that is still missed."""
        each = self._axes[k]
        low, high = each.bounds
        just_over_the_sizes = (each.m + 0.1) / each.n
        trials = [each.m / each.n, *simple_numbers(low, high, _NEAREST_TRIALS), just_over_the_sizes, self.scales[k]]
        self.scales[k], missed = self._best(each, trials, ties_are_free)
        for reach in _NEAREST_REACHES:
            if missed == 0:
                break
            best, margin = self.scales[k], reach * (high - low)
            trials = [best, *simple_numbers(max(best - margin, low), min(best + margin, high), _NEAREST_TRIALS)]
            self.scales[k], missed = self._best(each, trials, ties_are_free)
        return missed

    def _best(self, varied: _ScaledAxis, trials: list[float], ties_are_free: bool) -> tuple[float, float]:
        """The trial that misses the least, and that share."""
        pixels = {each.axis: self._pixels(each, [scale]) for each, scale in zip(self._axes, self.scales, strict=True)}
        wrong = []
        for nudge in (-TIE_NUDGE, TIE_NUDGE):
            pixels[varied.axis] = self._pixels(varied, trials, nudge)
            errors = np.abs(pick(self._pair.finite_x, self._points, pixels) - self._wanted)
            wrong.append(errors > self._pair.limits.tolerance)
        missed = (wrong[0] & wrong[1] if ties_are_free else wrong[0] | wrong[1]).mean(axis=1)
        return trials[missed.argmin()], missed.min()

    def _pixels(self, each: _ScaledAxis, trials: list[float], nudge: float = 0.0) -> np.ndarray:
        scales = np.array(trials)
        source = each.coordinates(self._family, scales, self._points[each.axis])
        source += nudge * (1 + np.abs(source)) * (scales != 1)[:, None]
        return nearest_pixels(source, self._family.nearest).clip(0, each.n - 1).astype(np.intp)


def _simplest(each: _ScaledAxis, scale: float, shift: float) -> float:
    """The simplest scale that moves no sample by more than `shift` source pixels."""
    margin = abs(scale) * shift / each.n
    if each.n == 1 or abs(scale - each.m / each.n) <= margin:
        return each.m / each.n
    return [*simple_numbers(scale - margin, scale + margin, 1), each.m / each.n][0]


def _common_scales(pair: ResizePair) -> Iterator[CallRequest]:
    """The simplest scales that give every length that changed."""
    shape, output_shape = pair.x.shape, pair.y.shape
    if changed := changed_axes(shape, output_shape):
        lows, highs = zip(
            *(_ScaledAxis(a, shape[a], output_shape[a], rounds=False).bounds for a in changed), strict=True
        )
        for scale in simple_numbers(max(lows), min(highs), 2):
            yield CallRequest(shape, output_shape, dict.fromkeys(changed, scale))


def _aspect_ratios(pair: ResizePair) -> Iterator[CallRequest]:
    """One axis's scale used for all, as ONNX's keep_aspect_ratio_policy and a lone scale factor do."""
    shape, output_shape = pair.x.shape, pair.y.shape
    changed = changed_axes(shape, output_shape)
    for scale in dict.fromkeys(output_shape[axis] / shape[axis] for axis in changed):
        agreeing = [axis for axis, (n, m) in enumerate(pair.lengths) if rounds_to(scale * n, m)]
        if not set(changed) <= set(agreeing):
            continue
        unchanged = [axis for axis in agreeing if axis not in changed and shape[axis] > 1][:_MOST_UNCHANGED_AXES]
        for count in range(len(unchanged) + 1):
            for more in combinations(unchanged, count):
                if any(scale * shape[axis] != output_shape[axis] for axis in (*changed, *more)):
                    yield CallRequest(shape, output_shape, dict.fromkeys(sorted([*changed, *more]), scale))


def _uniform(request: CallRequest) -> Iterator[CallRequest]:
    """A short axis leaves its scale open, and one scale for all axes is then the likelier call."""
    if request.scales:
        scale = request.scales[max(request.scales, key=lambda axis: request.output_shape[axis])]
        if all(may_become(scale * request.shape[axis], request.output_shape[axis]) for axis in request.scales):
            yield replace(request, scales=dict.fromkeys(request.scales, scale))


def proposals(pair: ResizePair) -> Iterator[CallRequest]:
    """Requests with scales that may reproduce the output, the likeliest first, each once."""
    seen: list[CallRequest] = []
    recovery = _Recovery(pair)
    for source in (
        _common_scales(pair),
        _aspect_ratios(pair),
        recovery.proposals() if 0 < len(recovery.axes) <= _MOST_AXES else (),
    ):
        for request in (variant for proposed in source for variant in (*_uniform(proposed), proposed)):
            if request not in seen:
                seen.append(request)
                yield request
