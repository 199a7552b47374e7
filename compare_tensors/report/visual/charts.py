"""Each chart as plain data, with coordinates from 0 to 1, so that the picture and the page draw the same one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from compare_tensors.core.wording import counted, cut_apart, number, printable, share
from compare_tensors.preview import Preview, ranks, shades
from compare_tensors.preview.summary import Histogram
from compare_tensors.report.visual import axes
from compare_tensors.report.visual.axes import Tick
from compare_tensors.report.visual.members import Absent, members
from compare_tensors.report.visual.views import Panel
from compare_tensors.results import Comparison
from compare_tensors.results.graph import Step
from compare_tensors.results.resize import Coordinates

MOST_MARKS = 5
LEAST_SHARE = 0.001
MOST_COORDINATES = 400
LEAST_DECADES = 3  # of a histogram, so that one bar does not fill it
LABEL_WIDTHS = (56, 44, 34, 26, 18)  # letters

Mark = tuple[float, float, tuple[str, ...]]  # a point, and its label in ever shorter forms


@dataclass(frozen=True)
class Series:
    kind: str  # "line", "dots", "diamonds", "stems" or "bars"
    ink: str
    label: str
    x: np.ndarray
    y: np.ndarray
    width: float = 0.0  # of a bar


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: tuple[Tick, ...]
    y_ticks: tuple[Tick, ...]
    series: tuple[Series, ...]
    marks: tuple[Mark, ...] = ()  # each label has a line above the plot, in this order
    note: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "series", tuple(series for series in self.series if len(series.x)))


def histogram_chart(histogram: Histogram) -> Chart:
    beside = ((histogram.equal, "equal"), (histogram.nonfinite, "off by NaN or infinity"))
    note = ", ".join(f"{count:,} {what}" for count, what in beside if count)
    chart = Chart("Histogram of errors", "absolute error", (), (), (), note=note and f"not drawn: {note}")
    if not histogram.passing:
        return replace(chart, x_label="", note=note or "no value counts")
    failing = np.array(histogram.failing)
    totals = failing + histogram.passing
    edges = (histogram.first + histogram.octaves * np.arange(len(totals) + 1)) * math.log10(2)
    spare = max(0.0, LEAST_DECADES - (edges[-1] - edges[0])) / 2
    across, up = axes.decades(edges[0] - spare, edges[-1] + spare), axes.counts(int(totals.max()))
    edges = across.place(edges)
    width = float(edges[1] - edges[0])

    def bars(ink: str, label: str, counts: np.ndarray, shown: np.ndarray) -> Series:
        return Series("bars", ink, label, edges[:-1][shown] + width / 2, up.place(counts[shown]), width)

    series = (
        bars("quiet", "within tolerance", totals, totals > failing),
        bars("differ", "outside", failing, failing > 0),
    )
    return replace(chart, x_ticks=across.ticks, y_ticks=up.ticks, series=series)


def profile_chart(preview: Preview) -> Chart | None:
    """The largest error of each channel or slice, if there are several."""
    layout, found = preview.layout, preview.summary
    if len(found.profile) <= 1:
        return None
    errors, failing = ranks.error(found.profile), ranks.status(found.profile) == ranks.FAILING
    across, up = axes.positions(0, len(errors) * found.profile_step), axes.error_sizes(errors)
    x, y = (np.arange(len(errors)) + 0.5) / len(errors), up.place(errors)
    long = [str(axis) for axis in layout.stack if layout.shape[axis] > 1]
    return Chart(
        "Largest error of each slice",
        f"axis {long[0]}" if len(long) == 1 else f"axes {', '.join(long)}, flattened",
        across.ticks,
        up.ticks,
        (
            Series("stems", "quiet", "within tolerance", x[~failing], y[~failing]),
            Series("stems", "differ", "outside", x[failing], y[failing]),
        ),
        note=f"the worst of every {found.profile_step:,}" if found.profile_step > 1 else "",
    )


def vector_chart(panel: Panel) -> Chart:
    """A vector reads better as a curve than as a strip of colours."""
    plane, values, painted = panel.plane, shades.real(panel.values)[0], panel.shades[0]
    across = axes.positions(0, plane.grid.columns.stop, 5)
    x, ordinary = across.place(plane.column[0]), painted < shades.RAMP
    if panel.role == "error":
        up = axes.error_sizes(values[ordinary])
        y, ticks = up.place(values), up.ticks
        passing, failing = ordinary & ~plane.failing[0], ordinary & plane.failing[0]
        series = [
            Series("dots", "quiet" if panel.palette == "error" else "accent", "", x[passing], y[passing]),
            Series("diamonds", "differ", "outside", x[failing], y[failing]),
        ]
    else:
        assert panel.scale is not None
        ticks = ((0.5, panel.ends[0]),) if panel.scale.low == panel.scale.high else tuple(enumerate(panel.ends))
        series = [Series("line", "accent", "", x[ordinary], panel.scale.fraction(values[ordinary]))]
    nan = "NaN or inf" if panel.role == "error" else "NaN"
    for shade, ink, name in ((shades.NAN, "nan", nan), (shades.INFINITE, "infinite", "infinite")):
        at = x[painted == shade]
        series.append(Series("stems", ink, name, at, np.ones_like(at)))
    return Chart(panel.title, "index", across.ticks, ticks, tuple(series))


def trend_chart(comparison: Comparison) -> Chart | None:
    """Error along the graph, or else against position in the set."""
    if comparison.graph and comparison.graph.steps:
        return _graph_chart(comparison.graph.steps)
    return _set_chart(comparison) if len(members(comparison)) > 1 and not comparison.lone else None


def _graph_chart(steps: Sequence[Step]) -> Chart:
    def measured(values: list[float | None]) -> tuple[np.ndarray, np.ndarray]:
        at = [position for position, value in enumerate(values) if value is not None]
        return np.array(at, np.int64), np.array([values[position] for position in at], np.float64)

    added_at, added = measured([step.added for step in steps])
    carried_at, carried = measured([step.accumulated for step in steps])
    culprits = [position for position, step in enumerate(steps) if step.culprit]
    culprit_errors = [_culprit_error(steps[at]) for at in culprits]
    across, up = axes.positions(0, len(steps), 10), axes.error_sizes([*added, *carried, *culprit_errors], "∞")
    x, y = across.place(culprits), up.place(culprit_errors)
    return Chart(
        "Relative L2 error along the graph",
        "node, in order of execution",
        across.ticks,
        up.ticks,
        (
            Series("stems", "quiet", "added by the node", across.place(added_at), up.place(added)),
            Series("line", "accent", "accumulated", across.place(carried_at), up.place(carried)),
            Series("diamonds", "differ", "culprit", x, y),
        ),
        _marks([(x[n], y[n], "", steps[at].node) for n, at in enumerate(culprits[:MOST_MARKS])]),
    )


def share_chart(comparison: Comparison) -> Chart | None:
    """Where a lossy model's error comes from, with the largest shares named."""
    steps = comparison.graph.steps if comparison.graph else ()
    shares = np.array([step.share or 0.0 for step in steps])
    if not shares.any():
        return None
    across, up = axes.positions(0, len(steps), 10), axes.percents(float(shares.max()))
    x, y = across.place(np.arange(len(steps))), up.place(shares)
    top = [at for at in np.argsort(-shares, kind="stable")[:MOST_MARKS] if shares[at]]
    return Chart(
        "Each node's share of the outputs' error",
        "node, in order of execution",
        across.ticks,
        up.ticks,
        (Series("stems", "accent", "", x[shares > 0], y[shares > 0]), Series("diamonds", "differ", "", x[top], y[top])),
        _marks([(x[at], y[at], f"{share_text(steps[at])}: ", steps[at].node) for at in top]),
    )


