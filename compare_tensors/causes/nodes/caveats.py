"""From verified edits to findings that claim no more than the values prove."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from compare_tensors.causes.nodes import variants
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.causes.nodes.parts import part_of
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.replay.edits import Edit, Hypothesis
from compare_tensors.replay.span import Span
from compare_tensors.results.changes import IgnoreInput, SetConstant, SetOperand, Setting, SkipNode
from compare_tensors.results.findings import Finding, Proof
from compare_tensors.results.node_findings import (
    BoundNotReached,
    Edited,
    EquallyTransposed,
    FoldedWeights,
    SameAsSkipped,
)

BOUNDING = ("Clip", "Min", "Max")
UPPER_BOUND = 2  # among a Clip's inputs


def kept(edit: Edit, role: str, proof: Proof) -> Edited:
    equals, rivals = (tuple(kept(other, role, proof) for other in others) for others in (edit.equals, edit.rivals))
    tensor, is_fused = edit.node.outputs[0], edit.is_fused
    return Edited(
        role, tensor, edit.change, edit.stated, edit.inner, equals=equals, rivals=rivals, is_fused=is_fused, proof=proof
    )


def folded(edits: Sequence[Edit], span: Span, counterpart: Counterpart | None, role: str, proof: Proof) -> Finding:
    """`edits` are the other model's weights and the nodes that it lacks. Says how the fold went wrong, if it can."""
    finding = FoldedWeights(tuple(kept(edit, role, proof) for edit in edits), proof=proof)
    for node, _ in counterpart.matched if counterpart else ():
        for change in variants.ignored(span, node.proto):
            ours, theirs = (span.replay((*rest, Edit(node, change))) for rest in ((), edits))
            if theirs is not None and miss(ours, theirs).l2 <= span.noise().l2:
                return replace(finding, as_if=change)
    return finding


def as_proved(
    edit: Edit, edits: Hypothesis, span: Span, counterpart: Counterpart | None, role: str, proof: Proof
) -> Edited:
    """`edit` is one of `edits`, which together reproduce the other side."""
    finding = replace(kept(edit, role, proof), part=None if edit.inner else part_of(span, edit.node))
    change = edit.change
    if edit.stated or edit.inner:
        return finding
    if isinstance(change, SkipNode):
        is_absent = counterpart is not None and edit.node in counterpart.only_ours and not counterpart.only_theirs
        return finding if is_absent else SameAsSkipped(**_fields(finding))
    if isinstance(change, IgnoreInput) and edit.node.op_type in BOUNDING:
        is_upper = change.position == UPPER_BOUND
        extreme = _reach(span, edits, edit.node, is_upper)[1]
        return BoundNotReached(**_fields(finding), reached=extreme, is_upper=is_upper)
    if not isinstance(change, Setting) or change.number is None:
        return finding
    if edit.node.op_type in BOUNDING and change.allowed and isinstance(change.ours, float):
        is_upper = change.number > change.ours
        if (reached := _reach_within_bound(edit, edits, span, is_upper)) is not None:
            return BoundNotReached(**_fields(finding), reached=reached, is_upper=is_upper)
    # A constant of ours may be an attribute of the other model's fused node.
    if counterpart and isinstance(change, SetConstant) and (name := counterpart.attribute_called(change.number)):
        attribute = SetOperand(name, change.ours, change.theirs, change.position, change.values)
        return replace(finding, change=attribute, stated=True)
    return finding


def _fields(finding: Edited) -> dict[str, Any]:
    return {field.name: getattr(finding, field.name) for field in fields(finding)}


def equivalents(edit: Edit, span: Span, role: str, proof: Proof) -> list[EquallyTransposed]:
    """What computes the very same, so that values cannot tell the two apart."""
    if edit.change.name != "transB" or edit.stated or edit.inner or edit.node.reads[1] not in span.network.fixed:
        return []
    return [EquallyTransposed(role, edit.node.reads[1], proof=proof)]


def _reach_within_bound(edit: Edit, edits: Hypothesis, span: Span, is_upper: bool) -> float | None:
    """How far the values go, if having no bound at all gives the same as the fitted one."""
    (dial, *_) = (dial for dial in variants.dials(span, edit.node) if dial.edit(0.0).change.name == edit.change.name)
    opened = tuple(dial.edit(math.inf if is_upper else -math.inf) if each is edit else each for each in edits)
    (unbounded, reached), bounded = _reach(span, opened, edit.node, is_upper), span.replay(edits)
    if unbounded is None or bounded is None or not np.array_equal(unbounded, bounded, equal_nan=True):
        return None
    return reached


def _reach(span: Span, edits: Hypothesis, node: Node, is_upper: bool) -> tuple[np.ndarray | None, float]:
    """The target, and the extreme of the node's output."""
    reached = [math.nan]

    def watch(name: str, values: np.ndarray) -> np.ndarray:
        if name == node.outputs[0]:
            reached.append(float((np.nanmax if is_upper else np.nanmin)(values)))
        return values

    return span.replay(edits, watch), reached[-1]
