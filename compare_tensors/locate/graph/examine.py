"""One set of inputs, examined: walk the graph, mend the pairs that prove false or missing, and find the faults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph import blame, false_pairs, misread_input, missing_pairs, narrow_run, wrong_side
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.match import second_model, structure
from compare_tensors.match.names import selected
from compare_tensors.match.other_side import OtherSide
from compare_tensors.noise.distance import coarsest
from compare_tensors.options import Options
from compare_tensors.replay import ties
from compare_tensors.replay.trace import Trace
from compare_tensors.replay.walk import walk
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.findings import Cause

ROUNDS = 8  # of mending the pairs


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
    unrunnable: str = ""  # the label of a model that its runtime cannot run on these inputs
    findings: list[Finding] = field(default_factory=list)  # of the whole run

    def give_up(self, label: str, outputs: Mapping[str, str]) -> None:
        """These outputs, each with its reason, were never made, so no values stand for them."""
        for name, reason in outputs.items():
            self.unrunnable = label
            self.tensors.pop(name, None)
            self.unchecked.setdefault(name, reason)


def examine(backend: OnnxBackend, other_side: OtherSide, inputs: Values, options: Options) -> Run:
    trace = walk(backend, other_side, inputs, options)
    if misread := misread_input.find(trace):
        return _as_misread(trace, *misread)
    overwritten: set[str] = set()
    unused: list[Fault] = []  # wrong in the dump, although the next nodes were fed the right values
    hint, tried = None, set[str]()
    for _ in range(ROUNDS):
        hint = hint if other_side.narrow else narrow_run.find(trace, tried) or hint
        if hint and hint.verified:
            other_side.narrow, other_side.precision, hint = hint, hint.precision, None
            trace = walk(backend, other_side, inputs, options)
        false = false_pairs.find(trace) - other_side.refused
        found = {} if false else missing_pairs.find(trace)
        if not false and not found:
            break
        if not other_side.has_nodes:
            wrong = {name for name in false - other_side.guessed if trace.paired_tensors[name].exceeds_tolerance}
            overwritten |= {name for name in wrong if false_pairs.is_absorbed(trace, trace.paired_tensors[name])}
            unused += blame.find_faults(trace, wrong - overwritten)
        other_side.refused |= false
        _add_pairs(trace, found)
        trace = walk(backend, other_side, inputs, options)
    run = _judged(trace, overwritten, unused)
    run.findings += filter(None, [other_side.narrow or hint] if options.precision is None else [])
    return run


def _as_misread(trace: Trace, finding: Finding, as_fed: Values) -> Run:
    """The nodes are judged on the inputs that the other side had; the tensors, against those that it should have."""
    run = examine(trace.backend, trace.other_side, as_fed, trace.options)
    tensors = {each.name: each.accumulated for each in trace.paired_tensors.values() if each.accumulated is not None}
    return replace(run, trace=trace, tensors=tensors, findings=[finding, *run.findings])


def _judged(trace: Trace, overwritten: set[str], unused: list[Fault]) -> Run:
    other_side, options, paired_tensors = trace.other_side, trace.options, trace.paired_tensors.values()
    unchecked = {each.unchecked.name: each.unchecked.reason for each in paired_tensors if each.unchecked is not None}
    unchecked |= {name: reason for name, reason in trace.unreadable.items() if selected(name, options)}
    run = Run(
        trace,
        wrong_side.decided(false_pairs.without_near_misses(trace, blame.find_faults(trace))) + unused,
        {each.name: each.accumulated for each in paired_tensors if each.accumulated is not None},
        unchecked,
        other_side.notes + trace.notes + [ties.note(node) for node in trace.ties] + _arithmetic_notes(trace),
    )
    outputs = [name for name in trace.network.outputs if name in trace.paired_tensors and selected(name, options)]
    run.give_up(trace.network.label, {name: trace.unreached[name] for name in outputs if name in trace.unreached})
    for name in sorted(overwritten):
        run.unchecked[name] = "the dump holds the next node's output under this name; was it overwritten in place?"
    if names := listed(
        [fault.tensor for fault in unused if all(each.cause != Cause.OVERFLOW for each in fault.findings)]
    ):
        run.notes.append(f"The nodes after {names} were fed the right values, so only the dump may be wrong there.")
    return run


def _add_pairs(trace: Trace, found: Mapping[str, str]) -> None:
    other_side = trace.other_side
    earlier = {name: other_side.pairs[name] for name in other_side.inferred}
    if found and other_side.replayer:
        ends = {name: key for name, key in other_side.pairs.items() if name not in other_side.guessed}
        confirmed = {each.name: each.key for each in trace.paired_tensors.values() if each.added and each.added.ok}
        pairs, guessed = structure.align(trace.backend, other_side.replayer, ends, {**confirmed, **found})
        second_model.take_pairs(other_side, pairs, guessed)
    other_side.pairs |= {**earlier, **found}
    other_side.inferred |= found.keys()
    other_side.guessed |= other_side.inferred


def _arithmetic_notes(trace: Trace) -> list[str]:
    other_side, notes = trace.other_side, []
    used = coarsest(each.precision for each in trace.paired_tensors.values())
    is_told = trace.options.precision is not None or trace.options.tolerance_stated or other_side.narrow is not None
    if used != "fp32" and not is_told:
        notes.append(f"Nodes that run in {used} were judged at that precision.")
    if specified := sorted(trace.backend.by_specification):
        notes.append(f"{trace.backend.runtime.name} would not run {listed(specified)}, so onnx's own evaluator did.")
    if narrowed := sorted(trace.backend.narrowed):
        notes.append(
            f"{trace.backend.runtime.name} has no kernel for this element type, so {listed(narrowed)} ran in float32."
        )
    return notes + trace.backend.notes() + other_side.backend.notes()
