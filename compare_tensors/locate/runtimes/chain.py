"""Two comparisons as one: the reference against an ONNX model, and that model against itself on a runtime."""

from dataclasses import replace

from compare_tensors.core.tensor import Pair
from compare_tensors.locate.single import with_prediction
from compare_tensors.noise import judge
from compare_tensors.noise.distance import coarsest
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult


def joined(first: Comparison, second: Comparison, options: Options, renames: bool) -> Comparison:
    """The culprits of both, and the outputs from end to end. If the first `renames`, its names are the reference's."""
    before, after = first.graph, second.graph
    assert before is not None and after is not None
    precision = coarsest((before.precision, after.precision))
    options = replace(options, precision=options.precision or precision)
    starts = {
        (renames and result.name_candidate) or result.name: result
        for result in first.tensors
        if result.name in before.outputs
    }
    tensors = tuple(
        _end_to_end(starts[result.name], result, options) if result.name in starts else result
        for result in second.tensors
    )
    blamed = {name for culprit in before.culprits for name in culprit.nodes if not renames}
    graph = replace(
        after,
        culprits=(*before.culprits, *after.culprits),
        steps=tuple(replace(step, culprit=step.culprit or step.node in blamed) for step in after.steps),
        precision=precision,
        ties=(*before.ties, *after.ties),
        unrunnable=before.unrunnable or after.unrunnable,
        trap=before.trap,
        lacks_output=before.lacks_output or after.lacks_output,
        has_run_fault=before.has_run_fault or after.has_run_fault,
    )
    notes = [
        f"{each.candidate} goes wrong against {each.reference} at {', '.join(c.nodes[-1] for c in culprits[:3])}"
        + (f" and {len(culprits) - 3} more." if culprits[3:] else ".")
        for each, culprits in ((first, before.culprits), (second, after.culprits))
        if culprits
    ]
    return replace(
        second,
        reference=first.reference,
        tensors=tensors,
        only_reference=(*first.only_reference, *second.only_reference),
        only_candidate=(*first.only_candidate, *second.only_candidate),
        unchecked=tuple(dict.fromkeys((*first.unchecked, *second.unchecked))),
        notes=tuple(dict.fromkeys((*notes, *first.notes, *second.notes))),
        findings=(*first.findings, *second.findings),
        graph=graph,
    )


def _end_to_end(start: TensorResult, end: TensorResult, options: Options) -> TensorResult:
    if start.reopen is None or end.reopen is None or start.identical:
        return end if start.ok else replace(start, name=end.name)
    result = judge(Pair(start.reopen().reference, end.reopen().candidate), options, end.name)
    return with_prediction(result, options.class_axis)
