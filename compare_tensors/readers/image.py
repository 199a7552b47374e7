"""PNG and JPEG as height, width and channels, with the values as stored: no rotation, no colour profile."""

import warnings

import numpy as np
from PIL import Image

from compare_tensors.core.tensor import ArrayTensor, Origin, Tensor
from compare_tensors.readers.source import Malformed, Source, library

_ORIENTATION = 0x0112


def read(source: Source) -> Tensor:
    with library("PNG or JPEG image"), warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(source.path, formats=("PNG", "JPEG"))
        except Image.DecompressionBombError:
            raise Malformed("has more pixels than Pillow will decode; save it as .npy") from None
        with image:
            if image.format == "PNG" and source.head[24] == 16 and source.head[25] != 0:
                raise Malformed("a 16-bit colour PNG, of which Pillow keeps only 8 bits; save it as .npy")
            if getattr(image, "is_animated", False) and image.format == "PNG":
                raise Malformed("an animated PNG; save each frame on its own")
            plain = {"1": "L", "P": "RGBA" if image.has_transparency_data else "RGB"}.get(image.mode)
            values = np.asarray(image.convert(plain) if plain else image)
            turned = image.getexif().get(_ORIENTATION, 1) != 1
    notes = ("its EXIF orientation was not applied; OpenCV and browsers apply it",) if turned else ()
    return ArrayTensor(np.atleast_3d(values), Origin(str(image.format).lower(), source.path, notes=notes))
