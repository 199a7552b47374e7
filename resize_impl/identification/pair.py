"""An input and an output to explain: their checks, the ways to read their types, and the positions to look at."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ResizeError
from .layouts import AxisLayout, find_layout
from .sampling import spread_positions
from .tolerances import RoundingLimits, clipped
from .wording import notes

BLOCK = 2**16
"""Values that fit the cache."""
_POINTS = 512
_POINTS_AT_AN_EDGE = 8
_VALUES_LOOKED_UP = 8
"""Of the output, to see whether the input holds them."""
_FIRST_LOOK = 1024
"""Values, which settle whether most arrays hold whole numbers."""
_WIDE_FOOTPRINT = 256
"""From here on a position costs so much that fewer are sampled."""


@dataclass(frozen=True, eq=False)
class ResizePair:
    x: np.ndarray
    y: np.ndarray
    low: float
    high: float
    """The range of the input's finite values."""
    finite_x: np.ndarray
    """The input with zeros for NaN and infinity. No finite output depends on those."""
    source: str = "x"
    """Code for `x`, in terms of the array that was given."""
    note: str = ""
    widened_from: np.dtype | None = None
    """The integer type that the input was given in, if it is read as floats."""

    @property
    def is_integer(self) -> bool:
        return self.y.dtype.kind in "biu"

    @cached_property
    def limits(self) -> RoundingLimits:
        return RoundingLimits.of(self.y.dtype, self.low, self.high)

    @property
    def lengths(self) -> list[tuple[int, int]]:
        """Of each axis, in the input and in the output."""
        return list(zip(self.x.shape, self.y.shape, strict=True))

    @cached_property
    def footprint(self) -> float:
        """The input values behind each output, if all are used."""
        return math.prod(max(n / m, 1) for n, m in self.lengths)

    @property
    def has_wide_footprint(self) -> bool:
        return self.footprint >= _WIDE_FOOTPRINT

    @cached_property
    def layout(self) -> AxisLayout:
        return find_layout(self.x.shape, self.y.shape)

    @cached_property
    def points(self) -> np.ndarray:
        """Finite output positions, one a column: corners, edges and a seeded spread, shuffled."""
        y, rng = self.y, np.random.default_rng(0)
        if y.size <= _POINTS:
            points = np.indices(y.shape).reshape(y.ndim, -1)
        else:
            points = spread_positions(y.shape, _POINTS, rng)
            for axis, m in enumerate(y.shape):
                at_edges = points[axis, 2 * _POINTS_AT_AN_EDGE * axis :][: 2 * _POINTS_AT_AN_EDGE]
                at_edges[:_POINTS_AT_AN_EDGE] = 0
                at_edges[_POINTS_AT_AN_EDGE:] = m - 1
        points = self.where_finite(points)
        if not points.size:
            finite = np.flatnonzero(np.isfinite(y))
            points = np.stack(np.unravel_index(finite[:: 1 + finite.size // _POINTS], y.shape))
        return points[:, rng.permutation(points.shape[1])]

    @cached_property
    def points_by_contrast(self) -> np.ndarray:
        """The same, those that differ most from their neighbours first. Flat regions look alike in every resize."""
        contrast = np.nan_to_num(np.abs(self.values(self.points) - self.values(self.neighbours)), posinf=0)
        return self.points[:, np.argsort(-contrast, kind="stable")]

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each of `points`, the next position along the spatial axes; the one before, at the end."""
        beside = self.points.copy()
        for axis in self.layout.spatial:
            length, following = self.y.shape[axis], beside[axis] + 1
            beside[axis] = np.where(following < length, following, max(length - 2, 0))
        return beside

    @cached_property
    def copies_values(self) -> bool:
        """Whether the output may hold nothing but input values, as nearest leaves them."""
        flat = self.finite_x.reshape(-1)
        blocks = [flat[start : start + BLOCK] for start in range(0, flat.size, BLOCK)]
        tolerance = self.limits.tolerance if len(blocks) <= 2 else 0  # A large input holds something near any value.

        def holds(block: np.ndarray, value: np.generic) -> bool:
            return bool((np.abs(block - value) <= tolerance if tolerance else block == value).any())

        wanted = self.y[tuple(self.points_by_contrast[:, :_VALUES_LOOKED_UP])]
        return all(any(holds(block, value) for block in blocks) for value in wanted)

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """As a resize of bytes leaves its sums."""
        return clipped(values, self.y.dtype) if self.y.dtype == self.x.dtype == np.uint8 else values

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.y[tuple(points)].astype(np.float64)

    def where_finite(self, points: np.ndarray) -> np.ndarray:
        return points[:, np.isfinite(self.values(points))]


def _checked(role: str, value: ArrayLike) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ResizeError(f"The {role} holds {array.dtype} values; a resize needs floats or integers.")
    if array.ndim == 0:
        raise ResizeError(f"The {role} is a single value, with no axis to resize.")
    if array.size == 0:
        raise ResizeError(f"The {role} is empty: its shape is {list(array.shape)}.")
    if not np.isfinite(array.flat[0]) and not np.isfinite(array).any():
        raise ResizeError(f"The {role} holds nothing but NaN or infinity, so it shows no resize.")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=") if array.dtype.kind != "V" else None)


def _holds(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether every value is one of that integer type."""
    limits = np.iinfo(dtype)
    with np.errstate(invalid="ignore"):
        return all(
            float(part.min()) >= limits.min and float(part.max()) <= limits.max and (part == part.astype(dtype)).all()
            for part in (array.reshape(-1)[:: 1 + array.size // _FIRST_LOOK], array)
        )


def readings(input_array: ArrayLike, output_array: ArrayLike) -> list[ResizePair]:
    """The pair as given, then as integers if it may be integers that were dumped as floats."""
    x, y = _checked("input", input_array), _checked("output", output_array)
    if x.ndim != y.ndim:
        raise ResizeError(
            f"The input {list(x.shape)} has {x.ndim} axes and the output {list(y.shape)} has {y.ndim};"
            " a resize keeps the rank. Add or drop a batch axis so that they agree."
        )
    finite_x = x
    with np.errstate(invalid="ignore"):
        low, high = float(x.min()), float(x.max())
    if not math.isfinite(low) or not math.isfinite(high):
        finite = np.isfinite(x)
        finite_x, low, high = np.where(finite, x, x.dtype.type(0)), float(x[finite].min()), float(x[finite].max())
    if low == high and x.size > 1:
        raise ResizeError(
            f"The input is {low:g} everywhere, and every resize keeps a constant."
            " Use an input that varies, such as noise."
        )
    given = ResizePair(x, y, low, high, finite_x)
    found = [given]
    if x.dtype.kind in "biu" and not given.is_integer:
        wide = x.astype(y.dtype)
        found = [replace(given, x=wide, finite_x=wide, source=f"x.astype('{y.dtype}')", widened_from=x.dtype)]
    for dtype in map(np.dtype, ["uint8"] if given.is_integer else ["uint8", "int32"]):
        if not x.dtype == y.dtype == dtype and y.dtype.kind != "b" and _holds(y, dtype) and _holds(x, dtype):
            narrow = x.astype(dtype)
            note = notes.read_as_integers(dtype)
            source = "x" if x.dtype == dtype else f"x.astype('{dtype}')"
            return [*found, ResizePair(narrow, y.astype(dtype), low, high, narrow, source, note)]
    return found
