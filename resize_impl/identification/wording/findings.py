"""Each departure as a clause, "what was done, should be this", and as the parameters that reports give."""

import numpy as np

from ...convention import Convention
from ...plan import AxisPlan
from ..causes import (
    AxisNotCopied,
    ChannelSide,
    ChannelsMisread,
    ChannelsMoved,
    Departure,
    LengthOffByOne,
    LengthsDivided,
    MovedTie,
    PlanChanged,
    ResizeCause,
    SumsRounded,
    TiesMoved,
    WrongAxes,
)
from ..records import Json, ResizeFinding
from ..tolerances import FLOAT64_SLACK
from .plans import kernel_text, line_text, rule_text

_ROUNDINGS = {
    "half_even": "rounded to the nearest, ties to even",
    "half_up": "rounded half up",
    "truncate": "truncated",
}
_OTHER_ROUNDINGS = {
    "other_ties": "rounded another way where they lie on a tie",
    "fixed_point": "up to one level off, as in fixed-point arithmetic",
    "each_pass": "rounded and clipped after each axis",
}
_BORDERS = {"clamp": "the edge pixels repeated", "renormalise": "the taps outside dropped (exclude_outside)"}
_OTHER_SIDE = {"first": "last", "last": "first"}


def finding_of(departure: Departure, *, is_alternative: bool = False) -> ResizeFinding:
    summary, params = worded(departure)
    if is_alternative:
        summary, params = f"or, equally: {summary}", params | {"alternative": True}
    return ResizeFinding(departure, summary, params, is_alternative)


def worded(departure: Departure, should: str = ", should") -> tuple[str, Json]:
    """Its summary and its parameters. `should` leads from what was done to what was expected."""
    match departure:
        case PlanChanged():
            return _plan_changed(departure, should)
        case LengthOffByOne():
            return _length(departure, should)
        case LengthsDivided(actual, expected):
            done = f"the scale is inverted: the lengths were divided by it, giving {list(actual)}"
            return f"{done}{should} be multiplied, giving {list(expected)}", _both(list(actual), list(expected))
        case WrongAxes():
            return _wrong_axes(departure, should)
        case ChannelsMoved(side, actual, expected):
            done = f"the output has its channels {side}, {list(actual)}"
            return f"{done}{should} have them {_OTHER_SIDE[side]}, {list(expected)}", _sides(side)
        case ChannelsMisread(side):
            done = f"the buffer was resized as if its channels came {side}"
            return f"{done}{should} be read with them {_OTHER_SIDE[side]}", _sides(side)
        case AxisNotCopied(axis, scale, runtime):
            done = f"axis {axis} is resampled at the scale {scale:.6g}"
            summary = f"{done}{should} be copied, as {runtime} does since it keeps its length"
            return summary, {"axis": axis, **_both(scale, 1.0)}
        case TiesMoved(example):
            return _ties(example, should)
        case SumsRounded(way, rule):
            done = f"the sums are {(_ROUNDINGS | _OTHER_ROUNDINGS)[way]}"
            return f"{done}{should} be {_ROUNDINGS[rule]}", _both(_OTHER_ROUNDINGS.get(way, way), rule)


def _both(actual: object, expected: object) -> Json:
    return {"actual": actual, "expected": expected}


def _sides(side: ChannelSide) -> Json:
    return _both(f"channels {side}", f"channels {_OTHER_SIDE[side]}")


def _length(departure: LengthOffByOne, should: str) -> tuple[str, Json]:
    plan, expected = departure.actual, departure.expected
    axes = [along.axis for along in plan.axes if along.geometry.out_length != expected[along.axis]]
    geometry, wanted = plan.by_axis[axes[0]].geometry, expected[axes[0]]
    where = f"axis {axes[0]} is" if len(axes) == 1 else f"axes {' and '.join(map(str, axes))} are"
    how = "short" if geometry.out_length < wanted else "too long"
    done = f"{where} one {how}: {geometry.in_length} x {1 / geometry.step:.7g} became {geometry.out_length}"
    return f"{done}{should} be {wanted}", {"axes": axes, **_both(list(plan.output_shape), list(expected))}


