"""The notes of an identification, an explanation and a translation."""

from collections.abc import Mapping

import numpy as np

from ...plan import Shape
from ..layouts import ColourSwap

ONE_LEVEL = "Within one level: OpenCV's 8-bit arithmetic varies with its build."
SAME_TO_ONE_LEVEL = "The same to within one level: OpenCV's 8-bit arithmetic varies with its build."
NOTHING_RESIZED = "The output equals the input: nothing was resized."
AMBIGUOUS = (
    "This input cannot tell the listed conventions apart. Resize noise of the same shape, such as the probe,"
    " with your own code, and identify that."
)
NO_GRID = (
    "No sampling grid leads from the input to the output: it does not look like a resize of it.",
    "Another layout or scaling would hide one: save the values just before and just after the resize,"
    " with no transpose, division or normalisation between them.",
)
NO_KERNEL = "No known kernel reproduces the output on the measured grid; the closest is given."
NEAREST_IS_COARSE = "Nearest shows each coordinate only to within half a pixel, so nearby lines fit as well."
ONNXRUNTIME_ONLY = "This is onnxruntime's result; the specification's arithmetic gives other values here."


def read_as_integers(dtype: np.dtype) -> str:
    bounds = " from 0 to 255" if dtype == np.uint8 else ""
    return f"Both hold only whole numbers{bounds}, so they were read as {dtype}."


def too_coarse(footprint: float) -> str:
    return (
        f"Each output stands for {footprint:,.0f} input values. No call that states the size reproduces it,"
        " and that is too coarse to recover a scale or a grid from; try a larger output."
    )


def channel_order(swap: ColourSwap | None, source: int = 0, target: int = 0) -> str:
    """What was done to the channels, which were on axis `source` and are on `target`."""
    changes = [f"reversed ({swap.name})"] if swap else []
    if source != target:
        changes.append(f"moved from axis {source} to {target}")
    return " and ".join(changes)


def reordered(code: str, order: str) -> str:
    return f"The output is more than a resize: it is {code} with the channels {order}."


def constant_output(value: float) -> str:
    return f"The output is {value:g} everywhere, though the input varies."


def misses(count: int, total: int, first: tuple[int, ...]) -> str:
    return f"The fit reproduces all but {count:,} of {total:,} values; the first of those is at {list(first)}."


def cropped(shape: Shape, output_shape: Shape, crop: Mapping[int, tuple[int, int]]) -> str:
    resized, kept = list(shape), [":"] * len(shape)
    for axis, (length, start) in crop.items():
        resized[axis] = length
        kept[axis] = f"{start}:{start + output_shape[axis]}"
    whole = "the input" if tuple(resized) == shape else f"a resize to {resized}"
    return f"The measured grid is that of a crop: [{', '.join(kept)}] of {whole}."


def rescaled(gain: float, bias: float) -> str:
    return f"The values were also changed, to about {gain:.4g} * resized {bias:+.4g}. Undo that, and identify again."


def length_depends_on_rounding(specified: Shape, in_onnxruntime: Shape) -> str:
    return (
        f"The length depends on float rounding: the specification gives {list(specified)} and onnxruntime"
        f" {list(in_onnxruntime)}. State sizes to be safe."
    )


def other_shape(expected: Shape, actual: Shape) -> str:
    return f"The stated resize gives {list(expected)}, but the output is {list(actual)}."


def other_layout(framework: str, layout: str, shape: Shape) -> str:
    return f"{framework} takes {layout}, so the result is {list(shape)}."


def other_type(target: str, target_type: np.dtype, source: str, source_type: np.dtype) -> str:
    return f"{target} returns {target_type}, {source} {source_type}."
