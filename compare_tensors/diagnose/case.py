"""A pair under investigation, and one proposed step towards explaining it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from compare_tensors.diagnose.probe import Probe
from compare_tensors.diagnose.sample import Role, Sample, choose_grid
from compare_tensors.diagnose.views import gather
from compare_tensors.dtypes import kind_of
from compare_tensors.judge import choose_tolerance
from compare_tensors.options import Options
from compare_tensors.stats import Stats, measure
from compare_tensors.tensor import ArrayTensor, Pair, Shape, Tensor
from compare_tensors.tolerance import Tolerance

# Agreement must be at least this unlikely by chance, on top of what the fitted parameters could buy.
LEAST_BITS = 20.0


@dataclass(frozen=True, eq=False)
class Case:
    pair: Pair
    tolerance: Tolerance
    options: Options
    measured: Stats | None = None  # if the caller has measured it already
    witnesses: tuple[Shape, ...] = ()  # positions that every sample must hold
    forgiving: bool = False  # errors within a step of a lattice have been taken out of the values

    @property
    def shape(self) -> Shape:
        return self.pair.reference.shape

    @property
    def aligned(self) -> bool:
        return self.shape == self.pair.candidate.shape

    @property
    def is_complex(self) -> bool:
        return "c" in (kind_of(self.pair.reference.dtype), kind_of(self.pair.candidate.dtype))

    def tensor(self, role: Role) -> Tensor:
        return self.pair.reference if role == "reference" else self.pair.candidate

    @cached_property
    def stats(self) -> Stats:
        return self.measured or measure(self.pair, self.tolerance)

    @cached_property
    def _focus(self) -> tuple[tuple[Shape, ...], Sample]:
        """A sample that fails if the whole does."""
        sample = Sample.draw(self.pair, choose_grid(self.shape, self.witnesses), self.tolerance)
        if sample.failing.any():
            worst = np.unravel_index(np.where(sample.failing, np.abs(sample.error), -1).argmax(), sample.shape)
            return (tuple(int(kept[i]) for kept, i in zip(sample.grid, worst, strict=True)),), sample
        if not self.stats.mismatched:
            return (), sample
        witnesses = witnesses_of(self.stats)
        return witnesses, Sample.draw(self.pair, choose_grid(self.shape, witnesses), self.tolerance)

    @property
    def sample(self) -> Sample:
        return self._focus[1]

    @property
    def mismatches(self) -> tuple[Shape, ...]:
        """A position or two at which the comparison fails."""
        return self._focus[0]

    @property
    def passes(self) -> bool:
        """The ordinary comparison, of the whole tensors."""
        return self.aligned and not self.sample.failing.any() and not self.stats.mismatched

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.pair.reference, self.pair.mask, self.tolerance)

    @cached_property
    def is_in_place(self) -> bool:
        """Most values are wrong, but by far less than any two differ: no other layout can be the reason."""
        if not (self.aligned and self.sample.failing.mean() > 0.3 and self.sample.misfit < 0.1):
            return False
        if math.isinf(self.sample.excess):  # a mask or a NaN is in another place
            return False
        rises = np.sort(np.abs(self.probe.values[1::2] - self.probe.values[::2]))
        return rises.size > 32 and bool(np.sqrt(np.square(self.sample.error).mean()) < 0.6 * rises[rises.size // 16])

    def with_pair(self, pair: Pair) -> Case:
        witnesses = self.witnesses if pair.reference.shape == self.shape else ()
        return Case(pair, self.tolerance, self.options, witnesses=witnesses)

    def moved(self, role: Role, move: Callable[[Tensor], Tensor]) -> Case:
        """With one side's values in other places. The user's mask belongs to the reference, and follows it."""
        reference, candidate, mask = self.pair.reference, self.pair.candidate, self.pair.mask
        if role == "candidate":
            case = self.with_pair(Pair(reference, move(candidate), mask))
        else:
            case = self.with_pair(Pair(move(reference), candidate, mask and move(mask)))
        return case if self.aligned else case.rejudged()

    def changed(self, role: Role, tensor: Tensor) -> Case:
        """With other values on one side."""
        case = self.with_pair(replace(self.pair, **{role: tensor}))
        if role == "candidate" and self.aligned and (self.tolerance.atol or self.tolerance.rtol):
            return case
        return case.rejudged(self.pair)

    def rejudged(self, stored: Pair | None = None) -> Case:
        """With the default tolerance of the new values, at the precision in which the old ones were `stored`."""
        if self.options.tolerance_stated or not self.aligned:
            return self
        points, stored = np.ix_(*choose_grid(self.shape, self.witnesses)), stored or self.pair
        sides = []
        for new, old in ((self.pair.reference, stored.reference), (self.pair.candidate, stored.candidate)):
            values = gather(new, points)
            narrow = kind_of(old.dtype) == kind_of(new.dtype) == "f" and old.dtype.itemsize == 2
            sides.append(ArrayTensor(values.astype(old.dtype) if narrow else values, new.origin))
        mask = self.pair.mask and ArrayTensor(gather(self.pair.mask, points))
        return replace(self, tolerance=choose_tolerance(Pair(sides[0], sides[1], mask), self.options))


def witnesses_of(stats: Stats | None) -> tuple[Shape, ...]:
    return tuple(tuple(element.index) for element in stats.worst[:1] if element.index) if stats else ()


@dataclass(frozen=True)
class Step:
    """A proposal: a cause, and the case that is left once it is accounted for."""

    cause: str
    summary: str
    params: Mapping[str, Any]
    fix: str  # a statement about the arrays `reference` and `candidate`
    result: Case
    bits: float = 4.0  # what choosing this one among its kind could buy by chance, on the sample
    repairs: int = 4  # the independent failing values that it must have to work on
    partial: bool = False  # it changes only a small part, as a faulty region would
    after: tuple[Step, ...] = ()  # steps that come with it and before it
