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
        sheet.boxes([(left, top, right, bottom)], "panel")
        sheet.text(left + width / 2, top + height / 2, chart.note, NORMAL, at=0.5)
        return
    sheet.segments([[(left, bottom - at * height), (right, bottom - at * height)] for at, _ in chart.y_ticks], "line")
    sheet.segments([[(left, bottom), (right, bottom)]], "quiet")
    sheet.segments([[(left + at * width, bottom), (left + at * width, bottom + 5)] for at, _ in chart.x_ticks], "quiet")
    for at, label in chart.y_ticks:
        sheet.text(left - 8, bottom - at * height, label, at=1)
    for at, label in chart.x_ticks:
        sheet.text(left + at * width, bottom + 17, label, at=0.5)
    sheet.text(left, bottom + 41, chart.x_label)
    sheet.text(right, bottom + 41, chart.note, at=1)
    crowd = sum(len(series.x) for series in chart.series if series.kind != "line") / width
    for series in chart.series:
        _draw_series(sheet, series, left + series.x * width, bottom - series.y * height, bottom, width, crowd)
    for line, (x, y, label) in enumerate(chart.marks):
        at, level = left + x * width, top - 4 - MARK_LINE * (len(chart.marks) - line - 0.5)
        sheet.curve([at, at], [level - 7, bottom - y * height], "differ", linewidth=1, linestyle=(0, (2, 2)))
        sheet.text(at + (-7 if x > 0.5 else 7), level, label, SMALL, "differ", bold=True, at=x > 0.5)


def _draw_series(
    sheet: Sheet, series: Series, x: np.ndarray, y: np.ndarray, bottom: float, width: int, crowd: float
) -> None:
    dot = 6 if crowd < 0.1 else 4 if crowd < 1 else 2.5
    if series.kind == "bars":
        half = max(series.width * width / 2 - 0.5, 0.5)
        sheet.boxes([(at - half, top, at + half, bottom) for at, top in zip(x, y, strict=True)], series.ink)
    elif series.kind == "line":
        sheet.curve(x, y, series.ink, linewidth=2 if len(x) < 300 else 1.2, marker="o" if len(x) == 1 else "")
    elif series.kind == "diamonds":
        size = 9 if len(x) < 40 else dot
        sheet.curve(x, y, series.ink, linestyle="", marker="D", markersize=size, markeredgewidth=0)
    else:
        if series.kind == "stems":
            ends = np.stack([x, y, x, np.full_like(x, bottom)], axis=1).reshape(-1, 2, 2)
            sheet.segments(ends, series.ink, 2 if crowd < 0.1 else 1)
        sheet.curve(x, y, series.ink, linestyle="", marker="o", markersize=dot, markeredgewidth=0)


def _draw_key(sheet: Sheet, series: Series, x: float, y: float) -> None:
    if series.kind == "line":
        sheet.curve([x - 8, x + 8], [y, y], series.ink, linewidth=2)
    else:
        marker = {"bars": "s", "diamonds": "D"}.get(series.kind, "o")
        sheet.curve([x], [y], series.ink, marker=marker, markersize=9, markeredgewidth=0)
