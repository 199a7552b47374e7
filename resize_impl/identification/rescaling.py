"""A resize hidden by a gain and offset on each channel, as dividing by 255 or normalising leaves it."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from ..frameworks import FRAMEWORKS
from ..geometry import f32
from ..plan import AxisPlan
from .catalogue import Candidate, Request, candidates, rearranging_view
from .evidence import Evidence, readings, relative_tolerance
from .layouts import MOST_COLOURS, View, colour_swaps
from .naming import name_resize
from .records import Identification, Undone
from .sampling import resample
from .screen import window_of

_FEWEST_POSITIONS = 64
_REPLAYED = 3
_WORTH_REPLAYING = 0.2
"""The share of the output's spread that a call may leave at the sampled positions."""
_NEAR_A_LEVEL = 0.35
"""Truncated bytes fall halfway between two levels, and so leave the offset open."""


def identify_preprocessing(x: ArrayLike, y: ArrayLike) -> Identification:
    """As `identify` but, if no call that states the size will do, it next looks for one that rescaling hides."""
    ways = readings(x, y)
    return name_resize(ways, otherwise=lambda: _rescaled(np.asarray(x), ways[0]))


def _rescaled(given: np.ndarray, evidence: Evidence) -> Identification | None:
    """None unless the values were changed, and a call replayed on the whole input gives them once that is undone."""
    output, name = evidence.y, evidence.layout.name
    if evidence.is_integer or not (name == "HW" or "C" in name) or evidence.finite_x is not evidence.x:
        return None
    axis = name.index("C") if "C" in name else None
    count = 1 if axis is None else output.shape[axis]
    if count > MOST_COLOURS or output.size < count * _FEWEST_POSITIONS or not np.isfinite(output).all():
        return None
    if _is_ramp(evidence):
        return None
    orders = {"": list(range(count)), **colour_swaps(count)}
    slack = relative_tolerance(output.dtype) * max(-evidence.low, evidence.high)
    for call, swap in _likeliest(evidence, axis, orders):
        values = (output.take(orders[swap], axis) if swap else output).astype(np.float64)
        source = given if given.dtype == call.dtype else evidence.x.astype(call.dtype, copy=False)
        resized = call.replay(source).astype(np.float64)
        for undone in _undone(resized, values, axis, evidence):
            gain, offset = _line(undone.astype(np.float64), values, axis)
            changed = np.abs(values - undone).max() > slack
            if not changed or not (gain > 0).all() or (np.abs(gain * undone + offset - values) > gain * slack).any():
                continue
            if (found := name_resize(readings(given, undone), thorough=False)).ok:
                offset = np.where(np.abs(offset) <= gain * slack, 0, offset)
                gains, offsets = (tuple(each.ravel()[orders[swap]].tolist()) for each in (gain, offset))
                rescaled = Undone(found, swap and f"reversed ({swap})", gains, offsets, bool(swap))
                return Identification(False, found.axes, name, fit=found.fit, rescaled=rescaled)
    return None


def _is_ramp(evidence: Evidence) -> bool:
    """On a ramp, a crop or a shifted grid looks just like a gain and an offset. A corner settles most inputs."""
    parts = evidence.x[(slice(32),) * evidence.x.ndim], evidence.x
    bends = (np.diff(part, 2, axis) for part in parts for axis in evidence.layout.spatial)
    return all(np.abs(bend).max(initial=0) <= evidence.tolerance for bend in bends)


