"""The one rule for "verified", whatever proposed the cause.

Once a cause is accounted for, what is left must be noise, which `noise/` decides; and that agreement must be too
unlikely by chance, after paying for what was chosen or fitted. Agreement on repeated or crowded values is cheap.
"""

import numpy as np

# Agreement must be at least this unlikely by chance, on top of what the fitted parameters could buy.
LEAST_BITS = 20.0
BITS_PER_NUMBER = 10.0  # the price of one fitted number: three digits. Choosing one of n things costs log2(n).
_MOST_BITS = 12.0  # that one value may count for
_GRAINS = np.array([1.0, 0.5, 0.25, 0.1, 0.05])  # of numbers that people write


def novel(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The values that no neighbour before them predicts: repeats and broadcasts are evidence only once."""
    values, reach = _finite(values, 2 * allowed)
    found = np.zeros(values.shape, bool)
    # A smooth signal changes only over a distance, so it is looked at a second time, thinned out.
    for steps in {(1,) * values.ndim, tuple(max(1, length // 16) for length in values.shape)}:
        thin = tuple(slice(None, None, step) for step in steps)
        kept, near = values[thin], reach[thin]
        fresh = np.ones(kept.shape, bool)
        for axis in (axis for axis, length in enumerate(kept.shape) if length > 1):
            earlier, later = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
            fresh[later] &= np.abs(kept[later] - kept[earlier]) > near[later]
        found[thin] |= fresh
    return found


def is_telling(
    values: np.ndarray,
    allowed: np.ndarray,
    where: np.ndarray | bool = True,
    is_novel: np.ndarray | None = None,
    price: float = 0,
) -> bool:
    """Whether agreement to within `allowed` is too unlikely by chance, even after a search or fit worth `price` bits.

    Only the values `where` it agrees count. `is_novel` is `novel(values, allowed)`, if the caller has that already.
    """
    where, is_novel = np.broadcast_to(where, values.shape), novel(values, allowed) if is_novel is None else is_novel
    values, allowed = _finite(values, allowed)
    ascending, chosen, needed = np.sort(values[where]), np.flatnonzero(where & is_novel), LEAST_BITS + price
    if ascending.size < 2 or chosen.size * _MOST_BITS < needed:
        return False
    few = chosen[: int(needed)]  # which nearly always suffice
    if _bits(ascending, values.take(few), allowed.take(few), np.inf) >= needed:
        return True
    values, allowed = values.take(chosen), allowed.take(chosen)
    counts = values / _GRAINS[:, None]
    grain = _GRAINS[(np.abs(np.rint(counts) - counts) <= 1e-6 * np.abs(counts)).all(1)].max(initial=1e-300)
    return _bits(ascending, values, allowed, grain) >= needed


def _bits(ascending: np.ndarray, values: np.ndarray, allowed: np.ndarray, grain: float) -> float:
    first, stop = ascending.searchsorted(values - allowed, "left"), ascending.searchsorted(values + allowed, "right")
    bits = np.log2(ascending.size / (stop - first))
    if grain < np.inf:
        # A value that stands alone is as rare as the gap beside it is wide, unless the data is too coarse to fill it.
        padded = np.concatenate([[-np.inf], ascending, [np.inf]])
        gap = np.minimum(values - padded[first], padded[stop + 1] - values)
        alone = np.log2(ascending.size * gap / np.maximum(2 * allowed, grain))
        bits = np.where(stop - first == 1, np.maximum(bits, alone), bits)
    return float(np.minimum(bits, _MOST_BITS).sum())


def _finite(values: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NaN and each infinity become a value of their own, which only that value is near."""
    if np.isfinite(values.sum() + allowed.sum()):
        return values, allowed
    return np.nan_to_num(values, nan=1e305, posinf=1e304, neginf=-1e304), np.nan_to_num(allowed, posinf=0.0)
