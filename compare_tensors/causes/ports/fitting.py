"""Finding the one number, such as an epsilon or a scale, with which a computation gives the wanted values."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from compare_tensors.noise.distance import Miss
from compare_tensors.noise.ports import row_miss

SECANT_STEPS = 8
PROGRESS = 0.9  # a step that leaves more of the error than this is the last
AS_GOOD = 1.5  # a rounder number may leave this many times the error


class Fit(NamedTuple):
    number: float
    miss: Miss
    values: np.ndarray | None


def fit(
    compute: Callable[[float], np.ndarray | None], wanted: np.ndarray, usual: Sequence[float], is_free: bool = True
) -> Fit:
    """The best of the `usual` numbers or, if it `is_free`, the roundest number that does clearly better."""

    def tried(number: float) -> Fit:
        values = compute(number)
        return Fit(number, row_miss(values, wanted), values)

    ranking: list[Fit] = []
    for number in usual:
        ranking = sorted([*ranking, tried(number)], key=lambda each: each.miss.l2)[:2]
    best = start = ranking[0]
    other = ranking[-1]
    for _ in range(SECANT_STEPS if is_free else 0):
        if not math.isfinite(other.miss.l2) or (guess := _secant(best, other, wanted)) is None:
            break
        latest = tried(guess)
        is_progress = latest.miss.l2 < PROGRESS * best.miss.l2
        best, other = (latest, best) if latest.miss.l2 < best.miss.l2 else (best, latest)
        if not is_progress and other is latest:
            break
    if start.miss.l2 <= AS_GOOD * best.miss.l2:
        return start
    rounder = (tried(float(f"{best.number:.{digits}g}")) for digits in range(1, 7))
    return next((each for each in rounder if each.miss.l2 <= AS_GOOD * best.miss.l2), best)


def _secant(best: Fit, other: Fit, wanted: np.ndarray) -> float | None:
    assert best.values is not None and other.values is not None
    slope, error = (np.nan_to_num(each - best.values).ravel().astype(float) for each in (other.values, wanted))
    if not slope.any():
        return None
    return best.number + (other.number - best.number) * float(error @ slope / (slope @ slope))
