"""Measuring a pair of the same shape: numbers only, in one pass, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from compare_tensors.core import blocks, progress
from compare_tensors.core.blocks import boxes, map_boxes
from compare_tensors.core.dtypes import difference
from compare_tensors.core.stats.arithmetic import Scratch
from compare_tensors.core.stats.block import Block, Errors, Leaders
from compare_tensors.core.stats.records import NonFinite, Stats, ValuePair, merge
from compare_tensors.core.tensor import ArrayTensor, Box, Pair
from compare_tensors.core.tolerance import Tolerance

__all__ = ["NonFinite", "Stats", "ValuePair", "difference", "measure", "passes"]

MERGE_EVERY = 1024
MANY_BOXES = 32  # enough that twice their size still keeps every thread busy

Answer = TypeVar("Answer")


class Observer(Protocol[Answer]):
    """Gathers figures of its own during the pass."""

    def of_box(self, errors: Errors) -> Answer:
        """Called on any thread."""

    def add(self, answer: Answer, /) -> None:
        """Called on the caller's thread, in the order of the boxes."""


def measure(pair: Pair, tolerance: Tolerance, observer: Observer[Answer] | None = None) -> Stats:
    def measured(block: Block, tolerance: Tolerance) -> tuple[Stats, list[Answer]]:
        answers: list[Answer] = []
        if observer is None:
            return block.measure(tolerance), answers
        return block.measure(tolerance, lambda errors: answers.append(observer.of_box(errors))), answers

    parts: list[Stats] = []
    with progress.track("Comparing", pair.reference.size) as advance:
        for part, answers in _by_box(pair, tolerance, measured):
            if observer is not None:
                observer.add(*answers)
            parts.append(part)
            advance(part.count)
            if len(parts) == MERGE_EVERY:
                parts = [merge(parts)]
    return merge(parts)


def passes(pair: Pair, tolerance: Tolerance) -> bool:
    """The verdict alone, which takes about half the work, and stops once the pair is seen to fail."""
    return pair.reference.shape == pair.candidate.shape and all(_by_box(pair, tolerance, Block.passes))


def _by_box(pair: Pair, tolerance: Tolerance, ask: Callable[[Block, Tolerance], Answer]) -> Iterator[Answer]:
    order, leaders = pair.reference.order, Leaders()

    def answer(box: Box) -> Answer:
        with Scratch.borrowed() as scratch, np.errstate(all="ignore"):
            return ask(Block(pair, box, order, scratch, leaders), tolerance)

    # Arrays need no buffers to be read into, which leaves room for fewer and larger boxes.
    in_memory = isinstance(pair.reference, ArrayTensor) and isinstance(pair.candidate, ArrayTensor)
    budget = blocks.BUDGET * (2 if in_memory and pair.reference.size >= MANY_BOXES * blocks.BUDGET else 1)
    return map_boxes(answer, boxes(pair.reference.shape, order, pair.candidate.order, budget=budget))
