"""How the error is spread, in absolute terms and in units in the last place."""

import numpy as np

from compare_tensors.core.dtypes import difference, float_limits, is_integral, wide
from compare_tensors.core.gather import sampled
from compare_tensors.core.tensor import Pair

EXACT_UP_TO = 1 << 16  # values
PERCENTS = (50, 90, 99, 99.9)


def percentiles(pair: Pair) -> dict[str, dict[str, float]]:
    """Nearest-rank percentiles, of a sample when the tensor is large. ULPs are those of the coarser dtype."""
    size = EXACT_UP_TO if pair.reference.size <= EXACT_UP_TO else EXACT_UP_TO // 2
    r, c, *mask = (sampled(side, size) for side in (pair.reference, pair.candidate, pair.mask) if side is not None)
    with np.errstate(all="ignore"):
        errors = {"abs": np.abs(difference(r, c))}
        floats = [float_limits(dtype) for dtype in (r.dtype, c.dtype) if not is_integral(dtype)]
        if floats:
            limits = max(floats, key=lambda limits: limits.epsilon)
            binade = (np.abs(wide(r)).view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
            errors["ulp"] = errors["abs"] / np.maximum(binade * limits.epsilon, limits.smallest)
    counted = np.isfinite(errors["abs"]) & (mask[0] if mask else True)
    count = np.count_nonzero(counted)
    if not count:
        return {}
    ranks = np.ceil(np.array(PERCENTS) * count / 100).astype(int) - 1
    return {
        unit: dict(zip(map(str, PERCENTS), np.sort(values[counted])[ranks].tolist(), strict=True))
        for unit, values in errors.items()
    }
