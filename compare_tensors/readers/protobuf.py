"""Protobuf's wire format, as far as finding where a message's fields lie, without reading the large ones."""

from collections.abc import Iterator

from compare_tensors.readers.source import Malformed, Source

VARINT, BYTES = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_WINDOW_BYTES, _LONGEST_KEY = 1 << 10, 20
_DAMAGED = "not a whole ONNX file; it may be cut off, so save or copy it again"

Field = tuple[int, int, int]  # its tag; its integer, or its length in bytes; where those bytes start


def tag(number: int, wire: int) -> int:
    return number << 3 | wire


def fields(source: Source, start: int, stop: int) -> Iterator[Field]:
    while start < stop:
        window, used = source.read(start, _WINDOW_BYTES), 0
        room = min(stop - start, _WINDOW_BYTES - _LONGEST_KEY)
        while used < room:
            try:
                key, value = window[used], window[used + 1]
            except IndexError:
                raise Malformed(_DAMAGED) from None
            if key | value < 128 and key & 5 == 0:  # the usual case: a byte each
                used += 2
            elif key & 135 == BYTES and used + 2 < len(window) and window[used + 2] < 128 <= value:  # a small message
                value, used = value & 127 | window[used + 2] << 7, used + 3
            else:
                key, used = _varint(window, used)
                if key & 7 not in (VARINT, BYTES, *_FIXED_BYTES):
                    raise Malformed(_DAMAGED)
                value, used = (_FIXED_BYTES[key & 7], used) if key & 1 else _varint(window, used)
            place = start + used
            if key & 7 != VARINT:
                used += value
            if key < 8 or start + used > stop:
                raise Malformed(_DAMAGED)
            yield key, value, place
        start += used


def packed_integers(data: bytes) -> Iterator[int]:
    used = 0
    while used < len(data):
        value, used = _varint(data, used)
        yield value


def varint_of(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The integer at `start`, and where it ends."""
    value = shift = 0
    for byte in data[start : start + 10]:
        value |= (byte & 127) << shift
        if byte < 128:
            return value, start + shift // 7 + 1
        shift += 7
    raise Malformed(_DAMAGED)
