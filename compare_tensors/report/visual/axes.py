"""The axes of a chart: where a number falls between 0 and 1, and the ticks that say so."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from compare_tensors.core.wording import number

Tick = tuple[float, str]
SPELLED_POWERS = range(-2, 4)  # 0.01 to 1,000; others are written as 1e4
SMALL_COUNT = 10
COUNT_OF_ONE = 0.1  # its height on a logarithmic axis
EXTRA_ROW = 0.14  # the share of a logarithmic axis that zero takes, and that infinity does


@dataclass(frozen=True)
class Axis:
    place: Callable[[ArrayLike], np.ndarray]
    ticks: tuple[Tick, ...]


def round_numbers(low: float, high: float, most: int, whole: bool = False) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from `low` to `high`."""
    least = max((high - low) / most, 1.0 if whole else 1e-300)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return [step * multiple for multiple in range(math.ceil(low / step), math.floor(high / step) + 1)]


def linear(low: float, high: float, most: int = 5) -> Axis:
    margin = (high - low) * 0.04 or 1.0
    low, high = low - margin, high + margin
    return _straight(low, high, {value: number(value, 6) for value in round_numbers(low, high, most)})


def positions(start: int, stop: int, most: int = 6) -> Axis:
    """Each index from `start` to `stop` has an equal share, and lies in its middle."""
    marks = round_numbers(start, stop - 1, most, whole=True)
    return _straight(start - 0.5, stop - 0.5, {value: f"{value:,.0f}" for value in marks})


def decades(low: float, high: float, most: int = 6) -> Axis:
    """Places base-10 logarithms, between the powers of ten around `low` and `high`."""
    first = math.floor(low)
    last = max(math.ceil(high), first + 1)
    powers = map(int, round_numbers(first, last, most, whole=True))
    return _straight(first, last, {n: f"{10**n:,}" if n in SPELLED_POWERS else f"1e{n}" for n in powers})


def counts(most: int) -> Axis:
    """Logarithmic unless all are small; a count of one has some height either way."""
    if most <= SMALL_COUNT:
        return _straight(0, most, {value: f"{value:.0f}" for value in round_numbers(0, most, 5, whole=True)})
    inner = decades(0, math.log10(most), 4)
    span = 1 - COUNT_OF_ONE
    ticks = tuple((COUNT_OF_ONE + span * at, label) for at, label in inner.ticks)
    return Axis(lambda values: COUNT_OF_ONE + span * inner.place(np.log10(values)), ticks)


def percents(most: float) -> Axis:
    return _straight(0, most, {value: f"{number(100 * value)}%" for value in round_numbers(0, most, 4)})


def error_sizes(errors: ArrayLike, beyond: str = "NaN") -> Axis:
    """Logarithmic, with a row of its own below for zero and above for what is not finite."""
    errors = np.asarray(errors, np.float64)
    logs = np.log10(errors[np.isfinite(errors) & (errors > 0)])
    inner = decades(logs.min(), logs.max(), 5) if logs.size else Axis(np.asarray, ())
    floor = EXTRA_ROW if (errors == 0).any() else 0.0
    headroom = 0.0 if np.isfinite(errors).all() else EXTRA_ROW
    span = 1 - floor - headroom

    def place(values: ArrayLike) -> np.ndarray:
        values = np.asarray(values, np.float64)
        with np.errstate(all="ignore"):
            inside = floor + span * inner.place(np.log10(values))
        return np.where(values == 0, 0.0, np.where(np.isfinite(values), inside, 1.0))

    ticks = [(floor + span * at, label) for at, label in inner.ticks]
    if floor:
        ticks.insert(0, (0.0, "0"))
    if headroom:
        ticks.append((1.0, beyond))
    return Axis(place, tuple(ticks))


def _straight(low: float, high: float, labels: dict[float, str]) -> Axis:
    def place(values: ArrayLike) -> np.ndarray:
        return (np.asarray(values, np.float64) - low) / (high - low)

    return Axis(place, tuple(((value - low) / (high - low), label) for value, label in labels.items()))
