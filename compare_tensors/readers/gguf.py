"""GGUF. The table of tensors is read here, since the library's reader takes seconds over a vocabulary."""

import math
import os
import re
import struct
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.gather import Derived, Points, gather_flat
from compare_tensors.core.tensor import Box, ComputedTensor, Origin, Quantization, Shape, Tensor, TensorSet
from compare_tensors.core.wording import printable
from compare_tensors.readers import limits
from compare_tensors.readers.source import (
    SMALL_BYTES,
    LaterShard,
    Malformed,
    MissingShard,
    Opener,
    Sharded,
    Source,
    blaming,
    check_count,
    check_rank,
    checked_shape,
    stored,
    tensor_set,
)

_PLAIN = {0: "f32", 1: "f16", 24: "i8", 25: "i16", 26: "i32", 27: "i64", 28: "f64", 30: "bf16"}
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_NUMBERS = {0: "<B", 1: "<b", 2: "<H", 3: "<h", 4: "<I", 5: "<i", 6: "<f", 10: "<Q", 11: "<q", 12: "<d"}
_BLOCKS_AT_ONCE = 2048
_STRING, _ARRAY = 8, 9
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

    def setting(self, kind: int, is_text_wanted: bool) -> float | str | None:
        """A number, or the length of an array."""
        if kind in _NUMBERS:
            return self.numbers(_NUMBERS[kind])[0]
        if kind == _STRING and is_text_wanted:
            return self.string().decode(errors="replace")
        if kind != _ARRAY:
            self.skip(kind)
            return None
        inner_kind, count = self.numbers("<IQ")
        self.skip(inner_kind, count, depth=1)
        return count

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


class _File(NamedTuple):
    members: list[tuple[str, Opener]]
    number: int  # among the shards of a split model, from 0
    shards: int
    total: int  # tensors in all the shards
    is_weighted: bool
    settings: dict[str, Any]


def settings(path: str) -> dict[str, Any]:
    """The architecture, the numbers in the header, and the lengths of its arrays."""
    with blaming(path):
        return _parse(Source(path)).settings


def read(source: Source) -> TensorSet:
    file, origin = _parse(source), Origin("GGUF", source.path)
    if file.shards <= 1:
        return tensor_set(file.members, origin, ordered=True)
    if file.number:
        note = f"{source.path}: only shard {file.number + 1} of {file.shards} was read; the first stands for them all"
        tensors = tensor_set(file.members, replace(origin, notes=(note,)), ordered=True)
        return LaterShard(tensors, _shard_path(source.path, 0, file.shards))
    paths = [_shard_path(source.path, number, file.shards) for number in range(1, file.shards)]
    members = list(file.members)
    for number, path in enumerate(paths, 1):
        if not os.path.exists(path):
            raise MissingShard(printable(f"{source.path}: its shard {path} is missing; put it beside the first"))
        with blaming(path):
            shard = _parse(Source(path), file.is_weighted)
            if (shard.number, shard.shards) != (number, file.shards):
                raise Malformed(f"not shard {number + 1} of {file.shards}, whatever its name; download it again")
        members += shard.members
        check_count(len(members))
    if file.total not in (0, len(members)):
        raise Malformed(f"its shards hold {len(members):,} tensors, not its {file.total:,}; download them all again")
    return Sharded(tensor_set(members, origin, ordered=True), paths)


def _shard_path(path: str, number: int, shards: int) -> str:
    """Beside `path`, which is another of the shards, and named as llama.cpp names them."""
    folder, name = os.path.split(path)
    stem, suffix = os.path.splitext(name)
    model = re.sub(r"-\d+-of-\d+$", "", stem)
    return os.path.join(folder, f"{model}-{number + 1:05}-of-{shards:05}{suffix}")


def _parse(source: Source, is_weighted: bool = False) -> _File:
    """Only the first shard says whether an importance matrix was used."""
    header = _Header(source)
    if header.take(4) != b"GGUF" or header.numbers("<I")[0] not in (2, 3):
        raise Malformed("not little-endian GGUF of version 2 or 3; download or convert it again")
    tensor_count, key_count = header.numbers("<QQ")
    check_count(max(tensor_count, key_count))
    facts = {"general.alignment": 32, "split.no": 0, "split.count": 1, "split.tensors.count": 0}
    found: dict[str, Any] = {}
    for _ in range(key_count):
        key, (kind,) = header.string().decode(errors="replace"), header.numbers("<I")
        is_weighted |= key.startswith("quantize.imatrix.")
        value = header.setting(kind, key == "general.architecture")
        if kind != _ARRAY or key == "tokenizer.ggml.tokens":  # other arrays hold a setting for each layer
            found[key] = value
        if key in facts and kind != _ARRAY and isinstance(value, int):
            if value < 0:
                raise Malformed(_DAMAGED)
            facts[key] = value
    table = []
    for _ in range(tensor_count):
        name, (rank,) = header.string().decode(errors="replace"), header.numbers("<I")
        check_rank(rank)
        *lengths, kind, offset = header.numbers(f"<{rank}QIQ")
        table.append((name, (checked_shape(lengths[::-1]), kind, offset)))
    alignment, number, shards, total = facts.values()
    check_count(shards)
    start, origin = (
        header.position + -header.position % (alignment or 1),
        Origin("GGUF", source.path, holds_weights=True),
    )
    members: list[tuple[str, Opener]] = [
        (name, partial(_named, source, start, origin, is_weighted, name, entry)) for name, entry in table
    ]
    return _File(members, number, shards, total, is_weighted, found)


def _named(
    source: Source, start: int, origin: Origin, is_weighted: bool, name: str, entry: tuple[Shape, int, int]
) -> Tensor:
    with blaming(source.path, name):  # the shard that holds it, rather than the first
        return _member(source, start, origin, is_weighted, entry)


def _member(source: Source, start: int, origin: Origin, is_weighted: bool, entry: tuple[Shape, int, int]) -> Tensor:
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

    def at(points: Points) -> np.ndarray:
        *rows, columns = np.broadcast_arrays(*points)
        places = np.ravel_multi_index((*rows, columns // per_block), layout[:-1]).ravel()
        within, values = columns.ravel() % per_block, np.empty(places.size, np.float32)
        for start in range(0, places.size, _BLOCKS_AT_ONCE):
            batch = slice(start, start + _BLOCKS_AT_ONCE)
            wanted, which = np.unique(places[batch], return_inverse=True)
            packed = gather_flat(blocks, wanted[:, None] * block_bytes + np.arange(block_bytes))
            with np.errstate(all="ignore"):
                values[batch] = gguf.dequantize(packed.reshape(1, -1), scheme)[0, which * per_block + within[batch]]
        return values.reshape(columns.shape)

    quantization = Quantization(scheme.name, per_block, is_weighted)
    noted = replace(origin, quantization=quantization, notes=(f"dequantised from {scheme.name}",))
    return Derived(ComputedTensor(shape, np.dtype(np.float32), compute, noted), shape, compute, at)


@cache
def _scheme(kind: int) -> Any:
    import gguf

    try:
        scheme = gguf.GGMLQuantizationType(kind)
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[scheme][1]), np.uint8), scheme)
    except (ValueError, KeyError, NotImplementedError):
        raise Malformed(f"the gguf package cannot decode GGML type {kind}; upgrade it, or --exclude this") from None
    return scheme
