"""Colours. Scales run in lightness and along blue to yellow, which colour-blind readers also tell apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compare_tensors.preview import shades

VIRIDIS = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
SPECIAL = {shades.NAN: "#ff2fe0", shades.INFINITE: "#c4f4ff"}


@dataclass(frozen=True)
class Theme:
    inks: Mapping[str, str]  # by role; the page has each as a CSS variable
    passing: tuple[str, ...]
    failing: tuple[str, ...]

    def colours(self, palette: str) -> np.ndarray:
        """RGB bytes for each shade of the "value" or the "error" palette."""
        if palette == "value":
            ramp = _ramp(VIRIDIS, shades.RAMP)
        else:
            passing = _ramp(self.passing, shades.FIRST_FAILING)
            ramp = np.vstack([passing, _ramp(self.failing, shades.RAMP - shades.FIRST_FAILING)])
        table = np.zeros((256, 3), np.uint8)
        table[: len(ramp)] = ramp
        for shade, colour in {**SPECIAL, shades.MASKED: self.inks["masked"]}.items():
            table[shade] = _rgb(colour)
        return table


LIGHT = Theme(
    inks={
        "paper": "#ffffff",
        "panel": "#f5f6f8",
        "line": "#dfe2e8",
        "text": "#1a1e26",
        "muted": "#5c6575",
        "quiet": "#9aa3b2",
        "accent": "#1f63c6",
        "differ": "#c2410c",
        "match": "#0b6e8a",
        "incomplete": "#8a6100",
        "nan": SPECIAL[shades.NAN],
        "infinite": "#35b6d9",
        "masked": "#7d8594",
    },
    passing=("#f7f8fa", "#b7bfcc"),
    failing=("#fca636", "#e8590c", "#b01d1d", "#4d0a12"),
)
DARK = Theme(
    inks={
        "paper": "#12151b",
        "panel": "#1b1f28",
        "line": "#2e3441",
        "text": "#e7eaf0",
        "muted": "#9da6b6",
        "quiet": "#667085",
        "accent": "#74aaff",
        "differ": "#ff9457",
        "match": "#5cc8e6",
        "incomplete": "#ecc94b",
        "nan": SPECIAL[shades.NAN],
        "infinite": SPECIAL[shades.INFINITE],
        "masked": "#7d8594",
    },
    passing=("#191d25", "#414958"),
    failing=("#cf4a17", "#f98a2b", "#ffc863", "#fff3c9"),
)


def _rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))


def _ramp(stops: Sequence[str], length: int) -> np.ndarray:
    positions = np.linspace(0, len(stops) - 1, length)
    channels = np.array([_rgb(stop) for stop in stops]).T
    return np.rint([np.interp(positions, range(len(stops)), channel) for channel in channels]).T
