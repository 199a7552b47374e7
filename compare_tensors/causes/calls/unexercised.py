"""Notes on where a module and its export differ in structure, although they agree on the inputs that were tried."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.core.wording import bracketed, printable
from compare_tensors.model.network import Network, Node
from compare_tensors.replay.torch_backend import TorchBackend

RECTIFIERS = ("relu", "relu_")
CLIPS_AT = {"hardtanh": "max_val", "hardtanh_": "max_val", "clamp": "max", "clamp_": "max"}  # and the upper bound


def notes(trials: Sequence[TorchBackend]) -> list[str]:
    """One of each kind, since the same change is usually in every layer."""
    return [*islice(_other_activations(trials[0]), 1), *islice(_baked_batches(trials), 1)]


def _other_activations(trial: TorchBackend) -> Iterator[str]:
    """A Relu that gives the values of a call with an upper bound, or the reverse."""
    network, pairs = trial.network, trial.pairing.pairs
    for node in (node for node in network.nodes if node.op_type in ("Relu", "Clip") and node.outputs[0] in pairs):
        name = node.outputs[0]
        calls = [value.call for value in trial.computed_for(name) if value.call]
        nodes = network.upstream([name], pairs.__contains__)[0]
        if len(calls) != 1 or sum(not network.is_fixed(each) for each in nodes) != 1:
            continue
        (call,), (ours, theirs) = calls, (None, None)
        if node.op_type == "Relu" and call.name in CLIPS_AT and not _is_bounded_later(network, node):
            theirs = call.given.get(CLIPS_AT[call.name], call.defaults.get(CLIPS_AT[call.name]))
        elif node.op_type == "Clip" and call.name in RECTIFIERS and any(node.reads[2:]):
            ours = trial.operand(node.reads[2])
        bound = theirs if ours is None else ours.item()
        if isinstance(bound, int | float) and bound < np.finfo(np.float16).max:
            sides = (trial.label, network.label)[:: 1 if ours is None else -1]
            yield (
                f"To make {printable(name)}, {sides[0]} clips at {bound:g} and {sides[1]} does not. "
                "No value reaches that bound on these inputs."
            )


def _is_bounded_later(network: Network, node: Node) -> bool:
    return any(reader.op_type in ("Clip", "Min") for reader in network.consumers[node.outputs[0]])


def _baked_batches(trials: Sequence[TorchBackend]) -> Iterator[str]:
    """The model is run on a doubled batch, if a Reshape's constant holds the only batch size that was tried."""
    first, network = trials[0], trials[0].network
    axes = {name: (each.shape or (None,))[0] for name, each in network.inputs.items()}
    batch = next((axis for axis in axes.values() if isinstance(axis, str)), None)
    batched = [name for name in first.feeds if batch and axes[name] == batch]
    lengths = {len(trial.feeds[name]) for trial in trials for name in batched}
    shapes = (node.reads[1] for node in network.nodes if node.op_type == "Reshape" and len(node.reads) > 1)
    leading = {int(each) for name in shapes if name in network.weights for each in network.weight(name)[:1]}
    if len(lengths) != 1 or lengths.isdisjoint(leading):
        return
    (length,), name = lengths, printable(batched[0])
    doubled: Values = {each: np.concatenate([first.feeds[each]] * 2) for each in batched}
    start = f"{network.label} takes any length on axis 0 of {name}, but with {2 * length} in place of {length}"
    end = "It may hold a baked batch size; to check, pass `inputs` with another."
    try:
        outputs = first.backend.untouched({**first.feeds, **doubled}, None)
    except RunError:
        yield f"{start} it does not run. {end}"
        return
    for output, values in outputs.items():
        before = first.whole.get(output)
        if not isinstance(values, np.ndarray) or not isinstance(before, np.ndarray):
            continue
        if values.shape != before.shape and values.shape[:1] == (length,):
            yield f"{start} its {printable(output)} is {bracketed(values.shape)}. {end}"
