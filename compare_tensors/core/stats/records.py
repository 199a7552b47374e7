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


class Element(NamedTuple):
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
    worst: tuple[Element, ...] = ()  # of the mismatches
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


def severest_first(element: Element) -> tuple[float, Shape]:
    return -element.error, element.index


def merge(parts: Sequence[Stats]) -> Stats:
    """Means and RMS values are merged rather than sums, which could overflow."""
    if len(parts) <= 1:
        return parts[0] if parts else Stats()
    finite = sum(part.finite for part in parts)
    measured = [(part, part.finite / finite) for part in parts if part.finite]

    def rms(name: str) -> float | None:
        return math.hypot(*(getattr(part, name) * math.sqrt(weight) for part, weight in measured)) if finite else None

    reference_rms, candidate_rms, cosine = rms("reference_rms"), rms("candidate_rms"), None
    if reference_rms and candidate_rms:
        cosine = math.fsum(
            weight * part.cosine * (part.reference_rms / reference_rms) * (part.candidate_rms / candidate_rms)
            for part, weight in measured
            if part.cosine and part.reference_rms and part.candidate_rms
        )
    top = min((part for part, _ in measured), key=lambda p: (-(p.max_abs or 0), p.max_abs_index or ()), default=Stats())
    spans = [part.bounds for part in parts if part.bounds is not None]
    return Stats(
        count=sum(part.count for part in parts),
        finite=finite,
        mismatched=sum(part.mismatched for part in parts),
        mismatched_nonfinite=sum(part.mismatched_nonfinite for part in parts),
        reference_nonfinite=NonFinite(*map(sum, zip(*(part.reference_nonfinite for part in parts), strict=True))),
        candidate_nonfinite=NonFinite(*map(sum, zip(*(part.candidate_nonfinite for part in parts), strict=True))),
        max_abs=top.max_abs,
        max_abs_index=top.max_abs_index,
        mean_abs=sum((part.mean_abs or 0) * weight for part, weight in measured) if finite else None,
        rmse=rms("rmse"),
        reference_rms=reference_rms,
        candidate_rms=candidate_rms,
        cosine=None if cosine is None else max(-1.0, min(1.0, cosine)) if top.max_abs else 1.0,
        passing_atol=max((part.passing_atol for part in parts if part.passing_atol is not None), default=None),
        worst=tuple(sorted((element for part in parts for element in part.worst), key=severest_first)[:WORST]),
        bounds=tuple((min(axis)[0], max(last for _, last in axis)) for axis in zip(*spans, strict=True))
        if spans
        else None,
    )
