"""Slips in attention: its mask, rows that are wholly masked, and the order of shared key and value heads."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from compare_tensors.backends.runtime import is_array, is_float
from compare_tensors.causes.nodes.formulas.functions import softmax_axes
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.causes.nodes.parts import mask_position
from compare_tensors.noise.masks import MASKED
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula

HEADS_RANK = 4  # batch, head, position, feature


def proposals(site: Site) -> Iterator[Edit]:
    match site.op_type:
        case "Softmax" if site.rank > 1:
            yield from masked_rows(site) if has_masked_rows(site) else ()
            yield from _causal(site)
        case "Add" | "Where" if (position := mask_position(site.span, site.node)) is not None:
            yield from _other_masks(site, position)
        case "Reshape":
            yield from _merged_heads(site)
        case "Tile":
            yield from _repeated_for_tiled(site)
        case "Attention" if site.rank == HEADS_RANK and not site.node.proto.domain:
            yield from _grouped_heads(site)


def has_masked_rows(site: Site) -> bool:
    scores = site.operand(0)
    return is_float(scores) and scores.size > 0 and bool((scores.max(tuple(softmax_axes(site))) <= MASKED).any())


def masked_rows(site: Site) -> Iterator[Edit]:
    axes = softmax_axes(site)
    length = math.prod((site.shape() or ())[axis] for axis in axes)
    fills = {Formula.MASKED_ROWS_ZERO: 0, Formula.MASKED_ROWS_NAN: math.nan, Formula.MASKED_ROWS_UNIFORM: 1 / length}
    for formula, fill in fills.items():

        def body(x: Term, fill: float = fill) -> Term:
            return (x.along("ReduceMax", axes) > MASKED).where(x.writer.like(site.node.proto, x), fill)

        yield site.formula(formula, body)


def _causal(site: Site) -> Iterator[Edit]:
    rows, columns = (site.shape() or ())[-2:]
    if rows == columns > 1 and softmax_axes(site) == [site.rank - 1]:
        seen = np.tri(rows, dtype=bool)
        yield site.formula(
            Formula.CAUSAL, lambda x: x.writer.like(site.node.proto, x.writer.op("Where", seen, x, -math.inf))
        )


def _other_masks(site: Site, position: int) -> Iterator[Edit]:
    mask = site.operand(position)
    keys = np.arange(mask.shape[-1])
    turned = [*range(mask.ndim - 2), mask.ndim - 1, mask.ndim - 2]
    changes = {
        Formula.MASK_LATER: lambda mask: mask.take(np.maximum(keys - 1, 0), -1),
        Formula.MASK_EARLIER: lambda mask: _one_earlier(mask, site.operand(position)),
        Formula.MASK_INVERTED: lambda term: (
            (term > MASKED).where(float(mask.min()), 0) if is_float(mask) else term.op("Not")
        ),
    }
    if mask.ndim > 1:
        changes[Formula.MASK_TRANSPOSED] = lambda mask: mask.op("Transpose", perm=turned)
    for formula, change in changes.items():

        def body(*inputs: Term, change: Callable[[Term], Term] = change) -> Term:
            given = [change(term) if at == position else term for at, term in enumerate(inputs)]
            return inputs[0].writer.like(site.node.proto, *given)

        yield site.formula(formula, body)


def _one_earlier(mask: Term, values: np.ndarray) -> Term:
    """The last key is hidden from every query, as it is from the first in a causal or right-padded mask."""
    moved = mask.take(np.minimum(np.arange(values.shape[-1]) + 1, values.shape[-1] - 1), -1)
    if values.ndim == 1:
        return moved
    is_last = np.arange(values.shape[-1]) == values.shape[-1] - 1
    hidden = mask.take(np.array([0]), -2).take(np.array([-1]), -1)
    if is_float(values):
        return mask.writer.op("Where", is_last, hidden, moved)
    return moved.op("And", ~is_last).op("Or", hidden.op("And", is_last))


def _merged_heads(site: Site) -> Iterator[Edit]:
    """A Reshape that merges the heads with the axis along which an Expand has copied them."""
    expand = site.maker(site.node.reads[0], "Expand")
    small, large = site.span.shape(expand.reads[0]) if expand else None, site.shape() or ()
    merged = site.span.shape(site.node.outputs[0]) or ()
    if expand is None or small is None or len(small) != len(large) or len(merged) != len(large) - 1:
        return
    for axis in range(len(merged)):
        pair = slice(axis, axis + 2)
        if merged == (*large[:axis], math.prod(large[pair]), *large[axis + 2 :]) and 1 in small[pair]:
            order = list(range(len(large)))
            order[pair] = order[pair][::-1]
            yield site.formula(
                Formula.HEADS_TILED if small[axis + 1] == 1 else Formula.HEADS_REPEATED,
                lambda x, shape, order=order: x.writer.like(site.node.proto, x.op("Transpose", perm=order), shape),
                pattern=(expand, site.node),
            )


def _repeated_for_tiled(site: Site) -> Iterator[Edit]:
    repeats, shape = site.operand(1), site.shape() or ()
    if is_array(repeats) and len(axes := np.flatnonzero(repeats > 1)) == 1 and shape[axes[0]] > 1:
        each = np.arange(shape[axes[0]]).repeat(repeats[axes[0]])
        yield site.formula(Formula.HEADS_REPEATED, lambda x, _: x.take(each, int(axes[0])))


def _grouped_heads(site: Site) -> Iterator[Edit]:
    heads, shared = (site.shape(0) or ())[1], (site.shape(1) or (1, 1))[1]
    if 1 < shared < heads and len(site.node.outputs) == 1:
        tiled = np.arange(heads) % shared
        yield site.formula(
            Formula.HEADS_TILED,
            lambda q, k, v, *rest: q.writer.like(site.node.proto, q, k.take(tiled, 1), v.take(tiled, 1), *rest),
        )
