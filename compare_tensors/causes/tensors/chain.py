"""Causes that are needed together, and the rule of `causes.proof` applied to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from compare_tensors.causes.tensors.case import Case
from compare_tensors.results.findings import Cause, Proof
from compare_tensors.results.tensor_findings import Passes, TensorFinding, WithinAStep

_MOST_LEFT = 0.4  # of the error that there was
_NOT_UNDONE = {Cause.ACTIVATION, Cause.PRECISION, Cause.OVERFLOW, Cause.RESIZED}  # these lose information


@dataclass(frozen=True)
class Proposal:
    """A step of a chain: a cause, the case that is left once it is accounted for, and its proposer's caveats."""

    finding: TensorFinding
    result: Case
    bits: float = 4.0  # what choosing this one among its kind could buy by chance, on the sample; inf for a hint
    repairs: int = 4  # the independent failing values that it must have to work on
    after: tuple[Proposal, ...] = ()  # steps that come with it and before it
    is_evident: bool = False  # the shapes show it, so the values need only pass
    is_doubtful: bool = False  # if it holds, something simpler still may
    drops_data: bool = False  # it leaves out values that may matter, so no other order or region is sought under it
    erases_noise: bool = False  # so that agreeing more closely than is asked proves nothing more
    is_lookalike: Callable[[Chain], bool] | None = None  # of a chain that ends in it: what is left shows another cause


@dataclass(frozen=True, eq=False)
class Chain:
    start: Case
    steps: tuple[Proposal, ...] = ()

    @property
    def case(self) -> Case:
        return self.steps[-1].result if self.steps else self.start

    @property
    def causes(self) -> set[str]:
        return {step.finding.cause for step in self.steps}

    @property
    def bits(self) -> float:
        return sum(step.bits for step in self.steps)

    @property
    def drops_data(self) -> bool:
        return any(step.drops_data for step in self.steps)

    def before(self, position: int) -> Case:
        """What the step at this position was proposed for."""
        return (self.start, *(step.result for step in self.steps[:-1]))[position]

    def is_credible(self) -> bool:
        """Whether the agreement that the steps bring is no accident."""
        if self.steps and (is_lookalike := self.steps[-1].is_lookalike) and is_lookalike(self):
            return False
        if self._fits_a_ramp():
            return False
        if all(step.is_evident for step in self.steps):
            return True
        lossy = any(step.erases_noise for step in self.steps)
        return self.improves() and self.case.sample.is_telling(self.bits, lossy=lossy)

    def _fits_a_ramp(self) -> bool:
        """Any part of a ramp is any other part, scaled and offset. So only an exact fit tells which was taken."""
        case = self.case
        picks_values = self.causes & {Cause.SHIFTED, Cause.RESIZED, Cause.PACKED}
        if not (picks_values and case.aligned and case.is_ramp_along(range(len(case.shape)))):
            return False
        return Cause.AFFINE in self.causes or not case.passes

    def improves(self, most_left: float = _MOST_LEFT) -> bool:
        """A fit can nudge noise under the limit by luck; a real cause takes most of the error away."""
        after = self.case.sample
        is_line = self.steps[-1].finding.cause == Cause.AFFINE  # which centres any one-sided error, as of a truncation
        return all(
            (after.excess <= most_left * case.sample.excess < math.inf and not is_line)
            or after.misfit <= most_left**2 * case.sample.misfit < math.inf
            or after.excess < case.sample.excess == math.inf
            for case in {self.start, self.before(-1)}
            if case.aligned
        )

    def findings(self, proof: Proof | None = None) -> list[TensorFinding]:
        """The last one carries the proof of them all."""
        findings = [step.finding for step in self.steps]
        return findings[:-1] + [replace(last, proof=proof) for last in findings[-1:]]

    def proof(self) -> Proof:
        """Of a chain whose case passes."""
        if self.case.forgiving:
            return WithinAStep()
        start = self.start
        before = start.stats.max_abs if start.aligned and not start.stats.mismatched_nonfinite else None
        after, is_undone = float(self.case.stats.max_abs or 0), not self.causes & _NOT_UNDONE
        return Passes(len(self.steps), None if before is None else float(before), after, is_undone)
