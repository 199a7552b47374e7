"""The departures from a stated resize that are worth trying, and the causes that each amounts to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from ..convention import Convention
from ..frameworks.framework import Kwargs
from ..geometry import Geometry, f32
from ..kernels import BY_CELLS, KERNELS
from ..plan import AxisPlan, Plan
from .catalogue import CUBIC_AS, GRIDS, NEAREST_MODES
from .causes import Departure, PlanChanged, ResizeCause
from .records import AxisFit, Identification
from .shapes import ShapeHypothesis
from .statement import StatedResize
from .tolerances import CLEAR_SHIFT, FLOAT64_SLACK, may_become

LESS_LIKELY = 0.25
"""Added to a cost, which counts causes, so that any other explanation with as many causes comes first."""
_LAST_RESORT = 2.5
"""Added likewise: a measured grid fits nearly anything, so even three named causes come first."""
_MOST_CAUSES = 2
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


@dataclass(frozen=True)
class PlanEdit:
    """An edit to each axis of a plan, and the causes that it amounts to."""

    edit: Callable[[AxisPlan], AxisPlan]
    causes: tuple[ResizeCause, ...] = ()
    penalty: float = 0.0
    allowed: Callable[[AxisPlan], AxisPlan] = lambda along: along
    """The part of the edit that the statement leaves free."""


@dataclass(frozen=True)
class Hypothesis:
    shaping: ShapeHypothesis
    step: PlanEdit
    grid: PlanEdit
    kernel: PlanEdit

    @property
    def cost(self) -> float:
        changes = self.step, self.grid, self.kernel
        return len(self.shaping.departures) + sum(len(change.causes) + change.penalty for change in changes)

    def plan(self) -> Plan:
        return self.shaping.plan.edited(lambda along: self.step.edit(self.grid.edit(self.kernel.edit(along))))

    def departures(self) -> tuple[Departure, ...]:
        """Each cause, with the plans before and after the one edit that it stands for."""
        stated = self.shaping.plan
        with_kernel = stated.edited(self.kernel.edit)
        with_grid = with_kernel.edited(self.grid.edit)
        return (
            *self.shaping.departures,
            *(PlanChanged(cause, self.plan(), with_grid) for cause in self.step.causes),
            *(PlanChanged(cause, with_grid, with_kernel) for cause in self.grid.causes),
            *(PlanChanged(cause, with_kernel, stated.edited(self.kernel.allowed)) for cause in self.kernel.causes),
        )


_AS_STATED = PlanEdit(lambda along: along)


def _setting(**fields: object) -> Callable[[AxisPlan], AxisPlan]:
    return lambda along: along.with_convention(**fields)


def _inverted(along: AxisPlan) -> AxisPlan:
    n, m = along.geometry.in_length, along.geometry.out_length
    if along.convention.coordinates == "align_corners":
        return along.with_convention(coordinates="asymmetric").with_step((m - 1) / max(n - 1, 1) or 1.0)
    return along.with_step(1 / along.geometry.step)


def _from_sizes(along: AxisPlan) -> AxisPlan:
    geometry = along.geometry
    sized = Geometry.from_scale(geometry.in_length, geometry.out_length, geometry.out_length / geometry.in_length)
    return replace(along, geometry=replace(sized, roi=geometry.roi))


def _steps(statement: StatedResize, plan: Plan, fit: dict[int, AxisFit]) -> Iterator[PlanEdit]:
    inverted, from_sizes = (ResizeCause.INVERTED_SCALE,), (ResizeCause.SCALE_FROM_SIZES,)
    yield _AS_STATED
    yield PlanEdit(_inverted, inverted)
    fractional = [a.geometry for a in plan.axes if abs(a.geometry.step - _from_sizes(a).geometry.step) > FLOAT64_SLACK]
    if fractional:
        yield PlanEdit(_from_sizes, from_sizes)
        yield PlanEdit(lambda along: _inverted(_from_sizes(along)), inverted, LESS_LIKELY)
    if any(geometry.keeps_length for geometry in fractional):
        yield PlanEdit(lambda along: _from_sizes(along) if along.geometry.keeps_length else along, from_sizes)
    steps = {axis: line.slope for axis, line in fit.items() if line.slope > 0}
    if not statement.by_scales and _come_from_scales(plan, steps):
        yield PlanEdit(lambda a: a.with_step(steps.get(a.axis, a.geometry.step)), from_sizes, LESS_LIKELY)


def _come_from_scales(plan: Plan, steps: dict[int, float]) -> bool:
    """Whether measured steps are those of scales that give the plan's lengths, and not those of align_corners."""
    measured = [(along.geometry, steps[along.axis]) for along in plan.axes if along.axis in steps]
    give_the_lengths = all(may_become(g.in_length / step, g.out_length) for g, step in measured)
    align_corners = all(abs(step * (g.out_length - 1) - g.in_length + 1) < CLEAR_SHIFT for g, step in measured)
    return give_the_lengths and not align_corners


