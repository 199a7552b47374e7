"""Whether numbers in text were evidently rounded when they were written, and to how many digits."""

import math
import re
from operator import add

import numpy as np

from compare_tensors.readers.source import Text

_WINDOWS, _WINDOW_BYTES = 8, 192
_ENOUGH = 8  # distinct values, below which a common length may be chance
_FLOAT32_DIGITS = 7  # more than this loses nothing that a tolerance would notice
_FLOAT64_DIGITS = 15
_FLOAT32_EPSILON = 2.0**-23
_FEWEST_DIGITS = 3  # of a number that was rounded for printing; 0.5 and 0.25 are meant as they stand
_FEWEST_DECIMALS = 2  # that people set a library to print
_WORDS_SAMPLED = 512
_UNIFORM = math.sqrt(1 / 12)  # the RMS error of rounding, in units of the last place
_SIGMAS = 4
_CLEARLY_WRONG = 4  # units of the last place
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


def printed_rounding(words: list[str], is_padded: bool = False) -> tuple[int | None, int | None]:
    """As `evident_rounding`, for a library's printout, which is rounded unless all its numbers are short.

    A library that `is_padded` prints all its digits, zeros too, so even a short number is rounded.
    """
    sample = " ".join(words[:: max(1, len(words) // _WORDS_SAMPLED)]).encode()
    found = set(_FRACTION.findall(sample))
    if not found:
        return None, None
    decimals = [len(fraction) - int(exponent or 0) for _, fraction, exponent in found]
    significant = [len((whole + fraction).lstrip(b"0")) for whole, fraction, _ in found]
    is_padded = is_padded or any(fraction[1:].endswith(b"0") for _, fraction, _ in found)
    if not is_padded and max(significant) < _FEWEST_DIGITS and max(decimals) < _FEWEST_DIGITS:
        return None, None
    if all(exponent for _, _, exponent in found) or _share_of_longest(significant) > _share_of_longest(decimals):
        is_rounded = (is_padded or max(significant) >= _FEWEST_DIGITS) and 0 < max(significant) <= _FLOAT32_DIGITS
        return (max(significant) if is_rounded else None), None
    is_short = max(significant) < _FEWEST_DIGITS and not is_padded and len(set(decimals)) > 1
    return None, (max(decimals) if 0 < max(decimals) <= _FLOAT64_DIGITS and not is_short else None)


def possible_decimals(words: list[str]) -> int | None:
    """The fewest decimals to which short numbers may have been rounded: numpy drops zeros, so 0.0004 may be `0.`."""
    text = " ".join(words)
    if "." not in text or "e" in text.lower():
        return None
    return max(_FEWEST_DECIMALS, *map(len, re.findall(r"\.(\d*)", text)))


def rounding_beside(text: np.ndarray, other: np.ndarray) -> int | None:
    """The decimals of text that is too short to tell by itself, as from %.1f, if finer values show it to be rounded.

    The errors must look like those of rounding, or be so large that allowing for it changes no verdict.
    """
    counted = np.isfinite(text) & np.isfinite(other) & (text != 0)
    text, other = text[counted], other[counted]
    decimals = next((count for count in range(1, _FLOAT32_DIGITS) if _is_whole(text * 10**count).all()), None)
    if decimals is None or _is_whole(text * 2**decimals).all():  # exact halves, quarters and eighths
        return None
    units, errors = text * 10**decimals, (text - other) * 10**decimals
    distinct = np.unique(units).size
    if distinct * decimals < _ENOUGH and np.abs(units).max() < 10 ** (_FEWEST_DIGITS - 1):
        return None
    if 2 * np.count_nonzero(_is_whole(other * 10**decimals)) >= other.size:
        return None
    if np.abs(errors).max() > _CLEARLY_WRONG:
        return decimals if distinct >= _ENOUGH else None
    chance = _SIGMAS / math.sqrt(errors.size)
    is_even = abs(errors.mean()) <= chance * _UNIFORM and abs(np.sqrt(np.mean(errors**2)) / _UNIFORM - 1) <= chance / 2
    is_unscaled = abs(errors @ units) <= _SIGMAS * _UNIFORM * np.linalg.norm(units)
    return decimals if is_even and is_unscaled else None


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(values - np.rint(values)) <= _FLOAT32_EPSILON * np.abs(values))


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
