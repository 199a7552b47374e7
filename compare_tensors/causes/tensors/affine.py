"""The cause `affine`: candidate = scale * reference + offset, overall or for each channel or row."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_tensors.causes.fits import all_whole, median
from compare_tensors.causes.proof import BITS_PER_NUMBER
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Chain, Proposal
from compare_tensors.causes.tensors.constants import (
    familiar_normalisation,
    familiar_scale,
    preprocessing_near,
    simplest_scale,
)
from compare_tensors.causes.tensors.curves import mimics_a_curve, straightness
from compare_tensors.causes.tensors.lines import Line, best_line, for_every_group
from compare_tensors.causes.tensors.sample import COLOURS, FEW, ROLES, Sample
from compare_tensors.causes.tensors.views import apply
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.stats.arithmetic import working_dtype
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.noise.masks import MASKED
from compare_tensors.results.tensor_findings import Affine, Normalisation, Role, Shifted, opposite


def affine(case: Case) -> Iterator[Proposal]:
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


def _as_preprocessing(case: Case, line: Line) -> Iterator[Proposal]:
    """Rounding afterwards pulls a fit a little off, and only the exact numbers show that rounding."""
    known = preprocessing_near(line.scale.ravel(), line.offset.ravel()) if line.scale.size <= COLOURS else None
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


def mostly_scaled(case: Case) -> Iterator[Proposal]:
    """A scale that most values share exactly. A wrong region elsewhere would pull a least-squares fit away from it."""
    sample = case.sample
    x, y = sample.sides()
    ratios = y / x
    ratios = ratios[(x != 0) & (y != 0)]
    scale = median(ratios)
    if ratios.size < FEW or abs(scale - 1) <= 0.01:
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


def _steps(case: Case, line: Line, parameters: int, provable: bool = True) -> Iterator[Proposal]:
    """Undo it on the candidate; or do it to the reference, which keeps a candidate's rounding in sight."""
    sample, parameters, changed = case.sample, max(1, parameters), line.changed.mean()
    is_partial = bool(line.varies) and (changed <= 0.5 or (changed < 1 and len(line.varies) > 1))  # as a region is
    constant = _constant(line, case.shape)
    bits = 4 + BITS_PER_NUMBER * parameters - (6 if constant else 0) if provable else math.inf
    whole = {role: all_whole(sample.sides(role)[0]) for role in ROLES}
    for role in ROLES[::-1] if whole["candidate"] else ROLES:
        multiplies, factors = _as_written(line, role)
        finding = Affine(
            case.shape,
            line.varies,
            line.form,
            scale=tuple(line.scale.ravel().tolist()),
            offset=tuple(line.offset.ravel().tolist()),
            constant=constant,
            changed=role,
            multiplies=multiplies,
            factors=tuple(factors.ravel().tolist()),
            from_integers=is_integral(case.tensor(role).dtype),
            to_integers=whole[opposite(role)] and _nearly_whole(sample, line, role),
            spares_masks=bool(sample.blanked.any()),
        )
        result = case.changed(role, _transformed(case, finding, factors, line.offset))
        yield Proposal(finding, result, bits, 3 * parameters + 1, is_doubtful=is_partial, is_lookalike=_is_lookalike)


def _constant(line: Line, shape: Shape) -> str | Normalisation | None:
    if line.varies:
        return familiar_normalisation(line.scale.ravel(), line.offset.ravel())
    familiar = familiar_scale(line.scale.item(), 1e-5 * abs(line.scale.item()), shape)
    return familiar[1] if familiar else None


def _is_lookalike(chain: Chain) -> bool:
    match [step.finding for step in chain.steps[-2:]]:
        case [
            Shifted(offsets, is_flat=False),
            Affine(axes=axes),
        ]:  # in a patch of sky, each colour is a line of the next
            return any(offsets[axis] and chain.start.shape[axis] <= COLOURS + 1 for axis in axes)
    return mimics_a_curve(chain)


def _nearly_whole(sample: Sample, line: Line, role: Role) -> bool:
    """Whether only float drift keeps the result from being whole numbers, which are compared exactly."""
    scale = float(np.abs(line.scale).min()) if role == "candidate" else 1.0
    return math.sqrt(line.residual / sample.usable.sum()) < 0.003 * scale


def _transformed(case: Case, how: Affine, factors: np.ndarray, offsets: np.ndarray) -> Tensor:
    role = how.changed
    source, other = case.tensor(role), case.tensor(opposite(role))
    dtype = working_dtype(source.dtype)
    if is_integral(source.dtype) and not is_integral(other.dtype):
        dtype = working_dtype(source.dtype, other.dtype)
    operation = np.multiply if how.multiplies else np.divide

    def function(values: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
        values = values.astype(dtype, copy=False)
        result = operation(values - offset, scale) if role == "candidate" else operation(values, scale) + offset
        if how.to_integers:
            result = np.where(np.abs(result - np.rint(result)) < 0.1, np.rint(result), result)
        return result

    def sparing_masks(values: np.ndarray, other: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
        kept = (values <= MASKED) & (np.abs(values - other) <= 0.01 * np.abs(other))
        return np.where(kept, other, function(values, scale, offset))

    constants = [ArrayTensor(values.astype(np.finfo(dtype).dtype)) for values in (factors, offsets)]
    if how.spares_masks:
        return apply(sparing_masks, dtype, source, other, *constants)
    return apply(function, dtype, source, *constants)


def _as_written(line: Line, role: Role) -> tuple[bool, np.ndarray]:
    """Whether to multiply or divide, and by what: x / 255 is what was written, and rounds unlike x * 0.0039..."""
    inverted = not line.varies and len(f"{1 / line.scale.item():.13g}") < len(f"{line.scale.item():.13g}")
    return (role == "reference") != inverted, 1 / line.scale if inverted else line.scale
