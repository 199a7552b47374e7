"""A plain Resize written from the ONNX specification without the engine, and the faults that runtimes have shipped."""

import numpy as np

GRIDS = {
    "half_pixel": lambda i, n, m, s: (i + 0.5) / s - 0.5,
    "half_pixel_symmetric": lambda i, n, m, s: n / 2 * (1 - m / (s * n)) + (i + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda i, n, m, s: ((i + 0.5) / s - 0.5) * (m > 1),
    "align_corners": lambda i, n, m, s: i * (n - 1) / max(m - 1, 1),
    "asymmetric": lambda i, n, m, s: i / s,
}


def lerp(x, axis, coordinates):
    """Sample one axis linearly, repeating the edges."""
    return np.apply_along_axis(lambda line: np.interp(coordinates, np.arange(len(line)), line), axis, x)


def linear(x, lengths, grid="half_pixel", scales=None):
    """`lengths` and `scales` are by axis. `grid` is a mode's name, or a function like those in GRIDS."""
    for axis, m in lengths.items():
        n = x.shape[axis]
        x = lerp(x, axis, GRIDS.get(grid, grid)(np.arange(m), n, m, scales[axis] if scales else m / n))
    return x.astype("f4")


def inverted(i, n, m, s):
    """rten's pytorch_half_pixel."""
    return ((i + 0.5) * s - 0.5) * (m > 1)


def old_axon(i, n, m, s):
    return (i + 0.5) * (n / m - 0.5)
