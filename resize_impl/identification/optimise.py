"""Least squares on a few parameters, and the simplest numbers in a range."""

import math
from collections.abc import Callable

import numpy as np


def least_squares(
    residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray, units: np.ndarray, rounds: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton, shortening a step that does not help. A unit of a parameter moves a sample by about a pixel."""
    best, errors = start.astype(np.float64), residuals(start)
    for _ in range(rounds):
        slopes = np.stack([(residuals(best + move) - errors) / 1e-4 for move in np.diag(units * 1e-4)], axis=1)
        step = np.linalg.lstsq(slopes, -errors, rcond=1e-7)[0]
        step /= max(np.abs(step).max() / 4, 1)
        before = errors @ errors
        for share in (1, 0.3, 0.1):
            trial = residuals(best + share * step * units)
            if trial @ trial < before:
                best, errors = best + share * step * units, trial
                break
        if errors @ errors >= 0.99 * before or np.abs(step).max() < 1e-6:
            break
    return best, errors


def simple_numbers(low: float, high: float, most: int) -> list[float]:
    """Up to `most` positive numbers in [low, high], those that people are likeliest to write first."""
    found: dict[float, None] = {}
    for parts in (1, 2, 4, 10, 3, 20, 8, 6, 100, 16, 7, 9, 12, 32, *(10**digits for digits in range(3, 13))):
        numerators = range(max(math.ceil(low * parts - 1e-9), 1), math.floor(high * parts + 1e-9) + 1)
        found |= dict.fromkeys(k / parts for k in numerators[:: 1 + len(numerators) // (2 * most)])
        if len(found) >= most:
            break
    return list(found)[:most]
