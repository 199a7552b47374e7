"""An ONNX TensorProto, or a model's initializers. Plain values are read in place; onnx decodes the rest."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import NoReturn

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import ArrayTensor, Origin, Shape, Tensor
from compare_tensors.readers import limits
from compare_tensors.readers.protobuf import BYTES, VARINT, Field, fields, packed_integers, tag, varint_of
from compare_tensors.readers.source import (
    Found,
    Malformed,
    Opener,
    Source,
    beside,
    blaming,
    check_count,
    checked_shape,
    library,
    stored,
    tensor_set,
)

# Fields and element types, from onnx.proto.
_IR_VERSION, _GRAPH = tag(1, VARINT), tag(7, BYTES)
_INITIALIZER, _SPARSE_INITIALIZER, _SPARSE_VALUES = tag(5, BYTES), tag(15, BYTES), tag(1, BYTES)
_DIM, _PACKED_DIMS, _DATA_TYPE, _NAME = tag(1, VARINT), tag(1, BYTES), tag(2, VARINT), tag(8, BYTES)
_RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = tag(9, BYTES), tag(13, BYTES), tag(14, VARINT)
_KEY, _VALUE = tag(1, BYTES), tag(2, BYTES)
_VALUE_NUMBERS, _TENSOR_NUMBERS = {4, 5, 6, 7, 9, 10, 11, 13}, {*range(1, 15), 16}
_STRINGS = 8
_WHOLE_BYTES = {1: "f32", 2: "u8", 3: "i8", 4: "u16", 5: "i16", 6: "i32", 7: "i64", 9: "bool", 10: "f16", 11: "f64"}
_WHOLE_BYTES |= {12: "u32", 13: "u64", 14: "complex64", 15: "complex128", 16: "bf16", 17: "f8_e4m3", 19: "f8_e5m2"}
# float_data and double_data, packed, are the same bytes as raw_data.
_PLAIN_LISTS = {1: tag(4, BYTES), 14: tag(4, BYTES), 11: tag(10, BYTES), 15: tag(10, BYTES)}
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}
# Dims, the element type, and the length of a short name.
_PLAIN_START = re.compile(rb"((?:\x08[\x80-\xff]{0,4}[\0-\x7f]){0,8}\x10[\0-\x7f])\x42([\0-\x7f])")
_PLAIN_HEAD_BYTES = 256
_FIELDS_SEEN = 256  # a longer message has a field for each value, and is left to onnx


def recognises(source: Source) -> bool:
    try:
        return (_is_model(found := _outline(source)) or _is_tensor(found)) and source.suffix != ".raw"
    except Malformed:
        return False


def is_model(source: Source) -> bool:
    """A damaged file counts if it is named as one."""
    return _is_model(_outline(source)) if recognises(source) else source.suffix == ".onnx"


@lru_cache(1)  # recognising a file and reading it both start here
def _outline(source: Source) -> list[Field]:
    return list(islice(fields(source, 0, source.size), _FIELDS_SEEN))


def _is_model(found: list[Field]) -> bool:
    keys = {key for key, _, _ in found}
    return _GRAPH in keys and _IR_VERSION in keys and _DATA_TYPE not in keys


def _is_tensor(found: list[Field]) -> bool:
    """Strict, since any bytes may pass for a message: one element type, and either values or none needed."""
    types = [value for key, value, _ in found if key == _DATA_TYPE]
    numbers = {key >> 3 for key, _, _ in found}
    filled = numbers & _VALUE_NUMBERS or any(field[:2] == (_DIM, 0) for field in found)
    return len(types) == 1 and 0 < types[0] < 64 and numbers <= _TENSOR_NUMBERS and bool(filled)


def read(source: Source) -> Found:
    found = _outline(source)
    if _is_model(found):
        origin = Origin("ONNX initializers", source.path)
        if members := list(_initializers(source, found, origin)):
            return tensor_set(members, origin, ordered=True)
        raise Malformed("an ONNX model with no initializers; `compare-tensors dump` saves what it computes")
    if not _is_tensor(found):
        raise Malformed("neither an ONNX tensor nor a model; for a sequence, map or optional, save each tensor")
    return Proto(source, 0, source.size, Origin("ONNX tensor", source.path), found)


def _initializers(source: Source, model: list[Field], origin: Origin) -> Iterator[tuple[str, Opener]]:
    graphs = (fields(source, start, start + length) for key, length, start in model if key == _GRAPH)
    inside = (field for graph in graphs for field in graph if field[0] in (_INITIALIZER, _SPARSE_INITIALIZER))
    found = list(islice(inside, limits.TENSORS + 1))
    check_count(len(found))
    for key, length, start in found:
        if key == _INITIALIZER and (plain := _plain(source, start, length, origin)):
            yield plain
            continue
        if key == _SPARSE_INITIALIZER:
            length, start = _parts(source, start, length).get(_SPARSE_VALUES, (0, 0))
        proto = Proto(source, start, length, origin, islice(fields(source, start, start + length), _FIELDS_SEEN))
        yield proto.stored_name, proto if key == _INITIALIZER else _refuse_sparse


def _plain(source: Source, start: int, length: int, origin: Origin) -> tuple[str, Opener] | None:
    """The name and opener of an initializer that is laid out as exporters write it, for a third of the work."""
    head = source.read(start, min(length, _PLAIN_HEAD_BYTES))
    if not (found := _PLAIN_START.match(head)):
        return None
    stop = found.end() + found[2][0]
    if (layout := _plain_layout(found[1])) is None or not head.startswith(layout[2], stop):
        return None
    shape, dtype, mark, size = layout
    if stop + len(mark) + size != length:
        return None
    opener = partial(stored, source, start + length - size, size, shape, dtype, origin)
    return head[found.end() : stop].decode(errors="replace"), opener


@lru_cache(256)
def _plain_layout(start: bytes) -> tuple[Shape, np.dtype, bytes, int] | None:
    """From the fields before the name: the shape, the dtype, the bytes that must open the values, and their size."""
    *lengths, code = list(packed_integers(start))[1::2]
    if code not in _WHOLE_BYTES or 0 in lengths:
        return None
    dtype = parse_dtype(_WHOLE_BYTES[code])
    size = math.prod(lengths) * dtype.itemsize
    return tuple(lengths), dtype, bytes([_RAW_DATA]) + varint_of(size), size


def _refuse_sparse() -> NoReturn:
    raise Malformed("a sparse initializer, which is not read; make it dense, or --exclude it")


def _parts(source: Source, start: int, length: int) -> dict[int, tuple[int, int]]:
    """The length and start of each field of a message that has only a few."""
    found = islice(fields(source, start, start + length), 8)
    return {key: (size, place) for key, size, place in found}


def _text(source: Source, length: int, start: int) -> str:
    return source.read(start, length).decode(errors="replace")


class Proto:
    """Where a TensorProto's parts lie. Calling it opens the tensor."""

    def __init__(self, source: Source, start: int, length: int, origin: Origin, found: Iterable[Field]) -> None:
        self.source, self.start, self.length, self.origin = source, start, length, origin
        self.stored_name, self.code, self.is_external = "", 0, False
        self.lengths: list[int] = []
        self.others: list[Field] = []
        for field in found:
            key, value, place = field
            if key == _DIM:
                self.lengths.append(value)
            elif key == _DATA_TYPE:
                self.code = value
            elif key == _NAME:
                self.stored_name = _text(source, value, place)
            elif key == _PACKED_DIMS:
                self.lengths += packed_integers(source.read(place, min(value, 1024)))
            elif key == _DATA_LOCATION:
                self.is_external = value == 1
            else:
                self.others.append(field)

    def __call__(self) -> Tensor:
        shape = checked_shape(self.lengths)
        if self.code == _STRINGS:
            raise Malformed("holds strings, not numbers")
        if self.code not in _WHOLE_BYTES:
            return self._decoded(shape)
        dtype = parse_dtype(_WHOLE_BYTES[self.code])
        if self.is_external:
            return self._outside(shape, dtype)
        data = [field for field in self.others if field[0] in (_RAW_DATA, _PLAIN_LISTS.get(self.code))]
        if len(data) != 1 or (data[0][0] != _RAW_DATA and data[0][1] != math.prod(shape) * dtype.itemsize):
            return self._decoded(shape)
        _, length, start = data[0]
        return stored(self.source, start, length, shape, dtype, self.origin)

    def _outside(self, shape: Shape, dtype: np.dtype) -> Tensor:
        entries = (_parts(self.source, start, length) for key, length, start in self.others if key == _EXTERNAL_DATA)
        facts = {
            _text(self.source, *entry.get(_KEY, (0, 0))): _text(self.source, *entry.get(_VALUE, (0, 0)))
            for entry in entries
        }
        path = beside(self.source.path, facts.get("location"))
        words = facts.get("offset", "0"), facts.get("length", str(math.prod(shape) * dtype.itemsize))
        if not all(word.isdecimal() and len(word) < 20 for word in words):
            raise Malformed("the place of its external data is damaged; export it again")
        with blaming(path):
            return stored(Source(path), int(words[0]), int(words[1]), shape, dtype, self.origin)

    def _decoded(self, shape: Shape) -> Tensor:
        import onnx

        with library("ONNX tensor"):
            proto = onnx.TensorProto.FromString(self.source.read(self.start, self.length))
            if self.is_external:
                length = math.ceil(math.prod(shape) * _PACKED_BITS.get(self.code, 8) / 8)
                proto.raw_data = self._outside((length,), np.dtype(np.uint8)).array().tobytes()
                proto.data_location = onnx.TensorProto.DEFAULT
            elif math.prod(shape) > 4 * self.length:
                raise Malformed("holds fewer values than its shape needs; it may be cut off, so save it again")
            return ArrayTensor(onnx.numpy_helper.to_array(proto), self.origin)
