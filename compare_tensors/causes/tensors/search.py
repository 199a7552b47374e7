"""The search for the shortest chain of causes that holds up."""

import itertools
import math
from dataclasses import replace

from compare_tensors.causes.tensors import aside
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.crops import cropped, mirrored_and_cropped, resized_and_cropped
from compare_tensors.causes.tensors.faulty import spatial_axes
from compare_tensors.causes.tensors.hints import nearest_chain
from compare_tensors.causes.tensors.quantized import as_codes
from compare_tensors.causes.tensors.regions import regions
from compare_tensors.causes.tensors.reorder import with_quarter_turn
from compare_tensors.causes.tensors.resized import resized
from compare_tensors.causes.tensors.stages import FORMS, Form, extensions
from compare_tensors.results.findings import Cause
from compare_tensors.results.tensor_findings import CutShort, Packed, Passes, Permuted, Reshaped, TensorFinding

_LONGEST_CHAIN = 4
_WIDEST = 6  # chains of one length that are followed further
_PLACES = (Cause.SLICE, Cause.BORDER)
_CLOSE = 0.01  # a misfit
_NARROWEST = 2  # and of the longer ones, which seldom hold
_STRAIGHT_ENOUGH = 0.5  # a bend: a line accounts for most of the variance


def search(start: Case) -> list[TensorFinding]:
    """The verified causes, or else a hint, or nothing."""
    tried: list[Chain] = []
    findings = _of_all_values(start, tried)
    # In another layout, the end of a buffer lies in a slice or along an edge.
    if any(isinstance(each, Permuted) for each in findings) and findings[-1].cause in _PLACES:
        findings = _but_for_strays(start, tried) or findings  # a slice with a stray in it has no counterpart
    if not findings or findings[-1].cause in _PLACES or _has_values_as_padding(findings[0]):
        findings = _but_for_the_end(start) or findings or _but_for_strays(start, tried)
    return with_quarter_turn(findings, start.shape) or nearest_chain(start, tried)


def _of_all_values(start: Case, tried: list[Chain]) -> list[TensorFinding]:
    findings = _shortest([Chain(start)], tried)
    # Padding that holds values may be no padding: picking values finds the input in any upsampling.
    if findings and (_only_channels_differ(start) or not _has_values_as_padding(findings[0])):
        return findings
    resizes = (resized_and_cropped, resized)
    for propose in resizes if findings else (cropped, *resizes, mirrored_and_cropped):
        rival = _from([Chain(start, (*step.after, step)) for step in propose(start)], tried)  # last, as they are slow
        if rival and not (findings and any(finding.cause == Cause.SLICE for finding in rival)):
            return rival
    return findings


def _has_values_as_padding(finding: TensorFinding) -> bool:
    return isinstance(finding, Packed) and finding.padding == "values"


def _only_channels_differ(case: Case) -> bool:
    ours, theirs = case.shape, case.pair.candidate.shape
    if len(ours) != len(theirs) or len(ours) < len("CHW"):
        return False
    planes = range(2, len(ours)) if len(ours) >= len("NCHW") and ours[-1] == theirs[-1] else spatial_axes(ours)
    return len(planes) > 1 and all(ours[axis] == theirs[axis] for axis in planes)


def _from(chains: list[Chain], tried: list[Chain]) -> list[TensorFinding]:
    """One of these chains as it is, or else the shortest that starts with one."""
    for chain in chains:
        if chain.steps and chain.case.passes and chain.is_credible():
            return chain.findings(chain.proof())
    tried += chains
    return _shortest(chains, tried)


def _but_for_strays(start: Case, tried: list[Chain]) -> list[TensorFinding]:
    for chain in aside.closest([Chain(start), *tried]):
        for flags in aside.strays_in(chain.case):
            rest = aside.without(chain, flags)
            findings = _from([rest], []) if rest.steps or not rest.case.passes else []
            # Any shape passes where the tolerance is as wide as all but the largest values.
            is_vacuous = all(isinstance(each, Reshaped) for each in findings) and rest.case.sample.misfit > _CLOSE
            if findings and not is_vacuous:
                return [*_of_the_rest(findings), aside.as_strays(chain.case, flags)]
    return []


def _but_for_the_end(start: Case) -> list[TensorFinding]:
    for case, end in aside.shortened(start):
        tried: list[Chain] = []
        _of_all_values(case, tried)
        for chain in aside.closest([Chain(case), *tried]):
            rest = aside.without(chain, aside.blanks_in(chain.case, end.side))
            if not rest.steps and rest.case.passes:
                return [end] if isinstance(end, CutShort) and rest.case.sample.is_telling() else []
            findings = _from([rest], [])
            if findings and findings[-1].cause not in (*_PLACES, Cause.UNWRITTEN):
                first = replace(findings[0], once_padded=end) if isinstance(end, CutShort) else findings[0]
                return [*_of_the_rest([first, *findings[1:]]), end]
    return []


def _of_the_rest(findings: list[TensorFinding]) -> list[TensorFinding]:
    *first, last = findings
    return (
        [*first, replace(last, proof=replace(last.proof, is_of_all=False))]
        if isinstance(last.proof, Passes)
        else findings
    )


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
        tried += following
        for form, chain in itertools.product(FORMS, level):
            if findings := _ending_in(form, chain):
                return findings
        level = _promising(following, _WIDEST if length < _LONGEST_CHAIN / 2 else _NARROWEST)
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
