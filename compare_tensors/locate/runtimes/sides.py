"""From what users pass (a model, a converted file, a torch module, a dump) to a comparison that drives a runtime."""

import os
from dataclasses import replace
from typing import Any

import onnx

from compare_tensors import readers
from compare_tensors.backends import random_inputs
from compare_tensors.backends.inputs import Signature, given_inputs
from compare_tensors.backends.runtimes import open_runner
from compare_tensors.backends.runtimes.runner import Runner
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import is_path
from compare_tensors.locate.graph import jobs as graph_jobs
from compare_tensors.locate.graph.repro import check_folder
from compare_tensors.locate.runtimes import chain, jobs
from compare_tensors.locate.runtimes.converted import Converted
from compare_tensors.locate.sides import compare_sides
from compare_tensors.match import second_model
from compare_tensors.options import Options
from compare_tensors.readers.converted import runtime_of
from compare_tensors.readers.memory import as_side
from compare_tensors.results import Comparison

FOR_SAVED_TENSORS = ("slice", "mask", "transpose", "graph", "scheduler")


def compare(reference: Any, candidate: Any, options: Options) -> Comparison:
    """One side is an ONNX model. The other is the same, a converted file, or what that model is to agree with."""
    check_options(options)
    is_reference = runtime_of(reference) is not None
    ours, theirs = (candidate, reference) if is_reference else (reference, candidate)
    owner = runtime_of(theirs)
    if owner is None and not is_onnx(theirs):
        if not is_onnx(ours):
            open_runner(options).close()
            readers.open_side(theirs if is_path(theirs) else as_side(theirs))  # a missing or damaged file says so
        raise UsageError("--runtime runs the candidate, which is no model here; leave out one or the other")
    with open_runner(options, owner) as runner:
        if owner is not None:
            backend = graph_jobs.open_model(ours, plain(options), graph_jobs.ROLES[is_reference])
            file = Converted(theirs, runner)
            given = given_inputs(Signature.of(backend.network), options.inputs) or [{}]
            sets = [random_inputs.completed(backend, each, options, file.lengths(backend.network)) for each in given]
            return jobs.on_converted(backend, file, sets, options, is_reference)
        if _is_same(ours, theirs):
            backend = graph_jobs.open_model(ours, plain(options), "reference")
            return jobs.on_runner(backend, runner, graph_jobs.input_sets(backend, options), options)
        return _through_model(ours, theirs, runner, options)


def by_outputs(reference: Any, candidate: Any, options: Options) -> Comparison:
    """A converted file against another, or against saved tensors: with no ONNX graph, only outputs can be compared."""
    sides = [side if is_path(side) else as_side(side) for side in (reference, candidate)]
    labels = [os.fspath(side) if is_path(side) else role for side, role in zip(sides, graph_jobs.ROLES, strict=True)]
    if options.repro is not None or options.graph is not None:
        raise UsageError("to replay nodes, give the ONNX model as one side, and leave out --graph")
    owners = list(map(runtime_of, sides))
    for at, owner in enumerate(owners):
        if owner is not None:
            is_under_test = at == 1 or owners[1] is None
            with open_runner(options if is_under_test else plain(options), owner) as runner:
                sides[at] = Converted(labels[at], runner).outputs_on(options.inputs)
    options = replace(options, drift=not (options.tolerance_stated or options.has_budget))
    return compare_sides(*readers.open_pair(sides[0], sides[1], options), (labels[0], labels[1]), options)


def check_options(options: Options) -> None:
    check_folder(options.repro)
    for flag in FOR_SAVED_TENSORS:
        if getattr(options, flag) is not None:
            raise UsageError(f"--{flag} is for saved tensors; leave it out when a runtime runs the candidate")


def plain(options: Options) -> Options:
    """For what runs in this process, on the CPU."""
    runtime = dict.fromkeys(("runtime", "runtime_command", "candidate_provider", "candidate_optimization", "repro"))
    return replace(options, runtime_option={}, **runtime)  # type: ignore[arg-type]


def is_onnx(side: object) -> bool:
    return isinstance(side, onnx.ModelProto) or (is_path(side) and readers.model_kind(side) == "onnx")


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (
        is_path(first) and os.path.exists(first) and is_path(second) and os.path.samefile(first, second)
    )


def _through_model(reference: Any, model: Any, runner: Runner, options: Options) -> Comparison:
    """Both comparisons get the same inputs."""
    on_cpu = plain(options)
    backend = graph_jobs.open_model(model, on_cpu, "candidate")
    if is_onnx(reference):
        ours = graph_jobs.open_model(reference, on_cpu, "reference")
        ends = second_model.paired_ends(ours.network, backend.network, options, False)[0]
        hints = {name: backend.network.inputs[key] for name, key in ends.items() if key in backend.network.inputs}
        given = given_inputs(Signature.of(ours.network), options.inputs) or [{}]
        sets = [random_inputs.completed(ours, each, options, hints) for each in given]
        sets = [(second_model.their_inputs(backend.network, ends, inputs), notes) for inputs, notes in sets]
        first = graph_jobs.two_models(ours, backend, on_cpu)
    else:
        reference = reference if is_path(reference) else as_side(reference)
        first = graph_jobs.compare(reference, model, on_cpu)
        given = given_inputs(Signature.of(backend.network), reference if options.inputs is None else options.inputs)
        sets = [(inputs, []) for inputs in given]
    return chain.joined(first, jobs.on_runner(backend, runner, sets, options), options, renames=is_onnx(reference))
