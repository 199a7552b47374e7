"""What an export fixed at the time of tracing: a branch, a value that Python read, or a size."""

from collections.abc import Iterator, Sequence

import numpy as np

from compare_tensors.backends.pytorch import sources
from compare_tensors.backends.pytorch.trace import Read
from compare_tensors.match.pytorch import boundary
from compare_tensors.model.network import Node
from compare_tensors.replay.torch_backend import TorchBackend
from compare_tensors.results.call_findings import (
    BakedLength,
    BakedRead,
    BakedSize,
    CannotRun,
    FixedInput,
    SuspectedRead,
)
from compare_tensors.results.graph import Culprit

MOST_FORCED = 6  # runs of the module
RUN_TIME_FAILURE = "while running"  # onnxruntime's words, as against those for an operator that it lacks


def baked_read(trial: TorchBackend, others: Sequence[TorchBackend]) -> tuple[Read, BakedRead] | None:
    """A read with whose other result torch gives the model's outputs."""
    reads = trial.traced.trace.reads
    if not reads or trial.is_reproduced_by(trial.traced.results):
        return None
    for forced in list(_other_results(reads, others))[:MOST_FORCED]:
        rerun = trial.reference.traced(trial.example, forced)
        if not rerun.failure and trial.is_reproduced_by(rerun.results):
            position, fixed = next(iter(forced.items()))
            return reads[position], BakedRead(reads[position].result, fixed)
    return None


def _other_results(reads: Sequence[Read], others: Sequence[TorchBackend]) -> Iterator[dict[int, object]]:
    for other in others:
        theirs = other.traced.trace.reads
        pairs = enumerate(zip(reads, theirs, strict=False))
        parting = next((at for at, (one, two) in pairs if not _read_alike(one, two)), None)
        if parting is not None:
            yield {at: theirs[at].result for at in range(parting, len(theirs))}
    for position, read in reversed(list(enumerate(reads))):
        if isinstance(read.result, bool):
            yield {position: not read.result}


def _read_alike(one: Read, two: Read) -> bool:
    return np.array_equal(one.result, two.result)


def untested_read(trials: Sequence[TorchBackend]) -> str:
    """A note, where Python reads a tensor's values and every set of inputs gives it the same."""
    for first, *others in zip(*(trial.traced.trace.reads for trial in trials), strict=False):
        if all(_read_alike(first, other) for other in others):
            return (
                f"Python reads a tensor's values with {sources.spelled(first.source)}, and the export may have fixed "
                "the result. To check, pass `inputs` that give another."
            )
    return ""


def suspected_read(trial: TorchBackend, name: str) -> SuspectedRead | None:
    """A hint, where Python read a tensor's values within the culprit's own span."""
    span = trial.computed_for(name)
    for read in reversed(trial.traced.trace.reads if span else ()):
        if read.after <= span[-1].position and read.source.module == (span[-1].call and span[-1].call.source.module):
            return SuspectedRead(sources.spelled(read.source), verified=False)
    return None


def baked_size(trial: TorchBackend, right: Sequence[TorchBackend]) -> BakedSize | None:
    """A hint, where the same nodes are right at other sizes and at none like this one."""
    if not right or any(other.sizes == trial.sizes for other in right):
        return None
    return BakedSize(trial.sizes, right[0].sizes, verified=False)


def baked_length(trial: TorchBackend, right: Sequence[TorchBackend], name: str) -> BakedLength | None:
    """A length that follows the inputs in torch, and in the model stays what it is where the model is right."""
    own, wanted = trial.replayed(name), trial.pairing.pairs[name].tensor.shape
    if own is None or not baked_size(trial, right):
        return None
    earlier = [other.pairing.pairs[name].tensor.shape for other in right]
    for axis, (length, needed, *before) in enumerate(zip(own.shape, wanted, *earlier, strict=False)):
        if length != needed and set(before) == {length}:
            return BakedLength(trial.sizes, right[0].sizes, axis, length, needed)
    return None


def fixed_inputs(trial: TorchBackend) -> Iterator[Culprit]:
    for name in trial.refused:
        finding = FixedInput(name, boundary.described(trial.network.inputs[name]), trial.feeds[name].shape)
        yield Culprit((name,), "input shape", (finding,))


def stuck_nodes(trial: TorchBackend, others: Sequence[TorchBackend]) -> Iterator[Culprit]:
    """Nodes that fail on torch's own tensors, although onnxruntime has their operator."""
    for node, error in trial.pairing.failures.items():
        if RUN_TIME_FAILURE in str(error) and not _follows_a_new_shape(trial, node):
            runs = [other for other in others if node not in other.pairing.failures]
            reason = str(error).rpartition("Status Message: ")[2]
            sizes = baked_size(trial, runs)
            finding = CannotRun(trial.sizes, sizes.right if sizes else "", reason, verified=sizes is not None)
            calls = [value.call for value in trial.computed_for(node.outputs[0]) if value.call]
            source = calls[-1].source if calls else sources.from_node(node.proto)
            yield Culprit((node.name,), node.op_type, (finding,), source=source)


def _follows_a_new_shape(trial: TorchBackend, node: Node) -> bool:
    """Then the node that changed the shape is at fault, and nothing after it."""
    starts = trial.network.upstream(node.outputs, trial.pairing.pairs.__contains__)[1]
    replays = ((trial.replayed(name), trial.pairing.values[name]) for name in starts if name not in trial.feeds)
    return any(own is not None and own.shape != theirs.shape for own, theirs in replays)