def _line(source: np.ndarray, values: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's least-squares gain and offset. A flat channel, such as opaque alpha, is given no offset."""
    others = tuple(each for each in range(source.ndim) if each != axis)
    is_flat = np.ptp(source, others, keepdims=True) <= 1e-5 * np.abs(source).max()
    mean = np.where(is_flat, 0, source.mean(others, keepdims=True))
    centred = source - mean
    spread = (centred**2).sum(others, keepdims=True)
    gain = (centred * values).sum(others, keepdims=True) / np.where(spread > 0, spread, np.inf)
    return gain, np.where(is_flat, 0, values.mean(others, keepdims=True) - gain * mean)


def _undone(resized: np.ndarray, values: np.ndarray, axis: int | None, evidence: Evidence) -> Iterator[np.ndarray]:
    """What the values may have been: bytes if the input may be, then floats."""
    for as_bytes in (True, False) if _may_be_bytes(evidence) else (False,):
        gain, offset = _line(resized.clip(0, 255) if as_bytes else resized, values, axis)
        if not (gain > 0).all():
            continue
        undone = (values - offset) / gain
        if not as_bytes:
            yield undone.astype(evidence.y.dtype)
        elif np.abs(np.rint(undone) - undone).mean() < _NEAR_A_LEVEL:
            yield np.rint(undone).clip(0, 255).astype(np.uint8)


def _may_be_bytes(evidence: Evidence) -> bool:
    return evidence.low >= 0 and evidence.high <= 255 and evidence.has_levels


def _likeliest(evidence: Evidence, axis: int | None, orders: dict[str, list[int]]) -> list[tuple[Candidate, str]]:
    """The calls that leave least at the sampled positions, each with the order of colours in which it does."""
    x, count = evidence.x, len(orders[""])
    spots = evidence.points[:, : int(min(max(2**11 / evidence.footprint, 32), 128))]

    def in_channels(order: list[int]) -> np.ndarray:
        return np.hstack([np.where(np.arange(x.ndim)[:, None] == axis, channel, spots) for channel in order])

    points = in_channels(orders[""])
    wanted = {swap: evidence.values(in_channels(order)).reshape(count, -1) for swap, order in orders.items()}
    scored: dict[float, tuple[Candidate, str]] = {}
    for call in _distinct_calls(evidence):
        windows = {along.axis: window_of(along, points[along.axis]) for along in call.plan.axes}
        got = resample(x, points, windows).reshape(count, -1)
        for swap, values in wanted.items():
            # With alpha, only that channel is a plain resize; it cannot tell the orders of the colours apart.
            judged = slice(-1 if call.plan.premultiplies_alpha else 0, None)
            if (left := _share_left(got[judged], values[judged])) < _WORTH_REPLAYING:
                scored.setdefault(round(left, 5) + 1e-6 * len(swap) * call.plan.premultiplies_alpha, (call, swap))
    return [scored[left] for left in sorted(scored)[:_REPLAYED]]


def _distinct_calls(evidence: Evidence) -> Iterator[Candidate]:
    """One for each kernel and grid: a framework's arithmetic is lost in the fit."""
    shape, seen = evidence.x.shape, set()
    kinds = [(framework, "float32") for framework in FRAMEWORKS] + [("pillow", "uint8")] * _may_be_bytes(evidence)
    for framework, dtype in kinds:
        view = rearranging_view(framework, shape, evidence.layout.spatial) or View.as_given(len(shape))
        for call in candidates(framework, Request(shape, evidence.y.shape), np.dtype(dtype), view):
            key = call.plan.premultiplies_alpha, frozenset(map(_essence, call.plan.axes))
            if key not in seen:
                seen.add(key)
                yield call


def _essence(along: AxisPlan) -> Hashable:
    convention = along.convention
    if convention.kernel == "nearest":  # Here arithmetic decides ties.
        return along
    family = convention.kernel, convention.coordinates, convention.border, convention.antialias
    return along.axis, *family, round(convention.cubic_a, 6) * (convention.kernel == "cubic"), f32(along.geometry.step)


def _share_left(got: np.ndarray, wanted: np.ndarray) -> float:
    """Of the spread of the worst row, by a positive gain and an offset. Rows that are flat on both sides pass."""
    a, b = (side - side.mean(axis=1, keepdims=True) for side in (got, wanted))
    varies = (np.ptp(got, axis=1) > 1e-5 * np.abs(got).max()) | (np.ptp(wanted, axis=1) > 1e-5 * np.abs(wanted).max())
    sizes = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    least = min(((a * b).sum(axis=1) / np.where(sizes > 0, sizes, np.inf))[varies], default=0.0)
    return math.sqrt(max(1 - least**2, 0)) if least > 0 else 1.0
