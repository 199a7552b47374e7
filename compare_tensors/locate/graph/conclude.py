"""One run's trace and faults as a Comparison, and several runs' as one."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import product, starmap

from compare_tensors.core.wording import counted, listed
from compare_tensors.locate.graph import advice, drift, ranking
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.locate.single import explain, with_prediction
from compare_tensors.match.names import selected
from compare_tensors.match.other_side import OtherSide
from compare_tensors.model import scores
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import coarsest
from compare_tensors.options import Options
from compare_tensors.results import Comparison, Finding, TensorResult, Unchecked
from compare_tensors.results.findings import Cause
from compare_tensors.results.graph import Culprit, GraphResult, Step
from compare_tensors.results.run_findings import Drift


def comparison(runs: Sequence[Run], options: Options, labels: tuple[str, str] | None = None) -> Comparison:
    first = runs[0]
    network, other_side = first.trace.network, first.trace.other_side
    for run in runs:
        drift.account(run)
    faults = _distinct_faults(runs)
    findings = _distinct_findings(runs)
    has_run_fault = any(finding.verified and finding.cause is not Cause.DRIFT for finding in findings)
    unchecked = {name: reason for run in runs for name, reason in run.unchecked.items()}
    tensors = _tensors(runs, unchecked)
    outputs = tuple(name for name in network.outputs if name in tensors)
    tied = _ties_behind(runs, [name for name in outputs if not tensors[name].ok])
    precision = coarsest(each.precision for run in runs for each in run.trace.paired_tensors.values())
    steps = ranking.ranked(_steps(runs, tensors, faults), first.trace, precision)
    for name in outputs:
        axis = options.class_axis
        if axis is None and any(step.share for step in steps):
            axis = scores.class_axis(network, name, tensors[name].shape_reference)
        result = (
            tensors[name]
            if faults or tied or any(each.verified for each in findings)
            else explain(tensors[name], options)
        )
        tensors[name] = with_prediction(result, axis)
    reference, candidate = labels or other_side.roles(network.label, other_side.label)
    only_reference, only_candidate = other_side.roles(first.only_model, first.only_other)
    unseen = [name for name in network.outputs if name not in outputs and selected(name, options)]
    unjudged = set(network.upstream(unseen, lambda _: False)[0]) if faults else set()
    graph = GraphResult(
        nodes=len(network.nodes),
        checked=len(set().union(*(run.trace.covered for run in runs))),
        culprits=tuple(_culprit(network, fault, other_side, unjudged) for fault in faults),
        steps=steps,
        outputs=outputs,
        precision=precision,
        unrunnable=max(run.unrunnable for run in runs),
        ties=tuple(f"{node.name} ({node.op_type})" for node in tied),
        inherited_from=() if faults else tuple(dict.fromkeys(name for run in runs for name in _inherited_from(run))),
        has_run_fault=has_run_fault,
        lacks_output=any(run.lacks_output for run in runs),
    )
    return Comparison(
        tensors=tuple(tensors.values()),
        reference=reference,
        candidate=candidate,
        only_reference=only_reference,
        only_candidate=only_candidate,
        unchecked=tuple(starmap(Unchecked, unchecked.items())),
        notes=_notes(runs),
        findings=findings,
        graph=graph,
    )


def _distinct_faults(runs: Sequence[Run]) -> list[Fault]:
    """In the graph's order. Where several sets of inputs show one fault, its best explanation stands."""
    faults: dict[object, Fault] = {}
    for fault in sorted((fault for run in runs for fault in run.faults), key=_best_first):
        if not any(node in faults for node in fault.nodes if not fault.narrowed) or len(runs) == 1:
            faults.setdefault(fault.nodes[0] if len(fault.nodes) == 1 else fault.nodes or fault.tensor, fault)
    return sorted(faults.values(), key=lambda fault: fault.nodes[:1])


def _distinct_findings(runs: Sequence[Run]) -> tuple[Finding, ...]:
    """The first of each kind, the verified ones first. Errors add up only if that is so wherever the outputs differ."""
    found: dict[type, Finding] = {}
    for finding in sorted((each for run in runs for each in run.findings), key=lambda each: not each.verified):
        found.setdefault(type(finding), finding)
    if any(run.faults or (_outputs_differ(run) and not run.findings) for run in runs):
        found.pop(Drift, None)
    return tuple(found.values())


