"""A small grid of both tensors, on which causes are proposed, and how much evidence its values hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from compare_tensors.diagnose.views import gather
from compare_tensors.dtypes import wide
from compare_tensors.tensor import Pair, Shape
from compare_tensors.tolerance import Tolerance

Role = Literal["reference", "candidate"]
ROLES: tuple[Role, Role] = ("candidate", "reference")
Grid = tuple[np.ndarray, ...]  # the indices kept of each axis, ascending

SAMPLE_SIZE = 8192
MASK_LEVEL = -9e3  # attention masks are -1e4 and below; bfloat16 stores that as -9984
_MOST_BITS = 12.0  # that one value may count for


def opposite(role: Role) -> Role:
    return "candidate" if role == "reference" else "reference"


def real(values: np.ndarray) -> np.ndarray:
    return wide(values).real


def dot(x: np.ndarray, y: np.ndarray) -> np.float64:
    """Not through BLAS, which on a busy machine waits far longer for its threads than this takes."""
    return np.einsum("i,i", x, y)


def choose_grid(
    shape: Shape, through: Sequence[Shape] = (), size: int = SAMPLE_SIZE, complete: int | None = None
) -> Grid:
    """About `size` positions that include those in `through`, times the whole of the axis `complete`."""
    counts = list(shape)
    free = sorted((axis for axis in range(len(shape)) if axis != complete), key=shape.__getitem__)
    if math.prod(shape[axis] for axis in free) > size:
        room = float(size)
        if len(free) > 2 and size >= 1024:  # rows need enough values to be fitted one by one
            last = max(free)
            free.remove(last)
            counts[last] = min(shape[last], max(32, size // math.prod(shape[axis] for axis in free)))
            room /= counts[last]
        for done, axis in enumerate(free):
            counts[axis] = max(1, min(shape[axis], round(room ** (1 / (len(free) - done)))))
            room /= counts[axis]
    return tuple(
        np.union1d(_scattered(length, count), [point[axis] for point in through]) if through and count < length
        else _scattered(length, count)
        for axis, (length, count) in enumerate(zip(shape, counts, strict=True))
    )  # fmt: skip


@lru_cache(maxsize=64)
def _scattered(length: int, count: int) -> np.ndarray:
    """One index from each of `count` equal parts; a regular stride could fall in step with the data."""
    if count == length:
        return np.arange(length)
    edges = np.arange(count + 1) * length // count
    return edges[:-1] + (scrambled(count) * np.diff(edges)).astype(np.intp)


def scrambled(count: int, seed: int = 0) -> np.ndarray:
    """Fixed pseudo-random numbers in [0, 1), by SplitMix64; importing numpy.random would slow a short run."""
    state = (np.arange(1, count + 1, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class Sample:
    grid: Grid
    stored: dict[Role, np.ndarray]  # as the tensors hold them
    counted: np.ndarray  # what the user's mask leaves
    tolerance: Tolerance

    @classmethod
    def draw(cls, pair: Pair, grid: Grid, tolerance: Tolerance) -> "Sample":
        lengths, points = tuple(map(len, grid)), np.ix_(*grid)
        reference, candidate, mask = (
            np.ones(lengths, bool) if t is None else t.array() if lengths == t.shape else gather(t, points)
            for t in (pair.reference, pair.candidate, pair.mask)
        )
        # A JSON null stands for whatever non-finite value the other side has.
        if pair.candidate.origin.nulls:
            candidate = np.where(np.isnan(candidate) & np.isinf(reference), real(reference), candidate)
        if pair.reference.origin.nulls:
            reference = np.where(np.isnan(reference) & np.isinf(candidate), real(candidate), reference)
        return cls(grid, {"reference": reference, "candidate": candidate}, mask, tolerance)

    @property
    def shape(self) -> Shape:
        return self.counted.shape

    @cached_property
    def reference(self) -> np.ndarray:
        return real(self.stored["reference"])

    @cached_property
    def candidate(self) -> np.ndarray:
        return real(self.stored["candidate"])

    def of(self, role: Role) -> np.ndarray:
        return self.reference if role == "reference" else self.candidate

    @cached_property
    def failing(self) -> np.ndarray:
        return self.counted & ~self.tolerance.allows(self.stored["reference"], self.stored["candidate"])

    @cached_property
    def allowed(self) -> np.ndarray:
        return self.tolerance.atol + self.tolerance.rtol * np.abs(self.reference)

    @cached_property
    def blanked(self) -> np.ndarray:
        """Where both sides hold an attention mask, which would drown every other value in a sum."""
        low = (self.reference <= MASK_LEVEL) & (self.candidate <= MASK_LEVEL)
        if not low.any():
            return low
        rest = np.abs(self.reference[~low])
        return low & (rest.size > 0 and np.median(rest) < 1e3)

    @cached_property
    def usable(self) -> np.ndarray:
        """Where arithmetic on the two sides means something."""
        return self.counted & np.isfinite(self.reference) & np.isfinite(self.candidate) & ~self.blanked

    @cached_property
    def error(self) -> np.ndarray:
        return np.where(self.usable, self.candidate - self.reference, 0.0)

    @cached_property
    def misfit(self) -> float:
        """The squared error as a share of the reference's variance: 2 for unrelated values of one distribution."""
        values = self.reference[self.usable]
        variance = float(values.var()) if values.size else 0.0
        return float(np.square(self.error).sum()) / values.size / variance if 0 < variance < math.inf else math.inf

    @cached_property
    def excess(self) -> float:
        """The largest error in units of what is allowed."""
        if (self.failing & ~np.isfinite(self.candidate - self.reference)).any():
            return math.inf
        return float((np.abs(self.error) / np.fmax(self.allowed, 1e-100)).max())

    @cached_property
    def _finest(self) -> np.ndarray:
        """What is allowed, or a step of bf16 where the tolerance is looser than that."""
        sizes = np.abs(self.reference[self.usable])
        floor = 2.0**-8 * np.abs(self.reference) + 1e-3 * (sizes.mean() if sizes.size else math.inf)
        return np.fmin(self.allowed, floor)

    @cached_property
    def _resolution(self) -> np.ndarray:
        """How closely the values that pass agree. Under a loose tolerance, that can be far closer than it asks."""
        return np.fmin(self.allowed, np.fmax(self._finest, 4 * np.abs(self.error[~self.failing]).max(initial=0)))

    @cached_property
    def novel(self) -> np.ndarray:
        return self.counted & novel(self.reference, self._resolution)

    @cached_property
    def faults(self) -> int:
        """How many values fail, apart from repeats."""
        return int(np.count_nonzero(self.failing & novel(self.reference, self._finest)))

    @cached_property
    def bend(self) -> float:
        """The share of the variance that no straight line through the two sides accounts for."""
        return unexplained(self.reference[self.usable], self.candidate[self.usable]) if self.usable.any() else 1.0

    @cached_property
    def is_curve(self) -> bool:
        """One side is a function of the other's value, and not a straight one."""
        sides = self.reference[self.usable], self.candidate[self.usable]
        return any(_scatter(x, y) < 1e-3 * self.bend for x, y in (sides, sides[::-1])) and self.bend > 1e-6

    def information(self, where: np.ndarray | bool = True, lossy: bool = False) -> float:
        """A `lossy` step erases noise, so after one, agreeing more closely than is asked proves nothing more."""
        if lossy:
            return information(self.reference, self.allowed, self.counted & where, novel(self.reference, self.allowed))
        return information(self.reference, self._resolution, self.counted & where, self.novel)


