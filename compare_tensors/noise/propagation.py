"""What rounding does to one value, and to one sum: the parts from which a simulated run is made."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.tensor import Origin
from compare_tensors.noise.distance import HALF_PRECISIONS, Miss, disturbed, epsilon, rounding
from compare_tensors.noise.formats import FORMATS
from compare_tensors.noise.masks import HUGE

# Times the error of a simulated run. In float32 a runtime's own exp or tanh is off by several roundings.
MARGIN = Miss(6.0, 16.0)
HALF_MARGIN = Miss(1.7, 6.0)
SUM_ERROR = 0.3  # roundings for each square root of the terms, when a sum is kept in one running total
LONGEST_TOTAL = {"fp16": 1024, "bf16": 64}  # terms; a longer running total stops growing, so no kernel keeps one
WINOGRAD = Miss(3e-4, 1e-2)  # MNN's F(6, 3) leaves up to 1.2e-4 and 3.6e-3 on ResNet-18, mostly in corners of tiles
DITHER = (1.0, 1.0371, 0.8913, 1.2243, 0.7591)
FP16_SUBNORMAL = 2.0**-24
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
    longest_axis: int = 1  # along which coordinates are worked out

    @property
    def growth(self) -> float:
        """How many rounding errors pile up along the longest sum, or in the coordinates of the longest axis."""
        return max(1.0, math.sqrt(self.longest_sum) / 4, self.longest_axis / 2)

    @property
    def margin(self) -> Miss:
        return HALF_MARGIN if self.precision in HALF_PRECISIONS else MARGIN

    @property
    def least(self) -> Miss:
        """The error below which no simulated run is believed."""
        step, piled = epsilon(self.precision), self.growth * epsilon("fp64" if self.precision == "fp64" else "fp32")
        return Miss(max(step, piled) / 2, max(step, 2 * piled))

    @property
    def least_gain(self) -> float:
        """The gain that rounding a few constants may give. In float32, approximations give more than any rounding."""
        return 2 * epsilon(self.precision) if self.precision in HALF_PRECISIONS else math.inf

    def one_rounding(self, bound: Miss) -> float:
        """The relative L2 of rounding every value once."""
        return bound.l2 / (1 if self.precision in HALF_PRECISIONS else self.growth) / self.margin.l2

    def as_text(self, name: str, values: np.ndarray, seed: int) -> np.ndarray:
        """Moved as far as writing it with few digits may have."""
        step = rounding(values, self.origins[name]) if kind_of(values.dtype) == "f" else 0.0
        return disturbed(values, 0.0, step, seed, name in self.masks) if np.any(step) else values

    def shaking(self, step: float, salt: int = 0) -> Disturbance:
        """Moves whatever another runtime may have rounded differently; a negative step moves it the other way."""
        below_one = min(abs(step), epsilon(self.precision)) / 2
        near_zero = FP16_SUBNORMAL if abs(step) >= epsilon("fp16") and self.precision == "fp16" else 0.0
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


def narrowed(values: np.ndarray, precision: str, draw: int = 0, truncates: bool = False) -> np.ndarray:
    """Rounded to a half precision, but never to infinity. Each draw rounds to a lattice of its own, equally fine."""
    form = FORMATS[precision]
    with np.errstate(all="ignore"):
        if form.holds(np.ascontiguousarray(values.flat[:64])).all() and form.holds(np.atleast_1d(values)).all():
            return values
        dither = values.dtype.type(DITHER[draw % len(DITHER)])
        scaled = np.atleast_1d(values * dither)
        step = form.step(scaled)
        rounded = ((np.trunc if truncates else np.rint)(scaled / step) * step / dither).reshape(values.shape)
        return np.where(np.isfinite(rounded) & (values > -HUGE), rounded, values)


def sum_error(precision: str, terms: int, is_product: bool) -> float:
    """The relative error of a sum that is kept in this precision."""
    if terms <= 1 or precision == "tf32" or (is_product and precision == "bf16"):  # such hardware sums in float32
        return 0.0
    return SUM_ERROR * math.sqrt(min(terms, LONGEST_TOTAL.get(precision, terms))) * epsilon(precision) / 2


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
