"""Numbers written as text with commas between them, for JSON and tables alike: exact, and fast when there are many."""

import re
import struct
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import orjson

from compare_tensors.core.wording import shortened
from compare_tensors.readers.source import Malformed

_LIKE_A_NUMBER = re.compile(rb"(?i)\s*(?:[-+.\d\xe2]|nan|inf|null|true|false)")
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


def parse(text: bytes) -> Numerals:
    parsed = _parse_json(text) or _parse_each(text)
    if parsed.values.dtype.kind == "f":
        sizes = np.abs(parsed.values)
        # argmax finds a NaN first. From 1e21 up, JavaScript too writes an exponent.
        large = _NONE if sizes[sizes.argmax()] < 2**53 else sizes[sizes >= 2**53]
        if large.size and (ord(".") not in text or large.min() < 1e21):
            _check_integers_survive(text)
    return parsed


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
        check_survives(int(digits))


def check_survives(integer: int) -> None:
    """JavaScript writes a large float as an integer: its shortest digits, then zeros. Those lose nothing."""
    from decimal import Decimal

    nearest = float(Decimal(integer))
    if integer not in (nearest, Decimal(repr(nearest))):
        raise Malformed(
            f"{shortened(str(integer))} would be rounded, since no one type holds it and the other values; "
            "save integers on their own, within 64 bits"
        )
