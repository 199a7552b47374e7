"""Drawing one tensor: reference, candidate and error side by side, with the histogram below."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from compare_tensors.core.dtypes import is_integral, wide
from compare_tensors.core.wording import bracketed, number
from compare_tensors.preview import Limits, shades
from compare_tensors.preview.planes import Plane
from compare_tensors.report.heatmap.plots import columns, draw_charts
from compare_tensors.report.heatmap.sheet import NORMAL, SMALL, Sheet
from compare_tensors.report.visual import axes
from compare_tensors.report.visual.charts import Chart, Series, histogram_chart, profile_chart
from compare_tensors.report.visual.palette import LIGHT
from compare_tensors.report.visual.views import NoPicture, Panel, View, downsampling, is_vector, panels, spelled, views
from compare_tensors.results import TensorResult

COLUMNS = columns(3)
PANEL = COLUMNS[0][1]
IMAGE_LIMITS = Limits(cells=(PANEL // 2) ** 2 * 2, side=PANEL // 2 + 8, planes=1)  # about two pixels a cell
VECTOR_LIMITS = Limits(cells=4096, side=2048, planes=1)
WRITTEN_CELLS = 8  # up to this many a side, each cell has its value written in it
RINGED_CELLS = 24  # up to this many lone mismatches, each is circled
SPECIAL_NAMES = {shades.NAN: "NaN", shades.INFINITE: "infinite", shades.MASKED: "masked out"}


def draw_tensor(sheet: Sheet, result: TensorResult) -> None:
    vector = is_vector(result)
    try:
        found = views(result, VECTOR_LIMITS if vector else IMAGE_LIMITS)
    except NoPicture as reason:
        sheet.paragraph(str(reason))
        return
    for view in found:
        if caption := _caption(view):
            sheet.paragraph(caption)
    sheet.top += 14
    shown = [(view, view.preview.planes[0]) for view in found]
    if vector and max(plane.ranks.size for _, plane in shown) > WRITTEN_CELLS:
        draw_charts(sheet, [_curve(plane, panel) for view, plane in shown for panel in panels(view, plane)], 260)
    else:
        _draw_row(sheet, shown, PANEL)
    view, preview = found[0], found[0].preview
    if "error" in view.roles:
        if preview.close_up and not vector:
            sheet.paragraph("Close-up around the worst, one cell a value.")
            sheet.top += 8
            _draw_row(sheet, [(view, preview.close_up)], 250, titled=False)
        sheet.top += 10
        draw_charts(
            sheet, [chart for chart in (histogram_chart(preview.survey.histogram), profile_chart(preview)) if chart]
        )


def _caption(view: View) -> str:
    layout, plane, alone = view.preview.layout, view.preview.planes[0], len(view.roles) == 1
    cell = plane.worst
    erring = plane.errors[cell] != 0 or plane.failing[cell]
    sentences = []
    if layout.planes > 1:
        sentences.append(
            f"Slice {layout.label(plane.number)}, {'the worst' if erring else 'one'} of {layout.planes:,}."
        )
    if erring:
        index = layout.index(plane.number, int(plane.row[cell]), int(plane.column[cell]))
        values = f"reference {spelled(plane.reference[cell])}, candidate {spelled(plane.candidate[cell])}"
        sentences.append(f"Worst{f' at {bracketed(index)}' if index else ''}: {values}.")
    caption = " ".join([*sentences, downsampling(plane.grid, alone)]).strip()
    return f"{view.roles[0].title()}: {caption}" if alone and caption else caption


def _draw_row(sheet: Sheet, shown: Sequence[tuple[View, Plane]], tallest: int, titled: bool = True) -> None:
    top, lowest = sheet.top + 30 * titled, 0
    drawn = [(plane, panel) for view, plane in shown for panel in panels(view, plane)]
    for (plane, panel), (left, _) in zip(drawn, COLUMNS, strict=False):
        width, height = _size(plane, tallest)
        _draw_cells(sheet, plane, panel, left, top, width, height)
        if titled:
            sheet.text(left, sheet.top + 12, panel.title, NORMAL, "text", bold=True)
            _draw_key(sheet, panel, left, top + height + 36)
        keyed = titled and bool((panel.shades >= shades.RAMP).any())
        lowest = max(lowest, top + height + 40 + 44 * titled + 26 * keyed)
    sheet.top = lowest


def _size(plane: Plane, tallest: int) -> tuple[int, int]:
    """In proportion, unless that leaves a sliver or less than two pixels a cell."""
    grid = plane.grid
    aspect = (grid.rows.stop - grid.rows.start) / (grid.columns.stop - grid.columns.start)
    height = int(np.clip(max(PANEL * aspect, 2 * grid.shape[0]), 110, 110 if grid.shape[0] == 1 else tallest))
    few = max(grid.shape) <= WRITTEN_CELLS
    return PANEL if few else int(np.clip(max(height / aspect, 2 * grid.shape[1]), 200, PANEL)), height


def _draw_cells(sheet: Sheet, plane: Plane, panel: Panel, left: int, top: int, width: int, height: int) -> None:
    colours = _colours(panel)[panel.shades]
    sheet.box(left - 1, top - 1, left + width + 1, top + height + 1, "line")
    sheet.image(left, top, width, height, colours)
    label_width = max(65, int(sheet.width(f"{plane.grid.columns.stop:,}", SMALL)) + 30)
    rows, across = _ticks(plane.grid.rows, height // 45), _ticks(plane.grid.columns, width // label_width)
    for at, label in rows:
        sheet.text(left - 7, top + at * height, label, at=1)
    for at, label in across:
        sheet.text(left + at * width, top + height + 15, label, at=0.5)
    cell_height, cell_width = height / len(colours), width / colours.shape[1]
    if max(plane.grid.shape) <= WRITTEN_CELLS:
        values = plane.errors if panel.role == "error" else getattr(plane, panel.role)
        values = values if is_integral(values.dtype) else wide(values)
        digits = 3 if cell_width < 100 else 6
        for (row, column), value in np.ndenumerate(values):
            text = "" if panel.shades[row, column] == shades.MASKED else number(value.item(), digits)
            size = min(NORMAL, int(NORMAL * (cell_width - 6) / (sheet.width(text, NORMAL) or 1)))
            ink = "text" if colours[row, column] @ (0.3, 0.59, 0.11) > 130 else "paper"
            x, y = left + (column + 0.5) * cell_width, top + (row + 0.5) * cell_height
            sheet.text(x, y, text.replace("nan", "NaN"), size, ink, at=0.5)
    elif plane.failing.any():
        specks = _specks(plane.failing) if panel.role == "error" and max(cell_width, cell_height) < 6 else []
        cells = np.array([plane.worst, *specks])
        x, y = left + (cells[:, 1] + 0.5) * cell_width, top + (cells[:, 0] + 0.5) * cell_height
        ring = 18 + 1.2 * min(cell_width, cell_height)
        sheet.rings(x, y, "paper", ring, 4)
        sheet.rings(x, y, "text", ring, 1.5)


def _ticks(cells: range, most: int) -> list[axes.Tick]:
    """The last cell is as wide as the others, though it may cover fewer values."""
    covered = (cells.stop - cells.start) / (len(cells) * cells.step)
    ticks = axes.positions(cells.start, cells.stop, most).ticks if cells.stop > 1 else ()
    return [(at * covered, label) for at, label in ticks]


def _specks(failing: np.ndarray) -> list[np.ndarray]:
    """The mismatches that would be overlooked: those with hardly any others around them, unless they abound."""
    around = sliding_window_view(np.pad(failing, 2), (5, 5))[failing].sum(axis=(1, 2))
    specks = np.argwhere(failing)[around <= 2]
    return list(specks) if len(specks) <= RINGED_CELLS else []


def _colours(panel: Panel) -> np.ndarray:
    return LIGHT.error_colours() if panel.role == "error" else LIGHT.value_colours()


def _draw_key(sheet: Sheet, panel: Panel, left: int, top: int) -> None:
    colours, start, first, stop = _colours(panel)[None], left, 0, shades.RAMP
    if panel.role == "error":
        start += int(sheet.text(left, top + 24, "within tolerance")) + 24 if panel.scale else 0
        first, stop = (shades.FIRST_FAILING, stop) if panel.scale else (0, shades.FIRST_FAILING)
        if panel.scale:
            sheet.image(left, top, start - left - 12, 10, colours[:, :first])
        else:
            sheet.text(left, top + 24, "within tolerance")
    sheet.image(start, top, left + PANEL - start, 10, colours[:, first:stop])
    sheet.text(start, top + 24, panel.ends[0])
    sheet.text(left + PANEL, top + 24, panel.ends[1], at=1)
    for shade, name in SPECIAL_NAMES.items():
        if (panel.shades == shade).any():
            name = "off by NaN or infinity" if panel.role == "error" and shade == shades.NAN else name
            sheet.image(left, top + 43, 14, 14, colours[:, shade : shade + 1])
            left += 44 + int(sheet.text(left + 20, top + 50, name, SMALL))


def _curve(plane: Plane, panel: Panel) -> Chart:
    """A vector reads better as a curve than as a strip of colours."""
    across = axes.positions(0, plane.grid.columns.stop, 5)
    x, painted = across.place(plane.column[0]), panel.shades[0]
    ordinary = painted < shades.RAMP
    if panel.role == "error":
        up = axes.error_sizes(plane.errors[0][ordinary])
        y, ticks, failing = up.place(plane.errors[0]), up.ticks, plane.failing[0]
        passing, failing = ordinary & ~failing, ordinary & failing
        series = [
            Series("dots", "quiet", "", x[passing], y[passing]),
            Series("diamonds", "differ", "outside", x[failing], y[failing]),
        ]
    else:
        assert panel.scale is not None
        y = panel.scale.fraction(shades.real(getattr(plane, panel.role))[0][ordinary])
        ticks = ((0.5, panel.ends[0]),) if panel.scale.low == panel.scale.high else tuple(enumerate(panel.ends))
        series = [Series("line", "accent", "", x[ordinary], y)]
    for shade, ink in ((shades.NAN, "nan"), (shades.INFINITE, "infinite")):
        at = x[painted == shade]
        name = "NaN or inf" if panel.role == "error" else SPECIAL_NAMES[shade]
        series.append(Series("stems", ink, name, at, np.ones_like(at)))
    return Chart(panel.title, "index", across.ticks, ticks, tuple(series))
