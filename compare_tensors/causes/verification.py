"""When a change that was tried on a node or on a torch call proves a cause."""

from collections.abc import Iterable

import numpy as np

from compare_tensors.causes import proof
from compare_tensors.core.grid import thinned
from compare_tensors.noise.distance import Miss, size

LEAST_GAIN = 3.0  # an error that falls by less was noise to begin with
MOST_LEFT = 0.5  # relative L2; where noise is wider than that, anything fits
SIGNIFICANT = 10.0  # standard errors
WIDE = ("fp32", "fp64")  # precisions
SAMPLED = 4099  # values that are asked whether they agree by chance


def is_verified(
    wanted: np.ndarray,
    before: Miss,
    after: Miss,
    noise: Iterable[Miss],
    *,
    fitted: int = 0,
    is_guess: bool = False,
    masks: bool = False,
    is_foretold: bool = False,
) -> bool:
    """What is left is clearly less than before, is noise, and is no chance even though numbers were `fitted`.

    A change that `is_guess`, one of many that nothing suggests, must not agree by chance either.
    `noise` holds bounds, of which one must be met; they are worked out only if the error has fallen.
    A change that `is_foretold` was not searched for, so over many values it shows even if it is smaller than noise.
    """
    is_less = after.l2 <= before.l2 / LEAST_GAIN
    if is_foretold and not is_less:
        is_less = wanted.size * (before.l2**2 - after.l2**2) >= (SIGNIFICANT * after.l2) ** 2
    if not is_less or not before.l2 or after.l2 > MOST_LEFT:
        return False
    if after.l2 and not any(after.l2 <= bound.l2 and after.peak <= bound.peak for bound in noise):
        return False
    if not fitted and not is_guess:
        return True
    some = thinned(wanted.ravel(), SAMPLED).astype(np.float64)
    allowed = np.full(some.shape, after.l2 * size(wanted, masks))
    with np.errstate(all="ignore"):
        return proof.is_telling(some, allowed, price=fitted * proof.BITS_PER_NUMBER)
