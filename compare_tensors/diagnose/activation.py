"""The cause `activation`. These lose information, so they are done to the side that lacks them, never undone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.blocks import boxes, map_boxes
from compare_tensors.diagnose.case import Case, Step
from compare_tensors.diagnose.constants import familiar_scale, simplest
from compare_tensors.diagnose.sample import MASK_LEVEL, ROLES, Role, opposite, real
from compare_tensors.diagnose.views import apply, reduce
from compare_tensors.stats.arithmetic import working_dtype
from compare_tensors.tensor import Box, Tensor
from compare_tensors.wording import number

Function = Callable[[np.ndarray], np.ndarray]

_LONGEST_ROW = 1 << 24


@dataclass(frozen=True)
class _Elementwise:
    name: str
    function: Function
    code: str
    inverse: Function | None = None


_ELEMENTWISE = (
    _Elementwise("ReLU", lambda x: np.maximum(x, 0), "np.maximum({x}, 0)"),
    _Elementwise("sigmoid", lambda x: 1 / (1 + np.exp(-x)), "1 / (1 + np.exp(-{x}))", lambda y: np.log(y / (1 - y))),
    _Elementwise("tanh", np.tanh, "np.tanh({x})", np.arctanh),
)


def activation(case: Case) -> Iterator[Step]:
    if case.is_complex:
        return
    for role in ROLES:  # the side that has the activation
        yield from _along_rows(case, role)
        yield from _elementwise(case, role)
        yield from _clip(case, role)


def _step(case: Case, role: Role, name: str, tensor: Tensor, code: str, detail: str = "", **params: object) -> Step:
    return Step(
        "activation",
        f"The {role} has an extra {name}{detail}.",
        {"function": name.lower().replace(" ", "-"), "side": role, **params},
        f"{opposite(role)} = {code.format(x=opposite(role))}",
        case.changed(opposite(role), tensor),
        repairs=3,
    )


def _mapped(tensor: Tensor, function: Callable[..., np.ndarray], *others: Tensor) -> Tensor:
    dtype = working_dtype(tensor.dtype)
    return apply(lambda values, *rest: function(values.astype(dtype, copy=False), *rest), dtype, tensor, *others)


def _scaled(case: Case, role: Role, scale: float) -> tuple[Case, list[Step]]:
    """A temperature: the side that lacks the activation is multiplied first."""
    familiar = familiar_scale(scale, 1e-4 * abs(scale), case.shape)
    divisor = 1 / familiar[0] if familiar else simplest(1 / scale, 3e-6 / abs(scale))
    source = opposite(role)
    result = case.changed(source, _mapped(case.tensor(source), lambda x: x / divisor))
    params = {"axes": [], "scale": 1 / divisor, "offset": 0.0, "before": "activation"}
    how = f"divided by {number(divisor, 6)}" if abs(divisor) > 1 else f"multiplied by {number(1 / divisor, 6)}"
    summary = f"The {role}'s values were {how}{f' ({familiar[1]})' if familiar else ''} before its activation."
    return result, [Step("affine", summary, params, f"{source} = {source} / {divisor:.9g}", result, bits=12)]


def _unexplained(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the variance of y that no line through x accounts for."""
    x, y = x - x.mean(), y - y.mean()
    share = 1 - np.square(x @ y) / (x @ x) / (y @ y)
    return max(float(share), 1e-14) if math.isfinite(share) else 1.0


