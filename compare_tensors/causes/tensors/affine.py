"""The cause `affine`: candidate = scale * reference + offset, overall or for each channel or row."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_tensors.causes.fits import all_whole, median
from compare_tensors.causes.tensors.case import Case, Step
from compare_tensors.causes.tensors.constants import (
    familiar_normalisation,
    familiar_scale,
    preprocessing_near,
    simplest_scale,
)
from compare_tensors.causes.tensors.curves import straightness
from compare_tensors.causes.tensors.lines import Line, best_line, for_every_group
from compare_tensors.causes.tensors.sample import MASK_LEVEL, ROLES, Role, Sample, opposite
from compare_tensors.causes.tensors.views import apply
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.core.wording import number

_LISTED = 4096  # parameters that go into the report


def affine(case: Case) -> Iterator[Step]:
    sample, line = case.sample, best_line(case)
    if line is None:
        return
    seen, verdict = line.parameters, straightness(sample, line)
    if verdict == "curved":
        return
    if line.varies and sample.shape != case.shape:
        line = for_every_group(case, line)
    if np.isfinite(line.scale).all() and np.isfinite(line.offset).all() and (line.scale != 0).all():
        steps = _steps(case, line, seen, provable=verdict == "straight")
        fitted = next(steps)
        if fitted.result.sample.failing_share:
            yield from _as_preprocessing(case, line)
        yield fitted
        yield from steps


def _as_preprocessing(case: Case, line: Line) -> Iterator[Step]:
    """Rounding afterwards pulls a fit a little off, and only the exact numbers show that rounding."""
    known = preprocessing_near(line.scale.ravel(), line.offset.ravel()) if line.scale.size <= 3 else None
    if known is None:
        return
    if not known[1].any() and any(map(all_whole, case.sample.sides())):
        return  # codes, whose scale is near 255 whenever the values reach about 1
    varies = line.varies if known[0].size > 1 else ()
    scale, offset = (values.reshape(line.scale.shape if varies else (1,) * line.scale.ndim) for values in known)
    if not (np.allclose(scale, line.scale, 1e-7, 0) and np.allclose(offset, line.offset, 1e-7, 0)):
        exact = replace(line, varies=varies, form="both" if offset.any() else "scale", scale=scale, offset=offset)
        # Only a lattice may finish these: were they to pass, so would the fit.
        yield from (step for step in _steps(case, exact, 1) if step.result.sample.failing_share)


def mostly_scaled(case: Case) -> Iterator[Step]:
    """A scale that most values share exactly. A wrong region elsewhere would pull a least-squares fit away from it."""
    sample = case.sample
    x, y = sample.sides()
    ratios = y / x
    ratios = ratios[(x != 0) & (y != 0)]
    scale = median(ratios)
    if ratios.size < 16 or abs(scale - 1) <= 0.01:
        return
    if (
        ratios.size / 2
        < np.count_nonzero(np.abs(ratios - scale) < 1e-4 * abs(scale))
        < 0.999 * np.count_nonzero(x != y)
    ):
        familiar = familiar_scale(scale, 1e-5 * abs(scale), case.shape)
        scale = familiar[0] if familiar else simplest_scale(scale, 1e-6 * abs(scale))
        unit = np.ones((1,) * len(case.shape))
        yield next(_steps(case, Line((), "scale", scale * unit, 0 * unit), 1))


def _steps(case: Case, line: Line, parameters: int, provable: bool = True) -> Iterator[Step]:
    """Undo it on the candidate; or do it to the reference, which keeps a candidate's rounding in sight."""
    summary, params = _described(line, case.shape)
    sample, parameters, changed = case.sample, max(1, parameters), line.changed.mean()
    partial = bool(line.varies) and (changed <= 0.5 or (changed < 1 and len(line.varies) > 1))
    bits = 4 + 10 * parameters - 6 * ("constant" in params) if provable else math.inf
    whole = {role: all_whole(sample.sides(role)[0]) for role in ROLES}
    for role in ROLES[::-1] if whole["candidate"] else ROLES:
        tensor, fix = _transformed(case, line, role, whole[opposite(role)] and _nearly_whole(sample, line, role))
        yield Step("affine", summary, params, fix, case.changed(role, tensor), bits, 3 * parameters + 1, partial)


def _nearly_whole(sample: Sample, line: Line, role: Role) -> bool:
    """Whether only float drift keeps the result from being whole numbers, which are compared exactly."""
    scale = float(np.abs(line.scale).min()) if role == "candidate" else 1.0
    return math.sqrt(line.residual / sample.usable.sum()) < 0.003 * scale


