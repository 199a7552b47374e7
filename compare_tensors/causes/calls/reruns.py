"""Torch's calls behind a culprit, run again with one change, to see whether they then give what the export gives."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from compare_tensors.backends.pytorch import sources
from compare_tensors.backends.pytorch.nesting import as_onnx_array, from_onnx_array
from compare_tensors.backends.pytorch.trace import Call, Value, among
from compare_tensors.backends.runtime import RunError
from compare_tensors.causes.verification import is_verified
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import Miss, miss
from compare_tensors.noise.likeness import same_values
from compare_tensors.noise.propagation import framework_bound
from compare_tensors.replay.torch_backend import TorchBackend
from compare_tensors.results.call_findings import (
    ExportedInTraining,
    LostArgument,
    LostCalls,
    OtherCheckpoint,
    Rerun,
    StepFromSizes,
)
from compare_tensors.results.findings import Finding

MOST_RERUNS = 24  # for one kind of change at one culprit
_NEVER_VARIED = ("training", "train", "cudnn_enabled", "device", "layout", "pin_memory", "memory_format", "generator")

Found = tuple[Call, Finding] | None
Arguments = Mapping[str, object]


class Reruns:
    def __init__(self, trial: TorchBackend, name: str, span: Sequence[Value], nodes: Sequence[Node]) -> None:
        self.trial, self.span, self.target = trial, span, trial.pairing.pairs[name]
        self.exported, inside = trial.replayed(name, nodes), set(span)
        self.starts = dict.fromkeys(parent for value in span for parent in value.parents if parent not in inside)

    def cause(self, nodes: Sequence[Node], likeliest: Call, thorough: bool) -> Found:
        found = self.other_weights(nodes) or self.other_folded_weights(nodes) or self.in_training(nodes)
        return found or (self.lost_argument(likeliest) or self.lost_calls() if thorough else None)

    def lost_argument(self, likeliest: Call) -> Found:
        calls = dict.fromkeys(filter(None, (likeliest, *(value.call for value in self.span))))
        attempts = ((call, change) for call in calls if not call.operator.is_view for change in _changes(call))
        for call, change in itertools.islice(attempts, MOST_RERUNS):
            if proof := self._proof({}, call, change):
                return call, _finding(self.trial, call, change, proof)
        return None

    def lost_calls(self) -> Found:
        """A tensor is put in the place of a later one, as if the calls between them, or their writes, had not run."""
        span = self.span
        one_call = ((value, parent) for value in span for parent in value.parents)
        first_calls = ((value, start) for start in self.starts for value in span if start not in value.parents)
        last_calls = ((self.target, value) for value in span[-2::-1] if value not in self.target.parents)
        for value, earlier in itertools.chain(*map(self._skippable, (one_call, first_calls, last_calls))):
            if value.call and (proof := self._proof({value: earlier.tensor})):
                between = [each for each in self.span if value.descends_from(each) and each.descends_from(earlier)]
                lost = [] if earlier in value.parents else sources.of_work(between)
                calls = sources.listing(lost) if len(lost) > 1 else value.call.source.call
                return value.call, LostCalls(value.call.name, calls, len(lost) > 1, proof=proof)
        return None

    def _skippable(self, pairs: Iterator[tuple[Value, Value]]) -> Iterator[tuple[Value, Value]]:
        """Where the second could take the place of the first. A resize that does nothing has a better explanation."""
        fitting = (
            (value, earlier)
            for value, earlier in pairs
            if value.tensor.shape == earlier.tensor.shape and value.descends_from(earlier)
            if self.trial.traced.trace.varies(earlier) and not value.is_from("upsample_")
        )
        return itertools.islice(fitting, MOST_RERUNS)

    def in_training(self, nodes: Sequence[Node]) -> Found:
        if not any(each.name == "training_mode" and each.i for node in nodes for each in node.proto.attribute):
            return None
        for call in (value.call for value in self.span if value.call and not value.place):
            is_evaluating = call.arguments().get("training") is False
            if is_evaluating and (proof := self._proof({}, call, {"training": True})):
                return call, ExportedInTraining(proof=proof)
        return None

    def other_weights(self, nodes: Sequence[Node]) -> Found:
        used = {parent: value.call for value in self.span for parent in value.parents if parent.call is None}
        swaps, names = {}, []
        for name, value, array in self._paired_weights(nodes, used):
            if not same_values(as_onnx_array(value.tensor), array):
                swaps[value] = from_onnx_array(array, value.tensor)
                names.append(self.trial.weight_names.get(value.tensor, name))
        call = used[next(iter(swaps))] if swaps else None
        if call is None or not (proof := self._proof(swaps)):
            return None
        return call, OtherCheckpoint(tuple(names), proof=proof)

    def _paired_weights(self, nodes: Sequence[Node], used: Iterable[Value]) -> Iterator[tuple[str, Value, np.ndarray]]:
        """Each of the nodes' weights with torch's of the same name, or else of the same or the transposed shape."""
        trial, network = self.trial, self.trial.network
        free = [value for value in used if not trial.traced.trace.varies(value) and value.tensor.ndim]
        for name in dict.fromkeys(read for node in nodes for read in node.reads if read in network.weights):
            stored = network.weight(name)
            arrays = [stored] if name in trial.weights or stored.ndim != 2 else [stored.T, stored]
            fitting = [(value, array) for array in arrays for value in free if value.tensor.shape == array.shape]
            if fitting:
                value, array = max(fitting, key=lambda each: each[0].tensor is trial.weights.get(name))
                free.remove(value)
                yield name, value, array

    def other_folded_weights(self, nodes: Sequence[Node]) -> Found:
        """The other way round: the Conv is given torch's weights, with torch's batch norm folded in."""
        calls = [value.call for value in self.span if value.call and value.parents]
        names, node, pairing = [call.name for call in calls], nodes[0], self.trial.pairing
        if len(nodes) != 1 or node.op_type != "Conv" or names[:1] != ["convolution"] or len(calls) != 2:
            return None
        if "batch_norm" not in names[1] or calls[1].arguments().get("training") or node.reads[0] not in pairing.values:
            return None
        with suppress(RunError):
            operands = [pairing.values[node.reads[0]], *map(as_onnx_array, _folded(*calls))][: len(node.reads)]
            (result,) = self.trial.backend.run(node.proto, operands)
            wanted = as_onnx_array(self.target.tensor)
            if proof := _verified(wanted, miss(self.exported, wanted), miss(result, wanted)):
                weights = tuple(f"{call.source.module}.*" for call in calls)
                return calls[0], OtherCheckpoint(weights, proof=replace(proof, in_onnx=True))
        return None

    def _proof(
        self, swaps: Mapping[Value, torch.Tensor], call: Call | None = None, change: Arguments | None = None
    ) -> Rerun | None:
        """A change proves nothing if running the same calls again without it does as well."""
        proof = self._reproduces(_rerun(self.span, swaps, call, change))
        unchanged = {value: value.tensor for value in self.starts}
        return None if not proof or self._reproduces(_rerun(self.span, unchanged)) else proof

    def _reproduces(self, fresh: Mapping[Value, torch.Tensor]) -> Rerun | None:
        if self.exported is None or self.target not in fresh:
            return None
        own, result = as_onnx_array(self.target.tensor), as_onnx_array(fresh[self.target])
        before, after = miss(self.exported, own), miss(self.exported, result)
        return _verified(self.exported, before, after) if same_values(result, self.exported) else None


def _verified(wanted: np.ndarray, before: Miss, after: Miss) -> Rerun | None:
    return Rerun(before.l2, after.l2) if is_verified(wanted, before, after, [framework_bound(before)]) else None


def _folded(convolution: Call, norm: Call) -> list[torch.Tensor]:
    """The weight and bias of a convolution with the batch norm after it folded in, as exporters do."""
    given, statistics = convolution.arguments(), norm.arguments()
    gain, shift, bias = statistics["weight"], statistics["bias"], given["bias"]
    scale = (1 if gain is None else gain) / torch.sqrt(statistics["running_var"] + statistics["eps"])
    offset = ((0 if bias is None else bias) - statistics["running_mean"]) * scale + (0 if shift is None else shift)
    return [given["weight"] * scale.reshape(-1, *[1] * (given["weight"].ndim - 1)), offset]


def _finding(trial: TorchBackend, call: Call, change: Arguments, proof: Rerun) -> Finding:
    key, exported = next(iter(change.items()))
    if key.startswith("scales"):
        return StepFromSizes(proof=proof)
    return LostArgument(key, call.arguments()[key], exported, trial.torch_is_reference, proof=proof)


def _changes(call: Call) -> Iterator[Arguments]:
    """Each plain argument as it would be had it been left out, and each flag turned."""
    given = call.arguments()
    if scales := {key: None for key, value in given.items() if key.startswith("scales") and value is not None}:
        yield scales
    for name, value in given.items():
        is_plain = all(isinstance(each, int | float | str) for each in among(value, object))
        if name in (*_NEVER_VARIED, *scales) or not is_plain:
            continue
        if isinstance(value, bool):
            yield {name: not value}
        elif value != (default := call.defaults.get(name, value)):
            yield {name: default}


def _rerun(
    span: Sequence[Value],
    swaps: Mapping[Value, torch.Tensor],
    changed: Call | None = None,
    change: Arguments | None = None,
) -> dict[Value, torch.Tensor]:
    """What follows from other weights, or from other arguments of one call; nothing if torch refuses those."""
    fresh = dict(swaps)
    for call, group in itertools.groupby(span, key=lambda value: value.call):
        values = list(group)
        if call is None or (call is not changed and not any(parent in fresh for parent in values[0].parents)):
            continue
        arguments = call.arguments(lambda value: fresh.get(value, value.tensor).clone())
        try:
            with torch.no_grad():
                result = call.operator(**arguments | (dict(change or {}) if call is changed else {}))
        except (RuntimeError, ValueError, IndexError, TypeError):
            return {}
        results = list(among(result, torch.Tensor))
        fresh.update((value, results[value.place]) for value in values if value.place < len(results))
    return fresh
