"""Two dumps of one model. Each was replayed against the model; what counts is where they part from each other."""

from collections.abc import Hashable
from dataclasses import replace

from compare_tensors import readers
from compare_tensors.backends.randomness import RANDOM_REASON
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Pair
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.match.names import selected
from compare_tensors.noise import judge
from compare_tensors.noise.distance import coarsest
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.changes import Setting
from compare_tensors.results.findings import Cause
from compare_tensors.results.node_findings import Edited, OtherInputs, ResizedOtherwise

SETTLED = 0.01  # of a fault's error
SAME_INPUTS = 2e-5  # relative L2


def combined(reference: Run, candidate: Run) -> Run:
    trace = candidate.trace
    tensors = _direct(reference, candidate)
    if not tensors:
        raise UsageError(
            f"nothing to pair: {reference.trace.other_side.label} and {trace.other_side.label} share no tensor"
        )
    notes = reference.notes + candidate.notes
    faults = [
        Fault((), name, (OtherInputs(name),), tensors[name])
        for name in trace.network.inputs
        if name in tensors and not tensors[name].ok
    ]
    theirs = {fault.nodes: fault for fault in reference.faults if fault.nodes}
    shared = []
    for fault in (fault for fault in candidate.faults if fault.nodes):
        twin = theirs.pop(fault.nodes, None)
        if twin is not None and _is_alike(twin, fault, tensors):
            shared.append(printable(fault.nodes[-1].name))
        elif twin is not None or not _is_settled(fault, tensors):
            faults.append(fault if twin is None else replace(fault, findings=_between(twin, fault)))
    faults += [fault for fault in theirs.values() if not _is_settled(fault, tensors)]
    if shared:
        notes.append(f"Both dumps depart from the model in the same way, at {listed(shared)}.")
    unchecked = _unreplayed(reference, candidate, tensors, faults)
    trace.covered &= reference.trace.covered
    run = Run(trace, faults, tensors, unchecked, notes, reference.only_other, candidate.only_other)
    if not all(result.ok for result in tensors.values()) and bool(reference.findings) != bool(candidate.findings):
        run.findings = reference.findings + candidate.findings
    return run


def _direct(reference: Run, candidate: Run) -> dict[str, TensorResult]:
    options, outputs = candidate.trace.options, candidate.trace.network.outputs
    results = {}
    for name, theirs in candidate.trace.paired_tensors.items():
        if (ours := reference.trace.paired_tensors.get(name)) is not None and selected(name, options):
            precision = options.precision or coarsest(
                ("fp32",) if name in outputs else (ours.precision, theirs.precision)
            )
            at = replace(options, precision=None if precision == "fp32" and not options.precision else precision)
            results[name] = judge(
                Pair(*readers.reconcile(ours.tensor, theirs.tensor)), at, name, brief=name not in outputs
            )
    return results


def _is_settled(fault: Fault, tensors: dict[str, TensorResult]) -> bool:
    """Whether the dumps agree there so closely that the one without a fault only lacked the inputs to show it."""
    return fault.tensor in tensors and tensors[fault.tensor].severity < SETTLED * fault.replay.severity


def _is_alike(ours: Fault, theirs: Fault, tensors: dict[str, TensorResult]) -> bool:
    slips = [[_slip(finding) for finding in fault.findings if finding.verified] for fault in (ours, theirs)]
    return _is_settled(theirs, tensors) or (bool(slips[0]) and all(slips[0]) and slips[0] == slips[1])


def _slip(finding: Finding) -> Hashable:
    """What a dump did, if the finding says all of it; else None."""
    if isinstance(finding, Edited) and finding.cause in (Cause.ATTRIBUTE, Cause.OPERATOR):
        return finding.change.kind
    if isinstance(finding, ResizedOtherwise):
        from resize_impl.identification import ResizeCause

        return finding.cause if finding.cause == ResizeCause.INVERTED_SCALE else None
    return None


def _between(ours: Fault, theirs: Fault) -> tuple[Finding, ...]:
    """Both depart from the model: the reference's own value takes the place of the model's."""
    settings = (each for each in ours.findings if isinstance(each, Edited) and each.cause is Cause.ATTRIBUTE)
    used = {each.change.name: each for each in settings}
    causes = []
    for finding in theirs.findings:
        if isinstance(finding, Edited) and finding.cause is Cause.ATTRIBUTE and finding.change.name in used:
            change, other = finding.change, used.pop(finding.change.name).change
            assert isinstance(change, Setting) and isinstance(other, Setting)
            contrast = Setting(change.name, other.theirs, change.theirs)
            finding = Edited(finding.role, finding.tensor, contrast, finding.stated, finding.inner, proof=finding.proof)
        causes.append(finding)
    return (*causes, *used.values())


def _unreplayed(
    reference: Run, candidate: Run, tensors: dict[str, TensorResult], faults: list[Fault]
) -> dict[str, str]:
    """A node that cannot be replayed is still judged where both dumps fed it the same values."""
    trace = candidate.trace
    unchecked = reference.unchecked | candidate.unchecked
    undecided = set()
    for name, paired_tensor in trace.paired_tensors.items():
        if paired_tensor.unchecked is None or (name in tensors and tensors[name].ok):
            continue
        nodes, frontier = trace.span(name)
        agree = name in tensors and all(read in tensors and tensors[read].severity <= SAME_INPUTS for read in frontier)
        if agree and paired_tensor.unchecked.reason != RANDOM_REASON:
            faults.append(
                Fault(tuple(node for node in nodes if not trace.network.is_fixed(node)), name, (), tensors[name])
            )
        else:
            undecided.add(paired_tensor.unchecked.name)
    decided = {
        each.unchecked.name
        for run in (reference, candidate)
        for each in run.trace.paired_tensors.values()
        if each.unchecked is not None and each.name in tensors
    }
    return {name: reason for name, reason in unchecked.items() if name in undecided or name not in decided}
