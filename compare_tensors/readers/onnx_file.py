"""An ONNX TensorProto, or a model's initializers. Raw and external data are read in place; onnx decodes the rest."""

import math
from itertools import islice
from typing import BinaryIO

import numpy as np

from compare_tensors.dtypes import parse_dtype
from compare_tensors.readers.protobuf import BYTES, VARINT, Field, content, fields, varint
from compare_tensors.readers.source import (
    Found,
    Malformed,
    Source,
    beside,
    blaming,
    checked_shape,
    library,
    stored,
    tensor_set,
)
from compare_tensors.tensor import ArrayTensor, Origin, Shape, Tensor

# Field numbers and element types, from onnx.proto.
_DIMS, _DATA_TYPE, _NAME, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 1, 2, 8, 9, 13, 14
_TYPED_LISTS, _TENSOR_FIELDS = {4, 5, 6, 7, 10, 11}, {*range(1, 15), 16}
_IR_VERSION, _GRAPH, _INITIALIZER = 1, 7, 5
_STRINGS = 8
_WHOLE_BYTES = {
    1: "f32",
    2: "u8",
    3: "i8",
    4: "u16",
    5: "i16",
    6: "i32",
    7: "i64",
    9: "bool",
    10: "f16",
    11: "f64",
    12: "u32",
    13: "u64",
    14: "complex64",
    15: "complex128",
    16: "bf16",
    17: "float8_e4m3fn",
    19: "float8_e5m2",
}
_FIELDS_SEEN = 256  # a longer message has a field for each value, and is left to onnx


def recognises(source: Source) -> bool:
    try:
        return source.suffix != ".raw" and (_is_model(found := _outline(source)) or _is_tensor(found))
    except Malformed:
        return False


def is_model(source: Source) -> bool:
    """A damaged file counts if it is named as one."""
    return _is_model(_outline(source)) if recognises(source) else source.suffix == ".onnx"


def _outline(source: Source) -> list[Field]:
    with open(source.path, "rb") as file:
        return list(islice(fields(file, 0, source.size), _FIELDS_SEEN))


def _is_model(found: list[Field]) -> bool:
    kinds = {(field.number, field.wire) for field in found}
    return {(_IR_VERSION, VARINT), (_GRAPH, BYTES)} <= kinds and (_DATA_TYPE, VARINT) not in kinds


def _is_tensor(found: list[Field]) -> bool:
    """Strict, since any bytes may pass for a message: one element type, and either values or none needed."""
    types = [field.value for field in found if (field.number, field.wire) == (_DATA_TYPE, VARINT)]
    numbers = [field.number for field in found]
    empty = any(field[:3] == (_DIMS, VARINT, 0) for field in found)
    filled = empty or not {_RAW_DATA, _EXTERNAL_DATA, *_TYPED_LISTS}.isdisjoint(numbers)
    return len(types) == 1 and 0 < types[0] < 64 and set(numbers) <= _TENSOR_FIELDS and filled


def read(source: Source) -> Found:
    found = _outline(source)
    with open(source.path, "rb") as file:
        if _is_model(found):
            graph = next(field for field in found if (field.number, field.wire) == (_GRAPH, BYTES))
            origin = Origin("ONNX initializers", source.path)
            inside = fields(file, graph.start, graph.start + graph.value)
            spans = [(f.start, f.start + f.value) for f in inside if (f.number, f.wire) == (_INITIALIZER, BYTES)]
            protos = [Proto(source, file, *span, origin) for span in spans]
            if not protos:
                raise Malformed("an ONNX model with no initializers; `compare-tensors dump` saves what it computes")
            return tensor_set(((proto.stored_name, proto) for proto in protos), origin, ordered=True)
        if not _is_tensor(found):
            raise Malformed("neither an ONNX tensor nor a model; for a sequence, map or optional, save each tensor")
        return Proto(source, file, 0, source.size, Origin("ONNX tensor", source.path))


class Proto:
    """Where a TensorProto's parts lie. Calling it opens the tensor."""

    def __init__(self, source: Source, file: BinaryIO, start: int, stop: int, origin: Origin) -> None:
        self.source, self.start, self.stop, self.origin = source, start, stop, origin
        found = list(islice(fields(file, start, stop), _FIELDS_SEEN))
        self.last = {field.number: field for field in found}
        self.lengths = [n for field in found if field.number == _DIMS for n in _integers(file, field)]
        self.stored_name = content(file, self.last[_NAME]).decode(errors="replace") if _NAME in self.last else ""
        self.external = dict(_entry(file, field) for field in found if field[:2] == (_EXTERNAL_DATA, BYTES))

    def __call__(self) -> Tensor:
        shape = checked_shape(self.lengths)
        code = self.last[_DATA_TYPE].value if _DATA_TYPE in self.last else 0
        if code == _STRINGS:
            raise Malformed("holds strings, not numbers")
        external = _DATA_LOCATION in self.last and self.last[_DATA_LOCATION].value == 1
        if code not in _WHOLE_BYTES or not (external or _RAW_DATA in self.last):
            return self._decoded(shape, external)
        dtype = parse_dtype(_WHOLE_BYTES[code])
        if external:
            return self._outside(shape, dtype)
        data = self.last[_RAW_DATA]
        return stored(self.source, data.start, data.value, shape, dtype, self.origin)

    def _outside(self, shape: Shape, dtype: np.dtype) -> Tensor:
        path = beside(self.source.path, self.external.get("location"))
        words = self.external.get("offset", "0"), self.external.get("length", str(math.prod(shape) * dtype.itemsize))
        if not all(word.isdecimal() and len(word) < 20 for word in words):
            raise Malformed("the place of its external data is damaged; export it again")
        with blaming(path):
            return stored(Source(path), int(words[0]), int(words[1]), shape, dtype, self.origin)

    def _decoded(self, shape: Shape, external: bool) -> Tensor:
        import onnx

        with library("ONNX tensor"):
            proto = onnx.TensorProto.FromString(self.source.read(self.start, self.stop - self.start))
            if external:
                length = int(self.external.get("length", math.prod(shape)))
                proto.raw_data = self._outside((length,), np.dtype(np.uint8)).array().tobytes()
                proto.data_location = onnx.TensorProto.DEFAULT
            if math.prod(shape) > 4 * proto.ByteSize():
                raise Malformed("holds fewer values than its shape needs; it may be cut off, so save it again")
            return ArrayTensor(onnx.numpy_helper.to_array(proto), self.origin)


def _integers(file: BinaryIO, field: Field) -> list[int]:
    if field.wire == VARINT:
        return [field.value]
    packed, position, integers = content(file, field)[:1024], 0, []
    while position < len(packed):
        integer, position = varint(packed, position)
        integers.append(integer)
    return integers


def _entry(file: BinaryIO, field: Field) -> tuple[str, str]:
    parts = list(islice(fields(file, field.start, field.start + field.value), 2))
    texts = {part.number: content(file, part).decode(errors="replace") for part in parts}
    return texts.get(1, ""), texts.get(2, "")
