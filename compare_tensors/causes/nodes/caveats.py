"""Edits that reproduce the other side, but whose plain wording would claim more than the values prove."""

import math
from dataclasses import replace

import numpy as np

from compare_tensors.causes.nodes import variants
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.core.wording import number, printable
from compare_tensors.replay.span import Edit, Hypothesis, Span

BOUNDING = ("Clip", "Min", "Max")


def as_proved(edit: Edit, edits: Hypothesis, span: Span, counterpart: Counterpart | None) -> Edit:
    """`edit` is one of `edits`, which together reproduce the other side."""
    if edit.stated or edit.inner:
        return edit
    if edit.cause == "operator" and edit.theirs == "Identity":
        return _unseen_skip(edit, counterpart)
    if edit.node.op_type in BOUNDING and isinstance(edit.theirs, float):
        edit = _unreached_bound(edit, edits, span)
    return _as_attribute(edit, counterpart)


def _unseen_skip(edit: Edit, counterpart: Counterpart | None) -> Edit:
    """Values cannot tell a skipped node from one that was moved, or changed, to where it has no effect."""
    op_type = edit.node.op_type
    if counterpart is not None and edit.node in counterpart.only_ours and not counterpart.only_theirs:
        return edit
    return replace(edit, phrase=f"computes what skipping this {op_type} gives")


def _unreached_bound(edit: Edit, edits: Hypothesis, span: Span) -> Edit:
    """Any bound beyond the values fits as well as the fitted one."""
    is_upper, reached = edit.theirs > edit.ours, []
    (dial, *_) = (dial for dial in variants.dials(span, edit.node) if dial.edit(0.0).name == edit.name)
    opened = tuple(dial.edit(math.inf if is_upper else -math.inf) if each is edit else each for each in edits)

    def watch(name: str, values: np.ndarray) -> np.ndarray:
        if name == edit.node.outputs[0]:
            reached.append(float((np.nanmax if is_upper else np.nanmin)(values)))
        return values

    unbounded, bounded = span.replay(opened, watch), span.replay(edits)
    if unbounded is None or bounded is None or not np.array_equal(unbounded, bounded, equal_nan=True):
        return edit
    beyond = f"{'at least' if is_upper else 'at most'} about {number(reached[0])}"
    phrase = f"does not clip at {number(edit.ours, 7)}: its bound {printable(edit.name)} is {beyond}, if it has one"
    return replace(edit, theirs=None, phrase=phrase)


def _as_attribute(edit: Edit, counterpart: Counterpart | None) -> Edit:
    """A constant of ours may be an attribute of the other model's fused node."""
    if (
        counterpart
        and edit.cause == "weights"
        and edit.is_fitted
        and (name := counterpart.attribute_called(edit.theirs))
    ):
        return replace(edit, cause="attribute", name=name, stated=True)
    return edit
