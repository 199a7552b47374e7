"""The cause `rounding`: two sets of integers, one truncated and one rounded."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from compare_tensors.causes.fits import all_whole
from compare_tensors.causes.proof import LEAST_BITS, is_telling
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.sample import ROLES
from compare_tensors.causes.tensors.views import everywhere, mapped
from compare_tensors.core.grid import other_axes
from compare_tensors.results.tensor_findings import CutToIntegers, Manner, opposite

_MANNERS: tuple[Manner, ...] = ("truncated", "down")


def rounding(case: Case) -> Iterator[CutToIntegers]:
    sample = case.sample
    if case.is_complex or sample.fails_nonfinite or np.abs(sample.error).max() != 1:
        return
    if not all(map(all_whole, sample.sides())):
        return
    differs = sample.error != 0
    telling = sample.usable & (differs | (sample.reference != 0))
    # Half of the values lose a level; every one of them is an offset, and a patch of them is a region.
    if differs.sum() < LEAST_BITS or not 0.15 <= differs.sum() / telling.sum() <= 0.8 or _patchy(differs, telling):
        return
    if not is_telling(sample.reference, np.ones(sample.shape), sample.counted, sample.novel):
        return
    for role, manner in itertools.product(ROLES, _MANNERS):
        sides = (mapped(case.tensor(side), np.asarray) for side in (role, opposite(role)))
        if _lower(manner, *sample.sides(role)).all() and everywhere(partial(_lower, manner), case.pair.mask, *sides):
            yield CutToIntegers(role, manner, share=int(differs.sum()) / int(sample.usable.sum()))
            return


def _lower(manner: Manner, cut: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    lost = np.sign(rounded) if manner == "truncated" else 1
    return (np.rint(cut) == cut) & ((cut == rounded) | (rounded - cut == lost)) | (np.isnan(cut) & np.isnan(rounded))


def _patchy(differs: np.ndarray, telling: np.ndarray) -> bool:
    """Whether most of the differences lie in slices that differ throughout."""
    for axis in range(differs.ndim):
        others = other_axes(differs.ndim, axis)
        counts, totals = differs.sum(others), telling.sum(others)
        if counts[(counts == totals) & (totals >= 8)].sum() > 0.5 * counts.sum():
            return True
    return differs.ndim == 1 and int(np.count_nonzero(np.diff(differs[telling]))) < 5
