"""Values and errors as shades: indices into a palette of 256 colours, the same for the picture and the page."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.dtypes import wide
from compare_tensors.preview.planes import Plane

RAMP = 240  # shades below this lie on a scale
FIRST_FAILING = 40  # errors within the tolerance take the shades below this
NAN, INFINITE, MASKED = 250, 251, 252
ATTENTION_MASK = -9e3  # masks are -1e4 or less, give or take the score that they are added to
LARGEST_SCORE = 900  # beside larger values, those below ATTENTION_MASK are no mask
ERROR_DECADES = 2  # the most that the scale of mismatches spans
FLAT_SHARE = 1 / 8  # a side that takes less of a shared scale than this looks flat
OUTLIER_SHARE = 1 / 200  # of the values, at each end, may be left off a scale
OUTLIER_STRETCH = 3  # and are, if they make it this many times longer
FEW_VALUES = 8  # among no more than this, none counts as an outlier


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    clipped_low: bool = False  # some values lie beyond it, and take its colour
    clipped_high: bool = False

    @property
    def radius(self) -> float:
        """Half of the span, which unlike the span cannot overflow."""
        return self.high / 2 - self.low / 2

    def fraction(self, values: np.ndarray) -> np.ndarray:
        if self.low == self.high:
            return 0.5 + np.sign(values - self.low) / 2
        unit = max(abs(self.low), abs(self.high))  # the span itself may overflow
        return (np.clip(values, self.low, self.high) / unit - self.low / unit) / (self.high / unit - self.low / unit)


@dataclass(frozen=True)
class ErrorScale:
    """Linear up to `passing` for errors within the tolerance, logarithmic for the rest. None where there are none."""

    passing: float | None
    failing: Scale | None


def real(values: np.ndarray) -> np.ndarray:
    """As float64; a complex number is drawn by its magnitude."""
    values = wide(values)
    with np.errstate(all="ignore"):
        return np.abs(values) if values.dtype.kind == "c" else values


def value_scales(*planes: Plane) -> tuple[Scale, Scale]:
    """For the reference and the candidate: the same, unless that would flatten one of them."""
    sides = [
        np.concatenate([real(getattr(plane, role)[~plane.masked]) for plane in planes])
        for role in ("reference", "candidate")
    ]
    sides = [values[np.isfinite(values)] for values in sides]
    first, second = (_ordinary(values) for values in sides)
    if not (sides[0].size and sides[1].size):
        return (first, first) if sides[0].size else (second, second)
    shared = _between(min(first.low, second.low), max(first.high, second.high), np.concatenate(sides))
    if any(0 < own.radius < FLAT_SHARE * shared.radius for own in (first, second)):
        return first, second
    return shared, shared


def _ordinary(values: np.ndarray) -> Scale:
    """The range of the values, without an attention mask or a few outliers that would flatten the rest."""
    if not values.size:
        return Scale(0.0, 0.0)
    usual = values[values > ATTENTION_MASK]
    if not 0 < usual.size < values.size or np.abs(usual).max() > LARGEST_SCORE:
        usual = values
    usual = np.sort(usual)
    whole = _between(float(usual[0]), float(usual[-1]), values)
    if usual.size <= FEW_VALUES:
        return whole
    outliers = max(1, int(OUTLIER_SHARE * usual.size))
    inner = _between(float(usual[outliers]), float(usual[-1 - outliers]), values)
    return inner if 0 < inner.radius < whole.radius / OUTLIER_STRETCH else whole


def _between(low: float, high: float, values: np.ndarray) -> Scale:
    return Scale(low, high, bool(values.min() < low), bool(values.max() > high))


def value_shades(values: np.ndarray, masked: np.ndarray, scale: Scale) -> np.ndarray:
    values = real(values)
    with np.errstate(all="ignore"):
        shades = (scale.fraction(values) * (RAMP - 1) + 0.5).astype(np.uint8)
    shades[np.isnan(values)] = NAN
    shades[np.isinf(values)] = INFINITE
    shades[masked] = MASKED
    return shades


def error_scale(planes: Sequence[Plane]) -> ErrorScale:
    errors = np.concatenate([plane.errors.ravel() for plane in planes])
    failing = np.concatenate([plane.failing.ravel() for plane in planes])
    passing = float(errors.max(initial=0, where=~failing)) or None
    outside = errors[failing & np.isfinite(errors) & (errors > 0)]
    if not outside.size:
        return ErrorScale(passing, None)
    high = float(outside.max())
    low = min(max(float(outside.min()), high / 10**ERROR_DECADES), high / 10) or high
    return ErrorScale(passing, _between(low, high, outside))


def error_shades(plane: Plane, scale: ErrorScale) -> np.ndarray:
    """However small, an error outside the tolerance takes a strong colour."""
    errors, failing = plane.errors, plane.failing
    with np.errstate(all="ignore"):
        shades = np.ceil(np.minimum(errors / (scale.passing or 1.0), 1) * (FIRST_FAILING - 1)).astype(np.uint8)
        shades[failing] = FIRST_FAILING
        if scale.failing:
            fraction = Scale(np.log(scale.failing.low), np.log(scale.failing.high)).fraction(np.log(errors[failing]))
            shades[failing] += (fraction * (RAMP - 1 - FIRST_FAILING) + 0.5).astype(np.uint8)
    shades[~np.isfinite(errors)] = NAN
    shades[plane.masked] = MASKED
    return shades
