"""Two checkpoints seen through their links, so that each pair of tensors should be equal. Nothing is read here."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import mul

import numpy as np

from compare_tensors.causes.tensors import views
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Shape, Tensor, TensorSet, whole
from compare_tensors.match.names import Names
from compare_tensors.results.checkpoints import (
    Change,
    Interleaved,
    Link,
    NegatedExp,
    Part,
    Piece,
    PlusOne,
    Regrouped,
    Transposed,
)

EXP_DIGITS = 6  # on which two libraries' float32 exp agree


@dataclass(frozen=True)
class Conversion:
    """It holds no values, and can travel to a cluster's workers."""

    links: tuple[Link, ...]
    left_out: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # of the reference, and of the candidate
    architecture: str = ""  # if the links are by llama.cpp's rules
    is_complete: bool = True  # all that the converter does to such a model is known
    holds_weights: bool = True
    notes: tuple[str, ...] = ()

    def named(self) -> dict[Names, Link]:
        """Each link under the names that its two tensors have in the report. The reference's is its own."""
        named: dict[Names, Link] = {}
        seen: set[str] = set()
        for link in sorted(self.links, key=lambda link: link.is_tied):
            ours, theirs = map(label, link.pieces)
            ours = f"{ours} (as {theirs})" if ours in seen else ours
            seen.add(ours)
            named[ours, theirs] = link
        return named


def label(piece: Piece) -> str:
    """qkv.weight[64:96], as numpy would write it."""
    if piece.part is None:
        return piece.name
    axis, start, stop, groups = piece.part
    where = f" in each of {groups} groups" if groups > 1 else ""
    return f"{piece.name}[{':, ' * axis}{start // groups}:{stop // groups}{where}]"


def shapes_of(side: TensorSet) -> dict[str, Shape]:
    """Of the members that can be opened."""
    shapes = {}
    for name in side:
        with suppress(ReadError):
            shapes[name] = side[name].shape
    return shapes


def cut(tensor: Tensor, part: Part | None) -> Tensor:
    if part is None:
        return tensor
    axis, start, stop, groups = part
    if groups > 1:
        rows = np.arange(tensor.shape[axis]).reshape(groups, -1)
        order = np.concatenate([each.ravel() for each in np.split(rows, [start // groups, stop // groups], axis=1)])
        tensor = views.take(tensor, axis, order.__getitem__)
    return views.window(tensor, views.replaced(whole(tensor.shape), axis, slice(start, stop)))


def can_change(shape: Shape, change: Change | None) -> bool:
    match change:
        case Transposed(axes):
            return len(axes) == len(shape)
        case Interleaved(size):
            return bool(shape) and size > 0 and size % 2 == 0 and shape[0] % size == 0 and math.prod(shape) > 0
        case Regrouped(groups, queries):
            return bool(shape) and groups > 0 and shape[0] % (groups * (queries + 2)) == 0 and math.prod(shape) > 0
    return True


def changed(tensor: Tensor, change: Change | None) -> Tensor:
    match change:
        case Transposed(axes):
            return views.transpose(tensor, axes)
        case Interleaved(size, is_undone):
            rows = np.arange(tensor.shape[0]).reshape(-1, 2, size // 2).swapaxes(1, 2).ravel()
            return views.take(tensor, 0, (np.argsort(rows) if is_undone else rows).__getitem__)
        case Regrouped(groups, queries):
            heads = np.arange(tensor.shape[0]).reshape(groups, queries + 2, -1)
            rows = np.concatenate([heads[:, :-2].ravel(), heads[:, -2].ravel(), heads[:, -1].ravel()])
            return views.take(tensor, 0, rows.__getitem__)
        case PlusOne():  # llama.cpp's converter adds in float16 to what is stored so
            dtype = tensor.dtype if tensor.dtype == np.float16 else np.dtype(np.float32)
            return views.apply(lambda values: values.astype(dtype) + 1, dtype, tensor)
        case NegatedExp():
            dtype = tensor.dtype if tensor.dtype == np.float16 else np.dtype(np.float64)
            result = views.apply(lambda values: -np.exp(values.astype(np.float64)), dtype, tensor)
            return result.noting(significant=EXP_DIGITS)
    return tensor


def is_regrouping(first: Shape, second: Shape) -> bool:
    """Whether one shape only splits axes of the other. [2, 3] for [3, 2] is a slip, not a layout."""
    ends = [{1, *accumulate(shape, mul)} for shape in (first, second)]
    return math.prod(first) == math.prod(second) and (ends[0] <= ends[1] or ends[1] <= ends[0])


def linked(link: Link, reference: TensorSet, candidate: TensorSet) -> tuple[Tensor, Tensor]:
    """The reference's values and the candidate's, in one layout."""
    sources, targets = (candidate, reference) if link.is_reversed else (reference, candidate)
    source, target = cut(sources[link.source.name], link.source.part), cut(targets[link.target.name], link.target.part)
    moved = changed(source, link.change)
    if is_regrouping(moved.shape, target.shape):
        # Quantised blocks are judged along the last axis, so the other side is the one to move.
        if target.origin.quantization and moved.shape[-1:] != target.shape[-1:]:
            moved = views.reshape(moved, target.shape)
        target = views.reshape(target, moved.shape)
        if source.origin.quantization and isinstance(link.change, Transposed):
            moved, target = source, views.transpose(target, np.argsort(link.change.axes).tolist())
    return (target, moved) if link.is_reversed else (moved, target)


def aligned(conversion: Conversion, reference: TensorSet, candidate: TensorSet) -> tuple[TensorSet, TensorSet]:
    """Each side with its linked tensors under the links' names, and all that no link covers."""
    named = conversion.named()

    def opened(link: Link, at: int) -> Tensor:
        tensor = linked(link, reference, candidate)[at]
        return tensor.noting(holds_weights=True) if conversion.holds_weights else tensor

    def side(at: int, original: TensorSet) -> TensorSet:
        by_name: dict[str, dict[str, Link]] = defaultdict(dict)
        for names, link in named.items():
            by_name[link.pieces[at].name][names[at]] = link
        openers, aliases = {}, dict(original.aliases)
        for name in original:
            if name not in by_name and name not in conversion.left_out[at]:
                openers[name] = original.openers[name]
            for key, link in by_name.get(name, {}).items():
                openers[key], aliases[key] = partial(opened, link, at), name
            for part in _uncovered(original, name, [link.pieces[at].part for link in by_name.get(name, {}).values()]):
                if (key := label(Piece(name, part))) not in conversion.left_out[at]:
                    openers[key], aliases[key] = partial(_opened_part, original, name, part), name
        return TensorSet(openers, original.origin, aliases=aliases)

    return side(0, reference), side(1, candidate)


def _opened_part(side: Mapping[str, Tensor], name: str, part: Part) -> Tensor:
    return cut(side[name], part)


def _uncovered(side: TensorSet, name: str, covered: Sequence[Part | None]) -> Iterator[Part]:
    parts = sorted(part for part in covered if part is not None)
    if not parts or len(parts) < len(covered):
        return
    axis, groups, reached = parts[0].axis, parts[0].groups, 0
    length = side[name].shape[axis]
    for part in (*(part for part in parts if (part.axis, part.groups) == (axis, groups)), Part(axis, length, length)):
        if part.start > reached:
            yield Part(axis, reached, part.start, groups)
        reached = max(reached, part.stop)
