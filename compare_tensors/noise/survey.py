"""What one side holds, as far as choosing a tolerance needs to know."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from compare_tensors.core.blocks import boxes, map_boxes, sample
from compare_tensors.core.dtypes import float_limits, is_integral, wide
from compare_tensors.core.stats.arithmetic import Scratch, widened, working_dtype, zeroed
from compare_tensors.core.tensor import Box, Tensor

MASKED = -9000.0  # attention masks are -1e4 and below, with a score added
SHALLOWEST_MASK = -50.0  # Swin's is -100, and scaling the scores makes a mask of -1e4 shallower
ENOUGH = 32  # values to take a quartile from
GAP = 30  # a ratio between neighbouring sizes that parts two kinds of value
STORED_PRECISIONS = {2**-52: "fp64", 2**-23: "fp32", 2**-10: "fp16", 2**-7: "bf16"}

Answer = TypeVar("Answer")


class Survey:
    """A sample answers where it can; the rest takes a pass, and only when asked."""

    def __init__(self, tensor: Tensor, mask: Tensor | None) -> None:
        self.tensor, self.mask = tensor, mask
        values, *counted = sample(tensor, *([] if mask is None else [mask]))
        self.complete = values.size == tensor.size
        self.counted = counted[0] if counted else None  # which of the sampled places
        self.values = values[counted[0]] if counted else values
        if self.values.dtype != np.float32:
            self.values = wide(self.values)
        self.mask_level = MASKED

    def _each_box(self, ask: Callable[[np.ndarray], Answer]) -> list[Answer]:
        """`ask` sees the box flat, with zeros for what is not finite or does not count."""

        def answer(box: Box) -> Answer:
            values = self.tensor.read(box)
            if self.mask is not None:
                values = np.where(self.mask.read(box), values, np.zeros((), values.dtype))
            with Scratch.borrowed() as scratch, np.errstate(all="ignore"):
                flat = widened(values.ravel("K"), working_dtype(values.dtype), scratch, "wide r")
                finite = np.isfinite(flat)
                return ask(flat if finite.all() else zeroed(flat, finite, scratch.get("wide c", flat.size, flat.dtype)))

        return list(map_boxes(answer, boxes(self.tensor.shape, self.tensor.order)))

    @cached_property
    def sampled_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample's magnitudes, and which of them are usable: finite, not zero and not a mask."""
        sizes, usable = self._sizes_of(self.values)
        if np.count_nonzero(deep := usable & (self.values.real < SHALLOWEST_MASK)) > 0.5 * np.count_nonzero(usable):
            huddle = self.values.real[deep]
            if huddle.min() > 1.25 * huddle.max() and _quartile(np.sort(sizes[usable])) > -SHALLOWEST_MASK:
                self.mask_level = huddle.max() / 2  # most of the tensor huddles around one negative number
                return self._sizes_of(self.values)
        return sizes, usable

    def _sizes_of(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.abs(values)
        return sizes, (sizes > 0) & (sizes < np.inf) & (values.real > self.mask_level)

    @cached_property
    def sizes(self) -> np.ndarray:
        """A sorted sample of the usable magnitudes."""

        def some(values: np.ndarray) -> np.ndarray:
            sizes, usable = self._sizes_of(values)
            return (found := sizes[usable])[:: found.size // 256 + 1].copy()

        sizes, usable = self.sampled_sizes
        sizes = sizes[usable]
        if sizes.size < ENOUGH and not self.complete:
            sizes = np.concatenate(self._each_box(some))
        sizes.sort()
        return sizes

    @cached_property
    def typical(self) -> float:
        return _quartile(self.sizes)

    @property
    def ordinary_large(self) -> float:
        """The upper decile of the sizes that run on unbroken from the typical one, so never an outlier."""
        sizes = self.sizes[self.sizes.size // 4 :]
        gaps = np.flatnonzero(sizes[1:] > GAP * sizes[:-1])
        unbroken = self.sizes[: self.sizes.size // 4 + gaps[0] + 1] if gaps.size else self.sizes
        return float(unbroken[unbroken.size * 9 // 10])

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        def of(values: np.ndarray) -> tuple[float, float]:
            values = np.abs(values) if values.dtype.kind == "c" else values
            low, high = float(values.min()), float(values.max())
            unmasked = low if low > MASKED else float((values * (values > MASKED)).min())
            return max(high, -unmasked), max(high, -low)

        largest, widest = map(max, zip((0.0, 0.0), *self._each_box(of), strict=True))
        return largest, widest

    @property
    def largest(self) -> float:
        """In size, masks left out."""
        return self._extremes[0]

    @property
    def widest(self) -> float:
        """In size, masks included."""
        return self._extremes[1]

    def smallest_above(self, level: float) -> float:
        return min(self._each_box(lambda values: float((sizes := np.abs(values))[sizes > level].min(initial=np.inf))))

    @cached_property
    def whole(self) -> bool:
        if is_integral(self.tensor.dtype):
            return True
        if any(value % 1 > 0 for value in self.values[:4].real.tolist()):  # settles most tensors at little cost
            return False
        return _all_whole(self.values) and (self.complete or all(self._each_box(_all_whole)))

    @property
    def counts_things(self) -> bool:
        """Whole numbers, of which all or a good many are small enough that their dtype could have shown a fraction."""
        if not self.whole or is_integral(self.tensor.dtype):
            return self.whole
        epsilon = float_limits(self.tensor.dtype).epsilon
        return 0 < self.typical * epsilon < 1 / 8 or self.widest * epsilon < 1

    @property
    def precision(self) -> str:
        dtype = self.tensor.dtype
        if is_integral(dtype):
            return "fp32"
        name = STORED_PRECISIONS.get(max(float_limits(dtype).epsilon, 2**-52), "fp8")
        if name == "fp64":
            # Text and widened copies come from float32 runs; round numbers say nothing either way.
            narrow = self.values.astype(np.complex64 if self.values.dtype.kind == "c" else np.float32)
            if not self.tensor.origin.typed or (np.array_equal(narrow, self.values, True) and not self.whole):
                return "fp32"
        return name


def _quartile(ascending: np.ndarray) -> float:
    return float(ascending[ascending.size // 4]) if ascending.size else 0.0


def _all_whole(values: np.ndarray) -> bool:
    return not (np.abs(values - np.rint(values)) > 0).any()
