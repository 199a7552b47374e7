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
from .catalogue import GRIDS, CallRequest
from .pair import ResizePair
from .sampling import SAMPLED_KERNELS, gather, weighted, window_at
from .tolerances import LEVELS_IN_FRAMEWORKS, STEP_ERROR, SURE_LENGTH, TABLE_ERROR, clipped, coordinate_error

_MOST_AXES = 3
_WIDEST_FOOTPRINT = 2**12
_WIDEST_REACH = 8
"""In steps: the widest kernel, on the grid that lies furthest off."""
_POINTS_CONSIDERED = 64
_POINTS_JUDGED, _POINTS_JUDGED_IF_WIDE = 8, 4
_WIDE_FOOTPRINT = 32


class FamilyFilter:
    """For the resizes of just these axes, each with this step. With none, it admits everything."""

    def __init__(
        self, pair: ResizePair, geometries: Mapping[int, Geometry], levels: float = LEVELS_IN_FRAMEWORKS
    ) -> None:
        self._pair, self._geometries, self._levels = pair, geometries, levels
        footprint = math.prod(max(geometry.step, 1) for geometry in geometries.values())
        self._judges = 0 < len(geometries) <= _MOST_AXES and footprint <= _WIDEST_FOOTPRINT
        self._points = self._chosen_points(_POINTS_JUDGED if footprint < _WIDE_FOOTPRINT else _POINTS_JUDGED_IF_WIDE)
        self._wanted = pair.values(self._points)[:, None]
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
    def for_request(cls, pair: ResizePair, request: CallRequest) -> "FamilyFilter":
        lengths = enumerate(zip(request.shape, request.output_shape, strict=True))
        changed = {a: Geometry.from_scale(n, m, request.scales.get(a, m / n)) for a, (n, m) in lengths if n != m}
        # Frameworks disagree on whether a scale moves an axis that keeps its length.
        return cls(pair, changed if request.scales.keys() <= changed.keys() else {})

    def _chosen_points(self, count: int) -> np.ndarray:
        """Inner ones first. On a long axis, as many again near its start, where coordinates are certain."""
        points = self._pair.points_by_contrast[:, :_POINTS_CONSIDERED]
        inner_first = np.argsort(~self._is_inner(points), kind="stable")
        points = points[:, inner_first[:count]]
        if max(self._pair.y.shape) > SURE_LENGTH:
            points = np.hstack([points, points % SURE_LENGTH])
        return self._pair.where_finite(points)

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
        if family.coordinates == "tf_half_pixel_for_nn" and {*self._pair.layout.spatial} - self._sources.keys():
            return True  # In some frameworks it also moves a spatial axis that keeps its length.
        a = round(family.cubic_a, 6) if family.kernel == "cubic" else 0.0
        border = family.border if family.kernel != "nearest" and self._meets_border else "clamp"
        is_open = self._open_grids(family.kernel, a, family.antialias and self._shrinks, border)
        return is_open[self._grids.index(family.coordinates)]

    def admits_plan(self, plan: Plan) -> bool:
        steps = {along.axis: along.geometry.step for along in plan.axes}
        if not steps or plan.premultiplies_alpha or steps.keys() != self._geometries.keys():
            return True
        as_asked = all(abs(steps[axis] / g.step - 1) <= STEP_ERROR for axis, g in self._geometries.items())
        return not as_asked or any(self.admits(along.convention) for along in plan.axes)

    def _judged(self, kernel: str, a: float, widened: bool, border: str) -> list[bool]:
        """For each grid, whether it is still open."""
        pair = self._pair
        steps = {axis: geometry.step for axis, geometry in self._geometries.items()}
        drifts = {axis: coordinate_error(source, steps[axis]) for axis, source in self._sources.items()}
        family = Convention(kernel, antialias=widened, cubic_a=a)
        if kernel == "nearest":  # Whatever the rule, it takes a pixel under a triangle that is a little too wide.
            family, steps = Convention(antialias=True), {axis: 1 + drift.max() for axis, drift in drifts.items()}
        windows = {
            axis: window_at(family, pair.x.shape[axis], steps[axis], source, border)
            for axis, source in self._sources.items()
        }
        blocks = gather(pair.finite_x, self._points, {axis: pixels for axis, (pixels, _) in windows.items()})
        weights = [weights for _, weights in windows.values()]
        flat = blocks.reshape(len(blocks), -1)
        if kernel == "nearest":
            is_equal = np.abs(flat - self._wanted) <= pair.limits.sampled_tolerance
            return (weighted(1.0 * is_equal, weights).min(axis=(0, 1)) > 0).tolist()
        outcomes = self._outcomes(blocks, weights, overshoots=kernel not in ("linear", "area"))
        low, high = flat.min(axis=1, keepdims=True), flat.max(axis=1, keepdims=True)
        widths = {axis: step if kernel == "area" or (widened and step > 1) else 1 for axis, step in steps.items()}
        moved = sum(drift / widths[axis] for axis, drift in drifts.items())
        slack = 2 * moved * (high - low) + TABLE_ERROR * np.maximum(-low, high)
        slack += self._levels if pair.is_integer else pair.limits.sampled_tolerance
        return (np.abs(outcomes - self._wanted[..., None]).min(axis=1) <= slack).all(axis=0).tolist()

    def _outcomes(self, blocks: np.ndarray, weights: list[np.ndarray], *, overshoots: bool) -> np.ndarray:
        """By position, by way of clipping integers, and by grid."""
        outcomes = weighted(blocks, weights)
        if not self._pair.is_integer:
            return outcomes
        clip = partial(clipped, dtype=self._pair.y.dtype)
        if overshoots and len(weights) > 1:  # An overshoot may be clipped between the passes, in either order.
            swapped = blocks.transpose(0, *range(len(weights), 0, -1))
            others = weighted(blocks, weights, clip), weighted(swapped, weights[::-1], clip)
            outcomes = np.concatenate([outcomes, *others], axis=1)
        return clip(outcomes)
