"""A white sheet that grows downwards, drawn on in pixels from its top left. The only importer of matplotlib.

Marks go straight onto the figure: matplotlib's axes and ticks would take most of the time.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.image import FigureImage
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from compare_tensors.report.visual.palette import LIGHT
from compare_tensors.wording import printable

WIDTH = 1640
MARGIN = 40
SMALL, NORMAL, HEADING, HEADLINE = 14, 16, 18, 25
LINE_HEIGHT = 1.45


class Face:
    """DejaVu Sans, which matplotlib carries, in one weight."""

    def __init__(self, weight: str) -> None:
        self.path = Path(findfont(FontProperties(family="DejaVu Sans", weight=weight)))
        self.widths: dict[str, float] = {}

    def drawable(self, text: str) -> str:
        """Letters that the font lacks are spelled as escapes, where they would all be the same empty box."""
        font = get_font(self.path)
        return "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in printable(text))

    def width(self, text: str, size: float) -> float:
        font = get_font(self.path)
        font.set_size(100, 72)
        for letter in set(text) - self.widths.keys():
            self.widths[letter] = font.load_char(ord(letter)).linearHoriAdvance / 65536 / 100
        return size * sum(map(self.widths.__getitem__, text))


class Sheet:
    def __init__(self) -> None:
        self.top = MARGIN  # where the next thing goes
        self.figure = Figure(dpi=72, facecolor=LIGHT.inks["paper"])
        self.pixels = Affine2D()  # set when the height is known
        self.faces = {False: Face("normal"), True: Face("bold")}
        self.images: list[tuple[FigureImage, int]] = []

    def width(self, text: str, size: float, bold: bool = False) -> float:
        return self.faces[bold].width(self.faces[bold].drawable(text), size)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = SMALL,
        ink: str = "muted",
        bold: bool = False,
        at: float = 0,
    ) -> float:
        """One line centred on the height `y`, with the share `at` of it left of `x`. Returns its width."""
        face = self.faces[bold]
        text = face.drawable(text)
        width = face.width(text, size)
        style = {
            "font": FontProperties(fname=face.path, size=size),
            "color": LIGHT.inks[ink],
            "parse_math": False,
        }
        self.figure.text(x - at * width, y + 0.36 * size, text, style, transform=self.pixels, zorder=3)
        return width

    def paragraph(
        self, text: str, size: float = NORMAL, ink: str = "muted", bold: bool = False, left: float = MARGIN
    ) -> None:
        """Wrapped to the sheet, and cut after three lines."""
        face, room = self.faces[bold], WIDTH - MARGIN - left
        rest = face.drawable(text[:1000])
        for last in (False, False, True):
            if not rest:
                break
            fits = int(np.searchsorted(np.cumsum([face.width(letter, size) for letter in rest]), room - size))
            space = rest.rfind(" ", fits // 2, fits) if fits < len(rest) else -1
            end = fits if space < 0 else space
            line, rest = rest[:end], rest[end:].lstrip()
            self.text(left, self.top + size * LINE_HEIGHT / 2, line + "…" * (last and bool(rest)), size, ink, bold)
            self.top += round(size * LINE_HEIGHT)

    def rule(self) -> None:
        self.segments([[(MARGIN, self.top + 18), (WIDTH - MARGIN, self.top + 18)]], "line")
        self.top += 36

    def segments(self, ends: Any, ink: str, width: float = 1) -> None:
        lines = LineCollection(ends, colors=LIGHT.inks[ink], linewidths=width, transform=self.pixels, zorder=0)
        self.figure.add_artist(lines)

    def boxes(self, boxes: Sequence[Sequence[float]], ink: str, filled: bool = True) -> None:
        """Each is (left, top, right, bottom)."""
        corners = [[(left, top), (right, top), (right, low), (left, low)] for left, top, right, low in boxes]
        fill, edge = (LIGHT.inks[ink], "none") if filled else ("none", LIGHT.inks[ink])
        self.figure.add_artist(PolyCollection(corners, facecolors=fill, edgecolors=edge, transform=self.pixels))

    def curve(self, x: ArrayLike, y: ArrayLike, ink: str, **style: Any) -> None:
        self.figure.add_artist(Line2D(x, y, color=LIGHT.inks[ink], transform=self.pixels, **style))

    def image(self, left: int, top: int, width: int, height: int, colours: np.ndarray) -> None:
        """RGB cells, stretched without blending."""
        rows, columns = (
            np.arange(size) * cells // size for size, cells in zip((height, width), colours.shape, strict=False)
        )
        self.images.append((self.figure.figimage(colours[rows][:, columns], left, zorder=-1), top + height))

    def save(self, path: Path, title: str) -> None:
        height = self.top + MARGIN // 2
        self.figure.set_size_inches((WIDTH + 0.01) / 72, (height + 0.01) / 72)
        self.pixels.scale(1, -1).translate(0, height)
        for image, bottom in self.images:
            image.oy = height - bottom
        canvas = FigureCanvasAgg(self.figure)
        canvas.draw()
        about = PngInfo()
        about.add_itxt("Title", printable(title))
        Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(
            path, "PNG", pnginfo=about, compress_level=2
        )


@contextmanager
def new_sheet() -> Iterator[Sheet]:
    """The user's own matplotlib style, which may even call LaTeX, is set aside meanwhile."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        yield Sheet()
