"""Names for the scales and offsets that turn up again and again."""

import itertools
import math
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from compare_tensors.causes.tensors.sample import COLOURS, ROLES
from compare_tensors.core.tensor import Shape
from compare_tensors.results.tensor_findings import Normalisation, Statistic

_SCALES = {
    255.0: "the range of a byte",
    127.5: "half the range of a byte",
    256.0: "the levels of a byte",
    32767.0: "the range of int16",
    32768.0: "the range of int16",
    65535.0: "the range of uint16",
    0.18215: "the latent scale of Stable Diffusion",
    180 / math.pi: "degrees for radians",
    math.log(2): "ln 2",
    math.log(10): "ln 10",
}
_PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255))
_HEAD_SIZES = (8, 16, 32, 40, 48, 64, 72, 80, 96, 128, 160, 256)
_MODEL_WIDTHS = (384, 512, 768, 1024, 2048, 4096)
_PARTS: tuple[Statistic, ...] = ("mean and std", "std", "mean")
# Mean and standard deviation of red, green and blue in [0, 1].
_STATISTICS = {
    "ImageNet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CLIP": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "CIFAR-10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "Caffe": ((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,) * 3),
}


@lru_cache(maxsize=32)
def _scales(shape: Shape) -> tuple[np.ndarray, list[str]]:
    """Each constant and its reciprocal, and their names."""
    named = list(_SCALES.items())
    named += [(math.sqrt(n), f"the square root of {n}, a common head size") for n in _HEAD_SIZES]
    named += [(math.sqrt(n), f"the square root of {n}, a common model width") for n in _MODEL_WIDTHS]
    for axis, n in reversed([(axis, n) for axis, n in enumerate(shape) if n > 4]):
        named += [
            (math.sqrt(n), f"the square root of {n}, the length of axis {axis}"),
            (n, f"the length of axis {axis}"),
            (math.sqrt(n / (n - 1)), f"the square root of {n}/{n - 1}, as between the two estimates of a deviation"),
        ]
    return np.array([(value, 1 / value) for value, _ in named]), [name for _, name in named]


def familiar_scale(scale: float, slack: float, shape: Shape) -> tuple[float, str] | None:
    """The constant, or its reciprocal, that lies within `slack` of the scale."""
    values, names = _scales(shape)
    near = np.abs(scale - values) <= np.minimum(np.minimum(2e-3 * values, np.abs(values - 1) / 20), slack)
    return (float(values[near][0]), names[near.argmax() // 2]) if near.any() else None


def is_range_of_pixels(scale: float, offset: float) -> bool:
    """Whether the line takes one of [0, 1], [-1, 1] and [0, 255] to another."""
    ranges = itertools.permutations(_PIXEL_RANGES, 2)
    return any(abs(scale * a + offset - c) + abs(scale * b + offset - d) < (d - c) / 100 for (a, b), (c, d) in ranges)


def preprocessing_near(scale: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The change of pixel range, or else the normalisation of three channels, within 2% of this line."""
    scales, offsets, _ = _normalisations()
    lines = [(np.array([a]), np.array([b])) for a, b in _range_changes()]
    if scale.size == COLOURS:
        lines += [*zip(scales, offsets, strict=True), *zip(1 / scales, -offsets / scales, strict=True)]

    def distance(line: tuple[np.ndarray, np.ndarray]) -> float:
        a, b = line
        return float((np.abs(scale / a - 1) + np.abs(offset - b) / (np.abs(b) + np.minimum(255 * a, 1))).max())

    nearest = min(lines, key=distance)
    return nearest if distance(nearest) < 0.02 else None


def _range_changes() -> list[tuple[float, float]]:
    ranges = itertools.permutations(_PIXEL_RANGES, 2)
    return [((d - c) / (b - a), c - a * (d - c) / (b - a)) for (a, b), (c, d) in ranges]


def simplest(value: float, slack: float) -> float:
    """The number with the fewest digits within `slack`."""
    if abs(value) <= slack:
        return 0.0
    return next((short for n in range(1, 16) if abs((short := float(f"{value:.{n}g}")) - value) <= slack), value)


def simplest_scale(scale: float, slack: float) -> float:
    """The same for a factor, which may have been written as a divisor."""
    if not scale:
        return scale
    factor, divisor = simplest(scale, slack), simplest(1 / scale, slack / scale / scale)
    return 1 / divisor if divisor and len(f"{divisor:.15g}") < len(f"{factor:.15g}") - 1 else factor


def familiar_normalisation(scale: np.ndarray, offset: np.ndarray) -> Normalisation | None:
    """For three channels with candidate = scale * reference + offset."""
    scales, offsets, known = _normalisations()
    if scale.size != COLOURS:
        return None
    for role, a, b in zip(ROLES, (scale, 1 / scale), (offset, -offset / scale), strict=True):
        near = (np.abs(a - scales) <= 1e-3 * scales) & (np.abs(b - offsets) <= 2e-3 * np.abs(offsets) + 1e-3)
        if (found := near.all(1)).any():
            return replace(known[found.argmax()], side=role)
    return None


@cache
def _normalisations() -> tuple[np.ndarray, np.ndarray, list[Normalisation]]:
    """The scales and the offsets of each."""
    lines = {}
    for (name, statistics), order, part, unit in itertools.product(_STATISTICS.items(), (1, -1), _PARTS, (1, 255)):
        mean, std = (np.array(values[::order]) for values in statistics)
        is_of_bytes = name == "Caffe"  # which only subtracts a mean, from values up to 255
        if part == "mean" or not is_of_bytes:
            std = np.ones(COLOURS) if part == "mean" and not is_of_bytes else std
            known = Normalisation(name, part, unit != 1 and not is_of_bytes, order < 0)
            lines[known, unit] = 1 / std / unit, 0 * mean if part == "std" else -mean / std
    for name, statistics in _STATISTICS.items():
        mean, std = map(np.array, statistics)
        known = Normalisation(name, "mean" if name == "Caffe" else "mean and std", False, True, is_on_both=True)
        lines[known, 1] = std / std[::-1], (mean - mean[::-1]) / std[::-1]
    scales, offsets = map(np.array, zip(*lines.values(), strict=True))
    return scales, offsets, [known for known, _ in lines]
