"""What counts as equal: the rule, and the default for each precision. docs/tolerances.md gives the reasons."""

from dataclasses import dataclass

import numpy as np

from compare_tensors.core.dtypes import difference, wide


@dataclass(frozen=True)
class Tolerance:
    """abs(candidate - reference) <= atol + rtol * abs(reference)"""

    atol: float
    rtol: float
    basis: str = "stated"  # how it was chosen

    def allows(self, reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
        """Value by value. NaN or the same infinity on both sides is equal."""
        r, c = wide(reference), wide(candidate)
        with np.errstate(all="ignore"):
            close = np.abs(difference(reference, candidate)) <= self.atol + self.rtol * np.abs(r)
            return np.where(np.isfinite(r) & np.isfinite(c), close, (r == c) | (np.isnan(r) & np.isnan(c)))


def under_a_half(atol: float, rtol: float, largest: float) -> tuple[float, float]:
    """Both narrowed so that, up to this size, the next whole number never passes."""
    return min(atol, 0.25), min(rtol, 0.25 / largest)


@dataclass(frozen=True)
class Precision:
    epsilon: float
    rtol: float
    atol: float  # times the typical size of a reference value
    noise: float  # what rounding leaves of a true zero, as a share of the largest value

    @property
    def fine_noise(self) -> float:
        """No more than fp32's: a coarser type's would swallow real values."""
        return min(self.noise, PRECISIONS["fp32"].noise)


PRECISIONS = {
    "fp64": Precision(2**-52, 1e-9, 1e-9, 256 * 2**-52),
    "fp32": Precision(2**-23, 1e-3, 1e-3, 32 * 2**-23),
    "tf32": Precision(2**-10, 1e-2, 0.1, 2**-10),
    "fp16": Precision(2**-10, 1e-2, 0.1, 2**-10),
    "bf16": Precision(2**-7, 2e-2, 0.2, 2**-8),
    "fp8": Precision(2**-3, 0.13, 0.13, 2**-8),
    "int8": Precision(2**-4, 0.1, 0.5, 2**-8),
}
