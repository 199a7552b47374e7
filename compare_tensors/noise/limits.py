"""How much of each form of error rounding can make: in one kernel, and in a deep network.

A limit is some units of the precision, plus some times the scatter of the error around the structure.
docs/tolerances.md gives the runs on which they were measured.
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from compare_tensors.noise.precision import Precision
from compare_tensors.results.noise import Form, Structure

LEAST_BIAS = 1.3  # units; just over what one rounding can do to a value
LEAST_SPREAD = 64  # roundings of float32 or float64; values that differ by less may be one value, with its noise
MOST = 0.5  # no precision explains losing more than this share
MOST_HUDDLING = 4  # by which a bias may grow where all values share one draw of noise

# form: (units, scatters)
NETWORK = {
    Form.WHOLE_NUMBERS: (0, 0),
    Form.GAIN: (LEAST_BIAS, 1.1),
    Form.OFFSET: (LEAST_BIAS, 1.1),
    Form.GAINS: (3, 3),
    Form.OFFSETS: (2, 3),
    Form.PRODUCT: (3, 6),
    Form.CURVE: (3, 3),
    Form.SLICE: (6, 9),
    Form.VALUE: (5, 28),
    Form.SMALL_SLICE: (24, 24),
    Form.SMALL_VALUE: (24, 28),
    Form.SMALL_GAIN: (64, 3),
    Form.BULK: (64, 0),
}
KERNEL = NETWORK | {
    Form.GAIN: (1, 0.3),
    Form.OFFSET: (LEAST_BIAS, 0.5),
    Form.OFFSETS: (1, 1.5),
    Form.PRODUCT: (0.5, 1.5),
    Form.CURVE: (2, 1.5),
    Form.SLICE: (4, 6),
    Form.VALUE: (4, 10),
    Form.SMALL_SLICE: (8, 6),
    Form.SMALL_VALUE: (10, 8),
    Form.SMALL_GAIN: (16, 2),
    Form.BULK: (6, 0),
}

Scatter = TypeVar("Scatter", float, np.ndarray)


@dataclass(frozen=True)
class NoiseLimits:
    precision: Precision
    table: dict[Form, tuple[float, float]]
    size: float  # relative L2
    allows_huddling: bool = False

    @classmethod
    def of_kernel(cls, precision: Precision) -> "NoiseLimits":
        return cls(precision, KERNEL, precision.kernel)

    @classmethod
    def of_network(cls, precision: Precision) -> "NoiseLimits":
        return cls(precision, NETWORK, precision.network, allows_huddling=precision.kernel < precision.network)

    def allowed(self, form: Form, scatter: Scatter, huddling: float = 1.0) -> Scatter:
        units, scatters = self.table[form]
        if self.allows_huddling:
            units *= min(huddling, MOST_HUDDLING)
        return min(units * self.precision.unit, MOST) + scatters * scatter

    def of(self, structure: Structure) -> float:
        if structure.form is Form.SIZE:
            return self.size
        if structure.form is Form.SPREAD:
            return max(least_spread(self.precision), MOST * structure.scatter)
        return self.allowed(structure.form, structure.scatter, structure.huddling)

    def excess(self, structure: Structure) -> float:
        """How many times the structure is its limit."""
        limit = self.of(structure)
        return abs(structure.amount) / limit if limit else np.inf


def least_spread(precision: Precision) -> float:
    return min(LEAST_BIAS * precision.unit, LEAST_SPREAD * max(precision.roundoff, precision.unit / 256))
