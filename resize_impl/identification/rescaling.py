"""A resize hidden by a gain and offset on each channel, as dividing by 255 or normalising leaves it."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from ..frameworks import FRAMEWORKS
from ..geometry import f32
from ..plan import AxisPlan
from .catalogue import CallRequest, CandidateCall, candidates, rearranging_view
from .layouts import MOST_COLOURS, AxisView, ColourSwap, colour_swaps
from .naming import name_resize
from .optimise import gain_and_offset
from .pair import ResizePair, readings
from .records import Identification, Undone
from .sampling import resample, windows_of, with_index
from .tolerances import BYTE_MAX, is_flat
from .wording import notes

_FEWEST_POSITIONS = 64
_SAMPLED_INPUTS, _FEWEST_POINTS, _MOST_POINTS = 2**11, 32, 128
_CORNER = 32
_REPLAYED = 3
_WORTH_REPLAYING = 0.2
"""The share of the output's spread that a call may leave at the sampled positions."""
_NEAR_A_LEVEL = 0.35
"""Truncated bytes fall halfway between two levels, and so leave the offset open."""


def identify_preprocessing(x: ArrayLike, y: ArrayLike) -> Identification:
    """As `identify` but, if no call that states the size will do, it next looks for one that rescaling hides."""
    pairs = readings(x, y)
    return name_resize(pairs, otherwise=lambda: _rescaled(np.asarray(x), pairs[0]))


def _rescaled(given: np.ndarray, pair: ResizePair) -> Identification | None:
    """None unless the values were changed, and a call replayed on the whole input gives them once that is undone."""
    axis = pair.layout.name.index("C") if "C" in pair.layout.name else None
    count = 1 if axis is None else pair.y.shape[axis]
    if not _may_be_rescaled(pair, count):
        return None
    for call, swap in _likeliest(pair, axis, count):
        if rescaled := _undone_by(call, swap, given, pair, axis):
            resize = rescaled.resize
            return Identification(False, resize.axes, pair.layout.name, fit=resize.fit, rescaled=rescaled)
    return None


def _may_be_rescaled(pair: ResizePair, channels: int) -> bool:
    is_image = (pair.layout.name == "HW" or "C" in pair.layout.name) and channels <= MOST_COLOURS
    if pair.is_integer or not is_image or pair.y.size < channels * _FEWEST_POSITIONS:
        return False
    return pair.finite_x is pair.x and bool(np.isfinite(pair.y).all()) and not _is_ramp(pair)


def _undone_by(
    call: CandidateCall, swap: ColourSwap | None, given: np.ndarray, pair: ResizePair, axis: int | None
) -> Undone | None:
    """The call gives only the gains and offsets. What is left once those are undone is identified afresh."""
    tolerance = pair.limits.tolerance
    values = (pair.y.take(swap.order, axis) if swap else pair.y).astype(np.float64)
    source = given if given.dtype == call.dtype else pair.x.astype(call.dtype, copy=False)
    for undone in _undone(call.replay(source).astype(np.float64), values, axis, pair):
        gain, offset = gain_and_offset(undone.astype(np.float64), values, axis)
        if np.abs(values - undone).max() <= tolerance:
            continue
        if not (gain > 0).all() or (np.abs(gain * undone + offset - values) > gain * tolerance).any():
            continue
        if (found := name_resize(readings(given, undone), thorough=False)).ok:
            offset = np.where(np.abs(offset) <= gain * tolerance, 0, offset)
            order = swap.order if swap else range(gain.size)
            gains, offsets = (tuple(each.take(order).tolist()) for each in (gain, offset))
            return Undone(found, notes.channel_order(swap), gains, offsets, swap is not None)
    return None


def _is_ramp(pair: ResizePair) -> bool:
    """On a ramp, a crop or a shifted grid looks just like a gain and an offset. A corner settles most inputs."""
    parts = pair.x[(slice(_CORNER),) * pair.x.ndim], pair.x
    bends = (np.diff(part, 2, axis) for part in parts for axis in pair.layout.spatial)
    return all(np.abs(bend).max(initial=0) <= pair.limits.tolerance for bend in bends)


