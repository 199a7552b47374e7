"""A convention and a geometry become a table of source pixels and weights. The loops see nothing else."""

import math
from dataclasses import dataclass

import numpy as np

from .convention import Convention
from .coordinates import nearest_pixels
from .geometry import Geometry
from .kernels import KERNELS, cubic
from .plan import AxisPlan

_SLAB = 2**13

Windows = tuple[np.ndarray, np.ndarray]
"""Each output's first source pixel, perhaps outside the input, and the weights from there on."""


@dataclass(frozen=True, eq=False)
class Taps:
    """Output i is the sum over k of `weights[i, k] * input[first[i] + k]`, leaving out zero weights.

    Every window lies inside the input: borders are already folded into the weights.
    """

    in_length: int
    first: np.ndarray
    weights: np.ndarray
    outside: np.ndarray | None = None
    """The outputs that take the plan's fill value instead, as a mask. Their weights are zero."""

    @property
    def out_length(self) -> int:
        return len(self.first)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @property
    def indices(self) -> np.ndarray:
        return self.first[:, None] + np.arange(self.width)

    @property
    def selects(self) -> bool:
        """Whether each output is a copy of one input, or the fill value."""
        used = self.weights if self.outside is None else self.weights[~self.outside]
        return self.width == 1 and bool((used == 1).all())

    @property
    def is_identity(self) -> bool:
        return self.selects and self.outside is None and np.array_equal(self.first, np.arange(self.in_length))

    def matrix(self) -> np.ndarray:
        """The dense output-by-input matrix."""
        dense = np.zeros((self.out_length, self.in_length))
        np.put_along_axis(dense, self.indices, self.weights, axis=1)
        return dense

    def transposed(self) -> "Taps":
        """The table that carries gradients from the outputs back to the inputs."""
        outputs, taps = np.nonzero(self.weights)
        inputs = self.first[outputs] + taps
        first, last = np.full(self.in_length, self.out_length), np.zeros(self.in_length, np.intp)
        np.minimum.at(first, inputs, outputs)
        np.maximum.at(last, inputs, outputs)
        width = max(int((last - first).max()) + 1, 1)
        # An input that no output reads takes its neighbour's window, so that windows keep moving steadily.
        latest_read = np.maximum.accumulate(
            np.where(first <= last, np.arange(self.in_length), np.argmax(first <= last))
        )
        first = np.minimum(first[latest_read], self.out_length - width)
        weights = np.zeros((self.in_length, width))
        weights[inputs, outputs - first[inputs]] = self.weights[outputs, taps]
        return Taps(self.out_length, first, weights)


def plan_taps(along: AxisPlan) -> Taps:
    convention, length = along.convention, along.geometry.in_length
    outside = None
    source = along.coordinates()
    if convention.coordinates == "tf_crop_and_resize":
        outside = (source < 0) | (source > length - 1)
        source = source.clip(0, length - 1)
    if convention.kernel == "nearest":
        pixels = nearest_pixels(source, convention.nearest, convention.tie_margin)
        first, weights = pixels.astype(np.float64).clip(0, length - 1).astype(np.intp), np.ones((len(source), 1))
    else:
        first, weights = _windows(source, along)
        weights = _fixed_point(weights, convention)
    if outside is None or not outside.any():
        return Taps(length, first, weights)
    weights[outside] = 0
    return Taps(length, first, weights, outside)


def _windows(source: np.ndarray, along: AxisPlan) -> Windows:
    """Worked out a slab at a time, so that the temporaries of a long axis stay small."""
    convention, geometry = along.convention, along.geometry
    footprint = _FOOTPRINTS.get(convention.kernel, _by_distance)
    slabs = []
    for offset in range(0, len(source), _SLAB):
        i = np.arange(offset, min(offset + _SLAB, len(source)))
        start, raw = footprint(i, source[i].astype(np.float64), convention, geometry)
        start = start.astype(np.intp)
        slabs.append(_folded(start, _normalised(start, raw, convention, geometry), geometry.in_length))
    width = max(weights.shape[1] for _, weights in slabs)
    slabs = [slab if slab[1].shape[1] == width else _folded(*slab, geometry.in_length, width) for slab in slabs]
    return np.concatenate([first for first, _ in slabs]), np.concatenate([weights for _, weights in slabs])


def _widening(convention: Convention, geometry: Geometry) -> float:
    return max(geometry.step, 1.0) if convention.antialias else 1.0


def _pixels(start: np.ndarray, count: float) -> np.ndarray:
    return start[:, None] + np.arange(math.ceil(count))


