"""Values with no header: what the file's name, the flags or the other side say that they are."""

import math
import os
import re
from dataclasses import replace

import numpy as np

from compare_tensors.core.dtypes import is_integral, kind_of, parse_dtype
from compare_tensors.core.tensor import Origin, Shape, Tensor
from compare_tensors.core.wording import bracketed
from compare_tensors.readers import rten
from compare_tensors.readers.source import Malformed, Source, checked_shape, stored

BYTE = np.dtype(np.uint8)
_TRTEXEC_NAME = r"(.*)\.(?:input|output)\.((?:\d+\.)*|\.)(fp32|fp16|bf16|fp8|int8|uint8|int32|int64|bool)\.raw"


def trtexec_name(path: str) -> re.Match[str] | None:
    """Groups: the tensor's name, its lengths and its type."""
    return re.fullmatch(_TRTEXEC_NAME, os.path.basename(path)) if path.endswith(".raw") else None


def read(source: Source) -> Tensor:
    if named := trtexec_name(source.path):
        shape = checked_shape([int(length) for length in named[2].split(".") if length])
        dtype = parse_dtype("float8_e4m3fn" if named[3] == "fp8" else named[3])
        if math.prod(shape) * dtype.itemsize == source.size:  # a padded device layout is larger, and needs flags
            origin = Origin("trtexec raw", source.path, notes=(f"read as {dtype} {bracketed(shape)}, from its name",))
            return stored(source, 0, source.size, shape, dtype, origin)
    folder, name = os.path.split(os.path.abspath(source.path))
    in_result = re.fullmatch(r"Result_\d+", os.path.basename(folder))
    if in_result and name.endswith(".raw") and not name.endswith("_native.raw") and source.size % 4 == 0:
        origin = Origin("QNN raw", source.path, shaped=False, notes=("read as float32, which QNN writes in Result_N",))
        return source.tensor(0, (source.size // 4,), rten.FLOAT32, origin)
    origin = Origin("raw", source.path, typed=False, shaped=False, raw=True)
    return source.tensor(0, (source.size,), BYTE, origin)


def viewed(source: Source, dtype: np.dtype, shape: Shape | None, stated: bool = True) -> Tensor:
    """The whole file as these values. With no shape they are flat, and may still take one."""
    claimed = rten.claimed_shape(source)
    if claimed and dtype == rten.FLOAT32:  # no real float32 data opens with a rank, which is a denormal
        if rten.size_for(claimed) == source.size and (shape is None or math.prod(shape) == math.prod(claimed)):
            return rten.read(source).reshaped(claimed if shape is None else shape)
        if (shape is None or not stated) and _damage(source):
            raise Malformed(_damage(source))
    count = source.size // dtype.itemsize if shape is None else math.prod(checked_shape(shape))
    if count * dtype.itemsize != source.size:
        wanted = f"not a whole number of {dtype} values; check --dtype"
        if shape is not None:
            wanted = f"but {dtype} {bracketed(shape)} needs {count * dtype.itemsize:,}; check --dtype and --shape"
        raise Malformed(_damage(source) or f"holds {source.size:,} bytes, {wanted}")
    origin = Origin("raw", source.path, shaped=shape is not None)
    return source.tensor(0, (count,) if shape is None else shape, dtype, origin)


def retyped(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """The same bits as another type of the same width, for a file that recorded the shape alone."""
    if dtype.itemsize != tensor.dtype.itemsize:
        raise Malformed(f"holds {tensor.dtype.itemsize}-byte values, which cannot be {dtype}; check --dtype")
    viewing = tensor.mapped(lambda values: values.view(dtype), dtype)
    viewing.origin = replace(tensor.origin, raw=False, typed=True, notes=())
    return viewing


def dtype_left(source: Source, count: int, other: Tensor | None) -> np.dtype:
    """The type that `count` values must have to fill the file, given what they are compared with."""
    width, rest = divmod(source.size, count) if count else (0, 1)
    claimed = rten.claimed_shape(source)
    if claimed and rten.size_for(claimed) == source.size and math.prod(claimed) == count:
        return rten.FLOAT32
    if rest:
        raise _indivisible(source, count)
    if other is not None and other.origin.typed and width == other.dtype.itemsize:
        return other.dtype.newbyteorder("<") if other.dtype.byteorder == ">" else other.dtype
    if width in (4, 8):
        return _float_or_integer(source, width, "" if other is None else kind_of(other.dtype))
    if other is not None and is_integral(other.dtype) and (width == 1 or (width == 2 and other.origin.typed)):
        return np.dtype(f"<{'i' if other.array().min() < 0 else 'u'}{width}")
    if choices := {1: "uint8, int8 or a float8", 2: "float16 or bfloat16"}.get(width):
        raise _refusal(source, f"{count:,} raw values of {8 * width} bits could be {choices}; say which with --dtype")
    raise _indivisible(source, count)


def _float_or_integer(source: Source, width: int, other_kind: str) -> np.dtype:
    floats = np.frombuffer(source.head, f"<f{width}")
    is_negative_integers = other_kind in ("b", "i", "u") and not np.isfinite(floats[floats != 0]).any()
    if rten.looks_integral(floats) or is_negative_integers:
        return np.dtype(f"<{'u' if other_kind == 'u' else 'i'}{width}")
    return floats.dtype


def _refusal(source: Source, cause: str) -> Malformed:
    return Malformed(_damage(source) or cause)


def _indivisible(source: Source, count: int) -> Malformed:
    return _refusal(
        source,
        f"no known format, and as raw values its {source.size:,} bytes do not divide into the {count:,} expected; "
        "it may be cut off, or need --dtype and --shape",
    )


def undescribed(source: Source) -> Malformed:
    return Malformed(
        _damage(source) or f"no known format; if its {source.size:,} bytes are raw values, give --dtype and --shape"
    )


def _damage(source: Source) -> str:
    """What the file seems to have been before something happened to it; empty if it seems nothing."""
    shape = rten.claimed_shape(source)
    if shape and len(shape) <= 8 and 0 not in shape and rten.size_for(shape) != source.size:
        return (
            f"starts like an rten tensor {bracketed(shape)}, which takes {rten.size_for(shape):,} bytes, but has "
            f"{source.size:,}; it is cut off or damaged (if it is raw, give --dtype and --shape)"
        )
    if source.head.startswith(b"\xff\xfe") and source.head[3::2].count(0) > len(source.head) // 4:
        return "binary data saved as UTF-16 text, as PowerShell's > does; it is ruined, so write the file directly"
    return ""
