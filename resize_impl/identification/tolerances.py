"""What rounding can do to a resize. Every tolerance of identification is defined here."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..plan import Plan, Rounding

# Values.
_RELATIVE = {"float16": 2e-3, "bfloat16": 1.6e-2}
"""Of the largest input magnitude: four roundings in that type."""
_RELATIVE_IN_FLOAT32 = 1e-4
"""Here the error of a coordinate outweighs that of the sums. float64 is allowed as much."""
_SUM_ERROR = 1e-5
"""Of a sum in float32, relative to its largest term."""
_MOST_TIE_SLACK = 0.1
_SAMPLER_MARGIN = 1.1
"""The sampler adds in float64, so a replay that just passes may lie a little further from its result."""
TINY = 1e-300
"""Added to a divisor that may be zero."""

# Integers, in levels.
BYTE_MAX = 255
_FEWEST_LEVELS = 16
LEVELS_IN_FRAMEWORKS = 1.75
"""What rounding after each pass, truncating or OpenCV's fixed point can add up to."""
LEVELS_IN_FAULTS = 2.25
"""The most that `integers` explains: rounding after each pass, and one level more."""
LEVELS_FROM_UNROUNDED = 1.5
"""Rounding, and one level more."""

# Steps and scales, as shares of them.
FLOAT64_SLACK = 1e-9
"""Numbers this close differ only by the order of their operations."""
FLOAT32_EPSILON = 1e-7
SCALE_NUDGE = 2e-7
"""Moves a scale to another float32."""
STEP_ERROR = 4e-7
"""Of a step that was worked out in float32."""
COORDINATE_SHARE = 1e-6
"""Of the axis's length: how far float32 can move a coordinate on the same grid."""
TIE_NUDGE = 3e-7
"""Of a coordinate: takes it to either side of a tie that float32 decides."""
LENGTH_SLACK = 1e-6
"""In outputs: keeps a length times a scale on the intended side of a whole number."""

# Coordinates, in pixels.
NEGLIGIBLE_SHIFT = 1e-3
"""Coordinates this close are the same but for rounding. So are the results of two plans on noise in [-1, 1]."""
CLEAR_SHIFT = 1e-2
"""And these are further apart than any precision explains."""
TABLE_ERROR = 1.5e-3
"""Where a framework reads its weights from a table or drops the least of them."""
LONGEST_EXACT_AXIS = 256
"""Up to this length, float32 coordinates move no value by more than the tolerance."""
SURE_LENGTH = 2**12
"""Much further along an axis, float32 leaves a coordinate too uncertain to rule much out."""


def relative_tolerance(dtype: np.dtype) -> float:
    """As a fraction of the largest input magnitude. Integers are exact."""
    return 0.0 if dtype.kind in "biu" else _RELATIVE.get(dtype.name, _RELATIVE_IN_FLOAT32)


def levels_allowed(framework: str, dtype: np.dtype, plan: Plan) -> int:
    """OpenCV's 8-bit arithmetic varies with its build."""
    return int(framework == "opencv" and dtype == np.uint8 and plan.blends)


@dataclass(frozen=True)
class RoundingLimits:
    """For one output, given its type and the range of its input."""

    is_integer: bool
    tolerance: float
    """How far a replay may lie from the output, and still reproduce it."""
    tie_slack: float
    """A sum in float32 that lies this close to a tie may be rounded either way."""
    has_levels: bool
    """Whether being one level off says anything. Any mask of zeros and ones is within one level of any other."""

    @classmethod
    def of(cls, dtype: np.dtype, low: float, high: float) -> "RoundingLimits":
        magnitude = max(-low, high)
        tie_slack = min(_SUM_ERROR * magnitude, _MOST_TIE_SLACK)
        return cls(dtype.kind in "biu", relative_tolerance(dtype) * magnitude, tie_slack, high - low >= _FEWEST_LEVELS)

    @property
    def sampled_tolerance(self) -> float:
        return _SAMPLER_MARGIN * self.tolerance

    @property
    def noise(self) -> float:
        """How far the output may lie from the right convention's unrounded result."""
        return self.tolerance or (LEVELS_FROM_UNROUNDED if self.has_levels else 0.5)

    def as_good_as(self, least_error: float) -> float:
        """The largest error of a replay that differs from the best one by its arithmetic alone."""
        return 4 * least_error + self.tolerance / 50

    def weight_error(self, length: int) -> float:
        """Coordinates in float32 move weights by up to an ulp of the length; integers hide a little more."""
        return (4e-3 if self.is_integer else 2e-4) + 5e-7 * length


def coordinate_error(source: np.ndarray, step: float) -> np.ndarray:
    """In pixels: how far from these exact coordinates a framework may sample."""
    return TABLE_ERROR + 3 * STEP_ERROR * (np.abs(source) + step)


def is_near_tie(source: np.ndarray) -> np.ndarray:
    """The coordinates at which some rule of nearest changes its pixel: whole ones, and halves."""
    return np.abs(2 * source - np.rint(2 * source)) < NEGLIGIBLE_SHIFT


def rounds_to(length: float, whole: int) -> bool:
    """Whether a length times a scale is rounded to `whole`, with ties going either way."""
    return -0.5 <= length - whole <= 0.5 + LENGTH_SLACK


def may_become(length: float, whole: int) -> bool:
    """Whether it is rounded or floored to `whole`."""
    return -0.5 <= length - whole < 1


def is_flat(values: np.ndarray, axes: int | tuple[int, ...]) -> np.ndarray:
    """Where they vary along these axes, which are kept, by no more than sums of a constant do."""
    return np.ptp(values, axes, keepdims=True) <= _SUM_ERROR * np.abs(values).max()


def working_dtype(*arrays: np.ndarray) -> np.dtype:
    """float32, unless that would round their values. numpy cannot promote bfloat16."""
    return np.result_type(np.float32, *(array.dtype for array in arrays if array.dtype.kind != "V"))


def rounded(values: np.ndarray, rule: Rounding, dtype: np.dtype) -> np.ndarray:
    if rule == "truncate":
        return clipped(np.trunc(values), dtype)
    return clipped(np.floor(values + 0.5) if rule == "half_up" else np.rint(values), dtype)


def clipped(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    low, high = _range_of(dtype)
    return np.minimum(np.maximum(values, low), high)


@cache
def _range_of(dtype: np.dtype) -> tuple[float, float]:
    return (0.0, 1.0) if dtype.kind == "b" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
