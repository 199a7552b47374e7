"""Interpolation kernels: a weight as a function of the distance from the sample, and how far it reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np


@dataclass(frozen=True)
class Kernel:
    radius: float
    weight: Callable[[np.ndarray], np.ndarray]
    """Takes distances in [0, radius)."""


def _sinc(x: np.ndarray) -> np.ndarray:
    # sin(pi k) is not quite 0 in floating point, and a weight of 1e-17 would still spread an infinity.
    return np.where((x == np.rint(x)) & (x != 0), 0.0, np.sinc(x))


def _keys(a: float, x: np.ndarray) -> np.ndarray:
    """Keys, "Cubic convolution interpolation for digital image processing" (1981)."""
    return np.where(x < 1, (x - 1) * (((a + 2) * x - 1) * x - 1), a * (x - 1) * (x - 2) ** 2)


def _mitchell(x: np.ndarray) -> np.ndarray:
    """Mitchell and Netravali, "Reconstruction filters in computer graphics" (1988), with B = C = 1/3."""
    return np.where(x < 1, (21 * x - 36) * x * x + 16, ((36 - 7 * x) * x - 60) * x + 32) / 18


def _hamming(x: np.ndarray) -> np.ndarray:
    # Pillow holds the two constants in float32, which shows in its 22-bit weights.
    return _sinc(x) * (float(np.float32(0.54)) + float(np.float32(0.46)) * np.cos(np.pi * x))


def _magic_2013(x: np.ndarray) -> np.ndarray:
    """Costella's Magic Kernel Sharp, as is the next."""
    return np.select([x < 0.5, x < 1.5], [17 / 16 - 7 / 4 * x * x, (1 - x) * (7 / 4 - x)], -((x - 2.5) ** 2) / 8)


def _magic_2021(x: np.ndarray) -> np.ndarray:
    pieces = [577 / 4 - 239 * x * x, (x - 1) * (140 * x - 239), (2 - x) * (24 * x - 65), (x - 3) * (4 * x - 15)]
    return np.select([x < 0.5, x < 1.5, x < 2.5, x < 3.5], pieces, -((2 * x - 9) ** 2) / 8) / 144


def _lanczos(lobes: int) -> Kernel:
    return Kernel(lobes, lambda x: _sinc(x) * _sinc(x / lobes))


def cubic(a: float) -> Kernel:
    return Kernel(2, partial(_keys, a))


KERNELS = {
    "linear": Kernel(1, lambda x: 1 - x),
    "cubic": cubic(-0.75),
    "mitchell": Kernel(2, _mitchell),
    "gaussian": Kernel(1.5, lambda x: np.exp(-2 * x * x)),
    "hamming": Kernel(1, _hamming),
    "lanczos3": _lanczos(3),
    "lanczos4": _lanczos(4),
    "lanczos5": _lanczos(5),
    "mks2013": Kernel(2.5, _magic_2013),
    "mks2021": Kernel(4.5, _magic_2021),
}
BY_CELLS = ("adaptive", "area", "area_blend")
"""Kernels that average a cell of the input. They sample no coordinate, and are no function of distance."""


def find_kernel(name: str, cubic_a: float) -> Kernel:
    return cubic(cubic_a) if name == "cubic" else KERNELS[name]
