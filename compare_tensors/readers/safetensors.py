"""safetensors, by the header's offsets: the library's own loader keeps a whole file resident."""

from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np
import orjson

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import Origin, Shape, Tensor, TensorSet
from compare_tensors.readers import limits
from compare_tensors.readers.source import Malformed, Source, check_count, checked_shape, stored, tensor_set

_TYPES = {
    "C64": "complex64",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}
_AGAIN = "save or download it again"
_DAMAGED = f"its safetensors header is damaged; {_AGAIN}"


def read(source: Source) -> TensorSet:
    length = int.from_bytes(source.head[:8], "little")
    if length > limits.HEADER_BYTES:
        limit = f"over the limit of {limits.HEADER_BYTES >> 20} MiB"
        raise Malformed(f"claims a safetensors header of {length:,} bytes, {limit}; {_AGAIN}")
    start = 8 + length
    if start > source.size:
        raise Malformed(f"cut off inside its safetensors header; {_AGAIN}")
    text = source.read(8, length)
    if length > limits.TENSORS:  # counted before any is built: a tensor is an object with two lists
        check_count(max(text.count(b"[") // 2, text.count(b"{") - 2))
    try:
        header = orjson.loads(text)
        header.pop("__metadata__", None)
        # A name that is there twice loses one of its tensors, and so leaves a gap.
        end = 0
        for first, last in sorted(map(itemgetter("data_offsets"), header.values())):
            if not (type(first) is type(last) is int and end == first <= last):
                raise Malformed(f"its tensors overlap or leave gaps, so the header is damaged; {_AGAIN}")
            end = last
    except (ValueError, TypeError, LookupError, AttributeError):
        raise Malformed(_DAMAGED) from None
    if start + end < source.size:
        raise Malformed(f"{source.size - start - end:,} bytes follow its last tensor, so it is damaged; {_AGAIN}")
    # In a file that is cut off, the tensors before the cut are still good.
    origin = Origin("safetensors", source.path)
    return tensor_set(header.items(), origin, opening=partial(_member, source, start, origin))


def _member(source: Source, start: int, origin: Origin, entry: dict[str, Any]) -> Tensor:
    try:
        dtype, shape = _layout(entry["dtype"], *entry["shape"])
    except (TypeError, KeyError):
        raise Malformed(_DAMAGED) from None
    first, last = entry["data_offsets"]
    return stored(source, start + first, last - first, shape, dtype, origin)


@lru_cache(256, typed=True)
def _layout(name: object, *lengths: object) -> tuple[np.dtype, Shape]:
    if name in ("F4", "F6_E2M3", "F6_E3M2"):
        raise Malformed("packed 4- and 6-bit floats are not read; widen them before saving, or --exclude them")
    return parse_dtype(_TYPES.get(str(name), str(name))), checked_shape(lengths)
