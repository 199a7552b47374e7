"""Walking tensors in cache-sized boxes, on several threads, and sampling them."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from compare_tensors.core.processors import THREADS
from compare_tensors.core.tensor import Box, Runs, Shape, Tensor, extent, row_major_strides, whole

# Smaller boxes spend their time waiting for the interpreter's lock; larger ones leave the cache.
BUDGET = 1 << 19
SAMPLE = 4096
BATCH = 32  # results held at once, per thread
GOLDEN = (math.sqrt(5) - 1) / 2

Result = TypeVar("Result")


def boxes(shape: Sequence[int], *orders: Sequence[int], budget: int | None = None) -> list[Box]:
    """Cover `shape` with boxes of at most `budget` values, long in the axes that are fastest in each storage order."""
    budget = budget or BUDGET
    if math.prod(shape) <= budget:
        return [] if 0 in shape else [whole(shape)]
    cuts = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, _box_lengths(shape, orders, budget), strict=True)
    ]
    return list(itertools.product(*cuts))


def _box_lengths(shape: Sequence[int], orders: Sequence[Sequence[int]], budget: int) -> list[int]:
    lengths = [1] * len(shape)
    distinct = list(dict.fromkeys(tuple(a for a in order if shape[a] > 1) for order in orders or [range(len(shape))]))
    for turn, order in enumerate(distinct, start=1):
        allowance = round(budget ** (turn / len(distinct)))
        for axis in reversed(order):
            room = max(lengths[axis], allowance * lengths[axis] // math.prod(lengths))
            lengths[axis] = math.ceil(shape[axis] / math.ceil(shape[axis] / room))
            if lengths[axis] < shape[axis]:
                break
    return lengths


def map_boxes(function: Callable[[Box], Result], parts: Sequence[Box]) -> Iterator[Result]:
    """Yield `function` of each box, in order. The first comes alone, so that a caller who gives up has paid little."""
    if parts:
        yield function(parts[0])
    for start in range(1, len(parts), BATCH * THREADS):
        yield from _in_parallel(function, parts[start : start + BATCH * THREADS])


def _in_parallel(function: Callable[[Box], Result], parts: Sequence[Box]) -> list[Result]:
    results: list[Any] = [None] * len(parts)
    failures: list[BaseException] = []
    turns = itertools.count()

    def work() -> None:
        try:
            while not failures and (turn := next(turns)) < len(parts):
                results[turn] = function(parts[turn])
        except BaseException as error:  # Ctrl-C too: it must stop the other threads
            failures.append(error)

    others = [threading.Thread(target=work, daemon=True) for _ in range(min(THREADS, len(parts)) - 1)]
    for thread in others:
        thread.start()
    work()
    for thread in others:
        thread.join()
    if failures:
        raise failures[0]
    return results


def sample(*tensors: Tensor, count: int = SAMPLE) -> list[np.ndarray]:
    """About `count` values from the same places of each tensor, however it is stored; all of them up to twice that."""
    if tensors[0].size <= 2 * count:
        return [tensor.array().ravel() for tensor in tensors]
    runs = _sample_runs(tensors[0].shape, count)
    return [tensor.read_many(runs) for tensor in tensors]


def sampled_places(shape: Shape, count: int = SAMPLE) -> np.ndarray:
    """The flat index of each value that `sample` takes."""
    size = math.prod(shape)
    return np.arange(size) if size <= 2 * count else _sample_runs(shape, count).places


@lru_cache(64)
def _sample_runs(shape: Shape, count: int) -> Runs:
    """Short row-major runs: one from each stretch of the tensor, at an offset that no period can follow."""
    lengths = _box_lengths(shape, (), max(1, math.isqrt(count) // 2))
    grid = [math.ceil(length / step) for length, step in zip(shape, lengths, strict=True)]
    stretch = np.arange(max(1, count // math.prod(lengths)))
    edges = np.append(stretch, stretch.size) * math.prod(grid) // stretch.size
    chosen = edges[:-1] + (np.diff(edges) * (stretch * GOLDEN % 1)).astype(np.int64)
    runs = [
        tuple(slice(i * step, min((i + 1) * step, n)) for i, step, n in zip(cell, lengths, shape, strict=True))
        for cell in np.transpose(np.unravel_index(chosen, grid)).tolist()
    ]
    firsts = np.array([[part.start for part in run] for run in runs]) @ row_major_strides(shape)
    spans = [(first, math.prod(extent(run))) for first, run in zip(firsts.tolist(), runs, strict=True)]
    return Runs(runs, spans, np.concatenate([np.arange(first, first + length) for first, length in spans]))
