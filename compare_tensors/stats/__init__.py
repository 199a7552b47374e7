"""Measuring a pair of the same shape: numbers only, in one pass, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from compare_tensors import progress
from compare_tensors.blocks import boxes, map_boxes
from compare_tensors.dtypes import difference
from compare_tensors.stats.arithmetic import Scratch
from compare_tensors.stats.block import Block, Leaders
from compare_tensors.stats.records import Element, NonFinite, Stats, merge
from compare_tensors.tensor import Box, Pair
from compare_tensors.tolerance import Tolerance

__all__ = ["Element", "NonFinite", "Stats", "difference", "measure", "within"]

MERGE_EVERY = 1024


def measure(pair: Pair, tolerance: Tolerance) -> Stats:
    parts: list[Stats] = []
    with progress.track("Comparing", pair.reference.size) as advance:
        for part in _by_box(pair, tolerance):
            parts.append(part)
            advance(part.count)
            if len(parts) == MERGE_EVERY:
                parts = [merge(parts)]
    return merge(parts)


def within(pair: Pair, tolerance: Tolerance) -> Stats | None:
    """The statistics if the pair passes, and None as soon as it is seen not to."""
    if pair.reference.shape != pair.candidate.shape:
        return None
    parts = []
    for part in _by_box(pair, tolerance):
        if part.mismatched:
            return None
        parts.append(part)
    return merge(parts)


def _by_box(pair: Pair, tolerance: Tolerance) -> Iterator[Stats]:
    order, leaders = pair.reference.order, Leaders()

    def measure_box(box: Box) -> Stats:
        with Scratch.borrowed() as scratch, np.errstate(all="ignore"):
            return Block(pair, box, order, scratch, leaders).measure(tolerance)

    return map_boxes(measure_box, boxes(pair.reference.shape, order, pair.candidate.order))
