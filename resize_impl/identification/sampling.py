"""A resize evaluated at a few output positions, in plain numpy: searching compiles nothing and reads little."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..convention import Convention
from ..coordinates import nearest_pixels
from ..kernels import KERNELS, cubic

Window = tuple[np.ndarray, np.ndarray]
"""Along one axis: source pixels by position and tap, and their weights. These may have a last axis of variants."""
Between = Callable[[np.ndarray], np.ndarray] | None
"""What happens to the values between the passes of two axes."""

SAMPLED_KERNELS = ("nearest", "area", *KERNELS)
BORDERS = ("clamp", "renormalise", "zeros", "reflect", "symmetric", "wrap")
_MOST_GATHERED = 2**18
_WIDE_WINDOW = 2**14


def window_at(
    convention: Convention, length: int, step: float | np.ndarray, source: np.ndarray, border: str = ""
) -> Window:
    """The kernel in exact arithmetic, at coordinates by position and perhaps by variant. Variants share the pixels."""
    centres = source.reshape(len(source), 1, -1)
    if convention.kernel == "nearest":
        centres = nearest_pixels(centres, convention.nearest)
    reach, weight = _profile(convention, step)
    first = np.floor((centres - reach).min(axis=2)).astype(np.intp) + 1
    pixels = first + np.arange(int(((centres + reach).max(axis=2) - first).max()) + 1)
    distance = np.abs(pixels[..., None] - centres)
    weights = np.where(distance < reach, weight(distance), 0.0)
    pixels, weights = _bordered(pixels, weights, length, border or convention.border)
    return pixels, weights.reshape(*pixels.shape, *source.shape[1:])


def _profile(convention: Convention, step: Any) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """How far one of SAMPLED_KERNELS reaches, and its weight by distance; both in pixels."""
    if convention.kernel == "nearest":
        return 0.5, np.ones_like
    if convention.kernel == "area":
        return (step + 1) / 2, lambda distance: np.minimum((step + 1) / 2 - distance, np.minimum(step, 1))
    kernel = cubic(convention.cubic_a) if convention.kernel == "cubic" else KERNELS[convention.kernel]
    widening = np.maximum(step, 1.0) if convention.antialias else 1.0
    return kernel.radius * widening, lambda distance: kernel.weight(distance / widening)


def _bordered(pixels: np.ndarray, weights: np.ndarray, length: int, border: str) -> Window:
    """Normalise the weights, and bring the pixels inside by one of BORDERS."""
    inside = ((pixels >= 0) & (pixels < length))[..., None] if border in ("renormalise", "zeros") else True
    total = (weights * inside if border == "renormalise" else weights).sum(axis=1, keepdims=True)
    weights = weights * (inside / (total + (total == 0)))
    if border in ("reflect", "symmetric"):
        period = max(2 * length - 2 * (border == "reflect"), 1)
        return np.minimum(pixels % period, period - (border == "symmetric") - pixels % period), weights
    return pixels % length if border == "wrap" else np.minimum(np.maximum(pixels, 0), length - 1), weights


def gather(x: np.ndarray, points: np.ndarray, pixels: Mapping[int, np.ndarray]) -> np.ndarray:
    """A block of the contiguous `x` for each position. Its axes are those of `pixels`, the first of them last."""
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    index = np.array([0 if axis in pixels else stride for axis, stride in enumerate(strides)]) @ points
    for axis in reversed(list(pixels)):
        index = index[..., None] + (pixels[axis] * strides[axis]).reshape(len(index), *[1] * (index.ndim - 1), -1)
    return x.reshape(-1).take(index).astype(np.float64)


def weighted(blocks: np.ndarray, weights: Iterable[np.ndarray], between: Between = None) -> np.ndarray:
    """Sum the last axes of `gather`'s blocks away. The result is by position, by what is left, and by variant."""
    count = len(blocks)
    values: np.ndarray = blocks.reshape(count, -1, 1)
    for depth, along in enumerate(weights):
        along = along.reshape(count, along.shape[1], -1)
        if depth:
            values = (between(values) if between else values).reshape(count, -1, along.shape[1], values.shape[-1])
            values = np.einsum("prkv,pkv->prv", values, along)
        else:
            values = values.reshape(count, -1, along.shape[1]) @ along
    return values


def resample(
    x: np.ndarray,
    points: np.ndarray,
    windows: Mapping[int, Window],
    *,
    keep: int | None = None,
    between: Between = None,
) -> np.ndarray:
    """The output at each position, by variant if any; with `keep`, the unresized line through it along that axis."""
    pixels = {axis: window[0] for axis, window in windows.items()}
    if keep is not None:
        pixels[keep] = np.broadcast_to(np.arange(x.shape[keep]), (points.shape[1], x.shape[keep]))
    size = math.prod(along.shape[1] for along in pixels.values())
    count, parts = 1 if size > _WIDE_WINDOW else _MOST_GATHERED // size, []
    for start in range(0, points.shape[1], count):
        part = slice(start, start + count)
        read = _wide_block if size > _WIDE_WINDOW else gather
        blocks = read(x, points[:, part], {axis: along[part] for axis, along in pixels.items()})
        parts.append(weighted(blocks, (weights[part] for _, weights in windows.values()), between))
    has_variants = any(weights.ndim > 2 for _, weights in windows.values())
    return np.concatenate(parts)[:, 0 if keep is None else slice(None), slice(None) if has_variants else 0]


def _wide_block(x: np.ndarray, point: np.ndarray, pixels: Mapping[int, np.ndarray]) -> np.ndarray:
    """`gather` for one position. A wide window is read much faster as slices than pixel by pixel."""
    block = x[tuple(slice(None) if axis in pixels else slice(at, at + 1) for axis, (at,) in enumerate(point))]
    for axis, (along,) in sorted(pixels.items()):
        is_run = (np.diff(along) == 1).all()
        block = block[(slice(None),) * axis + (slice(along[0], along[-1] + 1) if is_run else along,)]
    return np.moveaxis(block, list(pixels), range(-1, -1 - len(pixels), -1)).astype(np.float64, order="C")[None]
