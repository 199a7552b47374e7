"""What a comparison found, as frozen records. The terminal, JSON, picture and page all draw from these."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from compare_tensors.core.stats import Stats
from compare_tensors.core.tensor import Pair, Shape
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.results.findings import Finding
from compare_tensors.results.noise import Budget, Noise

if TYPE_CHECKING:
    from compare_tensors.results.graph import GraphResult
    from compare_tensors.results.prediction import Prediction
    from compare_tensors.results.resize import ResizeResult
    from compare_tensors.results.tensor_findings import ErrorPattern

Verdict = Literal["match", "differ", "incomplete"]


@dataclass(frozen=True)
class TensorResult:
    name: str
    verdict: Verdict
    shape_reference: Shape
    shape_candidate: Shape
    dtype_reference: str
    dtype_candidate: str
    tolerance: Tolerance
    stats: Stats | None  # None when the shapes differ
    noise: Noise | None = None  # what the default rule measured
    budgets: tuple[Budget, ...] = ()
    percentiles: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # "abs", "ulp" -> "50" -> error
    findings: tuple[Finding, ...] = ()
    pattern: ErrorPattern | None = None  # what the error looks like, when no cause is verified
    prediction: Prediction | None = None
    name_candidate: str | None = None  # when it is another than `name`
    notes: tuple[str, ...] = ()
    # Gives the values again, for pictures; None where they were not kept.
    reopen: Callable[[], Pair] | None = field(default=None, compare=False, repr=False)

    @property
    def ok(self) -> bool:
        return self.verdict == "match"

    @property
    def differs(self) -> bool:
        return self.verdict == "differ"

    def passed(self) -> TensorResult:
        """As a match, with a tolerance that all its finite values are within."""
        assert self.stats is not None
        tolerance = replace(self.tolerance, atol=self.stats.passing_atol or self.tolerance.atol)
        return replace(
            self, verdict="match", tolerance=tolerance, stats=self.stats.without_mismatches(), findings=(), pattern=None
        )

    @property
    def identical(self) -> bool:
        return self.stats is not None and self.stats.identical

    @property
    def severity(self) -> float:
        """For ranking: the relative L2 error, and infinity for another shape or a stray non-finite value."""
        stats = self.stats
        return float("inf") if stats is None or stats.mismatched_nonfinite else stats.relative_l2 or 0.0


@dataclass(frozen=True)
class Unchecked:
    name: str
    reason: str


@dataclass(frozen=True)
class Comparison:
    tensors: tuple[TensorResult, ...] = ()
    reference: str = "reference"  # what to call each side
    candidate: str = "candidate"
    sources: tuple[str, ...] = ()  # the files and folders that were read, which no output may replace
    lone: bool = False  # one tensor against one, rather than sets or models
    only_reference: tuple[str, ...] = ()
    only_candidate: tuple[str, ...] = ()
    orders: tuple[tuple[str, ...], ...] = ()  # each set's names in its own order, which places those not compared
    named: tuple[str, ...] = ()  # tensors whose causes the user asked for
    common: bool = False  # being on one side only was allowed
    unchecked: tuple[Unchecked, ...] = ()
    notes: tuple[str, ...] = ()  # assumptions and advice, a sentence each
    findings: tuple[Finding, ...] = ()  # causes of the whole run
    graph: GraphResult | None = None
    resize: ResizeResult | None = None

    @property
    def verdict(self) -> Verdict:
        """The one place where facts become a verdict, whatever the sides were."""
        if self.resize is not None:
            return self.resize.verdict
        if self.graph is not None:
            judged = [result for result in self.tensors if result.name in self.graph.outputs]
            has_fault = self.graph.has_fault
        else:
            judged = list(self.tensors)
            has_fault = bool(self.only_reference or self.only_candidate) and not self.common
        if has_fault or any(result.differs for result in judged):
            return "differ"
        return "match" if not self.unchecked and all(result.ok for result in judged) else "incomplete"
