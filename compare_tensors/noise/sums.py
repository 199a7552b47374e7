"""How far a printed sum of a whole tensor may be from the other side's."""

import math
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.blocks import boxes
from compare_tensors.core.tensor import Tensor
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise.limits import LEAST_BIAS
from compare_tensors.noise.precision import FP32, Precision

SIGMAS = 4  # that a sum of independent errors stays within
UNSEEN = 16  # times as large as those that are shown, the hidden values may be: transformers have outlier channels
LAST_DIGIT = 1e-6  # of printf's %f


@dataclass(frozen=True)
class Sum:
    value: float
    count: int
    magnitude: float  # the sum of the absolute values
    norm: float
    slack: float  # what adding them one by one in float32 may have lost


def sum_of(tensor: Tensor) -> Sum:
    value = magnitude = squares = partial_squares = 0.0
    in_float32 = np.zeros(1, np.float32)
    for box in boxes(tensor.shape, tuple(range(tensor.ndim))):
        values = tensor.read(box).real.astype(np.float64).ravel()
        partial_sums = value + values.cumsum()
        value = float(partial_sums[-1])
        magnitude += float(np.abs(values).sum())
        squares += float(values @ values)
        partial_squares += float(partial_sums @ partial_sums)
        in_float32 = np.concatenate([in_float32, values.astype(np.float32)]).cumsum()[-1:]
    # Roundings are independent unless the values are alike or are lost beside the sum. Adding them that way shows it.
    slack = SIGMAS * FP32.roundoff * math.sqrt(partial_squares) + 2 * abs(float(in_float32[0]) - value)
    return Sum(value, tensor.size, magnitude, math.sqrt(squares), slack)


def estimated_sum(value: float, shown: np.ndarray, count: int) -> Sum:
    """Where no side has all the values."""
    sizes = np.abs(shown.astype(np.float64))
    typical = UNSEEN * float(np.sqrt(np.mean(sizes**2)))
    magnitude = max(abs(value), typical * count)
    return Sum(value, count, magnitude, typical * math.sqrt(count), FP32.roundoff * math.sqrt(count) * magnitude)


def allowed_by_default(total: Sum, precision: Precision) -> float:
    """The largest offset and the largest error without structure that would pass value by value."""
    return LEAST_BIAS * precision.unit * total.magnitude + SIGMAS * precision.network * total.norm + _slack(total)


def allowed_by(total: Sum, tolerance: Tolerance) -> float:
    return tolerance.atol * total.count + tolerance.rtol * total.magnitude + _slack(total)


def _slack(total: Sum) -> float:
    return total.slack + LAST_DIGIT
