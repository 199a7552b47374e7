"""A fault that the walk found, as a culprit: its causes, and its line on each side."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from compare_tensors.backends.pytorch.tape import Step, Tape
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.locate.ports.other import Other
from compare_tensors.locate.ports.walk import Fault, Walk
from compare_tensors.locate.single import explain, judged
from compare_tensors.options import Options
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.graph import SourceLine
from compare_tensors.results.ports import PortCulprit, Slip, Slipped
from compare_tensors.results.tensor_findings import CoarserRun

DIAGNOSED = 3  # faults without a cause whose tensors are searched for one, as any two tensors would be
_PRODUCTS = ("addmm", "mm", "convolution", "bmm")
# The operators in which the other side most likely made each slip, the likeliest first.
_MADE_IN = {
    Slip.ROTARY_BASE: ("pow", "exp", "cos", "polar"),
    Slip.ROTARY_OFFSET: ("arange", "cos", "polar"),
    Slip.HEAD_GROUPS: ("repeat", "index_select", "index", "expand", "cat"),
    Slip.ATTENTION_SCALE: ("attention", "bmm", "baddbmm"),
    Slip.MASK: ("tril", "triu", "masked_fill", "where", "attention", "_softmax"),
    Slip.EPSILON: ("native_layer_norm", "native_batch_norm", "native_group_norm", "add"),
    Slip.ACTIVATION: ("gelu", "silu", "relu", "sigmoid", "tanh", "erf"),
    Slip.SWAP: ("gelu", "silu", "relu", "sigmoid"),
    **dict.fromkeys((Slip.WEIGHT_LAYOUT, Slip.WEIGHT, Slip.BIAS), _PRODUCTS),
}


def culprits(walk: Walk, role: str, options: Options) -> list[PortCulprit]:
    """`role` is the other side's."""
    found, searches = [], DIAGNOSED
    for fault in walk.faults:
        replay = _compared(fault, walk, role, options)
        if options.tolerance_stated and replay.ok:
            continue
        if fault.explanation is None and (searches := searches - 1) >= 0:
            replay = explain(replace(replay, verdict="differ"), options)
            replay = replace(replay, findings=tuple(each for each in replay.findings if _is_possible(each, walk)))
        found.append(_culprit(fault, walk, replay, role))
    return _for_both_operands(found)


def _is_possible(finding: Finding, walk: Walk) -> bool:
    """One span is no deep network, and a tape shows its precision."""
    return not isinstance(finding, CoarserRun) or (walk.other.tape is None and not finding.is_drift)


def _for_both_operands(found: list[PortCulprit]) -> list[PortCulprit]:
    """A rotary slip that shows in the queries in one span and in the keys in another is not of either alone."""
    slips = [each for culprit in found for each in culprit.findings if isinstance(each, Slipped)]
    queries, keys = ({(it.slip, it.found) for it in slips if it.subject == name} for name in ("queries", "keys"))

    def merged(it: Finding) -> Finding:
        if isinstance(it, Slipped) and (it.slip, it.found) in queries & keys:
            return replace(it, subject="queries, keys")
        return it

    return [replace(culprit, findings=tuple(map(merged, culprit.findings))) for culprit in found]


def step_name(step: Step) -> str:
    return "/".join(filter(None, [step.source.module, _operator(step)]))


def _operator(step: Step) -> str:
    return "attention" if step.is_attention else step.name


def _compared(fault: Fault, walk: Walk, role: str, options: Options) -> TensorResult:
    """Under the default rule it may pass, which knows less of this span's rounding than the walk does."""
    step = walk.tape[fault.pair.value].step
    assert step is not None
    sides = [ArrayTensor(np.array(each)) for each in (fault.ours, fault.pair.theirs)]
    pair = Pair(*(sides if role == "candidate" else sides[::-1]))
    result = judged(pair, replace(options, drift=False, class_axis=None), step_name(step) + ":0")
    if result.ok and not options.tolerance_stated:
        noise = walk.rounding.floor().l2 * float(np.sqrt(np.mean(np.square(fault.ours, dtype=float))))
        result = judged(pair, replace(options, drift=False, atol=noise), result.name)
    return result


def _culprit(fault: Fault, walk: Walk, replay: TensorResult, role: str) -> PortCulprit:
    steps = _working_steps(walk.tape, fault.span)
    slips = fault.explanation.findings if fault.explanation else ()
    if fault.explanation:
        steps = _steps(walk.tape, [fault.explanation.place])
    ours = _source(steps[0], steps)
    theirs = _their_source(fault, walk.other, slips[0].slip if slips else None)
    in_candidate, in_reference = (theirs, ours) if role == "candidate" else (ours, theirs)
    return PortCulprit(
        nodes=tuple(dict.fromkeys(map(step_name, steps))),
        op_type=_operator(steps[0]) if len(steps) == 1 else "span",
        findings=tuple(replace(slip, role=role) for slip in slips) or replay.findings,
        replay=replace(replay, name_candidate=None if walk.other.tape else fault.pair.partner.entry.name),
        source=in_candidate or in_reference,
        reference_source=in_reference if in_candidate else None,
        span=len(steps),
        backward=steps[-1].is_backward,
    )


def _steps(tape: Tape, values: Sequence[int]) -> list[Step]:
    return list(dict.fromkeys(step for value in values if (step := tape[value].step)))


def _working_steps(tape: Tape, values: Sequence[int]) -> list[Step]:
    """Those that compute on activations, if any do. Of a backward span, only those that go backward."""
    steps = _steps(tape, values)
    for keeps in (
        lambda step: step.is_backward,
        lambda step: tape[step.outputs[0]].is_activation,
        lambda step: not step.is_copy,
    ):
        steps = list(filter(keeps, steps)) or steps
    return steps


def _source(step: Step, steps: Sequence[Step]) -> SourceLine:
    """The line of one step, in the module that holds them all."""
    levels = zip(*(each.source.module.split(".") for each in steps), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    return replace(step.source, module=".".join(shared), call=_operator(step))


def _their_source(fault: Fault, other: Other, slip: Slip | None) -> SourceLine | None:
    if (tape := other.tape) is None:
        return None
    steps = _working_steps(tape, fault.their_span) or _around(tape, fault.pair.partner.entry.key)
    if not steps:
        return None
    if slip is Slip.NORM and not fault.their_span:  # the centring would have come first in the norm
        steps = steps[:1]
    module = _source(steps[0], steps).module
    within = [step for step in _steps(tape, fault.their_span) if f"{step.source.module}.".startswith(f"{module}.")]
    names = _MADE_IN.get(slip, ()) if slip else ()
    likely = next((step for name in names for step in within if _operator(step) == name), None)
    if slip is Slip.ROTARY_LAYOUT:  # where the pairs are taken apart
        likely = next((step for step in within if step.name == "slice" and tape[step.outputs[0]].is_activation), None)
    return _source(likely or steps[0], steps)


def _around(tape: Tape, value: int) -> list[Step]:
    """Where the other side left a step out: the next that it ran, and the one before."""
    before, after = _steps(tape, [value]), _readers(tape, value)
    if not any(step.is_backward for step in after):
        return after + before
    is_marker = after[0].is_copy  # of a hand-written backward
    return after if is_marker else before or after


def _readers(tape: Tape, value: int) -> list[Step]:
    for step in tape[value].readers:
        if not step.is_copy or (step.is_backward and step.name == "clone"):
            return [step]
        if found := [each for output in step.outputs for each in _readers(tape, output)]:
            return found[:1]
    return []
