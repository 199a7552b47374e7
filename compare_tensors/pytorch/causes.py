"""What torch knows about a culprit: the call that it came from, and the argument that its export lost."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from compare_tensors.graph.causes.resizes import RESIZERS, resize_keywords
from compare_tensors.graph.running.network import Node
from compare_tensors.graph.running.noise import miss
from compare_tensors.graph.running.runtime import RunError
from compare_tensors.pytorch import cures, sources
from compare_tensors.pytorch.lookup import same_values
from compare_tensors.pytorch.nesting import as_onnx_array, from_onnx_array
from compare_tensors.pytorch.siblings import COUNTERPARTS
from compare_tensors.pytorch.trace import Call, Value
from compare_tensors.pytorch.trial import Trial
from compare_tensors.pytorch.weights import folded
from compare_tensors.results import Finding
from compare_tensors.results.graph import Culprit, Source
from compare_tensors.wording import listed, number

MOST_RERUNS = 24  # for one culprit
REPLAY_NOISE = 3e-5  # relative L2; a correct resize of long axes comes to 2e-5
# Causes that say how two tensors differ, but not which argument made them.
ONLY_DESCRIBE = ("affine", "border", "slice", "shifted", "resized", "activation", "reordered", "packed")
_WORDS = COUNTERPARTS | {"Conv": "convolution", "ConvTranspose": "convolution", "MatMul": "mm", "Gemm": "mm"}
_NEVER_VARIED = ("training", "train", "cudnn_enabled", "device", "layout", "pin_memory", "memory_format", "generator")


def span_of(trial: Trial, name: str) -> list[Value]:
    """What torch computed between the last pairs and this one."""
    pairs = trial.pairing.pairs
    before = 0
    for start in trial.network.upstream([name], pairs.__contains__)[1]:
        before |= pairs[start].lineage if start in pairs else 0
    own = pairs[name].lineage & ~before if name in pairs else 0
    return [value for value in trial.traced.trace.values if own >> value.position & 1 and value.call]


def explained(culprit: Culprit, nodes: Sequence[Node], trial: Trial, name: str, thorough: bool) -> Culprit:
    """With its source, and what rerunning torch's calls shows. Only if `thorough` are arguments and cures tried."""
    span, noted = span_of(trial, name), next(filter(None, (sources.from_node(n.proto) for n in nodes[::-1])), None)
    call = _likeliest(span, nodes, noted)
    # The line of numpy that undoes a difference between two arrays is no cure for an export.
    findings = [replace(each, fix="") if _only_undoes(each) else each for each in culprit.findings]
    if call is not None and trial.options.diagnose:
        is_resize = "upsample_" in call.name
        is_known = any(finding.verified and finding.cause not in ONLY_DESCRIBE for finding in findings)
        if is_resize and thorough and (told := _resize_findings(trial, nodes[-1], call)):
            findings = told
        elif not is_known or (is_resize and culprit.op_type != "Resize"):
            rerun = _Rerun(trial, name, span)
            if (
                found := rerun.other_weights(nodes)
                or rerun.other_folded_weights(nodes)
                or rerun.in_training(nodes)
                or (thorough and (rerun.lost_argument(call) or rerun.lost_call()))
            ):
                call, findings = found[0], [found[1], *(each for each in findings if each.verified and not is_resize)]
        if not any(finding.verified for finding in findings):
            findings = [*_surplus(span, nodes), *findings]
        if thorough and _is_about_as_long(culprit) and (cure := cures.cure(call)):
            first = findings[0] if findings else Finding("export", False, "the export does not compute this call")
            findings = [replace(first, fix=cure), *(replace(finding, fix="") for finding in findings[1:])]
    return replace(culprit, source=call.source if call else noted, findings=tuple(findings), dump_next=())


def _only_undoes(finding: Finding) -> bool:
    return finding.cause in ONLY_DESCRIBE or finding.fix.startswith(("candidate = ", "reference = "))


def _surplus(span: Sequence[Value], nodes: Sequence[Node]) -> list[Finding]:
    """A hint, where torch makes more calls than the model has nodes."""
    calls = dict.fromkeys(value.call.source for value in span if value.call and not value.call.operator.is_view)
    if len(calls) <= len(nodes):
        return []
    made = listed([sources.spelled(source) for source in calls], width=4096)  # a path must stay whole
    return [Finding("operator", False, f"since the last shared tensor torch runs {made}; the export may lack one")]