def _grids(stated: Convention, fit: dict[int, AxisFit], plan: Plan) -> Iterator[tuple[str | None, PlanEdit]]:
    """Each with its coordinate mode; None for the measured grid."""
    causes = (ResizeCause.COORDINATE_MODE,)
    yield str(stated.coordinates), _AS_STATED
    for mode in GRIDS:
        if mode != stated.coordinates:
            # This one is half_pixel moved by half a pixel, which for nearest is only another rule.
            penalty = LESS_LIKELY if mode == "tf_half_pixel_for_nn" else 0.0
            yield mode, PlanEdit(_setting(coordinates=mode), causes, penalty)

    def measured(along: AxisPlan) -> AxisPlan:
        line = fit[along.axis]
        return along.with_convention(coordinates=partial(_look_up, line.coordinates)).with_step(abs(line.slope) or 1.0)

    if all(a.axis in fit and len(fit[a.axis].coordinates) == a.geometry.out_length for a in plan.axes):
        yield None, PlanEdit(measured, causes, _LAST_RESORT)


def _look_up(coordinates: np.ndarray, outputs: np.ndarray, _: Geometry) -> np.ndarray:
    return coordinates[outputs.astype(np.intp)]


def _kernel_causes(
    statement: StatedResize, stated: Convention, new: Convention, *, shrinks: bool
) -> Iterator[ResizeCause]:
    def differs(attribute: str, field: str) -> bool:
        return attribute not in statement.free and getattr(stated, field) != getattr(new, field)

    is_smooth = new.kernel not in ("nearest", *BY_CELLS)
    antialias = is_smooth and shrinks and differs("antialias", "antialias") and stated.kernel != "nearest"
    other_a = new.kernel == "cubic" and differs("cubic_coeff_a", "cubic_a")
    other_border = is_smooth and differs("exclude_outside", "border") and not antialias
    if differs("mode", "kernel") or other_a or other_border:
        yield ResizeCause.KERNEL
    elif new.kernel == "nearest" and differs("nearest_mode", "nearest"):
        yield ResizeCause.NEAREST_RULE
    if antialias:
        yield ResizeCause.ANTIALIAS


def _kernels(
    statement: StatedResize, stated: Convention, cubic_as: list[float], *, shrinks: bool, may_be_nearest: bool
) -> Iterator[tuple[str, PlanEdit]]:
    """Each with its kernel's name."""
    widened = [stated.antialias, not stated.antialias] if shrinks else [stated.antialias]
    borders = [stated.border, "clamp" if stated.border == "renormalise" else "renormalise"]
    options: list[Kwargs] = [{}]
    if may_be_nearest:
        options += [{"kernel": "nearest", "nearest": rule} for rule in (*NEAREST_MODES, "half_even")]
    smooth: list[Kwargs] = [{"kernel": "linear"}, *({"kernel": "cubic", "cubic_a": a} for a in cubic_as)]
    smooth += [{"kernel": kernel} for kernel in (*KERNELS, "box") if kernel not in ("linear", "cubic")]
    options += [kernel | {"antialias": w, "border": b} for kernel, w, b in product(smooth, widened, borders)]
    options += [{"kernel": kernel, "border": "renormalise"} for kernel in BY_CELLS]
    for fields in options:
        new = replace(stated, **fields)
        allowed = _setting(kernel=new.kernel if "mode" in statement.free else stated.kernel)
        causes = tuple(_kernel_causes(statement, stated, new, shrinks=shrinks))
        yield new.kernel, PlanEdit(_setting(**fields), causes, allowed=allowed)


def _cubic_as(stated: Convention, named: Identification) -> list[float]:
    recovered = [match.kwargs["cubic_coeff_a"] for match in named.matches if "cubic_coeff_a" in match.kwargs]
    return list(dict.fromkeys(map(f32, [stated.cubic_a, *CUBIC_AS, *recovered])))


def hypotheses(statement: StatedResize, shaping: ShapeHypothesis, named: Identification) -> Iterator[Hypothesis]:
    """Every combination of up to two changes, and one more if a grid had to be measured."""
    plan, leading = shaping.plan, shaping.plan.leading_axis
    if leading is None:
        yield Hypothesis(shaping, _AS_STATED, _AS_STATED, _AS_STATED)
        return
    stated, cubic_as = leading.convention, _cubic_as(leading.convention, named)
    fit = {line.axis: line for line in named.fit if line.exact}
    grids = list(_grids(stated, fit, plan))
    centred = stated.coordinates if stated.coordinates in _CENTRED else _CENTRED[0]
    for step in _steps(statement, plan, fit):
        shrinks = any(along.geometry.step > 1 for along in plan.edited(step.edit).axes)
        kernels = _kernels(statement, stated, cubic_as, shrinks=shrinks, may_be_nearest=shaping.pair.copies_values)
        for (name, kernel), (mode, grid) in product(kernels, grids):
            if name in BY_CELLS and (mode != centred or ResizeCause.INVERTED_SCALE in step.causes):
                continue
            if mode is not None:
                if len(step.causes + grid.causes + kernel.causes) <= _MOST_CAUSES:
                    yield Hypothesis(shaping, step, grid, kernel)
            elif step is _AS_STATED and name in (stated.kernel, fit[leading.axis].kernel):
                # On a measured grid, another rule of nearest is only another offset.
                causes = tuple(cause for cause in kernel.causes if cause is not ResizeCause.NEAREST_RULE)
                yield Hypothesis(shaping, step, grid, replace(kernel, causes=causes))
