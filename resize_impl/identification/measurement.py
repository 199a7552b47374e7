"""Measure a resize that no framework is known to do: each axis's line, the kernel and the border rule."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..convention import Convention
from ..plan import Line, Plan
from .crops import crop_line
from .fit import Fitter, ResizeModel, kernel_width
from .grid import rough_grids
from .pair import ResizePair
from .records import AxisFit
from .tolerances import FLOAT64_SLACK

_RELATED = 0.45
"""The correlation of fine detail from which an output is worth a closer look."""
_FAITHFUL = 0.8
"""And from which a fit that is not exact is reported."""
_MOST_LEFT = 0.8
"""The share of the output's spread that an exact fit may leave. A half is within rounding of any mask."""
_LITTLE_LEFT = 0.05
"""The share of the output's spread that a gain and bias may leave, and still be reported."""
_SURELY_BEST = 0.98
"""The correlation of fine detail from which no other grid is tried."""
_VALUES_AN_UNKNOWN = 16
"""Needed before a fit that is not exact says anything."""
_LEAST_RANGE = 4
"""In tolerances. An output that varies by less is fitted by anything flat."""
_REACH_OF_A_SCALE = 3
"""In steps: how far a scale can move either end of a line from the usual grid."""


@dataclass(frozen=True)
class Measurement:
    fit: tuple[AxisFit, ...] = ()
    gain: float = 1.0
    bias: float = 0.0
    """The output is `gain * resized + bias`."""
    misses: int = 0
    first_miss: tuple[int, ...] = ()
    """Of a fit that holds nearly everywhere."""
    crop: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By axis, a length that the input was resized to and where the output starts in it, if that is exact."""


class Measurer:
    """Measures in two steps, so that a caller can first ask whether there is anything to measure."""

    def __init__(self, pair: ResizePair) -> None:
        self._fitter = Fitter(pair)
        self._grids = (grid for grid in rough_grids(pair) if grid.correlation >= _RELATED)
        self._first = next(self._grids, None)

    @property
    def related(self) -> bool:
        """Whether the output looks derived from the input at all."""
        return self._first is not None

    @property
    def finds_a_crop(self) -> bool:
        """If so no scale accounts for the output, and none need be tried."""
        return self._is_far_off() and bool(self.measurement.crop) and self.measurement.gain == 1

    def _is_far_off(self) -> bool:
        """From the usual grid, by more than a scale could move it."""
        if self._first is None:
            return False
        for axis, (slope, offset) in self._first.lines.items():
            n, m = self._fitter.pair.lengths[axis]
            if max(abs(offset), abs(slope * m + offset - n)) > _REACH_OF_A_SCALE * max(n / m, 1):
                return True
        return False

    @cached_property
    def measurement(self) -> Measurement:
        fitter, grid = self._fitter, self._first
        best: tuple[float, ResizeModel] | None = None
        varies = np.ptp(fitter.wanted) > _LEAST_RANGE * fitter.pair.limits.tolerance
        while grid is not None:
            model = fitter.best_model(grid.lines)
            unknowns = 2 * len(model.lines)
            is_informative = varies and len(fitter.wanted) >= 2 * unknowns + 2 and fitter.share_left(model) < _MOST_LEFT
            if is_informative and fitter.is_exact(model):
                return self._report(model, exact=True)
            detail = fitter.detail(model)
            if len(fitter.wanted) >= _VALUES_AN_UNKNOWN * unknowns and detail > (best[0] if best else _FAITHFUL):
                best = detail, model
            grid = next(self._grids, None) if detail < _SURELY_BEST else None
        return self._report(best[1], exact=False) if best else Measurement()

    def _report(self, model: ResizeModel, *, exact: bool) -> Measurement:
        fitter = self._fitter
        gain, bias = fitter.affine(model)
        if abs(bias) <= FLOAT64_SLACK * np.abs(fitter.wanted).max():
            bias = 0.0
        if not exact and (gain, bias) != (1, 0) and fitter.share_left(model) > _LITTLE_LEFT:
            return Measurement()  # Between unlike ranges, any gain removes most of the error.
        border = model.border if exact and fitter.border_shows(model) else None
        misses = fitter.misses(model) if exact else np.empty(0, int)
        holds = exact and not len(misses)
        sources = {axis: fitter.coordinates(model, axis, exact=exact) for axis in model.lines}
        fit = tuple(
            _axis_fit(axis, line, model.convention, abs(line[0]), border, holds, sources[axis])
            for axis, line in model.lines.items()
        )
        first_miss = tuple(map(int, np.ravel(np.unravel_index(misses[:1], fitter.pair.y.shape))))
        crop = fitter.nearest_crop(model) if exact else {}
        is_crop = all(crop_line(fitter.pair.x.shape[axis], *crop[axis]) == model.lines[axis] for axis in crop)
        return Measurement(fit, gain, bias, len(misses), first_miss, crop if is_crop else {})


def fit_of(plan: Plan) -> tuple[AxisFit, ...]:
    """The lines of a plan that was found to reproduce the output."""
    return tuple(
        _axis_fit(a.axis, a.line(), a.convention, a.geometry.step, a.convention.border, True, a.coordinates())
        for a in sorted(plan.axes, key=lambda along: along.axis)
    )


def _axis_fit(
    axis: int, line: Line, kernel: Convention, step: float, border: str | None, exact: bool, source: np.ndarray
) -> AxisFit:
    slope, offset, width = round(line[0], 6) + 0.0, round(line[1], 5) + 0.0, round(kernel_width(kernel, step), 4)
    return AxisFit(axis, slope, offset, kernel.kernel, width, border, exact, source.astype(np.float64))
