"""One tensor in a JSON document: nested lists, a typed array, or an object with a shape and data."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Origin, Shape, Tensor
from compare_tensors.core.wording import bracketed, counted, shortened
from compare_tensors.readers.describe import cast_exactly
from compare_tensors.readers.json_array import Array, as_array, lengths_in
from compare_tensors.readers.rounding import evident_rounding
from compare_tensors.readers.source import Malformed, check_bytes

# rten and by hand; ndarray; onnxruntime-web; burn.
_SHAPE_KEYS = ("shape", "dim", "dims")
_DATA_KEYS = ("data", "cpuData", "bytes", "value", "values")
_DTYPE_KEYS = ("dtype", "datatype", "type")
_noting = lru_cache(64)(replace)  # the members of a set share a few origins


def is_record(value: object) -> bool:
    """Whether this object is one tensor rather than a set of them."""
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("ort_tensor"), dict):  # transformers.js
        return True
    shape, data = _key(value, _SHAPE_KEYS), _key(value, _DATA_KEYS)
    return bool(data and (shape or _key(value, _DTYPE_KEYS))) and not (isinstance(value[data], dict) and value[data])


def extras(record: dict[str, Any]) -> list[str]:
    """The keys under which a record holds other arrays, which might be tensors too, or its quantisation."""
    used = (_key(record, _SHAPE_KEYS), _key(record, _DATA_KEYS), "strides", "stride", "ort_tensor", "dtype")
    return [key for key, value in record.items() if key not in used and (_holds_arrays(value) or _scales(key, value))]


def _scales(key: str, value: object) -> bool:
    """Equal quantised data with another scale or zero point are other values."""
    if isinstance(value, dict):
        return any(map(_scales, value, value.values()))
    return isinstance(value, int | float) and key.lower().replace("_", "").endswith(("scale", "zeropoint"))


def _holds_arrays(value: object) -> bool:
    if isinstance(value, dict | list):
        return is_record(value) or any(map(_holds_arrays, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Array) and value.stop - value.start > 2 and not value.is_words


def _key(record: dict[str, Any], choices: tuple[str, ...]) -> str:
    return next(filter(record.__contains__, choices), "")


def from_record(record: dict[str, Any], origin: Origin) -> Tensor:
    if isinstance(record.get("ort_tensor"), dict):
        record = record["ort_tensor"]
    shape_key, data_key = _key(record, _SHAPE_KEYS), _key(record, _DATA_KEYS)
    if not data_key:
        raise Malformed("the tensor holds no data; if it was on a GPU, download it before saving")
    shape, dtype = lengths_in(record[shape_key]) if shape_key else None, _dtype(record)
    data = Array(b"[]", 0, 2) if record[data_key] == {} else record[data_key]
    if data_key == "bytes":
        return _from_bytes(data, shape, dtype, origin)
    if shape is not None and (strides := record.get("strides", record.get("stride"))) is not None:
        _check_row_major(shape, lengths_in(strides))
    tensor = from_values(data, shape, origin)
    if dtype is None:
        return tensor
    values, typed = tensor.array(), _noting(tensor.origin, typed=True)
    # Where JavaScript has no Float16Array, onnxruntime-web holds the bits in a Uint16Array.
    if shape_key == "dims" and "type" in record and dtype == np.float16 and _are_bits(values):
        note = "its whole numbers were read as float16 bit patterns, as a Uint16Array holds them"
        return ArrayTensor(values.astype(np.uint16).view(dtype), _noting(typed, notes=(note,)))
    return ArrayTensor(cast_exactly(values, dtype), typed)


def from_values(data: object, shape: Shape | None, origin: Origin, digits: int | None = None) -> Tensor:
    """`digits` are the significant ones of its floats, where the writer is known."""
    array = as_array(data)
    values, nulls = array.parse()
    if shape is None and array is not data:
        shape = ()
    if shape is not None:
        if values.size != math.prod(shape):
            raise Malformed(
                f"holds {counted(values.size, 'value')}, but its shape {bracketed(shape)} needs {math.prod(shape):,}"
            )
        if values.ndim > 1 and values.size and not _groups(values.shape, shape):
            raise Malformed(f"its data is nested as {bracketed(values.shape)}, but its shape says {bracketed(shape)}")
        values = values.reshape(shape)
    significant = decimals = None
    if values.dtype.kind == "f":
        significant, decimals = (digits, None) if digits else evident_rounding(array.text, array.start, array.stop)
    shaped = shape is not None or not array.keyed
    origin = _noting(origin, typed=False, shaped=shaped, nulls=nulls, significant=significant, decimals=decimals)
    return ArrayTensor(values, origin)


def _groups(nesting: Shape, shape: Shape) -> bool:
    """Whether the nesting is the shape with some neighbouring axes merged."""
    return set(accumulate(nesting, mul)) <= {1, *accumulate(shape, mul)}


def _check_row_major(shape: Shape, strides: Shape) -> None:
    steps = [stride for length, stride in zip(shape, strides, strict=False) if length > 1]
    if steps != sorted(steps, reverse=True):
        raise Malformed(f"its strides {bracketed(strides)} leave the order of its data unclear; make it contiguous")


def _dtype(record: dict[str, Any]) -> np.dtype | None:
    key = _key(record, _DTYPE_KEYS)
    name = record.get(key)
    if isinstance(name, dict) and "Bool" in name:
        return np.dtype(np.uint32 if name["Bool"] == "U32" else bool)
    if name is None:
        return None
    if isinstance(name, str):
        word = name.lower().removesuffix("array").removeprefix("big").removeprefix("tensor(").removesuffix(")")
        try:
            # "float" is 32 bits in C and 64 in Python, so it says nothing.
            return None if word in ("float", "int") else parse_dtype("float32" if word == "flex32" else word)
        except UsageError:
            if key == "type" and not any(character.isdigit() for character in word) and word != "string":
                return None  # a kind of object, such as "Tensor"
    raise Malformed(f"its type {shortened(str(name))} is not one that can be compared; convert it to float32 first")


def _are_bits(values: np.ndarray) -> bool:
    if values.dtype.kind != "i" or not values.any() or values.min() < 0 or values.max() > 0xFFFF:
        return False
    if np.median(values[values != 0]) <= 2048:
        return False  # as bits these would be denormal or nearly so
    with np.errstate(over="ignore"):
        if (values.astype(np.float16) != values).any() or values.max() >= 0x3000:
            return True
    raise Malformed("its float16 data could be values or bit patterns; convert it to a Float32Array before saving")


def _from_bytes(data: object, shape: Shape | None, dtype: np.dtype | None, origin: Origin) -> Tensor:
    if shape is None or dtype is None:
        raise Malformed("its bytes come with no shape or no dtype")
    octets = cast_exactly(as_array(data).parse().values, np.dtype(np.uint8)).ravel()
    check_bytes(octets.size, shape, dtype)
    return ArrayTensor((octets != 0 if dtype.kind == "b" else octets.view(dtype)).reshape(shape), origin)
