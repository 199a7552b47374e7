"""Drawing a chart on the sheet."""

from collections.abc import Sequence

import numpy as np

from compare_tensors.report.heatmap.sheet import MARGIN, NORMAL, SMALL, WIDTH, Sheet
from compare_tensors.report.visual.charts import Chart, Series

GUTTER = 62  # for the labels of the vertical axis
GAP = 24
MARK_LINE = 20


def columns(count: int) -> list[tuple[int, int]]:
    """The left edge and the width of each of `count` plots side by side."""
    pitch = (WIDTH - 2 * MARGIN + GAP) // count
    return [(MARGIN + GUTTER + pitch * column, pitch - GUTTER - GAP) for column in range(count)]


def draw_charts(sheet: Sheet, charts: Sequence[Chart], height: int = 190) -> None:
    """A row of charts."""
    top = sheet.top + 44 + MARK_LINE * max(len(chart.marks) for chart in charts)
    for chart, (left, width) in zip(charts, columns(len(charts)), strict=True):
        _draw_chart(sheet, chart, left, top, width, height)
    sheet.top = top + height + 70


def _draw_chart(sheet: Sheet, chart: Chart, left: int, top: int, width: int, height: int) -> None:
    right, bottom = left + width, top + height
    sheet.text(left, sheet.top + 12, chart.title, NORMAL, "text", bold=True)
    edge = float(right)
    for series in reversed([series for series in chart.series if series.label]):
        edge -= sheet.text(edge, sheet.top + 12, series.label, at=1) + 14
        _draw_key(sheet, series, edge, sheet.top + 12)
        edge -= 28
    if not chart.series:
        sheet.box(left, top, right, bottom, "panel")
        sheet.text(left + width / 2, top + height / 2, chart.note, NORMAL, at=0.5)
        return
    for at, label in chart.y_ticks:
        sheet.box(left, bottom - at * height, right, bottom - at * height, "line")
        sheet.text(left - 8, bottom - at * height, label, at=1)
    sheet.box(left, bottom, right, bottom, "quiet")
    for at, label in chart.x_ticks:
        sheet.box(left + at * width, bottom, left + at * width, bottom + 5, "quiet")
        sheet.text(left + at * width, bottom + 17, label, at=0.5)
    sheet.text(left, bottom + 41, chart.x_label)
    sheet.text(right, bottom + 41, chart.note, at=1)
    crowd = sum(len(series.x) for series in chart.series if series.kind != "line") / width
    for series in chart.series:
        _draw_series(sheet, series, left + series.x * width, bottom - series.y * height, bottom, width, crowd)
    for line, (x, y, label) in enumerate(chart.marks):
        at, level = left + x * width, top - 4 - MARK_LINE * (len(chart.marks) - line - 0.5)
        for dash in range(round(level - 7), round(bottom - y * height), 4):
            sheet.box(at, dash, at, dash + 2, "differ")
        sheet.text(at + (-7 if x > 0.5 else 7), level, label, SMALL, "differ", bold=True, at=x > 0.5)


def _draw_series(
    sheet: Sheet, series: Series, x: np.ndarray, y: np.ndarray, bottom: float, width: int, crowd: float
) -> None:
    dot = 6 if crowd < 0.1 else 4 if crowd < 1 else 2.5
    if series.kind == "bars":
        half = max(series.width * width / 2 - 0.5, 0.5)
        for at, top in zip(x, y, strict=True):
            sheet.box(at - half, top, at + half, bottom, series.ink)
    elif series.kind == "line" and len(x) > 1:
        sheet.line(x, y, series.ink, 2 if len(x) < 300 else 1.2)
    elif series.kind == "diamonds":
        sheet.diamonds(x, y, series.ink, 9 if len(x) < 40 else dot)
    else:
        for at, top in zip(x, y, strict=True) if series.kind == "stems" else ():
            sheet.box(at - (crowd < 0.1), top, at + (crowd < 0.1), bottom, series.ink)
        sheet.dots(x, y, series.ink, dot)


def _draw_key(sheet: Sheet, series: Series, x: float, y: float) -> None:
    if series.kind == "line":
        sheet.box(x - 8, y - 1, x + 8, y + 1, series.ink)
    elif series.kind == "bars":
        sheet.box(x - 5, y - 5, x + 5, y + 5, series.ink)
    else:
        (sheet.diamonds if series.kind == "diamonds" else sheet.dots)([x], [y], series.ink, 9)
