"""Whether numbers in text were evidently rounded when they were written, and to how many digits."""

import re
from operator import add

from compare_tensors.readers.source import Text

_WINDOWS, _WINDOW_BYTES = 8, 192
_ENOUGH = 8  # distinct values, below which a common length may be chance
_FLOAT32_DIGITS = 7  # more than this loses nothing that a tolerance would notice
_FLOAT64_DIGITS = 15
_FRACTION = re.compile(rb"(\d++)\.(\d++)(?:[eE]([-+]?\d{1,3}))?")
_LONG = re.compile(rb"\.(?<=\d\.)0*+\d{%d}" % (_FLOAT32_DIGITS + 1))
_ENDS_IN_ZERO = re.compile(rb"0(?![\d.])(?<=\d0)")


def evident_rounding(text: Text, start: int, stop: int, point: bytes = b".") -> tuple[int | None, int | None]:
    """(significant digits, decimals), from a sample of the numbers; at most one is set."""
    sample = _sample(text, start, stop, point)
    if _LONG.search(sample) and not _ENDS_IN_ZERO.search(sample):
        return None, None  # shortest forms, the usual case, known without counting
    found = set(_FRACTION.findall(sample))
    return _common_length(found) if found else (None, None)


def _common_length(found: set[tuple[bytes, bytes, bytes]]) -> tuple[int | None, int | None]:
    """Each number is its whole part, its fraction and its exponent."""
    wholes, fractions, exponents = zip(*found, strict=True)
    # Nobody types a trailing zero, and no shortest form has one: that is printf's %f or %e.
    padded = any(fraction[1:].endswith(b"0") for fraction in fractions)
    decimals = [len(fraction) - int(exponent or 0) for _, fraction, exponent in found]
    significant = [len(digits.lstrip(b"0")) for digits in map(add, wholes, fractions)]
    if padded:
        least, agreeing = (2 if len(found) >= _ENOUGH else 4), 1.0
        significant = [*filter(None, significant)] or [0]
    elif len(found) < _ENOUGH or all(fraction.endswith((b"5", b"0")) for fraction in fractions):
        return None, None  # too few to tell, or exact halves, quarters and eighths
    else:
        least, agreeing = 3, 0.6  # %g and round() drop trailing zeros, so some are shorter
    by_digits, by_decimals = _share_of_longest(significant), _share_of_longest(decimals)
    if (
        by_decimals >= max(agreeing, by_digits)
        and not all(exponents)
        and (padded or max(significant) <= _FLOAT32_DIGITS)
    ):
        return None, (max(decimals) if least <= max(decimals) <= _FLOAT64_DIGITS else None)
    rounded = by_digits >= agreeing and max(least, 3) <= max(significant) <= _FLOAT32_DIGITS
    return (max(significant) if rounded else None), None


def _share_of_longest(lengths: list[int]) -> float:
    return lengths.count(max(lengths)) / len(lengths)


def _sample(text: Text, start: int, stop: int, point: bytes) -> bytes:
    if stop - start <= _WINDOWS * _WINDOW_BYTES:
        return text[start:stop].replace(point, b".")
    step = (stop - start - _WINDOW_BYTES) // (_WINDOWS - 1)
    windows = (
        text[at : at + _WINDOW_BYTES].replace(point, b".") for at in range(start, stop - _WINDOW_BYTES + 1, step)
    )
    return b" ".join(window.strip(b"0123456789.eE+-") for window in windows)
