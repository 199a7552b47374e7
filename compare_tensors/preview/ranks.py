"""One integer a value that says how much it deserves to be seen, so that a plain maximum finds the worst.

From the top: two bits of status, the leading bits of the absolute error, a bit for ties, and room for a position.
The bits of non-negative floats sort as the floats do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.core import blocks
from compare_tensors.core.dtypes import difference, wide
from compare_tensors.core.tensor import Box, Pair, Shape
from compare_tensors.core.tolerance import Tolerance

MASKED, PASSING, SHARED_NAN, FAILING = STATUSES = range(4)
POSITION = np.uint64(2**20 - 1)  # a box holds fewer values than this
EXPONENTS = 2048  # of float64; the last is that of infinity, which also stands for an unmatched NaN
_STATUS_SHIFT = 62
_EXPONENT_SHIFT = 51
DENSE_SHARE = 0.25  # with more values than this to check, checking all is faster than picking them out
_NAMED = np.uint64(2**20)
_ERROR = np.uint64(2**_STATUS_SHIFT - 2**21)


@dataclass(frozen=True)
class RankedBox:
    reference: np.ndarray
    candidate: np.ndarray
    ranks: np.ndarray


@dataclass(frozen=True)
class Ranker:
    pair: Pair
    tolerance: Tolerance
    named: Shape | None = None  # the element that the report calls the worst, which therefore wins ties
    largest: Shape | None = None  # and that of the largest error

    def boxes(self) -> list[Box]:
        reference, candidate = self.pair.reference, self.pair.candidate
        return small_boxes(reference.shape, reference.order, candidate.order)

    def rank(self, box: Box) -> RankedBox:
        pair = self.pair
        reference, candidate = pair.reference.read(box), pair.candidate.read(box)
        with np.errstate(all="ignore"):
            ranks = self._ranks(np.ravel(reference), np.ravel(candidate)).reshape(reference.shape)
        if self.named is not None:
            within = [(at - part.start, part.stop - part.start) for at, part in zip(self.named, box, strict=True)]
            if all(0 <= at < length for at, length in within):
                ranks[tuple(at for at, _ in within)] |= _NAMED
        if pair.mask is not None:
            ranks *= pair.mask.read(box).astype(bool, copy=False)
        return RankedBox(reference, candidate, ranks)

    def _ranks(self, reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
        errors = difference(reference, candidate)
        errors = np.abs(errors, out=errors if errors.dtype.kind == "f" else None)
        beyond = ~(errors <= self.tolerance.atol)
        doubtful = slice(None) if np.count_nonzero(beyond) > DENSE_SHARE * beyond.size else np.flatnonzero(beyond)
        left, right, large = reference[doubtful], candidate[doubtful], errors[doubtful]
        outside = ~self.tolerance.allows(left, right)
        statuses = PASSING + outside * np.uint8(FAILING - PASSING)  # faster than np.where
        if not large.max(initial=0) < np.inf:
            odd = np.flatnonzero(~np.isfinite(large))
            agreed = self.pair.agree_nonfinite(wide(left[odd]), wide(right[odd]))
            large[odd] = np.where(agreed, 0, np.inf)
            statuses[odd] = np.where(agreed, np.where(np.isnan(wide(left[odd])), SHARED_NAN, PASSING), FAILING)
            errors[doubtful] = large
        ranks = errors.view(np.uint64)
        ranks >>= 1  # the sign bit is zero, so this frees two bits
        ranks &= _ERROR
        ranks |= np.uint64(PASSING << _STATUS_SHIFT)
        ranks[doubtful] ^= np.left_shift(statuses ^ np.uint8(PASSING), _STATUS_SHIFT, dtype=np.uint64)
        return ranks


def small_boxes(shape: Shape, *orders: Sequence[int]) -> list[Box]:
    """For arithmetic in float64, whose temporaries should stay in the cache."""
    # glibc hands freed memory back, to be faulted in again for every box, until it has seen a larger block freed.
    np.empty(16 << 20, np.uint8)
    return blocks.boxes(shape, *orders, budget=max(blocks.BUDGET // 4, 1))


def status(ranks: np.ndarray) -> np.ndarray:
    return (ranks >> _STATUS_SHIFT).astype(np.uint8)


def error(ranks: np.ndarray) -> np.ndarray:
    """The absolute error, to nine digits."""
    return ((ranks & _ERROR) << 1).view(np.float64)


def shared_nans_as_equal(ranks: np.ndarray) -> np.ndarray:
    return np.where(status(ranks) == SHARED_NAN, np.uint64(PASSING << _STATUS_SHIFT), ranks)


def tally(ranks: np.ndarray) -> np.ndarray:
    """Counts by [status, exponent of the error]."""
    bins = (ranks >> _EXPONENT_SHIFT).view(np.int64).ravel("K")
    return np.bincount(bins, minlength=len(STATUSES) * EXPONENTS).reshape(-1, EXPONENTS)
