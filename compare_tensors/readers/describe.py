"""Applying --dtype and --shape to what a file left unsaid."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from compare_tensors.core.dtypes import is_integral, kind_of
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Shape, Side, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, counted, number
from compare_tensors.readers import raw
from compare_tensors.readers.rten import size_for
from compare_tensors.readers.source import Malformed, Partial, Source, blaming, checked_shape

HEADERLESS = ("raw", "trtexec raw", "QNN raw")
Flags = tuple[np.dtype | None, Shape | None]
_UNUSED = "--{0} describes a file that records no {0}, but both sides record another; leave it out ({1})"


def described(side: Side, dtype: np.dtype | None, shape: Shape | None) -> Side:
    """With flags that were given for this very file, which win over any guess about it."""
    if dtype is None and shape is None:
        return side
    return _completed(side, dtype, shape) if isinstance(side, TensorSet) else _described(side, dtype, shape)


def _described(tensor: Tensor, dtype: np.dtype | None, shape: Shape | None) -> Tensor:
    if dtype is None and shape is None:
        return tensor
    with blaming(name_of(tensor)):
        origin = tensor.origin
        if isinstance(tensor, Partial):
            return tensor.described(dtype, shape)
        if origin.format in HEADERLESS or (origin.format == "rten" and dtype is not None):
            return _as_raw(tensor, dtype, shape)
        if dtype is not None and (dtype.name != tensor.dtype.name or not origin.typed):
            tensor = _with_dtype(tensor, dtype)
        return tensor if shape is None else _with_shape(tensor, shape)


def _completed(side: TensorSet, dtype: np.dtype | None, shape: Shape | None) -> TensorSet:
    """Each member with those of the flags that say what it does not."""
    openers = {name: partial(_completed_member, side, name, dtype, shape) for name in side}
    return TensorSet(openers, side.origin, side.ordered, side.aliases)


def _completed_member(tensors: TensorSet, name: str, dtype: np.dtype | None, shape: Shape | None) -> Tensor:
    tensor = tensors[name]
    return _described(tensor, *_lacking(tensor, dtype, shape))


def _lacking(tensor: Tensor, dtype: np.dtype | None, shape: Shape | None) -> Flags:
    return dtype if lacks_dtype(tensor) else None, None if tensor.origin.shaped else shape


def lacks_dtype(tensor: Tensor) -> bool:
    return not tensor.origin.typed or tensor.origin.format == "QNN raw"


def name_of(tensor: Tensor) -> str:
    return tensor.origin.path or "the array"


def _as_raw(tensor: Tensor, dtype: np.dtype | None, shape: Shape | None) -> Tensor:
    source = Source(name_of(tensor))
    if (
        tensor.origin.format == "rten"
        and dtype == tensor.dtype
        and (shape == tensor.shape or (not shape and tensor.ndim))
    ):
        return tensor
    if dtype is None and tensor.origin.raw:
        if shape is None or -1 in shape:
            raise Malformed("a length of -1 needs --dtype as well")
        # The type is still open: the other side may know it.
        return PendingRaw(tensor, checked_shape(shape))
    dtype = tensor.dtype if dtype is None else dtype
    if shape is None and tensor.origin.format == "trtexec raw" and dtype.itemsize == tensor.dtype.itemsize:
        shape = tensor.shape
    return raw.viewed(source, dtype, None if shape is None else _resolved(shape, source.size // dtype.itemsize))


class PendingRaw(Tensor):
    """Raw bytes whose shape has been stated, but not yet their type."""

    def __init__(self, octets: Tensor, stated: Shape) -> None:
        self.shape, self.dtype, self.origin, self.stated = octets.shape, octets.dtype, octets.origin, stated
        self.read = octets.read  # type: ignore[method-assign]


def _with_dtype(tensor: Tensor, dtype: np.dtype) -> Tensor:
    if not (tensor.origin.typed or tensor.origin.raw):
        return converted(tensor, dtype)
    # numpy has no bfloat16 or float8, so people save their bits as integers.
    bits = is_integral(tensor.dtype) and dtype.type.__module__.startswith("ml_dtypes") and tensor.dtype.isnative
    if not (tensor.origin.raw or bits):
        raise Malformed(f"records its own dtype, {tensor.dtype}, which is not {dtype}; leave out --dtype")
    return raw.retyped(tensor, dtype)


def _with_shape(tensor: Tensor, shape: Shape) -> Tensor:
    shape = _resolved(shape, tensor.size)
    if math.prod(shape) != tensor.size:
        needed = f"{bracketed(shape)} needs {math.prod(shape):,}"
        raise Malformed(f"holds {counted(tensor.size, 'value')}, but {needed}; check --shape")
    return tensor.reshaped(shape).noting(shaped=True)


def _resolved(shape: Shape, count: int) -> Shape:
    """With one length of -1 worked out."""
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape = tuple(count // rest if length == -1 else length for length in shape)
    return checked_shape(shape)


def converted(tensor: Tensor, dtype: np.dtype) -> Tensor:
    return ArrayTensor(cast_exactly(tensor.array(), dtype), replace(tensor.origin, typed=True))


def cast_exactly(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Numbers from text in a given type. Floats round to it; nothing is truncated, wrapped or overflowed."""
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if is_integral(dtype):
            wide = cast.astype(np.uint64 if kind_of(dtype) == "u" else np.int64)
            lost = wide != values
            if values.dtype.kind == "f":
                lost |= values >= 2.0 ** (64 if kind_of(dtype) == "u" else 63)
        else:
            lost = ~np.isfinite(cast)
            if np.count_nonzero(lost):
                lost &= np.isfinite(values)
    if np.count_nonzero(lost):
        raise Malformed(f"holds {number(values[lost].flat[0].item(), 9)}, which is no {dtype} value; check its dtype")
    return cast


