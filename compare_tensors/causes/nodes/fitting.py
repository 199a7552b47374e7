"""Fitting one number in a span, such as an epsilon or a scale, to the other side's values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.fits import dot
from compare_tensors.causes.nodes import variants
from compare_tensors.causes.nodes.proof import may_be_epsilon
from compare_tensors.noise.distance import epsilon
from compare_tensors.noise.masks import MASKED
from compare_tensors.replay.edits import Hypothesis
from compare_tensors.replay.span import Span


@dataclass(frozen=True)
class Knob:
    """The same dial on one node, or on all nodes of one operator, since a runtime's fault is in all of them."""

    dials: tuple[variants.Dial, ...]

    def at(self, value: float) -> Hypothesis:
        return tuple(dial.edit(value) for dial in self.dials)


MOST_FITTED = 1 << 18  # values
TINY = 1e-4  # a number below this is first tried this much larger, since a share of it would move nothing
PROMISING = 0.02  # of the sum of squares, that the first step must be expected to remove
FRUITLESS = 0.9  # of the sum of squares, if left at the end
DAMPED_STEPS = 3
Residual = Callable[[float], np.ndarray | None]


def fit(span: Span, knob: Knob, applied: Hypothesis) -> Hypothesis:
    """The shortest number that fits as well as the best, on top of the edits `applied`; nothing if none helps."""
    start, places = knob.dials[0].value, _telling_places(span, applied)
    wanted = span.wanted.ravel()[places].astype(np.float64)
    counted = np.isfinite(wanted) & (wanted > MASKED if span.target in span.network.masks else True)
    counted = counted if span.skip is None else counted & ~span.skip.ravel()[places]

    def residual(value: float) -> np.ndarray | None:
        values = span.replay(applied + knob.at(value))
        if values is None or values.shape != span.wanted.shape:
            return None
        with np.errstate(all="ignore"):
            error = np.where(counted, wanted - values.ravel()[places], 0.0)
        return error if np.isfinite(error).all() else None

    if (found := _secant(residual, start)) is None:
        return ()
    best, least, first = found
    rounding = epsilon("fp32") ** 2 * _squared(wanted[np.isfinite(wanted) & (wanted > MASKED)])
    enough = min(2 * least + rounding, first / 2)
    fitting: dict[float, float] = {}
    for values in _shortened(best, may_be_epsilon(start)):
        errors = {value: residual(value) for value in values if value != start}
        squares = {value: _squared(error) for value, error in errors.items() if error is not None}
        if fitting := {value: squared for value, squared in squares.items() if squared <= enough}:
            break
    chosen, allowed = min(fitting, key=fitting.__getitem__, default=best), _allowed(residual, start, best, enough)
    return tuple(replace(edit, change=replace(edit.change, allowed=allowed)) for edit in knob.at(chosen))  # type: ignore[call-arg]


def miss_with_gain(span: Span, name: str, applied: Hypothesis) -> float:
    """The relative L2 that is left if this tensor is scaled by the factor that fits best."""
    places = _telling_places(span, applied)
    wanted = span.wanted.ravel()[places].astype(np.float64)

    def scaled(gain: float) -> np.ndarray | None:
        def watch(made: str, values: np.ndarray) -> np.ndarray:
            return (values * np.float32(gain)).astype(values.dtype) if made == name and is_float(values) else values

        values = span.replay(applied, watch)
        return values if values is not None and values.shape == span.wanted.shape else None

    def residual(gain: float) -> np.ndarray | None:
        error = None if (values := scaled(gain)) is None else wanted - values.ravel()[places]
        return error if error is not None and np.isfinite(error).all() else None

    with np.errstate(all="ignore"):
        found = _secant(residual, 1.0)
        return math.inf if found is None else span.miss(scaled(found[0])).l2


def _allowed(residual: Residual, start: float, best: float, enough: float) -> tuple[float, float]:
    """The numbers that move the result from the best one's by no more than noise does, going by the slope."""
    step, centre = abs(start - best) / 8, residual(best)

    def reach(sign: int) -> float:
        if centre is None or (moved := residual(best + sign * step)) is None:
            return 0.0
        return step * math.sqrt(enough / squared) if (squared := _squared(moved - centre)) else math.inf

    above = reach(1)
    if may_be_epsilon(start):
        return max(best - above, 0.0), best + above
    return best - reach(-1), best + above


def _telling_places(span: Span, applied: Hypothesis) -> np.ndarray | slice:
    """All of a small tensor. Of a large one, the worst value in each stretch: a bound may move only a few."""
    stretch = span.wanted.size // MOST_FITTED
    values = (span.replay(applied) if applied else span.baseline) if stretch > 1 else None
    if values is None or values.shape != span.wanted.shape:
        return slice(None)
    with np.errstate(all="ignore"):
        error = np.abs(np.subtract(span.wanted, values, dtype=np.float32)).ravel()
    error[~np.isfinite(error)] = 0
    starts = np.arange(0, error.size - stretch + 1, stretch)
    return starts + error[: starts.size * stretch].reshape(-1, stretch).argmax(1)


def _secant(residual: Residual, start: float) -> tuple[float, float, float] | None:
    """By the secant method: the best value, its sum of squares, and that of `start`. None if it gains little."""
    near, near_error = start, residual(start)
    far = start + (TINY if 0 < abs(start) < TINY else start / 8 or 1e-2)
    far_error = residual(far)
    if near_error is None or far_error is None:
        return None
    first = least = _squared(near_error)
    for attempt in range(10):
        slope = (near_error - far_error) / (far - near)
        if not (steepness := _squared(slope)):
            break
        step = float(dot(near_error, slope)) / steepness
        if attempt == 0 and step * step * steepness < PROMISING * first:
            return None
        value = max(near + step, 0.0) if may_be_epsilon(start) else near + step  # an epsilon is never negative
        if not math.isfinite(value) or abs(value - near) <= epsilon("fp32") * abs(near) or value == far:
            break
        value, error = _damped(residual, near, value, least, 4 if attempt < DAMPED_STEPS else 0)
        if error is None:
            break
        far, far_error = value, error
        if (squared := _squared(error)) < least:
            near, near_error, far, far_error, least = far, far_error, near, near_error, squared
    return None if near == start or least > FRUITLESS * first else (near, least, first)


def _damped(residual: Residual, near: float, value: float, least: float, tries: int) -> tuple[float, np.ndarray | None]:
    """Halves the step until it helps: it overshoots for a factor before a normalisation."""
    error = residual(value)
    for _ in range(tries):
        if error is None or _squared(error) < least:
            break
        value = (near + value) / 2
        error = residual(value)
    return value, error


def _shortened(value: float, is_epsilon: bool) -> list[list[float]]:
    """From the shortest on. Of those in one list, the best fit is meant: a tiny epsilon is as likely as none."""
    decade = float(f"{math.copysign(10.0 ** round(math.log10(abs(value))), value):.1g}") if value else 0.0
    shortest = [[0.0, decade]] if is_epsilon else [[0.0], [decade]]
    return [*shortest, *([float(f"{value:.{digits}g}")] for digits in range(1, 8))]


def _squared(values: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(dot(values, values))