def _transformed(case: Case, line: Line, role: Role, rounded: bool) -> tuple[Tensor, str]:
    source, other, blanks = case.tensor(role), case.tensor(opposite(role)), bool(case.sample.blanked.any())
    dtype = working_dtype(source.dtype)
    if is_integral(source.dtype) and not is_integral(other.dtype):
        dtype = working_dtype(source.dtype, other.dtype)
    multiplies, factors = _as_written(line, role)
    operation = np.multiply if multiplies else np.divide

    def function(values: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
        values = values.astype(dtype, copy=False)
        result = operation(values - offset, scale) if role == "candidate" else operation(values, scale) + offset
        if rounded:
            result = np.where(np.abs(result - np.rint(result)) < 0.1, np.rint(result), result)
        return result

    def sparing_masks(values: np.ndarray, other: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
        kept = (values <= MASK_LEVEL) & (np.abs(values - other) <= 0.01 * np.abs(other))
        return np.where(kept, other, function(values, scale, offset))

    constants = [ArrayTensor(values.astype(np.finfo(dtype).dtype)) for values in (factors, line.offset)]
    tensor = (
        apply(sparing_masks, dtype, source, other, *constants) if blanks else apply(function, dtype, source, *constants)
    )
    return tensor, _fix(line, role, is_integral(source.dtype), rounded, blanks)


def _as_written(line: Line, role: Role) -> tuple[bool, np.ndarray]:
    """Whether to multiply or divide, and by what: x / 255 is what was written, and rounds unlike x * 0.0039..."""
    inverted = not line.varies and len(f"{1 / line.scale.item():.13g}") < len(f"{line.scale.item():.13g}")
    return (role == "reference") != inverted, 1 / line.scale if inverted else line.scale


def _fix(line: Line, role: Role, integral: bool, rounded: bool, blanks: bool) -> str:
    if line.scale.size > _LISTED:
        return ""

    def spelled(values: np.ndarray, name: str) -> str:
        if not line.varies:
            return f"{values.item():.13g}"
        listed = f"[{', '.join(f'{value:.6g}' for value in values.ravel())}]" if values.size <= 4 else name
        shape = values.shape[line.varies[0] :]
        return f"np.reshape({listed}, {shape})" if len(shape) > 1 else f"np.array({listed})"

    multiplies, factors = _as_written(line, role)
    scaling = f" {'*' if multiplies else '/'} {spelled(factors, 'scale')}" * bool((factors != 1).any())
    offset = f" {'+' if role == 'reference' else '-'} {spelled(line.offset, 'offset')}" * bool(line.offset.any())
    text = f"{role}.astype(float)" if integral else role
    text = f"({text}{offset}){scaling}" if role == "candidate" and scaling and offset else f"{text}{scaling}{offset}"
    if line.scale.size == 3 and role == "candidate" and scaling and offset and (line.offset < 0).all():
        # In this form the numbers of a normalisation are its std and mean.
        text = f"{role} * {spelled(1 / line.scale, '')} + {spelled(-line.offset / line.scale, '')}"
    text = text.replace(" - -", " + ").replace(" + -", " - ")
    text = f"np.rint({text})" if rounded else text
    text = f"np.where({role} <= {MASK_LEVEL:g}, {role}, {text})" if blanks else text
    return f"{role} = {text}" + ("  # the values are in params" if line.scale.size > 4 else "")


def _described(line: Line, shape: Shape) -> tuple[str, dict]:
    if not line.varies:
        scale, offset = line.scale.item(), line.offset.item()
        params: dict = {"axes": [], "scale": scale, "offset": offset}
        familiar = familiar_scale(scale, 1e-5 * abs(scale), shape)
        clauses = []
        if scale != 1:
            divides = abs(scale) < 1 and (len(number(1 / scale, 6)) <= len(number(scale, 6)))
            clauses.append(f"divided by {number(1 / scale, 6)}" if divides else f"times {number(scale, 6)}")
        if familiar:
            params["constant"] = familiar[1]
            clauses[0] += f" ({familiar[1]})"
        if offset:
            clauses.append(f"{'plus' if offset > 0 else 'minus'} {number(abs(offset), 6)}")
        return f"The candidate is the reference {', '.join(clauses)}.", params
    params = {"axes": list(line.varies)} | ({"axis": line.varies[0]} if len(line.varies) == 1 else {})
    if line.scale.size <= _LISTED:
        params |= {"scale": line.scale.ravel().tolist(), "offset": line.offset.ravel().tolist()}
    if line.scale.size == 3 and (known := familiar_normalisation(line.scale.ravel(), line.offset.ravel())):
        summary = f"Along axis {line.varies[0]}, the {known[1]} is {known[2]}."
        return summary, params | {"constant": known[0], "side": known[1]}

    def span(values: np.ndarray) -> str:
        if values.size <= 4:
            return f"[{', '.join(number(value, 4) for value in values.ravel().tolist())}]"
        return f"{number(float(values.min()))} to {number(float(values.max()))}"

    clauses = [f"scaled by {span(line.scale)}"] * (line.form != "offset")
    clauses += [f"offset by {span(line.offset)}"] * (line.form != "scale")
    rest = [axis for axis, length in enumerate(shape) if length > 1 and axis not in line.varies]
    if len(line.varies) == 1:
        where = f"index of axis {line.varies[0]}"
    else:
        where = f"row along axis {rest[0]}" if len(rest) == 1 else f"index of axes {', '.join(map(str, line.varies))}"
    return f"For each {where}, the candidate is the reference {' and '.join(clauses)}.", params