def _elementwise(case: Case, role: Role) -> Iterator[Step]:
    sample, source = case.sample, opposite(role)
    usable = sample.counted & np.isfinite(sample.of(role)) & ~np.isnan(sample.of(source))
    usable &= ~sample.blanked
    thin = slice(None, None, 1 + int(usable.sum()) // 1024)
    x, y = sample.of(source)[usable][thin], sample.of(role)[usable][thin]
    if x.size < 3:
        return
    before, error_before = _unexplained(x, y), np.square(x - y).sum()
    for kind in _ELEMENTWISE:
        result = kind.function(x)
        # A scale or an offset may follow it, so a straight line is enough.
        left = _unexplained(result, y)
        if left < 0.1 * before or (left < 0.1 and np.square(result - y).sum() < 0.1 * error_before):
            yield _step(case, role, kind.name, _mapped(case.tensor(source), kind.function), kind.code)
        if kind.inverse and left > 1e-9 and -1 <= y.min() <= y.max() <= 1:
            inside = np.abs(inner := kind.inverse(y)) < 3
            if inside.sum() >= 8 and _unexplained(x[inside], inner[inside]) < 1e-3 * min(before, left):
                scaled, first = _scaled(case, role, float(x[inside] @ inner[inside] / (x[inside] @ x[inside])))
                step = _step(scaled, role, kind.name, _mapped(scaled.tensor(source), kind.function), kind.code)
                yield replace(step, after=tuple(first))


def _along_rows(case: Case, role: Role) -> Iterator[Step]:
    """Each of these can be recognised from part of a row: the row's sum only moves or scales it."""
    sample, source = case.sample, opposite(role)
    x, y = sample.of(source), sample.of(role)
    known = y[sample.counted & ~np.isnan(y)]
    if known.size < 3 or known.max() > 1.01:
        return
    lowest, usable = known.min(), sample.counted & np.isfinite(x) & (x > MASK_LEVEL)
    for axis in reversed(range(x.ndim)):
        if not 1 < case.shape[axis] <= _LONGEST_ROW:
            continue
        complete = sample.shape[axis] == case.shape[axis] and case.pair.mask is None
        if lowest >= 0 and _adds_up(y, axis, complete):
            yield from _softmax(case, role, axis, "softmax", _slope(x, np.log(y), y * usable, axis))
        if known.max() <= 1e-6 and _adds_up(np.exp(y), axis, complete):
            yield from _softmax(case, role, axis, "log-softmax", _slope(x, y, 1.0 * (usable & (y > MASK_LEVEL)), axis))
        if lowest >= -1.01 and _adds_up(y * y, axis, complete):
            a, b = np.where(sample.usable, x, 0), np.where(sample.usable, y, 0)
            aligned = np.nansum(np.square((a * b).sum(axis)) / (a * a).sum(axis))
            if aligned > 0.98 * np.square(b).sum() > 0:
                yield _normalised(case, role, axis)


def _adds_up(parts: np.ndarray, axis: int, complete: bool) -> bool:
    totals = parts.sum(axis)
    return not ((totals > 1.15).any() or (complete and ((totals < 0.8) & (totals != 0)).mean() > 0.1))


def _slope(x: np.ndarray, logarithms: np.ndarray, weights: np.ndarray, axis: int) -> float:
    """Of the line through the values, each row moved to its own mean; NaN if they lie on none."""
    usable = (weights > 0) & np.isfinite(logarithms)
    weights, x, logarithms = (np.where(usable, values, 0) for values in (np.sqrt(weights), x, logarithms))
    total = np.maximum(weights.sum(axis, keepdims=True), 1e-300)
    a, b = (values - (weights * values).sum(axis, keepdims=True) / total for values in (x, logarithms))
    ab, aa, bb = (weights * a * b).sum(), (weights * a * a).sum(), (weights * b * b).sum()
    return float(ab / aa) if ab * ab > 0.9 * aa * bb else math.nan


def _softmax(case: Case, role: Role, axis: int, name: str, slope: float) -> Iterator[Step]:
    if abs(slope - 1) < 0.05:
        yield _softmax_step(case, role, axis, name)
    if abs(slope - 1) > 1e-4:
        scaled, first = _scaled(case, role, slope)
        yield replace(_softmax_step(scaled, role, axis, name), after=tuple(first))


def _softmax_step(case: Case, role: Role, axis: int, name: str) -> Step:
    source = case.tensor(opposite(role))
    dtype = working_dtype(source.dtype)

    def log_sum(values: np.ndarray) -> np.ndarray:
        values = values.astype(dtype, copy=False)
        return np.log(np.exp(values - values.max(axis, keepdims=True)).sum(axis, keepdims=True, dtype=np.float64))

    # The maximum and the sum stay apart: added together, a mask of -1e9 would swallow the sum.
    tops = reduce(lambda values: values.astype(dtype, copy=False).max(axis, keepdims=True), dtype, source, axis)
    sums = reduce(log_sum, dtype, source, axis)
    code = f"{{x}} - np.logaddexp.reduce({{x}}, axis={axis}, keepdims=True)"
    if name == "softmax":
        tensor, code = _mapped(source, lambda x, top, rest: np.exp(x - top - rest), tops, sums), f"np.exp({code})"
    else:
        tensor = _mapped(source, lambda x, top, rest: x - top - rest, tops, sums)
    return _step(case, role, name, tensor, code, f" along axis {axis}", axis=axis)


def _normalised(case: Case, role: Role, axis: int) -> Step:
    source = case.tensor(opposite(role))
    dtype = working_dtype(source.dtype)

    def norm(values: np.ndarray) -> np.ndarray:
        return np.maximum(np.sqrt(np.square(real(values)).sum(axis, keepdims=True)), 1e-30)

    tensor = _mapped(source, np.divide, reduce(norm, dtype, source, axis))
    code = f"{{x}} / np.linalg.norm({{x}}, axis={axis}, keepdims=True).clip(1e-30)"
    return _step(case, role, "L2 norm", tensor, code, f" along axis {axis}", axis=axis)


def _clip(case: Case, role: Role) -> Iterator[Step]:
    sample, source = case.sample, opposite(role)
    usable = sample.counted & np.isfinite(sample.of(role)) & ~np.isnan(sample.of(source))
    x, y = sample.of(source)[usable], sample.of(role)[usable]
    if x.size < 4:
        return
    error = np.abs(x - y)
    inner = (y > y.min()) & (y < y.max())
    noise = float(error[inner].max(initial=0))
    beyond = np.abs(x - x.clip(y.min(), y.max()))
    if not (
        beyond.max() > 2 * noise
        and (error - beyond).max(where=np.isfinite(x), initial=0) <= 1.5 * noise + 1e-6 * (y.max() - y.min())
    ):
        return
    if noise > 0.2 * (y.max() - y.min()):
        return
    lowest, highest = _range(case.tensor(role), case.pair.mask)
    below, above = _beyond(case, source, lowest - noise, highest + noise)
    # One value cut short is any outlier. It is a clip if several stop at the same bound, or at a familiar one.
    if any(0 < count < 3 and bound not in (0, 1, -1, 6, 255) for count, bound in ((below, lowest), (above, highest))):
        if max(below, above) < 3:
            return
    elif below + above < 2:
        return
    low, high = lowest if below else -math.inf, highest if above else math.inf
    tensor = _mapped(case.tensor(source), lambda values: values.clip(low, high))
    bounds = {"min": low if below else None, "max": high if above else None}
    if (low, high) == (0, math.inf):
        step = _step(case, role, "ReLU", tensor, _ELEMENTWISE[0].code)
    else:
        detail = " and".join(
            f" {word} {number(b, 6)}"
            for word, b in zip(("below at", "above at"), bounds.values(), strict=True)
            if b is not None
        )
        code = f"np.clip({{x}}, {', '.join('None' if b is None else f'{b:.9g}' for b in bounds.values())})"
        step = _step(case, role, "clip", tensor, code, "," + detail + " (ReLU6)" * ((low, high) == (0, 6)), **bounds)
    yield replace(step, repairs=0, bits=12)


def _range(tensor: Tensor, mask: Tensor | None) -> tuple[float, float]:
    def range_in(box: Box) -> tuple[float, float]:
        values = tensor.read(box).astype(working_dtype(tensor.dtype), copy=False)
        values = values if mask is None else values[mask.read(box)]
        return float(np.fmin.reduce(values, None, initial=np.inf)), float(np.fmax.reduce(values, None, initial=-np.inf))

    lows, highs = zip(*map_boxes(range_in, boxes(tensor.shape, tensor.order)), strict=True)
    return min(lows), max(highs)


def _beyond(case: Case, role: Role, low: float, high: float) -> tuple[int, int]:
    tensor, mask = case.tensor(role), case.pair.mask
    low, high = (
        low - case.tolerance.rtol * abs(low) - case.tolerance.atol,
        high + case.tolerance.rtol * abs(high) + case.tolerance.atol,
    )

    def count_in(box: Box) -> tuple[int, int]:
        values = tensor.read(box).astype(working_dtype(tensor.dtype), copy=False)
        values = values if mask is None else values[mask.read(box)]
        return int(np.count_nonzero(values < low)), int(np.count_nonzero(values > high))

    below, above = zip(*map_boxes(count_in, boxes(tensor.shape, tensor.order)), strict=True)
    return sum(below), sum(above)
