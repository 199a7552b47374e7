"""The sentence that each cause deserves, from the plan before and after that one change."""

from collections.abc import Callable

import numpy as np

from ..convention import Convention
from ..plan import AxisPlan, Plan
from .records import Finding
from .wording import kernel_text, line_of, line_text, rule_text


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
            params["expected"] = str(old.convention.coordinates)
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


WORDINGS: dict[str, Callable[[Plan, Plan], Finding]] = {
    "inverted-scale": _on_lines(
        "inverted-scale", lambda old, _: f"the scale is inverted in {old.convention.coordinates}"
    ),
    "scale-from-sizes": _on_lines("scale-from-sizes", _step_opening),
    "coordinate-mode": _on_lines("coordinate-mode", _grid_opening),
    "kernel": _kernel,
    "nearest-rule": _nearest_rule,
    "antialias": _antialias,
}
