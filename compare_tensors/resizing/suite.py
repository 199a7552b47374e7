"""The conformance cases for ONNX Resize. None hangs on a float tie or a rounded length, so any arithmetic passes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compare_tensors.core.tensor import Shape
from resize_impl.frameworks.framework import Kwargs
from resize_impl.frameworks.onnx import GRID

_IMAGE = (1, 2, 7, 9)
_MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


@dataclass(frozen=True)
class SuiteCase:
    name: str
    shape: Shape
    call: Kwargs  # the arguments of the framework `onnx`
    dtype: str = "float32"

    def input(self) -> np.ndarray:
        """Distinct values in disorder, exact in binary, and away from zero, where a relative tolerance would fail."""
        count = math.prod(self.shape)
        order = np.random.RandomState(count).permutation(256 if self.dtype == "uint8" else count)[:count]
        values = order if self.dtype == "uint8" else 1 + order / 2 ** math.ceil(math.log2(count))
        return values.reshape(self.shape).astype(self.dtype)


def cases(disputed: bool = False) -> list[SuiteCase]:
    """`disputed` adds those that onnxruntime refuses, or computes otherwise than the specification."""
    groups = [_coordinates, _nearest, _kernels, _sizing, _layouts, _crops, _versions_and_types]
    if disputed:
        groups.append(_disputed)
    return [case for group in groups for case in group()]


def _case(name: str, mode: str, shape: Shape = _IMAGE, dtype: str = "float32", **call: object) -> SuiteCase:
    return SuiteCase(f"test_resize_{name}", shape, {"mode": mode, **call}, dtype)


def _coordinates() -> Iterator[SuiteCase]:
    for mode in _MODES:
        grid: Kwargs = {GRID: mode}
        yield _case(f"{mode}_enlarge", "linear", sizes=[1, 2, 16, 20], **grid)
        yield _case(f"{mode}_shrink", "linear", sizes=[1, 2, 4, 5], **grid)
        yield _case(f"{mode}_length_one", "linear", sizes=[1, 2, 1, 4], **grid)
        if mode != "align_corners":  # releases of ONNX differ on whether its m is floored
            yield _case(f"{mode}_fractional", "linear", scales=[1, 1, 1.5, 0.75], **grid)
    yield _case("input_length_one", "linear", (1, 2, 1, 9), sizes=[1, 2, 3, 13])


def _nearest() -> Iterator[SuiteCase]:
    grid: Kwargs = {GRID: "asymmetric"}
    # Enlarging fourfold puts samples on, before and after each tie, at coordinates that are exact in binary.
    # Shrinking the other axis keeps a wrong rule from looking like a wrong coordinate mode.
    for rule in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        yield _case(f"nearest_{rule}", "nearest", (1, 2, 12, 5), scales=[1, 1, 0.25, 4], nearest_mode=rule, **grid)
    yield SuiteCase("test_resize_defaults", (1, 2, 8, 6), {"scales": [1, 1, 0.5, 2]})
    yield _case("nearest_shrink", "nearest", sizes=[1, 2, 3, 5])
    grid[GRID] = "align_corners"
    yield _case("nearest_align_corners", "nearest", sizes=[1, 2, 12, 4], **grid)


def _kernels() -> Iterator[SuiteCase]:
    larger, smaller, wide = [1, 2, 12, 20], [1, 2, 4, 5], (1, 2, 11, 13)
    grid: Kwargs = {GRID: "align_corners"}
    yield _case("cubic_enlarge", "cubic", sizes=larger)
    yield _case("cubic_shrink", "cubic", wide, sizes=smaller)
    yield _case("cubic_align_corners", "cubic", sizes=larger, **grid)
    yield _case("cubic_coeff_a", "cubic", sizes=larger, cubic_coeff_a=-0.5)
    yield _case("cubic_exclude_outside", "cubic", sizes=larger, exclude_outside=1)
    for mode in ("linear", "cubic"):
        yield _case(f"{mode}_antialias", mode, wide, sizes=smaller, antialias=1)
        yield _case(f"{mode}_antialias_exclude_outside", mode, wide, sizes=smaller, antialias=1, exclude_outside=1)
    yield _case("linear_antialias_enlarge", "linear", sizes=larger, antialias=1)


def _sizing() -> Iterator[SuiteCase]:
    # 11 * (13 / 11) is under 13 in float32, and 11 * (15 / 11) under 15 in float64.
    yield _case("sizes_not_through_scales", "linear", (1, 2, 11, 11), sizes=[1, 2, 13, 15])
    yield _case("scales_floor_the_length", "linear", scales=[1, 1, 1.4, 2.3])
    yield _case("scale_keeps_one_length", "linear", scales=[1, 1, 1.125, 2])
    yield _case("axes", "linear", axes=[2, 3], scales=[2, 3])
    yield _case("axes_reversed", "linear", axes=[3, 2], sizes=[12, 10])
    yield _case("axes_negative", "linear", axes=[-2, -1], sizes=[10, 12])
    for policy in ("stretch", "not_larger", "not_smaller"):
        yield _case(policy, "linear", axes=[2, 3], sizes=[12, 12], keep_aspect_ratio_policy=policy)


def _layouts() -> Iterator[SuiteCase]:
    for mode in ("nearest", "linear"):
        yield _case(f"ncw_{mode}", mode, (2, 3, 9), scales=[1, 1, 3])
        yield _case(f"nwc_{mode}", mode, (2, 9, 3), scales=[1, 3, 1])
        yield _case(f"ncdhw_{mode}", mode, (1, 2, 4, 5, 3), scales=[1, 1, 2, 2, 2])
    for mode in ("nearest", "linear", "cubic"):
        yield _case(f"hw_{mode}", mode, (7, 9), sizes=[11, 5])
        yield _case(f"nhwc_{mode}", mode, (1, 5, 7, 3), scales=[1, 2, 2, 1])
    yield _case("ndhwc_nearest", "nearest", (1, 4, 5, 3, 2), scales=[1, 2, 2, 2, 1])
    yield _case("ncdhw_per_axis", "linear", (1, 2, 4, 5, 3), scales=[1, 1, 1.5, 0.75, 3])
    yield _case("batch", "linear", (3, 2, 4, 5), sizes=[3, 2, 7, 8])


def _crops() -> Iterator[SuiteCase]:
    grid: Kwargs = {GRID: "tf_crop_and_resize"}
    inside, beyond = [0, 0, 0.125, 0.25, 1, 1, 0.875, 0.625], [0, 0, -0.25, 0.25, 1, 1, 0.75, 1.375]
    yield _case("crop", "linear", sizes=[1, 2, 5, 6], roi=inside, **grid)
    yield _case("crop_length_one", "linear", sizes=[1, 2, 1, 6], roi=inside, **grid)
    yield _case("crop_axes", "linear", axes=[3, 2], sizes=[6, 5], roi=[0.25, 0.125, 0.625, 0.875], **grid)
    yield _case("crop_extrapolation", "linear", sizes=[1, 2, 6, 6], roi=beyond, extrapolation_value=10.0, **grid)


def _versions_and_types() -> Iterator[SuiteCase]:
    grid: Kwargs = {GRID: "tf_half_pixel_for_nn"}
    yield _case("opset11_tf_half_pixel_for_nn", "nearest", sizes=[1, 2, 4, 14], nearest_mode="floor", opset=11, **grid)
    yield _case("opset10_linear", "linear", scales=[1, 1, 2, 2], opset=10)
    yield _case("uint8_nearest", "nearest", dtype="uint8", scales=[1, 1, 2, 2])
    # One axis, and weights in ninths, so that neither the order of passes nor a tie matters.
    yield _case("uint8_linear_antialias", "linear", (1, 2, 7, 15), "uint8", sizes=[1, 2, 7, 5], antialias=1)


def _disputed() -> Iterator[SuiteCase]:
    yield _case("scales_keep_every_length", "linear", (1, 2, 4, 4), scales=[1, 1, 1.2, 1.2])
    yield _case("scale_just_under_a_length", "linear", (1, 1, 10, 10), scales=[1, 1, 0.7, 2.3])
    yield _case("uint8_linear", "linear", dtype="uint8", scales=[1, 1, 1, 3])
    yield _case(
        "axes_negative_not_larger", "linear", axes=[-2, -1], sizes=[12, 12], keep_aspect_ratio_policy="not_larger"
    )
    yield _case("w_linear", "linear", (9,), sizes=[20])
    yield _case("ncw_cubic", "cubic", (2, 3, 9), scales=[1, 1, 3])
    yield _case("ncdhw_cubic", "cubic", (1, 2, 4, 5, 3), scales=[1, 1, 2, 2, 2])
    yield _case("ndhwc_linear", "linear", (1, 4, 5, 3, 2), scales=[1, 2, 2, 2, 1])
