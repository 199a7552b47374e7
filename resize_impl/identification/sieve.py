"""Rule out whole families of calls at once: a kernel on a grid, whatever the framework and its arithmetic.

It errs towards letting through. What it cannot judge, it admits.
"""

import math
from collections.abc import Mapping
from functools import cache, partial
from itertools import compress

import numpy as np

from ..convention import Convention
from ..coordinates import COORDINATE_MODES
from ..geometry import Geometry
from ..plan import Plan
from .catalogue import GRIDS, Request
from .evidence import Evidence
from .sampling import SAMPLED_KERNELS, gather, weighted, window_at
from .screen import clipped

_MOST_AXES = 3
_WIDEST_FOOTPRINT = 2**12
_WIDEST_REACH = 8
"""In steps: the widest kernel, on the grid that lies furthest off."""
_SURE_LENGTH = 2**12
"""Much further along an axis, float32 leaves a coordinate too uncertain to rule much out."""
_STEP_ERROR = 4e-7
"""Of a step in float32, as a share of it."""
_TABLE_ERROR = 1.5e-3
"""In pixels, where a framework reads its weights from a table or drops the least of them."""
_LEVELS = 1.75
"""What rounding after each pass, truncating or OpenCV's fixed point can add up to."""


class Sieve:
    """For the resizes of just these axes, each with this step. With none, it admits everything."""

    def __init__(self, evidence: Evidence, geometries: Mapping[int, Geometry], levels: float = _LEVELS) -> None:
        self._evidence, self._geometries, self._levels = evidence, geometries, levels
        footprint = math.prod(max(geometry.step, 1) for geometry in geometries.values())
        self._judges = 0 < len(geometries) <= _MOST_AXES and footprint <= _WIDEST_FOOTPRINT
        points = evidence.telling_points[:, :64]
        points = points[:, np.argsort(~self._is_inner(points), kind="stable")[: 8 if footprint < 32 else 4]]
        if max(evidence.y.shape) > _SURE_LENGTH:
            points = np.hstack([points, points % _SURE_LENGTH])
        self._points = points[:, np.isfinite(evidence.values(points))]
        self._wanted = evidence.values(self._points)[:, None]
        sources = {
            axis: np.stack([COORDINATE_MODES[grid].locate(self._points[axis] * 1.0, geometry) for grid in GRIDS], 1)
            for axis, geometry in geometries.items()
        }
        # The grids share one block of the input. One that lies far from the first, as under a wrong step, is left out.
        is_near = np.full(len(GRIDS), True)
        for axis, source in sources.items():
            is_near &= (np.abs(source - source[:, :1]) <= 2 * max(geometries[axis].step, 1)).all(axis=0)
        self._grids = list(compress(GRIDS, is_near))
        self._sources = {axis: source[:, is_near] for axis, source in sources.items()}
        self._meets_border = not self._is_inner(self._points).all()
        self._shrinks = any(geometry.step > 1 for geometry in geometries.values())
        self._open_grids = cache(self._judged)

    @classmethod
    def for_request(cls, evidence: Evidence, request: Request) -> "Sieve":
        lengths = enumerate(zip(request.shape, request.output_shape, strict=True))
        changed = {a: Geometry.from_scale(n, m, request.scales.get(a, m / n)) for a, (n, m) in lengths if n != m}
        # Frameworks disagree on whether a scale moves an axis that keeps its length.
        return cls(evidence, changed if request.scales.keys() <= changed.keys() else {})

    def _is_inner(self, points: np.ndarray) -> np.ndarray:
        """Where no kernel on any grid reaches a border, so that one judgement serves both border rules."""
        is_inner = np.full(points.shape[1], True)
        for axis, geometry in self._geometries.items():
            source, reach = points[axis] * geometry.step, _WIDEST_REACH * max(geometry.step, 1)
            is_inner &= (source >= reach) & (source <= geometry.in_length - 1 - reach)
        return is_inner

    def admits(self, family: Convention) -> bool:
        """Whether a call may do that has this kernel and grid on just the axes that change."""
        if family.kernel == "area_blend" and not self._shrinks:
            family = Convention("area")
        if not self._judges or family.coordinates not in self._grids or family.kernel not in SAMPLED_KERNELS:
            return True
        if family.coordinates == "tf_half_pixel_for_nn" and {*self._evidence.layout.spatial} - self._sources.keys():
            return True  # In some frameworks it also moves a spatial axis that keeps its length.
        a = round(family.cubic_a, 6) if family.kernel == "cubic" else 0.0
        border = family.border if family.kernel != "nearest" and self._meets_border else "clamp"
        is_open = self._open_grids(family.kernel, a, family.antialias and self._shrinks, border)
        return is_open[self._grids.index(family.coordinates)]

    def admits_plan(self, plan: Plan) -> bool:
        steps = {along.axis: along.geometry.step for along in plan.axes}
        if not steps or plan.premultiplies_alpha or steps.keys() != self._geometries.keys():
            return True
        as_asked = all(abs(steps[axis] / g.step - 1) <= _STEP_ERROR for axis, g in self._geometries.items())
        return not as_asked or any(self.admits(along.convention) for along in plan.axes)

    def _judged(self, kernel: str, a: float, widened: bool, border: str) -> list[bool]:
        """For each grid, whether it is still open."""
        evidence, steps = self._evidence, {axis: geometry.step for axis, geometry in self._geometries.items()}
        drifts = {
            axis: _TABLE_ERROR + 3 * _STEP_ERROR * (np.abs(source) + steps[axis])
            for axis, source in self._sources.items()
        }
        family = Convention(kernel, antialias=widened, cubic_a=a)
        if kernel == "nearest":  # Whatever the rule, it takes a pixel under a triangle that is a little too wide.
            family, steps = Convention(antialias=True), {axis: 1 + drift.max() for axis, drift in drifts.items()}
        windows = {
            axis: window_at(family, evidence.x.shape[axis], steps[axis], source, border)
            for axis, source in self._sources.items()
        }
        blocks = gather(evidence.finite_x, self._points, {axis: pixels for axis, (pixels, _) in windows.items()})
        weights, flat = [weights for _, weights in windows.values()], blocks.reshape(len(blocks), -1)
        if kernel == "nearest":
            is_equal = np.abs(flat - self._wanted) <= 1.1 * evidence.tolerance
            return (weighted(1.0 * is_equal, weights).min(axis=(0, 1)) > 0).tolist()
        outcomes = weighted(blocks, weights)
        if evidence.is_integer:
            clip = partial(clipped, dtype=evidence.y.dtype)
            if kernel not in ("linear", "area") and len(weights) > 1:
                # An overshoot may be clipped between the passes, in either order.
                swapped = blocks.transpose(0, *range(len(weights), 0, -1))
                others = weighted(blocks, weights, clip), weighted(swapped, weights[::-1], clip)
                outcomes = np.concatenate([outcomes, *others], axis=1)
            outcomes = clip(outcomes)
        low, high = flat.min(axis=1, keepdims=True), flat.max(axis=1, keepdims=True)
        widths = {axis: step if kernel == "area" or (widened and step > 1) else 1 for axis, step in steps.items()}
        moved = sum(drift / widths[axis] for axis, drift in drifts.items())
        slack = 2 * moved * (high - low) + _TABLE_ERROR * np.maximum(-low, high)
        slack += self._levels if evidence.is_integer else 1.1 * evidence.tolerance
        return (np.abs(outcomes - self._wanted[..., None]).min(axis=1) <= slack).all(axis=0).tolist()
