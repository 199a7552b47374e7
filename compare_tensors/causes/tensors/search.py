"""The search for the shortest chain of causes that holds up."""

import itertools
import math

from compare_tensors.causes.tensors.case import Case, Step
from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.hints import nearest_chain
from compare_tensors.causes.tensors.quantized import as_codes
from compare_tensors.causes.tensors.regions import regions
from compare_tensors.causes.tensors.resized import resized
from compare_tensors.causes.tensors.stages import FORMS, Form, extensions
from compare_tensors.results.findings import Worded

_LONGEST_CHAIN = 4
_WIDEST = 6  # chains of one length that are followed further


def search(start: Case) -> list[Worded]:
    """The verified causes, or else a hint, or nothing."""
    tried: list[Chain] = []
    findings = _shortest([Chain(start)], tried)
    same_planes = len(start.shape) > 3 and start.shape[2:] == start.pair.candidate.shape[2:]
    if findings and (same_planes or findings[0].params.get("padding") != "values"):
        return findings
    for step in resized(start):  # last, because it is slow to start
        tried.append(chain := Chain(start, (*step.after, step)))
        if chain.case.passes and chain.is_credible():
            return chain.findings(evidence=chain.proof())
    rival = _shortest([chain for chain in tried if "resized" in chain.causes], tried)
    if findings and any(finding.cause == "slice" for finding in rival):
        return findings
    return rival or findings or nearest_chain(start, tried)


def _shortest(level: list[Chain], tried: list[Chain]) -> list[Worded]:
    """Breadth first from these chains. Those that fail are added to `tried`."""
    for length in range(_LONGEST_CHAIN):
        following: list[Chain] = []
        for chain in level:
            fallback: list[Worded] = []
            for longer in extensions(chain):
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


def _ending_in(form: Form, chain: Chain) -> list[Worded]:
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
    return not ("activation" in chain.causes and sample.is_curve) and sample.is_telling(chain.bits, ~sample.failing)
