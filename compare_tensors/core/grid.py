"""Choosing the positions of a sample: the same for the same shape, and in step with no period of the data."""

import math
from functools import lru_cache

import numpy as np

from compare_tensors.core.tensor import Shape

Grid = tuple[np.ndarray, ...]  # the indices kept of each axis, ascending

SAMPLE_SIZE = 8192


@lru_cache(maxsize=64)
def choose_grid(
    shape: Shape, through: tuple[Shape, ...] = (), size: int = SAMPLE_SIZE, complete: int | None = None
) -> Grid:
    """About `size` positions that include those in `through`, times the whole of the axis `complete`."""
    counts = list(shape)
    free = sorted((axis for axis in range(len(shape)) if axis != complete), key=shape.__getitem__)
    if math.prod(shape[axis] for axis in free) > size:
        room = float(size)
        if len(free) > 2 and size >= 1024:  # rows need enough values to be fitted one by one
            last = max(free)
            free.remove(last)
            counts[last] = min(shape[last], max(32, size // math.prod(shape[axis] for axis in free)))
            room /= counts[last]
        for done, axis in enumerate(free):
            counts[axis] = max(1, min(shape[axis], round(room ** (1 / (len(free) - done)))))
            room /= counts[axis]
    return tuple(
        _scattered(length, count, [point[axis] for point in through])
        for axis, (length, count) in enumerate(zip(shape, counts, strict=True))
    )


def _scattered(length: int, count: int, wanted: list[int]) -> np.ndarray:
    """About `count` indices from all over an axis, and those that are `wanted`."""
    if count == length:
        return np.arange(length)
    run = count // 256 if length > 16 * count >= 16 * 512 else 1  # a file gives a run for the price of one value
    indices = (_spread(length // run, count // run)[:, None] * run + np.arange(run)).ravel()
    return np.array(sorted({*indices.tolist(), *wanted})) if wanted else indices


@lru_cache(maxsize=64)
def _spread(length: int, count: int) -> np.ndarray:
    """One index from each of `count` equal parts."""
    edges = np.arange(count + 1) * length // count
    return edges[:-1] + (scrambled(count) * (edges[1:] - edges[:-1])).astype(np.intp)


@lru_cache(maxsize=64)
def scrambled(count: int, seed: int = 0) -> np.ndarray:
    """Fixed pseudo-random numbers in [0, 1), by SplitMix64; importing numpy.random would slow a short run."""
    state = (np.arange(1, count + 1, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) / 2.0**53


def thinned(values: np.ndarray, count: int) -> np.ndarray:
    """At most `count` entries of the first axis, from the same places for the same length."""
    return values if len(values) <= count else values[_spread(len(values), count)]


def other_axes(rank: int, axis: int) -> Shape:
    return tuple(other for other in range(rank) if other != axis)


def by_index(values: np.ndarray, axis: int) -> np.ndarray:
    """A row for each index of `axis`."""
    return values.transpose(axis, *other_axes(values.ndim, axis)).reshape(values.shape[axis], -1)
