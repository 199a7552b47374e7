"""The text of one JSON array, and the numbers in it."""

import math
import re
from functools import lru_cache

import numpy as np

from compare_tensors.core.tensor import Shape
from compare_tensors.readers import numerals
from compare_tensors.readers.numerals import NotANumber, Numerals, replaced, unquoted
from compare_tensors.readers.slicing import parse_slices, slices
from compare_tensors.readers.source import Malformed, Text, check_rank, checked_shape

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_KEYS_AS_VALUES = bytes.maketrans(b':"', b", ")
_STARTS_WITH_STRING = re.compile(rb'[\[\s]*"')
_LEAF = re.compile(rb'"([^"\\]*+(?:\\.[^"\\]*+)*+)"|[^\[\],\s"]+')
_EMPTY = re.compile(rb"\[\s*\]")
_NEXT_KEY = re.compile(rb',\s*"(\d{1,15})"')
_PRINTED = re.compile(rb"[\d.] +[-\d]|\]\s+\[|\.\.\.")
_SHORT_BYTES = 1 << 10  # the members of a set repeat a few structures, so what short ones mean is remembered
_RAGGED = "the lists are ragged (their lengths or depths differ), so they are no tensor; pad them or name each one"


class Array:
    """A list with no object in it, flat or nested, or a JavaScript typed array: {"0": 1.5, "1": 2}."""

    __slots__ = ("start", "stop", "text")

    def __init__(self, text: Text, start: int, stop: int) -> None:
        self.text, self.start, self.stop = text, start, stop

    def __repr__(self) -> str:
        return self.text[self.start : min(self.stop, self.start + 80)].decode(errors="replace")

    @property
    def keyed(self) -> bool:
        return self.text[self.start] == ord("{")

    @property
    def is_words(self) -> bool:
        """Labels, say. One number makes it a tensor: a stray word there is a fault, not a reason to skip the list."""
        return bool(_STARTS_WITH_STRING.match(self.text, self.start)) and not any(
            leaf[1] is None or numerals.is_number(leaf[1]) for leaf in _LEAF.finditer(self.text, self.start, self.stop)
        )

    def parse(self) -> Numerals:
        """The values, in the shape that their nesting gives."""
        parts = slices(self.text, self.start + 1, self.stop - 1)
        if self.keyed:
            return parse_slices(self._keyed, parts)
        try:
            if self.text.find(b"[", self.start + 1, self.stop) >= 0:
                return self._nested(parts)
            if _EMPTY.match(self.text, self.start):
                return Numerals(np.empty(0), False)
            return parse_slices(self._flat, parts)
        except Malformed:
            if _PRINTED.search(self.text, self.start, min(self.stop, self.start + 512)):
                raise Malformed(
                    "holds a printed array, which is not JSON; use tolist(), or put the printout in a file alone"
                ) from None
            raise

    def _flat(self, part: slice) -> Numerals:
        return numerals.parse(unquoted(self.text[part], b","))

    def _flattened(self, part: slice) -> Numerals:
        return numerals.parse(replaced(replaced(unquoted(self.text[part], b",[]"), b"[", b" "), b"]", b" "))

    def _nested(self, parts: list[slice]) -> Numerals:
        text = self.text
        structure = b"[%b]" % b",".join([text[part].translate(None, _NOT_STRUCTURE) for part in parts])
        shape = (_shape_of if len(structure) < _SHORT_BYTES else _shape_of.__wrapped__)(structure)
        if shape[-1] == 1 and not any(text[part].strip(b"[], \t\r\n") for part in parts):
            return Numerals(np.empty((*shape[:-1], 0)), False)
        try:
            values, nulls = parse_slices(self._flattened, parts)
        except NotANumber as error:
            raise error if error.word else Malformed(_RAGGED) from None
        return Numerals(values.reshape(shape), nulls)

    def _keyed(self, part: slice) -> Numerals:
        """Keys and values are read as one list. The key that opens the next slice is checked with this one's."""
        piece = self.text[part]
        values, nulls = numerals.parse(piece.translate(_KEYS_AS_VALUES))
        keys = values[::2]
        following = _NEXT_KEY.match(self.text, part.stop, self.stop)
        keys = np.append(keys, int(following[1]) if following else keys[-1] + (part.stop == self.stop - 1))
        if values.size != 2 * piece.count(b":") or not np.array_equal(keys[1:], keys[:-1] + 1):
            raise Malformed("its keys start like a typed array's but do not count up from 0")
        return Numerals(values[1::2].copy(), nulls)


@lru_cache(256)
def _shape_of(structure: bytes) -> Shape:
    """Lengths from the first list at each depth. The brackets and commas must then be just what those give."""
    depth = len(structure) - len(structure.lstrip(b"["))
    check_rank(depth)
    lengths: list[int] = []
    expected = b""
    for level in range(1, depth + 1):
        width = structure.find(b"]" * level) + level - (depth - level)
        lengths.insert(0, max(1, (width - 1) // (len(expected) + 1)))
        expected = b"[%b%b]" % ((expected + b",") * (lengths[0] - 1), expected)
    if expected != structure:
        raise Malformed(_RAGGED)
    return tuple(lengths)


def as_array(value: object) -> Array:
    """Also a lone value, as a list of one."""
    if isinstance(value, Array):
        return value
    word = ("null" if value is None else str(value)).encode(errors="replace")
    if not numerals.is_number(word):
        raise NotANumber(word)
    return Array(b"[%b]" % word, 0, len(word) + 2)


def lengths_in(value: object) -> Shape:
    array = as_array(value)
    if array.stop - array.start > _SHORT_BYTES:
        return _lengths.__wrapped__(array.text[array.start : array.stop])
    return _lengths(array.text[array.start : array.stop])


@lru_cache(256)
def _lengths(text: bytes) -> Shape:
    values = Array(text, 0, len(text)).parse().values
    check_rank(values.size)  # before they become a list
    whole = [int(n) if math.isfinite(n) and n == int(n) else n for n in values.ravel().tolist()]
    return checked_shape(whole if values.ndim == 1 else values.tolist())
