"""In words: values that were scaled, activated, rounded or cut off."""

import numpy as np

from compare_tensors.core.wording import bracketed, number, share
from compare_tensors.noise.formats import FORMATS
from compare_tensors.noise.masks import MASKED
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.report.findings.tensors import LISTED, shown
from compare_tensors.results import tensor_findings as found
from compare_tensors.results.findings import Worded
from compare_tensors.results.tensor_findings import opposite

_SPELLED = 4  # the most scales or offsets that a sentence or a line of code holds
_MANNERS = {"truncated": "truncated", "down": "rounded down", "up": "rounded up"}  # any other is just "rounded"
_ROUNDERS = {"nearest": "np.rint", "truncated": "np.trunc", "down": "np.floor", "up": "np.ceil"}
_OVERFLOWS = {"non-finite": "is not finite", "saturates": "saturates", "wraps": "wraps around"}
_MOVED, _TOTAL = "{x} - {x}.max({axis}, keepdims=True)", "sum({axis}, keepdims=True)"
_ACTIVATIONS = {
    "relu": ("ReLU", "np.maximum({x}, 0)"),
    "sigmoid": ("sigmoid", "1 / (1 + np.exp(-{x}))"),
    "tanh": ("tanh", "np.tanh({x})"),
    "softmax": ("softmax", f"(e := np.exp({_MOVED})) / e.{_TOTAL}"),
    "log-softmax": ("log-softmax", f"(z := {_MOVED}) - np.log(np.exp(z).{_TOTAL})"),
    "l2-norm": ("L2 norm", "{x} / np.linalg.norm({x}, axis={axis}, keepdims=True).clip(1e-30)"),
}


@worded.register
def _affine(it: found.Affine) -> Worded:
    params: dict[str, object] = {"axes": it.axes} | ({"axis": it.axes[0]} if len(it.axes) == 1 else {})
    if len(it.scale) <= LISTED:
        params |= {"scale": it.scale if it.axes else it.scale[0], "offset": it.offset if it.axes else it.offset[0]}
    if isinstance(known := it.constant, found.Normalisation):
        params |= {"constant": known.statistics, "side": known.side}
        summary = f"Along axis {it.axes[0]}, the {known.side} is "
        summary += f"{'divided by 255 and ' if known.divides_by_255 else ''}normalised with {known.statistics}'s "
        summary += f"{known.part}{', applied to the channels in reverse order' if known.is_reversed else ''}."
        if known.is_on_both:
            summary = f"Both sides are normalised with {known.statistics}'s {known.part}, "
            summary += "so red and blue got each other's."
    else:
        params |= {"constant": known} if known else {}
        summary = _lines(it) if it.axes else _one_line(it.scale[0], it.offset[0], known)
    return shown(it, summary, _affine_fix(it) if len(it.scale) <= LISTED else "", "", **params)


def _one_line(scale: float, offset: float, constant: str | None) -> str:
    clauses = []
    if scale != 1:
        divides = abs(scale) < 1 and len(number(1 / scale, 6)) <= len(number(scale, 6))
        clause = f"divided by {number(1 / scale, 6)}" if divides else f"times {number(scale, 6)}"
        clauses.append(f"{clause} ({constant})" if constant else clause)
    if offset:
        clauses.append(f"{'plus' if offset > 0 else 'minus'} {number(abs(offset), 6)}")
    return f"The candidate is the reference {', '.join(clauses)}."


def _lines(it: found.Affine) -> str:
    scale, offset = (
        _range(v) if len(v) > _SPELLED else bracketed([number(x, 4) for x in v]) for v in (it.scale, it.offset)
    )
    change = {"scale": f"scaled by {scale}", "offset": f"offset by {offset}"}
    rest = [axis for axis, length in enumerate(it.shape) if length > 1 and axis not in it.axes]
    where = f"row along axis {rest[0]}" if len(rest) == 1 else f"index of axes {', '.join(map(str, it.axes))}"
    where = f"index of axis {it.axes[0]}" if len(it.axes) == 1 else where
    return f"For each {where}, the candidate is the reference {change.get(it.form) or ' and '.join(change.values())}."


def _range(values: tuple[float, ...]) -> str:
    return f"{number(min(values))} to {number(max(values))}"


