"""What an export fixed at the time of tracing: a branch, a value that Python read, or a size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compare_tensors.backends.pytorch import sources
from compare_tensors.backends.pytorch.trace import Read
from compare_tensors.core.wording import bracketed, printable, shortened
from compare_tensors.match.pytorch import boundary
from compare_tensors.model.network import Node
from compare_tensors.replay.trial import Trial
from compare_tensors.results.findings import Worded
from compare_tensors.results.graph import Culprit

MOST_FORCED = 6  # runs of the module
RUN_TIME_FAILURE = "while running"  # onnxruntime's words, as against those for an operator that it lacks
SIZE_CURE = "Export with that axis in dynamic_shapes, and keep int(), range() and `if` away from its length."


def baked_read(trial: Trial, others: Sequence[Trial]) -> tuple[Read, Worded] | None:
    """A read with whose other result torch gives the model's outputs."""
    reads = trial.traced.trace.reads
    if not reads or trial.is_reproduced_by(trial.traced.results):
        return None
    for forced in list(_other_results(reads, others))[:MOST_FORCED]:
        rerun = trial.reference.traced(trial.example, forced)
        if not rerun.failure and trial.is_reproduced_by(rerun.results):
            position, fixed = next(iter(forced.items()))
            return reads[position], _read_finding(reads[position], fixed)
    return None


def _other_results(reads: Sequence[Read], others: Sequence[Trial]) -> Iterator[dict[int, Any]]:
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


def untested_read(trials: Sequence[Trial]) -> str:
    """A note, where Python reads a tensor's values and every set of inputs gives it the same."""
    for first, *others in zip(*(trial.traced.trace.reads for trial in trials), strict=False):
        if all(_read_alike(first, other) for other in others):
            return (
                f"Python reads a tensor's values with {sources.spelled(first.source)}, and the export may have fixed "
                "the result. To check, pass `inputs` that give another."
            )
    return ""


def _read_finding(read: Read, fixed: Any) -> Worded:
    here, traced = (shortened(" ".join(repr(result).split()), 40) for result in (read.result, fixed))
    evidence = f"Made to read {traced} there, the module gives the model's outputs."
    params = {"read": f"{read.result!r:.100}", "exported": f"{fixed!r:.100}"}
    if isinstance(fixed, bool):
        summary = f"the export baked in a branch: this test is {read.result} here, and was {fixed} when it was traced"
        return Worded("baked-branch", summary, params, evidence, "Use torch.where or torch.cond.")
    summary = f"the export baked in a value that Python read: {here} here, {traced} when it was traced"
    return Worded("baked-value", summary, params, evidence, "Keep it a tensor.")


def suspected_read(trial: Trial, name: str) -> Worded | None:
    """A hint, where Python read a tensor's values within the culprit's own span."""
    span = trial.span(name)
    for read in reversed(trial.traced.trace.reads if span else ()):
        if read.after <= span[-1].position and read.source.module == (span[-1].call and span[-1].call.source.module):
            place = sources.spelled(read.source)
            return Worded(
                "baked-value",
                f"Python reads a tensor's values with {place}; an export fixes the result",
                verified=False,
            )
    return None


def baked_size(trial: Trial, right: Sequence[Trial]) -> Worded | None:
    """A hint, where the same nodes are right at other sizes and at none like this one."""
    if not right or any(other.sizes == trial.sizes for other in right):
        return None
    summary = f"it is right for {right[0].sizes} but not for {trial.sizes}: the export may have baked in a size"
    return Worded("baked-size", summary, {}, fix=SIZE_CURE, verified=False)


def baked_length(trial: Trial, right: Sequence[Trial], name: str) -> Worded | None:
    """A length that follows the inputs in torch, and in the model stays what it is where the model is right."""
    own, wanted = trial.replayed(name), trial.pairing.pairs[name].tensor.shape
    if own is None or not baked_size(trial, right):
        return None
    earlier = [other.pairing.pairs[name].tensor.shape for other in right]
    for axis, (length, needed, *before) in enumerate(zip(own.shape, wanted, *earlier, strict=False)):
        if length != needed and set(before) == {length}:
            summary = (
                f"the export baked in a size: axis {axis} stays {length} for {trial.sizes}, where torch has {needed}"
            )
            evidence = f"For {right[0].sizes}, both have {length} and the values agree."
            return Worded("baked-size", summary, {"axis": axis}, evidence, SIZE_CURE)
    return None


def fixed_inputs(trial: Trial) -> Iterator[Culprit]:
    for name in trial.refused:
        declared, shape = boundary.described(trial.network.inputs[name]), bracketed(trial.feeds[name].shape)
        summary = f"the export fixed a size: {printable(name)} must be {declared}, and the module also takes {shape}"
        finding = Worded("baked-size", summary, {"name": name}, fix=SIZE_CURE)
        yield Culprit((name,), "input shape", (finding,))


def stuck_nodes(trial: Trial, others: Sequence[Trial]) -> Iterator[Culprit]:
    """Nodes that fail on torch's own tensors, although onnxruntime has their operator."""
    for node, error in trial.pairing.failures.items():
        if RUN_TIME_FAILURE in str(error) and not _follows_a_new_shape(trial, node):
            runs = [other for other in others if node not in other.pairing.failures]
            reason = str(error).rpartition("Status Message: ")[2]
            finding = Worded(
                "baked-size", f"it cannot run for {trial.sizes}: {reason:.160}", fix=SIZE_CURE, verified=False
            )
            if baked_size(trial, runs):
                summary = f"the export baked in a size: it runs for {runs[0].sizes}, but not for {trial.sizes}"
                finding = replace(finding, verified=True, summary=summary, evidence=f"onnxruntime says: {reason:.160}")
            calls = [value.call for value in trial.span(node.outputs[0]) if value.call]
            source = calls[-1].source if calls else sources.from_node(node.proto)
            yield Culprit((node.name,), node.op_type, (finding,), source=source)


def _follows_a_new_shape(trial: Trial, node: Node) -> bool:
    """Then the node that changed the shape is at fault, and nothing after it."""
    starts = trial.network.upstream(node.outputs, trial.pairing.pairs.__contains__)[1]
    replays = ((trial.replayed(name), trial.pairing.values[name]) for name in starts if name not in trial.feeds)
    return any(own is not None and own.shape != theirs.shape for own, theirs in replays)
