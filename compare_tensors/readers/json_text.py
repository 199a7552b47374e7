"""JSON text to a document whose arrays of numbers are left unparsed until they are wanted.

The standard parser sees only what surrounds them. That keeps millions of values out of Python lists, and lets them
hold what dumpers write though JSON forbids it, such as `nan`.
"""

import json
import math
import re
from typing import Any

import numpy as np

from compare_tensors.readers import limits, numerals
from compare_tensors.readers.numerals import NotANumber, Numerals
from compare_tensors.readers.source import Malformed, Text, check_count, checked_shape, unique_keys
from compare_tensors.tensor import Shape
from compare_tensors.wording import shortened

_MARK = "\0"  # the key of the object that stands in for an array
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_NO_BRACKETS = bytes.maketrans(b"[]", b"  ")
_KEYS_AS_VALUES = bytes.maketrans(b':"', b", ")
_RAGGED = "the lists are ragged (their lengths or depths differ), so they are no tensor; pad them or name each one"


class Array:
    """The text of a list of numbers, flat or nested, or of a JavaScript typed array: {"0": 1.5, "1": 2}."""

    def __init__(self, text: Text, start: int, stop: int) -> None:
        self.text, self.start, self.stop = text, start, stop
        self.keyed = text[start] == ord("{")

    def __repr__(self) -> str:
        return self.text[self.start : min(self.stop, self.start + 80)].decode(errors="replace")

    def parse(self) -> Numerals:
        """The values, in the shape that their nesting gives."""
        if re.search(rb"[\d.] +[-\d]|\]\s+\[|\.\.\.", self.text[self.start : min(self.stop, self.start + 512)]):
            raise Malformed(
                "a printed array, not JSON; printing drops digits and values, so use numpy.save or tolist()"
            )
        parts = numerals.slices(self.text, self.start + 1, self.stop - 1)
        if self.keyed:
            return numerals.parse_slices(self._keyed, parts)
        if self.text.find(b"[", self.start + 1, self.stop) >= 0:
            return self._nested(parts)
        if re.compile(rb"\[\s*\]").match(self.text, self.start):
            return Numerals(np.empty(0), False)
        return numerals.parse_slices(lambda part: numerals.parse(self.text[part]), parts)

    def _nested(self, parts: list[slice]) -> Numerals:
        text = self.text
        shape = _shape_of(b"[%b]" % b",".join(text[part].translate(None, _NOT_STRUCTURE) for part in parts))
        if shape[-1] == 1 and not any(text[part].strip(b"[], \t\r\n") for part in parts):
            return Numerals(np.empty((*shape[:-1], 0)), False)
        try:
            values, nulls = numerals.parse_slices(
                lambda part: numerals.parse(text[part].translate(_NO_BRACKETS)), parts
            )
        except NotANumber as error:
            raise error if error.word else Malformed(_RAGGED) from None
        return Numerals(values.reshape(shape), nulls)

    def _keyed(self, part: slice) -> Numerals:
        """Keys and values are read as one list. The key that opens the next slice is checked with this one's."""
        piece = self.text[part]
        values, nulls = numerals.parse(piece.translate(_KEYS_AS_VALUES))
        keys = values[::2]
        following = re.compile(rb',\s*"(\d{1,15})"').match(self.text, part.stop, self.stop)
        keys = np.append(keys, int(following[1]) if following else keys[-1] + (part.stop == self.stop - 1))
        if values.size != 2 * piece.count(b":") or not np.array_equal(keys[1:], keys[:-1] + 1):
            raise Malformed("its keys start like a typed array's but do not count up from 0")
        return Numerals(values[1::2].copy(), nulls)


