"""An image against a model's input: the output in the image's layout, and words for what was done to its values."""

import numpy as np

from compare_tensors.core.tensor import Box, Shape
from resize_impl.frameworks.framework import IMAGE_RANK
from resize_impl.identification.layouts import MOST_COLOURS, find_layout
from resize_impl.identification.records import Undone

_SHORTEST_SIDE = 8  # of an image inside margins
_LARGEST_NORMALISING_GAIN = 0.1  # under this, bytes were divided by 255 and then by a standard deviation


def lined_up(image: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, str]:
    """The output as HWC and what that took, if the image is HWC and the output has a batch axis or channels first."""
    batched = output.ndim == IMAGE_RANK and output.shape[0] == 1
    single = output[0] if batched else output
    if image.ndim == single.ndim == IMAGE_RANK - 1 and image.shape[2] <= MOST_COLOURS < min(image.shape[:2]):
        if single.shape[0] == image.shape[2] and min(single.shape[1:]) > MOST_COLOURS:
            return single.transpose(1, 2, 0), "channels first and a batch axis" if batched else "channels first"
        if batched and single.shape[2] == image.shape[2]:
            return single, "a batch axis"
    return output, ""


def inside_margins(shape: Shape, output: np.ndarray) -> Box | None:
    """What is left of the output without a margin of one colour, if it has one after or around the image."""
    spatial = find_layout(shape, output.shape).spatial
    differs = output != output[tuple(slice(-1 if axis in spatial else 0, None) for axis in range(output.ndim))]
    box = [slice(0, length) for length in output.shape]
    for axis in spatial:
        kept = np.flatnonzero(differs.any(tuple(other for other in range(output.ndim) if other != axis)))
        if kept.size < _SHORTEST_SIDE:
            return None
        box[axis] = slice(int(kept[0]), int(kept[-1]) + 1)
    return tuple(box) if output[tuple(box)].size < output.size else None


def change_text(rescaled: Undone) -> str:
    """Such as `output = resized / 255`."""
    gains, offsets = np.array(rescaled.gains), np.array(rescaled.offsets)
    order = rescaled.order and f", with the channels {rescaled.order} first"
    if not offsets.any() and _listed(1 / gains) == "255":
        return f"output = resized / 255{order}"
    line = "output = resized"
    if _listed(gains) != "1" or not offsets.any():
        line += f" * {_listed(gains)}"
    if offsets.any():
        line += f" + {_listed(offsets)}"
    if offsets.any() and (gains < _LARGEST_NORMALISING_GAIN).all():
        line += f", which is (resized / 255 - {_listed(-offsets / gains / 255)}) / {_listed(1 / gains / 255)}"
    return line + order


def _listed(values: np.ndarray) -> str:
    texts = [f"{value + 0.0:.4g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"
