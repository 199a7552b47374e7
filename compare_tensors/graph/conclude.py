"""One run's trace and faults as a Comparison, and several runs' as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, product

from compare_tensors.graph import arithmetic, blame, counterpart, realign, structure, ties
from compare_tensors.graph.anchors import anchors
from compare_tensors.graph.blame import Fault
from compare_tensors.graph.evidence import Evidence
from compare_tensors.graph.executor import Executor, Values
from compare_tensors.graph.network import Network, Node
from compare_tensors.graph.noise import coarsest
from compare_tensors.graph.walk import Trace, walk
from compare_tensors.options import Options
from compare_tensors.results import Comparison, Finding, TensorResult, Unchecked
from compare_tensors.results.graph import Culprit, GraphResult, Step
from compare_tensors.sets.names import selected
from compare_tensors.single import explain, with_prediction
from compare_tensors.wording import counted, listed

ROUNDS = 4  # of mending the pairs
ADVISED_FROM = 3  # nodes in a span
ADVISED = 3  # tensors to dump next


@dataclass
class Run:
    """One set of inputs, replayed and judged."""

    trace: Trace
    faults: list[Fault]
    tensors: dict[str, TensorResult]  # the accumulated errors, by the model's names
    unchecked: dict[str, str]  # name -> reason
    notes: list[str]
    only_model: tuple[str, ...] = ()
    only_other: tuple[str, ...] = ()
    lacks_output: bool = False
    unrunnable: str = ""  # the label of a model that onnxruntime cannot run on these inputs

    def give_up(self, label: str, outputs: Mapping[str, str]) -> None:
        """These outputs, each with its reason, were never made, so no values stand for them."""
        for name, reason in outputs.items():
            self.unrunnable = label
            self.tensors.pop(name, None)
            self.unchecked.setdefault(name, reason)


def examine(executor: Executor, evidence: Evidence, inputs: Values, options: Options) -> Run:
    trace = walk(executor, evidence, inputs, options)
    overwritten: set[str] = set()
    unused: list[Fault] = []  # wrong in the dump, although the next nodes were fed the right values
    for _ in range(ROUNDS):
        false = realign.false_pairs(trace) - evidence.refused
        found = {} if false else anchors(trace)
        if not false and not found:
            break
        if evidence.executor is None:
            wrong = {name for name in false - evidence.guessed if blame.is_gross(trace.sightings[name])}
            overwritten |= {name for name in wrong if realign.is_absorbed(trace, trace.sightings[name])}
            unused += blame.find_faults(trace, wrong - overwritten)
        evidence.refused |= false
        _add_pairs(trace, found)
        trace = walk(executor, evidence, inputs, options)
    sightings = trace.sightings.values()
    unchecked = {each.unchecked.name: each.unchecked.reason for each in sightings if each.unchecked is not None}
    unchecked |= {name: reason for name, reason in trace.unreadable.items() if selected(name, options)}
    run = Run(
        trace,
        blame.find_faults(trace) + unused,
        {each.name: each.accumulated for each in sightings if each.accumulated is not None},
        unchecked,
        evidence.notes + trace.notes + [ties.note(node) for node in trace.ties] + _precision_notes(trace),
    )
    outputs = [name for name in trace.network.outputs if name in trace.sightings and selected(name, options)]
    run.give_up(trace.network.label, {name: trace.unreached[name] for name in outputs if name in trace.unreached})
    for name in sorted(overwritten):
        run.unchecked[name] = "the dump holds the next node's output under this name; was it overwritten in place?"
    if names := listed([fault.tensor for fault in unused if all(each.cause != "overflow" for each in fault.findings)]):
        run.notes.append(f"The nodes after {names} were fed the right values, so only the dump may be wrong there.")
    return run


def _add_pairs(trace: Trace, found: Mapping[str, str]) -> None:
    evidence = trace.evidence
    earlier = {name: evidence.pairs[name] for name in evidence.anchored}
    if found and evidence.executor is not None:
        ends = {name: key for name, key in evidence.pairs.items() if name not in evidence.guessed}
        twins = {each.name: each.key for each in trace.sightings.values() if each.added and each.added.ok}
        pairs, guessed = structure.align(trace.executor, evidence.executor, ends, {**twins, **found})
        counterpart.take_pairs(evidence, pairs, guessed)
    evidence.pairs |= {**earlier, **found}
    evidence.anchored |= found.keys()
    evidence.guessed |= evidence.anchored


def _precision_notes(trace: Trace) -> list[str]:
    evidence, notes = trace.evidence, []
    used = coarsest(each.precision for each in trace.sightings.values())
    if trace.options.precision is None and used != "fp32" and not trace.options.tolerance_stated:
        if evidence.executor is None and arithmetic.is_widened(trace):
            notes.append(
                f"Every value in {evidence.label} fits {used}, so the nodes were judged at that precision. "
                f"--precision {used} judges the outputs so too."
            )
        else:
            notes.append(f"Nodes that run in {used} were judged at that precision.")
    if narrowed := sorted(trace.executor.narrowed):
        notes.append(f"onnxruntime has no kernel for this element type, so {listed(narrowed)} ran in float32.")
    return notes


def comparison(runs: Sequence[Run], options: Options, labels: tuple[str, str] | None = None) -> Comparison:
    first = runs[0].trace
    network, evidence = first.network, first.evidence
    faults: dict[object, Fault] = {}
    for fault in sorted((fault for run in runs for fault in run.faults), key=_best_first):
        if not any(node in faults for node in fault.nodes if not fault.narrowed) or len(runs) == 1:
            faults.setdefault(fault.nodes[0] if len(fault.nodes) == 1 else fault.nodes or fault.tensor, fault)
    ordered = sorted(faults.values(), key=lambda fault: fault.nodes[0].index if fault.nodes else -1)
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
    causes: tuple[Finding, ...] = fault.findings
    is_open = evidence.executor is None and len(fault.nodes) >= ADVISED_FROM
    return Culprit(
        nodes=tuple(dict.fromkeys((*names, *fault.also))),
        op_type=fault.nodes[-1].op_type,
        findings=causes,
        replay=fault.replay,
        span=len(fault.nodes),
        dump_next=_dump_next(network, fault.nodes) if is_open else _to_confirm(fault),
    )


def _to_confirm(fault: Fault) -> tuple[str, ...]:
    """The tensors around a node that was singled out of a span by its cause alone."""
    trace, node = fault.trace, fault.nodes[0]
    if trace is None or trace.evidence.executor is not None or len(fault.nodes) > 1:
        return ()
    around = (*trace.network.data(node), node.outputs[0])
    return tuple(name for name in around if name not in trace.sightings and name not in trace.inputs)


def _dump_next(network: Network, nodes: Sequence[Node]) -> tuple[str, ...]:
    """Tensors that cut the span into even parts, each where few others cross."""
    inner = [node for node in nodes[:-1] if node.outputs[0] not in network.measures] or list(nodes[:-1])
    position = {node: at for at, node in enumerate(inner)}
    change = [0] * (len(inner) + 1)
    for at, node in enumerate(inner):
        readers = [position.get(reader, len(inner)) for name in node.outputs for reader in network.consumers[name]]
        change[at] += 1
        change[max([at, *readers])] -= 1
    crossing = list(accumulate(change))
    parts = min(ADVISED, len(inner))
    chosen = []
    for part in range(1, parts + 1):
        centre, reach = part * len(inner) / (parts + 1), len(inner) / (parts + 1) / 2
        near = [at for at in range(len(inner)) if abs(at + 0.5 - centre) <= max(reach, 0.5)]
        chosen.append(min(near, key=lambda at: (crossing[at], abs(at + 0.5 - centre))))
    return tuple(dict.fromkeys(inner[at].outputs[0] for at in chosen))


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
