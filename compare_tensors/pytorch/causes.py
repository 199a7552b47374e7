"""What torch knows about a culprit: the call that it came from, and the argument that its export lost."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from compare_tensors.graph.network import Node
from compare_tensors.graph.noise import miss
from compare_tensors.pytorch import cures, sources
from compare_tensors.pytorch.lookup import same_values
from compare_tensors.pytorch.nesting import as_onnx_array
from compare_tensors.pytorch.pairing import COUNTERPARTS
from compare_tensors.pytorch.trace import Call, Value
from compare_tensors.pytorch.trial import Trial
from compare_tensors.results import Finding
from compare_tensors.results.graph import Culprit, Source
from compare_tensors.wording import number

MOST_RERUNS = 24  # for one culprit
REPLAY_NOISE = 3e-5  # relative L2; a correct resize of long axes comes to 2e-5
# Causes that say how two tensors differ, but not which argument made them.
ONLY_DESCRIBE = ("affine", "border", "slice", "shifted", "resized", "activation", "reordered")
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
    """With its source; and if `thorough`, with what rerunning torch's calls shows, and a cure."""
    span, noted = span_of(trial, name), next(filter(None, (sources.from_node(n.proto) for n in nodes[::-1])), None)
    call, findings = _likeliest(span, nodes, noted), list(culprit.findings)
    if thorough and call is not None:
        is_known = any(finding.verified and finding.cause not in ONLY_DESCRIBE for finding in findings)
        is_resize = "upsample_" in call.name
        if (not is_known or (is_resize and culprit.op_type != "Resize")) and (
            lost := _lost_argument(trial, name, span, call)
        ):
            call, findings = (
                lost[0],
                [lost[1], *(finding for finding in findings if not is_resize or not finding.verified)],
            )
        if cure := cures.cure(call):
            first = findings[0] if findings else Finding("export", False, "the export does not compute this call")
            findings = [replace(first, fix=cure), *(replace(finding, fix="") for finding in findings[1:])]
    return replace(culprit, source=call.source if call else noted, findings=tuple(findings), dump_next=())


def _likeliest(span: Sequence[Value], nodes: Sequence[Node], noted: Source | None) -> Call | None:
    """A resize, even one that the exporter folded into a constant; else the call that is most like the nodes."""
    words = [_WORDS.get(node.op_type, node.op_type.lower()) for node in nodes]

    def likeness(call: Call) -> tuple[bool, ...]:
        at_noted_line = noted is not None and (noted.module, noted.line) == (call.source.module, call.source.line)
        named = any(word in call.name for word in words)
        return "upsample_" in call.name, named and at_noted_line, named, at_noted_line, not call.operator.is_view

    return max((value.call for value in reversed(span) if value.call), key=likeness, default=None)


def _lost_argument(trial: Trial, name: str, span: Sequence[Value], likeliest: Call) -> tuple[Call, Finding] | None:
    """An argument with which torch gives what the export gives."""
    exported, target = trial.replayed(name), trial.pairing.pairs[name]
    if exported is None or target not in span:
        return None
    before = miss(exported, as_onnx_array(target.tensor)).l2
    calls = {
        id(call): call for call in (likeliest, *(value.call for value in span)) if call and not call.operator.is_view
    }
    attempts = ((call, change) for call in calls.values() for change in _changes(call))
    for call, change in itertools.islice(attempts, MOST_RERUNS):
        result = _rerun(span, call, change).get(target)
        after = np.inf if result is None else miss(exported, as_onnx_array(result)).l2
        if (
            result is not None
            and after <= min(REPLAY_NOISE, before / 30)
            and same_values(as_onnx_array(result), exported)
        ):
            falls = f"falls from {number(before, 2)} to" if np.isfinite(before) else "is"
            return call, _finding(
                trial, call, change, f"Run that way in torch, its error {falls} {number(after, 2)} (relative L2)."
            )
    return None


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


def _rerun(span: Sequence[Value], changed: Call, change: Mapping[str, Any]) -> dict[Value, torch.Tensor]:
    """The values that depend on one call, had it had other arguments; none if torch refuses those."""
    fresh: dict[Value, torch.Tensor] = {}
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
