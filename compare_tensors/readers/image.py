"""PNG and JPEG as `numpy.asarray` gives Pillow's image: no palette, no rotation, no colour profile."""

import warnings

import numpy as np
from PIL import Image

from compare_tensors.core.tensor import ArrayTensor, Origin, Tensor
from compare_tensors.readers.source import Malformed, Source, library

_ORIENTATION = 0x0112


def read(source: Source) -> Tensor:
    with library("PNG or JPEG image"), warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(source.location, formats=("PNG", "JPEG"))
        except Image.DecompressionBombError:
            raise Malformed("has more pixels than Pillow will decode; save it as .npy") from None
        with image:
            if image.format == "PNG" and source.head[24] == 16 and source.head[25] != 0:
                raise Malformed("a 16-bit colour PNG, of which Pillow keeps only 8 bits; save it as .npy")
            if getattr(image, "is_animated", False) and image.format == "PNG":
                raise Malformed("an animated PNG; save each frame on its own")
            values = np.asarray(image)
            values = values.view(np.uint8) != 0 if image.mode == "1" else values  # Pillow's true is 255
            turned = image.getexif().get(_ORIENTATION, 1) != 1
    notes: tuple[str, ...] = ("its EXIF orientation was not applied; OpenCV and browsers apply it",) if turned else ()
    notes += ("its palette's indices were read, not their colours",) if image.mode == "P" else ()
    return ArrayTensor(values, Origin(str(image.format).lower(), source.path, notes=notes))
