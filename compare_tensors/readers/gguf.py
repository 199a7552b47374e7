"""GGUF. The table of tensors is read here, since the library's reader takes seconds over a vocabulary."""

import math
import struct
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np

from compare_tensors.dtypes import parse_dtype
from compare_tensors.readers import limits
from compare_tensors.readers.source import (
    Malformed,
    Source,
    blaming,
    check_count,
    checked_shape,
    library,
    stored,
    tensor_set,
)
from compare_tensors.tensor import Box, ComputedTensor, Origin, Shape, Tensor, TensorSet

_PLAIN = {0: "f32", 1: "f16", 24: "i8", 25: "i16", 26: "i32", 27: "i64", 28: "f64", 30: "bf16"}
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_UINT32, _STRING, _ARRAY = 4, 8, 9
_DAMAGED = "its GGUF header is damaged or cut off; download it again"


class _Header:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size, self.position = file, size, 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > self.size:
            raise Malformed(_DAMAGED)
        if self.position > limits.HEADER_BYTES:
            raise Malformed(f"its header is over the limit of {limits.HEADER_BYTES >> 20} MiB")
        return self.file.read(count)

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def string(self) -> bytes:
        return self.take(self.number(8))

    def skip(self, kind: int, count: int = 1, depth: int = 0) -> None:
        if kind in _VALUE_BYTES:
            self.take(count * _VALUE_BYTES[kind])
            return
        if kind not in (_STRING, _ARRAY) or depth > limits.NESTING or 8 * count > min(self.size, limits.HEADER_BYTES):
            raise Malformed(_DAMAGED)
        for _ in range(count):
            self.string() if kind == _STRING else self.skip(self.number(4), self.number(8), depth + 1)


def read(source: Source) -> TensorSet:
    with open(source.path, "rb") as file:
        header = _Header(file, source.size)
        if header.take(4) != b"GGUF" or header.number(4) not in (2, 3):
            raise Malformed("not little-endian GGUF of version 2 or 3; download or convert it again")
        tensor_count, key_count, alignment = header.number(8), header.number(8), 32
        check_count(max(tensor_count, key_count))
        for _ in range(key_count):
            key, kind = header.string(), header.number(4)
            if (key, kind) == (b"general.alignment", _UINT32):
                alignment = header.number(4) or 1
            else:
                header.skip(kind)
        table = []
        for _ in range(tensor_count):
            name, rank = header.string().decode(errors="replace"), header.number(4)
            lengths = struct.unpack(f"<{rank}Q", header.take(8 * rank)) if rank <= limits.RANK else None
            table.append((name, checked_shape(lengths)[::-1], header.number(4), header.number(8)))
    start, origin = header.position + -header.position % alignment, Origin("GGUF", source.path)
    members = ((name, partial(_member, source, start + at, shape, kind, origin)) for name, shape, kind, at in table)
    return tensor_set(members, origin, ordered=True)


def _member(source: Source, offset: int, shape: Shape, kind: int, origin: Origin) -> Tensor:
    if kind in _PLAIN:
        dtype = parse_dtype(_PLAIN[kind])
        return stored(source, offset, math.prod(shape) * dtype.itemsize, shape, dtype, origin)
    import gguf

    if kind not in gguf.GGML_QUANT_SIZES:
        raise Malformed(f"GGML type {kind} is unknown to the gguf package; upgrade it")
    scheme = gguf.GGMLQuantizationType(kind)
    per_block, block_bytes = gguf.GGML_QUANT_SIZES[scheme]
    if not shape or shape[-1] % per_block:
        raise Malformed(_DAMAGED)
    layout = (*shape[:-1], shape[-1] // per_block, block_bytes)
    blocks = stored(source, offset, math.prod(layout), layout, np.dtype(np.uint8), origin)

    def compute(box: Box) -> np.ndarray:
        first, stop = box[-1].start // per_block, -(-box[-1].stop // per_block)
        packed = blocks.read((*box[:-1], slice(first, stop), slice(0, block_bytes)))
        values = np.empty(0, np.float32)
        if packed.size:
            with blaming(source.path), library(f"{scheme.name} tensor"), np.errstate(all="ignore"):
                values = gguf.dequantize(np.ascontiguousarray(packed).reshape(1, -1), scheme)
        rows = values.reshape(*packed.shape[:-2], (stop - first) * per_block)
        return rows[..., box[-1].start - first * per_block : box[-1].stop - first * per_block]

    tensor = ComputedTensor(
        shape, np.dtype(np.float32), compute, replace(origin, notes=(f"dequantised from {scheme.name}",))
    )
    tensor.read(tuple(slice(0, min(length, 1)) for length in shape))  # a scheme that gguf cannot decode fails now
    return tensor
