"""The weighted sum of whole rows, and the sparse tables that say which."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..remembered import remembered
from ..taps import SHARED_COUNT, Taps
from .elements import WEIGHT_BITS, Element
from .vectors import Address, inlined, lanes, spread, store, weigh, zeros

NO_RING = -1


def as_work(weights: np.ndarray, work: Element) -> np.ndarray:
    """int16 holds no weight above 1, and holds 1 as the nearest below, which moves no sum."""
    if work.is_signed:
        weights = np.minimum(np.rint(weights * 2 ** WEIGHT_BITS[work.name]), 2 ** (8 * work.size - 1) - 1)
    return weights.astype(work.name)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Output r sums `weights[k] * input[sources[k]]` for k in `starts[r]:starts[r + 1]`; sources never fall in it."""

    in_length: int
    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    selects: bool
    """Each output is a copy of one input."""

    @property
    def out_length(self) -> int:
        return len(self.starts) - 1

    @remembered
    def rises(self) -> bool:
        """Whether no source is read twice or out of turn."""
        return bool((self.sources[1:] > self.sources[:-1]).all())

    @remembered
    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that are read at all, and each source as its number among those."""
        is_used = np.zeros(self.in_length, bool)
        is_used[self.sources] = True
        return is_used.nonzero()[0].astype(np.int32), is_used.cumsum(dtype=np.int32)[self.sources] - 1

    @remembered
    def reach(self) -> int:
        """How many used inputs lie between the first that an output reads and the furthest read so far."""
        numbers, reads = self.used[1], self.starts[1:] > self.starts[:-1]
        lowest, highest = numbers[self.starts[:-1][reads]], numbers[self.starts[1:][reads] - 1]
        if highest[0] <= highest[-1]:
            highest = np.maximum.accumulate(highest)
        return int((highest - lowest).max())


def _corners(taps: Taps) -> tuple[np.ndarray, np.ndarray]:
    """Two linear taps for every output, as `joint` summation has them."""
    pixels = np.minimum(taps.first[:, None] + np.arange(2), taps.in_length - 1)
    weights = np.pad(taps.weights, [(0, 0), (0, 2 - taps.width)])
    on_last = (np.where(pixels == taps.in_length - 1, weights, 0).sum(axis=1) == 1)[:, None]
    return np.where(on_last, taps.in_length - 1, pixels), np.where(on_last, 0.5, weights)


def sparse(axes: tuple[Taps, ...], work: Element, as_corners: bool = False) -> Sparse:
    """The taps of neighbouring axes as those of one flattened axis, without the zero weights."""
    return (_shared if len(axes) < 2 and all(taps.is_short for taps in axes) else _sparse)(axes, work, as_corners)


def _sparse(axes: tuple[Taps, ...], work: Element, as_corners: bool) -> Sparse:
    real = np.float32 if work.name == "float32" else np.float64
    in_length, sources, weights = 1, np.zeros((1, 1), np.intp), np.ones((1, 1), real)
    for taps in axes:
        pixels, shares = _corners(taps) if as_corners else (taps.indices, taps.weights)
        shape = len(sources) * taps.out_length, -1
        sources = (sources[:, None, :, None] * taps.in_length + pixels[:, None, :]).reshape(shape)
        weights = (weights[:, None, :, None] * shares.astype(real)[:, None, :]).reshape(shape)
        in_length *= taps.in_length
    selects = work.copies or (weights.shape[1] == 1 and bool((weights == 1).all()))
    if work.name == "int16" and weights.max() > 1:  # Such a weight becomes two taps of one source.
        weights = np.stack([np.minimum(weights, 1), np.maximum(weights - 1, 0)], axis=2).reshape(len(weights), -1)
        sources = sources.repeat(2, axis=1)
    kept = np.arange(weights.size) if work.copies else weights.ravel().nonzero()[0]
    starts = kept.searchsorted(np.arange(0, weights.size + 1, weights.shape[1])).astype(np.int64)
    return Sparse(in_length, starts, sources.take(kept).astype(np.int32), as_work(weights.take(kept), work), selects)


_shared = lru_cache(SHARED_COUNT)(_sparse)


@inlined
def blend(
    target: Address,
    length: int,
    source: Address,
    stride: int,
    rows: Address,
    weights: Address,
    taps: int,
    shift: int,
    ring: int,
) -> None:
    """target[:length] = the sum of weights[k] times row (rows[k] + shift) & ring of the source.

    The last vector overlaps the one before, since AVX2 has no masks for small elements.
    """
    wide, narrow = zeros(weights, 4), zeros(weights, 1)
    at, last = 0, length - lanes(narrow)
    if last < 0:
        sums = narrow
        for k in range(taps):
            sums = weigh(sums, source + ((rows[k] + shift) & ring) * stride, spread(weights + k, narrow), length)
        store(target, sums, length)
    elif taps == 2:  # Linear: the commonest, and so short that looking up rows and weights would take half its time.
        upper, lower = source + ((rows[0] + shift) & ring) * stride, source + ((rows[1] + shift) & ring) * stride
        above, below = spread(weights, wide), spread(weights + 1, wide)
        while at + lanes(wide) <= length:
            store(target + at, weigh(weigh(wide, upper + at, above, None), lower + at, below, None), None)
            at += lanes(wide)
        while at < length:
            at = min(at, last)
            sums = weigh(narrow, upper + at, spread(weights, narrow), None)
            store(target + at, weigh(sums, lower + at, spread(weights + 1, narrow), None), None)
            at += lanes(narrow)
    else:
        while at + lanes(wide) <= length:
            many = wide
            for k in range(taps):
                many = weigh(many, source + (((rows[k] + shift) & ring) * stride + at), spread(weights + k, wide), None)
            store(target + at, many, None)
            at += lanes(wide)
        while at < length:
            sums, at = narrow, min(at, last)
            for k in range(taps):
                row = source + (((rows[k] + shift) & ring) * stride + at)
                sums = weigh(sums, row, spread(weights + k, narrow), None)
            store(target + at, sums, None)
            at += lanes(narrow)
