"""Plans and lines in plain words."""

import numpy as np

from ..convention import Convention
from ..plan import AxisPlan, Plan

_KERNELS = {
    "adaptive": "the mean of whole pixels (adaptive pooling)",
    "area": "area averaging",
    "area_blend": "OpenCV's enlarging area blend",
    "box": "the box filter",
}
_RULES = {"add_half": "round_prefer_ceil", "half_even": "round half to even"}
BY_CELLS = ("adaptive", "area", "area_blend")
"""Kernels that average a cell of the input, and so sample no coordinate."""


def line_text(slope: float, offset: float) -> str:
    """Such as `0.5i - 0.25`."""
    slope, offset = round(slope, 6), round(offset, 4)
    if not slope:
        return f"{offset + 0.0:.6g}"
    term = "i" if slope == 1 else f"{slope:.6g}i"
    return f"{term} {'-' if offset < 0 else '+'} {abs(offset):.6g}" if offset else term


def line_of(along: AxisPlan) -> tuple[float, float]:
    """The slope and offset of an axis's source coordinates. A lone output is given the step as its slope."""
    span = along.geometry.out_length - 1
    first, last = map(float, along.coordinates(np.array([0, span])))
    return (last - first) / span if span else float(along.geometry.step), first


def rule_text(convention: Convention) -> str:
    return _RULES.get(convention.nearest, convention.nearest)


def kernel_text(convention: Convention) -> str:
    if convention.kernel == "cubic":
        return f"cubic (a = {convention.cubic_a:.4g})"
    return _KERNELS.get(convention.kernel, convention.kernel)


def blends(plan: Plan) -> bool:
    return any(along.convention.kernel != "nearest" for along in plan.axes)


def widens(plan: Plan) -> bool:
    return any(along.convention.antialias and along.geometry.step > 1 for along in plan.axes)


def leading_axis(plan: Plan) -> AxisPlan | None:
    """The last axis that changes its length, to speak for all."""
    return max(plan.axes, key=lambda a: (a.geometry.in_length != a.geometry.out_length, a.axis), default=None)


def grid_text(convention: Convention) -> str:
    if convention.kernel == "nearest" and (convention.coordinates, convention.nearest) == (
        "tf_half_pixel_for_nn",
        "floor",
    ):
        return "half_pixel"
    return convention.coordinates if isinstance(convention.coordinates, str) else "its own"


def describe(plan: Plan) -> str:
    """Such as `linear, half_pixel coordinates, antialiased`."""
    along = leading_axis(plan)
    if along is None:
        return "a copy"
    convention = along.convention
    parts = [kernel_text(convention)]
    if convention.kernel not in BY_CELLS:
        parts.append(f"{grid_text(convention)} coordinates")
    if convention.kernel == "nearest":
        moved = grid_text(convention) != convention.coordinates
        parts.append("round_prefer_ceil" if moved else rule_text(convention))
    if widens(plan):
        parts.append("antialiased")
    reaches_outside = widens(plan) or convention.kernel not in ("nearest", "linear", "box", *BY_CELLS)
    if convention.border == "renormalise" and reaches_outside:
        parts.append("edge weights renormalised")
    geometries = [along.geometry for along in plan.axes]
    stepped = [g for g in geometries if abs(g.step * g.out_length - g.in_length) > 1e-3 + 2e-7 * g.in_length]
    if stepped and convention.coordinates != "align_corners" and all(geometry.step for geometry in geometries):
        scales = dict.fromkeys(f"{1 / a.geometry.step:.6g}" for a in sorted(plan.axes, key=lambda a: a.axis))
        parts.append(f"scale {' by '.join(scales)}")
    return ", ".join(parts)
