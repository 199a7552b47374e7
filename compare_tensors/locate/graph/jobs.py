"""An ONNX model against another side: a second model, or one without nodes (a dump, torch); or two dumps of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from compare_tensors import readers
from compare_tensors.backends import random_inputs
from compare_tensors.backends.backend import Backend, DumpBackend
from compare_tensors.backends.inputs import Signature, given_inputs, overridden
from compare_tensors.backends.non_tensors import split_dump, split_inputs
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values
from compare_tensors.backends.runtimes import open_runtime
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import is_path
from compare_tensors.core.tensor import TensorSet
from compare_tensors.locate.graph import (
    conclude,
    drawing,
    non_tensors,
    repro,
    two_dumps,
    unexercised,
    unpaired,
    whole_runs,
)
from compare_tensors.locate.graph.examine import Run, examine
from compare_tensors.locate.sides import compare_sides
from compare_tensors.match import dumps, second_model, sequences
from compare_tensors.match.names import matches_some, selected
from compare_tensors.model.model import load_model
from compare_tensors.model.network import Declared, Network
from compare_tensors.options import Options
from compare_tensors.readers.memory import as_side
from compare_tensors.readers.source import Partial
from compare_tensors.results import Comparison

ROLES = ("reference", "candidate")


def compare(reference: Any, candidate: Any, options: Options) -> Comparison:
    sides = reference, candidate
    is_model = [_is_model(side) for side in sides]
    labels = [os.fspath(side) if is_path(side) else role for side, role in zip(sides, ROLES, strict=True)]
    repro.check_folder(options.repro)
    if options.transpose is not None and is_model != [True, False]:
        raise UsageError("--transpose turns the candidate's tensors; with a model, the candidate must be a dump")
    if options.runtime is not None and not is_model[1]:
        raise UsageError("--runtime runs the candidate, which is no model here; leave out one or the other")
    if options.graph is not None:
        if any(is_model):
            raise UsageError("--graph names the model behind two dumps; leave it out when a side is a model itself")
        return _two_dumps(reference, candidate, (labels[0], labels[1]), options)
    if all(is_model):
        return two_models(open_model(reference, options, ROLES[0]), open_model(candidate, options, ROLES[1]), options)
    at = is_model.index(False)
    backend = open_model(sides[1 - at], options, ROLES[1 - at])
    dtype, shape = (getattr(options, f"{ROLES[at]}_{flag}") or getattr(options, flag) for flag in ("dtype", "shape"))
    given, others = split_dump(backend.network, sides[at])
    if others and not given:
        return against(backend, [DumpBackend(labels[at], TensorSet({}), others)], options, not at)
    dump = readers.open_side(given if is_path(given) else as_side(given), dtype, shape)
    if isinstance(dump, Partial):
        return _at_an_output(backend, dump, at, (labels[0], labels[1]), options)
    dump = dump if options.transpose is None else dumps.transposed(dump, options.transpose)
    opened = replace(dumps.opened_dump(backend.network, dump, labels[at]), non_tensors=others)
    return against(backend, [opened], options, not at)


def _at_an_output(
    backend: OnnxBackend, shown: Partial, at: int, labels: tuple[str, str], options: Options
) -> Comparison:
    """A printout with `...` is too little to replay a node on, so it is compared as with any other tensor."""
    given = _given(backend.network, options)
    if len(given) != 1 or not backend.network.inputs.keys() <= given[0].keys():
        raise UsageError(f"{labels[at]}: a printout holds no inputs; give the one set that it came from with --inputs")
    outputs = as_side(backend.untouched(given[0], None))
    return compare_sides(outputs, shown, labels, options) if at else compare_sides(shown, outputs, labels, options)


def _two_dumps(reference: Any, candidate: Any, labels: tuple[str, str], options: Options) -> Comparison:
    backend = open_model(options.graph, options, "reference")
    opened = readers.open_pair(reference, candidate, options)
    sides = [dumps.opened_dump(backend.network, side, label) for side, label in zip(opened, labels, strict=True)]
    run = two_dumps.combined(*(run_against(backend, side, options, side is sides[0], is_alone=False) for side in sides))
    first, second = (sequences.split(backend.network, side.tensors)[1] for side in sides)
    non_tensors.judge_dumped(run, second, first)
    return _finished([run], options, labels)


def open_model(source: Any, options: Options, role: str) -> OnnxBackend:
    """A path or an onnx.ModelProto, on the runtime that was chosen for the reference or the candidate."""
    runtime = open_runtime(options, role)
    model = load_model(source, role)
    if options.runtime is not None and role == "candidate":
        model = replace(model, label=f"{model.label} on {runtime.name}")
    network = Network(model)
    if names := overridden(network, split_inputs(network, options.inputs)[0]):
        network = Network(network.original, names)
    return OnnxBackend(network, runtime, options.seed)


def against(backend: OnnxBackend, runs: Sequence[Backend], options: Options, other_is_reference: bool) -> Comparison:
    """A side without nodes of its own, once for each set of inputs."""
    return _finished([run_against(backend, other, options, other_is_reference) for other in runs], options)


def input_sets(backend: OnnxBackend, options: Options) -> list[tuple[Values, list[str]]]:
    """--inputs, with random values for what it leaves out, and notes that say so."""
    given = _given(backend.network, options)
    return [random_inputs.completed(backend, inputs, options) for inputs in given]


def two_models(reference: OnnxBackend, candidate: OnnxBackend, options: Options) -> Comparison:
    levels = [options.reference_optimization, options.candidate_optimization]
    if any(levels):  # a level for one side is to be set against the other's plain nodes
        levels = [level or "none" for level in levels]
    # Culprits are named in the graph that the user has, so the one that is rewritten is the other side.
    flipped = levels[0] not in (None, "none") and levels[1] in (None, "none")
    (ours, theirs), levels = (reference, candidate)[:: -1 if flipped else 1], levels[:: -1 if flipped else 1]
    check_selection(ours.network, options)
    ends, notes = second_model.paired_ends(ours.network, theirs.network, options, flipped)
    hints = {name: theirs.network.inputs[key] for name, key in ends.items() if key in theirs.network.inputs}
    more = {key: declared for key, declared in theirs.network.inputs.items() if key not in ends.values()}

    def run_on(rewritten: OnnxBackend, inputs: Values) -> Run:
        their_inputs = second_model.their_inputs(theirs.network, ends, inputs)
        inputs = {name: inputs[name] for name in ours.network.inputs}
        with whole_runs.started((ours, inputs, levels[0]), (theirs, their_inputs, levels[1])) as wholes:
            other_side = second_model.model_side(ours, rewritten, ends, their_inputs, options, flipped)
            run = examine(ours, other_side, inputs, options)
            unexercised.account_for(run, {})
            whole_runs.judge_outputs(run, *wholes)
        unpaired.account_for_outputs(run, theirs.network, ends)
        run.notes += notes
        return run

    runs, load = [], partial(drawing.of_models, ours, theirs, ends, levels)
    with theirs.optimized(levels[1]) as rewritten:
        for given in _given(ours.network, options, more):
            inputs, invention = random_inputs.completed(ours, given, options, hints)
            run = run_on(rewritten, inputs)
            run.notes += invention
            runs.append(drawing.most_telling(run, given, hints, load, partial(run_on, rewritten)) if invention else run)
        return _finished(runs, options)


def _given(network: Network, options: Options, more: Mapping[str, Declared] | None = None) -> list[Values]:
    """The user's sets of inputs; at least one, which may be empty."""
    rest, others = split_inputs(network, options.inputs)
    return [each | others for each in given_inputs(Signature.of(network), rest, more) or [{}]]


