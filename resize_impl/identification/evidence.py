"""An input and an output to account for: their checks, the ways to read their types, and what "reproduces" means."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ResizeError
from .layouts import Layout, Shape, find_layout

_BLOCK = 2**16
_POINTS = 512


def relative_tolerance(dtype: np.dtype) -> float:
    """As a fraction of the largest input magnitude."""
    return 0.0 if dtype.kind in "biu" else {"float16": 2e-3, "bfloat16": 1.6e-2}.get(dtype.name, 1e-4)


@dataclass(frozen=True, eq=False)
class Evidence:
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
    def tolerance(self) -> float:
        return relative_tolerance(self.y.dtype) * max(-self.low, self.high)

    @property
    def tie_slack(self) -> float:
        """A sum in float32 that lies this close to a tie may be rounded either way."""
        return min(1e-5 * max(-self.low, self.high), 0.1)

    @property
    def working_dtype(self) -> np.dtype:
        return _working_dtype(self.x, self.y)

    @property
    def has_levels(self) -> bool:
        """Whether being one level off says anything. Any mask of zeros and ones is within one level of any other."""
        return self.high - self.low >= 16

    @property
    def noise(self) -> float:
        """How far the output may lie from the right convention's unrounded result."""
        return self.tolerance or (1.5 if self.has_levels else 0.5)

    @cached_property
    def footprint(self) -> float:
        """The input values behind each output, if all are used."""
        return math.prod(max(n / m, 1) for n, m in zip(self.x.shape, self.y.shape, strict=True))

    @cached_property
    def layout(self) -> Layout:
        return find_layout(self.x.shape, self.y.shape)

    @cached_property
    def points(self) -> np.ndarray:
        """Finite output positions, one a column: corners, edges and a seeded spread, shuffled."""
        y, rng = self.y, np.random.default_rng(0)
        if y.size <= _POINTS:
            points = np.indices(y.shape).reshape(y.ndim, -1)
        else:
            points = np.stack([rng.permutation(np.arange(_POINTS) * m // _POINTS) for m in y.shape])
            for axis, m in enumerate(y.shape):
                points[axis, 16 * axis : 16 * axis + 16][:8] = 0
                points[axis, 16 * axis : 16 * axis + 16][8:] = m - 1
        points = points[:, np.isfinite(self.values(points))]
        if not points.size:
            finite = np.flatnonzero(np.isfinite(y))
            points = np.stack(np.unravel_index(finite[:: 1 + finite.size // _POINTS], y.shape))
        return points[:, rng.permutation(points.shape[1])]

    @cached_property
    def telling_points(self) -> np.ndarray:
        """The same, those that differ most from their neighbours first. Flat regions look alike in every resize."""
        contrast = np.nan_to_num(np.abs(self.values(self.points) - self.values(self.neighbours)), posinf=0)
        return self.points[:, np.argsort(-contrast, kind="stable")]

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each of `points`, the next position along the spatial axes; the one before, at the end."""
        beside = self.points.copy()
        for axis in self.layout.spatial:
            beside[axis] = np.abs(np.where(beside[axis] + 1 < self.y.shape[axis], beside[axis] + 1, beside[axis] - 1))
            beside[axis] %= self.y.shape[axis]
        return beside

    @cached_property
    def copies_values(self) -> bool:
        """Whether the output may hold nothing but input values, as nearest leaves them."""
        flat, tolerance = self.finite_x.reshape(-1), self.tolerance if self.x.size <= 2 * _BLOCK else 0
        blocks = [flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK)]
        return all(
            any((np.abs(block - value) <= tolerance if tolerance else block == value).any() for block in blocks)
            for value in self.y[tuple(self.telling_points[:, :8])]
        )

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """As a resize of bytes leaves its sums."""
        return values.clip(0, 255) if self.y.dtype == self.x.dtype == np.uint8 else values

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.y[tuple(points)].astype(np.float64)


def _working_dtype(*arrays: np.ndarray) -> np.dtype:
    """float32, unless that would round their values. numpy cannot promote bfloat16."""
    return np.result_type(np.float32, *(array.dtype for array in arrays if array.dtype.kind != "V"))


def largest_error(got: np.ndarray, wanted: np.ndarray, limit: float = math.inf) -> tuple[float, tuple[int, ...]]:
    """The largest difference or, once `limit` is passed, that one and its position. Equal non-finite values agree."""
    work, worst = _working_dtype(got, wanted), 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for box in _boxes(wanted.shape):
            a, b = got[box], wanted[box]
            errors = np.subtract(a, b, dtype=work)
            if math.isnan(largest := max(errors.max(), -errors.min())):
                errors = np.where((a == b) | ((a != a) & (b != b)), 0, np.where(np.isnan(errors), np.inf, errors))
                largest = np.abs(errors).max()
            worst = max(worst, float(largest))
            if worst > limit:
                at = np.unravel_index(np.abs(errors).argmax(), errors.shape)
                return worst, tuple(int(part.start + i) for part, i in zip(box, at, strict=True))
    return worst, ()


def _boxes(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Parts that fit the cache. Flattening instead would copy an array whose axes were moved."""
    lengths = [min(max(_BLOCK // math.prod(shape[axis + 1 :]), 1), n) for axis, n in enumerate(shape)]
    return product(*([slice(i, i + step) for i in range(0, n, step)] for n, step in zip(shape, lengths, strict=True)))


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
    """Whether every value is one of that integer type. A sample settles most arrays."""
    limits = np.iinfo(dtype)
    with np.errstate(invalid="ignore"):
        return all(
            float(part.min()) >= limits.min and float(part.max()) <= limits.max and (part == part.astype(dtype)).all()
            for part in (array.reshape(-1)[:: 1 + array.size // 1024], array)
        )


def readings(input_array: ArrayLike, output_array: ArrayLike) -> list[Evidence]:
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
    given = Evidence(x, y, low, high, finite_x)
    found = [given]
    if x.dtype.kind in "biu" and not given.is_integer:
        wide = x.astype(y.dtype)
        found = [replace(given, x=wide, finite_x=wide, source=f"x.astype('{y.dtype}')", widened_from=x.dtype)]
    for dtype in map(np.dtype, ["uint8"] if given.is_integer else ["uint8", "int32"]):
        if not x.dtype == y.dtype == dtype and y.dtype.kind != "b" and _holds(y, dtype) and _holds(x, dtype):
            narrow = x.astype(dtype)
            note = f"Both hold only whole numbers{' from 0 to 255' * (dtype == 'uint8')}, so they were read as {dtype}."
            source = "x" if x.dtype == dtype else f"x.astype('{dtype}')"
            return [*found, Evidence(narrow, y.astype(dtype), low, high, narrow, source, note)]
    return found
