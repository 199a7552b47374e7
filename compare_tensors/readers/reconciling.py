"""What one side's format left unsaid, taken from the other side. Each assumption is noted in the origin."""

import math
from contextlib import suppress

import numpy as np

from compare_tensors.core.dtypes import is_integral, kind_of
from compare_tensors.core.gather import sampled
from compare_tensors.core.tensor import Tensor
from compare_tensors.core.wording import bracketed, counted
from compare_tensors.readers.describe import PendingRaw, converted, name_of
from compare_tensors.readers.rounding import rounding_beside
from compare_tensors.readers.source import Malformed, Source, blaming

_SAMPLE = 4096


def reconciled(reference: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(candidate, PendingRaw) and reference.origin.raw:
        candidate = settled(candidate)
    if reference.origin.raw:
        reference = settled(reference, None if candidate.origin.raw else candidate)
    if candidate.origin.raw:
        candidate = settled(candidate, reference)
    if not reference.origin.shaped and (candidate.origin.shaped or reference.ndim < candidate.ndim):
        reference = _shaped_like(reference, candidate)
    elif not candidate.origin.shaped:
        candidate = _shaped_like(candidate, reference)
    reference, candidate = _rounded_beside(reference, candidate), _rounded_beside(candidate, reference)
    if not (reference.origin.typed or candidate.origin.typed):
        return _both_untyped(reference, candidate)
    return _typed_like(reference, candidate), _typed_like(candidate, reference)


def settled(tensor: Tensor, other: Tensor | None = None) -> Tensor:
    """Raw bytes as values, or a ReadError if nothing says what they are."""
    from compare_tensors.readers import raw

    with blaming(name_of(tensor)):
        if tensor.origin.shaped:  # an .npy of a one-byte type that numpy cannot name
            if other is None or other.dtype.itemsize != 1 or not other.dtype.type.__module__.startswith("ml_dtypes"):
                raise Malformed("its header names no type, as for float8; give one, such as --dtype float8_e4m3fn")
            return raw.retyped(tensor, other.dtype).noting(f"read as {other.dtype}, like the other side")
        source = Source(name_of(tensor))
        stated = isinstance(tensor, PendingRaw)
        if isinstance(tensor, PendingRaw):
            shape, basis = tensor.stated, "as its size and --shape imply"
        elif other is not None:
            shape, basis = other.shape, "to fit the other side"
        else:
            raise raw.undescribed(source)
        values = raw.viewed(source, raw.dtype_left(source, math.prod(shape), other), shape, stated=False)
        if values.origin.format == "rten":
            return values
        return values.noting(f"read as raw {values.dtype} {bracketed(shape)}, {basis}", shaped=stated)


def _rounded_beside(text: Tensor, other: Tensor) -> Tensor:
    origin = text.origin
    if origin.typed or origin.decimals or origin.significant or origin.path is None or text.shape != other.shape:
        return text
    if text.dtype.kind != "f" or kind_of(other.dtype) != "f" or not text.size or not _is_short(text):
        return text
    with np.errstate(all="ignore"):
        values, theirs = (sampled(side, _SAMPLE) for side in (text, other))
        is_copy = np.array_equal(values.astype(theirs.dtype), theirs, equal_nan=True)
        decimals = None if is_copy else rounding_beside(values, theirs.astype(np.float64))
    if decimals is None:
        return text
    return text.noting(f"taken as rounded to {counted(decimals, 'decimal')}", decimals=decimals)


def _typed_like(tensor: Tensor, other: Tensor) -> Tensor:
    """Text at the other side's precision: float32's shortest digits equal the binary only after a cast."""
    if (
        tensor.origin.typed
        or kind_of(other.dtype) != "f"
        or tensor.dtype.kind in "bc"
        or other.dtype.name == tensor.dtype.name
    ):
        return tensor
    dtype = other.dtype if other.dtype.isnative else other.dtype.newbyteorder("=")
    with suppress(Malformed):  # it would overflow
        cast = converted(tensor, dtype)
        before, after = tensor.array(), cast.array()
        if dtype.itemsize < 4 and not _spells(tensor, after):
            return tensor
        # Whole numbers are ids as often as floats, so they may not be rounded; nor may a whole tensor vanish.
        if _same_integers(before, after) if is_integral(tensor.dtype) else _any(after) or not _any(before):
            # Text against float64 may still have come from float32, so its type stays unknown.
            return cast.noting(f"read as {dtype}, like the other side", typed=dtype != np.float64)
    return tensor


def _spells(text: Tensor, narrow: np.ndarray) -> bool:
    """Whether the text is these 16- or 8-bit floats written out, not finer values that merely round to them."""
    values, origin = text.array(), text.origin
    with np.errstate(all="ignore"):
        exact = narrow.astype(np.float64)
        slack = np.abs(exact) * max(2.0**-23, 5.001 * 10.0 ** -(origin.significant or 99))
        apart = np.abs(values - exact) > slack + 0.5001 * 10.0 ** -(origin.decimals or 99)
    distinct, first = np.unique(values[apart], return_index=True)
    return all(value == float(str(near)) for value, near in zip(distinct, narrow[apart][first], strict=True))


def _any(values: np.ndarray) -> bool:
    return bool(values.flat[:_SAMPLE].any() or values.any())


def _same_integers(integers: np.ndarray, floats: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(floats.astype(integers.dtype), integers)


def _both_untyped(reference: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
    """Python and JavaScript write a float32 with a double's 17 digits, which gives its type away."""
    if reference.dtype != candidate.dtype and {reference.dtype.kind, candidate.dtype.kind} == {"i", "f"}:
        return _typed_like(reference, candidate), _typed_like(candidate, reference)
    for telling, other in ((reference, candidate), (candidate, reference)):
        if telling.dtype == other.dtype == np.float64 and _is_widened_float32(telling) and _is_short(other):
            single = converted(telling, np.dtype(np.float32)).noting("read as float32, which all its values are")
            pair = single, _typed_like(other, single)
            return pair if telling is reference else (pair[1], pair[0])
    return reference, candidate


def _is_widened_float32(tensor: Tensor) -> bool:
    values = tensor.array()
    with np.errstate(all="ignore"):
        return not _is_short(tensor) and np.array_equal(values.astype(np.float32), values, equal_nan=True)


def _is_short(tensor: Tensor) -> bool:
    """Whether a sample of the values takes no more than a float32's nine digits."""
    sample = tensor.array().flat[:: max(1, tensor.size // 64)].tolist()
    return all(float(f"{value:.9g}") == value for value in sample if math.isfinite(value))


def _shaped_like(tensor: Tensor, other: Tensor) -> Tensor:
    if tensor.shape == other.shape:
        return tensor
    if tensor.size != other.size:
        if tensor.origin.format == "text":
            from compare_tensors.readers.table import check_surplus

            with blaming(name_of(tensor)):
                check_surplus(tensor, other.size)
        return tensor
    if tensor.ndim == 2:
        rows, columns = tensor.shape
        row_lengths = {math.prod(other.shape[axis:]) for axis in range(other.ndim)}
        if columns not in row_lengths and rows in row_lengths:
            return tensor.noting(f"kept its {rows:,} rows of {columns:,}, which cross the other side's; see --shape")
    return tensor.reshaped(other.shape).noting(f"took the other side's shape, {bracketed(other.shape)}")
