"""An image against a model's input: the output in the image's layout, and words for what was done to its values."""

import numpy as np

from resize_impl.identification.layouts import MOST_COLOURS
from resize_impl.identification.records import Undone


def lined_up(image: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, str]:
    """The output as HWC and what that took, if the image is HWC and the output has a batch axis or channels first."""
    batched = output.ndim == 4 and output.shape[0] == 1
    single = output[0] if batched else output
    if image.ndim == single.ndim == 3 and image.shape[2] <= MOST_COLOURS < min(image.shape[:2]):
        if single.shape[0] == image.shape[2] and min(single.shape[1:]) > MOST_COLOURS:
            return single.transpose(1, 2, 0), "channels first" + " and a batch axis" * batched
        if batched and single.shape[2] == image.shape[2]:
            return single, "a batch axis"
    return output, ""


def change_text(rescaled: Undone) -> str:
    """Such as `output = resized / 255`."""
    gains, offsets = np.array(rescaled.gains), np.array(rescaled.offsets)
    order = rescaled.order and f", with the channels {rescaled.order} first"
    if not offsets.any() and _listed(1 / gains) == "255":
        return f"output = resized / 255{order}"
    line = f"output = resized * {_listed(gains)}" + f" + {_listed(offsets)}" * bool(offsets.any())
    if offsets.any() and (gains < 0.1).all():
        line += f", which is (resized / 255 - {_listed(-offsets / gains / 255)}) / {_listed(1 / gains / 255)}"
    return line + order


def _listed(values: np.ndarray) -> str:
    texts = [f"{value + 0.0:.4g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"