def described_pair(sides: tuple[Side, Side], own: list[Flags], shared: Flags) -> tuple[Side, Side]:
    """Each side's own flags win. The shared ones go to whichever side does not describe itself."""
    offers = [_offer(side, other, *shared) for side, other in (sides, sides[::-1])]
    reference, candidate = (
        described(side, offer[0] if dtype is None else dtype, offer[1] if shape is None else shape)
        for side, offer, (dtype, shape) in zip(sides, offers, own, strict=True)
    )
    if isinstance(reference, Tensor) and isinstance(candidate, Tensor):
        dtype, shape = shared
        if dtype is not None and dtype.name not in (reference.dtype.name, candidate.dtype.name):
            raise UsageError(_UNUSED.format("dtype", "--precision states the arithmetic of a run"))
        if (
            shape is not None
            and all(offer[1] is None for offer in offers)
            and shape not in (reference.shape, candidate.shape)
        ):
            raise UsageError(_UNUSED.format("shape", "--reference-shape or --candidate-shape reshapes one"))
    return reference, candidate


def _offer(side: Side, other: Side, dtype: np.dtype | None, shape: Shape | None) -> Flags:
    if isinstance(side, TensorSet) or (side.origin.format == "rten" and _is_really_raw(side, other, dtype, shape)):
        return dtype, shape
    return _lacking(side, dtype, shape)


def _is_really_raw(rten: Tensor, other: Side, dtype: np.dtype | None, shape: Shape | None) -> bool:
    """Whether the flags can only be meant for a file that merely fits rten's layout."""
    if dtype is None or (isinstance(other, Tensor) and other.origin.raw):
        return False
    fills_file = shape is not None and math.prod(shape) * dtype.itemsize == size_for(rten.shape)
    if isinstance(other, TensorSet):
        return fills_file
    if other.size == rten.size and (lacks_dtype(other) or not other.origin.shaped):
        return False
    return shape is None or -1 in shape or fills_file
