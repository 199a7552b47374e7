"""Replay takes any two masks for equal, and they are, until a row is fully masked. Then the mask's size decides."""

from dataclasses import replace

import numpy as np

from compare_tensors.backends.runtime import is_float
from compare_tensors.causes.nodes import caveats
from compare_tensors.causes.nodes.formulas import attention
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.causes.nodes.half_runs import HalfRuns
from compare_tensors.causes.nodes.search import Search
from compare_tensors.causes.verification import LEAST_GAIN
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.model.network import Node
from compare_tensors.replay.trace import PairedTensor, Trace
from compare_tensors.results import Finding
from compare_tensors.results.changes import Formula, UseFormula
from compare_tensors.results.node_findings import Edited, MaskSizes, Replayed

FINITE_ROWS = (Formula.MASKED_ROWS_ZERO, Formula.MASKED_ROWS_UNIFORM)


def account_for(run: Run) -> None:
    trace, masks = run.trace, run.trace.network.masks
    differing = [each for each in trace.paired_tensors.values() if each.accumulated and not each.accumulated.ok]
    differing = [each for each in differing if masks and each.name not in masks and each.name in trace.network.producer]
    if differing and (fault := _overflow(trace, differing[0])):
        run.faults = [other for other in run.faults if other.tensor != fault.tensor] + [fault]
    elif differing and differing[0].added and differing[0].added.ok:
        run.faults += filter(None, [_other_size(trace, differing[0])])


def is_only_in_padding(fault: Fault) -> bool:
    """Whether it gives other finite values for the rows that are fully masked, which nobody reads."""
    changes = (each.change for each in fault.findings if isinstance(each, Edited))
    is_named = any(isinstance(change, UseFormula) and change.formula in FINITE_ROWS for change in changes)
    return (is_named or any(isinstance(each, MaskSizes) for each in fault.findings)) and fault.replay.severity < np.inf


def _overflow(trace: Trace, each: PairedTensor) -> Fault | None:
    """A softmax of nothing but minus infinity is rightly NaN, so the fault is with the node that made those."""
    stats = each.accumulated and each.accumulated.stats
    is_half = any(other.precision == "fp16" for other in trace.paired_tensors.values())
    if not is_half or not stats or not stats.mismatched_nonfinite or not is_float(theirs := each.values()):
        return None
    found = HalfRuns(trace).overflowing_mask(each.name, np.isnan(theirs))
    return found and _fault(trace, each, found[0], found[1])


def _other_size(trace: Trace, each: PairedTensor) -> Fault | None:
    """The nodes give the other side's values with its mask, and not with the one that they make themselves."""
    masks = trace.network.masks
    starts = trace.span(each.name, masks.__contains__)[1]
    if not all(name in trace.paired_tensors or name in trace.inputs for name in starts):
        return None
    span, own = trace.replayable(each.name), trace.replayable(each.name, masks.__contains__)
    sites = [Site(own, node) for node in span.core if node.op_type == "Softmax" and own.baseline is not None]
    site = next((site for site in sites if attention.has_masked_rows(site)), None)
    given = [name for name in span.given if name in masks and is_float(own.value(name))]
    if site is None or not given or own.before.l2 <= LEAST_GAIN * max(span.before.l2, span.noise().l2):
        return None
    role, proof = trace.other_side.role, Replayed(own.before.l2, span.before.l2)
    lowest = (min(float(side.value(name).min()) for name in given) for side in (own, span))
    ours, theirs = (float(f"{value:.3g}") for value in lowest)  # a score may have been added
    found = Search(own, subtle=False).first((edit,) for edit in attention.masked_rows(site))
    effects = [caveats.kept(found.edits[0], role, Replayed(own.before.l2, found.after.l2))] if found else []
    return _fault(trace, each, site.node, *effects, MaskSizes(role, ours, theirs, proof=proof))


def _fault(trace: Trace, each: PairedTensor, node: Node, *findings: Finding) -> Fault:
    assert each.accumulated is not None
    result = replace(each.accumulated, findings=findings)
    return Fault((node,), each.name, findings, result, narrowed=True, trace=trace)
