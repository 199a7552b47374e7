"""The departures from a stated resize that are worth trying, and the causes that each amounts to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ..convention import Convention
from ..geometry import Geometry, f32
from ..kernels import KERNELS
from ..plan import AxisPlan, Plan
from .catalogue import CUBIC_AS, GRIDS, NEAREST_MODES
from .causes import WORDINGS
from .records import AxisFit, Finding, Identification
from .statement import Shaping, Statement
from .wording import BY_CELLS, leading_axis

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_OWN_GRID = "own grid"


@dataclass(frozen=True)
class Change:
    """An edit to each axis of a plan, and the causes that it amounts to."""

    edit: Callable[[AxisPlan], AxisPlan]
    causes: tuple[str, ...] = ()
    penalty: float = 0.0
    """Added to the number of causes, for a change that should be the last resort."""
    allowed: Callable[[AxisPlan], AxisPlan] = lambda along: along
    """The part of the edit that the statement leaves free."""

    def of(self, plan: Plan) -> Plan:
        return replace(plan, axes=tuple(map(self.edit, plan.axes)))


@dataclass(frozen=True)
class Hypothesis:
    shaping: Shaping
    step: Change
    grid: Change
    kernel: Change

    @property
    def cost(self) -> float:
        changes = self.step, self.grid, self.kernel
        return len(self.shaping.findings) + sum(len(change.causes) + change.penalty for change in changes)

    def plan(self) -> Plan:
        return self.step.of(self.grid.of(self.kernel.of(self.shaping.plan)))

    def findings(self) -> list[Finding]:
        """Each cause is worded as the one difference that it makes."""
        stated = self.shaping.plan
        with_kernel = self.kernel.of(stated)
        with_grid = self.grid.of(with_kernel)
        steps = [
            (self.step, with_grid, self.plan()),
            (self.grid, with_kernel, with_grid),
            (self.kernel, Change(self.kernel.allowed).of(stated), with_kernel),
        ]
        worded = [WORDINGS[cause](before, after) for change, before, after in steps for cause in change.causes]
        return [*self.shaping.findings, *worded]


_AS_STATED = Change(lambda along: along)


def setting(**fields: Any) -> Callable[[AxisPlan], AxisPlan]:
    return lambda along: replace(along, convention=replace(along.convention, **fields))


def stepping(along: AxisPlan, step: float) -> AxisPlan:
    return replace(along, geometry=replace(along.geometry, step=step, scale=None))


def _inverted(along: AxisPlan) -> AxisPlan:
    n, m = along.geometry.in_length, along.geometry.out_length
    if along.convention.coordinates == "align_corners":
        return stepping(setting(coordinates="asymmetric")(along), (m - 1) / max(n - 1, 1) or 1.0)
    return stepping(along, 1 / along.geometry.step)


def _from_sizes(along: AxisPlan) -> AxisPlan:
    geometry = along.geometry
    sized = Geometry.from_scale(geometry.in_length, geometry.out_length, geometry.out_length / geometry.in_length)
    return replace(along, geometry=replace(sized, roi=geometry.roi))


def _steps(statement: Statement, plan: Plan, fit: dict[int, AxisFit]) -> Iterator[Change]:
    yield _AS_STATED
    yield Change(_inverted, ("inverted-scale",))
    fractional = [a.geometry for a in plan.axes if abs(a.geometry.step - _from_sizes(a).geometry.step) > 1e-9]
    if fractional:
        yield Change(_from_sizes, ("scale-from-sizes",))
        yield Change(lambda along: _inverted(_from_sizes(along)), ("inverted-scale",), 0.25)
    if any(geometry.in_length == geometry.out_length for geometry in fractional):
        yield Change(
            lambda a: _from_sizes(a) if a.geometry.in_length == a.geometry.out_length else a, ("scale-from-sizes",)
        )
    steps = {a.axis: fit[a.axis].slope for a in plan.axes if a.axis in fit and fit[a.axis].slope > 0}
    scaled = [(a.geometry, steps[a.axis]) for a in plan.axes if a.axis in steps]
    from_a_scale = all(-0.5 <= g.in_length / step - g.out_length < 1 for g, step in scaled)
    corners = all(abs(step * (g.out_length - 1) - g.in_length + 1) < 1e-2 for g, step in scaled)
    if not statement.by_scales and from_a_scale and not corners:
        yield Change(lambda a: stepping(a, steps.get(a.axis, a.geometry.step)), ("scale-from-sizes",), 0.25)


def _grids(stated: Convention, fit: dict[int, AxisFit], plan: Plan) -> Iterator[tuple[str, Change]]:
    yield str(stated.coordinates), _AS_STATED
    for mode in GRIDS:
        if mode != stated.coordinates:
            # This one is half_pixel moved by half a pixel, which for nearest is only another rule.
            penalty = 0.25 * (mode == "tf_half_pixel_for_nn")
            yield mode, Change(setting(coordinates=mode), ("coordinate-mode",), penalty)

    def measured(along: AxisPlan) -> AxisPlan:
        line = fit[along.axis]
        return stepping(
            setting(coordinates=lambda i, _: line.coordinates[i.astype(np.intp)])(along), abs(line.slope) or 1.0
        )

    if all(a.axis in fit and len(fit[a.axis].coordinates) == a.geometry.out_length for a in plan.axes):
        yield _OWN_GRID, Change(measured, ("coordinate-mode",), 2.5)


def _kernel_causes(statement: Statement, stated: Convention, new: Convention, *, shrinks: bool) -> tuple[str, ...]:
    def differs(attribute: str, field: str) -> bool:
        return attribute not in statement.free and getattr(stated, field) != getattr(new, field)

    other = differs("mode", "kernel")
    if new.kernel == "nearest":
        return ("kernel",) if other else ("nearest-rule",) * differs("nearest_mode", "nearest")
    if new.kernel in BY_CELLS:
        return ("kernel",) * other
    antialias = shrinks and differs("antialias", "antialias") and stated.kernel != "nearest"
    other |= new.kernel == "cubic" and differs("cubic_coeff_a", "cubic_a")
    other |= differs("exclude_outside", "border") and not antialias
    return ("kernel",) * other + ("antialias",) * antialias


def _kernels(
    statement: Statement, shaping: Shaping, stated: Convention, cubic_as: list[float]
) -> Iterator[tuple[str, Change]]:
    shrinks = any(along.geometry.step > 1 for along in shaping.plan.axes)
    widened = [stated.antialias, not stated.antialias] if shrinks else [stated.antialias]
    borders = [stated.border, "clamp" if stated.border == "renormalise" else "renormalise"]
    options: list[dict[str, Any]] = [{}]
    if shaping.evidence.copies_values:
        options += [{"kernel": "nearest", "nearest": rule} for rule in (*NEAREST_MODES, "half_even")]
    smooth: list[dict[str, Any]] = [{"kernel": "linear"}, *({"kernel": "cubic", "cubic_a": f32(a)} for a in cubic_as)]
    smooth += [{"kernel": kernel} for kernel in (*KERNELS, "box") if kernel not in ("linear", "cubic")]
    options += [kernel | {"antialias": w, "border": b} for kernel, w, b in product(smooth, widened, borders)]
    options += [{"kernel": kernel, "border": "renormalise"} for kernel in BY_CELLS]
    for fields in options:
        new = replace(stated, **fields)
        allowed = setting(kernel=new.kernel if "mode" in statement.free else stated.kernel)
        causes = _kernel_causes(statement, stated, new, shrinks=shrinks)
        yield new.kernel, Change(setting(**fields), causes, allowed=allowed)


def hypotheses(statement: Statement, shaping: Shaping, named: Identification) -> Iterator[Hypothesis]:
    """Every combination of up to two changes, and one more if a grid had to be measured."""
    leading = leading_axis(shaping.plan)
    if leading is None:
        yield Hypothesis(shaping, _AS_STATED, _AS_STATED, _AS_STATED)
        return
    stated = leading.convention
    fit = {line.axis: line for line in named.fit if line.exact}
    recovered = [match.kwargs["cubic_coeff_a"] for match in named.matches if "cubic_coeff_a" in match.kwargs]
    cubic_as = list(dict.fromkeys(map(f32, [stated.cubic_a, *CUBIC_AS, *recovered])))
    grids = list(_grids(stated, fit, shaping.plan))
    centred = stated.coordinates if stated.coordinates in _CENTRED else _CENTRED[0]
    combinations = (
        (step, grid, kernel)
        for step in _steps(statement, shaping.plan, fit)
        for kernel in _kernels(statement, replace(shaping, plan=step.of(shaping.plan)), stated, cubic_as)
        for grid in grids
    )
    for step, (mode, grid), (name, kernel) in combinations:
        if name in BY_CELLS and (mode != centred or "inverted-scale" in step.causes):
            continue
        if mode == _OWN_GRID:
            if step is _AS_STATED and name in (stated.kernel, fit[leading.axis].kernel):
                causes = tuple(cause for cause in kernel.causes if cause != "nearest-rule")
                yield Hypothesis(shaping, step, grid, replace(kernel, causes=causes))
        elif len(step.causes + grid.causes + kernel.causes) <= 2:
            yield Hypothesis(shaping, step, grid, kernel)
