"""Numbers written as text with commas between them, for JSON and tables alike: exact, and fast when there are many."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import orjson

from compare_tensors.readers.forking import map_forked
from compare_tensors.readers.source import Malformed, Text
from compare_tensors.wording import shortened

SLICE_BYTES = 1 << 17  # the Python objects of one slice stay in the cache
_SLICES_A_PROCESS = 32  # fewer do not repay a fork
_LIKE_A_NUMBER = re.compile(rb"(?i)\s*(?:[-+.\d\xe2]|nan|inf|null|true|false)")
_LINE_END = b"\n"
_NONE = np.empty(0)
_WORDS = {b"true": True, b"false": False, b"null": None}


class Numerals(NamedTuple):
    values: np.ndarray  # flat: bool, int64, uint64 or float64
    nulls: bool


class NotANumber(Malformed):
    def __init__(self, word: bytes) -> None:
        self.word = word.strip()
        text = shortened(self.word.decode(errors="replace"), 30)
        super().__init__(f"{text!r} is not a number" if text else "a value is missing")

    def located(self, text: Text, start: int) -> Malformed:
        """For a table, whose lines the user can count."""
        if not self.word:
            return Malformed(f"{self}; write nan in empty cells")
        place = text.find(self.word, start)
        where = f"line {text[:place].count(_LINE_END) + 1:,}: " if place >= 0 else ""
        return Malformed(f"{where}{self}; keep only plain numbers, with no labels, units or brackets")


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


def parse(text: bytes) -> Numerals:
    parsed = _parse_json(text) or _parse_each(text)
    if parsed.values.dtype.kind == "f":
        sizes = np.abs(parsed.values)
        # argmax finds a NaN first. From 1e21 up, JavaScript too writes an exponent.
        large = _NONE if sizes[sizes.argmax()] < 2**53 else sizes[sizes >= 2**53]
        if large.size and (ord(".") not in text or large.min() < 1e21):
            _check_integers_survive(text)
    return parsed


def has_any(text: bytes, characters: bytes) -> bool:
    return any(map(text.__contains__, characters))


def replaced(text: bytes, old: bytes, new: bytes) -> bytes:
    """`text.replace` for one byte, and several times as fast where it occurs often."""
    if len(text) < 1 << 11 or old not in text:
        return text.replace(old, new)
    codes = np.frombuffer(text, np.uint8)
    return (codes ^ (codes == ord(old)).view(np.uint8) * (ord(old) ^ ord(new))).tobytes()


def unquoted(text: bytes, separators: bytes) -> bytes:
    """With blanks for its quotes. No string may hold a separator, and so pass for two values."""
    if ord('"') not in text:
        return text
    codes = np.frombuffer(text, np.uint8)
    marks = codes.compress(reduce(or_, (codes == mark for mark in b'"' + separators)))
    quotes = (marks == ord('"')).nonzero()[0]
    apart = np.append(quotes, -1)[1::2] - quotes[::2] != 1
    if apart.any():
        raise NotANumber(text.split(b'"')[2 * apart.argmax() + 1])
    return replaced(text, b'"', b" ")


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
                _check_survives(integer)
    values = np.concatenate(arrays, dtype=np.uint64 if unsigned else None, casting="unsafe")
    return Numerals(values, any(part.nulls for part in parts))


def _parse_json(text: bytes) -> Numerals | None:
    """What orjson can read, which is nearly everything; None for the rest."""
    try:
        if not has_any(text, b'"[{nNrs'):
            return _as_type(text, "d" if has_any(text, b".eE") else "q")
        if has_any(text, b'"[{'):
            return None
        if not has_any(text, b"rsRS"):  # one of which is in true, and in false
            return _with_nonfinite(text)
        return None if has_any(text, b"0123456789nN") else _as_type(text.lower() if has_any(text, b"TF") else text, "?")
    except (ValueError, TypeError, struct.error):
        return None


def _as_type(text: bytes, code: str) -> Numerals | None:
    items = orjson.loads(b"[%b]" % text)
    packed = struct.Struct(f"{len(items)}{code}").pack(*items)  # three times as fast as np.array
    return Numerals(np.frombuffer(packed, code), False) if items else None


def _with_nonfinite(text: bytes) -> Numerals:
    nulls = has_any(text, b"uU")
    if has_any(text, b"aAfF"):
        text = text.lower() if has_any(text, b"NI") else text
        if ord("a") in text:
            text = text.replace(b"-nan", b"null").replace(b"nan", b"null")
        if ord("f") in text:
            text = text.replace(b"infinity", b"inf") if ord("y") in text else text
            text = text.replace(b"-inf", b'"-1e999"').replace(b"inf", b'"1e999"')
    items = orjson.loads(b"[%b]" % text)
    return Numerals(np.fromiter(items, np.float64, len(items)), nulls)


def _parse_each(text: bytes) -> Numerals:
    words = text.split(b",")
    if b"_" in text:  # Python would read 1_0 as ten
        raise NotANumber(next(word for word in words if b"_" in word))
    if b"." not in text:
        try:
            integers = list(map(int, words))
            return Numerals(np.array(integers, np.uint64 if max(integers) >= 2**63 else np.int64), False)
        except (ValueError, OverflowError):
            pass
    try:
        return Numerals(np.array(list(map(float, words))), False)
    except ValueError:
        meanings = {word: _meaning(word) for word in dict.fromkeys(words)}
    truths = {type(meaning) is bool for meaning in meanings.values()}
    if len(truths) > 1:
        raise Malformed("mixes true and false with numbers")
    values = np.array(list(map(meanings.get, words)), bool if True in truths else np.float64)
    return Numerals(values, None in meanings.values())


def _meaning(word: bytes) -> float | bool | None:
    spelled = word.strip().lower().removesuffix(b"(ind)")  # MSVC prints -nan(ind)
    try:
        return _WORDS[spelled] if spelled in _WORDS else float(spelled.replace("\N{MINUS SIGN}".encode(), b"-"))
    except ValueError:
        raise NotANumber(word) from None


def is_number(word: bytes) -> bool:
    if not _LIKE_A_NUMBER.match(word):  # most words are told without raising
        return False
    try:
        _meaning(word)
    except NotANumber:
        return False
    return True


def _check_integers_survive(text: bytes) -> None:
    for digits in re.findall(rb"(?<![\d.])\d{16,}+(?![.eE])", text):
        if len(digits) > 309:
            raise Malformed(f"an integer of {len(digits):,} digits fits no type")
        _check_survives(int(digits))


def _check_survives(integer: int) -> None:
    """JavaScript writes a large float as an integer: its shortest digits, then zeros. Those lose nothing."""
    from decimal import Decimal

    nearest = float(Decimal(integer))
    if integer not in (nearest, Decimal(repr(nearest))):
        raise Malformed(
            f"{shortened(str(integer))} would be rounded, since no one type holds it and the other values; "
            "save integers on their own, within 64 bits"
        )
