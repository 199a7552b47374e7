"""The cause `activation`. These lose information, so they are done to the side that lacks them, never undone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.causes.fits import all_whole, centred, dot, rms, unexplained
from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.clip import cuts_enough
from compare_tensors.causes.tensors.constants import familiar_scale, simplest_scale
from compare_tensors.causes.tensors.curves import activation_step
from compare_tensors.causes.tensors.sample import ROLES, real
from compare_tensors.causes.tensors.views import apply, everywhere, mapped, reduce
from compare_tensors.core.gather import on_grid
from compare_tensors.core.grid import choose_grid, thinned
from compare_tensors.core.tensor import Tensor
from compare_tensors.noise.formats import FORMATS, FP32, FloatFormat, holding
from compare_tensors.noise.masks import MASKED
from compare_tensors.results.tensor_findings import Activated, ActivationName, Role, RoundedFirst, Temperature, opposite

Function = Callable[[np.ndarray], np.ndarray]

_BETTER = 2  # times, in RMS error; noise does not favour one curve over another by so much
_MUCH_LESS = 0.1  # of a squared error, which an activation that is worth trying leaves


@dataclass(frozen=True)
class _Activation:
    name: ActivationName
    of: Callable[[Tensor], Tensor]
    # How far the result can move when each input moves by a step of this format.
    reach: Callable[[Tensor, Tensor, FloatFormat], Tensor]
    axis: int | None = None


def _elementwise(name: ActivationName, function: Function) -> _Activation:
    def reach(source: Tensor, _: Tensor, form: FloatFormat) -> Tensor:
        return mapped(source, lambda x: np.nan_to_num(np.abs(function(x - np.sign(x) * form.step(x)) - function(x))))

    return _Activation(name, lambda source: mapped(source, function), reach)


# Each with its function and its inverse.
_ELEMENTWISE: tuple[tuple[ActivationName, Function, Function | None], ...] = (
    ("relu", lambda x: np.maximum(x, 0), None),
    ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda y: np.log(y / (1 - y))),
    ("tanh", np.tanh, np.arctanh),
)


def _softmax(name: ActivationName, axis: int) -> _Activation:
    def tops(source: Tensor) -> Tensor:
        return reduce(np.maximum, mapped(source, np.asarray), axis)

    def of(source: Tensor) -> Tensor:
        # The maximum and the sum stay apart: added together, a mask of -1e9 would swallow the sum.
        moved = mapped(source, np.subtract, tops(source))
        powers = mapped(moved, np.exp)
        totals = reduce(np.add, powers, axis)
        if name == "softmax":
            return mapped(powers, np.divide, totals)
        return mapped(moved, np.subtract, mapped(totals, np.log))

    def reach(source: Tensor, result: Tensor, form: FloatFormat) -> Tensor:
        def moved(x: np.ndarray, top: np.ndarray, y: np.ndarray) -> np.ndarray:
            both = form.step(x) + form.step(np.abs(top) + 1)
            return np.nan_to_num(y * np.expm1(np.minimum(both, 20)) if name == "softmax" else both, posinf=0)

        return mapped(source, moved, tops(source), result)

    return _Activation(name, of, reach, axis)


def _l2_norm(axis: int) -> _Activation:
    def of(source: Tensor) -> Tensor:
        squares = reduce(np.add, apply(lambda x: np.square(real(x)), np.dtype(float), source), axis)
        return mapped(source, lambda x, total: x / np.sqrt(total).clip(1e-30).astype(x.dtype), squares)

    def reach(source: Tensor, result: Tensor, form: FloatFormat) -> Tensor:
        return mapped(source, lambda x, y: np.nan_to_num(2 * np.abs(y / x) * form.step(x)), result)

    return _Activation("l2-norm", of, reach, axis)


def activation(case: Case) -> Iterator[Proposal]:
    if case.is_complex:
        return
    for role in ROLES:  # the side that has the activation
        for kind, scale in (*_along_rows(case, role), *_value_by_value(case, role)):
            if scale == 1:
                yield (step := _step(case, role, kind))
                yield from _after_rounding(case, role, kind, step)
            else:
                first = _temperature(case, role, scale)
                yield replace(_step(first.result, role, kind), after=(first,))


def _step(case: Case, role: Role, kind: _Activation) -> Proposal:
    result = case.changed(opposite(role), kind.of(case.tensor(opposite(role))))
    return activation_step(case, Activated(role, kind.name, kind.axis), result, 4, 0 if kind.name == "relu" else 3)


def _temperature(case: Case, role: Role, scale: float) -> Proposal:
    """The side that lacks the activation is multiplied first."""
    familiar, source = familiar_scale(scale, 1e-4 * abs(scale), case.shape), opposite(role)
    slack = 1e-12 if case.is_double else 3e-6
    scale = familiar[0] if familiar else simplest_scale(scale, slack * abs(scale))
    # Over a narrow range, and in half precision, an exponential cannot be told from a power.
    x = case.sample.sides(source)[0]
    is_like_a_power = rms(centred(x)) < 0.3 * rms(x) < 1.2 / abs(scale) and case.tolerance.rtol > 2e-3
    return Proposal(
        Temperature(role, scale, familiar[1] if familiar else None),
        case.changed(source, mapped(case.tensor(source), lambda x: x * scale)),
        bits=math.inf if is_like_a_power else 12,
    )


def _after_rounding(case: Case, role: Role, kind: _Activation, step: Proposal) -> Iterator[Proposal]:
    """A lower precision before the activation, which leaves its results on no lattice."""
    left, source = step.result.sample, opposite(role)
    if left.misfit > 0.1 or not left.failing.any() or kind.name == "relu":
        return
    tensor, values = case.tensor(source), case.sample.of(source)[case.sample.counted]
    stored = next((form for form in holding(values) if form != FP32), None)
    if stored:
        if not all_whole(values) and everywhere(stored.holds, case.pair.mask, mapped(tensor, np.asarray)):
            mended = _within_reach(step.result, role, kind, tensor, stored)
            yield Proposal(RoundedFirst(source, stored.name, is_activated=False), mended, after=(step,))
        return
    # The side with the activation may have started from rounded values; rounding ours alike then gives its results.
    glance = choose_grid(case.shape, size=max(16, 2**14 // (1 if kind.axis is None else case.shape[kind.axis])))
    wanted = real(on_grid(case.tensor(role), glance))

    def error_after(values: Tensor) -> float:
        errors = np.abs(real(on_grid(kind.of(values), glance)) - wanted)
        return float(errors[np.isfinite(errors)].sum())

    forms = [
        form
        for form in FORMATS.values()
        if form.dtype and form != FP32 and 2.0**-12 < left.misfit * 4.0**form.fraction_bits < 2.0**6
    ]
    # An error that the rounding of the results accounts for is not from before the activation.
    if not forms or (np.abs(left.flat(left.error)) <= left.grain(role) + 1e-5 * left.typical).all():
        return
    plain = error_after(tensor)
    # A tenth is left for the few values that drift took across a tie.
    if form := next((form for form in forms if error_after(mapped(tensor, form.nearest)) < plain / 10), None):
        rounded = case.changed(source, mapped(tensor, form.nearest))
        second = _step(rounded, role, kind)
        if not (is_exact := second.result.passes):
            second = replace(second, result=_within_reach(second.result, role, kind, tensor, form))
        yield replace(second, after=(Proposal(RoundedFirst(role, form.name, True, is_exact), rounded),))


def _within_reach(case: Case, role: Role, kind: _Activation, before: Tensor, form: FloatFormat) -> Case:
    """The case without as much of each error as one step of the format, before the activation, accounts for."""
    result = case.tensor(opposite(role))

    def nearer(y: np.ndarray, target: np.ndarray, reach: np.ndarray) -> np.ndarray:
        return y + np.nan_to_num(target.astype(y.dtype) - y).clip(-reach, reach)

    near = mapped(result, nearer, case.tensor(role), kind.reach(before, result, form))
    return replace(case.with_pair(replace(case.pair, **{opposite(role): near})), forgiving=True)


def _value_by_value(case: Case, role: Role) -> Iterator[tuple[_Activation, float]]:
    sample, source = case.sample, opposite(role)
    usable = sample.counted & np.isfinite(sample.of(role)) & ~np.isnan(sample.of(source)) & ~sample.blanked
    x, y = sample.of(source)[usable], sample.of(role)[usable]
    if x.size < 3 or not ((y > y.min()) & (y < y.max())).any():  # any function takes two values to two others
        return
    x, y = thinned(x, 512), thinned(y, 512)
    before, error_before = unexplained(x, y), np.square(x - y).sum()
    for name, function, inverse in _ELEMENTWISE:
        result = function(x)
        left = unexplained(result, y)
        # A scale or an offset may follow it, so a straight line is enough.
        is_nearer = left < _MUCH_LESS and np.square(result - y).sum() < _MUCH_LESS * error_before
        fits = left < _MUCH_LESS * before or is_nearer
        if name == "tanh" and _is_another_sigmoid(x, y, left):
            continue
        if fits and (inverse or (cuts_enough(x, y, result) and np.count_nonzero(x < 0) > 1)):
            yield _elementwise(name, function), 1.0
        if inverse and left > 1e-9 and -1 <= y.min() <= y.max() <= 1:
            inside = (np.abs(inner := inverse(y)) < 3) & np.isfinite(x)
            if inside.sum() >= 8 and unexplained(x[inside], inner[inside]) < 1e-3 * min(before, left):
                scale = float(dot(x[inside], inner[inside]) / dot(x[inside], x[inside]))
                if 0 < abs(scale) < math.inf:
                    yield _elementwise(name, function), scale


def _is_another_sigmoid(x: np.ndarray, y: np.ndarray, left_by_tanh: float) -> bool:
    """Near zero these all start as tanh does, and one may pass for it; what fits clearly better is no tanh."""
    rivals = np.sin(x), np.arctan(x), x / np.sqrt(1 + x * x), np.arcsinh(x)
    left = rms(np.tanh(x) - y)
    return any(rms(each - y) < left / _BETTER or unexplained(each, y) < left_by_tanh / _BETTER**2 for each in rivals)


def _along_rows(case: Case, role: Role) -> Iterator[tuple[_Activation, float]]:
    """Each of these can be recognised from part of a row: the row's sum only moves or scales it."""
    sample = case.sample
    x, y = sample.of(opposite(role)), sample.of(role)
    known = y[sample.counted & ~np.isnan(y)]
    if known.size < 3 or known.max() > 1.01:
        return
    lowest, usable = known.min(), sample.counted & np.isfinite(x) & (x > MASKED)
    # A row with one value in it has the norm one whatever that value is.
    may_be_normed = lowest >= -1.01 and np.count_nonzero((np.abs(known) < 0.99) & (np.abs(known) > 1e-4)) >= 3
    for axis in reversed(range(x.ndim)):
        if case.shape[axis] == 1:
            continue
        complete = sample.shape[axis] == case.shape[axis] and case.pair.mask is None
        slopes: dict[ActivationName, float] = {}
        if lowest >= 0 and _adds_up(y, axis, complete):
            slopes["softmax"] = _slope(x, np.log(y), y * usable, axis)
        if known.max() <= 1e-6 and _adds_up(np.exp(y), axis, complete):
            slopes["log-softmax"] = _slope(x, y, 1.0 * (usable & (y > MASKED)), axis)
        for name, slope in slopes.items():
            if abs(slope - 1) < 0.1 or (math.isnan(slope) and _same_peaks(x, y, axis)):
                yield _softmax(name, axis), 1.0
            if abs(slope - 1) > 1e-4:
                yield _softmax(name, axis), slope
        if may_be_normed and _adds_up(y * y, axis, complete):
            a, b = np.where(sample.usable, x, 0), np.where(sample.usable, y, 0)
            if np.nansum(np.square((a * b).sum(axis)) / (a * a).sum(axis)) > 0.98 * np.square(b).sum() > 0:
                yield _l2_norm(axis), 1.0


