"""A bound on the error of each value."""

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