def _affine_fix(it: found.Affine) -> str:
    def spelled(values: np.ndarray, name: str = "") -> str:
        if not it.axes:
            return f"{values.item():.13g}"
        listed = bracketed([f"{value:.6g}" for value in values]) if values.size <= _SPELLED else name
        shape = tuple(n if axis in it.axes else 1 for axis, n in enumerate(it.shape))[it.axes[0] :]
        return f"np.reshape({listed}, {shape})" if len(shape) > 1 else f"np.array({listed})"

    role, (scale, offset, factors) = it.changed, map(np.array, (it.scale, it.offset, it.factors))
    scaling = f" {'*' if it.multiplies else '/'} {spelled(factors, 'scale')}" if (factors != 1).any() else ""
    adding = f" {'+' if role == 'reference' else '-'} {spelled(offset, 'offset')}" if offset.any() else ""
    text = f"{role}.astype(float)" if it.from_integers else role
    if role == "reference" or not (scaling and adding):
        text += scaling + adding
    elif scale.size == len("RGB") and (offset < 0).all():  # in this form a normalisation shows its std and mean
        text = f"{role} * {spelled(1 / scale)} + {spelled(-offset / scale)}"
    else:
        text = f"({text}{adding}){scaling}"
    text = text.replace(" - -", " + ").replace(" + -", " - ")
    text = f"np.rint({text})" if it.to_integers else text
    text = f"np.where({role} <= {MASKED:g}, {role}, {text})" if it.spares_masks else text
    return f"{role} = {text}" + ("  # the values are in params" if scale.size > _SPELLED else "")


@worded.register
def _temperature(it: found.Temperature) -> Worded:
    scale, other = it.scale, opposite(it.side)
    if len(number(1 / scale, 6)) < len(number(scale, 6)) + (abs(scale) < 1):
        how, fix = f"divided by {number(1 / scale, 6)}", f"{other} = {other} / {1 / scale:.13g}"
    else:
        how, fix = f"multiplied by {number(scale, 6)}", f"{other} = {other} * {scale:.13g}"
    summary = f"The {it.side}'s values were {how}{f' ({it.constant})' if it.constant else ''} before its activation."
    return shown(it, summary, fix, axes=[], scale=scale, offset=0.0, before="activation")


@worded.register
def _activated(it: found.Activated) -> Worded:
    (name, code), other = _ACTIVATIONS[it.function], opposite(it.side)
    along, params = ("", {}) if it.axis is None else (f" along axis {it.axis}", {"axis": it.axis})
    fix = f"{other} = {code.format(x=other, axis=it.axis)}"
    return shown(
        it, f"The {it.side} has an extra {name}{along}.", fix, "", function=it.function, side=it.side, **params
    )


@worded.register
def _clipped(it: found.Clipped) -> Worded:
    bounds, other = (it.low, it.high), opposite(it.side)
    if bounds == (0, None):
        function, name, code = "relu", "ReLU", f"np.maximum({other}, 0)"
    else:
        ends = (f"{end} at {number(b, 6)}" for end, b in zip(("below", "above"), bounds, strict=True) if b is not None)
        function, name = "clip", f"clip, {' and '.join(ends)}{' (ReLU6)' if bounds == (0, 6) else ''}"
        short = (np.float32(b) if b is not None and float(np.float32(b)) == b else b for b in bounds)
        code = f"np.clip({other}, {', '.join(map(str, short))})"
    summary = f"The {it.side} has an extra {name}."
    return shown(it, summary, f"{other} = {code}", function=function, side=it.side, min=it.low, max=it.high)


@worded.register
def _overflowed(it: found.Overflowed) -> Worded:
    other, fix = opposite(it.side), ""
    if it.how == "saturates":
        fix = f"{other} = np.clip({other}, {it.low:.10g}, {it.high:.10g})"
    elif it.how == "wraps" and it.from_integers:
        fix = f"{other} = {other}.astype(np.{it.type})"
    where = f"just where the {other} exceeds {it.type}, whose limit is {number(it.high, 5)}"
    summary = f"The {it.side} {_OVERFLOWS[it.how]} {where}."
    return shown(it, summary, fix, type=it.type, limit=it.high, how=it.how, side=it.side)


@worded.register
def _rounded_to(it: found.RoundedTo) -> Worded:
    form, other = FORMATS[it.format], opposite(it.side)
    cast = f"{other} = {other}.astype({form.dtype})  # or " if it.manner == "nearest" and form.dtype else ""
    summary = f"The {it.side} was {_MANNERS.get(it.manner, 'rounded')} to {it.format}."
    evidence = f"Every value of it is exact in {it.format}, and within one step of the {other}'s."
    fix = f"{cast}--precision {form.precision}"
    return shown(it, summary, fix, evidence, format=it.format, side=it.side, rounding=it.manner)


