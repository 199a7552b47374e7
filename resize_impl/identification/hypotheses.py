"""Departures from a stated resize, each with the sentence that it would deserve if it reproduced the output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ..convention import Convention
from ..geometry import Geometry, f32
from ..kernels import KERNELS
from ..plan import AxisPlan, Plan
from .catalogue import COORDINATE_MODES, CUBIC_AS, NEAREST_MODES
from .records import AxisFit, Finding, Identification
from .statement import Shaping, Statement
from .wording import WITHOUT_COORDINATES, grid_text, kernel_text, leading_axis, line_of, line_text, rule_text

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
        worded = [_WORDINGS[cause](before, after) for change, before, after in steps for cause in change.causes]
        return [*self.shaping.findings, *worded]


_AS_STATED = Change(lambda along: along)


def _setting(**fields: Any) -> Callable[[AxisPlan], AxisPlan]:
    return lambda along: replace(along, convention=replace(along.convention, **fields))


def _stepping(along: AxisPlan, step: float) -> AxisPlan:
    return replace(along, geometry=replace(along.geometry, step=step, scale=None))


def _inverted(along: AxisPlan) -> AxisPlan:
    n, m = along.geometry.in_length, along.geometry.out_length
    if along.convention.coordinates == "align_corners":
        return _stepping(_setting(coordinates="asymmetric")(along), (m - 1) / max(n - 1, 1) or 1.0)
    return _stepping(along, 1 / along.geometry.step)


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
        yield Change(lambda a: _stepping(a, steps.get(a.axis, a.geometry.step)), ("scale-from-sizes",), 0.25)


def _grids(stated: Convention, fit: dict[int, AxisFit], plan: Plan) -> Iterator[tuple[str, Change]]:
    yield str(stated.coordinates), _AS_STATED
    for mode in COORDINATE_MODES:
        if mode != stated.coordinates:
            # This one is half_pixel moved by half a pixel, which for nearest is only another rule.
            penalty = 0.25 * (mode == "tf_half_pixel_for_nn")
            yield mode, Change(_setting(coordinates=mode), ("coordinate-mode",), penalty)

    def measured(along: AxisPlan) -> AxisPlan:
        line = fit[along.axis]
        return _stepping(_setting(coordinates=lambda i, _: line.coordinates[: len(i)])(along), abs(line.slope) or 1.0)

    if all(a.axis in fit and len(fit[a.axis].coordinates) == a.geometry.out_length for a in plan.axes):
        yield _OWN_GRID, Change(measured, ("coordinate-mode",), 2.5)


def _kernel_causes(statement: Statement, stated: Convention, new: Convention, *, shrinks: bool) -> tuple[str, ...]:
    def differs(attribute: str, field: str) -> bool:
        return attribute not in statement.free and getattr(stated, field) != getattr(new, field)

    other = differs("mode", "kernel")
    if new.kernel == "nearest":
        return ("kernel",) if other else ("nearest-rule",) * differs("nearest_mode", "nearest")
    if new.kernel in WITHOUT_COORDINATES:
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
    options += [{"kernel": kernel, "border": "renormalise"} for kernel in WITHOUT_COORDINATES]
    for fields in options:
        new = replace(stated, **fields)
        allowed = _setting(kernel=new.kernel if "mode" in statement.free else stated.kernel)
        causes = _kernel_causes(statement, stated, new, shrinks=shrinks)
        yield new.kernel, Change(_setting(**fields), causes, allowed=allowed)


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
    combinations = (
        (step, grid, kernel)
        for step in _steps(statement, shaping.plan, fit)
        for kernel in _kernels(statement, replace(shaping, plan=step.of(shaping.plan)), stated, cubic_as)
        for grid in grids
    )
    for step, (mode, grid), (name, kernel) in combinations:
        if name in WITHOUT_COORDINATES and (mode not in _CENTRED or "inverted-scale" in step.causes):
            continue
        if mode == _OWN_GRID:
            if step is _AS_STATED:
                causes = tuple(cause for cause in kernel.causes if cause != "nearest-rule")
                yield Hypothesis(shaping, step, grid, replace(kernel, causes=causes))
        elif len(step.causes + grid.causes + kernel.causes) <= 2:
            yield Hypothesis(shaping, step, grid, kernel)


def arithmetics(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    """The plan in the precisions that runtimes use, and whether that leaves it the same resize. Ties decide nearest."""
    for same_resize, variant in _precisions(plan):
        # Some precisions suit one grid alone, and would quietly put that grid in the place of any other.
        pairs = zip(variant.axes, plan.axes, strict=True)
        if all(a is b or _same_coordinates(a, b) for a, b in pairs):
            yield same_resize, variant


def _same_coordinates(one: AxisPlan, other: AxisPlan) -> bool:
    return bool(np.abs(one.coordinates() - other.coordinates()).max() <= 1e-6 * one.geometry.in_length)


def _precisions(plan: Plan) -> Iterator[tuple[bool, Plan]]:
    def worked(arithmetic: str, step: Callable[[Geometry], float] | None, **fields: Any) -> Plan:
        edit = _setting(arithmetic=arithmetic, **fields)
        return Change(lambda along: edit(_stepping(along, step(along.geometry)) if step else along)).of(plan)

    def single(geometry: Geometry) -> float:
        return f32(geometry.step)

    if not any(along.convention.kernel == "nearest" for along in plan.axes):
        yield True, plan
        if any(along.geometry.in_length > 256 for along in plan.axes):
            yield from (
                (True, worked("fused", single)),
                (True, worked("float32", single)),
                (True, worked("float32", None)),
            )
        return
    yield True, worked("float64", None, tie_margin=1e-9)
    distances = (np.abs(2 * source - np.rint(2 * source)) for source in (along.coordinates() for along in plan.axes))
    if any((distance < 1e-3).any() for distance in distances):
        yield False, plan
        yield False, worked("float32", None, tie_margin=1e-6 * plan.axes[0].convention.nearest.startswith("round"))
        yield from ((False, worked(arithmetic, single)) for arithmetic in ("fused", "float32"))
        yield from ((False, worked(arithmetic, lambda g: g.step)) for arithmetic in ("float64", "running_sum"))
        yield False, worked("float32", lambda g: f32(g.in_length * f32(1 / g.out_length)))


def _differing(before: Plan, after: Plan) -> tuple[AxisPlan, AxisPlan]:
    """The last axis whose coordinates differ."""
    pairs = sorted(zip(before.axes, after.axes, strict=True), key=lambda pair: pair[0].axis)
    return max(reversed(pairs), key=lambda pair: not np.allclose(pair[0].coordinates(), pair[1].coordinates()))


def _on_lines(cause: str, opening: Callable[[AxisPlan, AxisPlan], str]) -> Callable[[Plan, Plan], Finding]:
    def word(before: Plan, after: Plan) -> Finding:
        old, new = _differing(before, after)

        def source(along: AxisPlan) -> str:
            slope, offset = line_of(along)
            return line_text(slope * (along.geometry.out_length > 1), offset)

        actual, expected = source(new), source(old)
        same_on_all = len({(a.geometry.step, a.geometry.out_length > 1, source(a)) for a in before.axes}) == 1
        where = "" if same_on_all else f" on axis {old.axis}"
        params = {"axis": old.axis, "actual": actual, "expected": expected}
        if cause == "coordinate-mode":
            params |= {"actual": grid_text(new.convention), "expected": str(old.convention.coordinates)}
            params["actual"] = new.convention.coordinates if isinstance(new.convention.coordinates, str) else actual
        return Finding(cause, True, f"{opening(old, new)}: source = {actual}{where}, should be {expected}", params)

    return word


def _step_opening(old: AxisPlan, new: AxisPlan) -> str:
    n, m = new.geometry.in_length, new.geometry.out_length
    if abs(new.geometry.step - n / m) < 1e-9:
        return f"the step is taken from the sizes, {n}/{m}, not from the scale {1 / old.geometry.step:.6g}"
    return f"the step is taken from a scale of {1 / new.geometry.step:.6g}, not from the sizes, {n}/{m}"


def _grid_opening(old: AxisPlan, new: AxisPlan) -> str:
    mode = new.convention.coordinates
    name = mode if isinstance(mode, str) else "those of no ONNX mode"
    return f"the coordinates are {name}, not {old.convention.coordinates}"


def _conventions(before: Plan, after: Plan) -> tuple[Convention, Convention]:
    old, new = _differing(before, after)
    return old.convention, new.convention


def _kernel(before: Plan, after: Plan) -> Finding:
    old, new = _conventions(before, after)
    actual, expected = kernel_text(new), kernel_text(old)
    if actual == expected:
        edges = {"clamp": "the edge pixels repeated", "renormalise": "the taps outside dropped (exclude_outside)"}
        actual, expected = f"{actual} with {edges[new.border]}", f"{expected} with {edges[old.border]}"
    return Finding(
        "kernel", True, f"the kernel is {actual}, should be {expected}", {"actual": actual, "expected": expected}
    )


def _nearest_rule(before: Plan, after: Plan) -> Finding:
    expected, actual = map(rule_text, _conventions(before, after))
    summary = f"nearest picks its pixel by {actual}, should be {expected}"
    return Finding("nearest-rule", True, summary, {"actual": actual, "expected": expected})


def _antialias(before: Plan, after: Plan) -> Finding:
    old, new = _conventions(before, after)
    if new.antialias:
        edges = " and renormalised at the edges" if new.border == "renormalise" != old.border else ""
        summary = f"antialias is on: the kernel is widened by the step{edges}, should be left as it is"
    else:
        summary = "antialias is off: the kernel keeps its width, should be widened by the step"
    return Finding("antialias", True, summary, {"actual": int(new.antialias), "expected": int(old.antialias)})


_WORDINGS: dict[str, Callable[[Plan, Plan], Finding]] = {
    "inverted-scale": _on_lines(
        "inverted-scale", lambda old, _: f"the scale is inverted in {old.convention.coordinates}"
    ),
    "scale-from-sizes": _on_lines("scale-from-sizes", _step_opening),
    "coordinate-mode": _on_lines("coordinate-mode", _grid_opening),
    "kernel": _kernel,
    "nearest-rule": _nearest_rule,
    "antialias": _antialias,
}
