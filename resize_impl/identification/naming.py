"""`identify`: the calls that turn an input into an output or, failing that, a measurement of what does."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from .catalogue import Request
from .evidence import Evidence, readings
from .fit import Measurement, Measurer, fit_of
from .layouts import Shape, changed_axes
from .records import Identification
from .scales import proposals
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
    return (2 * rng.random(shape, np.float32) - 1).astype(dtype)


def name_resize(ways: list[Evidence], likely: Iterable[Request] = (), *, thorough: bool = True) -> Identification:
    """Sizes first, as they are known; then the `likely` requests; then, if `thorough`, recovered scales and a fit."""
    searches = [Search(evidence) for evidence in ways]
    last = ways[-1]
    for request in (Request(last.x.shape, last.y.shape), *likely):
        for search in searches:
            search.run(request)
            if search.settled:
                return _named(search)
    if not thorough:
        return next((_named(search) for search in searches if search.found), None) or _unnamed(last, Measurement())
    if last.footprint > _WIDEST_MEASURED:
        note = (
            f"Each output stands for {last.footprint:,.0f} input values. No call that states the size reproduces it,"
            " and that is too coarse to recover a scale or a grid from; try a larger output."
        )
        unnamed = replace(_unnamed(last, Measurement()), notes=(note,))
        return next((_named(search) for search in searches if search.found), unnamed)
    measurer = Measurer(last) if last.y.size >= (_ENOUGH_TO_CORRELATE if last.footprint < 64 else 512) else None
    if measurer is None or measurer.related:
        for search in reversed(searches):
            for request in proposals(search.evidence):
                search.run(request)
                if search.settled:
                    return _named(search)
    for search in searches:
        if search.found:
            return _named(search)
    if note := _rearranged_output(ways):
        return Identification(False, (), "", notes=(note,))
    return _unnamed(last, (measurer or Measurer(last)).measure())


def _rearranged_output(ways: list[Evidence]) -> str:
    """Preprocessing often swaps red and blue, or moves the channels, in the same step as it resizes."""
    for evidence in reversed(ways):
        x, y = evidence.x, evidence.y
        channel_ends = (x.ndim - 3, x.ndim - 1) if x.ndim in (3, 4) else ()
        for (axis, held), reverse in product(product(channel_ends, repeat=2), (False, True)):
            if x.shape[axis] != y.shape[held] or not (reverse or axis != held) or (reverse and x.shape[axis] != 3):
                continue
            moved = np.moveaxis(np.flip(y, held) if reverse else y, held, axis)
            search = Search(replace(evidence, y=np.ascontiguousarray(moved)))
            search.run(Request(x.shape, moved.shape))
            if search.found:
                best = min(search.matches(rearranged=False) + search.matches(rearranged=True), key=lambda m: m.group)
                changes = ["reversed (RGB and BGR)"] * reverse + [f"moved from axis {axis} to {held}"] * (axis != held)
                return f"The output is more than a resize: it is {best.code} with the channels {' and '.join(changes)}."
    return ""


def _named(search: Search) -> Identification:
    evidence, plan = search.evidence, search.best_plan
    moved = [along for along in plan.axes if not search.screen.tables.taps(along).is_identity]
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
    if measured.fit and measured.fit[0].kernel == "nearest":
        notes.append("Nearest shows each coordinate only to within half a pixel, so nearby lines fit as well.")
    if (measured.gain, measured.bias) != (1, 0):
        notes.append(
            f"The values were also changed, to about {measured.gain:.4g} * resized {measured.bias:+.4g}."
            " Undo that, and identify again."
        )
    axes = tuple(each.axis for each in measured.fit) or changed_axes(evidence.x.shape, evidence.y.shape)
    return Identification(False, axes, evidence.layout.name, fit=measured.fit, notes=tuple(notes))
