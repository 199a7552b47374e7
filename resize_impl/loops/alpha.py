"""Pillow's 8-bit premultiplication by alpha, which keeps the colour of clear pixels out of their neighbours."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import types

from ..memory import allocate
from .caching import compiled


@cache
def _loop(channels: int, divides: bool) -> Callable[[np.ndarray, np.ndarray], None]:
    """A pixel is one little-endian word, which lets LLVM take many at a time."""
    alpha_shift = 8 * (channels - 1)

    def run(pixels: np.ndarray, results: np.ndarray) -> None:
        for n in range(len(pixels)):
            alpha = np.int32(pixels[n] >> alpha_shift)
            result = alpha << alpha_shift
            for shift in range(0, alpha_shift, 8):
                colour = np.int32((pixels[n] >> shift) & 255)
                if divides:  # Where alpha is 0 the colour is left as it is.
                    quotient = np.float32(np.int32(colour * 255)) / np.float32(np.int32(alpha or 255))
                    result |= np.int32(min(quotient, np.float32(255))) << shift
                else:
                    product = np.uint16(colour * alpha + 128)
                    result |= ((product + (product >> 8)) >> 8) << shift
            results[n] = result

    word = types.Integer.from_bitwidth(8 * channels, signed=False)
    signature = types.none(types.Array(word, 1, "C", readonly=True, aligned=False), word[::1])
    return compiled(run, f"alpha {channels} {divides}", signature)


def _changed(image: np.ndarray, divides: bool) -> np.ndarray:
    channels, result = image.shape[-1], allocate(image.size)
    _loop(channels, divides)(np.ascontiguousarray(image).ravel().view(f"u{channels}"), result.view(f"u{channels}"))
    return result.reshape(image.shape)


def premultiplied(image: np.ndarray) -> np.ndarray:
    return _changed(image, divides=False)


def divided(image: np.ndarray) -> np.ndarray:
    return _changed(image, divides=True)