def _is_about_as_long(culprit: Culprit) -> bool:
    """Rounding moves a length by one. No way of writing the call cures more than that."""
    shapes = (culprit.replay.shape_reference, culprit.replay.shape_candidate) if culprit.replay else ((), ())
    return all(abs(first - second) <= 1 for first, second in zip(*shapes, strict=False))


def _likeliest(span: Sequence[Value], nodes: Sequence[Node], noted: Source | None) -> Call | None:
    """A resize, even one that the exporter folded into a constant; else the call that is most like the nodes."""
    words = [_WORDS.get(node.op_type, node.op_type.lower()) for node in nodes]

    def likeness(call: Call) -> tuple[bool, ...]:
        at_noted_line = noted is not None and (noted.module, noted.line) == (call.source.module, call.source.line)
        named = any(word in call.name for word in words)
        return "upsample_" in call.name, named and at_noted_line, named, at_noted_line, not call.operator.is_view

    return max((value.call for value in reversed(span) if value.call), key=likeness, default=None)


def _resize_findings(trial: Trial, node: Node, call: Call) -> list[Finding]:
    """How torch's output departs from what onnxruntime makes of the node. An attribute may fit by mere chance."""
    import resize_impl

    pairs = trial.pairing.pairs
    if node.op_type not in RESIZERS or node.outputs[0] not in pairs or pairs[node.outputs[0]].call is not call:
        return []
    image, output = as_onnx_array(call.arguments()["self"]), as_onnx_array(pairs[node.outputs[0]].tensor)
    keywords = resize_keywords(trial.network, node, [image, *map(trial.operand, node.reads[1:])])
    try:
        told = resize_impl.explain(image, output, runtime="onnxruntime", **keywords)
    except resize_impl.ResizeError:
        return []
    evidence = "Resized that way, its input gives torch's output."
    return [
        Finding(
            each.cause,
            True,
            "in torch, " + each.summary.replace(", should ", "; by the model, it should "),
            each.params,
            evidence,
        )
        for each in told.findings
        if each.verified and not each.params.get("alternative")
    ]


class _Rerun:
    """Torch's calls for one span, run again with a change, to see whether they then give what the export gives."""

    def __init__(self, trial: Trial, name: str, span: Sequence[Value]) -> None:
        self.trial, self.span, self.target = trial, span, trial.pairing.pairs[name]
        self.exported = trial.replayed(name)

    def lost_argument(self, likeliest: Call) -> tuple[Call, Finding] | None:
        calls = {id(call): call for call in (likeliest, *(value.call for value in self.span)) if call}
        attempts = ((call, change) for call in calls.values() if not call.operator.is_view for change in _changes(call))
        for call, change in itertools.islice(attempts, MOST_RERUNS):
            if evidence := self._proof(_rerun(self.span, {}, call, change)):
                return call, _finding(self.trial, call, change, evidence)
        return None

    def lost_call(self) -> tuple[Call, Finding] | None:
        """Each call in turn hands on one of its operands."""
        attempts = (
            (value.call, {value: parent.tensor})
            for value in self.span
            if value.call and not value.call.operator.is_view and "upsample_" not in value.call.name
            for parent in value.parents
            if parent.tensor.shape == value.tensor.shape and parent.lineage & self.trial.traced.trace.inputs
        )
        for call, swap in itertools.islice(attempts, MOST_RERUNS):
            if evidence := self._proof(_rerun(self.span, swap)):
                summary = (
                    f"the export lacks {call.source.call} next to this node: it computes what torch does without it"
                )
                return call, Finding("operator", True, summary, {"missing": call.name}, evidence)
        return None

    def in_training(self, nodes: Sequence[Node]) -> tuple[Call, Finding] | None:
        if not any(each.name == "training_mode" and each.i for node in nodes for each in node.proto.attribute):
            return None
        for call in (value.call for value in self.span if value.call and not value.place):
            is_evaluating = call.arguments().get("training") is False
            if is_evaluating and (evidence := self._proof(_rerun(self.span, {}, call, {"training": True}))):
                summary = "the export was made in training mode: it normalises by each batch's own statistics"
                fix = "Call module.eval(), and export again without training=."
                return call, Finding("training-mode", True, summary, {}, evidence, fix)
        return None

    def other_weights(self, nodes: Sequence[Node]) -> tuple[Call, Finding] | None:
        """Torch's weights are swapped for the nodes' of the same name, or else of the same or the transposed shape."""
        trial, network = self.trial, self.trial.network
        used = {parent: value.call for value in self.span for parent in value.parents if parent.call is None}
        free = [value for value in used if not value.lineage & trial.traced.trace.inputs and value.tensor.ndim]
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
                    names.append(next((key for key, own in trial.own_weights.items() if own is value.tensor), name))
        call = used[next(iter(swaps))] if swaps else None
        if call is None or not (evidence := self._proof(_rerun(self.span, swaps))):
            return None
        return call, _weights_finding(names, evidence)

    def other_folded_weights(self, nodes: Sequence[Node]) -> tuple[Call, Finding] | None:
        """The other way round: the Conv is given torch's weights, with torch's batch norm folded in."""
        calls = [value.call for value in self.span if value.call and value.parents]
        names, node, pairing = [call.name for call in calls], nodes[0], self.trial.pairing
        if len(nodes) != 1 or node.op_type != "Conv" or names[:1] != ["convolution"] or len(calls) != 2:
            return None
        if "batch_norm" not in names[1] or calls[1].arguments().get("training") or node.reads[0] not in pairing.values:
            return None
        with suppress(RunError):
            operands = [pairing.values[node.reads[0]], *map(as_onnx_array, folded(*calls))][: len(node.reads)]
            (result,) = self.trial.executor.run(node.proto, operands)
            if (after := miss(result, as_onnx_array(self.target.tensor)).l2) <= REPLAY_NOISE:
                evidence = f"Replayed with torch's weights, its error falls to {number(after, 2)} (relative L2)."
                return calls[0], _weights_finding([f"{call.source.module}.*" for call in calls], evidence)
        return None

    def _proof(self, fresh: Mapping[Value, torch.Tensor]) -> str:
        if self.exported is None or self.target not in fresh:
            return ""
        result = as_onnx_array(fresh[self.target])
        before, after = (miss(self.exported, values).l2 for values in (as_onnx_array(self.target.tensor), result))
        if after > min(REPLAY_NOISE, before / 30) or not same_values(result, self.exported):
            return ""
        falls = f"falls from {number(before, 2)} to" if np.isfinite(before) else "is"
        return f"Run that way in torch, its error {falls} {number(after, 2)} (relative L2)."


