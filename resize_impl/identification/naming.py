"""`identify`: the calls that turn an input into an output or, failing that, a measurement of what does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from .catalogue import Request
from .evidence import Evidence, readings
from .layouts import Shape, changed_axes, colour_swaps
from .measurement import Measurement, Measurer, fit_of
from .records import Identification, Undone
from .scales import proposals
from .screen import moves
from .search import Search
from .wording import describe

_ENOUGH_TO_CORRELATE = 2**14
_WIDEST_MEASURED = 2**12


def identify(x: ArrayLike, y: ArrayLike) -> Identification:
    """Which resize turned `x` into `y`? Every match was replayed on the whole input."""
    return name_resize(readings(x, y))


def noise_probe(shape: Shape, dtype: np.dtype, seed: int = 0) -> np.ndarray:
    """Noise shows every weight: in [-1, 1], or over the range of a byte."""
    rng = np.random.default_rng(seed)
    if dtype.kind in "biu":
        return rng.integers(2 if dtype.kind == "b" else min(np.iinfo(dtype).max + 1, 256), size=shape, dtype=dtype)
    noise = rng.random(shape, np.float32)
    noise *= 2
    noise -= 1
    return noise.astype(dtype, copy=False)


def name_resize(
    ways: list[Evidence],
    likely: Iterable[Request] = (),
    *,
    thorough: bool = True,
    otherwise: Callable[[], Identification | None] = lambda: None,
) -> Identification:
    """Sizes first, as they are known; then `likely` and `otherwise`; then, if `thorough`, other scales and a fit."""
    searches = [Search(evidence) for evidence in ways]
    last = ways[-1]
    sized = product((Request(last.x.shape, last.y.shape), *likely), searches)
    if named := _first_settled(sized):
        return named
    if not any(search.found for search in searches) and (other := otherwise()):
        return other
    if not thorough or last.footprint > _WIDEST_MEASURED:
        note = (
            f"Each output stands for {last.footprint:,.0f} input values. No call that states the size reproduces it,"
            " and that is too coarse to recover a scale or a grid from; try a larger output."
        )
        unnamed = _unnamed(last, Measurement())
        return _any_found(searches) or (replace(unnamed, notes=(note,)) if thorough else unnamed)
    scaled = ((request, search) for search in reversed(searches) for request in proposals(search.evidence))
    if last.y.size < (_ENOUGH_TO_CORRELATE if last.footprint < 64 else 512):
        named = _first_settled(scaled) or _any_found(searches) or _reordered(ways)
        return named or _unnamed(last, Measurer(last).measurement)
    measurer = Measurer(last)
    if not measurer.finds_a_crop:
        named = _reordered(ways) or (_first_settled(scaled) if measurer.related else None)
    return named or _any_found(searches) or _unnamed(last, measurer.measurement)


def _first_settled(trials: Iterable[tuple[Request, Search]]) -> Identification | None:
    for request, search in trials:
        search.run(request)
        if search.settled:
            return _named(search)
    return None


def _any_found(searches: list[Search]) -> Identification | None:
    return next((_named(search) for search in searches if search.found), None)


def _reordered(ways: list[Evidence]) -> Identification | None:
    """Preprocessing often swaps red and blue, or moves the channels, in the same step as it resizes."""
    for evidence in reversed(ways):
        for y, order, is_reversed in _reorderings(evidence.x.shape, evidence.y):
            search = Search(replace(evidence, y=np.ascontiguousarray(y)))
            search.run(Request(evidence.x.shape, y.shape))
            if search.found:
                resize = _named(search)
                best = min(resize.matches + resize.rearranged, key=lambda match: match.group)
                note = f"The output is more than a resize: it is {best.code} with the channels {order}."
                undone = Undone(resize, order, reversed_channels=is_reversed)
                return Identification(False, (), "", notes=(note,), reordered=undone)
    return None


def _reorderings(shape: Shape, y: np.ndarray) -> Iterator[tuple[np.ndarray, str, bool]]:
    """The output with each likely change to its channels undone, that change in words, and whether it is a swap."""
    ends = (y.ndim - 3, y.ndim - 1) if y.ndim in (3, 4) else ()
    for axis, held in product(ends, repeat=2):
        if shape[axis] == y.shape[held]:
            moved, place = np.moveaxis(y, held, axis), [f"moved from axis {axis} to {held}"] * (axis != held)
            yield from ((moved, words, False) for words in place)
            for name, order in colour_swaps(shape[axis]).items():
                yield moved.take(order, axis), " and ".join([f"reversed ({name})", *place]), True


def _named(search: Search) -> Identification:
    evidence, plan = search.evidence, search.best_plan
    moved = [along for along in plan.axes if moves(along)]
    matches, rearranged = search.matches(rearranged=False), search.matches(rearranged=True)
    notes = [evidence.note] if evidence.note else []
    if not moved:
        notes.append("The output equals the input: nothing was resized.")
    ambiguous = search.conventions > 1 and bool(moved)
    if ambiguous:
        notes.append(
            "This input cannot tell the listed conventions apart. Resize noise of the same shape, such as the probe,"
            " with your own code, and identify that."
        )
    return Identification(
        ok=True,
        axes=tuple(sorted(along.axis for along in moved)),
        layout=evidence.layout.name,
        matches=matches,
        rearranged=rearranged,
        fit=fit_of(replace(plan, axes=tuple(moved))),
        notes=tuple(notes),
        ambiguous=ambiguous,
        probe=noise_probe(evidence.x.shape, evidence.x.dtype) if ambiguous else None,
        convention=describe(replace(plan, axes=tuple(moved))),
    )


def _crop_note(evidence: Evidence, crop: dict[int, tuple[int, int]]) -> str:
    resized = [crop[axis][0] if axis in crop else n for axis, n in enumerate(evidence.x.shape)]
    kept = [f"{crop[a][1]}:{crop[a][1] + m}" if a in crop else ":" for a, m in enumerate(evidence.y.shape)]
    whole = "the input" if tuple(resized) == evidence.x.shape else f"a resize to {resized}"
    return f"The measured grid is that of a crop: [{', '.join(kept)}] of {whole}."


def _unnamed(evidence: Evidence, measured: Measurement) -> Identification:
    notes = []
    if not measured.fit:
        values = evidence.values(evidence.points)
        if evidence.y.size > 1 and np.ptp(values) == 0 and evidence.y.min() == evidence.y.max():
            notes.append(f"The output is {values[0]:g} everywhere, though the input varies.")
        notes.append("No sampling grid leads from the input to the output: it does not look like a resize of it.")
        notes.append(
            "Another layout or scaling would hide one: save the values just before and just after the resize,"
            " with no transpose, division or normalisation between them."
        )
    elif measured.misses:
        notes.append(
            f"The fit reproduces all but {measured.misses:,} of {evidence.y.size:,} values;"
            f" the first of those is at {list(measured.first_miss)}."
        )
    elif not measured.fit[0].exact:
        notes.append("No known kernel reproduces the output on the measured grid; the closest is given.")
    if any(length > evidence.y.shape[axis] for axis, (length, _) in measured.crop.items()):
        notes.append(_crop_note(evidence, measured.crop))
    if measured.fit and measured.fit[0].kernel == "nearest":
        notes.append("Nearest shows each coordinate only to within half a pixel, so nearby lines fit as well.")
    if (measured.gain, measured.bias) != (1, 0):
        notes.append(
            f"The values were also changed, to about {measured.gain:.4g} * resized {measured.bias:+.4g}."
            " Undo that, and identify again."
        )
    axes = tuple(each.axis for each in measured.fit) or changed_axes(evidence.x.shape, evidence.y.shape)
    return Identification(False, axes, evidence.layout.name, fit=measured.fit, notes=tuple(notes))
