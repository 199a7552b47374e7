"""The elements of a pair that a reader wants to be taken to. A NaN must not hide the largest error, nor the reverse."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from compare_tensors.core.tensor import Box, Shape
from compare_tensors.preview import ranks


class Kind(StrEnum):
    WORST = "worst"  # of the finite errors; one outside the tolerance comes before any within it
    LARGEST = "largest"  # where that is another element, which a relative tolerance allows
    STRAY = "stray"  # a NaN or infinity that the other side lacks
    SHARED = "shared"  # a NaN on both sides


@dataclass(frozen=True)
class Landmark:
    kind: Kind
    index: Shape
    reference: np.generic
    candidate: np.generic
    rank: int = 0

    @property
    def precedence(self) -> tuple[int, Shape]:
        return -self.rank, self.index


def in_box(box: Box, ranked: ranks.RankedBox, tally: np.ndarray) -> list[Landmark]:
    """The foremost of each kind that the box has."""

    def foremost(kind: Kind, scores: np.ndarray) -> Landmark:
        at = np.unravel_index(scores.argmax(), scores.shape)
        index = tuple(int(offset) + part.start for offset, part in zip(at, box, strict=True))
        return Landmark(kind, index, ranked.reference[at], ranked.candidate[at], int(scores[at]))

    found, finite = [], ranked.ranks
    if tally[ranks.FAILING, -1]:
        is_stray = np.isinf(ranks.error(finite))
        found.append(foremost(Kind.STRAY, is_stray))
        finite = finite * ~is_stray
    if tally[ranks.SHARED_NAN].any():
        is_shared = ranks.status(finite) == ranks.SHARED_NAN
        found.append(foremost(Kind.SHARED, is_shared))
        finite = finite * ~is_shared
    worst = foremost(Kind.WORST, finite)
    rank = np.array([worst.rank], np.uint64)
    return [*found, worst] if ranks.error(rank).item() or ranks.status(rank).item() == ranks.FAILING else found


def in_order(found: list[Landmark], strays: int, finite_mismatches: int) -> tuple[Landmark, ...]:
    """One of each kind. The first is of the kind that most mismatches have."""
    best = {each.kind: each for each in sorted(found, key=lambda each: each.precedence, reverse=True)}
    kinds = [Kind.STRAY, *Kind] if strays > finite_mismatches else list(Kind)
    return tuple(best[kind] for kind in dict.fromkeys(kinds) if kind in best)
