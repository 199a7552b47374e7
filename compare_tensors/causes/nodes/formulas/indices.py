"""Which value goes where: negative indices, a scatter's repeated ones, and the edge of a reflection."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from compare_tensors.backends.runtime import Value, is_array
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula, UseFormula

REDUCTIONS = {
    Formula.SCATTER_ADDS: np.add,
    Formula.SCATTER_MULTIPLIES: np.multiply,
    Formula.SCATTER_KEEPS_LARGEST: np.maximum,
    Formula.SCATTER_KEEPS_SMALLEST: np.minimum,
}


def proposals(site: Site) -> Iterator[Edit]:
    match site.op_type:
        case "Gather" | "GatherElements" if is_array(indices := site.operand(1)) and (indices < 0).any():
            yield from _negative(site, indices)
        case "Scatter" | "ScatterElements" | "ScatterND" if "reduction" not in site.attributes:
            for formula, reduction in REDUCTIONS.items():  # which no node of this opset can do
                function = partial(_scattered, reduction, site.attributes.get("axis"))
                yield Edit(site.node, UseFormula(site.op_type, formula), function=function)
        case "Pad" if site.attributes["mode"] == "reflect":
            yield from _symmetric(site)


def _negative(site: Site, indices: np.ndarray) -> Iterator[Edit]:
    zero = np.zeros((), indices.dtype)
    later = site.rank - 1 - site.attributes["axis"] % site.rank if site.op_type == "Gather" else 0

    def clamped(data: Term, at: Term) -> Term:
        return data.writer.like(site.node.proto, data, (at < zero).where(zero, at))

    def zeroed(data: Term, at: Term) -> Term:
        is_negative = (at < zero).along("Unsqueeze", range(indices.ndim, indices.ndim + later)) if later else at < zero
        return is_negative.where(0, clamped(data, at))

    yield site.formula(Formula.NEGATIVE_CLAMPED, clamped)
    yield site.formula(Formula.NEGATIVE_GIVES_ZERO, zeroed)


def _symmetric(site: Site) -> Iterator[Edit]:
    widths = site.attributes.get("pads") or site.operand(1)

    def padded(x: Term, *_: Term | None) -> Term:
        for axis, length in enumerate(site.shape() or ()):
            if (both := (widths[axis], widths[site.rank + axis])) != (0, 0):
                x = x.take(np.pad(np.arange(length), both, "symmetric"), axis)
        return x

    if widths is not None and len(widths) == 2 * site.rank and min(widths, default=-1) >= 0:
        yield site.formula(Formula.SYMMETRIC_PAD, padded)


def _scattered(reduction: np.ufunc, axis: int | None, arguments: list[Value]) -> np.ndarray:
    data, indices, updates = arguments
    if axis is None:
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape, sparse=True))
        places[axis] = indices
    result = data.copy()
    try:
        reduction.at(result, tuple(places), updates)
    except (IndexError, TypeError) as error:
        raise ValueError(error) from error
    return result