def share_text(step: Step) -> str:
    if (step.share or 0) < LEAST_SHARE:
        return f"<{share(LEAST_SHARE, 1)}"
    return f"{'about ' if step.share_estimated else ''}{share(step.share or 0, 1)}"


def _culprit_error(step: Step) -> float:
    """One that has no figure changed the shape, or made nothing to measure."""
    return next(error for error in (step.added, step.accumulated, math.inf) if error is not None)


def _set_chart(comparison: Comparison) -> Chart:
    tensors = members(comparison)
    errors = np.array([result.severity for result in tensors])
    verdicts = np.array([result.verdict for result in tensors])
    across, up = axes.positions(0, len(tensors), 10), axes.error_sizes(errors, "∞")
    x, y = across.place(np.arange(len(tensors))), up.place(errors)

    def series(verdict: str, kind: str, ink: str, label: str) -> Series:
        return Series(kind, ink, label, x[verdicts == verdict], y[verdicts == verdict])

    absent = {at: f"{each.status}: " for at, each in enumerate(tensors) if isinstance(each, Absent)}
    named = dict(islice(((at, role) for at, role in absent.items() if verdicts[at] != "match"), 1))
    if differing := [at for at in np.flatnonzero(verdicts == "differ").tolist() if at not in absent]:
        first, worst = differing[0], max(differing, key=lambda at: errors[at])
        named |= {first: ""} if first == worst else {worst: "worst: ", first: "first: "}
    return Chart(
        "Relative L2 error of each tensor",
        "position in the set",
        across.ticks,
        up.ticks,
        (
            series("match", "dots", "quiet", "matches"),
            series("incomplete", "stems", "incomplete", "incomplete"),
            series("differ", "diamonds", "differ", "differs"),
        ),
        _marks([(x[at], y[at], role, tensors[at].name) for at, role in named.items()]),
        note="" if np.isfinite(errors).all() else "∞: NaN, infinity, another shape, or not compared",
    )