def _same_peaks(x: np.ndarray, y: np.ndarray, axis: int) -> bool:
    """For a softmax that is saturated or coarsely rounded, and so leaves no slope to measure."""
    live = y.max(axis) > y.min(axis)
    return bool(live.any() and (x.argmax(axis) == y.argmax(axis))[live].mean() > 0.8)


def _adds_up(parts: np.ndarray, axis: int, complete: bool) -> bool:
    totals = parts.sum(axis)
    return not ((totals > 1.15).any() or (complete and ((totals < 0.7) & (totals != 0)).mean() > 0.1))


def _slope(x: np.ndarray, logarithms: np.ndarray, weights: np.ndarray, axis: int) -> float:
    """Of the line through the values, each row moved to its own mean; NaN if they lie on none."""
    usable = (weights > 0) & np.isfinite(logarithms)
    weights, x, logarithms = (np.where(usable, values, 0) for values in (np.sqrt(weights), x, logarithms))
    total = np.maximum(weights.sum(axis, keepdims=True), 1e-300)
    a, b = (values - (weights * values).sum(axis, keepdims=True) / total for values in (x, logarithms))
    ab, aa, bb = (weights * a * b).sum(), (weights * a * a).sum(), (weights * b * b).sum()
    if not ab * ab > 0.9 * aa * bb > 0:
        return math.nan
    return 1.0 if (ab - aa) ** 2 < 0.1 * (aa * bb - ab * ab) else float(ab / aa)  # one, if it fits about as well