def _weights_finding(names: list[str], evidence: str) -> Finding:
    summary = f"the model has other weights for {listed(names, 2)}"
    fix = "Export again, or load the checkpoint that was exported."
    return Finding("weights", True, summary, {"name": names[0], "names": names}, evidence, fix)


def _finding(trial: Trial, call: Call, change: Mapping[str, Any], evidence: str) -> Finding:
    key, exported = next(iter(change.items()))
    if key.startswith("scales"):
        summary = "the export takes its step from the sizes, and torch from scale_factor"
        return Finding("scale-from-sizes", True, summary, {}, evidence)
    written = call.arguments()[key]
    params = dict(zip(("reference", "candidate"), trial.roles(written, exported), strict=True))
    summary = f"the export loses {key}={written}: it computes what torch does with {key}={exported}"
    return Finding("attribute", True, summary, {"name": key, **params}, evidence)


def _changes(call: Call) -> Iterator[dict[str, Any]]:
    """Each plain argument as it would be had it been left out, and each flag turned."""
    given = call.arguments()
    if scales := {key: None for key, value in given.items() if key.startswith("scales") and value is not None}:
        yield scales
    for argument in call.operator._schema.arguments:
        value = given[argument.name]
        if argument.name in (*_NEVER_VARIED, *scales) or not all(
            isinstance(leaf, int | float | str) for leaf in tree_leaves(value)
        ):
            continue
        if isinstance(value, bool):
            yield {argument.name: not value}
        elif argument.has_default_value() and value != argument.default_value:
            yield {argument.name: argument.default_value}


def _rerun(
    span: Sequence[Value], swaps: Mapping[Value, torch.Tensor], changed: Call | None = None, change: Any = ()
) -> dict[Value, torch.Tensor]:
    """What follows from other weights, or from other arguments of one call; nothing if torch refuses those."""
    fresh = dict(swaps)
    for _, group in itertools.groupby(span, key=lambda value: id(value.call)):
        values = list(group)
        call = values[0].call
        if call is None or (call is not changed and not any(parent in fresh for parent in values[0].parents)):
            continue
        arguments = call.arguments(lambda value: fresh.get(value, value.tensor).clone())
        try:
            with torch.no_grad():
                result = call.operator(**arguments | (dict(change) if call is changed else {}))
        except (RuntimeError, ValueError, IndexError, TypeError):
            return {}
        results = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        fresh.update((value, results[value.place]) for value in values if value.place < len(results))
    return fresh
