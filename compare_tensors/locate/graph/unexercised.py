"""Faults that no replayed tensor shows: in weights that the inputs do not reach, and in nodes that only one model runs.

A change of structure that the inputs do not exercise gets a note.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from compare_tensors.causes.nodes import caveats, unreached
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph import masking
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.model.network import Network, Node
from compare_tensors.replay.trace import PairedTensor, Trace
from compare_tensors.results import Finding
from compare_tensors.results.node_findings import NotReached, StopsAlike

MOST_PROBED = 16  # kinds of changed spans


def account_for(run: Run, stored: unreached.Weights) -> None:
    """`stored` holds the weights of a side that has no ONNX nodes."""
    trace, other = run.trace, run.trace.other_side.replayer
    masking.account_for(run)
    if other is None and not stored:
        return
    blamed = {node for fault in run.faults for node in fault.nodes}
    changed: dict[object, tuple[str, Counterpart]] = {}  # one span for each kind of change
    for each in trace.paired_tensors.values():
        if each.name not in trace.network.producer or (blamed and not blamed.isdisjoint(trace.span(each.name)[0])):
            continue
        counterpart = None if other is None else Counterpart(trace, other, each.name)
        if each.unchecked and counterpart:
            _account_for_stop(run, each, counterpart)
        elif each.added and each.added.ok:
            is_named = _account_for_weights(run, each, counterpart, stored)
            if counterpart and not is_named and any(kind := _kind_of_change(trace, counterpart)):
                changed.setdefault(kind, (each.name, counterpart))
    for name, counterpart in islice(changed.values(), MOST_PROBED):
        run.notes += _unexercised(trace, name, counterpart)


def _account_for_weights(
    run: Run, each: PairedTensor, counterpart: Counterpart | None, stored: unreached.Weights
) -> bool:
    """Whether any differ."""
    trace = run.trace
    edits = list(unreached.other_weights(trace, each.name, counterpart, stored))
    for edit in edits:
        run.faults.append(_fault(trace, each, [edit.node], caveats.kept(edit, trace.other_side.role, NotReached())))
    return bool(edits)


def _account_for_stop(run: Run, each: PairedTensor, counterpart: Counterpart) -> None:
    """The other model cannot run these nodes. That is their fault if one of its settings stops ours too."""
    trace = run.trace
    stopped = trace.other_side.recording.stand_ins.keys() & {node.outputs[0] for node in counterpart.all_nodes}
    starts = trace.span(each.name)[1]
    is_first = all(
        name in trace.inputs or trace.paired_tensors[name].added for name in starts if name in trace.paired_tensors
    )
    if not stopped or not is_first or (span := trace.replayable(each.name)).baseline is None:
        return
    for edit in next(counterpart.hypotheses(span)):
        if span.replay((edit,)) is None:
            result = trace.judge(span.baseline, ArrayTensor(np.empty(0, span.baseline.dtype)), each.name, "fp32")
            finding = caveats.kept(edit, trace.other_side.role, StopsAlike())
            run.faults.append(_fault(trace, replace(each, added=result), [edit.node], finding))
            return


def _kind_of_change(trace: Trace, counterpart: Counterpart) -> tuple[tuple[str, ...], ...]:
    """Equal for the same change in another layer; all empty if the nodes are the same."""
    operators = [tuple(node.op_type for node in nodes) for nodes in (counterpart.only_ours, counterpart.only_theirs)]
    return *operators, tuple(unreached.other_settings(trace, counterpart))


def _unexercised(trace: Trace, name: str, counterpart: Counterpart) -> Iterator[str]:
    labels = trace.network.label, trace.other_side.label
    if kind := unreached.parting_probe(trace, name, counterpart):
        sides = _operators(trace.network, counterpart.ours), _operators(counterpart.other.network, counterpart.theirs)
        change = f"{labels[0]} runs {sides[0]} and {labels[1]} runs {sides[1]}"
        if sides[0] == sides[1] and (settings := unreached.other_settings(trace, counterpart)):
            change = f"the two models differ in {printable(listed(settings))}"
        yield f"To make {printable(name)}, {change}. They agree on these inputs, but not if fed {kind} there."
    elif limits := _limits(trace, counterpart):
        yield f"To make {printable(name)}, the two models differ in {listed(limits)}, with no effect on these inputs."
    elif inner := next((edit for edit in counterpart.attribute_edits() if edit.inner), None):
        assert inner.inner is not None
        place = f"{printable(inner.inner.name)}, in the body of {printable(inner.node.name)}"
        yield f"The two models differ at {place}, which has no effect on these inputs."


def _limits(trace: Trace, counterpart: Counterpart) -> list[str]:
    """Settings that may lie beyond any probe: a real number, or the end of a Slice where lengths are free."""
    found = [printable(edit.change.name) for edit in counterpart.attribute_edits() if edit.change.number is not None]
    is_free = any(each.lengths is None for each in trace.network.inputs.values())
    if is_free and "input 2 of Slice" in unreached.other_settings(trace, counterpart):
        found.append("the end of a Slice")
    return found


def _operators(network: Network, nodes: Sequence[Node]) -> str:
    return listed([printable(node.op_type) for node in nodes if node.outputs[0] not in network.measures]) or "nothing"


def _fault(trace: Trace, each: PairedTensor, nodes: Sequence[Node], finding: Finding) -> Fault:
    assert each.added is not None
    result = replace(each.added, name=each.name, findings=(finding,))
    return Fault(tuple(nodes), each.name, (finding,), result, narrowed=True, trace=trace)
