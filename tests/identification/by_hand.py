"""Resizes written out from the formulas, sharing no code with the engine."""

import numpy as np

GRIDS = {
    "half_pixel": lambda i, n, m: (i + 0.5) * n / m - 0.5,
    "asymmetric": lambda i, n, m: i * n / m,
    "align_corners": lambda i, n, m: i * (n - 1) / max(m - 1, 1),
}


def inverted(i, n, m):
    return (i + 0.5) * m / n - 0.5


def old_axon(i, n, m):
    return (i + 0.5) * (n / m - 0.5)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def _weight(kernel, d, a):
    if kernel == "linear":
        return np.maximum(1 - d, 0)
    inner, outer = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a
    return np.where(d <= 1, inner, np.where(d < 2, outer, 0))


def matrix(source, n, kernel, width=1.0, a=-0.75, pad="edge"):
    if callable(kernel):
        return np.eye(n)[kernel(source).astype(int).clip(0, n - 1)]
    margin = int(np.abs(source).max() + 2 * width) + 2
    weights = _weight(kernel, np.abs(np.arange(-margin, n + margin) - source[:, None]) / width, a)
    return weights / weights.sum(axis=1, keepdims=True) @ np.pad(np.eye(n), ((margin, margin), (0, 0)), pad)


def resized(x, lengths, grid="half_pixel", kernel="linear", antialias=False, **options):
    """`lengths` is {axis: m}. `kernel` is "linear", "cubic", or the function that rounds to the nearest pixel."""
    y = x.astype(np.float64)
    for axis, m in lengths.items():
        n = x.shape[axis]
        source = GRIDS.get(grid, grid)(np.arange(m), n, m)
        weights = matrix(source, n, kernel, max(n / m, 1) if antialias else 1, **options)
        y = np.moveaxis(np.tensordot(weights, y, (1, axis)), 0, axis)
    return y.astype(np.float32)


def half_down(source):
    return np.ceil(source - 0.5)