def _is_model(side: object) -> bool:
    return isinstance(side, onnx.ModelProto) or (is_path(side) and readers.model_kind(side) == "onnx")


def run_against(
    backend: OnnxBackend, other: Backend, options: Options, is_reference: bool, is_alone: bool = True
) -> Run:
    network = backend.network
    check_selection(network, options)
    given, *more = _given(network, options)
    if more:
        raise UsageError(
            f"{other.label} is the dump of one run, but --inputs holds {len(more) + 1} sets; give that run's"
        )
    recording = other.record(given)
    tensors, parts = sequences.split(network, recording.tensors)
    other_side = dumps.named_side(network, other, replace(recording, tensors=tensors), options, is_reference)
    others = {name: value for name, value in recording.non_tensors.items() if name in network.inputs}
    inputs = others | dumps.dumped_inputs(network, other_side, given) | given
    level = getattr(options, f"{ROLES[is_reference]}_optimization")
    has_output = any(
        selected(name, options) and (name in other_side.pairs or other_side.spare) for name in network.outputs
    )
    is_whole = is_alone and has_output and network.inputs.keys() <= inputs.keys()
    with whole_runs.started(*[(backend, inputs, level)] * is_whole) as wholes:
        run = examine(backend, other_side, inputs, options)
        if not any(name in run.trace.outputs and selected(name, options) for name in (*parts, *recording.non_tensors)):
            unpaired.check_overlap(run, is_alone)
        unpaired.account_for_strays(run)
        unexercised.account_for(run, other.stored_weights())
        if is_alone:
            whole_runs.judge_outputs(run, *wholes)
            non_tensors.judge_dumped(run, parts)
    return run


def check_selection(network: Network, options: Options) -> None:
    for pattern in options.only:
        if not matches_some(pattern, network.inputs, network.producer):
            raise UsageError(f"--only {pattern!r} matches no tensor of {network.label}")


def _finished(runs: Sequence[Run], options: Options, labels: tuple[str, str] | None = None) -> Comparison:
    if options.repro is None:
        return conclude.comparison(runs, options, labels)
    note, repros = repro.write(runs, options.repro)
    runs[0].notes.append(note)
    comparison = conclude.comparison(runs, options, labels)
    return replace(comparison, graph=comparison.graph and replace(comparison.graph, repros=repros))
