"""Whether numbers in text were evidently rounded when they were written, and to how many digits."""

import re

from compare_tensors.readers.source import Text

_WINDOWS, _WINDOW_BYTES = 8, 192
_ENOUGH = 8  # distinct values, below which a common length may be chance
_FLOAT32_DIGITS = 7  # more than this loses nothing that a tolerance would notice
_FRACTION = re.compile(rb"(\d++)\.(\d++)(?:[eE]([-+]?\d{1,3}))?")
_LONG = re.compile(rb"\.(?<=\d\.)0*+\d{%d}" % (_FLOAT32_DIGITS + 1))
_ENDS_IN_ZERO = re.compile(rb"0(?![\d.])(?<=\d0)")


def evident_rounding(text: Text, start: int, stop: int, point: bytes = b".") -> tuple[int | None, int | None]:
    """(significant digits, decimals), from a sample of the numbers; at most one is set."""
    sample = _sample(text, start, stop, point)
    if _LONG.search(sample) and not _ENDS_IN_ZERO.search(sample):
        return None, None  # shortest forms, the usual case, known without counting
    found = set(_FRACTION.findall(sample))
    if not found:
        return None, None
    # Nobody types a trailing zero, and no shortest form has one: that is printf's %f or %e.
    padded = any(len(fraction) > 1 and fraction.endswith(b"0") for _, fraction, _ in found)
    decimals = [len(fraction) - int(exponent or 0) for _, fraction, exponent in found]
    significant = [len((whole + fraction).lstrip(b"0")) for whole, fraction, _ in found]
    if padded:
        least, agreeing = (2 if len(found) >= _ENOUGH else 4), 1.0
        significant = [digits for digits in significant if digits] or [0]
    elif len(found) < _ENOUGH or all(fraction.endswith((b"5", b"0")) for _, fraction, _ in found):
        return None, None  # too few to tell, or exact halves, quarters and eighths
    else:
        least, agreeing = 3, 0.6  # %g and round() drop trailing zeros, so some are shorter
    by_digits, by_decimals = (counts.count(max(counts)) / len(counts) for counts in (significant, decimals))
    exponents = all(exponent for _, _, exponent in found)
    if by_decimals >= max(agreeing, by_digits) and not exponents and (padded or max(significant) <= _FLOAT32_DIGITS):
        return None, (max(decimals) if least <= max(decimals) <= 15 else None)
    rounded = by_digits >= agreeing and max(least, 3) <= max(significant) <= _FLOAT32_DIGITS
    return (max(significant) if rounded else None), None


def _sample(text: Text, start: int, stop: int, point: bytes) -> bytes:
    if stop - start <= _WINDOWS * _WINDOW_BYTES:
        return text[start:stop].replace(point, b".")
    step = (stop - start - _WINDOW_BYTES) // (_WINDOWS - 1)
    windows = (
        text[at : at + _WINDOW_BYTES].replace(point, b".") for at in range(start, stop - _WINDOW_BYTES + 1, step)
    )
    return b" ".join(window.strip(b"0123456789.eE+-") for window in windows)
