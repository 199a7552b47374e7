"""The search for the shortest chain of causes that holds up."""

import itertools
import math

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.hints import nearest_chain
from compare_tensors.causes.tensors.quantized import as_codes
from compare_tensors.causes.tensors.regions import regions
from compare_tensors.causes.tensors.resized import resized
from compare_tensors.causes.tensors.stages import FORMS, Form, extensions
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import Activated, Affine, Packed, TensorFinding, WrongSlice

_LONGEST_CHAIN = 4
_WIDEST = 6  # chains of one length that are followed further


def search(start: Case) -> list[TensorFinding]:
    """The verified causes, or else a hint, or nothing."""
    tried: list[Chain] = []
    findings = _shortest([Chain(start)], tried)
    same_planes = len(start.shape) > 3 and start.shape[2:] == start.pair.candidate.shape[2:]
    # Padding that holds values may be no padding: picking values finds the input in any upsampling.
    if findings and (same_planes or not (isinstance(findings[0], Packed) and findings[0].padding == "values")):
        return findings
    for step in resized(start):  # last, because it is slow to start
        tried.append(chain := Chain(start, (*step.after, step)))
        if chain.case.passes and chain.is_credible():
            return chain.findings(chain.proof())
    rival = _shortest([chain for chain in tried if Cause.RESIZED in chain.causes], tried)
    if findings and any(finding.cause == Cause.SLICE for finding in rival):
        return findings
    return rival or findings or nearest_chain(start, tried)


def _shortest(level: list[Chain], tried: list[Chain]) -> list[TensorFinding]:
    """Breadth first from these chains. Those that fail are added to `tried`."""
    for length in range(_LONGEST_CHAIN):
        following: list[Chain] = []
        for chain in level:
            fallback: list[TensorFinding] = []
            for longer in extensions(chain):
                if not longer.case.passes or math.isinf(longer.bits):
                    following.append(longer)
                elif longer.is_credible():
                    findings = longer.findings(longer.proof())
                    if not longer.steps[-1].is_doubtful:
                        return findings
                    fallback = fallback or findings
            if fallback:
                return (fallback[-1].cause == Cause.AFFINE and _ending_in(regions, chain)) or fallback
        for form, chain in itertools.product(FORMS, level):
            if findings := _ending_in(form, chain):
                return findings
        tried += following
        level = _promising(following, _WIDEST if length < 2 else 2)
    return []


def _promising(chains: list[Chain], count: int) -> list[Chain]:
    """The closest, in the order in which they were proposed. A softmax along the wrong axis is not followed."""
    misfits = {chain: chain.case.sample.misfit for chain in chains}
    rivals = [
        chain
        for chain in chains
        if isinstance(last := chain.steps[-1].finding, Activated) and last.function == "softmax"
    ]
    bar = 1000 * max(1e-6, min(map(misfits.__getitem__, rivals), default=math.inf))
    closest = sorted((c for c in chains if c not in rivals or misfits[c] <= bar), key=misfits.__getitem__)[:count]
    # Under a large scale, the error says nothing of which layout is right; nearness to a straight line does.
    layouts = [chain for chain in chains if chain.causes <= {Cause.RESHAPED, Cause.AXIS_ORDER, Cause.REORDERED}]
    if any(chain not in closest for chain in layouts):
        straightest = min(layouts, key=lambda chain: chain.case.sample.bend)
        closest += [straightest] * (straightest.case.sample.bend < 0.5)
    return [chain for chain in chains if chain in closest]


def _ending_in(form: Form, chain: Chain) -> list[TensorFinding]:
    if not chain.case.aligned or (form is regions and chain.steps and not _mostly_mended(chain)):
        return []
    finding = next(form(chain.case), None)
    if finding is None or not (form is regions or chain.is_credible()):
        return []
    if isinstance(finding, WrongSlice) and any(isinstance(s.finding, Affine) and s.finding.axes for s in chain.steps):
        return []  # one outlier spoils the fit of its whole channel
    steps = chain.findings()
    codes = as_codes(steps[-1], finding) if steps else None
    return [*steps[:-1], codes] if codes else [*steps, finding]


def _mostly_mended(chain: Chain) -> bool:
    """Before a region, the steps must have mended values outside it that nothing else would have."""
    sample, before = chain.case.sample, chain.before(-1)
    if Cause.SHIFTED in chain.causes or chain.drops_data:
        return False
    if before.aligned and not (sample.failing_share <= 0.6 * (failed := before.sample.failing_share) and failed > 0.2):
        return False
    return not (Cause.ACTIVATION in chain.causes and sample.is_curve) and sample.is_telling(chain.bits, ~sample.failing)
