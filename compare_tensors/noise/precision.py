"""What each precision's arithmetic can do to a result, and which precision a pair was computed in."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from compare_tensors.core.dtypes import float_limits, is_integral
from compare_tensors.core.tensor import Pair, Tensor


@dataclass(frozen=True)
class Precision:
    name: str
    roundoff: float  # the largest relative error of one rounding
    unit: float  # in which structure is measured
    kernel: float  # the relative L2 error that one correct kernel stays under
    network: float  # and a correct deep network
    rtol: float  # values beyond `atol * typical size + rtol * abs(reference)` are counted in a report
    atol: float
    lattice: float = 0.0  # a step that is shared by the whole tensor, as a share of its largest value

    @property
    def epsilon(self) -> float:
        return 2 * self.roundoff


def _half(name: str, roundoff: float, rtol: float, atol: float) -> Precision:
    return Precision(name, roundoff, roundoff, 3 * roundoff, 32 * roundoff, rtol, atol)


# Half-precision kernels add in float32 and round once. float32 and float64 have no wider type to add in, and their
# functions are approximated, so the unit of their noise is many roundings.
PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("fp64", 2**-53, 2**-33, 1e-9, 1e-9, 1e-9, 1e-9),
        Precision("fp32", 2**-24, 2**-16, 1e-4, 1e-4, 1e-3, 1e-3),
        _half("fp16", 2**-11, 1e-2, 0.1),
        replace(_half("tf32", 2**-11, 1e-2, 0.1), unit=2**-10),  # Triton truncates both operands, which is a gain
        _half("bf16", 2**-8, 2e-2, 0.2),
        Precision("int8", 2**-5, 2**-6, 0.05, 0.25, 0.1, 0.5, lattice=2**-8),
        Precision("fp8", 2**-4, 2**-4, 0.1, 0.25, 0.13, 0.13, lattice=2**-8),
    )
}
FP32 = PRECISIONS["fp32"]
_BY_EPSILON = {2**-52: "fp64", 2**-23: "fp32", 2**-10: "fp16", 2**-7: "bf16"}


@cache
def precision_of_dtype(dtype: np.dtype) -> Precision:
    if is_integral(dtype):
        return FP32
    epsilon = max(float_limits(dtype).epsilon, 2**-52)
    if epsilon in _BY_EPSILON:
        return PRECISIONS[_BY_EPSILON[epsilon]]
    return replace(PRECISIONS["fp8"], roundoff=epsilon / 2, unit=epsilon / 2, lattice=0.0)


def stored_precision(tensor: Tensor, sampled: np.ndarray) -> Precision:
    """Text and widened copies come from float32 runs; whole numbers say nothing either way."""
    precision = precision_of_dtype(tensor.dtype)
    if precision.name != "fp64":
        return precision
    narrow = sampled.astype(np.complex64 if sampled.dtype.kind == "c" else np.float32)
    is_widened = np.array_equal(narrow, sampled, equal_nan=True) and not all_whole(sampled)
    return FP32 if is_widened or not tensor.origin.typed else precision


def with_digits(precision: Precision, pair: Pair) -> Precision:
    """Text that was written with fewer digits than the precision has is as coarse as those."""
    roundoff = digits_roundoff(pair)
    if roundoff <= precision.unit:
        return precision
    return replace(
        precision,
        roundoff=roundoff,
        unit=roundoff,
        kernel=precision.kernel + roundoff,
        network=precision.network + roundoff,
        rtol=precision.rtol + roundoff,
    )


def digits_roundoff(pair: Pair) -> float:
    digits = (side.origin.significant for side in (pair.reference, pair.candidate))
    return math.fsum(5 * 10.0**-count for count in digits if count is not None)


def grain(pair: Pair, largest: float) -> float:
    """How far storing may have moved a value near zero: by the last decimal of text, or by a subnormal's step.

    A tensor that is subnormal throughout has underflowed, and gets no allowance for it.
    """
    total = 0.0
    for side in (pair.reference, pair.candidate):
        if side.origin.decimals is not None:
            total += 0.5 * 10.0**-side.origin.decimals
        if not is_integral(side.dtype):
            limits = float_limits(side.dtype)
            step = limits.smallest
            if step < 2.0**-100:  # most hardware flushes these subnormals to zero
                step /= limits.epsilon
            total += step if step < max(limits.epsilon, 0.01) * largest else 0.0
    return total


def fits(values: np.ndarray, precision: Precision) -> bool:
    """Whether no value has more significant bits than the precision keeps."""
    return all_whole(np.frexp(values.real)[0] / precision.roundoff)


@np.errstate(invalid="ignore")
def all_whole(values: np.ndarray) -> bool:
    return not (np.abs(values - np.rint(values)) > 0).any()
