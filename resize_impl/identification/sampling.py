"""The sampler: a resize evaluated at a few output positions, in plain numpy, so that searching compiles nothing."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce

import numpy as np

from ..convention import Convention
from ..coordinates import nearest_pixels
from ..kernels import KERNELS, find_kernel
from ..plan import AxisPlan, Plan, Shape
from ..taps import plan_taps

Window = tuple[np.ndarray, np.ndarray]
"""Along one axis: source pixels by position and tap, and their weights. These may have a last axis of variants."""
Between = Callable[[np.ndarray], np.ndarray] | None
"""What happens to the values between the passes of two axes."""
Step = float | np.ndarray
"""One step, or one for each variant."""

SAMPLED_KERNELS = ("nearest", "area", *KERNELS)
BORDERS = ("clamp", "renormalise", "zeros", "reflect", "symmetric", "wrap")
_MOST_GATHERED = 2**18
"""Input values that are read at once."""
_WIDE_WINDOW = 2**14
_SHORT_AXIS = 256
"""Up to this length, an axis's whole table costs no more than a part of it, and is kept."""
_MOST_TRACED, _TRACED_AT_AN_END = 2**12, 16
_NOISE_PERIOD = 4099


def spread_positions(shape: Shape, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions, one a column, that cover each axis evenly."""
    return np.stack([rng.permutation(np.arange(count) * length // count) for length in shape])


def with_index(points: np.ndarray, axis: int | None, index: int) -> np.ndarray:
    """The same positions, all moved to that index of the axis, if there is one."""
    moved = points.copy()
    if axis is not None:
        moved[axis] = index
    return moved


def window_of(along: AxisPlan, outputs: np.ndarray) -> Window:
    """The taps of these outputs, in the framework's own arithmetic."""
    if max(along.geometry.in_length, along.geometry.out_length) <= _SHORT_AXIS:
        taps = plan_taps(along)
        return taps.first[outputs, None] + np.arange(taps.width), taps.weights[outputs]
    taps = plan_taps(along, outputs)
    return taps.indices, taps.weights


def windows_of(plan: Plan, points: np.ndarray) -> dict[int, Window]:
    return {along.axis: window_of(along, points[along.axis]) for along in plan.axes}


def window_at(convention: Convention, length: int, step: Step, source: np.ndarray, border: str = "") -> Window:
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


def _profile(convention: Convention, step: Step) -> tuple[Step, Callable[[np.ndarray], np.ndarray]]:
    """How far one of SAMPLED_KERNELS reaches, and its weight by distance; both in pixels."""
    if convention.kernel == "nearest":
        return 0.5, np.ones_like
    if convention.kernel == "area":
        return (step + 1) / 2, lambda distance: np.minimum((step + 1) / 2 - distance, np.minimum(step, 1))
    kernel = find_kernel(convention.kernel, convention.cubic_a)
    widening = np.maximum(step, 1.0) if convention.antialias else 1.0
    return kernel.radius * widening, lambda distance: kernel.weight(distance / widening)


def _bordered(pixels: np.ndarray, weights: np.ndarray, length: int, border: str) -> Window:
    """Normalise the weights, and bring the pixels inside by one of BORDERS."""
    inside = ((pixels >= 0) & (pixels < length))[..., None] if border in ("renormalise", "zeros") else True
    total = (weights * inside if border == "renormalise" else weights).sum(axis=1, keepdims=True)
    weights = weights * (inside / (total + (total == 0)))
    if border == "reflect":
        period = max(2 * length - 2, 1)
        return np.minimum(pixels % period, period - pixels % period), weights
    if border == "symmetric":
        period = 2 * length
        return np.minimum(pixels % period, period - 1 - pixels % period), weights
    if border == "wrap":
        return pixels % length, weights
    return np.minimum(np.maximum(pixels, 0), length - 1), weights


def pick(x: np.ndarray, points: np.ndarray, pixels: Mapping[int, np.ndarray]) -> np.ndarray:
    """Nearest's output at each position, given its source pixels by axis. These may have a first axis of variants."""
    return x[tuple(pixels.get(axis, along) for axis, along in enumerate(points))]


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
    read, count = (_wide_block, 1) if size > _WIDE_WINDOW else (gather, _MOST_GATHERED // size)
    parts = []
    for start in range(0, points.shape[1], count):
        part = slice(start, start + count)
        blocks = read(x, points[:, part], {axis: along[part] for axis, along in pixels.items()})
        parts.append(weighted(blocks, (weights[part] for _, weights in windows.values()), between))
    has_variants = any(weights.ndim > 2 for _, weights in windows.values())
    values = np.concatenate(parts)
    values = values if has_variants else values[..., 0]
    return values[:, 0] if keep is None else values


def resample_combinations(x: np.ndarray, points: np.ndarray, windows: Mapping[int, Window]) -> np.ndarray:
    """The output by position and by every combination of the axes' variants. The first axis's varies fastest."""
    values = gather(x, points, {axis: pixels for axis, (pixels, _) in windows.items()})
    for _, weights in windows.values():
        values = weights.swapaxes(1, 2) @ values.reshape(len(weights), -1, weights.shape[1]).swapaxes(1, 2)
    return values.reshape(points.shape[1], -1)


def resample_whole(x: np.ndarray, windows: Mapping[int, Window], dtype: np.dtype) -> np.ndarray:
    """The whole output, given the window of every output index."""
    read = {axis: slice(pixels.min(), pixels.max() + 1) for axis, (pixels, _) in windows.items()}
    values = np.ascontiguousarray(x[tuple(read.get(axis, slice(None)) for axis in range(x.ndim))])
    for axis, (pixels, weights) in sorted(windows.items()):
        columns = weights.T.astype(dtype).reshape(weights.shape[1], -1, *[1] * (x.ndim - axis - 1))
        taps = zip(pixels.T - read[axis].start, columns, strict=True)
        values = reduce(operator.iadd, (values.take(tap, axis) * weight for tap, weight in taps))
    return values


def _wide_block(x: np.ndarray, point: np.ndarray, pixels: Mapping[int, np.ndarray]) -> np.ndarray:
    """`gather` for one position. A wide window is read much faster as slices than pixel by pixel."""
    block = x[tuple(slice(None) if axis in pixels else slice(at, at + 1) for axis, (at,) in enumerate(point))]
    for axis, (along,) in sorted(pixels.items()):
        is_run = (np.diff(along) == 1).all()
        block = block[(slice(None),) * axis + (slice(along[0], along[-1] + 1) if is_run else along,)]
    return np.moveaxis(block, list(pixels), range(-1, -1 - len(pixels), -1)).astype(np.float64, order="C")[None]


def effect_of(plan: Plan) -> list[np.ndarray]:
    """What the plan does to one fixed line of noise along each axis; on a long axis, to a sample of it."""
    lines = [_noise()[_traced(n) % _NOISE_PERIOD] for n in plan.output_shape]
    for along in plan.axes:
        pixels, weights = window_of(along, _traced(along.geometry.out_length))
        lines[along.axis] = np.einsum("ik,ik->i", _noise()[pixels % _NOISE_PERIOD], weights)
    return lines


def moved_axes(plan: Plan) -> tuple[AxisPlan, ...]:
    """Those of its axes that are not just copied."""
    return tuple(along for along in plan.axes if not (along.geometry.keeps_length and plan_taps(along).is_identity))


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, _NOISE_PERIOD)


def _traced(length: int) -> np.ndarray:
    """Every output, or both ends and a seeded spread: a regular one could step over all of nearest's ties."""
    if length <= _MOST_TRACED:
        return np.arange(length)
    spread = np.random.default_rng(0).integers(length, size=_MOST_TRACED)
    return np.r_[:_TRACED_AT_AN_END, spread, length - _TRACED_AT_AN_END : length]
