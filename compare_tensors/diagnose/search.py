"""The search for the shortest chain of causes that holds up, and the rules that keep chance out of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from compare_tensors.diagnose.activation import activation
from compare_tensors.diagnose.affine import affine, mostly_scaled
from compare_tensors.diagnose.axes import axis_order, reshaped
from compare_tensors.diagnose.case import Case, Step
from compare_tensors.diagnose.clip import clipped
from compare_tensors.diagnose.curves import leaves_a_curve
from compare_tensors.diagnose.overflow import overflow
from compare_tensors.diagnose.packing import packed
from compare_tensors.diagnose.precision import precision
from compare_tensors.diagnose.quantized import as_codes, quantized
from compare_tensors.diagnose.regions import regions
from compare_tensors.diagnose.reinterpret import wrong_dtype
from compare_tensors.diagnose.reorder import permuted, reordered, sorted_values
from compare_tensors.diagnose.resized import resized
from compare_tensors.diagnose.rounding import rounding
from compare_tensors.diagnose.shift import shifted
from compare_tensors.results import Finding
from compare_tensors.wording import number, share

Proposer = Callable[[Case], Iterator[Step]]
Form = Callable[[Case], Iterator[Finding]]

# A chain takes its steps from these stages, in this order. Within a stage, the more specific cause comes first.
SHAPE: tuple[Proposer, ...] = (reshaped, packed, axis_order, wrong_dtype)
ORDER: tuple[Proposer, ...] = (reordered, sorted_values, shifted, permuted)
VALUE: dict[Proposer, str] = {
    overflow: "overflow",
    activation: "activation",
    clipped: "activation",
    affine: "affine",
    mostly_scaled: "affine",
}
# A chain ends when the ordinary comparison passes, or in one of these.
FORMS: tuple[Form, ...] = (precision, quantized, rounding, regions)

_RARE = (packed, wrong_dtype)  # between equal shapes, where they are tried later
_LONGEST_CHAIN = 4
_WIDEST = 6  # chains of one length that are followed further
_ALL = {1: "it", 2: "both"}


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

    def _proposers(self) -> tuple[Proposer, ...]:
        case, causes = self.case, self.causes
        layout: tuple[Proposer, ...] = ()
        if not self.steps:
            layout += (wrong_dtype,) if case.is_in_place else SHAPE
        if causes <= {"reshaped", "packed", "axis-order"} and not case.is_in_place and not self.drops_data:
            layout += ORDER if case.aligned else (shifted,)
        if causes == {"wrong-dtype"}:
            layout += (axis_order,)
        if not case.aligned or causes & {"affine", "precision"}:
            return layout
        value = tuple(propose for propose, cause in VALUE.items() if cause not in causes)
        layout = tuple(sorted(layout, key=lambda propose: propose in _RARE))
        if len(layout) > 1 and case.sample.failing_share > 0.9 and case.score > 1.1:  # the sides rise and fall as one
            return tuple(sorted(value + layout, key=lambda propose: propose is not wrong_dtype))
        return layout + value

    def extensions(self) -> Iterator[Chain]:
        for propose in self._proposers():
            for step in propose(self.case):
                if not self.case.aligned or not step.repairs or self.case.sample.faults >= step.repairs:
                    yield Chain(self.start, (*self.steps, *step.after, step))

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
        if not self.steps or self.causes == {"reshaped"}:
            return True
        if self.mimics_a_curve or not self.improves(0.1 if self.steps[-1].cause == "activation" else 0.4):
            return False
        if self.steps[-1].cause == "activation" and leaves_a_curve(self.case.sample):
            return False
        return self.case.sample.is_telling(self.bits, lossy=self.may_erase_noise)

    def findings(self, verified: bool = True, evidence: str = "", **params: float) -> list[Finding]:
        findings = [Finding(s.cause, verified, s.summary, {**s.params, **params}, fix=s.fix) for s in self.steps]
        return [*findings[:-1], replace(findings[-1], evidence=evidence)] if findings else []

    def proof(self) -> str:
        what = _ALL.get(len(self.steps), "all of these")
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


def search(start: Case) -> list[Finding]:
    """The verified causes, or else a hint, or nothing."""
    tried: list[Chain] = []
    findings = _shortest([Chain(start)], tried)
    same_planes = len(start.shape) > 3 and start.shape[2:] == start.pair.candidate.shape[2:]
    if findings and (same_planes or findings[0].params.get("padding") != "values"):
        return findings
    for step in resized(start):  # last, because it is slow to start
        tried.append(chain := Chain(start, (step,)))
        if chain.case.passes and chain.is_credible():
            return chain.findings(evidence=chain.proof())
    rival = _shortest([chain for chain in tried if "resized" in chain.causes], tried)
    if findings and any(finding.cause == "slice" for finding in rival):
        return findings
    return rival or findings or _hint(start, tried)


def _shortest(level: list[Chain], tried: list[Chain]) -> list[Finding]:
    """Breadth first from these chains. Those that fail are added to `tried`."""
    for length in range(_LONGEST_CHAIN):
        following: list[Chain] = []
        for chain in level:
            fallback: list[Finding] = []
            for longer in chain.extensions():
                if not longer.case.passes or math.isinf(longer.bits):
                    following.append(longer)
                elif longer.is_credible():
                    findings = longer.findings(evidence=longer.proof())
                    if not _is_doubtful(longer.steps[-1]):
                        return findings
                    fallback = fallback or findings
            if fallback:
                return (fallback[-1].cause == "affine" and _ending_in(regions, chain)) or fallback
        for form, chain in itertools.product(FORMS, level):
            if findings := _ending_in(form, chain):
                return findings
        tried += following
        level = _promising(following, _WIDEST if length < 2 else 2)
    return []


def _promising(chains: list[Chain], count: int) -> list[Chain]:
    """The closest, in the order in which they were proposed. A softmax along the wrong axis is not followed."""
    misfits = {chain: chain.case.sample.misfit for chain in chains}
    rivals = [chain for chain in chains if chain.steps[-1].params.get("function") == "softmax"]
    bar = 1000 * max(1e-6, min(map(misfits.__getitem__, rivals), default=math.inf))
    closest = sorted((c for c in chains if c not in rivals or misfits[c] <= bar), key=misfits.__getitem__)[:count]
    # Under a large scale, the error says nothing of which layout is right; nearness to a straight line does.
    layouts = [chain for chain in chains if chain.causes <= {"reshaped", "axis-order", "reordered"}]
    if any(chain not in closest for chain in layouts):
        straightest = min(layouts, key=lambda chain: chain.case.sample.bend)
        closest += [straightest] * (straightest.case.sample.bend < 0.5)
    return [chain for chain in chains if chain in closest]


def _is_doubtful(step: Step) -> bool:
    """It holds, but something simpler may: a ramp that is offset is also shifted, and one channel is also a slice."""
    if step.cause == "reshaped":  # values that are all nearly the same pass in any order
        return step.result.sample.misfit > 0.01
    return (step.cause == "affine" and step.partial) or (step.cause == "shifted" and not step.params["wraps"])


def _ending_in(form: Form, chain: Chain) -> list[Finding]:
    if not chain.case.aligned or (form is regions and chain.steps and not _mostly_mended(chain)):
        return []
    finding = next(form(chain.case), None)
    if finding is None or not (form is regions or chain.is_credible()):
        return []
    if finding.cause == "slice" and any(step.cause == "affine" and step.params["axes"] for step in chain.steps):
        return []  # one outlier spoils the fit of its whole channel
    steps = chain.findings()
    codes = as_codes(steps[-1], finding) if steps else None
    return [*steps[:-1], codes] if codes else [*steps, finding]


def _mostly_mended(chain: Chain) -> bool:
    """Before a region, the steps must have mended values outside it that nothing else would have."""
    sample, before = chain.case.sample, chain.before(-1)
    if "shifted" in chain.causes or chain.drops_data:
        return False
    if before.aligned and not (sample.failing_share <= 0.6 * (failed := before.sample.failing_share) and failed > 0.2):
        return False
    return sample.is_telling(chain.bits, ~sample.failing)


def _misleads(chain: Chain) -> bool:
    """It lowers the error only by squashing outliers, or by coming near some other function of the value."""
    if chain.mimics_a_curve or not chain.start.aligned:
        return chain.mimics_a_curve
    before, after = chain.start.sample, chain.case.sample
    if chain.steps[0].cause == "shifted" and after.misfit > 0.5 * before.bend:
        return True  # smooth values fit a line as well without the shift
    spoils = before.failing_share < 0.25 and after.failing_share > 0.5
    return bool(spoils or (after.failing_share > 0.1 and after.misfit > 1e-3 * before.bend and before.is_curve))


def _hint(start: Case, chains: list[Chain]) -> list[Finding]:
    """The chain that leaves the least of the error, if that is little. A longer one must earn each step."""
    before = min(start.sample.misfit, 2.0) if start.aligned else 2.0
    best, least = None, min(0.5 * before, 0.5)
    for chain in chains:
        sample = chain.case.sample
        enough = sample.misfit < least and sample.novel.sum() >= 16 + sum(4 * step.repairs for step in chain.steps)
        if enough and not _misleads(chain):
            best, least = chain, 0.5 * sample.misfit
    if best is None:
        return []
    explained = 1 - best.case.sample.misfit / before
    what = _ALL.get(len(best.steps), "all of these")
    amount = f"about {share(explained, 1)}" if explained < 0.99 else "over 99%"
    evidence = f"Accounting for {what} removes {amount} of the squared error, but that does not prove it."
    return best.findings(False, evidence, explained=explained)
