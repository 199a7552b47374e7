"""Faults of the reference itself: a module left in training mode, and one that does not repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from compare_tensors.backends.pytorch.reference import Outputs
from compare_tensors.core.wording import listed
from compare_tensors.model.network import Network, may_be_random
from compare_tensors.replay.torch_backend import TorchBackend, agree
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.call_findings import FastPath, LeftInTraining
from compare_tensors.results.findings import Finding
from compare_tensors.results.graph import Trap

_MODE_SENSITIVE = ("Dropout", "BatchNorm", "DropPath", "StochasticDepth", "RReLU")


def is_training(module: torch.nn.Module) -> bool:
    return not isinstance(module, torch.fx.GraphModule) and any(part.training for part in module.modules())


def was_exported_in_training(network: Network) -> bool:
    for node in network.nodes:
        is_dropping = node.op_type == "Dropout" and len(node.reads) > 2 and node.reads[2] in network.weights
        if may_be_random(node.proto) or (is_dropping and network.weight(node.reads[2]).any()):
            return True
    return False


def training_note(module: torch.nn.Module, matters: bool) -> str:
    if not matters:
        return "The module is in training mode, which changes nothing on these inputs."
    parts = [
        path
        for path, part in module.named_modules()
        if path and part.training and any(word in type(part).__name__ for word in _MODE_SENSITIVE)
    ]
    where = f" ({listed(parts, 3)})" if parts else ""
    advice = "Call module.eval() before exporting and before comparing."
    return f"The module is in training mode{where}, which changes its outputs. {advice}"


def left_in_training(comparison: Comparison, trial: TorchBackend, training: Outputs) -> Comparison:
    """The nodes were compared in evaluation mode; the verdict on the outputs is that of the module as it is."""
    cured = trial.is_reproduced_by(trial.eager)
    finding = LeftInTraining(verified=cured)
    trap = Trap.ONLY_TRAINING if cured else Trap.TRAINING
    return _with_outputs(comparison, trial.judged(training), finding, trap)


def check_repeats(comparison: Comparison, trials: Sequence[TorchBackend]) -> Comparison:
    """One run of a reference that varies proves nothing, and a traced run must stand for the plain one."""
    for trial in trials:
        if not agree(trial.eager, trial.again, trial.options):
            return _varying(comparison, trial)
    for trial in trials:
        if not agree(trial.eager, trial.traced.results, trial.options) and not trial.is_reproduced_by(trial.eager):
            finding = FastPath(verified=trial.is_reproduced_by(trial.traced.results))
            return _with_outputs(comparison, trial.judged(trial.eager), finding, Trap.FAST_PATH)
    return comparison


def _varying(comparison: Comparison, trial: TorchBackend) -> Comparison:
    if trial.is_random:
        why = "it draws random numbers"
    elif agree(trial.eager, trial.traced.results, trial.options):
        why = "each call changes its buffers or attributes, which an ONNX model cannot do"
    else:
        why = "neither torch's random state nor its own explains it"
    reason = f"it is not deterministic: two runs on the same inputs differ, and {why}"
    unchecked = (Unchecked("the torch module", reason), *comparison.unchecked)
    graph = comparison.graph and replace(comparison.graph, trap=comparison.graph.trap or Trap.VARIES)
    return replace(comparison, unchecked=unchecked, graph=graph)


def _with_outputs(
    comparison: Comparison, results: Mapping[str, TensorResult], finding: Finding, trap: Trap
) -> Comparison:
    failing = {name: replace(result, findings=(finding,)) for name, result in results.items() if not result.ok}
    tensors = tuple(failing.get(result.name, result) for result in comparison.tensors)
    return replace(comparison, tensors=tensors, graph=comparison.graph and replace(comparison.graph, trap=trap))
