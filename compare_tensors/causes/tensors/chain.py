"""Causes that are needed together, and the rules that keep chance out of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from compare_tensors.causes.fits import rms
from compare_tensors.causes.tensors.case import Case, Step
from compare_tensors.causes.tensors.curves import leaves_a_curve
from compare_tensors.causes.tensors.shift import only_cuts_an_edge
from compare_tensors.core.wording import number
from compare_tensors.results.findings import Worded


@dataclass(frozen=True, eq=False)
class Chain:
    start: Case
    steps: tuple[Step, ...] = ()

    @property
    def case(self) -> Case:
        return self.steps[-1].result if self.steps else self.start

    @property
    def causes(self) -> set[str]:
        return {step.cause for step in self.steps}

    @property
    def bits(self) -> float:
        return sum(step.bits for step in self.steps)

    @property
    def drops_data(self) -> bool:
        """Padding that holds values may be no padding: picking and reordering find the input in any upsampling."""
        skewed = self.start.aligned and self.case.shape != self.start.shape and "packed" in self.causes
        return skewed or any(step.params.get("padding") == "values" for step in self.steps)

    def before(self, position: int) -> Case:
        """What the step at this position was proposed for."""
        return (self.start, *(step.result for step in self.steps[:-1]))[position]

    @property
    def may_erase_noise(self) -> bool:
        """An activation that changes little may be flattening noise on values that have been through it already."""
        samples = (self.before(i).sample for i, step in enumerate(self.steps) if step.cause == "activation")
        return any(sample.failing_share < 0.5 or sample.misfit < 1 for sample in samples)

    @property
    def mimics_a_curve(self) -> bool:
        """An activation and a line together come close to any gentle curve, so they must do far better than close."""
        if [step.cause for step in self.steps[-2:]] != ["activation", "affine"]:
            return False
        return not self.case.sample.misfit < 0.002 * self.before(-2).sample.bend

    def improves(self, factor: float) -> bool:
        """A fit can nudge noise under the limit by luck; a real cause takes most of the error away."""
        after = self.case.sample
        return all(
            (after.excess <= factor * case.sample.excess < math.inf and self.steps[-1].cause != "affine")
            or after.misfit <= factor**2 * case.sample.misfit < math.inf
            or after.excess < case.sample.excess == math.inf
            for case in {self.start, self.before(-1)}
            if case.aligned
        )

    def is_credible(self) -> bool:
        if not self.steps:
            return True
        if self.causes == {"reshaped"}:  # values that are all within the tolerance of each other pass in any order
            sample = self.case.sample
            jitter = 2 * rms(sample.grain("reference")) + 1e-4 * sample.typical
            return bool(sample.misfit < 0.5 or sample.deviation <= jitter or sample.usable.sum() < 16)
        if self.mimics_a_curve or not self.improves(0.1 if self.steps[-1].cause == "activation" else 0.4):
            return False
        return not self._is_a_near_twin() and self.case.sample.is_telling(self.bits, lossy=self.may_erase_noise)

    def _is_a_near_twin(self) -> bool:
        """The last step passes, but what it leaves belongs to something that resembles it."""
        last, before, after = self.steps[-1], self.before(-1), self.case.sample
        if last.cause == "shifted" and before.aligned:
            return only_cuts_an_edge(before, last)
        if last.cause == "affine" and len(self.steps) > 1 and (offsets := self.steps[-2].params.get("offsets")):
            # In a patch of sky, each colour is a line of the next.
            return any(offsets[axis] and self.start.shape[axis] <= 4 for axis in last.params["axes"])
        if last.params.get("function") == "relu" and (after.sides(last.params["side"])[0] < -after.typical / 100).any():
            return True  # a GELU or a SiLU
        return last.cause == "activation" and leaves_a_curve(after)

    def findings(self, verified: bool = True, evidence: str = "", **params: float) -> list[Worded]:
        findings = [
            Worded(s.cause, s.summary, {**s.params, **params}, fix=s.fix, verified=verified) for s in self.steps
        ]
        return [*findings[:-1], replace(findings[-1], evidence=evidence)] if findings else []

    @property
    def pronoun(self) -> str:
        return {1: "it", 2: "both"}.get(len(self.steps), "all of these")

    def proof(self) -> str:
        what = self.pronoun
        if self.steps[-1].cause == "overflow":
            return "Every other value passes."
        if self.case.forgiving:
            return "Each value is within what one step of that format, before the activation, makes of it."
        after = number(float(self.case.stats.max_abs or 0), 2)
        verb = "Accounting for" if self.causes & {"activation", "precision", "overflow", "resized"} else "Undoing"
        before = self.start.stats.max_abs if self.start.aligned and not self.start.stats.mismatched_nonfinite else None
        if before is None:
            return f"{verb} {what} makes the comparison pass, with a largest error of {after}."
        return f"{verb} {what} takes the largest error from {number(float(before), 2)} to {after}."
