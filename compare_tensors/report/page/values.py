"""Tensor values for the page: one compressed payload a tensor, within one budget of bytes for them all."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import orjson

from compare_tensors.core import progress
from compare_tensors.core.dtypes import kind_of
from compare_tensors.preview import Limits
from compare_tensors.preview.planes import Plane
from compare_tensors.report.visual.charts import Chart, histogram_chart, profile_chart
from compare_tensors.report.visual.views import NoPicture, TensorView, downsampling, is_vector, panels, views
from compare_tensors.results import TensorResult

MOST_TENSORS = 1200
MOST_CELLS = 2**18  # a tensor: a 512 x 512 plane, or an image of 3 x 224 x 224, is whole
LEAST_CELLS = 64
MOST_PLANES = 512
SIDE = 1024
PAYLOAD_OVERHEAD = 900  # bytes, roughly, for its histogram and labels
PROFILE_CELLS = 4000  # a payload smaller than this goes without the chart of slices
NO_ROOM = "Its values were left out to keep this page small. To see them, compare it alone with --only."


def payloads(results: Sequence[TensorResult], budget: int) -> Iterator[str | NoPicture]:
    """For each result, its payload or the reason why it has none. Earlier ones get more room."""
    count = min(len(results), MOST_TENSORS, max(1, budget // (4 * PAYLOAD_OVERHEAD)))
    falling = 1 / np.arange(1, count + 1)
    weights = falling / falling.sum() + 1 / max(count, 1)
    shares = weights / np.cumsum(weights[::-1])[::-1]  # of what the earlier ones have left
    with progress.track("Drawing", count) as advance:
        for result, share in zip(results, shares, strict=False):
            try:
                payload = _payload(result, int(budget * share))
                if len(payload) > budget:
                    raise NoPicture(NO_ROOM)
                budget -= len(payload)
                yield payload
            except NoPicture as reason:
                yield reason
            advance(1)
    yield from [NoPicture(NO_ROOM)] * (len(results) - count)


def packed(content: object, data: bytes = b"") -> str:
    """Base64 of the deflated JSON, a zero byte and the data. It can hold no markup."""
    text = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return base64.b64encode(zlib.compress(text + b"\0" + data, 1)).decode()


def chart_data(chart: Chart) -> dict[str, object]:
    """Coordinates are rounded well below a pixel, and finer across, where they tell 20,000 nodes apart."""
    series = [
        vars(one) | {"x": one.x.round(5), "y": one.y.round(3), "width": round(one.width, 4)} for one in chart.series
    ]
    ticks = {name: [(round(float(at), 4), label) for at, label in vars(chart)[name]] for name in ("x_ticks", "y_ticks")}
    return vars(chart) | ticks | {"series": series}


def _payload(result: TensorResult, room: int) -> str:
    cells = min(max((room - PAYLOAD_OVERHEAD) // _cell_bytes(result), LEAST_CELLS), MOST_CELLS)
    data = bytearray()
    found = views(result, Limits(cells, cells if is_vector(result) else SIDE, min(MOST_PLANES, cells // 32)))
    return packed([_view(view, data, with_profile=cells >= PROFILE_CELLS) for view in found], bytes(data))


def _cell_bytes(result: TensorResult) -> int:
    """In base64 and before compression: two values, three shades and a position."""
    names = (result.dtype_reference, result.dtype_candidate)
    return (sum(16 if "128" in name else 8 if "64" in name else 4 for name in names) + 4) * 4 // 3


def _view(view: TensorView, data: bytearray, with_profile: bool) -> dict[str, object]:
    preview = view.preview
    charts = [histogram_chart(preview.summary.histogram), profile_chart(preview) if with_profile else None]
    return {
        **asdict(preview.layout),
        "roles": view.roles,
        "slices": preview.layout.planes,
        "worst": preview.planes[0].number,
        "planes": [_plane(view, plane, data) for plane in sorted(preview.planes, key=lambda plane: plane.number)],
        "close_up": preview.close_up and _plane(view, preview.close_up, data),
        "charts": [chart_data(chart) for chart in charts if chart and "error" in view.roles],
    }


def _plane(view: TensorView, plane: Plane, data: bytearray) -> dict[str, object]:
    def stored(values: np.ndarray) -> tuple[str, int, int]:
        """First bytes together, then second bytes, and so on: that deflates far better."""
        flat = np.ascontiguousarray(values, _typed_array(values.dtype)).ravel()
        start = len(data)
        data.extend(flat.view(np.uint8).reshape(flat.size, -1).T.tobytes())
        return flat.dtype.str[1:], start, flat.size

    def offsets(positions: np.ndarray, axis: range) -> tuple[str, int, int] | None:
        within = (positions - axis.start) % axis.step
        return stored(within.astype(np.min_scalar_type(axis.step))) if axis.step > 1 else None

    layout, grid = view.preview.layout, plane.grid
    return {
        "number": plane.number,
        "index": layout.index(plane.number),
        "label": layout.label(plane.number),
        "rows": (grid.rows.start, grid.rows.stop, grid.rows.step),
        "columns": (grid.columns.start, grid.columns.stop, grid.columns.step),
        "offsets": (offsets(plane.row, grid.rows), offsets(plane.column, grid.columns)),
        "worst": int(plane.ranks.argmax()),
        "note": downsampling(grid, alone=len(view.roles) == 1),
        "panels": [
            {
                "title": panel.title,
                "ends": panel.ends,
                "palette": panel.palette,
                "scaled": panel.scale is not None,
                "shades": stored(panel.shades),
                "values": None if panel.role == "error" else stored(panel.values),
            }
            for panel in panels(view, plane)
        ],
    }


def _typed_array(dtype: np.dtype) -> str:
    """A little-endian type that JavaScript reads, and that holds these values exactly."""
    kind, size = kind_of(dtype), dtype.itemsize
    if kind in "fc":
        least = 4 if kind == "f" else 8
        size = min(max(size, least), 2 * least)
    return f"<{kind}{size}"
