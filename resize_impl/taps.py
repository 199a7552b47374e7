"""A convention and a geometry become a table of source pixels and weights. The loops see nothing else."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .convention import Convention
from .coordinates import locate, nearest_pixels
from .geometry import Geometry
from .kernels import KERNELS, find_kernel
from .plan import AxisPlan
from .remembered import remembered

LONGEST_SHARED, SHARED_COUNT = 2**11, 2**10
"""Tables of axes up to this long are kept, this many of each kind: images of many shapes have few different lengths."""
_SLAB = 2**13
_INT16_MAX = 2**15 - 1

Windows = tuple[np.ndarray, np.ndarray]
"""Each output's first source pixel, perhaps outside the input, and the weights from there on, a row for each tap."""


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

    @remembered
    def selects(self) -> bool:
        """Whether each output is a copy of one input, or the fill value."""
        used = self.weights if self.outside is None else self.weights[~self.outside]
        return self.width == 1 and bool((used == 1).all())

    @remembered
    def is_identity(self) -> bool:
        keeps_length = self.out_length == self.in_length and self.outside is None
        return keeps_length and self.selects and np.array_equal(self.first, np.arange(self.in_length))

    @remembered
    def gain(self) -> float:
        """The most that an output's magnitude can be, against the largest input's."""
        return float(np.abs(self.weights).sum(axis=1).max())

    @property
    def is_short(self) -> bool:
        return max(self.in_length, self.out_length) <= LONGEST_SHARED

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


def plan_taps(along: AxisPlan, outputs: np.ndarray | None = None) -> Taps:
    """The table of an axis, or of just these output indices. It may be shared, and must not be changed."""
    geometry = along.geometry
    if outputs is None and max(geometry.in_length, geometry.out_length) <= LONGEST_SHARED:
        return _shared(along.convention, geometry)
    if outputs is None or along.convention.is_local:
        return _planned(along.convention, geometry, outputs)
    whole = plan_taps(along)
    outside = None if whole.outside is None else whole.outside[outputs]
    return Taps(whole.in_length, whole.first[outputs], whole.weights[outputs], outside)


@lru_cache(SHARED_COUNT)
def _shared(convention: Convention, geometry: Geometry) -> Taps:
    taps = _planned(convention, geometry, None)
    taps.first.flags.writeable = taps.weights.flags.writeable = False
    return taps


def _planned(convention: Convention, geometry: Geometry, outputs: np.ndarray | None) -> Taps:
    length, outside = geometry.in_length, None
    source = locate(convention.coordinates, convention.arithmetic, geometry, outputs)
    if convention.coordinates == "tf_crop_and_resize":
        outside = (source < 0) | (source > length - 1)
        source = source.clip(0, length - 1)
    if convention.kernel == "nearest":
        pixels = nearest_pixels(source, convention.nearest, convention.tie_margin).astype(np.float64, copy=False)
        first, weights = _within(pixels, length).astype(np.intp), np.ones((1, len(source)))
    else:
        first, weights = _windows(np.arange(len(source)) if outputs is None else outputs, source, convention, geometry)
        weights = _fixed_point(weights, convention)
    if outside is None or not outside.any():
        return Taps(length, first, weights.T)
    weights[:, outside] = 0
    return Taps(length, first, weights.T, outside)


