"""The statistics of a pair, and how those of its boxes add up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from compare_tensors.core.tensor import Shape

WORST = 5


class NonFinite(NamedTuple):
    nan: int = 0
    posinf: int = 0
    neginf: int = 0


class ValuePair(NamedTuple):
    index: Shape  # type: ignore[assignment]
    reference: float | complex
    candidate: float | complex
    error: float


@dataclass(frozen=True)
class Stats:
    """Errors are taken where both sides are finite, and are None when there is no such place."""

    count: int = 0
    finite: int = 0
    mismatched: int = 0
    mismatched_nonfinite: int = 0
    reference_nonfinite: NonFinite = NonFinite()  # noqa: RUF009
    candidate_nonfinite: NonFinite = NonFinite()  # noqa: RUF009
    max_abs: float | None = None
    max_abs_index: Shape | None = None
    mean_abs: float | None = None
    rmse: float | None = None
    reference_rms: float | None = None
    candidate_rms: float | None = None
    cosine: float | None = None  # None also when a side is all zeros
    passing_atol: float | None = None  # the least atol that passes the finite values, at the same rtol
    worst: tuple[ValuePair, ...] = ()  # of the mismatches
    bounds: tuple[tuple[int, int], ...] | None = None  # the first and last index with a mismatch, on each axis

    def without_mismatches(self) -> "Stats":
        """As they are under a tolerance that every value passes."""
        return replace(self, mismatched=0, passing_atol=None, worst=(), bounds=None)

    @property
    def identical(self) -> bool:
        return not self.mismatched and not self.max_abs

    @property
    def relative_l2(self) -> float | None:
        if not self.rmse:
            return self.rmse
        return self.rmse / self.reference_rms if self.reference_rms else math.inf

    @property
    def snr_db(self) -> float | None:
        relative = self.relative_l2
        return None if relative is None else -20 * math.log10(relative) if relative else math.inf


def severest_first(element: ValuePair) -> tuple[float, Shape]:
    return -element.error, element.index


def merge(parts: Sequence[Stats]) -> Stats:
    if len(parts) <= 1:
        return parts[0] if parts else Stats()
    spans = [part.bounds for part in parts if part.bounds is not None]
    bounds = tuple((min(axis)[0], max(last for _, last in axis)) for axis in zip(*spans, strict=True))
    return replace(
        _merged_errors([part for part in parts if part.finite]),
        count=sum(part.count for part in parts),
        mismatched=sum(part.mismatched for part in parts),
        mismatched_nonfinite=sum(part.mismatched_nonfinite for part in parts),
        reference_nonfinite=NonFinite(*map(sum, zip(*(part.reference_nonfinite for part in parts), strict=True))),
        candidate_nonfinite=NonFinite(*map(sum, zip(*(part.candidate_nonfinite for part in parts), strict=True))),
        passing_atol=max((part.passing_atol for part in parts if part.passing_atol is not None), default=None),
        worst=tuple(sorted((element for part in parts for element in part.worst), key=severest_first)[:WORST]),
        bounds=bounds if spans else None,
    )


def _merged_errors(parts: Sequence[Stats]) -> Stats:
    """Of parts with finite values. Means and RMS values are merged rather than sums, which could overflow."""
    if not parts:
        return Stats()
    finite = sum(part.finite for part in parts)

    def rms(name: str) -> float:
        return math.hypot(*(getattr(part, name) * math.sqrt(part.finite / finite) for part in parts))

    reference_rms, candidate_rms, cosine = rms("reference_rms"), rms("candidate_rms"), None
    top = min(parts, key=lambda part: (-(part.max_abs or 0), part.max_abs_index or ()))
    if reference_rms and candidate_rms:
        cosine = math.fsum(
            part.finite
            / finite
            * part.cosine
            * (part.reference_rms / reference_rms)
            * (part.candidate_rms / candidate_rms)
            for part in parts
            if part.cosine and part.reference_rms and part.candidate_rms
        )
        cosine = max(-1.0, min(1.0, cosine)) if top.max_abs else 1.0
    return Stats(
        finite=finite,
        max_abs=top.max_abs,
        max_abs_index=top.max_abs_index,
        mean_abs=sum((part.mean_abs or 0) * (part.finite / finite) for part in parts),
        rmse=rms("rmse"),
        reference_rms=reference_rms,
        candidate_rms=candidate_rms,
        cosine=cosine,
    )
