"""One run's trace and faults as a Comparison, and several runs' as one."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from compare_tensors.core.wording import counted, listed
from compare_tensors.locate.graph import advice
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.locate.single import explain, with_prediction
from compare_tensors.match.evidence import Evidence
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.distance import coarsest
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.graph import Culprit, GraphResult, Step


def comparison(runs: Sequence[Run], options: Options, labels: tuple[str, str] | None = None) -> Comparison:
    first = runs[0].trace
    network, evidence = first.network, first.evidence
    faults: dict[object, Fault] = {}
    for fault in sorted((fault for run in runs for fault in run.faults), key=_best_first):
        if not any(node in faults for node in fault.nodes if not fault.narrowed) or len(runs) == 1:
            faults.setdefault(fault.nodes[0] if len(fault.nodes) == 1 else fault.nodes or fault.tensor, fault)
    ordered = sorted(faults.values(), key=lambda fault: fault.nodes[:1])
    unchecked = {name: reason for run in runs for name, reason in run.unchecked.items()}
    tensors = _worst(run.tensors for run in runs)
    for name in network.outputs:  # one that passes on some inputs may not have been made on others
        if name in unchecked and name in tensors and tensors[name].ok and any(name not in run.tensors for run in runs):
            del tensors[name]
    differing = [name for name in network.outputs if name in tensors and not tensors[name].ok]
    tied = _ties_behind(runs, differing)
    for name in network.outputs:
        if name in differing and not ordered and not tied:
            tensors[name] = explain(tensors[name], options)
        if name in tensors:
            tensors[name] = with_prediction(tensors[name], options.class_axis)
    notes = list(dict.fromkeys(note for run in runs for note in run.notes))
    if len(runs) > 1:
        failing = [str(at + 1) for at, run in enumerate(runs) if run.faults or run.unrunnable or _outputs_differ(run)]
        which = f"; the runs differ on number {listed(failing, 8)}" if failing else ""
        notes.append(f"{counted(len(runs), 'set')} of inputs were run, and each tensor's worst is shown{which}.")
    culprits = tuple(_culprit(network, fault, evidence) for fault in ordered)
    differs = bool(culprits) or bool(differing) or any(run.lacks_output for run in runs)
    reference, candidate = labels or evidence.roles(network.label, evidence.label)
    only_reference, only_candidate = evidence.roles(runs[0].only_model, runs[0].only_other)
    graph = GraphResult(
        nodes=len(network.nodes),
        checked=len({node for run in runs for node in run.trace.covered}),
        culprits=culprits,
        steps=_steps(runs, tensors, ordered),
        outputs=tuple(name for name in network.outputs if name in tensors),
        precision=coarsest(each.precision for run in runs for each in run.trace.sightings.values()),
        unrunnable=next((run.unrunnable for run in runs if run.unrunnable), ""),
        ties=tuple(f"{node.name} ({node.op_type})" for node in tied),
    )
    return Comparison(
        verdict="differ" if differs else "incomplete" if unchecked else "match",
        tensors=tuple(tensors.values()),
        reference=reference,
        candidate=candidate,
        only_reference=only_reference,
        only_candidate=only_candidate,
        unchecked=tuple(Unchecked(name, reason) for name, reason in unchecked.items()),
        notes=tuple(notes),
        graph=graph,
    )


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


def _culprit(network: Network, fault: Fault, evidence: Evidence) -> Culprit:
    if not fault.nodes:
        return Culprit((fault.tensor,), "Input", fault.findings, fault.replay)
    names = [name for node in fault.nodes for name in (node.caller, node.name) if name]
    return Culprit(
        nodes=tuple(dict.fromkeys((*names, *fault.also))),
        op_type=fault.nodes[-1].op_type,
        findings=fault.findings,
        replay=fault.replay,
        span=len(fault.nodes),
        dump_next=advice.dump_next(network, fault) if evidence.executor is None else (),
    )


def _steps(runs: Sequence[Run], tensors: Mapping[str, TensorResult], faults: Sequence[Fault]) -> tuple[Step, ...]:
    network = runs[0].trace.network
    added = _worst({name: each.added for name, each in run.trace.sightings.items() if each.added} for run in runs)
    marked = {fault.nodes[-1]: fault for fault in faults if fault.nodes}
    steps = []
    for node in network.nodes:
        name = max(node.outputs, key=lambda name: added[name].severity if name in added else -1.0)
        own, total = (results[name].severity if name in results else None for results in (added, tensors))
        if own is None and node in marked:
            own = marked[node].replay.severity
        steps.append(Step(node.name, node.op_type, name, own, total, node in marked))
    return tuple(steps)
