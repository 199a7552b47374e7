"""A printout with `...`: the ends of each axis, and perhaps a sum. The other side is cut down to the same places."""

import math
from typing import NamedTuple, Self

import numpy as np

from compare_tensors.core.errors import ReadError
from compare_tensors.core.gather import on_grid
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.core.wording import bracketed, counted, share
from compare_tensors.readers.describe import converted, name_of
from compare_tensors.readers.reconciling import reconciled, settled
from compare_tensors.readers.source import Cutout, Malformed, Partial, checked_shape


class Ends(NamedTuple):
    """How many places of an axis are shown before its `...` and after."""

    first: int
    last: int
    length: int | None  # None where the printout does not say

    @classmethod
    def whole(cls, length: int) -> Self:
        return cls(length, 0, length)

    @property
    def is_cut(self) -> bool:
        return self.length != self.first + self.last

    @property
    def least(self) -> int:
        return self.first + self.last + 1 if self.length is None else self.length

    @property
    def spelled(self) -> str:
        return f"over {self.least - 1}" if self.length is None else str(self.length)

    def fits(self, length: int) -> bool:
        return length >= self.least if self.length is None else length == self.length

    def places(self, length: int) -> np.ndarray:
        return np.concatenate([np.arange(self.first), np.arange(length - self.last, length)])


def with_lengths(axes: tuple[Ends, ...], shape: Shape) -> tuple[Ends, ...]:
    """The printed axes, with the lengths of a stated shape. The values may have been printed flat."""
    if not math.prod(shape) and not math.prod(ends.first + ends.last for ends in axes):
        return axes
    lengths = (math.prod(shape),) if len(axes) == 1 or (not axes and shape) else shape
    axes = axes or (Ends.whole(1),) * len(lengths)
    if len(lengths) != len(axes) or not all(map(Ends.fits, axes, lengths)):
        shown = bracketed([ends.spelled for ends in axes])
        raise Malformed(f"its values are laid out as {shown}, which is not the shape {bracketed(shape)}; check both")
    return tuple(ends._replace(length=length) for ends, length in zip(axes, lengths, strict=True))


class Excerpt(Partial):
    """In its `shape`, a length that is not printed is the least that is possible."""

    def __init__(
        self, shown: Tensor, axes: tuple[Ends, ...], shape: Shape | None = None, total: float | None = None
    ) -> None:
        """`axes` follow the printed lists, which may be flat where `shape` is not."""
        self.values, self.axes, self.dtype, self.origin = shown.array(), axes, shown.dtype, shown.origin
        self.shape = tuple(ends.least for ends in axes) if shape is None else shape
        self.total = total  # the printed sum of all its values

    @property
    def is_sized(self) -> bool:
        return all(ends.length is not None for ends in self.axes)

    def described(self, dtype: np.dtype | None, shape: Shape | None) -> Tensor:
        if dtype is not None and self.origin.typed and dtype != self.dtype:
            raise Malformed(f"records its own dtype, {self.dtype}, which is not {dtype}; leave out --dtype")
        shown: Tensor = ArrayTensor(self.values, self.origin)
        shown = shown if dtype is None else converted(shown, dtype)
        if shape is None:
            return Excerpt(shown, self.axes, self.shape, self.total)
        axes = with_lengths(self.axes, checked_shape(shape))
        return Excerpt(shown.noting(shaped=True), axes, shape, self.total)

    def visible(self) -> Tensor:
        shape = bracketed(self.shape if self.is_sized else [ends.spelled for ends in self.axes])
        return ArrayTensor(self.values, self.origin).noting(f"only what a printout with `...` shows of {shape}")