def _tensors(runs: Sequence[Run], unchecked: Container[str]) -> dict[str, TensorResult]:
    """Each one's worst. An output does not pass on some inputs if it was never made on others."""
    tensors = _worst(run.tensors for run in runs)
    for name in runs[0].trace.network.outputs:
        if name in unchecked and name in tensors and tensors[name].ok and any(name not in run.tensors for run in runs):
            del tensors[name]
    return tensors


def _notes(runs: Sequence[Run]) -> tuple[str, ...]:
    notes = tuple(dict.fromkeys(note for run in runs for note in run.notes))
    if len(runs) == 1:
        return notes
    failing = [str(at + 1) for at, run in enumerate(runs) if run.faults or run.unrunnable or _outputs_differ(run)]
    which = f"; the runs differ on number {listed(failing, 8)}" if failing else ""
    return (*notes, f"{counted(len(runs), 'set')} of inputs were run, and each tensor's worst is shown{which}.")


def _ties_behind(runs: Sequence[Run], outputs: Sequence[str]) -> list[Node]:
    """The ties before these outputs, if there is one before each, in every run in which it differs."""
    found: dict[Node, None] = {}
    for run, name in product(runs, outputs):
        if name in run.tensors and not run.tensors[name].ok:
            before = run.trace.network.upstream([name], lambda _: False)[0] if run.trace.ties else []
            if not (tied := [node for node in before if node in run.trace.ties]):
                return []
            found |= dict.fromkeys(tied)
    return list(found)


def _inherited_from(run: Run) -> list[str]:
    trace = run.trace
    differing = [name for name, result in run.tensors.items() if result.differs] if trace.left_out else []
    before = {name for node in trace.network.upstream(differing, lambda _: False)[0] for name in node.reads}
    return [name for name in trace.left_out if name in before]


def _best_first(fault: Fault) -> tuple[bool, int, float]:
    return not any(finding.verified for finding in fault.findings), len(fault.nodes), -fault.replay.severity


def _outputs_differ(run: Run) -> bool:
    return any(name in run.tensors and not run.tensors[name].ok for name in run.trace.network.outputs)


def _worst(results: Iterable[Mapping[str, TensorResult]]) -> dict[str, TensorResult]:
    worst: dict[str, TensorResult] = {}
    for name, result in (item for each in results for item in each.items()):
        if name not in worst or (not result.ok, result.severity) > (not worst[name].ok, worst[name].severity):
            worst[name] = result
    return worst


def _culprit(network: Network, fault: Fault, other_side: OtherSide, unjudged: set[Node]) -> Culprit:
    if not fault.nodes:
        return Culprit((fault.tensor,), "Input", fault.findings, fault.replay)
    names = [name for node in fault.nodes for name in (node.caller, node.name) if name]
    return Culprit(
        nodes=tuple(dict.fromkeys((*names, *fault.also))),
        op_type=fault.nodes[-1].op_type,
        findings=fault.findings,
        replay=fault.replay,
        span=len(fault.nodes),
        dump_next=advice.dump_next(network, fault) if not other_side.has_nodes else (),
        wrong_side=fault.wrong_side,
        reaches_unseen=not unjudged.isdisjoint(fault.nodes),
        is_replay_right=fault.is_replay_right,
    )


def _steps(runs: Sequence[Run], tensors: Mapping[str, TensorResult], faults: Sequence[Fault]) -> tuple[Step, ...]:
    network = runs[0].trace.network
    added = _worst({name: each.added for name, each in run.trace.paired_tensors.items() if each.added} for run in runs)
    marked = {fault.nodes[-1]: fault for fault in faults if fault.nodes}
    steps = []
    for node in network.nodes:
        name = max(node.outputs, key=lambda name: added[name].severity if name in added else -1.0)
        own, total = (results[name].severity if name in results else None for results in (added, tensors))
        if own is None and node in marked:
            own = marked[node].replay.severity
        steps.append(Step(node.name, node.op_type, name, own, total, node in marked))
    return tuple(steps)
