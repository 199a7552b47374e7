"""Walking tensors in cache-sized boxes, on several threads."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from compare_tensors.core.processors import THREADS
from compare_tensors.core.tensor import Box, whole

# Smaller boxes spend their time waiting for the interpreter's lock; larger ones leave the cache.
BUDGET = 1 << 19
BATCH = 32  # results held at once, per thread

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