def unexplained(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the variance of y that no line through x accounts for."""
    x, y = x - x.sum() / x.size, y - y.sum() / y.size
    share = 1 - np.square(dot(x, y)) / dot(x, x) / dot(y, y)
    return max(float(share), 1e-14) if math.isfinite(share) else 1.0


def _scatter(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the variance of y that no continuous function of x accounts for."""
    levels, first, which = np.unique(x, return_index=True, return_inverse=True)
    if levels.size < 32:
        return 1.0
    heights = y[first]
    between = heights[:-2] + (heights[2:] - heights[:-2]) * (levels[1:-1] - levels[:-2]) / (levels[2:] - levels[:-2])
    return float((np.square(y - heights[which]).mean() + np.square(heights[1:-1] - between).mean()) / y.var())


def novel(values: np.ndarray, allowed: np.ndarray | float) -> np.ndarray:
    """The values that no neighbour before them predicts: repeats and broadcasts are evidence only once."""
    values, allowed = _finite(values), np.broadcast_to(np.nan_to_num(allowed, posinf=0.0), values.shape)
    found = np.zeros(values.shape, bool)
    # A smooth signal changes only over a distance, so it is looked at a second time, thinned out.
    for steps in {(1,) * values.ndim, tuple(max(1, length // 16) for length in values.shape)}:
        thin = tuple(slice(None, None, step) for step in steps)
        fresh = np.ones(values[thin].shape, bool)
        for axis in range(values.ndim):
            later = (slice(None),) * axis + (slice(1, None),)
            fresh[later] &= np.abs(np.diff(values[thin], axis=axis)) > 2 * allowed[thin][later]
        found[thin] |= fresh
    return found


def information(values: np.ndarray, allowed: np.ndarray, where: np.ndarray, is_novel: np.ndarray) -> float:
    """How unlikely it is, in bits, that other data of this distribution would pass against these values."""
    ascending, chosen = np.sort(_finite(values[where])), where & is_novel
    if ascending.size < 2:
        return 0.0
    values, allowed = _finite(values[chosen]), np.nan_to_num(allowed[chosen], posinf=0.0)
    first = np.searchsorted(ascending, values - allowed, "left")
    stop = np.searchsorted(ascending, values + allowed, "right")
    bits = np.log2(ascending.size / (stop - first))
    # A value that stands alone is as rare as the gap beside it is wide, unless the data is too coarse to fill it.
    padded = np.concatenate([[-np.inf], ascending, [np.inf]])
    gap = np.minimum(values - padded[first], padded[stop + 1] - values)
    grain = next((g for g in (1.0, 0.5, 0.25, 0.1, 0.05) if np.allclose(np.rint(values / g), values / g, 1e-6, 0)), 0)
    alone = np.log2(ascending.size * gap / np.maximum(2 * allowed, max(grain, 1e-300)))
    return float(np.minimum(np.where(stop - first == 1, np.maximum(bits, alone), bits), _MOST_BITS).sum())


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=1e305, posinf=1e304, neginf=-1e304)


def all_whole(values: np.ndarray) -> bool:
    return bool((np.rint(values) == values).all())