def _by_distance(_: np.ndarray, source: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    kernel = cubic(convention.cubic_a) if convention.kernel == "cubic" else KERNELS[convention.kernel]
    if convention.fraction_steps:
        to_whole = np.floor if convention.truncates_fraction else np.rint
        source = to_whole(source * convention.fraction_steps) / convention.fraction_steps
    if convention.antialias and convention.arithmetic == "float32":  # Such filters are placed by the cell's centre.
        source = (source + 0.5).astype(np.float32).astype(np.float64) - 0.5
    widening = _widening(convention, geometry)
    reach = kernel.radius * widening
    start = np.floor(source - reach) + 1
    distance = np.abs(_pixels(start, 2 * reach) - source[:, None]) * (1 / widening)
    return start, np.where(distance < kernel.radius, kernel.weight(distance), 0.0)


def _box(_: np.ndarray, source: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    # Pixels on the very edge of a cell are common, so both of Pillow's tests are made, in its order of operations.
    widening = _widening(convention, geometry)
    centre = source + 0.5
    start, stop = np.floor(centre - widening / 2 + 0.5), np.floor(centre + widening / 2 + 0.5)
    pixels = _pixels(start, widening + 1)
    offset = (pixels - centre[:, None] + 0.5) * (1 / widening)
    return start, ((offset > -0.5) & (offset <= 0.5) & (pixels < stop[:, None])).astype(np.float64)


def _area(i: np.ndarray, _: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    real: type[np.floating] = np.float64 if convention.arithmetic == "float64" else np.float32
    edges = (np.append(i, i[-1] + 1).astype(real) * geometry.step).astype(np.float64)
    start = np.floor(edges[:-1])
    pixels = _pixels(start, (edges[1:] - start).max())
    return start, (np.minimum(pixels + 1, edges[1:, None]) - np.maximum(pixels, edges[:-1, None])).clip(0)


def _adaptive(i: np.ndarray, _: np.ndarray, __: Convention, geometry: Geometry) -> Windows:
    edges = np.append(i, i[-1] + 1) * geometry.in_length
    start, stop = edges[:-1] // geometry.out_length, -(-edges[1:] // geometry.out_length)
    return start, (_pixels(start, (stop - start).max()) < stop[:, None]).astype(np.float64)


def _area_blend(i: np.ndarray, _: np.ndarray, __: Convention, geometry: Geometry) -> Windows:
    scale = geometry.scale or 1 / geometry.step
    start = np.floor(i * (1 / scale))
    beyond = (i + 1 - (start + 1) * scale).astype(np.float32).astype(np.float64)
    share = np.where(beyond > 0, beyond % 1, 0.0)
    return start, np.stack([1 - share, share], axis=1)


_FOOTPRINTS = {"box": _box, "area": _area, "adaptive": _adaptive, "area_blend": _area_blend}


def _normalised(start: np.ndarray, raw: np.ndarray, convention: Convention, geometry: Geometry) -> np.ndarray:
    if convention.border == "renormalise":
        pixels = _pixels(start, raw.shape[1])
        raw = np.where((pixels >= 0) & (pixels < geometry.in_length), raw, 0.0)
    elif convention.kernel == "area":
        return raw / geometry.step
    elif convention.kernel in ("linear", "cubic") and not convention.antialias:
        return raw  # These sum to 1 already.
    total = raw.sum(axis=1, keepdims=True)
    return np.where(np.abs(raw) > convention.negligible, raw, 0.0) / np.where(total == 0, 1.0, total)


def _fixed_point(weights: np.ndarray, convention: Convention) -> np.ndarray:
    if convention.fixed_point is None:
        return weights
    bits, largest = 22, weights.max()
    while convention.fixed_point == "int16" and int(largest * 2**bits + 0.5) >= 2**15:
        bits -= 1
    return np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits


def _folded(start: np.ndarray, weights: np.ndarray, length: int, least_width: int = 1) -> Windows:
    """Add the weights beyond an edge to the edge pixel, and narrow the windows to what their weights need."""
    count, used = len(start), weights != 0
    pixels = _pixels(start, weights.shape[1]).clip(0, length - 1)
    outputs = np.arange(count)
    low, high = pixels[outputs, used.argmax(axis=1)], pixels[outputs, -1 - used[:, ::-1].argmax(axis=1)]
    width = max(int((high - low).max()) + 1, least_width)
    first = np.minimum(low, length - width)
    cells = (pixels - first[:, None]).clip(0, width - 1) + (outputs * width)[:, None]
    return first, np.bincount(cells.ravel(), weights.ravel(), count * width).reshape(count, width)
