"""Parsing a .onnx file without its large weights, which become external data that lies in that same file.

onnx.load would hold each weight twice, and copy it again at every use. Only the outline of the protobuf wire format is
read here, to find the weights; protobuf parses the rest.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError, Message

LARGE = 1 << 18  # bytes
FIXED_LENGTHS = {1: 8, 5: 4}  # bytes, by wire type
VARINT, DELIMITED = 0, 2  # wire types


def parsed(path: Path) -> onnx.ModelProto:
    """Raises OSError or DecodeError."""
    if not path.is_file() or not path.name.isprintable():  # a pipe, or a name that a model cannot hold
        return onnx.ModelProto.FromString(path.read_bytes())
    model = onnx.ModelProto()
    with path.open("rb") as file:
        for graph_end in _merge_but(file, os.fstat(file.fileno()).st_size, model, onnx.ModelProto.GRAPH_FIELD_NUMBER):
            for weight_end in _merge_but(file, graph_end, model.graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
                weight, place = model.graph.initializer.add(), {}
                for data_end in _merge_but(file, weight_end, weight, onnx.TensorProto.RAW_DATA_FIELD_NUMBER):
                    place = {"location": path.name, "offset": file.tell(), "length": data_end - file.tell()}
                if place and weight.data_location != onnx.TensorProto.EXTERNAL:
                    weight.data_location = onnx.TensorProto.EXTERNAL
                    del weight.external_data[:]
                    for key, value in place.items():
                        weight.external_data.add(key=key, value=str(value))
    return model


def _merge_but(file: BinaryIO, end: int, message: Message, field: int) -> Iterator[int]:
    """Parses up to `end` into `message`, but for large values of one field: stops at each, and yields where it ends."""
    unparsed = start = file.tell()
    while end - start >= LARGE:
        number, kind = divmod(_varint(file), 8)
        length = _varint(file) if kind in (VARINT, DELIMITED) else FIXED_LENGTHS.get(kind, end)
        body = file.tell()
        stop = body if kind == VARINT else body + length
        if stop > end or not number:
            raise DecodeError("a field is damaged")
        if (number, kind) == (field, DELIMITED) and length >= LARGE:
            _merge(file, unparsed, start, message)
            file.seek(body)
            yield stop
            unparsed = stop
        start = file.seek(stop)
    _merge(file, unparsed, end, message)


def _merge(file: BinaryIO, start: int, stop: int, message: Message) -> None:
    file.seek(start)
    message.MergeFromString(file.read(stop - start))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1), "little")
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise DecodeError("a number is too long")
