"""The part of a pair that the user wants judged: --transpose, --slice and --mask."""

from dataclasses import replace
from typing import Any

import numpy as np

from compare_tensors import readers
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import is_path
from compare_tensors.core.tensor import ArrayTensor, Box, Pair, Shape, Tensor, extent
from compare_tensors.core.wording import bracketed
from compare_tensors.options import Options
from compare_tensors.readers.memory import as_side


class Misfit(UsageError):
    """An option does not suit this tensor, though it may suit others in its set."""


def resolved(options: Options) -> Options:
    """Parse the slice and read the mask, once for a whole set."""
    if options.slice is None and options.mask is None:
        return options
    return replace(
        options,
        slice=None if options.slice is None else _parse_slice(options.slice),
        mask=None if options.mask is None else _read_mask(options.mask),
    )


def windowed(reference: Tensor, candidate: Tensor, options: Options, strict: bool = True) -> Pair:
    """Unless `strict`, an option that does not fit is left out, so that more is compared and never less."""
    pair = Pair(reference, candidate)
    for value, apply in ((options.transpose, _transposed), (options.slice, _sliced), (options.mask, _masked)):
        if value is not None:
            try:
                pair = apply(pair, options, reference.shape)
            except Misfit as misfit:
                if strict:
                    raise
                pair = replace(pair, reference=pair.reference.noting(f"Not applied: {misfit}."))
    return pair


def _transposed(pair: Pair, options: Options, _: Shape) -> Pair:
    given, rank = options.transpose or (), pair.candidate.ndim
    axes = [axis + rank if axis < 0 else axis for axis in given]
    flag = f"--transpose {','.join(map(str, given))}"
    if sorted(axes) != list(range(rank)):
        raise Misfit(f"{flag} must name each of the candidate's {rank} axes once")
    candidate = pair.candidate
    fits = tuple(candidate.shape[axis] for axis in axes) == pair.reference.shape
    if not fits and candidate.size == pair.reference.size and not candidate.origin.shaped:
        # It took the reference's shape, but the flag says that its values lie in another order.
        candidate = candidate.reshaped([pair.reference.shape[axis] for axis in np.argsort(axes)])
    return replace(pair, candidate=candidate.transposed(axes).noting(f"The candidate was transposed by {flag}."))


def _sliced(pair: Pair, options: Options, _: Shape) -> Pair:
    here, there = _box(options.slice, pair.reference.shape), _box(options.slice, pair.candidate.shape)
    spelled = bracketed([f"{part.start}:{part.stop}" for part in here])
    note = f"Only {spelled} was compared" + ("; indices count from its corner." if any(p.start for p in here) else ".")
    return Pair(pair.reference.sliced(here).noting(note), pair.candidate.sliced(there))


def _masked(pair: Pair, options: Options, full_shape: Shape) -> Pair:
    shape = pair.reference.shape
    if shape != pair.candidate.shape:
        return pair
    try:
        mask = _spread(options.mask, full_shape)
        mask = mask if options.slice is None or shape == full_shape else mask[_box(options.slice, full_shape)]
    except Misfit:
        mask = _spread(options.mask, shape)
    if not mask.any():
        raise Misfit("--mask leaves nothing to compare; it must be 1 where values count")
    return Pair(pair.reference.noting("Only where the mask is 1 was compared."), pair.candidate, ArrayTensor(mask))


def _spread(mask: np.ndarray, shape: Shape) -> np.ndarray:
    """A mask may lack trailing axes, as [batch, tokens] does, or leading ones, as [height, width] does."""
    spare = (1,) * (len(shape) - mask.ndim)
    fitting = {
        padded
        for padded in (mask.shape + spare, spare + mask.shape)
        if len(padded) == len(shape) and all(m in (1, n) for m, n in zip(padded, shape, strict=True))
    }
    if not fitting:
        raise Misfit(f"a --mask of shape {bracketed(mask.shape)} does not fit {bracketed(shape)}")
    if len(fitting) > 1:
        choices = " or ".join(bracketed(padded) for padded in sorted(fitting))
        raise Misfit(f"--mask fits {bracketed(shape)} in two ways; save it as {choices}")
    return np.broadcast_to(mask.reshape(fitting.pop()), shape)


def _read_mask(given: object) -> np.ndarray:
    side = readers.open_side(given) if is_path(given) else as_side(given)
    name = given if is_path(given) else "mask"
    if not isinstance(side, Tensor):
        if len(side) != 1:
            raise UsageError(f"{name}: a mask is one tensor, but this holds {len(side)}")
        (side,) = side.values()
    values = side.array()
    if not ((values == 0) | (values == 1)).all():
        raise UsageError(f"{name}: a mask holds 1 where values count and 0 where they are padding, and nothing else")
    return values != 0


def _parse_slice(given: object) -> tuple[Any, ...]:
    if not isinstance(given, str):
        parts = given if isinstance(given, tuple) else (given,)
    else:
        try:
            parts = tuple(_parse_part(word.strip()) for word in given.strip("[] ").split(","))
        except (TypeError, ValueError):
            parts = (None,)
    known = (
        isinstance(p, int | np.integer) or p is ... or (isinstance(p, slice) and p.step in (None, 1)) for p in parts
    )
    if not all(known) or sum(part is ... for part in parts) > 1:
        raise UsageError(
            f"--slice takes numpy's indices and ranges without a step, such as '0,:128,...', not {given!r}"
        )
    return parts


def _parse_part(word: str) -> Any:
    if ":" in word:
        return slice(*(int(end) if end.strip() else None for end in word.split(":")))
    return ... if word == "..." else int(word)


def _box(parts: tuple[Any, ...], shape: Shape) -> Box:
    parts = parts if ... in parts else (*parts, ...)
    if len(parts) - 1 > len(shape):
        raise Misfit(f"--slice has more axes than {bracketed(shape)}")
    at = parts.index(...)
    parts = (*parts[:at], *[slice(None)] * (len(shape) - len(parts) + 1), *parts[at + 1 :])
    ranges = (part if isinstance(part, slice) else slice(part, part + 1 or None) for part in parts)
    box = tuple(slice(*part.indices(length)[:2]) for part, length in zip(ranges, shape, strict=True))
    if min(extent(box), default=1) <= 0:
        raise Misfit(f"--slice leaves nothing of {bracketed(shape)}")
    return box