def _windows(i: np.ndarray, source: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    """Worked out a slab at a time, so that the temporaries of a long axis stay small."""
    footprint, slabs = _FOOTPRINTS.get(convention.kernel, _by_distance), []
    for offset in range(0, len(source), _SLAB):
        these = slice(offset, offset + _SLAB)
        if convention.fixed_point == "22_bits_of_float32":
            start, weights = _in_float32(source[these], convention, geometry)
        else:
            start, raw = footprint(i[these], source[these].astype(np.float64, copy=False), convention, geometry)
            start = start.astype(np.intp)
            weights = _normalised(start, raw, convention, geometry)
        slabs.append(_folded(start, weights, geometry.in_length))
    if len(slabs) == 1:
        return slabs[0]
    width = max(len(weights) for _, weights in slabs)
    slabs = [slab if len(slab[1]) == width else _folded(*slab, geometry.in_length, width) for slab in slabs]
    return np.concatenate([first for first, _ in slabs]), np.hstack([weights for _, weights in slabs])


def _within(pixels: np.ndarray, length: int) -> np.ndarray:
    return np.minimum(np.maximum(pixels, 0), length - 1)  # Several times quicker than clip on short arrays.


def _widening(convention: Convention, geometry: Geometry) -> float:
    return max(geometry.step, 1.0) if convention.antialias else 1.0


def _pixels(start: np.ndarray, count: float) -> np.ndarray:
    return start + np.arange(math.ceil(count), dtype=start.dtype)[:, None]


def _by_distance(_: np.ndarray, source: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    kernel = find_kernel(convention.kernel, convention.cubic_a)
    if convention.fraction_steps:
        to_whole = np.floor if convention.truncates_fraction else np.rint
        source = to_whole(source * convention.fraction_steps) / convention.fraction_steps
    if convention.antialias and convention.arithmetic == "float32":  # Such filters are placed by the cell's centre.
        source = (source + 0.5).astype(np.float32).astype(np.float64) - 0.5
    widening = _widening(convention, geometry)
    reach = kernel.radius * widening
    start = np.floor(source - reach) + 1
    distance = np.abs(_pixels(start, 2 * reach) - source) * (1 / widening)
    return start, np.where(distance < kernel.radius, kernel.weight(distance), 0.0)


def _in_float32(source: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    """onnxruntime's linear and cubic filters, in its order of operations: their last bits decide ties among bytes."""
    widening, a = np.float32(max(geometry.step, 1.0)), np.float32(convention.cubic_a)
    centre, reach = source.astype(np.float32) + 0.5, KERNELS[convention.kernel].radius * widening
    start, stop = (np.floor(edge.astype(np.float64) + 0.5).astype(np.intp) for edge in (centre - reach, centre + reach))
    pixels = _pixels(start, (stop - start).max())
    x = np.abs((pixels.astype(np.float32) - centre + 0.5) * (1 / widening))
    if convention.kernel == "linear":
        raw = np.maximum(1 - x, 0)
    else:
        raw = np.select([x < 1, x < 2], [((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a])
    edges = _within(pixels, geometry.in_length)
    raw[(pixels >= stop) | ((pixels != edges) & (convention.border == "renormalise"))] = 0
    total = raw.cumsum(axis=0)[-1]
    taps, outputs = np.nonzero(pixels != edges)
    beyond, raw[taps, outputs] = raw[taps, outputs], 0
    np.add.at(raw, (_within(edges - start, len(raw))[taps, outputs], outputs), beyond)
    return start, (raw * (1 / np.where(total == 0, 1, total))).astype(np.float64)


def _box(_: np.ndarray, source: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    # Pixels on the very edge of a cell are common, so both of Pillow's tests are made, in its order of operations.
    widening = _widening(convention, geometry)
    centre = source + 0.5
    start, stop = np.floor(centre - widening / 2 + 0.5), np.floor(centre + widening / 2 + 0.5)
    pixels = _pixels(start, widening + 1)
    offset = (pixels - centre + 0.5) * (1 / widening)
    return start, ((offset > -0.5) & (offset <= 0.5) & (pixels < stop)).astype(np.float64)


def _area(i: np.ndarray, _: np.ndarray, convention: Convention, geometry: Geometry) -> Windows:
    real: type[np.floating] = np.float64 if convention.arithmetic == "float64" else np.float32
    left, right = ((edge.astype(real) * geometry.step).astype(np.float64) for edge in (i, i + 1))
    start = np.floor(left)
    pixels = _pixels(start, (right - start).max())
    return start, np.maximum(np.minimum(pixels + 1, right) - np.maximum(pixels, left), 0)


def _adaptive(i: np.ndarray, _: np.ndarray, __: Convention, geometry: Geometry) -> Windows:
    n, m = geometry.in_length, geometry.out_length
    start, stop = i * n // m, -(-(i + 1) * n // m)
    return start, (_pixels(start, (stop - start).max()) < stop).astype(np.float64)


def _area_blend(i: np.ndarray, _: np.ndarray, __: Convention, geometry: Geometry) -> Windows:
    scale = geometry.scale or 1 / geometry.step
    start = np.floor(i * (1 / scale))
    beyond = (i + 1 - (start + 1) * scale).astype(np.float32).astype(np.float64)
    share = np.where(beyond > 0, beyond % 1, 0.0)
    return start, np.stack([1 - share, share])


_FOOTPRINTS = {"box": _box, "area": _area, "adaptive": _adaptive, "area_blend": _area_blend}


def _normalised(start: np.ndarray, raw: np.ndarray, convention: Convention, geometry: Geometry) -> np.ndarray:
    if convention.border == "renormalise":
        pixels = _pixels(start, len(raw))
        raw = np.where((pixels >= 0) & (pixels < geometry.in_length), raw, 0.0)
    elif convention.kernel == "area":
        return raw / geometry.step
    elif convention.kernel in ("linear", "cubic") and not convention.antialias:
        return raw  # These sum to 1 already.
    total = raw.sum(axis=0)
    return np.where(np.abs(raw) > convention.negligible, raw, 0.0) / np.where(total == 0, 1.0, total)


def _fixed_point(weights: np.ndarray, convention: Convention) -> np.ndarray:
    if convention.fixed_point is None:
        return weights
    bits, largest = 22, weights.max()
    while convention.fixed_point == "int16" and int(largest * 2**bits + 0.5) > _INT16_MAX:
        bits -= 1
    return np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits


def _folded(start: np.ndarray, weights: np.ndarray, length: int, least_width: int = 1) -> Windows:
    """Add the weights beyond an edge to the edge pixel, and narrow the windows to what their weights need."""
    taps, count = weights.shape
    is_inside = start.min() >= 0 and start.max() + taps <= length
    if is_inside and taps >= least_width and np.logical_and(weights[0], weights[-1]).any():
        return start, weights
    pixels, used = _within(_pixels(start, taps), length), weights != 0
    used |= ~used.any(axis=0)
    low, high = np.where(used, pixels, length).min(axis=0), (pixels * used).max(axis=0)
    width = max(int((high - low).max()) + 1, least_width)
    first = np.minimum(low, length - width)
    cells = _within(pixels - first, width) * count + np.arange(count)
    return first, np.bincount(cells.ravel(), weights.ravel(), width * count).reshape(width, count)