@worded.register
def _rounded_first(it: found.RoundedFirst) -> Worded:
    form, other = FORMATS[it.format], opposite(it.side)
    fix = (
        f"{other} = {other}.astype({form.dtype}).astype({other}.dtype)"
        if it.is_exact
        else f"--precision {form.precision}"
    )
    if not it.is_activated:
        return shown(it, f"The {it.side} was rounded to {it.format}.", fix, format=it.format, side=it.side)
    summary = f"The {it.side}'s values were rounded to {it.format} before its activation."
    return shown(it, summary, fix, format=it.format, side=it.side, before="activation")


@worded.register
def _whole_run(it: found.RunInFormat | found.RunOnLattice) -> Worded:
    if isinstance(it, found.RunInFormat):
        what = f"are all exact in {it.format}"
    else:
        what = f"lie on a lattice with the step {number(it.step, 5)}"
    summary = f"The {it.side}'s values {what}, as if its whole run were in that precision."
    evidence = f"The last rounding alone accounts for about {share(it.explained or 0, 1)} of the squared error."
    return shown(it, summary, "", evidence, side=it.side)


@worded.register
def _quantized(it: found.Quantized) -> Worded:
    side, other, scale, point = it.side, opposite(it.side), it.scale[0], it.zero_point[0]
    params: dict[str, object] = {"side": side, "rounding": it.manner, "bits": it.bits, "axis": it.axis}
    evidence = f"Every value of it lies on that lattice, within one step of the {other}'s."
    if it.axis is not None:
        params |= {"scale": it.scale, "zero_point": it.zero_point} if len(it.scale) <= LISTED else {}
        how = f"for each index of axis {it.axis}, in {it.bits} bits, with scales from {_range(it.scale)}"
        return shown(it, f"The {side} is quantized {how}.", "", evidence, **params)
    params |= {"scale": scale, "zero_point": point}
    if it.holds_codes:
        how = f"with scale {number(scale, 4)} and zero point {number(point, 5)}"
        summary = f"The {side} holds integer codes that were never dequantized, {how}."
        fix = f"{side} = ({side}.astype(float) - {point:.6g}) * {scale:.6g}".replace("- -", "+ ")
        evidence = f"Dequantized, each is within one step of the {other}'s value."
        return shown(it, summary, fix, evidence, **params, codes=True)
    rounder, fix = _ROUNDERS.get(it.manner), ""
    if rounder and isinstance(point, int):
        fix = f"{other} = {rounder}({other}" + (")" if scale == 1 else f" / {scale:.7g}) * {scale:.7g}")
    elif rounder and it.manner != "truncated":
        fix = f"{other} = ({rounder}({other} / {scale:.7g} + {point:.6f}) - {point:.6f}) * {scale:.7g}"
    how = f"in {it.bits} bits, with scale {number(scale, 5)} and zero point {number(point, 5)}"
    how += f", {_MANNERS[it.manner]}" if it.manner in _MANNERS else ""
    return shown(it, f"The {side} is quantized {how}.", fix, evidence, **params)


@worded.register
def _cut_to_integers(it: found.CutToIntegers) -> Worded:
    other, manner = opposite(it.side), _MANNERS[it.manner]
    if it.share is None:
        summary = f"The {it.side} holds the {other}'s values {manner} to integers."
        evidence = f"Every value of it is whole, within one step of the {other}'s."
        return shown(
            it, summary, f"{other} = {_ROUNDERS[it.manner]}({other})", evidence, side=it.side, rounding=it.manner
        )
    summary = f"The {it.side}'s integers were {manner} where the {other}'s were rounded to the nearest."
    level = "nearer zero" if it.manner == "truncated" else "lower"
    evidence = f"About {share(it.share, 1)} of the values are one level {level}, and the rest are equal."
    return shown(it, summary, "", evidence, side=it.side, rounding=it.manner)


@worded.register
def _one_level_apart(it: found.OneLevelApart) -> Worded:
    summary = "No integer is more than one level from the reference's, as when two runs round differently."
    return shown(it, summary, evidence="That would account for all of the error.")


@worded.register
def _within_a_level(it: found.WithinALevel) -> Worded:
    summary = "What is left is at most one level of a byte, as between two decoders or two ways to round."
    evidence = f"No value is more than one of the {it.side}'s levels from the {opposite(it.side)}'s."
    return shown(it, summary, "", evidence, side=it.side, share=float(it.share))
