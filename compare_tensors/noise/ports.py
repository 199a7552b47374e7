"""What rounding can do between two tensors that a port shares with its reference."""

import math
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.grid import thinned
from compare_tensors.core.tensor import Origin
from compare_tensors.noise.distance import NO_MATCH, Miss, disturbed, epsilon, miss, rounding
from compare_tensors.noise.masks import MASKED
from compare_tensors.noise.propagation import APPROXIMATION, Arithmetic, is_whole

SINGLE_ROUNDINGS = 8  # epsilons that a few float32 kernels in a row come to; half-precision kernels round once
PEAK = 64  # the largest error over the typical one, where a row has an outlier
REACH = 16  # epsilons; two tensors that are further apart are not the same one
LEAST_REACH, MOST_REACH = 1e-3, 0.3
SAMPLED = 1024  # values
SHORTEST_ROW = 8  # values; the size of a shorter one is mostly chance
QUIETEST_ROW = 0.05  # of the median row
MOST_GAIN = 1.5  # epsilons: three constants, each rounded the same way
LEAST_FOR_GAIN = 256  # values
MASKED_SHARE = 0.02  # fewer very negative values than this are outliers, and no mask


@dataclass(frozen=True)
class Rounding:
    precision: str
    is_foreign: bool = False  # the other side has its own exp, erf and tanh

    @property
    def is_coarse(self) -> bool:
        return self.precision != "fp32"

    def step(self, grain: float = 0.0) -> float:
        return max(epsilon(self.precision), grain)

    def reach(self, grain: float = 0.0) -> float:
        return min(max(REACH * self.step(grain), LEAST_REACH), MOST_REACH)

    def floor(self, grain: float = 0.0) -> Miss:
        """Noise, whatever the steps were."""
        level = epsilon(self.precision) * (1 if self.is_coarse else SINGLE_ROUNDINGS) + grain
        level = max(level, APPROXIMATION.l2) if self.is_foreign else level
        return Miss(level, PEAK * level)

    def is_gain(self, values: np.ndarray, wanted: np.ndarray) -> bool:
        """Half precision leaves room for a gain of a few percent, but rounding has no direction."""
        if not self.is_coarse or wanted.size < LEAST_FOR_GAIN or wanted.dtype.kind != "f" or has_masks(wanted):
            return False
        scale = _row_sizes(wanted)
        ours, error = (values / scale).ravel(), ((wanted - values) / scale).ravel()
        along, size = float(error @ ours), float(ours @ ours)
        return abs(along) > MOST_GAIN * self.step() * size and along**2 > size * float(error @ error) / 2

    def shaken(self, values: np.ndarray, seed: int, grain: float = 0.0) -> np.ndarray:
        return values if is_whole(values) else disturbed(values, self.step(grain), 0.0, seed, masks=True)

    def bound(self, calm: np.ndarray, moved: np.ndarray | None, longest_sum: int, grain: float = 0.0) -> Miss:
        """Given what the steps made of `shaken` values."""
        arithmetic = Arithmetic("fp16" if self.is_coarse else "fp32", (), (), (), {}, longest_sum=longest_sum)
        probe = row_miss(None if moved is None else np.where(np.isfinite(moved), moved, calm), calm)
        probe = probe if math.isfinite(probe.l2) else arithmetic.least
        parts = zip(arithmetic.margin, probe, arithmetic.least, self.floor(grain), strict=True)
        return Miss(*(max(margin * max(shaken, least), floor) for margin, shaken, least, floor in parts))


def row_miss(values: np.ndarray | None, wanted: np.ndarray) -> Miss:
    """Each row counts alike: the first token of a language model may be a thousand times larger than the rest."""
    if values is None or values.shape != wanted.shape:
        return NO_MATCH
    if np.array_equal(values, wanted):
        return Miss(0.0, 0.0)
    masks, scale = has_masks(wanted), _row_sizes(wanted)
    return miss(_scaled(values, scale, masks), _scaled(wanted, scale, masks), masks)


def grain_of(values: np.ndarray, origin: Origin) -> float:
    """The relative L2 error of writing them as text."""
    if origin.decimals is None and origin.significant is None:
        return 0.0
    steps = np.broadcast_to(rounding(values, origin), values.shape)
    return float(np.linalg.norm(steps.ravel()) / (np.linalg.norm(np.nan_to_num(values).ravel()) or 1))


def is_within(found: Miss, bound: Miss) -> bool:
    return found.l2 <= bound.l2 and found.peak <= bound.peak


def has_masks(values: np.ndarray) -> bool:
    if values.dtype.kind != "f" or not values.size or not values.min() <= MASKED:
        return False
    return bool(MASKED_SHARE < (thinned(values.ravel(), SAMPLED) <= MASKED).mean() < 1 - MASKED_SHARE)


def _row_sizes(values: np.ndarray) -> np.ndarray | float:
    """Where rows are short, as those of a variance are, each value above the typical one is its own measure."""
    if values.dtype.kind != "f" or values.ndim < 2 or not values.size or has_masks(values):
        return 1.0
    if values.shape[-1] < SHORTEST_ROW:
        sizes, share = np.abs(values), 1.0
    else:
        sizes, share = np.sqrt(np.einsum("...i,...i", values, values))[..., None], QUIETEST_ROW
    least = share * float(np.median(thinned(sizes.ravel(), SAMPLED)))
    return np.maximum(sizes, least) if least > 0 and math.isfinite(sizes.max()) else 1.0


def _scaled(values: np.ndarray, scale: np.ndarray | float, masks: bool) -> np.ndarray:
    return values if masks or isinstance(scale, float) else values / scale
