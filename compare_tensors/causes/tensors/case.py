"""A pair under investigation, and one proposed step towards explaining it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compare_tensors.causes.tensors.probe import MARGIN, PROMISING, Probe
from compare_tensors.causes.tensors.sample import Sample, real
from compare_tensors.causes.tensors.views import both, replaced
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.gather import gather, held, on_grid
from compare_tensors.core.grid import SAMPLE_SIZE, choose_grid
from compare_tensors.core.stats import Stats, measure
from compare_tensors.core.tensor import ArrayTensor, Pair, Shape, Tensor
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise import choose_tolerance, judge
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.options import Options
from compare_tensors.results.noise import Noise
from compare_tensors.results.tensor_findings import Role

LARGE = 1 << 20  # values, beyond which a mere hint is not worth a pass
_NOISE_OUTSIDE = 0.25  # the share of the values that noise may take out of the tolerance
_DRIFT_LEFT = 0.1  # of the error that there was
_FINEST_FP32_RTOL = 1e-7
_RAMP_POINTS = 256
_RAMP_SHARE = 0.75  # of the steps; the others may be at the edges of a blur
_UNEVEN = 0.01  # of a ramp's slope, by which rounding may change a step


@dataclass(frozen=True, eq=False)
class Case:
    pair: Pair
    tolerance: Tolerance
    options: Options
    measured: Stats | None = None  # if the caller has measured it already
    witnesses: tuple[Shape, ...] = ()  # positions that every sample must hold
    noise: Noise | None = None  # of the pair as it was given, if the default rule judged it
    forgiving: bool = False  # errors within a step of a lattice have been taken out of the values

    @property
    def shape(self) -> Shape:
        return self.pair.reference.shape

    @cached_property
    def aligned(self) -> bool:
        return self.shape == self.pair.candidate.shape

    @cached_property
    def is_complex(self) -> bool:
        return "c" in (kind_of(self.pair.reference.dtype), kind_of(self.pair.candidate.dtype))

    @property
    def is_double(self) -> bool:
        return 0 < self.tolerance.rtol < _FINEST_FP32_RTOL

    def tensor(self, role: Role) -> Tensor:
        return self.pair.reference if role == "reference" else self.pair.candidate

    @cached_property
    def stats(self) -> Stats:
        return self.measured or measure(self.pair, self.tolerance)

    def draw(self, through: tuple[Shape, ...], size: int = SAMPLE_SIZE, complete: int | None = None) -> Sample:
        return Sample.draw(self.pair, choose_grid(self.shape, through, size, complete), self.tolerance)

    @cached_property
    def sample(self) -> Sample:
        """One that fails if the whole does."""
        sample = self.draw(self.witnesses)
        if sample.failing_share or sample.shape == self.shape or not self.stats.mismatched:
            return sample
        return self.draw(witnesses_of(self.stats))

    @cached_property
    def mismatches(self) -> tuple[Shape, ...]:
        """A position at which the comparison fails, if there is one."""
        sample = self.sample
        worst = np.unravel_index(np.where(sample.failing, np.abs(sample.error), -1).argmax(), sample.shape)
        return (
            (tuple(int(kept[i]) for kept, i in zip(sample.grid, worst, strict=True)),) if sample.failing_share else ()
        )

    @property
    def passes(self) -> bool:
        """The ordinary comparison, of the whole tensors."""
        if not self.aligned:
            return False
        if self.noise is None:
            return not self.sample.failing_share and not self.stats.mismatched
        return self.sample.failing_share <= _NOISE_OUTSIDE and self._passes_default

    @cached_property
    def _passes_default(self) -> bool:
        """What is left may be a deep network's drift, if that is a small part of the error that there was."""
        assert self.noise is not None
        options = replace(self.options, precision=self.noise.precision, drift=True)
        sample = self.sample
        if sample.failing_share:  # noise may exceed the narrow tolerance that marks a slight fault, but not the usual
            usual = choose_tolerance(self.pair, options)
            if (sample.failing & ~usual.allows(sample.reference, sample.candidate)).any():
                return False
        result = judge(self.pair, options)
        if result.ok and result.stats is not None and not sample.failing_share:
            vars(self).setdefault("stats", result.stats)  # which saves the proof a pass
        if not result.ok or result.noise is None:
            return result.ok
        kernel = PRECISIONS[self.noise.precision].kernel
        return result.noise.level <= max(kernel, self.noise.allowed, _DRIFT_LEFT * self.noise.level)

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.pair.reference, self.pair.mask, self.tolerance)

    @cached_property
    def score(self) -> float:
        """The probe's, for the values in the order in which they are. The two sides must have one size."""
        return self.probe.score_in_order(self.pair.candidate)

    @property
    def score_to_beat(self) -> float:
        same_size = self.pair.reference.size == self.pair.candidate.size
        return max(PROMISING, self.score + MARGIN) if same_size else PROMISING

    @cached_property
    def is_in_place(self) -> bool:
        """No other layout can be the reason."""
        if not self.aligned:
            return False
        sample = self.sample
        if sample.shape == self.shape and sample.is_plain and sample.failing_share < 0.4:
            # With most values right, only an exchange of the others is left.
            exchanged = self.tolerance.allows(*(np.sort(side) for side in sample.sides())).all()
            if not exchanged and np.count_nonzero(sample.novel & ~sample.failing) > sample.failing.size / 2:
                return True
        if sample.failing_share <= 0.3 or sample.misfit >= 0.1 or sample.fails_nonfinite:
            return False
        # Most values are wrong, but by far less than any two differ.
        rises = np.sort(np.abs(self.probe.rises))
        return rises.size > 32 and math.sqrt(sample.squared_error / sample.error.size) < 0.6 * rises[rises.size // 16]

    def is_ramp_along(self, axes: Iterable[int]) -> bool:
        """Whether the reference rises evenly, so that moving, stretching or blurring it only scales and offsets it."""
        points, slopes = np.ix_(*choose_grid(self.shape, size=_RAMP_POINTS)), []
        for axis in (axis for axis in axes if self.shape[axis] > 1):
            first = points[axis].clip(0, self.shape[axis] - 2)
            low, high = (real(gather(self.pair.reference, replaced(points, axis, first + n))) for n in (0, 1))
            slope = np.median(high - low)
            if not np.quantile(np.abs(high - low - slope), _RAMP_SHARE) <= _UNEVEN * abs(slope):
                return False
            slopes.append(slope)
        return any(slopes)

    def with_pair(self, pair: Pair) -> Case:
        if max(pair.reference.size, pair.candidate.size) <= SAMPLE_SIZE:  # every value will be looked at, many times
            pair = both(pair, held)
        if pair.mask is not None and pair.mask.shape != pair.reference.shape:  # it cannot follow a resize, say
            pair = replace(pair, mask=None)
        witnesses = self.witnesses if pair.reference.shape == self.shape else ()
        case = Case(pair, self.tolerance, self.options, witnesses=witnesses, noise=self.noise)
        if pair.reference is self.pair.reference and pair.mask is self.pair.mask and "probe" in vars(self):
            vars(case)["probe"] = self.probe  # it depends on the reference alone
        return case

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
        grid, stored = choose_grid(self.shape, self.witnesses), stored or self.pair
        sides = []
        for new, old in ((self.pair.reference, stored.reference), (self.pair.candidate, stored.candidate)):
            values = on_grid(new, grid)
            narrow = kind_of(old.dtype) == kind_of(new.dtype) == "f" and old.dtype.itemsize == 2
            sides.append(ArrayTensor(values.astype(old.dtype) if narrow else values, new.origin))
        mask = self.pair.mask and ArrayTensor(on_grid(self.pair.mask, grid))
        return replace(self, tolerance=choose_tolerance(Pair(sides[0], sides[1], mask), self.options))


def witnesses_of(stats: Stats | None) -> tuple[Shape, ...]:
    return tuple(tuple(element.index) for element in stats.worst[:1] if element.index) if stats else ()
