"""Plans and lines in plain words."""

from ...convention import Convention
from ...geometry import Geometry
from ...kernels import BY_CELLS
from ...plan import Plan
from ..tolerances import NEGLIGIBLE_SHIFT, SCALE_NUDGE

_KERNELS = {
    "adaptive": "the mean of whole pixels (adaptive pooling)",
    "area": "area averaging",
    "area_blend": "OpenCV's enlarging area blend",
    "box": "the box filter",
}
_RULES = {"add_half": "round_prefer_ceil", "half_even": "round half to even"}


def line_text(slope: float, offset: float) -> str:
    """Such as `0.5i - 0.25`."""
    slope, offset = round(slope, 6), round(offset, 4)
    if not slope:
        return f"{offset + 0.0:.6g}"
    term = "i" if slope == 1 else f"{slope:.6g}i"
    return f"{term} {'-' if offset < 0 else '+'} {abs(offset):.6g}" if offset else term


def rule_text(convention: Convention) -> str:
    return _RULES.get(convention.nearest, convention.nearest)


def kernel_text(convention: Convention) -> str:
    if convention.kernel == "cubic":
        return f"cubic (a = {convention.cubic_a:.4g})"
    return _KERNELS.get(convention.kernel, convention.kernel)


def describe(plan: Plan) -> str:
    """Such as `linear, half_pixel coordinates, antialiased`."""
    if plan.leading_axis is None:
        return "a copy"
    convention = plan.leading_axis.convention
    grid = convention.coordinates if isinstance(convention.coordinates, str) else "its own"
    parts = [kernel_text(convention)]
    if (convention.kernel, grid, convention.nearest) == ("nearest", "tf_half_pixel_for_nn", "floor"):
        parts += ["half_pixel coordinates", "round_prefer_ceil"]  # The same pixels, by their usual name.
    elif convention.kernel == "nearest":
        is_measured = not isinstance(convention.coordinates, str)  # Such a grid is fitted under that rule.
        parts += [f"{grid} coordinates", "round_prefer_ceil" if is_measured else rule_text(convention)]
    elif convention.kernel not in BY_CELLS:
        parts.append(f"{grid} coordinates")
    if plan.widens:
        parts.append("antialiased")
    reaches_outside = plan.widens or convention.kernel not in ("nearest", "linear", "box", *BY_CELLS)
    if convention.border == "renormalise" and reaches_outside:
        parts.append("edge weights renormalised")
    geometries = [along.geometry for _, along in sorted(plan.by_axis.items())]
    if grid != "align_corners" and any(map(_has_own_step, geometries)) and all(each.step for each in geometries):
        scales = dict.fromkeys(f"{1 / geometry.step:.6g}" for geometry in geometries)
        parts.append(f"scale {' by '.join(scales)}")
    return ", ".join(parts)


def _has_own_step(geometry: Geometry) -> bool:
    """Whether its step is not that of its lengths."""
    overrun = geometry.step * geometry.out_length - geometry.in_length
    return abs(overrun) > NEGLIGIBLE_SHIFT + SCALE_NUDGE * geometry.in_length
