"""Least squares, and the simplest numbers in a range."""

import math
from collections.abc import Callable

import numpy as np

from .tolerances import FLOAT64_SLACK, is_flat

_DIFFERENCE = 1e-4
"""In units: the move from which a derivative is estimated."""
_LEAST_SINGULAR_VALUE = 1e-7
"""Relative to the largest. Below it, a direction has no effect on the residuals."""
_LONGEST_STEP, _SHORTEST_STEP = 4, 1e-6
"""In units."""
_STALLED = 0.99
"""The share of the squared error that is left by a round which ends the search."""
_DENOMINATORS = (1, 2, 4, 10, 3, 20, 8, 6, 100, 16, 7, 9, 12, 32, *(10**digits for digits in range(3, 13)))


def gain_and_offset(source: np.ndarray, values: np.ndarray, axis: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The least-squares line from `source` to `values`: one for each index of `axis`, or one for all.

    A flat source, such as opaque alpha, is given no offset.
    """
    others = tuple(each for each in range(source.ndim) if each != axis)
    flat = is_flat(source, others)
    mean = np.where(flat, 0, source.mean(others, keepdims=True))
    centred = source - mean
    spread = (centred**2).sum(others, keepdims=True)
    gain = (centred * values).sum(others, keepdims=True) / np.where(spread > 0, spread, np.inf)
    return gain, np.where(flat, 0, values.mean(others, keepdims=True) - gain * mean)


def gauss_newton(
    residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray, units: np.ndarray, rounds: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """The best parameters and their residuals. A unit of a parameter moves a sample by about a pixel."""
    best, errors = start.astype(np.float64), residuals(start)
    for _ in range(rounds):
        changes = [residuals(best + move) - errors for move in np.diag(units * _DIFFERENCE)]
        step = np.linalg.lstsq(np.stack(changes, axis=1) / _DIFFERENCE, -errors, rcond=_LEAST_SINGULAR_VALUE)[0]
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        before = errors @ errors
        for share in (1, 0.3, 0.1):  # A step that does not help is shortened.
            trial = residuals(best + share * step * units)
            if trial @ trial < before:
                best, errors = best + share * step * units, trial
                break
        if errors @ errors >= _STALLED * before or np.abs(step).max() < _SHORTEST_STEP:
            break
    return best, errors


def simple_numbers(low: float, high: float, most: int) -> list[float]:
    """Up to `most` positive numbers in [low, high], those that people are likeliest to write first."""
    found: dict[float, None] = {}
    for parts in _DENOMINATORS:
        first = max(math.ceil(low * parts - FLOAT64_SLACK), 1)
        numerators = range(first, math.floor(high * parts + FLOAT64_SLACK) + 1)
        stride = 1 + len(numerators) // (2 * most)
        found |= dict.fromkeys(k / parts for k in numerators[::stride])
        if len(found) >= most:
            break
    return list(found)[:most]
