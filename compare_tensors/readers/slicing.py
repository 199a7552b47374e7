"""Long text parsed a slice at a time, and the slices' numbers joined into one array of a type that holds them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np

from compare_tensors.core.forking import map_forked
from compare_tensors.readers.numerals import Numerals, check_survives
from compare_tensors.readers.source import Malformed, Text

SLICE_BYTES = 1 << 17  # the Python objects of one slice stay in the cache
_SLICES_A_PROCESS = 32  # fewer do not repay a fork


def slices(text: Text, start: int, stop: int, separator: bytes = b",") -> list[slice]:
    parts = []
    while (cut := text.find(separator, start + SLICE_BYTES, stop)) >= 0:
        parts.append(slice(start, cut))
        start = cut + 1
    return [*parts, slice(start, stop)]


def parse_slices(parse_slice: Callable[[slice], Numerals], parts: Sequence[slice]) -> Numerals:
    """The numbers in all the slices, end to end."""
    if len(parts) == 1:
        return parse_slice(parts[0])
    with closing(map_forked(parse_slice, parts, max(1, len(parts) // _SLICES_A_PROCESS))) as results:
        return _joined(_packed(results, len(parts)))


def _packed(parts: Iterator[Numerals], count: int) -> list[Numerals]:
    """The same numbers, with all the leading parts that share a type moved into one array as they come."""
    packed, nulls = next(parts)
    used = packed.size
    for done, part in enumerate(parts, start=2):
        if not part.values.size:  # all comments
            continue
        if part.values.dtype != packed.dtype:
            return [Numerals(packed[:used], nulls), part, *parts]
        end = used + part.values.size
        if end > packed.size:
            earlier, packed = packed[:used], np.empty(end * count // done * 5 // 4, packed.dtype)
            packed[:used] = earlier
        packed[used:end] = part.values
        used, nulls = end, nulls or part.nulls
    return [Numerals(packed[:used], nulls)]


def _joined(parts: list[Numerals]) -> Numerals:
    parts = [part for part in parts if part.values.size] or parts
    if len(parts) == 1:
        return parts[0]
    arrays = [part.values for part in parts]
    kinds = {array.dtype.kind for array in arrays}
    if "b" in kinds and len(kinds) > 1:
        raise Malformed("mixes true and false with numbers")
    unsigned = kinds == {"i", "u"} and all(array.min() >= 0 for array in arrays)
    if len(kinds) > 1 and not unsigned:
        for array in (array for array in arrays if array.dtype.kind != "f"):
            for integer in array[(array > 2**53) | (array < -(2**53))].tolist():
                check_survives(integer)
    values = np.concatenate(arrays, dtype=np.uint64 if unsigned else None, casting="unsafe")
    return Numerals(values, any(part.nulls for part in parts))
