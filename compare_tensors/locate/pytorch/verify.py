"""A torch module against an ONNX model: the model is replayed on torch's tensors, and each culprit gets its line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import subscripted
from compare_tensors.backends.pytorch.program import Program
from compare_tensors.backends.pytorch.reference import Reference
from compare_tensors.causes.calls import baking, traps, unexercised
from compare_tensors.causes.calls.blame import with_culprits
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.locate.graph import jobs
from compare_tensors.match.names import selected
from compare_tensors.match.pytorch import boundary
from compare_tensors.model.precision import model_precision
from compare_tensors.options import Options
from compare_tensors.replay.torch_backend import TorchBackend, agree
from compare_tensors.results import Comparison, Unchecked
from compare_tensors.results.graph import Trap


def verify(
    reference: Reference,
    examples: Sequence[Example],
    backend: OnnxBackend,
    options: Options,
    label: str = "torch",
    torch_is_reference: bool = True,
    are_steps: bool = False,
) -> Comparison:
    """Examples that `are_steps` of a decoder differ in size by their nature, and are not the user's to add to."""

    def trial_of(reference: Reference, example: Example, first: TorchBackend | None = None) -> TorchBackend:
        return TorchBackend(reference, example, backend, options, torch_is_reference, first, label)

    network = backend.network
    if any(network.declared(name).admits(()) for name in network.outputs):
        reference = replace(reference, expected=len(network.model.proto.graph.output))
    first, training, notes = trial_of(reference, examples[0]), None, []
    if traps.is_training(reference.module):
        evaluating = replace(reference, evaluating=True)
        matters = not agree(first.eager, evaluating.outputs(first.example), options)
        reference.reset()
        notes.append(traps.training_note(reference.module, matters))
        if matters and not traps.was_exported_in_training(network) and not first.is_reproduced_by(first.eager):
            training, first = first.eager, trial_of(evaluating, first.example)
    trials = [first, *(trial_of(first.reference, example, first) for example in examples[1:])]
    taken = [trial for trial in trials if not trial.refused]
    if not taken:
        name = first.refused[0]
        declared = boundary.described(network.inputs[name])
        raise UsageError(
            f"{network.label}: its input {printable(name)} is {declared}, "
            f"not {bracketed(first.feeds[name].shape)}; give inputs of that shape, or export with dynamic_shapes"
        )
    if options.precision is None and model_precision(network) == "int8":
        options = replace(options, precision="int8")  # torch's side is known not to be quantised alike
    comparison = jobs.against(backend, taken, replace(options, inputs=None, names=None), torch_is_reference)
    comparison = with_culprits(comparison, trials, taken, hint_sizes=not are_steps)
    keeps_branches = isinstance(reference.module, Program)
    if comparison.verdict == "match" and not (keeps_branches or are_steps):
        notes += filter(None, [baking.untested_read(taken)])
    if comparison.verdict == "match" and not are_steps:
        notes += unexercised.notes(taken)
    comparison = _with_unread(_with_ends(comparison, taken, notes), first.reference, options)
    comparison = traps.check_repeats(_with_refusals(comparison, trials), taken)
    return comparison if training is None else traps.left_in_training(comparison, first, training)


def _with_refusals(comparison: Comparison, trials: Sequence[TorchBackend]) -> Comparison:
    """An output does not pass on the strength of the other inputs if the model does not take one set."""
    graph, refused = comparison.graph, next((trial for trial in trials if trial.refused), None)
    if refused is None or graph is None:
        return comparison
    passing = [result.name for result in comparison.tensors if result.ok and result.name in graph.outputs]
    unchecked = (Unchecked(name, f"the model does not take {refused.sizes}") for name in passing)
    outputs = tuple(name for name in graph.outputs if name not in passing)
    return replace(
        comparison,
        tensors=tuple(result for result in comparison.tensors if result.name not in passing),
        unchecked=(*unchecked, *comparison.unchecked),
        graph=replace(graph, outputs=outputs, unrunnable=refused.network.label),
    )


def _with_unread(comparison: Comparison, reference: Reference, options: Options) -> Comparison:
    reasons = {subscripted("output", path): reason for path, reason in reference.unread.items()}
    unchecked = [Unchecked(name, reason) for name, reason in reasons.items() if selected(name, options)]
    return replace(comparison, unchecked=(*comparison.unchecked, *unchecked))


def _with_ends(comparison: Comparison, trials: Sequence[TorchBackend], notes: Sequence[str]) -> Comparison:
    """Account for the outputs that only one side has, and for their order."""
    first, options, graph = trials[0], trials[0].options, comparison.graph
    assert graph is not None
    results = (subscripted("output", path) for trial in trials for path in trial.eager if path not in trial.outputs)
    outputs = (name for trial in trials for name in first.network.outputs if name not in trial.outputs.values())
    only = [tuple(name for name in dict.fromkeys(names) if selected(name, options)) for names in (results, outputs)]
    graph = replace(graph, lacks_output=any(only) and not options.common)
    notes = [*notes, *_input_notes(trials)]
    moves = (boundary.moved_outputs(trial.network, trial.traced.results, trial.outputs) for trial in trials)
    if moved := next(filter(None, moves), None):
        notes.append(f"The outputs are in another order, and were paired by their values: {listed(moved, width=200)}.")
        graph = replace(graph, trap=Trap.OUTPUT_ORDER)
    only_reference, only_candidate = first.roles(*only)
    return replace(
        comparison,
        only_reference=only_reference,
        only_candidate=only_candidate,
        notes=(*notes, *comparison.notes),
        graph=graph,
    )


def _input_notes(trials: Sequence[TorchBackend]) -> Iterator[str]:
    first = trials[0]
    if lost := [path for path in first.traced.inputs if path not in (*first.inputs.values(), *first.unused)]:
        yield f"The model has no input for {listed([boundary.spelled(path) for path in lost])}, which torch uses."
    if failure := next((trial.traced.failure for trial in trials if trial.traced.failure), ""):
        yield f"Only the outputs were compared: the module cannot be watched as it runs ({failure})."
