"""Tensor values for the page: one compressed payload a tensor, within one budget of bytes for them all."""

import base64
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np
import orjson

from compare_tensors.core import progress
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.wording import number
from compare_tensors.preview import Limits, Preview, ranks
from compare_tensors.preview.landmarks import Landmark
from compare_tensors.preview.layout import PlaneLayout
from compare_tensors.preview.planes import Plane
from compare_tensors.report.visual.charts import Chart, histogram_chart, profile_chart
from compare_tensors.report.visual.views import (
    NoPicture,
    TensorView,
    downsampling,
    is_vector,
    landmark_name,
    panels,
    stored_text,
    views,
)
from compare_tensors.results import TensorResult

MOST_TENSORS = 1200
MOST_CELLS = 2**18  # a tensor: a 512 x 512 plane, or an image of 3 x 224 x 224, is whole
LEAST_CELLS = 64
MOST_PLANES = 512
SIDE = 1024
PAYLOAD_OVERHEAD = 900  # bytes, roughly, for its histogram and labels
PROFILE_CELLS = 4000  # a payload smaller than this goes without the chart of slices
MOST_TURNED = 12  # tensors that can be drawn along other axes too; each pair of axes costs another pass
TURNED_SHARE = 0.3  # of such a tensor's room, at the least, goes to those views
MOST_TURNED_PLANES = 128


def payloads(results: Sequence[TensorResult], budget: int) -> Iterator[str | NoPicture | None]:
    """Each one's payload, the reason why it has none, or None for want of room. Earlier ones get more room."""
    count = min(len(results), MOST_TENSORS, max(1, budget // (4 * PAYLOAD_OVERHEAD)))
    falling = 1 / np.arange(1, count + 1)
    weights = falling / falling.sum() + 1 / max(count, 1)
    shares = weights / np.cumsum(weights[::-1])[::-1]  # of what the earlier ones have left
    with progress.track("Drawing", count) as advance:
        for at, (result, share) in enumerate(zip(results, shares, strict=False)):
            try:
                payload = _payload(result, int(budget * share), may_turn=at < MOST_TURNED)
                fits = len(payload) <= budget
                budget -= len(payload) if fits else 0
                yield payload if fits else None
            except NoPicture as reason:
                yield reason
            advance(1)
    yield from [None] * (len(results) - count)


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


def _payload(result: TensorResult, room: int, may_turn: bool) -> str:
    """For each viewer, its views along each pair of axes."""
    spare = (room - PAYLOAD_OVERHEAD) // _cell_bytes(result)
    others = PlaneLayout.of(result.shape_reference).alternatives() if may_turn and result.stats else []
    if spare * TURNED_SHARE < len(others) * PROFILE_CELLS / 4:
        others = []
    cells = min(max(int(spare * (1 - TURNED_SHARE)) if others else spare, LEAST_CELLS), MOST_CELLS)
    found = views(result, Limits(cells, cells if is_vector(result) else SIDE, min(MOST_PLANES, cells // 32)))
    if all(math.prod(view.preview.layout.shape) == 1 for view in found):
        raise NoPicture(" ".join(map(_single_values, found)))
    viewers = [[view] for view in found]
    for layout in others:
        each = min((spare - min(cells, math.prod(layout.shape))) // len(others), MOST_CELLS // 2)
        turned = found[0].preview.along(layout, Limits(each, SIDE, min(MOST_TURNED_PLANES, each // 32)))
        viewers[0].append(replace(found[0], preview=turned))
    data = bytearray()
    return packed([[_view(view, data, cells >= PROFILE_CELLS) for view in viewer] for viewer in viewers], bytes(data))


def _single_values(view: TensorView) -> str:
    sides = zip(view.roles, (view.preview.planes[0].reference, view.preview.planes[0].candidate), strict=False)
    return " ".join(f"The {role} is {stored_text(values.flat[0])}." for role, values in sides)


def _cell_bytes(result: TensorResult) -> int:
    """In base64 and before compression: two values, three shades and a position."""
    names = (result.dtype_reference, result.dtype_candidate)
    return (sum(16 if "128" in name else 8 if "64" in name else 4 for name in names) + 4) * 4 // 3


def _view(view: TensorView, data: bytearray, with_profile: bool) -> dict[str, object]:
    preview, layout, summary = view.preview, view.preview.layout, view.preview.summary
    is_linked = "error" in view.roles
    profile = profile_chart(preview) if with_profile and is_linked else None
    planes = sorted(enumerate(preview.planes), key=lambda item: item[1].number)
    return {
        **asdict(layout),
        "roles": view.roles,
        "slices": layout.planes,
        "first": preview.planes[0].number,
        "planes": [_plane(view, plane, data) | {"order": order} for order, plane in planes],
        "landmarks": [_landmark(view, landmark, data) for landmark in summary.landmarks if is_linked],
        "histogram": is_linked and chart_data(histogram_chart(summary.histogram)),
        "profile": profile and chart_data(profile),
        "stem_step": summary.profile_step,
        "stems": profile and list(_stems(preview)),
    }


def _stems(preview: Preview) -> Iterator[tuple[str, str]]:
    """For each stem of the chart of slices, its first slice and its error in words."""
    for at, error in enumerate(ranks.error(preview.summary.profile).tolist()):
        words = f"largest error {number(error)}" if math.isfinite(error) else "off by NaN or infinity"
        yield preview.layout.label(at * preview.summary.profile_step), words


def _landmark(view: TensorView, landmark: Landmark, data: bytearray) -> dict[str, object]:
    close_up = view.preview.close_ups.get(landmark.kind)
    return {
        "kind": landmark.kind,
        "name": landmark_name(landmark),
        "index": landmark.index,
        "position": view.preview.layout.position(landmark.index),
        "close_up": close_up and _plane(view, close_up, data),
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
        "worst": int(ranks.shared_nans_as_equal(plane.ranks).argmax()),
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
