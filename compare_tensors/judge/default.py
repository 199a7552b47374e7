"""Choosing the default tolerance from the values. docs/tolerances.md gives the reason for each step."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compare_tensors.blocks import boxes, map_boxes, sample
from compare_tensors.dtypes import float_limits, is_integral, wide
from compare_tensors.stats.arithmetic import Scratch, widened, working_dtype, zeroed
from compare_tensors.tensor import Box, Pair, Tensor
from compare_tensors.tolerance import PRECISIONS, Precision, Tolerance

MASKED = -9000.0  # attention masks are -1e4 and below, with a score added
ENOUGH = 32  # values to take a quartile from
STORED_PRECISIONS = {2**-52: "fp64", 2**-23: "fp32", 2**-10: "fp16", 2**-7: "bf16"}


@dataclass(frozen=True)
class Extremes:
    largest: float  # in size, masks left out
    widest: float  # in size, masks included


class Survey:
    """What one side holds. A sample answers where it can; the rest takes a pass, and only when asked."""

    def __init__(self, tensor: Tensor, mask: Tensor | None) -> None:
        self.tensor, self.mask = tensor, mask
        values, *counted = sample(tensor, *([] if mask is None else [mask]))
        self.complete = values.size == tensor.size
        self.values = wide(values[counted[0]] if counted else values)

    def _parts(self) -> list[Box]:
        return boxes(self.tensor.shape, self.tensor.order)

    def _finite(self, box: Box) -> np.ndarray:
        """A copy of the box, with zeros for what does not count."""
        values = self.tensor.read(box)
        values = values if self.mask is None else np.where(self.mask.read(box), values, np.zeros((), values.dtype))
        with Scratch.borrowed() as scratch, np.errstate(all="ignore"):
            flat = widened(values.ravel("K"), working_dtype(values.dtype), scratch, "wide r")
            return zeroed(flat, np.isfinite(flat), np.empty_like(flat))

    @cached_property
    def typical(self) -> float:
        """The lower quartile of the sizes that are finite, not zero and not a mask."""
        sizes = _usable_sizes(self.values)
        if sizes.size < ENOUGH and not self.complete:

            def some(box: Box) -> np.ndarray:
                found = _usable_sizes(self._finite(box))
                return found[:: found.size // 256 + 1].copy()

            sizes = np.concatenate(list(map_boxes(some, self._parts())))
        return float(np.partition(sizes, sizes.size // 4)[sizes.size // 4]) if sizes.size else 0.0

    @cached_property
    def extremes(self) -> Extremes:
        def of(box: Box) -> tuple[float, float]:
            values = self._finite(box)
            values = np.abs(values) if values.dtype.kind == "c" else values
            low, high = float(values.min()), float(values.max())
            unmasked = low if low > MASKED else float((values * (values > MASKED)).min())
            return max(high, -unmasked), max(high, -low)

        found = [(0.0, 0.0), *map_boxes(of, self._parts())]
        return Extremes(*map(max, zip(*found, strict=True)))

    @cached_property
    def whole(self) -> bool:
        if is_integral(self.tensor.dtype):
            return True
        if not _all_whole(self.values):
            return False
        return self.complete or all(map_boxes(lambda box: _all_whole(self._finite(box)), self._parts()))

    @property
    def counts_things(self) -> bool:
        """Whole numbers, small enough that their dtype could have shown a fraction."""
        dtype = self.tensor.dtype
        return self.whole and (is_integral(dtype) or self.extremes.widest * float_limits(dtype).epsilon < 1)

    @property
    def precision(self) -> str:
        dtype = self.tensor.dtype
        if is_integral(dtype):
            return "fp32"
        epsilon = float_limits(dtype).epsilon
        name = STORED_PRECISIONS.get(max(epsilon, 2**-52), "fp8")
        if name == "fp64":
            # Text and widened copies come from float32 runs; round numbers say nothing either way.
            narrow = self.values.astype(np.complex64 if self.values.dtype.kind == "c" else np.float32)
            if not self.tensor.origin.typed or (np.array_equal(narrow, self.values, True) and not self.whole):
                return "fp32"
        return name


def default_tolerance(pair: Pair, stated_precision: str | None) -> Tolerance:
    sides = pair.reference, pair.candidate
    if any(is_integral(side.dtype) and side.origin.typed for side in sides):
        return Tolerance(0.0, 0.0, "integers are exact")
    with np.errstate(all="ignore"):
        r, c = (Survey(side, pair.mask) for side in sides)
        if r.whole and c.whole and (r.counts_things or c.counts_things):
            return Tolerance(0.0, 0.0, "whole numbers are exact")
        name = stated_precision or max(r.precision, c.precision, key=lambda name: PRECISIONS[name].epsilon)
        precision = PRECISIONS[name]
        atol, rtol, basis = precision.atol * r.typical, precision.rtol, f"{name} default"
        if r.whole and 0 < r.extremes.widest * precision.epsilon < 1 / 8:  # the next whole number never passes
            atol, rtol = min(atol, 0.25), min(rtol, 0.25 / r.extremes.widest)
        elif (floor := _noise_floor(r, c, precision)) > atol:
            atol, basis = floor, f"{basis}, above the noise at true zeros"
        for side in sides:
            step = 0 if is_integral(side.dtype) else float_limits(side.dtype).smallest
            if atol < step < rtol * r.extremes.largest:  # subnormals have fewer digits
                atol = step
    for origin in (side.origin for side in sides):
        if origin.decimals is not None and 10.0**-origin.decimals > 0.1 * atol:
            atol, basis = atol + 0.5 * 10.0**-origin.decimals, f"{basis}, at {origin.decimals} decimals"
        if origin.significant is not None and 10.0 ** (1 - origin.significant) > 0.1 * rtol:
            rtol, basis = rtol + 5 * 10.0**-origin.significant, f"{basis}, at {origin.significant} digits"
    return Tolerance(atol, rtol, basis)


def _noise_floor(r: Survey, c: Survey, precision: Precision) -> float:
    """The size of rounding noise, if that is what the reference's small values are; otherwise zero.

    Noise is told from small signal by the two runs disagreeing on it outright. Without that test, one huge value
    would excuse any error in the rest.
    """
    sizes = np.abs(r.values)
    small = (sizes > 0) & (sizes <= r.typical)
    disputed = np.count_nonzero(small & (np.abs(c.values - r.values) > 0.25 * sizes))
    if disputed <= 0.1 * np.count_nonzero(small):
        return 0.0
    largest = r.extremes.largest
    is_sentinel = largest >= 1e30 or (largest >= -MASKED and math.log10(largest) % 1 == 0)
    floor = precision.noise * largest
    return floor if r.typical <= floor and not is_sentinel else 0.0


def _usable_sizes(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return sizes[(sizes > 0) & (sizes < np.inf) & (values.real > MASKED)]


def _all_whole(values: np.ndarray) -> bool:
    return not (np.abs(values - np.rint(values)) > 0).any()
