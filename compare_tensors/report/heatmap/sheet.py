"""A figure that is filled from the top down, and is as tall as what it holds. Lengths are in pixels."""

import io
import textwrap
from contextlib import AbstractContextManager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, Bbox

from compare_tensors.core.after_fork import exclusive
from compare_tensors.core.wording import printable
from compare_tensors.report.visual.palette import LIGHT

DPI = 72  # so that matplotlib's points are pixels
WIDTH, MARGIN = 1640, 40
GUTTER, GAP = 62, 24  # left of a plot, for its ticks, and right of it
SMALL, NORMAL, HEADING, HEADLINE = 14, 16, 18, 25
LINE_HEIGHT = 1.45
MOST_LINES, MOST_LETTERS = 3, 1000  # of a paragraph
FONT = "DejaVu Sans"  # comes with matplotlib
INKS = LIGHT.inks
STYLE = {
    "font.family": FONT,
    "font.size": SMALL,
    "text.parse_math": False,
    "text.color": INKS["text"],
    "axes.edgecolor": INKS["line"],
    "axes.labelcolor": INKS["muted"],
    "axes.titlesize": NORMAL,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "xtick.major.pad": 6,
    "xtick.color": INKS["quiet"],
    "xtick.labelcolor": INKS["muted"],
    "ytick.labelcolor": INKS["muted"],
    "ytick.major.size": 0,
    "ytick.major.pad": 7,
    "grid.color": INKS["line"],
    "image.aspect": "auto",
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "legend.labelcolor": INKS["muted"],
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": 1,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
}


def own_style() -> AbstractContextManager[None]:
    """Sets the user's matplotlibrc and rcParams aside for a while."""
    return style.context(STYLE, after_reset=True)


class ReportFigure(Figure):
    def png(self) -> bytes:
        file = io.BytesIO()
        with exclusive, own_style():
            FigureCanvasAgg(self).print_png(file, metadata={"Title": self.get_label()})
        return file.getvalue()

    _repr_png_ = png  # a notebook shows a plain Figure only once pyplot has been imported


class Sheet:
    """To be made and filled under `own_style`. Positions count from the top left."""

    def __init__(self) -> None:
        self.top: float = MARGIN  # where the next thing goes
        self._figure = ReportFigure(dpi=DPI)
        self._to_figure = Affine2D()  # set by `finish`, when the height is known
        self._transform = self._to_figure + self._figure.transFigure
        self._boxes: dict[Axes, Bbox] = {}

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        axes = self._figure.add_axes((0, 0, 1, 1))
        self._boxes[axes] = Bbox.from_extents(left, top + height, left + width, top)
        return axes

    def write(self, text: str, left: float, size: int = NORMAL, ink: str = "text", bold: bool = False) -> None:
        """On the current line, without moving on."""
        font = _font(size, bold)
        self._figure.text(left, self.top + size, drawable(text), font=font, color=INKS[ink], transform=self._transform)

    def paragraph(
        self, text: str, size: int = NORMAL, ink: str = "text", bold: bool = False, left: float = MARGIN
    ) -> None:
        text = drawable(text[:MOST_LETTERS])
        room = WIDTH - MARGIN - left
        lines, letters = [text] if text else [], len(text)
        while (widest := max((text_width(line, size, bold) for line in lines), default=0)) > room and letters > 1:
            letters = max(int(letters * room / widest), 1)
            lines = textwrap.wrap(text, letters, max_lines=MOST_LINES, placeholder="…", break_on_hyphens=False)
        for line in lines:
            self.write(line, left, size, ink, bold)
            self.top += round(size * LINE_HEIGHT)

    def rule(self) -> None:
        level = self.top + NORMAL
        line = Line2D((MARGIN, WIDTH - MARGIN), (level, level), color=INKS["line"], lw=1, transform=self._transform)
        self._figure.add_artist(line)
        self.top = level + NORMAL

    def finish(self, title: str) -> ReportFigure:
        height = self.top + MARGIN / 2
        self._figure.set_size_inches(WIDTH / DPI, height / DPI)
        self._figure.set_label(printable(title))
        self._to_figure.scale(1 / WIDTH, -1 / height).translate(0, 1)
        for axes, box in self._boxes.items():
            axes.set_position(box.transformed(self._to_figure))
        return self._figure


def columns(count: int) -> tuple[range, int]:
    """The left edges of `count` plots side by side, and the width of each."""
    pitch = (WIDTH - 2 * MARGIN + GAP) // count
    return range(MARGIN + GUTTER, WIDTH, pitch)[:count], pitch - GUTTER - GAP


def text_width(text: str, size: int = NORMAL, bold: bool = False) -> float:
    return RendererAgg(1, 1, DPI).get_text_width_height_descent(drawable(text), _font(size, bold), ismath=False)[0]


def drawable(text: str) -> str:
    """Letters that the font lacks are spelled as escapes, where they would all be the same empty box."""
    faces = [get_font(findfont(_font(NORMAL, bold))) for bold in (False, True)]
    missing = {letter for letter in set(text) if not all(face.get_char_index(ord(letter)) for face in faces)}
    return printable("".join(ascii(letter)[1:-1] if letter in missing else letter for letter in text))


def _font(size: int, bold: bool) -> FontProperties:
    return FontProperties(family=FONT, size=size, weight="bold" if bold else "normal")