def cut_alike(reference: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
    """At least one is an excerpt. Both come back with only the places that both show."""
    if isinstance(reference, Excerpt) and isinstance(candidate, Excerpt):
        return _both_cut(reference, candidate)
    if isinstance(reference, Excerpt):
        return _one_cut(reference, candidate)
    assert isinstance(candidate, Excerpt)
    return _one_cut(candidate, reference)[::-1]


def _one_cut(excerpt: Excerpt, other: Tensor) -> tuple[Tensor, Tensor]:
    if other.origin.raw:
        other = settled(other, excerpt if excerpt.is_sized else None)
    if excerpt.origin.shaped and other.origin.shaped and _has_batch_axis(other, excerpt):
        shown, theirs = _one_cut(excerpt, other.reshaped(other.shape[1:]))
        if isinstance(theirs, Cutout):  # it is then reported as any other pair with that axis on one side
            return shown, Cutout(theirs.reshaped((1, *theirs.shape)), other)
    is_free = not (excerpt.origin.shaped and other.origin.shaped)  # then only the counts need agree
    if excerpt.is_sized and (other.shape == excerpt.shape or (is_free and other.size == excerpt.size)):
        other = _laid_out(other, tuple(ends.least for ends in excerpt.axes), excerpt)
    elif excerpt.is_sized:
        return _unmatched(excerpt), other
    elif len(excerpt.axes) == 1 and is_free:
        other = _laid_out(other, (other.size,), excerpt)
    if other.ndim != len(excerpt.axes) or not all(map(Ends.fits, excerpt.axes, other.shape)):
        return _unmatched(excerpt), other
    places = tuple(map(Ends.places, excerpt.axes, other.shape))
    shown, theirs = ArrayTensor(excerpt.values, excerpt.origin), ArrayTensor(on_grid(other, places), other.origin)
    return _cutouts(shown, theirs, excerpt, other)


def _has_batch_axis(tensor: Tensor, excerpt: Excerpt) -> bool:
    return tensor.ndim > excerpt.ndim and tensor.shape[0] == 1


def _laid_out(tensor: Tensor, shape: Shape, excerpt: Excerpt) -> Tensor:
    if tensor.shape == shape:
        return tensor
    is_news = tensor.shape != excerpt.shape and [n for n in tensor.shape if n != 1] != [n for n in shape if n != 1]
    laid_out = tensor.reshaped(shape)
    return laid_out.noting(f"took the printout's shape, {bracketed(shape)}") if is_news else laid_out


def _both_cut(reference: Excerpt, candidate: Excerpt) -> tuple[Tensor, Tensor]:
    pairs = list(zip(reference.axes, candidate.axes, strict=False))
    lengths = [max(ours.least, theirs.least) for ours, theirs in pairs]
    is_alike = len(reference.axes) == len(candidate.axes) and all(
        ours.fits(length) and theirs.fits(length) for (ours, theirs), length in zip(pairs, lengths, strict=True)
    )
    are_stated = all(side.is_sized and side.origin.shaped for side in (reference, candidate))
    if not is_alike or (are_stated and reference.shape != candidate.shape):
        if reference.shape == candidate.shape:
            raise ReadError(f"{name_of(candidate)}: the two printouts are laid out differently; print both one way")
        return _unmatched(reference), _unmatched(candidate)
    ours, theirs = zip(*map(_shared_places, pairs, lengths), strict=True)
    sides = (
        ArrayTensor(side.values[np.ix_(*places)], side.origin)
        for side, places in ((reference, ours), (candidate, theirs))
    )
    if not all(map(len, ours)):
        raise ReadError(f"{name_of(candidate)}: the two printouts show different places; print both one way")
    return _cutouts(next(sides), next(sides), reference, candidate)


def _shared_places(pair: tuple[Ends, Ends], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Where, among what each shows, the places that both show are."""
    if pair[0].length is None and pair[1].length is None:
        length *= 2  # so that the first places of one are never taken for the last of the other
    _, ours, theirs = np.intersect1d(pair[0].places(length), pair[1].places(length), return_indices=True)
    return ours, theirs


def _cutouts(shown: Tensor, theirs: Tensor, excerpt: Excerpt, other: Tensor) -> tuple[Tensor, Tensor]:
    sizes = [side.size for side in (excerpt, other) if not isinstance(side, Excerpt) or side.is_sized]
    whole = f" of {sizes[0]:,} ({share(shown.size, sizes[0])})" if sizes else ", and not how many there are"
    has_sums = all(side.total is not None for side in (excerpt, other) if isinstance(side, Excerpt))
    compared = "those and the sum of all were compared" if has_sums else "the rest were not compared"
    note = (
        f"it shows only {counted(math.prod(shown.shape), 'value')}{whole}; {compared}, and indices count those shown."
    )
    shown, theirs = reconciled(shown.noting(note, shaped=True), theirs.noting(shaped=True))
    return Cutout(shown, excerpt), Cutout(theirs, other)


def _unmatched(excerpt: Excerpt) -> Tensor:
    """To stand for an excerpt whose shape is not the other side's. None of its values is used."""
    blank = Cutout(ArrayTensor(np.broadcast_to(np.float32("nan"), excerpt.shape), excerpt.origin), excerpt)
    if excerpt.is_sized:
        return blank
    shape = bracketed([ends.spelled for ends in excerpt.axes])
    return blank.noting(f"its shape is known only as {shape}; the least lengths stand for those")
