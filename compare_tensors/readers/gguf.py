"""GGUF. The table of tensors is read here, since the library's reader takes seconds over a vocabulary."""

import math
import struct
from functools import cache, partial
from typing import Any

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import Box, ComputedTensor, Origin, Shape, Tensor, TensorSet
from compare_tensors.readers import limits
from compare_tensors.readers.source import (
    SMALL_BYTES,
    Malformed,
    Source,
    check_count,
    check_rank,
    checked_shape,
    stored,
    tensor_set,
)

_PLAIN = {0: "f32", 1: "f16", 24: "i8", 25: "i16", 26: "i32", 27: "i64", 28: "f64", 30: "bf16"}
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_UINT32, _STRING, _ARRAY = 4, 8, 9
_length_at = struct.Struct("<Q").unpack_from
_DAMAGED = "its GGUF header is damaged or cut off; download it again"


class _Header:
    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def advance(self, count: int) -> None:
        self.position += count
        if self.position > self.source.size:
            raise Malformed(_DAMAGED)
        if self.position > limits.HEADER_BYTES:
            raise Malformed(f"its header is over the limit of {limits.HEADER_BYTES >> 20} MiB")

    def take(self, count: int) -> bytes:
        self.advance(count)
        return self.source.read(self.position - count, count)

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def string(self) -> bytes:
        return self.take(*self.numbers("<Q"))

    def skip(self, kind: int, count: int = 1, depth: int = 0) -> None:
        if kind in _VALUE_BYTES:
            self.advance(count * _VALUE_BYTES[kind])
        elif kind == _STRING:
            self._skip_strings(count)
        elif kind == _ARRAY and depth < limits.NESTING:
            for _ in range(count):
                inner_kind, inner_count = self.numbers("<IQ")
                self.skip(inner_kind, inner_count, depth + 1)
        else:
            raise Malformed(_DAMAGED)

    def _skip_strings(self, count: int) -> None:
        """A vocabulary has so many that they are stepped over a window at a time."""
        while count:
            window, used = self.source.read(self.position, SMALL_BYTES), 0
            last = len(window) - 8
            while count and used <= last:
                used += 8 + _length_at(window, used)[0]
                count -= 1
            self.advance(used or 8)  # with no room for a length, this fails


def read(source: Source) -> TensorSet:
    header = _Header(source)
    if header.take(4) != b"GGUF" or header.numbers("<I")[0] not in (2, 3):
        raise Malformed("not little-endian GGUF of version 2 or 3; download or convert it again")
    (tensor_count, key_count), alignment = header.numbers("<QQ"), 32
    check_count(max(tensor_count, key_count))
    for _ in range(key_count):
        key, (kind,) = header.string(), header.numbers("<I")
        if (key, kind) == (b"general.alignment", _UINT32):
            alignment = header.numbers("<I")[0] or 1
        else:
            header.skip(kind)
    table = []
    for _ in range(tensor_count):
        name, (rank,) = header.string().decode(errors="replace"), header.numbers("<I")
        check_rank(rank)
        *lengths, kind, offset = header.numbers(f"<{rank}QIQ")
        table.append((name, (checked_shape(lengths[::-1]), kind, offset)))
    start, origin = header.position + -header.position % alignment, Origin("GGUF", source.path)
    return tensor_set(table, origin, ordered=True, opening=partial(_member, source, start, origin))


def _member(source: Source, start: int, origin: Origin, entry: tuple[Shape, int, int]) -> Tensor:
    shape, kind, offset = entry
    if kind in _PLAIN:
        dtype = parse_dtype(_PLAIN[kind])
        return stored(source, start + offset, math.prod(shape) * dtype.itemsize, shape, dtype, origin)
    import gguf

    scheme = _scheme(kind)
    per_block, block_bytes = gguf.GGML_QUANT_SIZES[scheme]
    if not shape or shape[-1] % per_block:
        raise Malformed(_DAMAGED)
    layout = (*shape[:-1], shape[-1] // per_block, block_bytes)
    blocks = stored(source, start + offset, math.prod(layout), layout, np.dtype(np.uint8), origin)

    def compute(box: Box) -> np.ndarray:
        first, stop = box[-1].start // per_block, -(-box[-1].stop // per_block)
        packed = blocks.read((*box[:-1], slice(first, stop), slice(0, block_bytes)))
        values = np.empty(0, np.float32)
        if packed.size:
            with np.errstate(all="ignore"):
                values = gguf.dequantize(np.ascontiguousarray(packed).reshape(1, -1), scheme)
        rows = values.reshape(*packed.shape[:-2], (stop - first) * per_block)
        return rows[..., box[-1].start - first * per_block : box[-1].stop - first * per_block]

    noted = Origin(origin.format, origin.path, notes=(f"dequantised from {scheme.name}",))
    return ComputedTensor(shape, np.dtype(np.float32), compute, noted)


@cache
def _scheme(kind: int) -> Any:
    import gguf

    try:
        scheme = gguf.GGMLQuantizationType(kind)
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[scheme][1]), np.uint8), scheme)
    except (ValueError, KeyError, NotImplementedError):
        raise Malformed(f"the gguf package cannot decode GGML type {kind}; upgrade it, or --exclude this") from None
    return scheme
