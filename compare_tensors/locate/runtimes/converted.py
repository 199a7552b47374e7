"""An ONNX model against a file that a converter made of it. That file cannot be cut, but it shows its own tensors."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from compare_tensors.backends.inputs import Signature, given_inputs
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values, is_array, is_float
from compare_tensors.backends.runtimes import RUNTIMES
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.backends.runtimes.runner import Runner
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.files import PathLike
from compare_tensors.core.tensor import ArrayTensor, Origin, TensorSet
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.runtimes import ends
from compare_tensors.locate.runtimes.observed import Observed, examined, hides_fault, judge_untouched, stored
from compare_tensors.locate.runtimes.pieces import Tensors
from compare_tensors.match.dumps import stated_pairs
from compare_tensors.match.names import selected
from compare_tensors.model.network import Declared, Network
from compare_tensors.noise.distance import miss
from compare_tensors.options import Options
from compare_tensors.results.runtimes import OnlyTogether

PLAINLY_FED_RIGHT = 0.05  # the relative L2 error at the outputs, below which no other way of feeding it is tried


class Converted:
    def __init__(self, path: PathLike, runner: Runner) -> None:
        self.path, self.label, self.runner = Path(path), os.fspath(path), runner
        self.turns_images = RUNTIMES[runner.name].turns_images
        try:
            self.contents = runner.contents(self.path)
        except RunFailure as failure:
            reason = f"{runner.label} cannot load it ({printable(str(failure))})"
            advice = "convert or copy it again"
            if RUNTIMES[runner.name].reads_onnx:
                advice = f"if it is whole, run its ONNX model with --runtime {runner.name}, which names what it refuses"
            raise ReadError(f"{self.label}: {reason}; {advice}") from None

    def run(self, feeds: Values, inner: tuple[str, ...] = ()) -> Values:
        """Raises RunFailure."""
        names = (*(port.name for port in self.contents.outputs), *inner)
        return self.runner.run_converted(self.path, feeds, dict.fromkeys(names, Declared()))

    def untouched(self, feeds: Values) -> Values:
        try:
            return self.run(feeds)
        except RunFailure as failure:
            raise UsageError(
                f"{self.label}: {self.runner.label} gives no outputs ({failure.kind}: {printable(str(failure))}); "
                f"check the files beside it and the shapes of the inputs"
            ) from None

    def stated(self, network: Network, options: Options, is_reference: bool) -> dict[str, str]:
        """The pairs that --names gives."""
        ports = (*self.contents.inputs, *self.contents.outputs)
        known = dict.fromkeys((*(port.name for port in ports), *self.contents.inner))
        return stated_pairs(options, {**network.inputs, **network.producer}, known, is_reference)

    def lengths(self, network: Network) -> dict[str, Declared]:
        """For random inputs, where the converter has fixed what the model leaves free."""
        ports = {port.name: port.declared for port in self.contents.inputs}
        keys = dict(zip(network.inputs, ports, strict=False)) | ends.by_name(list(network.inputs), list(ports), {})
        return {name: ends.lengths_for(network.inputs[name], ports[key]) for name, key in keys.items()}

    def outputs_on(self, inputs: object) -> TensorSet:
        """For a comparison that has no ONNX model. The inputs are as the user gave them."""
        ports = {port.name: port.declared for port in self.contents.inputs}
        sets = given_inputs(Signature(ports), inputs)
        if len(sets) != 1 or sets[0].keys() != ports.keys():
            raise UsageError(f"{self.label} needs one set of --inputs here, with {listed(list(map(printable, ports)))}")
        outputs = self.untouched({name: sets[0][name] for name in ports})
        note = f"Only the outputs of {self.label} were compared, on {self.runner.label}."
        return TensorSet(
            {key: partial(ArrayTensor, each) for key, each in outputs.items()}, Origin(notes=(note,)), True
        )


def examine(backend: OnnxBackend, converted: Converted, inputs: Values, options: Options, is_reference: bool) -> Run:
    network, runner, contents = backend.network, converted.runner, converted.contents
    stated = converted.stated(network, options, is_reference)
    try:
        ours = backend.untouched(inputs, "none")
    except RunError as error:
        raise UsageError(f"{network.label} does not run on onnxruntime ({error}); check the inputs") from None
    fed, outputs = best_run(converted, inputs, ours, stated)
    if options.precision is None and runner.remarks.get("precision") == "int8":
        options = replace(options, precision="int8")
    exposed: Values = {}
    with suppress(RunFailure):
        exposed = converted.run(fed.values, contents.inner) if contents.inner else {}
    is_exposed = exposed.keys() >= set(outputs.keys.values())
    ending = {key: exposed[key] for key in outputs.keys.values()} if is_exposed else {}
    ended = ends.as_model_gives(ours, ending, outputs.keys, converted.turns_images) if is_exposed else outputs
    inner = {key: exposed[key] for key in contents.inner if _counts(exposed.get(key))}
    keys = _keys(backend, inputs, inner) | {key: name for name, key in stated.items()}

    def examined_as(keys: dict[str, str]) -> Run:
        tensors = stored({keys[key]: values for key, values in inner.items()} | inputs | ended.values)
        observed = Observed(f"{converted.label} on {runner.label}", network, tensors)
        return examined(backend, observed, replace(options, names=None), is_reference)

    run = examined_as(keys)
    if misnamed := run.trace.other_side.refused & {key for key in inner if keys[key] == key}:
        run = examined_as(keys | {key: _unnamed(key, at) for at, key in enumerate(inner) if key in misnamed})
    run.findings += [OnlyTogether(runner.name, ())] if hides_fault(run, outputs.values, stored(ended.values)) else []
    judge_untouched(run, outputs.values)
    _account_for_ends(run, converted, fed, outputs)
    return run


def best_run(
    converted: Converted, inputs: Values, ours: Values, stated: dict[str, str]
) -> tuple[ends.Mapped, ends.Mapped]:
    tried = []
    for fed in ends.ways_to_feed(inputs, converted.contents.inputs, stated, converted.turns_images, converted.label):
        outputs = ends.as_model_gives(ours, converted.untouched(fed.values), stated, converted.turns_images)
        if not outputs.values:
            raise UsageError(f"no output of {converted.label} is like any of the model's; pair them with --names")
        tried.append((max(miss(values, ours[name]).l2 for name, values in outputs.values.items()), fed, outputs))
        if tried[-1][0] < PLAINLY_FED_RIGHT:
            break
    return min(tried, key=lambda each: each[0])[1:]


def _keys(backend: OnnxBackend, inputs: Values, inner: Values) -> dict[str, str]:
    """Converters number their tensors, and lend a name to its neighbours. Those are left to pair by their values."""
    namesakes = {key for key in inner if key in backend.network.producer and not key.isdecimal()}
    own: Tensors = backend.record(inputs).tensors if namesakes else {}
    trusted = {key for key in namesakes if key in own and own[key].shape == inner[key].shape}
    return {key: key if key in trusted else _unnamed(key, at) for at, key in enumerate(inner)}


def _unnamed(key: str, position: int) -> str:
    return f"{key} (#{position})"


def _counts(values: object) -> bool:
    """A converter's own lengths and indices could be taken for the model's by chance."""
    return is_array(values) and is_float(values)


def _account_for_ends(run: Run, converted: Converted, fed: ends.Mapped, outputs: ends.Mapped) -> None:
    """Its inner tensors are its own affair, but an output that only one side has is a difference."""
    trace, options = run.trace, run.trace.options
    wanted = [name for name in trace.network.outputs if selected(name, options)]
    run.only_model = tuple(name for name in wanted if name not in outputs.keys and is_array(trace.outputs.get(name)))
    theirs = (port.name for port in converted.contents.outputs)
    run.only_other = tuple(key for key in theirs if key not in outputs.keys.values() and selected(key, options))
    run.lacks_output = bool(run.only_model or run.only_other) and not options.common
    for name in run.only_model:
        run.unchecked.pop(name, None)
    notes = (note for note in run.notes if not note.startswith("Paired by their values"))
    run.notes = [note.replace(" in the dump", f" in {converted.label}") for note in notes]
    if turned := [*fed.turned, *outputs.turned]:
        run.notes.append(f"{converted.label} holds the channels of {listed(turned)} on another axis, which was undone.")
    for mapped in (fed, outputs):
        if mapped.basis:
            pairs = [printable(f"{name} = {key}") for name, key in mapped.keys.items() if name != key]
            run.notes.append(f"Paired by their {mapped.basis}: {listed(pairs)}. --names says otherwise.")
