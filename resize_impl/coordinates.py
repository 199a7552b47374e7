"""Where in the source each output sample lies, and which pixel is nearest to that.

Ties decide nearest, so each formula is evaluated in the framework's own precision and order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .geometry import Geometry

Arithmetic = Literal["float64", "float32", "fused", "running_sum"]
"""`fused` works in float64 and rounds once to float32, as a fused multiply-add does. `running_sum` adds the
step once per pixel, in float64."""

NearestRule = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "half_even", "add_half"]

CoordinateMap = Callable[[np.ndarray, Geometry], np.ndarray]
"""From output indices, given as floats of the working precision, to source coordinates."""


@dataclass(frozen=True)
class CoordinateMode:
    formula: str
    """In terms of the output index i, the lengths n (input) and m (output), and the scale."""
    locate: CoordinateMap


def _stepped(position: np.ndarray, geometry: Geometry) -> np.ndarray:
    return position * geometry.step if geometry.scale is None else position / geometry.scale


def _centres(i: np.ndarray, geometry: Geometry) -> np.ndarray:
    return _stepped(i + 0.5, geometry)


def _half_pixel(i: np.ndarray, geometry: Geometry) -> np.ndarray:
    return _centres(i, geometry) - 0.5


def _pytorch_half_pixel(i: np.ndarray, geometry: Geometry) -> np.ndarray:
    return _half_pixel(i, geometry) if geometry.out_length > 1 else i * 0


def _half_pixel_symmetric(i: np.ndarray, geometry: Geometry) -> np.ndarray:
    real = i.dtype.type
    unrounded_length = np.asarray(geometry.scale or 1 / geometry.step, real) * geometry.in_length
    offset = real(geometry.in_length / 2) * (1 - geometry.out_length / unrounded_length)
    # onnxruntime widens to float64 for this last line.
    return (offset + _centres(i.astype(np.float64), geometry) - 0.5).astype(real)


def _align_corners(i: np.ndarray, geometry: Geometry) -> np.ndarray:
    in_span, out_span = geometry.in_length - 1, max(geometry.out_length - 1, 1)
    return i * (i.dtype.type(in_span) / out_span) if geometry.scale is None else i * in_span / out_span


def _crop(i: np.ndarray, geometry: Geometry) -> np.ndarray:
    # A roi is a float32 tensor, so even the float64 reference rounds the terms that hold no index.
    start, end = map(np.float32, geometry.roi)
    span = geometry.in_length - 1
    if geometry.out_length > 1:
        return i * (end - start) * span / (geometry.out_length - 1) + start * span
    if i.dtype == np.float32:
        return np.full_like(i, float(start + end) * span / 2)
    return np.full_like(i, (end - start) * span / 2) + start * span


COORDINATE_MODES = {
    "half_pixel": CoordinateMode("(i + 0.5) / scale - 0.5", _half_pixel),
    "half_pixel_symmetric": CoordinateMode(
        "(i + 0.5) / scale - 0.5 + n / 2 * (1 - m / (scale * n))", _half_pixel_symmetric
    ),
    "pytorch_half_pixel": CoordinateMode("(i + 0.5) / scale - 0.5, or 0 if m = 1", _pytorch_half_pixel),
    "align_corners": CoordinateMode("i * (n - 1) / (m - 1), or 0 if m = 1", _align_corners),
    "asymmetric": CoordinateMode("i / scale", _stepped),
    "tf_half_pixel_for_nn": CoordinateMode("(i + 0.5) / scale", _centres),
    "tf_crop_and_resize": CoordinateMode(
        "(start + i * (end - start) / (m - 1)) * (n - 1), or the middle of the roi if m = 1", _crop
    ),
}


def locate(
    mode: str | CoordinateMap, arithmetic: Arithmetic, geometry: Geometry, outputs: np.ndarray | None = None
) -> np.ndarray:
    """The source coordinate of each output index, or of these, in float32 or float64 as `arithmetic` leaves it."""
    mapping = COORDINATE_MODES[mode].locate if isinstance(mode, str) else mode
    if arithmetic == "running_sum":
        steps = np.full(geometry.out_length, float(geometry.step))
        steps[:1] = geometry.origin + mapping(np.zeros(1), geometry)
        return np.cumsum(steps)[slice(None) if outputs is None else outputs]
    i = np.arange(geometry.out_length) if outputs is None else outputs
    source = mapping(i.astype(np.float32 if arithmetic == "float32" else np.float64), geometry) + geometry.origin
    return source.astype(np.float32) if arithmetic == "fused" else source


def nearest_pixels(source: np.ndarray, rule: NearestRule, margin: float = 0.0) -> np.ndarray:
    """Whole coordinates, not yet clamped. A coordinate within `margin` of a tie counts as the tie."""
    below = np.floor(source)
    match rule:
        case "floor":
            return np.floor(source + margin)
        case "ceil":
            return np.ceil(source - margin)
        case "half_even":
            return np.rint(source)
        case "add_half":
            return np.floor(source + 0.5)
        case "round_prefer_floor":
            return below + (source - below - 0.5 > margin)
        case "round_prefer_ceil":
            return below + (source - below - 0.5 >= -margin)