def _wrong_axes(departure: WrongAxes, should: str) -> tuple[str, Json]:
    used, meant = list(departure.actual_axes), list(departure.expected_axes)
    summary = f"the {departure.operand} went to axes {used}"
    summary += " in another order" if used == meant else f"{should} go to axes {meant}"
    if departure.actual != departure.expected:
        summary += f": the output is {list(departure.actual)}{should} be {list(departure.expected)}"
    return summary, {**_both(used, meant), "moved": departure.operand}


def _ties(tie: MovedTie | None, should: str) -> tuple[str, Json]:
    summary = "float rounding breaks nearest's ties the other way"
    if tie is None:
        return summary, {"ties": True}
    summary += (
        f" at {tie.count} of {tie.length} outputs of axis {tie.axis}: output {tie.index}, at {tie.coordinate:.6g},"
        f" takes pixel {tie.actual}{should} take {tie.expected}"
    )
    return summary, {"axis": tie.axis, "index": tie.index, **_both(tie.actual, tie.expected), "ties": True}


def _plan_changed(change: PlanChanged, should: str) -> tuple[str, Json]:
    old, new = _differing_axis(change)
    match change.cause:
        case ResizeCause.KERNEL:
            return _kernel(old.convention, new.convention, should)
        case ResizeCause.ANTIALIAS:
            return _antialias(old.convention, new.convention, should)
        case ResizeCause.NEAREST_RULE:
            actual, expected = rule_text(new.convention), rule_text(old.convention)
            return f"nearest picks its pixel by {actual}{should} be {expected}", _both(actual, expected)
    actual, expected = _source_text(new), _source_text(old)
    lines = {(a.geometry.step, a.geometry.out_length > 1, _source_text(a)) for a in change.expected.axes}
    where = "" if len(lines) == 1 else f" on axis {old.axis}"
    params = {"axis": old.axis, **_both(actual, expected)}
    stated_mode, mode = old.convention.coordinates, new.convention.coordinates
    match change.cause:
        case ResizeCause.INVERTED_SCALE:
            opening = f"the scale is inverted in {stated_mode}"
        case ResizeCause.SCALE_FROM_SIZES:
            opening = _step_text(old, new)
        case _:
            is_named = isinstance(mode, str)
            opening = f"the coordinates are {mode if is_named else 'those of no ONNX mode'}, not {stated_mode}"
            params |= _both(mode if is_named else actual, str(stated_mode))
    return f"{opening}: source = {actual}{where}{should} be {expected}", params


def _differing_axis(change: PlanChanged) -> tuple[AxisPlan, AxisPlan]:
    """The last axis whose coordinates differ, or else the last: as expected, and as it is."""
    before, after = change.expected.by_axis, change.actual.by_axis
    differing = [axis for axis in before if not np.allclose(before[axis].coordinates(), after[axis].coordinates())]
    axis = max(differing or before)
    return before[axis], after[axis]


def _source_text(along: AxisPlan) -> str:
    slope, offset = along.line()
    return line_text(slope if along.geometry.out_length > 1 else 0, offset)


def _step_text(old: AxisPlan, new: AxisPlan) -> str:
    n, m = new.geometry.in_length, new.geometry.out_length
    if abs(new.geometry.step - n / m) < FLOAT64_SLACK:
        return f"the step is taken from the sizes, {n}/{m}, not from the scale {1 / old.geometry.step:.6g}"
    return f"the step is taken from a scale of {1 / new.geometry.step:.6g}, not from the sizes, {n}/{m}"


def _kernel(old: Convention, new: Convention, should: str) -> tuple[str, Json]:
    actual, expected = kernel_text(new), kernel_text(old)
    if actual == expected:
        actual, expected = f"{actual} with {_BORDERS[new.border]}", f"{expected} with {_BORDERS[old.border]}"
    return f"the kernel is {actual}{should} be {expected}", _both(actual, expected)


def _antialias(old: Convention, new: Convention, should: str) -> tuple[str, Json]:
    if new.antialias:
        edges = " and renormalised at the edges" if (old.border, new.border) == ("clamp", "renormalise") else ""
        summary = f"antialias is on: the kernel is widened by the step{edges}{should} be left as it is"
    else:
        summary = f"antialias is off: the kernel keeps its width{should} be widened by the step"
    return summary, _both(int(new.antialias), int(old.antialias))
