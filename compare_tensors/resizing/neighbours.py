"""The coordinate mode that is most easily mistaken for another, and the smallest input that tells the two apart."""

from dataclasses import dataclass

import numpy as np

import resize_impl as ri
from resize_impl.coordinates import COORDINATE_MODES
from resize_impl.identification.tolerances import FLOAT64_SLACK
from resize_impl.taps import plan_taps

_BY_SIZE = [ri.Geometry.from_sizes(n, m) for n in range(2, 9) for m in range(1, 9) if m != n]
_BY_SCALE = [ri.Geometry.from_scale(n, int(n * scale), scale) for n in range(2, 9) for scale in (0.75, 1.25, 1.75)]
_SMALLEST_FIRST = sorted(_BY_SIZE + _BY_SCALE, key=lambda geometry: (geometry.in_length, geometry.out_length))


@dataclass(frozen=True)
class Separation:
    mode: str  # the neighbour
    input: tuple[float, ...]
    scale: float | None  # None if the output's length is stated instead
    output: tuple[float, ...]
    neighbour_output: tuple[float, ...]


def separation(mode: str) -> Separation:
    """The neighbour is the mode that agrees on most small ramps and, among equals, comes closest on the rest."""
    ours = _ramps(mode)
    gaps = {
        other: np.array([np.abs(a - b).max() for a, b in zip(ours, _ramps(other), strict=True)])
        for other in COORDINATE_MODES
        if other != mode
    }
    neighbour = min(gaps, key=lambda other: ((gaps[other] > FLOAT64_SLACK).sum(), gaps[other].sum()))
    at = int(np.argmax(gaps[neighbour] > FLOAT64_SLACK))
    geometry, theirs = _SMALLEST_FIRST[at], _ramps(neighbour)[at]
    ramp = tuple(map(float, range(geometry.in_length)))
    return Separation(neighbour, ramp, geometry.scale, tuple(ours[at].tolist()), tuple(theirs.tolist()))


def _ramps(mode: str) -> list[np.ndarray]:
    tables = (plan_taps(ri.AxisPlan(0, ri.Convention("linear", mode), geometry)) for geometry in _SMALLEST_FIRST)
    return [(taps.indices * taps.weights).sum(axis=1) for taps in tables]
