"""A small grid of both tensors, on which causes are proposed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compare_tensors.causes.fits import centred, dot, median, rms, scatter, unexplained
from compare_tensors.causes.proof import is_telling, novel
from compare_tensors.core.dtypes import wide
from compare_tensors.core.gather import on_grid
from compare_tensors.core.grid import Grid, other_axes, thinned
from compare_tensors.core.tensor import Pair, Shape
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise.formats import BF16, FP32, holding
from compare_tensors.noise.masks import MASKED
from compare_tensors.results.tensor_findings import Role, opposite

ROLES: tuple[Role, Role] = ("candidate", "reference")

COLOURS = 3
FEW = 16  # values: fewer than these have no distribution and no pattern
UNRELATED = 2.0  # the misfit of unrelated values of one distribution
_LARGEST_SCORE = 1e3  # typical size of the values beside an attention mask
_STRAIGHT = 1e-6  # a bend that rounding alone leaves


def real(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64, copy=False) if values.dtype.kind == "f" else wide(values).real


@dataclass(frozen=True)
class Sample:
    grid: Grid
    reference: np.ndarray  # as float64
    candidate: np.ndarray
    counted: np.ndarray  # what the user's mask leaves
    failing: np.ndarray
    tolerance: Tolerance

    @classmethod
    def draw(cls, pair: Pair, grid: Grid, tolerance: Tolerance) -> "Sample":
        reference, candidate = on_grid(pair.reference, grid), on_grid(pair.candidate, grid)
        counted = np.ones(reference.shape, bool) if pair.mask is None else on_grid(pair.mask, grid)
        # A JSON null stands for whatever non-finite value the other side has.
        if pair.candidate.origin.nulls:
            candidate = np.where(np.isnan(candidate) & np.isinf(reference), real(reference), candidate)
        if pair.reference.origin.nulls:
            reference = np.where(np.isnan(reference) & np.isinf(candidate), real(candidate), reference)
        failing = counted & ~tolerance.allows(reference, candidate)
        return cls(grid, real(reference), real(candidate), counted, failing, tolerance)

    @property
    def shape(self) -> Shape:
        return self.counted.shape

    def of(self, role: Role) -> np.ndarray:
        return self.reference if role == "reference" else self.candidate

    @cached_property
    def failing_share(self) -> float:
        return np.count_nonzero(self.failing) / self.failing.size

    @cached_property
    def allowed(self) -> np.ndarray:
        return self.tolerance.atol + self.tolerance.rtol * np.abs(self.reference)

    @cached_property
    def blanked(self) -> np.ndarray:
        """Where both sides hold an attention mask, which would drown every other value in a sum."""
        low = (self.reference <= MASKED) & (self.candidate <= MASKED)
        return low & (not low.all() and median(np.abs(self.reference[~low])) < _LARGEST_SCORE) if low.any() else low

    @cached_property
    def usable(self) -> np.ndarray:
        """Where arithmetic on the two sides means something."""
        return self.counted & np.isfinite(self.reference) & np.isfinite(self.candidate) & ~self.blanked

    @cached_property
    def is_plain(self) -> bool:
        return bool(self.usable.all())

    def flat(self, values: np.ndarray) -> np.ndarray:
        """The entries of an array of the sample's shape that are usable."""
        return values.reshape(-1) if self.is_plain else values[self.usable]

    def sides(self, first: Role = "reference") -> tuple[np.ndarray, np.ndarray]:
        """The usable values of this side, and of the other."""
        return self.flat(self.of(first)), self.flat(self.of(opposite(first)))

    @cached_property
    def typical(self) -> float:
        """The median size of the reference's values, zeros aside."""
        values = self.flat(self.reference)
        return median(np.abs(values[values != 0]))

    @cached_property
    def deviation(self) -> np.float64:
        return rms(centred(self.flat(self.reference)))

    @cached_property
    def error(self) -> np.ndarray:
        error = self.candidate - self.reference
        return error if self.is_plain else np.where(self.usable, error, 0.0)

    @cached_property
    def squared_error(self) -> float:
        return float(dot(self.error.ravel(), self.error.ravel()))

    @cached_property
    def misfit(self) -> float:
        """The squared error as a share of the reference's variance."""
        spread = self.deviation**2 * np.count_nonzero(self.usable)
        return float(self.squared_error / spread) if 0 < spread < math.inf else math.inf

    @cached_property
    def fails_nonfinite(self) -> bool:
        return not self.is_plain and bool((self.failing & ~np.isfinite(self.candidate - self.reference)).any())

    @cached_property
    def excess(self) -> float:
        """The largest error in units of what is allowed."""
        return math.inf if self.fails_nonfinite else float((np.abs(self.error) / np.fmax(self.allowed, 1e-100)).max())

    @cached_property
    def bend(self) -> float:
        """The share of the variance that no straight line through the two sides accounts for."""
        return unexplained(*self.sides())

    @cached_property
    def is_curve(self) -> bool:
        """One side is a function of the other's value, and not a straight one."""
        if self.bend <= _STRAIGHT:
            return False
        x, y = (thinned(side, 512) for side in self.sides())
        return any(scatter(a, b) < 1e-3 * self.bend for a, b in ((x, y), (y, x)))

    def energy(self, axis: int) -> np.ndarray:
        """The squared error at each index of the axis."""
        return np.asarray(np.square(self.error).sum(other_axes(self.error.ndim, axis)))

    def grain(self, role: Role) -> np.ndarray:
        """At each usable value of this side, the step of the coarsest format that holds them."""
        values = self.flat(self.of(role))
        form = next((form for form in holding(values) if form.fraction_bits >= BF16.fraction_bits), FP32)
        return form.step(values)

    @cached_property
    def _finest(self) -> np.ndarray:
        """What is allowed; or less, where that is more than a step of bf16 or blurs the values into one."""
        atol, rtol, blur = self.tolerance.atol, self.tolerance.rtol, 0.02 * self.deviation
        if rtol <= 2.0**-8 and atol <= 1e-3 * self.typical and atol + rtol * self.typical <= blur:
            return self.allowed
        sizes = np.abs(self.flat(self.reference))
        if not sizes.size:
            return self.allowed
        return np.fmin(self.allowed, np.fmin(2.0**-8 * np.abs(self.reference) + 1e-3 * sizes.mean(), blur))

    @cached_property
    def _resolution(self) -> np.ndarray:
        """How closely the values that pass agree. Under a loose tolerance, that can be far closer than it asks."""
        if self._finest is self.allowed:
            return self.allowed
        return np.fmin(self.allowed, np.fmax(self._finest, 4 * np.abs(self.error[~self.failing]).max(initial=0)))

    @cached_property
    def novel(self) -> np.ndarray:
        return self.counted & novel(self.reference, self._resolution)

    @cached_property
    def faults(self) -> int:
        """How many values fail, apart from repeats."""
        is_novel = self.novel if self._finest is self.allowed else novel(self.reference, self._finest)
        return int(np.count_nonzero(self.failing & is_novel))

    def is_telling(self, price: float = 0.0, where: np.ndarray | bool = True, lossy: bool = False) -> bool:
        """A `lossy` step erases noise, so after one, agreeing more closely than is asked proves nothing more."""
        allowed = self.allowed if lossy else self._resolution
        is_novel = self.novel if allowed is self._resolution else novel(self.reference, allowed)
        return is_telling(self.reference, allowed, self.counted & where, is_novel, price)
