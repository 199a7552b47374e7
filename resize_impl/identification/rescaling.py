"""A resize hidden by a gain and offset on each channel, as dividing by 255 or normalising leaves it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..api import emulate
from ..frameworks import FRAMEWORKS
from .catalogue import Candidate, Request, candidates, rearranging_view
from .evidence import Evidence, readings, relative_tolerance
from .layouts import View
from .naming import name_resize
from .records import Identification
from .sampling import Tables, resample

_MOST_CHANNELS = 4
_FEWEST_POSITIONS = 64
_REPLAYED = 3
_WORTH_REPLAYING = 0.2
"""The share of the output's spread that a call may leave at the sampled positions."""
_NEAR_A_LEVEL = 0.35
"""Truncated bytes fall halfway between two levels, and so leave the offset open."""


@dataclass(frozen=True)
class Rescaled:
    """Channel c of the output is `gains[c] * resized + offsets[c]`."""

    resize: Identification
    """Of the output with that undone."""
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    reversed_channels: bool


def identify_rescaled(x: ArrayLike, y: ArrayLike) -> Rescaled | None:
    """None unless the values were changed, and a call replayed on the whole input gives them once that is undone."""
    evidence = readings(x, y)[0]
    given, output, name = np.asarray(x), evidence.y, evidence.layout.name
    if evidence.is_integer or not (name == "HW" or "C" in name) or not np.isfinite(output).all():
        return None
    axis = name.index("C") if "C" in name else None
    count = 1 if axis is None else output.shape[axis]
    if count > _MOST_CHANNELS or output.size < count * _FEWEST_POSITIONS or evidence.finite_x is not evidence.x:
        return None
    if _is_ramp(evidence):
        return None
    channel = np.arange(count).reshape([count if each == axis else 1 for each in range(output.ndim)])
    for call, reverse in _likeliest(evidence, np.broadcast_to(channel, output.shape), axis if count == 3 else None):
        values = (np.flip(output, axis) if reverse else output).astype(np.float64)
        resized = np.empty(output.shape)
        index = call.view.of(np.arange(output.size).reshape(output.shape))
        resized.flat[index] = emulate(call.framework, call.view.of(evidence.x.astype(call.dtype)), **call.kwargs)
        for undone in _undone(resized, values, axis, evidence):
            gain, offset = _line(undone.astype(np.float64), values, axis)
            slack = relative_tolerance(output.dtype) * max(-evidence.low, evidence.high)
            changed = np.abs(values - undone).max() > slack
            if not changed or not (gain > 0).all() or (np.abs(gain * undone + offset - values) > gain * slack).any():
                continue
            if (found := name_resize(readings(given, undone), thorough=False)).ok:
                offset = np.where(np.abs(offset) <= gain * slack, 0, offset)
                gains, offsets = (tuple(each.ravel()[:: -1 if reverse else 1].tolist()) for each in (gain, offset))
                return Rescaled(found, gains, offsets, reverse)
    return None


def _is_ramp(evidence: Evidence) -> bool:
    """On a ramp, a crop or a shifted grid looks just like a gain and an offset."""
    bends = (np.diff(evidence.x, 2, axis) for axis in evidence.layout.spatial)
    return all(np.abs(bend).max(initial=0) <= evidence.tolerance for bend in bends)


def _line(source: np.ndarray, values: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's least-squares gain and offset; a gain of zero where the source is flat."""
    others = tuple(each for each in range(source.ndim) if each != axis)
    mean = source.mean(others, keepdims=True)
    centred = source - mean
    spread = (centred**2).sum(others, keepdims=True)
    gain = (centred * values).sum(others, keepdims=True) / np.where(spread > 0, spread, np.inf)
    return gain, values.mean(others, keepdims=True) - gain * mean


def _undone(resized: np.ndarray, values: np.ndarray, axis: int | None, evidence: Evidence) -> Iterator[np.ndarray]:
    """What the values may have been: bytes if the input may be, then floats."""
    for as_bytes in (True, False) if evidence.low >= 0 and evidence.high <= 255 and evidence.has_levels else (False,):
        gain, offset = _line(resized.clip(0, 255) if as_bytes else resized, values, axis)
        if not (gain > 0).all():
            continue
        undone = (values - offset) / gain
        if not as_bytes:
            yield undone.astype(evidence.y.dtype)
        elif np.abs(np.rint(undone) - undone).mean() < _NEAR_A_LEVEL:
            yield np.rint(undone).clip(0, 255).astype(np.uint8)


def _likeliest(evidence: Evidence, channels: np.ndarray, colour_axis: int | None) -> list[tuple[Candidate, bool]]:
    """The calls that leave least at the sampled positions, and whether with the colours reversed."""
    x, y, points, tables = evidence.x, evidence.y, evidence.points, Tables()
    channel = channels[tuple(points)]
    groups = [channel == each for each in np.unique(channel)]
    outputs = {False: y} if colour_axis is None else {False: y, True: np.flip(y, colour_axis)}
    wanted = {reverse: output[tuple(points)].astype(np.float64) for reverse, output in outputs.items()}
    scored: dict[float, tuple[Candidate, bool]] = {}
    for framework in FRAMEWORKS:
        view = rearranging_view(framework, x.shape, evidence.layout.spatial) or View.as_given(x.ndim)
        for call in candidates(framework, Request(x.shape, y.shape), np.dtype("float32"), view):
            taps = {along.axis: tables.taps(along) for along in call.plan.axes}
            got = resample(x, points, {a: (t.indices[points[a]], t.weights[points[a]]) for a, t in taps.items()})
            for reverse, values in wanted.items():
                with np.errstate(invalid="ignore", divide="ignore"):
                    least = np.min([np.corrcoef(got[group], values[group])[0, 1] for group in groups])
                if least > 0 and (left := float(np.sqrt(max(1 - least**2, 0)))) < _WORTH_REPLAYING:
                    scored.setdefault(round(left, 5), (call, reverse))
    return [scored[left] for left in sorted(scored)[:_REPLAYED]]
