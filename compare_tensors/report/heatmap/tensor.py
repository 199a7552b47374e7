"""Drawing one tensor: reference, candidate and error side by side, with the histogram below."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Patch
from numpy.lib.stride_tricks import sliding_window_view

from compare_tensors.core.dtypes import is_integral, wide
from compare_tensors.core.wording import bracketed, number
from compare_tensors.preview import Limits, shades
from compare_tensors.preview.landmarks import Kind
from compare_tensors.preview.planes import Grid, Plane
from compare_tensors.report.heatmap.plots import draw_charts
from compare_tensors.report.heatmap.sheet import INKS, NORMAL, Sheet, columns, text_width
from compare_tensors.report.visual.axes import round_numbers
from compare_tensors.report.visual.charts import histogram_chart, profile_chart, vector_chart
from compare_tensors.report.visual.palette import LIGHT
from compare_tensors.report.visual.views import (
    NoPicture,
    Panel,
    TensorView,
    downsampling,
    is_vector,
    landmark_name,
    panels,
    stored_text,
    views,
)
from compare_tensors.results import TensorResult

LEFTS, PANEL = columns(3)
LEAST_WIDTH, LEAST_HEIGHT, CLOSE_UP_HEIGHT = 200, 110, 250
TITLE_ROOM, TICK_ROOM, BAR_ROOM, LEGEND_ROOM = 30, 42, 44, 26
IMAGE_LIMITS = Limits(cells=(PANEL // 2) ** 2 * 2, side=PANEL // 2 + 8, planes=1)  # about two pixels a cell
VECTOR_LIMITS = Limits(cells=4096, side=2048, planes=1)
WRITTEN_CELLS = 8  # up to this many a side, each cell has its value written in it
SMALL_CELL = 6  # pixels; a lone mismatch under this size is overlooked, unless it is ringed
SPARSE = 0.03  # mismatches in a smaller share of the cells are drawn thicker
MOST_RINGS = 24
LUMA, MID_GREY = (0.3, 0.59, 0.11), 130  # on a cell lighter than this, writing is dark


def draw_tensor(sheet: Sheet, result: TensorResult) -> None:
    vector = is_vector(result)
    try:
        found = views(result, VECTOR_LIMITS if vector else IMAGE_LIMITS)
    except NoPicture as reason:
        sheet.paragraph(str(reason), ink="muted")
        return
    for view in found:
        sheet.paragraph(_caption(view), ink="muted")
    sheet.top += NORMAL
    shown = [panel for view in found for panel in panels(view, view.preview.planes[0])]
    view, preview = found[0], found[0].preview
    ringed = preview.layout.position(preview.landmark.index) if preview.landmark else (0, 0)
    if vector and max(panel.shades.size for panel in shown) > WRITTEN_CELLS:
        draw_charts(sheet, [vector_chart(panel) for panel in shown], height=260)
    else:
        _draw_panels(sheet, shown, ringed)
    if "error" not in view.roles:
        return
    if preview.close_up and not (vector or result.identical):
        sheet.paragraph("Close-up around the worst, one cell a value.", ink="muted")
        width, height = _size(preview.close_up.grid, CLOSE_UP_HEIGHT)
        for panel, left in zip(panels(view, preview.close_up), LEFTS, strict=True):
            _draw_cells(sheet.axes(left, sheet.top + 8, width, height), panel, width, height, ringed)
        sheet.top += height + TICK_ROOM + NORMAL
    charts = (histogram_chart(preview.summary.histogram), profile_chart(preview))
    draw_charts(sheet, [chart for chart in charts if chart], height=190)


def _caption(view: TensorView) -> str:
    layout, plane, alone = view.preview.layout, view.preview.planes[0], len(view.roles) == 1
    landmarks = [each for each in view.preview.summary.landmarks if each.kind in (Kind.WORST, Kind.STRAY)]
    sentences = []
    if layout.planes > 1:
        sentences.append(
            f"Slice {layout.label(plane.number)}, {'the worst' if landmarks else 'one'} of {layout.planes:,}."
        )
    for landmark in landmarks:
        name, where = landmark_name(landmark), f" at {bracketed(landmark.index)}" if landmark.index else ""
        name += " finite" if landmark.kind is Kind.WORST and len(landmarks) > 1 else ""
        values = f"reference {stored_text(landmark.reference)}, candidate {stored_text(landmark.candidate)}"
        sentences.append(f"{name[0].upper()}{name[1:]}{where}: {values}.")
    caption = " ".join([*sentences, downsampling(plane.grid, alone)]).strip()
    return f"{view.roles[0].title()}: {caption}" if alone and caption else caption


def _draw_panels(sheet: Sheet, shown: Sequence[Panel], ringed: tuple[int, int]) -> None:
    top, bottoms = sheet.top + TITLE_ROOM, []
    for panel, left in zip(shown, LEFTS, strict=False):
        width, height = _size(panel.plane.grid, PANEL)
        sheet.write(panel.title, left, bold=True)
        _draw_cells(sheet.axes(left, top, width, height), panel, width, height, ringed)
        bottoms.append(_draw_key(sheet, panel, left, top + height + TICK_ROOM))
    sheet.top = max(bottoms) + NORMAL


def _size(grid: Grid, tallest: int) -> tuple[int, int]:
    """In proportion, unless that leaves a sliver or less than two pixels a cell."""
    rows, across = grid.shape
    aspect = (grid.rows.stop - grid.rows.start) / (grid.columns.stop - grid.columns.start)
    height = LEAST_HEIGHT if rows == 1 else int(np.clip(max(PANEL * aspect, 2 * rows), LEAST_HEIGHT, tallest))
    if max(grid.shape) <= WRITTEN_CELLS:
        return PANEL, height
    return int(np.clip(max(height / aspect, 2 * across), LEAST_WIDTH, PANEL)), height


def _draw_cells(axes: Axes, panel: Panel, width: int, height: int, ringed: tuple[int, int]) -> None:
    plane, grid = panel.plane, panel.plane.grid
    colours = LIGHT.colours(panel.palette)[panel.shades]
    # The last cell is as wide as the others, though it may cover fewer values.
    left, right = grid.columns[0] - 0.5, grid.columns[-1] + grid.columns.step - 0.5
    top, bottom = grid.rows[0] - 0.5, grid.rows[-1] + grid.rows.step - 0.5
    axes.imshow(colours, extent=(left, right, bottom, top))
    axes.autoscale(False)
    axes.spines[:].set_position(("outward", SMALL_CELL))  # so that a wrong edge is not taken for the frame
    label_width = text_width(f"{grid.columns.stop:,}") + 2 * NORMAL
    _number_axis(axes.xaxis, grid.columns, most=int(width / label_width))
    _number_axis(axes.yaxis, grid.rows, most=height // (3 * NORMAL))
    cell_height, cell_width = height / grid.shape[0], width / grid.shape[1]
    if max(grid.shape) <= WRITTEN_CELLS:
        _write_values(axes, panel, colours, cell_width)
    elif plane.failing.any():
        cells = [grid.cell(*ringed)]
        if panel.role == "error" and min(cell_width, cell_height) < SMALL_CELL and plane.failing.mean() < SPARSE:
            thick = (plane.column[plane.failing], plane.row[plane.failing], (SMALL_CELL - 1) ** 2)
            axes.scatter(*thick, colours[plane.failing] / 255, marker="s", linewidths=0, clip_on=False)
        if panel.role == "error" and max(cell_width, cell_height) < SMALL_CELL:
            cells += _lone_mismatches(plane)
        down, across = (np.array(cells) + 0.5).T
        x, y = left + across * grid.columns.step, top + down * grid.rows.step
        size = NORMAL + 1.5 * min(cell_width, cell_height)
        for ink, thickness in (("paper", 4), ("text", 1.5)):
            axes.plot(x, y, "o", ms=size, mfc="none", mec=INKS[ink], mew=thickness, clip_on=False, zorder=3)


def _number_axis(axis: Axis, cells: range, most: int) -> None:
    ticks = round_numbers(cells.start, cells.stop - 1, most, whole=True) if cells.stop > 1 else []
    axis.set_ticks(ticks, [f"{tick:,.0f}" for tick in ticks])


def _write_values(axes: Axes, panel: Panel, colours: np.ndarray, cell_width: float) -> None:
    grid = panel.plane.grid
    values = panel.values if is_integral(panel.values.dtype) else wide(panel.values)
    digits = 6 if cell_width > text_width("-0.0000000") else 3
    for row, column in np.argwhere(panel.shades != shades.MASKED):
        text = number(values[row, column].item(), digits).replace("nan", "NaN")
        size = NORMAL * min(1, 0.9 * cell_width / text_width(text))
        ink = "text" if colours[row, column] @ LUMA > MID_GREY else "paper"
        axes.text(grid.columns[column], grid.rows[row], text, size=size, color=INKS[ink], ha="center", va="center")


def _lone_mismatches(plane: Plane) -> list[tuple[int, int]]:
    """Those with one other at most within two cells, unless they abound."""
    nearby = sliding_window_view(np.pad(plane.failing, 2), (5, 5))[plane.failing].sum(axis=(1, 2))
    cells = np.argwhere(plane.failing)[nearby <= 2]
    return list(map(tuple, cells)) if len(cells) <= MOST_RINGS else []


def _draw_key(sheet: Sheet, panel: Panel, left: float, top: float) -> float:
    """The colour bar, and the special colours that occur. Returns where they end."""
    colours = LIGHT.colours(panel.palette)
    passing, failing = np.split(colours[: shades.RAMP], [shades.FIRST_FAILING])
    low, high = panel.ends
    if panel.palette == "value":
        ramp, labels = colours[: shades.RAMP], {0.0: low}
    elif panel.scale is None:
        ramp, labels = passing, {0.0: "within tolerance"}
    else:
        ramp = np.vstack([passing.repeat(2, axis=0), failing])  # twice as wide, to fit its label
        labels = {0.0: "within tolerance", 1 - len(failing) / len(ramp): low}
    axes = sheet.axes(left, top, PANEL, 10)
    axes.imshow(ramp[None], extent=(0, 1, 0, 1))
    axes.set_axis_off()
    for at, label in {**labels, 1.0: high}.items():
        axes.text(at, -2, label, color=INKS["muted"], ha="right" if at == 1 else "left")
    nan = "off by NaN or infinity" if panel.role == "error" else "NaN"
    names = {shades.NAN: nan, shades.INFINITE: "infinite", shades.MASKED: "masked out"}
    patches = [Patch(color=colours[shade] / 255, label=name) for shade, name in names.items() if shade in panel.shades]
    if not patches:
        return top + BAR_ROOM
    axes.legend(handles=patches, loc="upper left", bbox_to_anchor=(0, -3), ncols=len(patches))
    return top + BAR_ROOM + LEGEND_ROOM
