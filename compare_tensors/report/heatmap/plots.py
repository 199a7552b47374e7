"""Drawing charts, whose coordinates run from 0 to 1."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from compare_tensors.report.heatmap.sheet import INKS, NORMAL, Sheet, columns, drawable
from compare_tensors.report.visual.charts import Chart, Series

TITLE_ROOM, LABEL_ROOM = 44, 70  # above and below a plot
MARK_LINE = 20
DOT_SIZES = (2.5, 7)  # in a crowd, and with room to spare


def draw_charts(sheet: Sheet, charts: Sequence[Chart], height: int) -> None:
    """Side by side."""
    marks_room = MARK_LINE * max(len(chart.marks) for chart in charts)
    lefts, width = columns(len(charts))
    for chart, left in zip(charts, lefts, strict=True):
        sheet.write(chart.title, left, bold=True)
        axes = sheet.axes(left, sheet.top + TITLE_ROOM + marks_room, width, height)
        if not chart.series:
            axes.set(xticks=[], yticks=[], facecolor=INKS["panel"])
            axes.text(0.5, 0.5, chart.note, size=NORMAL, color=INKS["muted"], ha="center", va="center")
            continue
        _draw_frame(axes, chart)
        _draw_marks(axes, chart, height)
        for series in chart.series:
            _draw_series(axes, series, width)
        if any(series.label for series in chart.series):
            level = 1 + (TITLE_ROOM + marks_room - NORMAL / 3) / height
            axes.legend(loc="upper right", bbox_to_anchor=(1, level), ncols=len(chart.series))
    sheet.top += TITLE_ROOM + marks_room + height + LABEL_ROOM


def _draw_frame(axes: Axes, chart: Chart) -> None:
    for axis, ticks in ((axes.xaxis, chart.x_ticks), (axes.yaxis, chart.y_ticks)):
        axis.set_ticks([at for at, _ in ticks], [label for _, label in ticks])
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.grid(axis="y")
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.spines["bottom"].set_color(INKS["quiet"])
    axes.set_xlabel(chart.x_label, loc="left")
    beside_label = ("axes fraction", axes.xaxis.label)
    axes.annotate(chart.note, (1, 0), xycoords=beside_label, ha="right", va="bottom", color=INKS["muted"])


def _draw_marks(axes: Axes, chart: Chart, height: int) -> None:
    """Each label has a line of its own above the plot, and runs towards the middle."""
    ink = INKS["differ"]
    for line, (x, y, (label, *_)) in enumerate(reversed(chart.marks), 1):
        level = 1 + MARK_LINE * line / height
        axes.vlines(x, y, level, ink, "dotted", linewidth=1, clip_on=False)
        side = "right" if x > 1 - x else "left"
        ground = {"facecolor": INKS["paper"], "linewidth": 0, "pad": 1}  # it may lie across another's leader
        beside: dict[str, Any] = {"xytext": (-8 if side == "right" else 8, 0), "textcoords": "offset points"}
        axes.annotate(
            drawable(label),
            (x, level),
            color=ink,
            weight="bold",
            ha=side,
            va="top",
            bbox=ground,
            annotation_clip=False,
            **beside,
        )


def _draw_series(axes: Axes, series: Series, width: int) -> None:
    x, y, ink = series.x, series.y, INKS[series.ink]
    smallest, largest = DOT_SIZES
    size = min(max(width / len(x) / 2, smallest), largest)
    if series.kind == "bars":
        axes.bar(x, y, series.width, color=ink, edgecolor=INKS["paper"], label=series.label)
    elif series.kind == "line" and len(x) > 1:
        axes.plot(x, y, color=ink, linewidth=min(size / 2, 2), label=series.label, clip_on=False)
    else:
        if series.kind == "stems":
            axes.vlines(x, 0, y, ink, linewidth=size / 4, clip_on=False)
        marker = "D" if series.kind == "diamonds" else "o"
        axes.plot(x, y, marker, color=ink, ms=size, mew=0, label=series.label, clip_on=False, zorder=3)
