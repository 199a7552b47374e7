"""The narrow floating-point formats, as arithmetic: their values need no dtype to be recognised."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FloatFormat:
    name: str
    fraction_bits: int
    least_exponent: int
    largest: float
    dtype: str  # as numpy or ml_dtypes spells it; empty if neither has it
    precision: str  # the value of --precision that allows for it

    def step(self, values: np.ndarray) -> np.ndarray:
        """The distance between neighbouring values there, for float32 or float64 input."""
        exponent_bits = 0xFF << 23 if values.itemsize == 4 else 0x7FF << 52
        binade = (values.view(f"u{values.itemsize}") & exponent_bits).view(values.dtype)
        return np.maximum(binade, 2.0**self.least_exponent) * 2.0**-self.fraction_bits

    def nearest(self, values: np.ndarray) -> np.ndarray:
        step = self.step(values)
        return np.where(np.isfinite(values), np.rint(values / step) * step, values)

    def holds(self, values: np.ndarray) -> np.ndarray:
        steps = values / self.step(values)
        return ((np.rint(steps) == steps) & (np.abs(values) <= self.largest)) | ~np.isfinite(values)


FP8_E5M2 = FloatFormat("fp8 (e5m2)", 2, -14, 57344.0, "ml_dtypes.float8_e5m2", "fp8")
FP8_E4M3 = FloatFormat("fp8 (e4m3)", 3, -6, 448.0, "ml_dtypes.float8_e4m3fn", "fp8")
BF16 = FloatFormat("bf16", 7, -126, (2 - 2**-7) * 2.0**127, "ml_dtypes.bfloat16", "bf16")
FP16 = FloatFormat("fp16", 10, -14, 65504.0, "np.float16", "fp16")
FP32 = FloatFormat("fp32", 23, -126, (2 - 2**-23) * 2.0**127, "np.float32", "fp32")
# The coarsest first: its values are values of the finer ones too.
_ALL = (
    FP8_E5M2,
    FloatFormat("fp8 (e5m2fnuz)", 2, -15, 57344.0, "ml_dtypes.float8_e5m2fnuz", "fp8"),
    FP8_E4M3,
    FloatFormat("fp8 (e4m3fnuz)", 3, -7, 240.0, "ml_dtypes.float8_e4m3fnuz", "fp8"),
    BF16,
    FP16,
    FloatFormat("tf32", 10, -126, (2 - 2**-10) * 2.0**127, "", "tf32"),
    FP32,
)
FORMATS = {form.name: form for form in _ALL}


def holding(values: np.ndarray) -> Iterator[FloatFormat]:
    """The formats in which all of these float64 values are exact, the coarsest first."""
    bits = int(np.bitwise_or.reduce(values[np.isfinite(values)].view(np.uint64), None)) | 1 << 52
    used = 53 - (bits & -bits).bit_length()  # of the fraction's bits
    return (form for form in _ALL if form.fraction_bits >= used and form.holds(values).all())
