"""Torch's calls behind a culprit, run again with one change, to see whether they then give what the export gives."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import torch

from compare_tensors.backends.ort.runtime import RunError
from compare_tensors.backends.pytorch import sources
from compare_tensors.backends.pytorch.nesting import as_onnx_array, from_onnx_array
from compare_tensors.backends.pytorch.trace import Call, Value, among
from compare_tensors.core.wording import listed, number
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import same_values
from compare_tensors.replay.trial import Trial
from compare_tensors.results.findings import Worded

MOST_RERUNS = 24  # for one kind of change at one culprit
REPLAY_NOISE = 3e-5  # relative L2; a correct resize of long axes comes to 2e-5
_NEVER_VARIED = ("training", "train", "cudnn_enabled", "device", "layout", "pin_memory", "memory_format", "generator")

Found = tuple[Call, Worded] | None


class Reruns:
    def __init__(self, trial: Trial, name: str, span: Sequence[Value]) -> None:
        self.trial, self.span, self.target = trial, span, trial.pairing.pairs[name]
        self.exported, inside = trial.replayed(name), set(span)
        self.starts = dict.fromkeys(parent for value in span for parent in value.parents if parent not in inside)

    def lost_argument(self, likeliest: Call) -> Found:
        calls = dict.fromkeys(filter(None, (likeliest, *(value.call for value in self.span))))
        attempts = ((call, change) for call in calls if not call.operator.is_view for change in _changes(call))
        for call, change in itertools.islice(attempts, MOST_RERUNS):
            if evidence := self._proof({}, call, change):
                return call, _finding(self.trial, call, change, evidence)
        return None

    def lost_calls(self) -> Found:
        """A tensor is put in the place of a later one, as if the calls between them, or their writes, had not run."""
        span = self.span
        one_call = ((value, parent) for value in span for parent in value.parents)
        first_calls = ((value, start) for start in self.starts for value in span if start not in value.parents)
        last_calls = ((self.target, value) for value in span[-2::-1] if value not in self.target.parents)
        for value, earlier in itertools.chain(*map(self._skippable, (one_call, first_calls, last_calls))):
            if value.call and (evidence := self._proof({value: earlier.tensor})):
                between = [each for each in self.span if value.descends_from(each) and each.descends_from(earlier)]
                lost = [] if earlier in value.parents else sources.of_work(between)
                what, them = (sources.listing(lost), "them") if len(lost) > 1 else (value.call.source.call, "it")
                summary = f"the export lacks {what} next to this node: it computes what torch does without {them}"
                return value.call, Worded("operator", summary, {"missing": value.call.name}, evidence)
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
            if is_evaluating and (evidence := self._proof({}, call, {"training": True})):
                summary = "the export was made in training mode: it normalises by each batch's own statistics"
                fix = "Call module.eval(), and export again without training=."
                return call, Worded("training-mode", summary, {}, evidence, fix)
        return None

    def other_weights(self, nodes: Sequence[Node]) -> Found:
        """Torch's weights are swapped for the nodes' of the same name, or else of the same or the transposed shape."""
        trial, network = self.trial, self.trial.network
        used = {parent: value.call for value in self.span for parent in value.parents if parent.call is None}
        free = [value for value in used if not trial.traced.trace.varies(value) and value.tensor.ndim]
        swaps, names = {}, []
        for name in dict.fromkeys(read for node in nodes for read in node.reads if read in network.weights):
            stored = network.weight(name)
            arrays = [stored] if name in trial.weights or stored.ndim != 2 else [stored.T, stored]
            fitting = [(value, array) for array in arrays for value in free if value.tensor.shape == array.shape]
            fitting.sort(key=lambda each: each[0].tensor is not trial.weights.get(name))
            for value, array in fitting[:1]:
                free.remove(value)
                if not same_values(as_onnx_array(value.tensor), array):
                    swaps[value] = from_onnx_array(array, value.tensor)
                    names.append(trial.weight_names.get(value.tensor, name))
        call = used[next(iter(swaps))] if swaps else None
        if call is None or not (evidence := self._proof(swaps)):
            return None
        return call, _weights_finding(names, evidence)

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
            (result,) = self.trial.executor.run(node.proto, operands)
            if (after := miss(result, as_onnx_array(self.target.tensor)).l2) <= REPLAY_NOISE:
                evidence = f"Replayed with torch's weights, its error falls to {number(after, 2)} (relative L2)."
                return calls[0], _weights_finding([f"{call.source.module}.*" for call in calls], evidence)
        return None

    def _proof(self, swaps: Mapping[Value, torch.Tensor], call: Call | None = None, change: Any = ()) -> str:
        """A change proves nothing if running the same calls again without it does as well."""
        evidence = self._evidence(_rerun(self.span, swaps, call, change))
        unchanged = {value: value.tensor for value in self.starts}
        return "" if not evidence or self._evidence(_rerun(self.span, unchanged)) else evidence

    def _evidence(self, fresh: Mapping[Value, torch.Tensor]) -> str:
        if self.exported is None or self.target not in fresh:
            return ""
        result = as_onnx_array(fresh[self.target])
        before, after = (miss(self.exported, values).l2 for values in (as_onnx_array(self.target.tensor), result))
        if after > min(REPLAY_NOISE, before / 30) or not same_values(result, self.exported):
            return ""
        falls = f"falls from {number(before, 2)} to" if np.isfinite(before) else "is"
        return f"Run that way in torch, its error {falls} {number(after, 2)} (relative L2)."


def _folded(convolution: Call, norm: Call) -> list[torch.Tensor]:
    """The weight and bias of a convolution with the batch norm after it folded in, as exporters do."""
    given, statistics = convolution.arguments(), norm.arguments()
    gain, shift, bias = statistics["weight"], statistics["bias"], given["bias"]
    scale = (1 if gain is None else gain) / torch.sqrt(statistics["running_var"] + statistics["eps"])
    offset = ((0 if bias is None else bias) - statistics["running_mean"]) * scale + (0 if shift is None else shift)
    return [given["weight"] * scale.reshape(-1, *[1] * (given["weight"].ndim - 1)), offset]


def _weights_finding(names: list[str], evidence: str) -> Worded:
    summary = f"the model has other weights for {listed(names, 2)}"
    fix = "Export again, or load the checkpoint that was exported."
    return Worded("weights", summary, {"name": names[0], "names": names}, evidence, fix)


def _finding(trial: Trial, call: Call, change: Mapping[str, Any], evidence: str) -> Worded:
    key, exported = next(iter(change.items()))
    if key.startswith("scales"):
        summary = "the export takes its step from the sizes, and torch from scale_factor"
        return Worded("scale-from-sizes", summary, {}, evidence)
    written = call.arguments()[key]
    params = dict(zip(("reference", "candidate"), trial.roles(written, exported), strict=True))
    summary = f"the export loses {key}={written}: it computes what torch does with {key}={exported}"
    return Worded("attribute", summary, {"name": key, **params}, evidence)


def _changes(call: Call) -> Iterator[dict[str, Any]]:
    """Each plain argument as it would be had it been left out, and each flag turned."""
    given = call.arguments()
    if scales := {key: None for key, value in given.items() if key.startswith("scales") and value is not None}:
        yield scales
    for name, value in given.items():
        if name in (*_NEVER_VARIED, *scales) or any(True for _ in among(value, torch.Tensor | torch.dtype | NoneType)):
            continue
        if isinstance(value, bool):
            yield {name: not value}
        elif value != (default := call.defaults.get(name, value)):
            yield {name: default}


def _rerun(
    span: Sequence[Value], swaps: Mapping[Value, torch.Tensor], changed: Call | None = None, change: Any = ()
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
                result = call.operator(**arguments | (dict(change) if call is changed else {}))
        except (RuntimeError, ValueError, IndexError, TypeError):
            return {}
        results = list(among(result, torch.Tensor))
        fresh.update((value, results[value.place]) for value in values if value.place < len(results))
    return fresh
