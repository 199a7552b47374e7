"""safetensors, by the header's offsets: the library's own loader keeps a whole file resident."""

import json
from functools import lru_cache, partial
from typing import Any

import numpy as np

from compare_tensors.dtypes import parse_dtype
from compare_tensors.readers import limits
from compare_tensors.readers.source import (
    Malformed,
    Source,
    check_bytes,
    checked_shape,
    stored,
    tensor_set,
    unique_keys,
)
from compare_tensors.tensor import ArrayTensor, Origin, Tensor, TensorSet

_TYPES = {
    "C64": "complex64",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}
_SMALL, _HELD = 1 << 12, 1 << 25  # bytes: of a tensor on average, and of all
_AGAIN = "save or download it again"


def read(source: Source) -> TensorSet:
    length = int.from_bytes(source.head[:8], "little")
    if length > limits.HEADER_BYTES:
        limit = f"over the limit of {limits.HEADER_BYTES >> 20} MiB"
        raise Malformed(f"claims a safetensors header of {length:,} bytes, {limit}; {_AGAIN}")
    start = 8 + length
    if start > source.size:
        raise Malformed(f"cut off inside its safetensors header; {_AGAIN}")
    try:
        header = json.loads(source.read(8, length).decode(), object_pairs_hook=unique_keys)
        header.pop("__metadata__", None)
        spans = sorted((entry["data_offsets"][0], entry["data_offsets"][1]) for entry in header.values())
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Malformed(f"its safetensors header is damaged; {_AGAIN}") from None
    end = 0
    for first, last in spans:
        if not (type(first) is type(last) is int and end == first <= last):
            raise Malformed(f"its tensors overlap or leave gaps, so the header is damaged; {_AGAIN}")
        end = last
    if start + end < source.size:
        raise Malformed(f"{source.size - start - end:,} bytes follow its last tensor, so it is damaged; {_AGAIN}")
    # In a file that is cut off, the tensors before the cut are still good.
    origin = Origin("safetensors", source.path)
    # Opening the file again for each of many small tensors costs more than reading them all.
    body = source.read(start, end) if end < min(_SMALL * len(header), _HELD) else b""
    members = ((name, partial(_member, source, start, body, entry, origin)) for name, entry in header.items())
    return tensor_set(members, origin)


def _member(source: Source, start: int, body: bytes, entry: dict[str, Any], origin: Origin) -> Tensor:
    name = str(entry.get("dtype"))
    if name == "F4" or name.startswith("F6_"):
        raise Malformed("packed 4- and 6-bit floats are not read; widen them before saving, or --exclude them")
    first, last = entry["data_offsets"][:2]
    if 0 < last <= len(body):
        shape, dtype = checked_shape(entry.get("shape")), _dtype(name)
        check_bytes(last - first, shape, dtype)
        return ArrayTensor(np.ndarray(shape, dtype, body, first), origin)
    return stored(source, start + first, last - first, entry.get("shape"), _dtype(name), origin)


@lru_cache(64)
def _dtype(name: str) -> np.dtype:
    return parse_dtype(_TYPES.get(name, name))
