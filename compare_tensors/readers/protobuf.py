"""Protobuf's wire format, as far as finding where a message's fields lie, without reading the large ones."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from compare_tensors.readers.source import Malformed

VARINT, BYTES = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_DAMAGED = "not a whole ONNX file; it may be cut off, so save or copy it again"


class Field(NamedTuple):
    number: int
    wire: int
    value: int  # the integer, or the length in bytes
    start: int  # of those bytes


def fields(file: BinaryIO, start: int, stop: int) -> Iterator[Field]:
    while start < stop:
        file.seek(start)
        window = file.read(20)
        tag, used = varint(window, 0)
        wire = tag & 7
        if wire not in (VARINT, BYTES, *_FIXED_BYTES) or tag < 8:
            raise Malformed(_DAMAGED)
        value, used = (_FIXED_BYTES[wire], used) if wire in _FIXED_BYTES else varint(window, used)
        field = Field(tag >> 3, wire, value, start + used)
        start += used + (0 if wire == VARINT else value)
        if start > stop:
            raise Malformed(_DAMAGED)
        yield field


def content(file: BinaryIO, field: Field) -> bytes:
    file.seek(field.start)
    return file.read(field.value if field.wire == BYTES else 0)


def varint(data: bytes, start: int) -> tuple[int, int]:
    """The integer at `start`, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise Malformed(_DAMAGED)
