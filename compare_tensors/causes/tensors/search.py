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
from compare_tensors.results.tensor_findings import Packed, TensorFinding

_LONGEST_CHAIN = 4
_WIDEST = 6  # chains of one length that are followed further
_STRAIGHT_ENOUGH = 0.5  # a bend: a line accounts for most of the variance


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
                return _ending_in(regions, chain) or fallback
        for form, chain in itertools.product(FORMS, level):
            if findings := _ending_in(form, chain):
                return findings
        tried += following
        level = _promising(following, _WIDEST if length < 2 else 2)
    return []


def _promising(chains: list[Chain], count: int) -> list[Chain]:
    """The closest, in the order in which they were proposed."""
    closest = sorted(chains, key=lambda chain: chain.case.sample.misfit)[:count]
    # Under a large scale, the error says nothing of which layout is right; nearness to a straight line does.
    layouts = [chain for chain in chains if chain.causes <= {Cause.RESHAPED, Cause.AXIS_ORDER, Cause.REORDERED}]
    if any(chain not in closest for chain in layouts):
        straightest = min(layouts, key=lambda chain: chain.case.sample.bend)
        closest += [straightest] if straightest.case.sample.bend < _STRAIGHT_ENOUGH else []
    return [chain for chain in chains if chain in closest]


def _ending_in(form: Form, chain: Chain) -> list[TensorFinding]:
    finding = next(form(chain), None) if chain.case.aligned else None
    if finding is None:
        return []
    steps = chain.findings()
    codes = as_codes(steps[-1], finding) if steps else None
    return [*steps[:-1], codes] if codes else [*steps, finding]