def _marks(points: list[tuple[float, float, str, str]]) -> tuple[Mark, ...]:
    """A label runs from its point towards the middle, so the outermost go highest and few leaders cross one."""
    ordered = sorted(points, key=lambda point: -abs(point[0] - 0.5))
    cuts = [cut_apart((name for *_, name in points), width) for width in LABEL_WIDTHS]
    return tuple(
        (float(x), float(y), tuple(dict.fromkeys(role + printable(cut[name]) for cut in cuts)))
        for x, y, role, name in ordered
    )


def coordinate_charts(coordinates: Coordinates) -> list[Chart]:
    """Where each output index samples the input and, given both, how far that is from where it should."""
    expected, measured = (np.array(side or (), np.float64) for side in (coordinates.expected, coordinates.measured))
    across = axes.positions(0, max(len(expected), len(measured), 1))

    def chart(title: str, *curves: tuple[str, str, str, np.ndarray], note: str = "") -> Chart:
        values = np.concatenate([curve[-1] for curve in curves])
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        spare = max(0.0, 1 - (high - low)) / 2  # rounding noise is not blown up to fill the chart
        up, series = axes.linear(low - spare, high + spare), []
        for kind, ink, label, sources in curves:
            at = np.flatnonzero(np.isfinite(sources))
            at = at[:: len(at) // MOST_COORDINATES + 1]
            series.append(Series(kind, ink, label, across.place(at), up.place(sources[at])))
        return Chart(title, "output index", across.ticks, up.ticks, tuple(series), note=note)

    axis = f"Axis {coordinates.axis}"
    ink = "differ" if len(expected) else "accent"
    both = ("line", "accent", "expected", expected), ("dots", ink, "measured", measured)
    charts = [chart(f"{axis}: source coordinate", *both)]
    common = min(len(expected), len(measured))
    gap = measured[:common] - expected[:common]
    if np.isfinite(gap).any():
        largest = float(np.abs(gap[np.isfinite(gap)]).max())
        note = f"up to {number(largest)} input pixels"
        if len(expected) != len(measured):
            note = f"{counted(len(measured), 'output')} for {len(expected):,} expected; {note}"
        curves = ("line", "accent", "", np.zeros(common)), ("dots", "differ", "", gap)
        charts.append(chart(f"{axis}: measured minus expected", *curves, note=note))
    return charts
