"""A fixed grid of both tensors. What affects a whole tensor shows in it; the pass over all values finds the rest."""

from functools import cached_property

import numpy as np

from compare_tensors.core.dtypes import wide
from compare_tensors.core.gather import on_grid
from compare_tensors.core.grid import choose_grid
from compare_tensors.core.tensor import Pair
from compare_tensors.noise.masks import mask_level
from compare_tensors.noise.precision import FP32, Precision

SIZE = 8192
TRUE_ZERO = 8  # roundings of the largest value, in float32 or finer: what a sum may leave where it should leave 0
DISPUTED = 0.25  # an error of this share of a value means that the sides do not agree on it
FEW_DISPUTED = 0.1
FEWEST_POSITIVE = 5  # fewer values are all positive by chance too often
MOST_ZEROS = 3  # a coordinate or a class id may be 0


class PairSample:
    def __init__(self, pair: Pair) -> None:
        self.grid = choose_grid(pair.reference.shape, size=SIZE)
        self.is_complete = pair.reference.size <= SIZE
        self.reference = wide(on_grid(pair.reference, self.grid))
        self.candidate = wide(on_grid(pair.candidate, self.grid))
        self.error = self.candidate - self.reference
        self.counted = np.isfinite(self.error)
        if pair.mask is not None:
            self.counted &= on_grid(pair.mask, self.grid)
        values = self.reference[self.counted]
        self.mask_level = mask_level(values.real, self.is_complete)
        self.usable = self.counted  # finite, and no attention mask
        if self.mask_level > -np.inf:
            self.usable = self.counted & (self.reference.real > self.mask_level)
            values = self.reference[self.usable]
        sizes = np.abs(values)
        sizes.sort()
        self.sizes = sizes[sizes.searchsorted(0, "right") :]  # the usable magnitudes in order, without zeros

    def size_at(self, share: float) -> float:
        """The size that this share of the non-zero values stay under."""
        return float(self.sizes[int(share * (self.sizes.size - 1))]) if self.sizes.size else 0.0

    def true_zero(self, precision: Precision, largest: float) -> float:
        """The size up to which a value may be noise. Values that the sides agree on are not, however small."""
        share = TRUE_ZERO * min(precision.roundoff, FP32.roundoff)
        if not self.sizes.size or self.sizes[0] > share * largest:
            return share * largest
        sizes = np.abs(self.reference)
        small = self.usable & (sizes > 0) & (sizes <= share * largest)
        disputed = np.abs(self.error[small]) > DISPUTED * sizes[small]
        return share * (float(sizes[small].max()) if disputed.mean() < FEW_DISPUTED else largest)

    @cached_property
    def is_positive(self) -> bool:
        """Nothing has cancelled, and no ReLU has cut it, so even a small value has only a relative error."""
        values = self.reference.real[self.usable]
        zeros = values.size - self.sizes.size
        return (
            values.size >= FEWEST_POSITIVE
            and values.min() >= 0
            and zeros <= min(MOST_ZEROS, values.size // FEWEST_POSITIVE)
        )
