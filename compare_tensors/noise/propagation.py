"""What rounding can do to the result of a few operations, found by moving every value by a rounding error."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.tensor import Origin
from compare_tensors.noise.distance import HALF_PRECISIONS, Miss, disturbed, epsilon, miss, rounding

MARGIN = Miss(6.0, 16.0)  # times what one rounding error in every value does
# Half-precision kernels work in float32 inside, so their errors are little more than those of storing the values.
HALF_MARGIN = Miss(2.0, 16.0)
FP16_SUBNORMAL = FP32_BELOW_ONE = 2.0**-24
APPROXIMATION = Miss(1e-5, 3e-4)  # of a runtime's own exp, erf or tanh
ACROSS_FRAMEWORKS = 3e-5  # relative L2; a correct resize of long axes comes to 2e-5

Disturbance = Callable[[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Arithmetic:
    """All that rounding needs to know about the operations. Tensors go by name."""

    precision: str
    exact: Container[str]  # the very same on both sides
    saturating: Container[str]  # results such as tanh's, which are rounded as if they were near one
    masks: Container[str]
    origins: Mapping[str, Origin]
    longest_sum: int = 1
    longest_product: int = 1  # the sum inside a matrix product or a convolution
    longest_axis: int = 1  # along which coordinates are worked out

    @property
    def growth(self) -> float:
        """How many rounding errors pile up along the longest sum, or in the coordinates of the longest axis."""
        return self._growth(max(self.longest_sum, self.longest_product))

    def _growth(self, terms: int) -> float:
        return max(1.0, math.sqrt(terms) / 4, self.longest_axis / 2)

    @property
    def margin(self) -> Miss:
        return HALF_MARGIN if self.precision in HALF_PRECISIONS else MARGIN

    def bound(self, calm: np.ndarray, moved: np.ndarray | None, masks: bool, skip: np.ndarray | None) -> Miss:
        """The most that arithmetic can explain in a result, given what `shaking` by one epsilon made of it."""
        step = epsilon(self.precision)
        if moved is not None and moved.shape == calm.shape:
            moved = np.where(np.isfinite(moved), moved, calm)
        probe = miss(moved, calm, masks, skip)
        probe = probe if probe.l2 < math.inf else Miss(step, step)
        piled = self.growth * epsilon("fp32") / 2
        return Miss(
            self.margin.l2 * max(probe.l2, step / 2, piled), self.margin.peak * max(probe.peak, step, 4 * piled)
        )

    def one_rounding(self, bound: Miss) -> float:
        """The relative L2 of rounding every value once."""
        return bound.l2 / self.growth / self.margin.l2

    def with_narrow_sums(self, bound: Miss) -> float:
        """The most relative L2, even if the long sums are kept in half precision too."""
        # Hardware that multiplies matrices in bfloat16 or tf32 sums in float32.
        growth = self.growth if self.precision == "fp16" else self._growth(self.longest_sum)
        return max(bound.l2, 2 * growth * epsilon(self.precision))

    def shaking(self, step: float, salt: int = 0) -> Disturbance:
        """Moves whatever another runtime may have rounded differently; a negative step moves it the other way."""
        below_one = epsilon(self.precision) / 4 if self.precision in HALF_PRECISIONS else FP32_BELOW_ONE
        near_zero = FP16_SUBNORMAL if self.precision == "fp16" else 0.0
        seeds: dict[str, int] = {}

        def shake(name: str, values: np.ndarray) -> np.ndarray:
            if kind_of(values.dtype) != "f":
                return values
            text = rounding(values, self.origins[name]) if name in self.origins else 0.0
            if not np.any(text) and name not in self.saturating and (name in self.exact or is_whole(values)):
                return values
            floor = math.copysign(1, step) * (text + (below_one if name in self.saturating else near_zero))
            return disturbed(values, step, floor, seeds.setdefault(name, len(seeds)) + salt, name in self.masks)

        return shake


def approximation_bound(fault: Miss) -> Miss:
    """What an approximate kernel may leave, once the fault itself is a hundred times larger."""
    return Miss(min(APPROXIMATION.l2, fault.l2 / 100), APPROXIMATION.peak)


def framework_bound(fault: Miss) -> Miss:
    """What two frameworks' kernels may differ by where neither can be shaken, once the fault is thirty times larger."""
    return Miss(min(ACROSS_FRAMEWORKS, fault.l2 / 30), math.inf)


def is_whole(values: np.ndarray) -> bool:
    head = values.flat[:64]
    with np.errstate(all="ignore"):
        return bool((head == np.rint(head)).all() and (values == np.rint(values)).all())