def _undone(resized: np.ndarray, values: np.ndarray, axis: int | None, pair: ResizePair) -> Iterator[np.ndarray]:
    """What the values may have been: bytes if the input may be, then floats."""
    for as_bytes in (True, False) if _may_be_bytes(pair) else (False,):
        gain, offset = gain_and_offset(resized.clip(0, BYTE_MAX) if as_bytes else resized, values, axis)
        if not (gain > 0).all():
            continue
        undone = (values - offset) / gain
        if not as_bytes:
            yield undone.astype(pair.y.dtype)
        elif np.abs(np.rint(undone) - undone).mean() < _NEAR_A_LEVEL:
            yield np.rint(undone).clip(0, BYTE_MAX).astype(np.uint8)


def _may_be_bytes(pair: ResizePair) -> bool:
    return pair.low >= 0 and pair.high <= BYTE_MAX and pair.limits.has_levels


def _likeliest(pair: ResizePair, axis: int | None, count: int) -> list[tuple[CandidateCall, ColourSwap | None]]:
    """The calls that leave least at the sampled positions, each with the order of colours in which it does."""
    affordable = int(_SAMPLED_INPUTS / pair.footprint)
    spots = pair.points[:, : min(max(affordable, _FEWEST_POINTS), _MOST_POINTS)]
    points = np.hstack([with_index(spots, axis, channel) for channel in range(count)])
    as_given = pair.values(points).reshape(count, -1)
    wanted = {swap: as_given[list(swap.order)] if swap else as_given for swap in (None, *colour_swaps(count))}
    scored: dict[tuple[float, bool], tuple[CandidateCall, ColourSwap | None]] = {}
    for call in _distinct_calls(pair):
        got = resample(pair.x, points, windows_of(call.plan, points)).reshape(count, -1)
        has_alpha = call.plan.premultiplies_alpha
        judged = slice(-1 if has_alpha else 0, None)  # With alpha, only that channel is a plain resize.
        for swap, values in wanted.items():
            if (left := _share_left(got[judged], values[judged])) < _WORTH_REPLAYING:
                # Of those that do equally well, one is enough; but alpha cannot tell the orders of the colours apart.
                scored.setdefault((round(left, 5), has_alpha and swap is not None), (call, swap))
    return [scored[score] for score in sorted(scored)[:_REPLAYED]]


def _distinct_calls(pair: ResizePair) -> Iterator[CandidateCall]:
    """One for each kernel and grid: a framework's arithmetic is lost in the fit."""
    shape, seen = pair.x.shape, set()
    kinds = [(framework, "float32") for framework in FRAMEWORKS]
    if _may_be_bytes(pair):
        kinds.append(("pillow", "uint8"))
    for framework, dtype in kinds:
        view = rearranging_view(framework, shape, pair.layout.spatial) or AxisView.as_given(len(shape))
        for call in candidates(framework, CallRequest(shape, pair.y.shape), np.dtype(dtype), view):
            key = call.plan.premultiplies_alpha, frozenset(map(_kernel_and_grid, call.plan.axes))
            if key not in seen:
                seen.add(key)
                yield call


def _kernel_and_grid(along: AxisPlan) -> Hashable:
    convention = along.convention
    if convention.kernel == "nearest":  # Here arithmetic decides ties.
        return along
    family = convention.kernel, convention.coordinates, convention.border, convention.antialias
    cubic_a = round(convention.cubic_a, 6) if convention.kernel == "cubic" else None
    return along.axis, *family, cubic_a, f32(along.geometry.step)


def _share_left(got: np.ndarray, wanted: np.ndarray) -> float:
    """Of the spread of the worst row, by a positive gain and an offset. Rows that are flat on both sides pass."""
    a, b = (side - side.mean(axis=1, keepdims=True) for side in (got, wanted))
    varies = ~(is_flat(got, 1) & is_flat(wanted, 1)).ravel()
    sizes = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    least = min(((a * b).sum(axis=1) / np.where(sizes > 0, sizes, np.inf))[varies], default=0.0)
    return math.sqrt(max(1 - least**2, 0)) if least > 0 else 1.0
