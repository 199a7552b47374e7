"""A second model as evidence: its inputs and outputs paired with the first's, and its tensors from one run."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import helper

from compare_tensors.backends.inputs import fitted
from compare_tensors.backends.non_finite import NonFiniteSources
from compare_tensors.backends.ort.executor import Executor, Values, is_array, is_float, why_not_run
from compare_tensors.backends.ort.runtime import RunError, Value
from compare_tensors.backends.randomness import RANDOM_REASON, is_random
from compare_tensors.backends.store import Store
from compare_tensors.core import progress
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.core.wording import listed, printable
from compare_tensors.match import structure
from compare_tensors.match.dumps import stated_pairs
from compare_tensors.match.evidence import Evidence
from compare_tensors.match.layout import IMAGE_RANK
from compare_tensors.match.names import pair_names
from compare_tensors.model.model import load_model
from compare_tensors.model.network import Network, Node
from compare_tensors.model.precision import model_precision
from compare_tensors.options import Options

BLOCKED_DOMAIN = "com.microsoft.nchwc"


def paired_ends(ours: Network, theirs: Network, options: Options, flipped: bool) -> tuple[dict[str, str], list[str]]:
    """Inputs and outputs by name, and those left by position; with notes on what was assumed."""
    stated = stated_pairs(options, {**ours.inputs, **ours.producer}, {**theirs.inputs, **theirs.producer}, flipped)
    ends = dict(stated)
    by_position: dict[str, str] = {}
    for here, there in ((list(ours.inputs), list(theirs.inputs)), (ours.outputs, theirs.outputs)):
        here, there = (
            [name for name in here if name not in stated],
            [key for key in there if key not in stated.values()],
        )
        ends |= pair_names(here, there)
        left, right = [name for name in here if name not in ends], [key for key in there if key not in ends.values()]
        if len(left) == len(right):
            by_position |= dict(zip(left, right, strict=True))
    if not any(name in ends or name in by_position for name in ours.outputs):
        raise UsageError(
            f"nothing to pair: {ours.label} gives {listed(ours.outputs)} and {theirs.label} gives "
            f"{listed(theirs.outputs)}; pair them with --names REFERENCE=CANDIDATE"
        )
    spelled = [printable(" = ".join(pair[:: -1 if flipped else 1])) for pair in by_position.items()]
    return ends | by_position, [f"Paired by position: {listed(spelled)}."] if spelled else []


def their_inputs(theirs: Network, ends: Mapping[str, str], inputs: Values) -> Values:
    names = {key: name for name, key in ends.items()}
    if missing := [key for key in theirs.inputs if names.get(key, key) not in inputs]:
        raise UsageError(f"{theirs.label}: only this model has the input {listed(missing)}; give it with --inputs")
    return {
        key: fitted(ArrayTensor(inputs[names.get(key, key)]), key, declared, theirs.label)
        for key, declared in theirs.inputs.items()
    }


@contextmanager
def optimized(executor: Executor, level: str | None) -> Iterator[Executor]:
    """The graph that onnxruntime really runs at this level. Exposing the original's tensors would undo the fusions."""
    model = executor.network.original
    if level in (None, "none"):
        yield executor
        return
    with tempfile.TemporaryDirectory(prefix="compare-tensors-") as folder:
        path = Path(folder, "optimized.onnx")
        try:
            replace(executor.runtime, optimization=str(level)).session(model.path or model.proto, save_to=path)
        except RunError:  # an operator that it lacks, or a provider that compiles: the untouched run still tells
            yield executor
            return
        yield Executor(Network(replace(load_model(path), label=model.label)), executor.runtime)


def model_evidence(
    ours: Executor, theirs: Executor, ends: Mapping[str, str], inputs: Values, options: Options, is_reference: bool
) -> Evidence:
    """`inputs` has the other model's names."""
    network, store = theirs.network, Store()
    pairs, guessed = structure.align(ours, theirs, ends)
    evidence = Evidence(network.label, store, {}, guessed, is_reference=is_reference, executor=theirs)
    evidence.precision = options.precision or model_precision(network)

    def stand_in(node: Node, arguments: list[Value], error: RunError) -> Values:
        """Any values will do for checking the nodes that follow."""
        evidence.stand_ins[node.outputs[0]] = why_not_run(node, error)
        like = next(filter(is_float, arguments), None)
        made = {name: _stand_in(network, name, like, (options.seed, node.index)) for name in node.outputs}
        return {name: values for name, values in made.items() if values is not None}

    def value_of(name: str) -> Value:
        with suppress(RunError):
            if name in network.fixed:
                return theirs.constant(name)
        return store[name].array() if name in store else None

    for name, values in inputs.items():
        store.add(name, values)
    for name in network.weights.keys() & network.outputs:
        store.add(name, network.weight(name))
    sources = NonFiniteSources(network)
    outputs_wanted = set(network.outputs)
    blocked: set[str] = set()
    with progress.track(f"Running the {evidence.role}", len(network.nodes)) as advance:
        for node, outputs in theirs.stepwise(inputs, stand_in):
            sources.see(node, inputs, outputs)
            if is_random(network.model, node.proto, value_of):
                evidence.stand_ins[node.outputs[0]] = RANDOM_REASON
            for name, values in outputs.items():
                if is_array(values) and (name not in network.fixed or name in outputs_wanted):
                    store.add(name, _unblocked(theirs, node, name, values, blocked))
                elif name in outputs_wanted:
                    evidence.non_tensors[name] = values
            advance(1)
    evidence.notes += sources.notes()
    take_pairs(evidence, pairs, guessed)
    evidence.spare = [key for key in store if key not in inputs]
    return evidence


def take_pairs(evidence: Evidence, pairs: Mapping[str, str], guessed: set[str]) -> None:
    evidence.pairs = {name: key for name, key in pairs.items() if key in evidence.tensors}
    evidence.guessed = guessed


def _unblocked(executor: Executor, node: Node, name: str, values: np.ndarray, blocked: set[str]) -> np.ndarray:
    """At its highest level onnxruntime keeps images with their channels in blocks; this undoes that for pairing."""
    is_blocked = node.proto.domain == BLOCKED_DOMAIN or not blocked.isdisjoint(node.reads)
    if not is_blocked or node.op_type == "ReorderOutput" or values.ndim != IMAGE_RANK:
        return values
    blocked.add(name)
    reorder = helper.make_node("ReorderOutput", ["x"], ["y"], domain=BLOCKED_DOMAIN, channels=values.shape[1])
    try:
        return executor.run(reorder, [values])[0]
    except RunError:
        return values


def _stand_in(network: Network, name: str, like: Value, seed: tuple[int, int]) -> np.ndarray | None:
    declared = network.declared(name)
    shape = declared.lengths
    if shape is None and like is not None and declared.admits(like.shape):
        shape = like.shape
    dtype = declared.dtype or (None if like is None else like.dtype)
    if shape is None or dtype is None or dtype.kind == "O":
        return None
    if is_integral(dtype):
        return np.zeros(shape, dtype)
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)
