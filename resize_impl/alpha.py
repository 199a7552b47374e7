"""Pillow's 8-bit premultiplication by alpha, which keeps the colour of clear pixels out of their neighbours."""

import numpy as np


def premultiplied(image: np.ndarray) -> np.ndarray:
    result = image.copy()
    for channel in range(image.shape[-1] - 1):
        product = image[..., channel].astype(np.uint16) * image[..., -1] + 128
        result[..., channel] = (product + (product >> 8)) >> 8
    return result


def divided(image: np.ndarray) -> np.ndarray:
    """Undo it, in place. Where alpha is 0 the colour is left as it is."""
    divisor = np.where(image[..., -1] == 0, np.uint8(255), image[..., -1])
    for channel in range(image.shape[-1] - 1):
        image[..., channel] = np.minimum(image[..., channel].astype(np.uint16) * 255 // divisor, 255)
    return image
