"""`identify`: the calls that turn an input into an output or, failing that, a measurement of what does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..plan import Shape
from .catalogue import CallRequest
from .layouts import ColourSwap, changed_axes, colour_swaps
from .measurement import Measurement, Measurer, fit_of
from .pair import ResizePair, readings
from .records import Identification, Undone
from .sampling import moved_axes
from .scales import proposals
from .search import CallSearch
from .tolerances import BYTE_MAX
from .wording import notes
from .wording.plans import describe

_LARGE_OUTPUT, _LARGE_OUTPUT_IF_WIDE, _WIDE_FOOTPRINT = 2**14, 512, 64
"""From so many values on, trying scales is slow and a correlation is sure, so the grid is measured first."""
_WIDEST_MEASURED = 2**12
"""A footprint."""
_IMAGE_RANKS = (3, 4)


def identify(x: ArrayLike, y: ArrayLike) -> Identification:
    """Which resize turned `x` into `y`? Every match was replayed on the whole input."""
    return name_resize(readings(x, y))


def noise_probe(shape: Shape, dtype: np.dtype, seed: int = 0) -> np.ndarray:
    """Noise shows every weight: in [-1, 1], or over the range of a byte."""
    rng = np.random.default_rng(seed)
    if dtype.kind in "biu":
        largest = 1 if dtype.kind == "b" else min(np.iinfo(dtype).max, BYTE_MAX)
        return rng.integers(largest + 1, size=shape, dtype=dtype)
    noise = rng.random(shape, np.float32)
    noise *= 2
    noise -= 1
    return noise.astype(dtype, copy=False)


def name_resize(
    pairs: list[ResizePair],
    likely: Iterable[CallRequest] = (),
    *,
    thorough: bool = True,
    otherwise: Callable[[], Identification | None] = lambda: None,
) -> Identification:
    """Sizes first, as they are known; then `likely` and `otherwise`; then, if `thorough`, other scales and a fit."""
    searches = [CallSearch(pair) for pair in pairs]
    last = pairs[-1]
    sized = product((CallRequest(last.x.shape, last.y.shape), *likely), searches)
    if named := _first_settled(sized):
        return named
    if not any(search.found for search in searches) and (other := otherwise()):
        return other
    if not thorough:
        return _any_found(searches) or _unnamed(last, Measurement())
    if last.footprint > _WIDEST_MEASURED:
        return _any_found(searches) or replace(_unnamed(last, Measurement()), notes=(notes.too_coarse(last.footprint),))
    return _by_scales_or_measured(pairs, searches)


def _by_scales_or_measured(pairs: list[ResizePair], searches: list[CallSearch]) -> Identification:
    last, named = pairs[-1], None
    scaled = ((request, search) for search in reversed(searches) for request in proposals(search.pair))
    if last.y.size < (_LARGE_OUTPUT if last.footprint < _WIDE_FOOTPRINT else _LARGE_OUTPUT_IF_WIDE):
        named = _first_settled(scaled) or _any_found(searches) or _reordered(pairs)
        return named or _unnamed(last, Measurer(last).measurement)
    measurer = Measurer(last)
    if not measurer.finds_a_crop:
        named = _reordered(pairs) or (_first_settled(scaled) if measurer.related else None)
    return named or _any_found(searches) or _unnamed(last, measurer.measurement)


def _first_settled(trials: Iterable[tuple[CallRequest, CallSearch]]) -> Identification | None:
    for request, search in trials:
        search.run(request)
        if search.settled:
            return _named(search)
    return None


def _any_found(searches: list[CallSearch]) -> Identification | None:
    return next((_named(search) for search in searches if search.found), None)


def _reordered(pairs: list[ResizePair]) -> Identification | None:
    """Preprocessing often swaps red and blue, or moves the channels, in the same step as it resizes."""
    for pair in reversed(pairs):
        for y, swap, order in _reorderings(pair.x.shape, pair.y):
            search = CallSearch(replace(pair, y=np.ascontiguousarray(y)))
            search.run(CallRequest(pair.x.shape, y.shape))
            if search.found:
                resize = _named(search)
                best = min(resize.matches + resize.rearranged, key=lambda match: match.group)
                undone = Undone(resize, order, reversed_channels=swap is not None)
                return Identification(False, (), "", notes=(notes.reordered(best.code, order),), reordered=undone)
    return None


def _reorderings(shape: Shape, y: np.ndarray) -> Iterator[tuple[np.ndarray, ColourSwap | None, str]]:
    """The output with each likely change to its channels undone, the swap if there is one, and the change in words."""
    if y.ndim not in _IMAGE_RANKS:
        return
    for axis, held in product((y.ndim - 3, y.ndim - 1), repeat=2):
        if shape[axis] != y.shape[held]:
            continue
        moved = np.moveaxis(y, held, axis)
        if axis != held:
            yield moved, None, notes.channel_order(None, axis, held)
        for swap in colour_swaps(shape[axis]):
            yield moved.take(swap.order, axis), swap, notes.channel_order(swap, axis, held)


def _named(search: CallSearch) -> Identification:
    pair, plan = search.pair, search.best_plan
    plan = replace(plan, axes=moved_axes(plan))
    ambiguous = search.conventions > 1 and bool(plan.axes)
    said = [pair.note] if pair.note else []
    if not plan.axes:
        said.append(notes.NOTHING_RESIZED)
    if ambiguous:
        said.append(notes.AMBIGUOUS)
    return Identification(
        ok=True,
        axes=tuple(sorted(plan.by_axis)),
        layout=pair.layout.name,
        matches=search.matches(rearranged=False),
        rearranged=search.matches(rearranged=True),
        fit=fit_of(plan),
        notes=tuple(said),
        ambiguous=ambiguous,
        probe=noise_probe(pair.x.shape, pair.x.dtype) if ambiguous else None,
        convention=describe(plan),
    )


def _unnamed(pair: ResizePair, measured: Measurement) -> Identification:
    axes = tuple(each.axis for each in measured.fit) or changed_axes(pair.x.shape, pair.y.shape)
    return Identification(False, axes, pair.layout.name, fit=measured.fit, notes=tuple(_notes_on(pair, measured)))


def _notes_on(pair: ResizePair, measured: Measurement) -> Iterator[str]:
    y = pair.y
    if not measured.fit:
        values = pair.values(pair.points)
        if y.size > 1 and np.ptp(values) == 0 and y.min() == y.max():
            yield notes.constant_output(values[0])
        yield from notes.NO_GRID
        return
    if measured.misses:
        yield notes.misses(measured.misses, y.size, measured.first_miss)
    elif not measured.fit[0].exact:
        yield notes.NO_KERNEL
    if any(length > y.shape[axis] for axis, (length, _) in measured.crop.items()):
        yield notes.cropped(pair.x.shape, y.shape, measured.crop)
    if measured.fit[0].kernel == "nearest":
        yield notes.NEAREST_IS_COARSE
    if (measured.gain, measured.bias) != (1, 0):
        yield notes.rescaled(measured.gain, measured.bias)
