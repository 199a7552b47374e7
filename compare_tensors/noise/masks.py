"""Stand-ins for infinity, such as attention masks. Their size is not the data's, and would hide its errors."""

import math

import numpy as np

MASKED = -9000.0  # attention masks are -1e4 and below, with a score added; bf16 stores that as -9984
SHALLOWEST_MASK = 50.0  # Swin's is -100, and scaling the scores makes a mask of -1e4 shallower
GAP = 4  # the ratio by which masks stand apart from all other values
HUDDLE = 1.05  # the ratio within which the values under one mask lie
HUGE = 1e30
LEAST_ROUND = 1e4


def mask_level(values: np.ndarray, are_all: bool) -> float:
    """The value at and below which these finite values are masks; minus infinity if none are.

    Unless they `are_all` that the tensor holds, the values that the masks stand apart from may have been missed.
    """
    if not values.size or values.min() > -SHALLOWEST_MASK:
        return -math.inf
    depths = np.sort(-values[values < 0])
    others = np.maximum(np.append(0, depths[:-1]), values.max())  # the largest size among the values before each
    apart = (depths >= SHALLOWEST_MASK) & (depths > GAP * others)
    if depths.size == values.size:  # the first has nothing to stand apart from: GPT-2's logits are all near -100
        apart[0] = not are_all and depths[0] >= -MASKED and depths[-1] < HUDDLE * depths[0]
    return -float(depths[apart.argmax()]) / 2 if apart.any() else -math.inf


def is_sentinel(size: float) -> bool:
    """Huge, or a round power of ten."""
    return size >= HUGE or (size >= LEAST_ROUND and math.isclose(size, 10 ** round(math.log10(size)), rel_tol=1e-7))
