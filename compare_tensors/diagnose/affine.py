"""The cause `affine`: candidate = scale * reference + offset, overall or for each channel or row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from compare_tensors.blocks import boxes, map_boxes
from compare_tensors.diagnose.case import Case, Step
from compare_tensors.diagnose.constants import familiar_normalisation, familiar_scale, simplest, simplest_scale
from compare_tensors.diagnose.formats import BF16
from compare_tensors.diagnose.sample import MASK_LEVEL, Role, Sample, all_whole, real
from compare_tensors.diagnose.views import apply, replaced
from compare_tensors.dtypes import is_integral
from compare_tensors.stats.arithmetic import working_dtype
from compare_tensors.tensor import ArrayTensor, Box, Shape, Tensor
from compare_tensors.wording import number

_MOST_GROUPS = 1 << 20
_LISTED = 4096  # parameters that go into the report
_FORMS = ("scale", "offset", "both")


@dataclass(frozen=True)
class _Line:
    """A fit for each group. The arrays broadcast against the tensor."""

    varies: Shape  # the axes along which the parameters do
    form: str
    scale: np.ndarray
    offset: np.ndarray
    residual: float  # the weighted squared error that is left

    @property
    def parameters(self) -> int:
        return self.scale.size * (2 if self.form == "both" else 1)


def affine(case: Case) -> Iterator[Step]:
    sample = case.sample
    values = np.sort(sample.reference[sample.usable])
    # A background that most values share, as after a ReLU, constrains a fit no more than one value does.
    count = int(np.count_nonzero(values != values[values.size // 2])) + 1 if values.size else 0
    sizes = np.abs(sample.reference[sample.usable & (sample.reference != 0)])
    if sizes.size < 2:
        return
    typical = float(np.partition(sizes, sizes.size // 2)[sizes.size // 2])
    terms = _terms(sample.reference, sample.candidate, sample.usable, typical)
    before = float((terms[0] * np.square(sample.error)).sum())
    sums: dict[Shape, np.ndarray] = {}
    lines = []
    for varies in sorted(_groupings(case.shape), key=len, reverse=True):
        wider = next((known for axes, known in reversed(sums.items()) if set(varies) < set(axes)), terms)
        sums[varies] = _summed(wider, varies)
        lines += [line for line in _fitted(sums[varies], varies) if 3 * line.parameters <= count]
    if not lines:
        return

    def left(line: _Line) -> float:  # allowing for what the parameters absorb of any noise
        return line.residual / (1 - line.parameters / count)

    # Errors of a few units in the last place are no reason to prefer more parameters.
    enough = 2 * min(map(left, lines)) + 1e-10 * float(sums[()][5].sum())
    line = min((line for line in lines if left(line) <= enough), key=lambda line: line.parameters, default=None)
    if line is None or not left(line) < 0.5 * before:
        return
    spread = float(sums[line.varies][5].sum() - np.nansum(sums[line.varies][2] ** 2 / sums[line.varies][0]))
    if not line.residual < 0.5 * spread:
        return
    seen = _changed(line).sum() * line.parameters // line.scale.size
    distinct = int(np.count_nonzero(np.diff(values))) + 1
    if distinct < 64 and np.array_equal(BF16.nearest(sample.reference), BF16.nearest(sample.candidate)):
        return  # the rounding of a few close values can lie on a line
    if not line.varies:
        line = _tidied(line, sums[()].ravel(), distinct, case)
    elif sample.shape != case.shape:
        if line.residual > 0.03 * spread and case.pair.reference.size > 1 << 20:
            return  # at most a hint, which is not worth a pass over a large tensor
        line = next(
            fit for fit in _fitted(_whole_sums(case, line.varies, typical), line.varies) if fit.form == line.form
        )
    if np.isfinite(line.scale).all() and np.isfinite(line.offset).all() and (line.scale != 0).all():
        yield from _steps(case, line, int(seen))


@lru_cache(maxsize=32)
def _groupings(shape: Shape) -> list[Shape]:
    """Overall, along each axis, for each row along the last axis or the channels, and for each item's channels."""
    long = tuple(axis for axis, length in enumerate(shape) if length > 1)
    found = [(), *((axis,) for axis in long), *(long[:count] for count in range(2, len(long)))]
    found += [tuple(axis for axis in long if axis != row) for row in long[:2]] + [long[:1] + long[-1:]]
    groups = {axes: math.prod(shape[axis] for axis in axes) for axes in found}
    return [axes for axes, count in groups.items() if not axes or count <= min(_MOST_GROUPS, math.prod(shape) // 4)]


def _terms(x: np.ndarray, y: np.ndarray, usable: np.ndarray, typical: float) -> np.ndarray:
    """What weighted least squares sums. Large values weigh less, as they do in the tolerance."""
    if not usable.all():
        x, y = np.where(usable, x, 0), np.where(usable, y, 0)
    terms = np.empty((6, *x.shape))
    np.divide(usable, np.square(np.abs(x) / typical + 1), out=terms[0])
    for row, (earlier, factor) in enumerate(((0, x), (0, y), (1, x), (1, y), (2, y)), start=1):
        np.multiply(terms[earlier], factor, out=terms[row])
    return terms


def _summed(terms: np.ndarray, varies: Shape) -> np.ndarray:
    kept = [0, *(axis + 1 for axis in varies)]
    shape = [length if axis in kept else 1 for axis, length in enumerate(terms.shape)]
    return np.einsum(terms, range(terms.ndim), kept).reshape(shape)  # type: ignore[call-overload]


def _fitted(sums: np.ndarray, varies: Shape) -> Iterator[_Line]:
    w, x, y, xx, xy, yy = sums
    w = np.where(w > 0, w, 1)
    spread = xx - x * x / w
    gain = np.where(xx > 0, xy / xx, 1.0)
    slope = np.where(spread > 1e-12 * xx, (xy - x * y / w) / spread, 1.0)
    for form, scale in zip(_FORMS, (gain, np.ones_like(gain), slope), strict=True):
        offset = np.zeros_like(scale) if form == "scale" else (y - scale * x) / w
        residual = float((yy - 2 * scale * xy + scale * scale * xx - offset * offset * w).sum())
        if math.isfinite(residual):
            yield _Line(varies, form, scale, offset, max(residual, 0.0))


def _whole_sums(case: Case, varies: Shape, typical: float) -> np.ndarray:
    pair, blanks = case.pair, case.sample.blanked.any()
    sums = np.zeros((6, *(length if axis in varies else 1 for axis, length in enumerate(case.shape))))
    # A few thousand values settle a group's parameters; the verification sees them all.
    shape = case.shape
    for axis in (axis for axis in range(len(shape)) if axis not in varies):
        surplus = math.prod(shape) // sums[0].size // 65536
        if surplus > 1 and case.sample.novel.mean() > 0.2:
            shape = replaced(shape, axis, max(1, shape[axis] // surplus))

    def sums_in(box: Box) -> np.ndarray:
        with np.errstate(all="ignore"):
            x, y = real(pair.reference.read(box)), real(pair.candidate.read(box))
            usable = np.isfinite(x) & np.isfinite(y) & (True if pair.mask is None else pair.mask.read(box))
            if blanks:
                usable &= (x > MASK_LEVEL) | (y > MASK_LEVEL)
            return _summed(_terms(x, y, usable, typical), varies)

    parts = boxes(shape, pair.reference.order, pair.candidate.order, budget=1 << 16)
    for box, part in zip(parts, map_boxes(sums_in, parts), strict=True):
        sums[(slice(None), *(span if axis in varies else slice(None) for axis, span in enumerate(box)))] += part
    return sums


def _changed(line: _Line) -> np.ndarray:
    return (np.abs(line.scale - 1) > 1e-4) | (np.abs(line.offset) > 1e-3 * np.abs(line.offset).max())


def _tidied(line: _Line, sums: np.ndarray, distinct: int, case: Case) -> _Line:
    """With familiar or short numbers, where the data cannot tell them from the fitted ones."""
    w, x, y, xx = sums[:4]
    scale, noise, rounding = line.scale.item(), 4 * math.sqrt(line.residual / distinct), 2e-7
    if 0 < case.tolerance.rtol < 1e-7:  # double precision: the residual is then only the sums' own rounding
        noise, rounding = 0.0, 1e-13
    if line.form != "offset":
        slack = noise / np.sqrt(xx - x * x / w * (line.form == "both")) + rounding * abs(scale)
        familiar = familiar_scale(scale, slack, case.shape)
        scale = familiar[0] if familiar else simplest_scale(scale, min(slack, 2e-3 * abs(scale)))
    offset = 0.0 if line.form == "scale" else float((y - scale * x) / w)
    offset = simplest(offset, noise / math.sqrt(w) + rounding * abs(offset))
    return replace(line, scale=np.full_like(line.scale, scale), offset=np.full_like(line.offset, offset))


def mostly_scaled(case: Case) -> Iterator[Step]:
    """A scale that most values share exactly. A wrong region elsewhere would pull a least-squares fit away from it."""
    sample = case.sample
    telling = sample.usable & (sample.reference != 0) & (sample.candidate != 0)
    ratios = np.sort(sample.candidate[telling] / sample.reference[telling])
    if ratios.size >= 16:
        scale = float(ratios[ratios.size // 2])
        agreeing = np.count_nonzero(np.abs(ratios - scale) < 1e-4 * abs(scale))
        if abs(scale - 1) > 0.01 and ratios.size / 2 < agreeing < 0.999 * np.count_nonzero(
            sample.usable & (sample.error != 0)
        ):
            familiar = familiar_scale(scale, 1e-5 * abs(scale), case.shape)
            scale = familiar[0] if familiar else simplest_scale(scale, 1e-6 * abs(scale))
            unit = np.ones((1,) * len(case.shape))
            yield next(_steps(case, _Line((), "scale", scale * unit, 0 * unit, 0.0), 1))


def _steps(case: Case, line: _Line, seen: int) -> Iterator[Step]:
    """Undo it on the candidate; or do it to the reference, which keeps a candidate's rounding in sight."""
    summary, params = _described(line, case.shape)
    sample, parameters = case.sample, max(1, seen)
    roles: list[Role] = ["candidate", "reference"]
    if all_whole(sample.candidate[sample.usable]):
        roles.reverse()
    for role in roles:
        whole = all_whole(sample.of("reference" if role == "candidate" else "candidate")[sample.usable])
        tensor, fix = _transformed(case, line, role, whole and _nearly_whole(sample, line, role))
        changed = _changed(line).mean()
        partial = bool(line.varies) and (changed <= 0.5 or (changed < 1 and len(line.varies) > 1))
        cost = 4 + 10 * parameters - 6 * ("constant" in params)
        yield Step(
            "affine", summary, params, fix, case.changed(role, tensor), cost, 3 * parameters + 1, partial=partial
        )


def _nearly_whole(sample: Sample, line: _Line, role: Role) -> bool:
    """Whether only float drift keeps the result from being whole numbers, which are compared exactly."""
    scale = float(np.abs(line.scale).min()) if role == "candidate" else 1.0
    return math.sqrt(line.residual / sample.usable.sum()) < 0.003 * scale


def _transformed(case: Case, line: _Line, role: Role, rounded: bool) -> tuple[Tensor, str]:
    source, blanks = case.tensor(role), case.sample.blanked.any()
    dtype = working_dtype(source.dtype)
    if is_integral(source.dtype) and not is_integral(
        case.pair.candidate.dtype if role == "reference" else case.pair.reference.dtype
    ):
        dtype = working_dtype(case.pair.reference.dtype, case.pair.candidate.dtype)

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
    other = case.pair.reference if role == "candidate" else case.pair.candidate
    tensor = (
        apply(sparing_masks, dtype, source, other, *constants) if blanks else apply(function, dtype, source, *constants)
    )
    return tensor, _fix(line, role, is_integral(source.dtype), rounded, bool(blanks))


def _as_written(line: _Line, role: Role) -> tuple[bool, np.ndarray]:
    """Whether to multiply or divide, and by what: x / 255 is what was written, and rounds unlike x * 0.0039..."""
    inverted = not line.varies and len(f"{1 / line.scale.item():.13g}") < len(f"{line.scale.item():.13g}")
    return (role == "reference") != inverted, 1 / line.scale if inverted else line.scale


def _fix(line: _Line, role: Role, integral: bool, rounded: bool, blanks: bool) -> str:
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


def _described(line: _Line, shape: Shape) -> tuple[str, dict]:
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