def _shape_of(structure: bytes) -> Shape:
    """Lengths from the first list at each depth. The brackets and commas must then be just what those give."""
    depth = len(structure) - len(structure.lstrip(b"["))
    checked_shape([1] * min(depth, 10_000))
    lengths: list[int] = []
    expected = b""
    for level in range(1, depth + 1):
        width = structure.find(b"]" * level) + level - (depth - level)
        lengths.insert(0, max(1, (width - 1) // (len(expected) + 1)))
        expected = b"[%b%b]" % ((expected + b",") * (lengths[0] - 1), expected)
    if expected != structure:
        raise Malformed(_RAGGED)
    return tuple(lengths)


def as_array(value: Any) -> Array:
    """Also what the scan left to the parser: a bare number, or a list with numbers in quotes ("NaN", a BigInt)."""
    if isinstance(value, Array):
        return value
    text = _spelled(value if isinstance(value, list) else [value], 0)
    return Array(text, 0, len(text))


def _spelled(value: Any, depth: int) -> bytes:
    if isinstance(value, Array) and not value.keyed:
        return value.text[value.start : value.stop]
    if isinstance(value, list) and set(map(type, value)) <= {str, int, float}:
        text = ",".join(map(str, value)).encode(errors="replace")
        if text.count(b",") == len(value) - 1 and text.strip() and b"[" not in text and b"]" not in text:
            return b"[%b]" % text
    if isinstance(value, list) and depth <= limits.RANK:
        return b"[%b]" % b",".join(_spelled(item, depth + 1) for item in value)
    word = ("null" if value is None else str(value)).encode(errors="replace")
    if not numerals.is_number(word):
        raise NotANumber(word)
    return word


def lengths_in(value: Any) -> Shape:
    values = as_array(value).parse().values
    whole = [int(n) if math.isfinite(n) and n == int(n) else n for n in values.ravel().tolist()]
    return checked_shape(whole if values.ndim == 1 else values.tolist())


def parse_document(text: Text) -> tuple[Any, int]:
    """The first value in the text, and the offset at which it ends."""
    arrays, outline, end = _scan(text)

    def build(pairs: list[tuple[str, Any]]) -> Any:
        if pairs and pairs[0][0] == _MARK:
            return arrays[pairs[0][1]]
        return unique_keys(pairs)

    try:
        return json.loads(outline.decode(errors="replace"), object_pairs_hook=build), end
    except json.JSONDecodeError as error:
        near = shortened(re.sub(r'\{"\\u0000":\d+\}', "[...]", error.doc[error.pos :][:60]).strip()[:30])
        raise Malformed(f"not valid JSON ({error.msg.lower()}, at {near!r}); save it again") from None
    except ValueError:
        raise Malformed("holds an integer too long for any type") from None


def _scan(text: Text) -> tuple[list[Array], bytes, int]:
    # One bracket, or everything up to the next that is not in a string.
    token = re.compile(rb'[\[\]{}]|(?:[^"\[\]{}]++|"[^"\\]*+(?:\\.[^"\\]*+)*+")++', re.DOTALL)
    arrays: list[Array] = []
    outline: list[bytes] = []
    copied = position = depth = 0
    while found := token.match(text, position):
        start, position = found.span()
        first = text[start : start + 1]
        if first not in b"[]{}":
            if text.find(b'"\\u0000"', start, position) >= 0:
                raise Malformed("a name is a lone NUL character; rename it")
            if not depth and not text[start:position].strip():
                continue
        elif first in b"]}":
            depth -= 1
        elif stop := _list_end(text, start) if first == b"[" else _typed_array_end(text, start):
            outline += text[copied:start], b'{"\\u0000":%d}' % len(arrays)
            arrays.append(Array(text, start, stop))
            check_count(len(arrays) // 2)  # a tensor may have one for its shape
            copied = position = stop
        elif (depth := depth + 1) > limits.NESTING:
            raise Malformed(f"nested deeper than the limit of {limits.NESTING}")
        if depth <= 0:
            return arrays, b"".join([*outline, text[copied:position]]), position
    raise Malformed("the JSON is cut off; check that its writer flushed and closed it, or copy it again")


def _list_end(text: Text, start: int) -> int:
    """Where the list that opens at `start` ends, if it holds neither strings nor objects; else 0."""
    limit = text.find(b"]", start)
    if limit < 0:
        return 0
    if text.find(b"[", start + 1, limit) < 0:
        return limit + 1 if all(text.find(mark, start, limit) < 0 for mark in (b'"', b"{", b"}")) else 0
    depth, position, step = 0, start, 256
    while position < len(text):
        block = text[position : position + step]
        words = [at for mark in (b'"', b"{", b"}") if (at := block.find(mark)) >= 0]
        codes = np.frombuffer(block, np.uint8, min(words, default=len(block)))
        places = np.flatnonzero((codes == ord("[")) | (codes == ord("]")))
        depths = depth + np.cumsum(ord("\\") - codes[places].astype(np.intp))  # \ lies between the two brackets
        if not depths.all():
            return position + int(places[np.argmax(depths == 0)]) + 1
        if words:
            break
        depth = int(depths[-1]) if depths.size else depth
        position, step = position + step, min(4 * step, numerals.SLICE_BYTES)
    return 0


def _typed_array_end(text: Text, start: int) -> int:
    if not re.compile(rb'\{\s*"0"\s*:\s*"?(?:[-\d]|null|NaN|Inf)').match(text, start):
        return 0
    stop = text.find(b"}", start) + 1
    plain = stop and text.find(b"{", start + 1, stop) < 0 and text.find(b"[", start, stop) < 0
    return stop if plain else 0
