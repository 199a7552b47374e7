"""How near two tensors must be to count as the same one. These limits pair tensors; they never give a verdict."""

import numpy as np

from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.stats import passes
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise import UNRELATED, choose_tolerance
from compare_tensors.noise.distance import HALF_PRECISIONS, epsilon, miss, stored_precision
from compare_tensors.noise.precision import FP32, PRECISIONS
from compare_tensors.options import Options

# Relative errors.
SAME_IN_FP32 = 2e-5  # a long sum in another order, or text with six decimals
SAME_OUTPUT = FP32.rtol  # after the drift of a whole network
SAME_IN_ANY_PRECISION = PRECISIONS["int8"].kernel
RELATED = UNRELATED  # below it, a tensor may be a faulty version of the other
CLEARLY_NEARER = 10  # times; rounding does not favour one of two readings by as much

_SHARE_OF_TOLERANCE = 0.1
_DEFAULTS = Options()


def pairing_limit(precision: str, dtype: np.dtype | None = None) -> float:
    """The relative error within which a tensor, of all that the other side has, is taken for the same one."""
    if dtype is not None and kind_of(dtype) != "f":
        return 0.0
    return SAME_IN_FP32 if precision == "fp32" else min(4 * epsilon(precision), SAME_IN_ANY_PRECISION)


def resolution(precision: str) -> float:
    """The relative error below which the nearer of two tensors is no likelier, as storing them rounded as much."""
    return epsilon(precision) if precision in HALF_PRECISIONS else 0.0


def limit_of_dtype(dtype: np.dtype) -> float:
    return pairing_limit(stored_precision(dtype), dtype)


def is_within(ours: np.ndarray, theirs: np.ndarray, limit: float) -> bool:
    """In relative L2, with all masks equal."""
    return miss(ours, theirs, masks=True).l2 <= limit


def confirms_guess(ours: np.ndarray, theirs: np.ndarray, precision: str) -> bool:
    """Whether a pair that names or structure suggest needs no better one. Quantisation may take it far."""
    limit = PRECISIONS[precision].network if precision == "int8" else pairing_limit(precision)
    return is_within(ours, theirs, limit)


def same_values(reference: np.ndarray, candidate: np.ndarray) -> bool:
    """Every value, far more strictly than a verdict asks."""
    if reference.shape != candidate.shape:
        return False
    if reference.dtype == candidate.dtype and np.array_equal(reference, candidate):
        return True
    pair = Pair(ArrayTensor(reference), ArrayTensor(candidate))
    default = choose_tolerance(pair, _DEFAULTS)
    return passes(pair, Tolerance(_SHARE_OF_TOLERANCE * default.atol, _SHARE_OF_TOLERANCE * default.rtol))
