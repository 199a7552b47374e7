"""What the user asks of a model is asked of its outputs: a tolerance, a budget, a mask or a slice."""

from collections.abc import Callable
from dataclasses import replace

from compare_tensors.core.wording import counted, printable
from compare_tensors.locate.budgets import within_budgets
from compare_tensors.locate.single import explain, with_prediction
from compare_tensors.locate.window import Misfit, windowed
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.graph import Culprit

Job = Callable[[Options], Comparison]


def judged(job: Job, options: Options) -> Comparison:
    """The nodes are held to their own noise whatever was asked, so a looser limit never finds more."""
    plain = replace(options, drift=True, min_cosine=None, max_relative_l2=None, max_kl=None, mask=None, slice=None)
    comparison = job(replace(plain, atol=None, rtol=None))
    has_limit = options.has_budget or options.tolerance_stated
    if not has_limit and options.mask is None and options.slice is None:
        return comparison
    if comparison.graph is None:  # a .pt2 program, by its outputs alone
        return job(replace(options, drift=True))
    if not comparison.graph.outputs:
        if options.tolerance_stated and not options.has_budget and options.mask is None and options.slice is None:
            return job(plain)
        what = "the budget" if options.has_budget else "--mask" if options.mask is not None else "--slice"
        unjudged = Unchecked(what, "it is judged at the model's outputs, and none was given")
        return replace(comparison, unchecked=(*comparison.unchecked, unjudged))
    again = _with_outputs(comparison, options)
    if not _any_output_differs(again):
        return _accepted(again, options) if has_limit or _any_output_differs(comparison) else again
    if options.tolerance_stated and not comparison.graph.has_fault:  # finer than rounding: where do they first part?
        return _with_outputs(job(plain), options)
    return again


def _any_output_differs(comparison: Comparison) -> bool:
    assert comparison.graph is not None
    return any(result.differs for result in comparison.tensors if result.name in comparison.graph.outputs)


def _with_outputs(comparison: Comparison, options: Options) -> Comparison:
    graph = comparison.graph
    assert graph is not None

    misfits: dict[str, Misfit] = {}

    def again(result: TensorResult) -> TensorResult:
        if result.name not in graph.outputs or result.reopen is None:
            return result
        whole, precision = result.reopen(), result.noise.precision if result.noise else options.precision
        try:
            pair = windowed(whole.reference, whole.candidate, replace(options, transpose=None))
        except Misfit as misfit:
            pair, misfits[result.name] = whole, misfit
        rule = replace(options, drift=True, precision=precision)
        new = within_budgets(judge(pair, rule, result.name), pair, options)
        new = replace(new, name_candidate=result.name_candidate, prediction=result.prediction)
        return with_prediction(new if graph.has_fault else explain(new, rule), options.class_axis)

    tensors = tuple(map(again, comparison.tensors))
    if misfits and len(misfits) == len(graph.outputs):
        raise next(iter(misfits.values()))
    notes = (f"All of {printable(name)} was compared: {misfit}." for name, misfit in misfits.items())
    return replace(comparison, tensors=tensors, notes=(*notes, *comparison.notes))


def _accepted(comparison: Comparison, options: Options) -> Comparison:
    """The outputs pass as the user asked, so what was found on the way there does not count."""
    graph = comparison.graph
    assert graph is not None
    if graph.unrunnable:
        return comparison
    has_limit = options.has_budget or options.tolerance_stated
    # A window leaves places out. It does not excuse a cause that is too slight to show anywhere.
    kept = tuple(each for each in graph.culprits if each.reaches_unseen or (not has_limit and _is_slight(each)))
    notes = comparison.notes
    if dropped := len(graph.culprits) - len(kept):
        flag = "the budget" if options.has_budget else "the tolerance" if has_limit else "--mask or --slice"
        notes = (f"Without {flag}, {counted(dropped, 'node')} would be named as at fault.", *notes)
    names = {name for culprit in kept for name in culprit.nodes}
    steps = tuple(replace(step, culprit=step.culprit and step.node in names) for step in graph.steps)
    has_run_fault = graph.has_run_fault and not has_limit
    graph = replace(graph, culprits=kept, steps=steps, inherited_from=(), has_run_fault=has_run_fault)
    return replace(comparison, graph=graph, notes=notes, findings=comparison.findings if graph.has_fault else ())


def _is_slight(culprit: Culprit) -> bool:
    return culprit.replay is None or culprit.replay.ok
