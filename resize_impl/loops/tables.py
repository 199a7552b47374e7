"""Taps, repacked as the loops read them: sparse rows for blending, and blocks of lanes for picking."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from ..memory import aligned
from ..taps import Taps
from . import dots, machine
from .elements import FIXED_POINT_BITS, Element

_LARGEST_REPEATED_TABLE = 2**22
"""Picking repeats each weight for every channel and lane. Past this many, blending whole pixels is leaner."""


_MOST_PAIRED_TAPS = 12
"""This many 14-bit weights move a byte by less than a tenth of a level."""


def as_work(weights: np.ndarray, work: np.dtype) -> np.ndarray:
    return (weights * 2**FIXED_POINT_BITS if work.kind == "i" else weights).astype(work)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Output r sums `weights[k] * input[sources[k]]` for k in `starts[r]:starts[r + 1]`; sources rise within it."""

    in_length: int
    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    @property
    def out_length(self) -> int:
        return len(self.starts) - 1


def _corners(taps: Taps) -> tuple[np.ndarray, np.ndarray]:
    """Two linear taps for every output, as `joint` summation has them."""
    pixels = np.minimum(taps.first[:, None] + np.arange(2), taps.in_length - 1)
    weights = np.pad(taps.weights, [(0, 0), (0, 2 - taps.width)])
    on_last = (np.where(pixels == taps.in_length - 1, weights, 0).sum(axis=1) == 1)[:, None]
    return np.where(on_last, taps.in_length - 1, pixels), np.where(on_last, 0.5, weights)


def sparse(axes: list[Taps], work: np.dtype, as_corners: bool = False) -> Sparse:
    """The taps of neighbouring axes as those of one flattened axis, without the zero weights."""
    real = np.float32 if work == np.float32 else np.float64
    in_length, sources, weights = 1, np.zeros((1, 1), np.intp), np.ones((1, 1), real)
    for taps in axes:
        pixels, shares = _corners(taps) if as_corners else (taps.indices, taps.weights)
        shape = len(sources) * taps.out_length, -1
        sources = (sources[:, None, :, None] * taps.in_length + pixels[:, None, :]).reshape(shape)
        weights = (weights[:, None, :, None] * shares.astype(real)[:, None, :]).reshape(shape)
        in_length *= taps.in_length
    kept = (weights != 0) | (work.kind == "u")
    starts = np.concatenate([[0], np.cumsum(kept.sum(axis=1))]).astype(np.int64)
    return Sparse(in_length, starts, sources[kept].astype(np.int32), as_work(weights[kept], work))


@dataclass(frozen=True, eq=False)
class Blocks:
    """A row's outputs, cut into blocks whose first taps all lie in one window of the source."""

    taps: Taps
    channels: int
    itemsize: int
    work: np.dtype
    sources: np.ndarray
    """The first tap of each output, a row for each block."""
    dotted: Element | None

    @property
    def taps_at_once(self) -> int:
        return dots.TAPS[self.dotted] if self.dotted else 1

    @property
    def steps(self) -> int:
        return -(-self.taps.width // self.taps_at_once)

    @property
    def tables(self) -> int:
        span = _span(self.sources) + (self.taps_at_once - 1) * self.channels
        return 1 if span * self.itemsize <= machine.table_bytes(self.itemsize) else 2

    @property
    def cycles(self) -> float:
        """Roughly, for one row."""
        per_tap = 0.5 + 0.6 * self.tables if machine.table_bytes(self.itemsize) else _lanes(self.work) / 2
        return len(self.sources) * (1.5 + self.steps * per_tap)

    def packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each block's window, its indices into that, and its weights by tap and lane."""
        (count, length), lanes, width = self.sources.shape, _lanes(self.work), self.taps.width
        windows = self.sources.min(axis=1).astype(np.int64)
        if machine.table_bytes(self.itemsize):
            index_type, index_lanes = np.dtype(f"u{self.itemsize}"), machine.REGISTER_BYTES // self.itemsize
        else:
            index_type, index_lanes = np.dtype(np.int32), lanes
        indices = aligned(count * index_lanes * index_type.itemsize).view(index_type).reshape(count, index_lanes)
        offsets = (self.sources - windows[:, None])[:, :, None] + np.arange(self.taps_at_once) * self.channels
        indices[:] = 0
        spacing = 2 if self.dotted == dots.PAIRS else 1
        indices[:, : offsets[0].size * spacing : spacing] = offsets.reshape(count, -1)
        if self.work.kind == "u":  # Copying reads no weights.
            return windows, indices, np.zeros(0, self.work)
        by_output = _blocked(np.repeat(as_work(self.taps.weights, self.work), self.channels, axis=0), length)
        weights = aligned(count * width * machine.REGISTER_BYTES).view(self.work).reshape(count, width, lanes)
        weights[:, :, length:], weights[:, :, :length] = 0, by_output.transpose(0, 2, 1)
        if self.dotted:
            parts = dots.split(weights) if self.dotted == dots.LIMBS else dots.paired(weights)
            weights = aligned(parts.nbytes)
            weights[:] = parts.view(np.uint8).ravel()
        return windows, indices, weights


def _lanes(work: np.dtype) -> int:
    return machine.REGISTER_BYTES // work.itemsize


def _blocked(values: np.ndarray, length: int) -> np.ndarray:
    if len(values) % length:
        values = np.concatenate([values, np.repeat(values[-1:], -len(values) % length, axis=0)])
    return values.reshape(-1, length, *values.shape[1:])


def _span(sources: np.ndarray) -> int:
    return int((sources.max(axis=1) - sources.min(axis=1)).max()) + 1


def _dotted(taps: Taps, source: Element, work: np.dtype, is_approximate: bool) -> Element | None:
    if not machine.DOTS_BYTES or source.name != "uint8" or np.abs(taps.weights).max() > 1.9:
        return None
    if work.kind == "i":
        return dots.LIMBS
    return dots.PAIRS if is_approximate and taps.width <= _MOST_PAIRED_TAPS else None


def blocks(taps: Taps, channels: int, source: Element, work: np.dtype, is_approximate: bool = False) -> Blocks | None:
    """The longest blocks that the processor can pick, or None where blending whole pixels is better."""
    lanes, itemsize = _lanes(work), source.size
    dotted = _dotted(taps, source, work, is_approximate)
    at_once = dots.TAPS[dotted] if dotted else 1
    if channels >= 2 * lanes or (channels > 4 and taps.weights.size * channels > _LARGEST_REPEATED_TABLE):
        return None
    sources = taps.first if channels == 1 else (taps.first[:, None] * channels + np.arange(channels)).ravel()
    window = (2 * machine.table_bytes(itemsize) // itemsize or 2**31) - (at_once - 1) * channels
    length = lanes
    if _span(_blocked(sources, lanes)) > window:
        length = bisect_left(range(1, lanes), True, key=lambda n: _span(_blocked(sources, n)) > window)
    if length < min(channels, lanes) or (length < 4 and taps.weights.size * lanes > _LARGEST_REPEATED_TABLE):
        return None
    return Blocks(taps, channels, itemsize, work, _blocked(sources, length), dotted)
