"""A torch module on another runtime, by way of its ONNX export: one call from the source line to the device."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from compare_tensors.backends.inputs import Signature, given_inputs
from compare_tensors.backends.pytorch import exporting
from compare_tensors.backends.pytorch.archive import read_archive
from compare_tensors.backends.pytorch.examples import examples_of
from compare_tensors.backends.pytorch.program import Program
from compare_tensors.backends.pytorch.reference import Reference
from compare_tensors.backends.pytorch.state import preserved
from compare_tensors.backends.runtimes import open_runner
from compare_tensors.causes.calls.culprit import explained
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import is_path
from compare_tensors.locate.graph.jobs import open_model
from compare_tensors.locate.pytorch.sides import module_against_model
from compare_tensors.locate.runtimes import chain, jobs
from compare_tensors.locate.runtimes.converted import Converted
from compare_tensors.locate.runtimes.sides import check_options, plain
from compare_tensors.options import Options
from compare_tensors.readers.converted import runtime_of
from compare_tensors.replay.torch_backend import TorchBackend
from compare_tensors.results import Comparison
from compare_tensors.results.graph import Culprit


def compare(reference: Any, candidate: Any, options: Options) -> Comparison:
    """The reference is a module or a .pt2 file. The candidate is the same, its export, or a converted file."""
    model = None if candidate is reference else candidate
    if is_path(reference):
        program = Program(read_archive(reference, options.trust))
        if (example := program.example()) is None and options.inputs is None:
            raise UsageError(f"{program.archive.label} holds no example inputs that are safe to load; give --inputs")
        comparison = verify_export(program, (), model, example or program.blank(), options)
        return replace(comparison, reference=program.archive.label)
    if options.inputs is None:
        raise UsageError("a torch module needs its arguments; give them as inputs=(x, ...)")
    is_named = isinstance(options.inputs, Mapping)
    args, kwargs = ((), options.inputs) if is_named else (options.inputs, None)
    return verify_export(reference, args, model, kwargs, replace(options, inputs=None))


def verify_export(module: Any, args: Any, model: Any, kwargs: Mapping[str, Any] | None, options: Options) -> Comparison:
    check_options(options)
    module = module.module() if isinstance(module, torch.export.ExportedProgram) else module
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"verify_export needs a torch.nn.Module, not a {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)
    owner, on_cpu, given = runtime_of(model), plain(options), options.inputs
    in_files = is_path(given) or (isinstance(given, list | tuple) and any(map(is_path, given)))
    examples = examples_of(module, args, kwargs, None if in_files else given)
    with open_runner(options, owner) as runner, preserved(module) as snapshot:
        reference = Reference(module, snapshot, evaluating=True)
        reference.outputs(examples[0])  # wrong arguments fail clearly here
        reference.reset()
        export = exporting.export(module, examples) if model is None or owner else model
        reference.reset()
        first = module_against_model(module, args, export, kwargs, on_cpu)
        with exporting.opened(export) as opened:
            backend = open_model(opened, on_cpu, "candidate")
            trials = [TorchBackend(reference, each, backend, replace(on_cpu, diagnose=False)) for each in examples]
            sets = [trial.feeds for trial in trials if not trial.refused]
            sets += given_inputs(Signature.of(backend.network), given) if in_files else []
            inputs: jobs.InputSets = [(each, []) for each in sets]
            if owner is None:
                second = jobs.on_runner(backend, runner, inputs, options)
            else:
                second = jobs.on_converted(backend, Converted(model, runner), inputs, options, False)
            assert second.graph is not None
            culprits = tuple(_with_source(culprit, trials[0]) for culprit in second.graph.culprits)
    return chain.joined(first, replace(second, graph=replace(second.graph, culprits=culprits)), options, renames=False)


def _with_source(culprit: Culprit, trial: TorchBackend) -> Culprit:
    """The call that made the first tensor from the culprit on that torch has too."""
    network = trial.network
    nodes = [node for node in network.nodes if node.name in culprit.nodes]
    pending = [name for node in nodes[-1:] for name in node.outputs]
    for name in pending:
        if name in trial.pairing.pairs:
            return replace(culprit, source=explained(culprit, nodes, trial, name, False).source)
        pending += [made for node in network.consumers[name] for made in node.outputs if made not in pending]
    return culprit
