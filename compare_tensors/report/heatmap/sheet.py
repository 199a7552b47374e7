"""A white sheet that grows downwards, drawn on in pixels from its top left.

Pillow does the drawing, in the font that matplotlib carries. Importing matplotlib takes longer than a whole picture.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from compare_tensors.core.wording import printable
from compare_tensors.report.visual.palette import LIGHT

WIDTH = 1640
MARGIN = 40
SMALL, NORMAL, HEADING, HEADLINE = 14, 16, 18, 25
LINE_HEIGHT = 1.45
FINE = 3  # Pillow's shapes have hard edges, so they are drawn this many times larger and then reduced
NO_LETTER = "\uffff"


class Sheet:
    def __init__(self) -> None:
        self.top = MARGIN  # where the next thing goes
        self._marks: list[Callable[[Image.Image], object]] = []  # painted once the height is known
        self._texts: list[Callable[[ImageDraw.ImageDraw], object]] = []  # and these over them

    def width(self, text: str, size: int, bold: bool = False) -> float:
        return _font(size, bold).getlength(_drawable(text, bold))

    def text(
        self, x: float, y: float, text: str, size: int = SMALL, ink: str = "muted", bold: bool = False, at: float = 0
    ) -> float:
        """One line centred on the height `y`, with the share `at` of it left of `x`. Returns its width."""
        width, font, text = self.width(text, size, bold), _font(size, bold), _drawable(text, bold)
        origin = round(x - at * width), round(y + 0.36 * size)
        self._texts.append(lambda pen: pen.text(origin, text, LIGHT.inks[ink], font, anchor="ls"))
        return width

    def paragraph(
        self, text: str, size: int = NORMAL, ink: str = "muted", bold: bool = False, left: float = MARGIN
    ) -> None:
        """Wrapped to the sheet, and cut after three lines."""
        rest, room = _drawable(text[:1000], bold), WIDTH - MARGIN - left - size
        widths = {letter: self.width(letter, size, bold) for letter in set(rest)}
        for last in (False, False, True):
            if not rest:
                break
            fits = int(np.searchsorted(np.cumsum([widths[letter] for letter in rest]), room))
            space = rest.rfind(" ", fits // 2, fits) if fits < len(rest) else -1
            end = fits if space < 0 else space
            line, rest = rest[:end], rest[end:].lstrip()
            self.text(left, self.top + size * LINE_HEIGHT / 2, line + "…" * (last and bool(rest)), size, ink, bold)
            self.top += round(size * LINE_HEIGHT)

    def rule(self) -> None:
        self.box(MARGIN, self.top + 18, WIDTH - MARGIN, self.top + 18, "line")
        self.top += 36

    def box(self, left: float, top: float, right: float, bottom: float, ink: str) -> None:
        """On whole pixels, and at least one thick, so that it also serves for an upright or level line."""
        left, top = round(left), round(top)
        edges = left, top, max(round(right), left + 1), max(round(bottom), top + 1)
        self._marks.append(partial(Image.Image.paste, im=LIGHT.inks[ink], box=edges))

    def image(self, left: int, top: int, width: int, height: int, colours: np.ndarray) -> None:
        """RGB cells, stretched without blending."""
        cells = Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST)
        self._marks.append(partial(Image.Image.paste, im=cells, box=(left, top)))

    def line(self, x: ArrayLike, y: ArrayLike, ink: str, width: float) -> None:
        with self._stencil(x, y, ink, width) as (pen, points):
            pen.line(points, 255, round(width * FINE))

    def dots(self, x: ArrayLike, y: ArrayLike, ink: str, size: float) -> None:
        with self._stencil(x, y, ink, size) as (pen, points):
            for point in dict.fromkeys(points):
                pen.circle(point, size * FINE / 2, 255)

    def rings(self, x: ArrayLike, y: ArrayLike, ink: str, size: float, width: float) -> None:
        with self._stencil(x, y, ink, size + width) as (pen, points):
            for point in points:
                pen.circle(point, (size + width) * FINE / 2, outline=255, width=round(width * FINE))

    def diamonds(self, x: ArrayLike, y: ArrayLike, ink: str, size: float) -> None:
        reach = round(0.7 * size * FINE)
        with self._stencil(x, y, ink, size) as (pen, points):
            for at, level in dict.fromkeys(points):
                pen.polygon([(at - reach, level), (at, level - reach), (at + reach, level), (at, level + reach)], 255)

    @contextmanager
    def _stencil(
        self, x: ArrayLike, y: ArrayLike, ink: str, margin: float
    ) -> Iterator[tuple[ImageDraw.ImageDraw, list[tuple[int, int]]]]:
        """A pen, and the points in its coordinates. What it draws takes the ink, with smooth edges."""
        points = np.column_stack((x, y))
        corner = np.floor(points.min(axis=0) - margin).astype(int)
        width, height = (FINE * math.ceil(length) for length in points.max(axis=0) + margin - corner)
        stencil = Image.new("L", (width, height))
        yield ImageDraw.Draw(stencil), list(map(tuple, np.rint((points - corner) * FINE).astype(int).tolist()))
        mask = stencil.reduce(FINE)
        self._marks.append(partial(Image.Image.paste, im=LIGHT.inks[ink], box=tuple(corner.tolist()), mask=mask))

    def save(self, path: Path, title: str) -> None:
        canvas = Image.new("RGB", (WIDTH, self.top + MARGIN // 2), LIGHT.inks["paper"])
        for paint in self._marks:
            paint(canvas)
        pen = ImageDraw.Draw(canvas)
        for write in self._texts:
            write(pen)
        about = PngInfo()
        about.add_itxt("Title", printable(title))
        with open(path, "wb") as file:
            canvas.save(file, "PNG", pnginfo=about, compress_level=2)


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    """Where a distribution has moved the file, Pillow looks for it among the system's fonts."""
    package = find_spec("matplotlib")
    folder = Path((package and package.origin) or "").parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(folder / f"DejaVuSans{'-Bold' * bold}.ttf", size, layout_engine=ImageFont.Layout.BASIC)


def _drawable(text: str, bold: bool) -> str:
    """Letters that the font lacks are spelled as escapes, where they would all be the same empty box."""
    return "".join(
        letter if letter.isascii() or _shape(letter, bold) != _shape(NO_LETTER, bold) else ascii(letter)[1:-1]
        for letter in printable(text)
    )


@cache
def _shape(letter: str, bold: bool) -> bytes:
    return bytes(_font(NORMAL, bold).getmask(letter))
