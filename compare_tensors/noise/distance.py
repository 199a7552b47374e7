"""How far apart two arrays are, and how far apart arithmetic alone could have put them."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from compare_tensors.core.blocks import boxes
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.tensor import Origin
from compare_tensors.noise.masks import MASKED
from compare_tensors.noise.precision import PRECISIONS, precision_of_dtype


class Miss(NamedTuple):
    """Both are relative to the size of the wanted values, and infinite for another shape or a stray NaN."""

    l2: float
    peak: float  # the largest error, over the RMS


NO_MATCH = Miss(math.inf, math.inf)
HALF_PRECISIONS = ("fp16", "bf16", "tf32")


def miss(values: np.ndarray | None, wanted: np.ndarray, masks: bool = False, skip: np.ndarray | None = None) -> Miss:
    """With `masks`, very negative numbers are all equal. Positions in `skip` do not count."""
    if not isinstance(values, np.ndarray) or values.shape != wanted.shape:
        return NO_MATCH
    errors, sizes, count, peak = 0.0, 0.0, 0, 0.0  # the first two are norms
    with np.errstate(all="ignore"):
        for box in boxes(wanted.shape):
            found = _error_and_size(values[box], wanted[box], masks, None if skip is None else skip[box])
            if found is None:
                return NO_MATCH
            error, size = found
            count, peak = count + error.size, max(peak, float(error.max(initial=0)))
            errors, sizes = math.hypot(errors, _norm(error)), math.hypot(sizes, _norm(size))
    if not peak:
        return Miss(0.0, 0.0)
    scale = sizes or errors
    return Miss(errors / scale, peak * math.sqrt(count) / scale)


def _error_and_size(
    values: np.ndarray, wanted: np.ndarray, masks: bool, skip: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Of the positions that count; None if one side alone is not finite somewhere."""
    a, b = working(values).ravel(), working(wanted).ravel()
    counted = None if skip is None else ~skip.ravel()
    if masks and not b.min() > MASKED:
        unmasked = ~((a <= MASKED) & (b <= MASKED))
        counted = unmasked if counted is None else counted & unmasked
    if counted is not None:
        a, b = a[counted], b[counted]
    error = np.abs(a - b)
    if not math.isfinite(error.max(initial=0)):
        finite = np.isfinite(a) & np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return None
        b = b[finite].astype(np.result_type(b, np.float64))
        error = np.abs(a[finite] - b)
    return error, np.abs(b)


def size(values: np.ndarray, masks: bool) -> float:
    """The RMS to which `miss` relates an error."""
    norm, count = 0.0, 0
    for box in boxes(values.shape):
        wide = working(values[box]).ravel()
        sizes = np.abs(wide[np.isfinite(wide) & (wide > MASKED if masks else True)])
        norm, count = math.hypot(norm, _norm(sizes)), count + sizes.size
    return norm / math.sqrt(max(count, 1))


def working(values: np.ndarray) -> np.ndarray:
    """In a type that numpy computes in, and that holds their differences."""
    if values.dtype.kind == "c":
        return values
    return values.astype(
        np.float32 if kind_of(values.dtype) == "f" and values.itemsize <= 4 else np.float64, copy=False
    )


def _norm(sizes: np.ndarray) -> float:
    """Of values that are finite and not negative; scaled, so that no square overflows."""
    top = sizes.max(initial=0)
    if not top:
        return 0.0
    scaled = sizes / top
    return float(top) * math.sqrt(float(np.square(scaled, out=scaled).sum()))


def epsilon(precision: str) -> float:
    return PRECISIONS[precision].epsilon


def quiet(precision: str) -> float:
    """The relative L2 from less than which no cause can be inferred. Storing a result adds a fifth of an epsilon."""
    return epsilon(precision) * (1 if precision in HALF_PRECISIONS else 3)


def coarsest(precisions: Iterable[str]) -> str:
    """Never finer than fp32, in which some operators of any model run."""
    return max(("fp32", *precisions), key=epsilon)


@cache
def stored_precision(dtype: np.dtype) -> str:
    if kind_of(dtype) != "f":
        return "fp32"
    return coarsest([precision_of_dtype(dtype).name])


def rounding(values: np.ndarray, origin: Origin) -> np.ndarray | float:
    """How far each value may have moved when it was written as text."""
    step: np.ndarray | float = 0.0 if origin.decimals is None else 0.5 * 10.0**-origin.decimals
    if origin.significant is not None:
        step = step + 5 * 10.0**-origin.significant * np.abs(np.nan_to_num(values, posinf=0, neginf=0))
    return step


def disturbed(values: np.ndarray, relative: float, absolute: np.ndarray | float, seed: int, masks: bool) -> np.ndarray:
    """Each value moved up or down by between half and all of `relative` * its size + `absolute`.

    Negating both amounts moves every value the opposite way. With `masks`, very negative values stay.
    """
    result, amounts = np.empty_like(values, order="C"), np.broadcast_to(absolute, values.shape)
    with np.errstate(all="ignore"):
        for at, box in enumerate(boxes(values.shape)):
            part = np.asarray(values[box])
            pattern, wide = np.resize(np.roll(_pattern(), 97 * (seed + at)), part.shape), working(part)
            step = relative * np.abs(wide) + (amounts[box] if np.ndim(absolute) else absolute)
            moved = np.asarray(wide + pattern * step).astype(values.dtype)
            result[box] = np.where(np.isfinite(moved) & (part > MASKED if masks else True), moved, part)
    return result


@cache
def _pattern() -> np.ndarray:
    random = np.random.default_rng(2)
    return (random.choice((-1, 1), 4099) * random.uniform(0.5, 1, 4099)).astype(np.float32)
