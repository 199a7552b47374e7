"""The ways in which an output's shape could have come from a stated resize."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, permutations
from typing import Literal

import numpy as np

from ..errors import ResizeError
from ..frameworks.framework import IMAGE_RANK
from ..geometry import Geometry
from ..plan import AxisPlan, Plan, Shape
from .causes import ChannelSide, ChannelsMisread, ChannelsMoved, Departure, LengthOffByOne, LengthsDivided, WrongAxes
from .layouts import changed_axes
from .pair import ResizePair
from .statement import StatedResize
from .tolerances import NEGLIGIBLE_SHIFT

_HIGHEST_PERMUTED_RANK = 6
_MOST_PERMUTATIONS = 6
_UNSIZED = dict.fromkeys(("axes", "keep_aspect_ratio_policy", "scales", "sizes"))


@dataclass(frozen=True)
class ShapeHypothesis:
    """A plan that gives the output's shape, the pair arranged for it, and what it took."""

    plan: Plan
    pair: ResizePair
    departures: tuple[Departure, ...] = ()


def shape_hypotheses(statement: StatedResize, pair: ResizePair) -> list[ShapeHypothesis]:
    shapes = statement.output_shapes()
    actual = pair.y.shape
    expected = actual if actual in shapes.values() else shapes[statement.runtimes[0]]
    found = []
    if plan := _with_lengths(statement.plan(), actual):
        found.append(ShapeHypothesis(plan, pair, () if actual == expected else (LengthOffByOne(plan, expected),)))
    for propose in (_wrong_axes, _wrong_memory_order, _divided):
        try:
            found += propose(statement, pair, expected)
        except ResizeError:  # Moved scales may leave an axis empty.
            continue
    return found


def _with_lengths(plan: Plan, shape: Shape) -> Plan | None:
    """The plan with its lengths moved by at most one."""
    moved = plan.edited(lambda along: replace(along, geometry=replace(along.geometry, out_length=shape[along.axis])))
    near = all(abs(m - wanted) <= 1 for m, wanted in zip(plan.output_shape, shape, strict=True))
    return moved if near and moved.output_shape == shape else None


def _permuted_scales(stated: Plan, actual: Shape) -> Iterator[list[float]]:
    """Other orders of the plan's scales, which give these lengths to within one."""
    scales = [1.0] * len(actual)
    for along in stated.axes:
        scales[along.axis] = along.geometry.scale or 1.0

    def fits(n: int, scale: float, m: int) -> bool:
        return n == m if scale == 1 else abs(int(n * scale + NEGLIGIBLE_SHIFT) - m) <= 1

    for moved in map(list, dict.fromkeys(permutations(scales))):
        if moved != scales and all(map(fits, stated.input_shape, moved, actual)):
            yield moved


def _wrong_axes(statement: StatedResize, pair: ResizePair, expected: Shape) -> Iterator[ShapeHypothesis]:
    """The stated scales, or the sizes that they give, on other axes."""
    stated, actual = statement.plan(), pair.y.shape
    meant = tuple(stated.by_axis)
    if not meant or len(actual) > _HIGHEST_PERMUTED_RANK or "roi" in statement.kwargs:
        return
    trials: list[tuple[Literal["scales", "sizes"], list[float]]] = [
        ("scales", scales) for scales in islice(_permuted_scales(stated, actual), _MOST_PERMUTATIONS)
    ]
    changed = changed_axes(statement.shape, actual)
    if actual != expected and changed and all(actual[axis] in expected for axis in changed):
        trials.append(("sizes", list(actual)))
    for operand, values in trials:
        restated = replace(statement, kwargs=statement.kwargs | _UNSIZED | {operand: values})
        moved = restated.plan()
        plan = _with_lengths(moved, actual)
        # A scale that went where it has no effect was merely lost.
        if plan is None or not plan.by_axis.keys() <= {*meant, *changed}:
            continue
        departures: list[Departure] = [WrongAxes(operand, tuple(plan.by_axis), meant, actual, expected)]
        if actual not in restated.output_shapes().values():
            departures.append(LengthOffByOne(plan, moved.output_shape))
        yield ShapeHypothesis(plan, pair, tuple(departures))


def _channel_moves(rank: int) -> Iterator[tuple[ChannelSide, int, tuple[int, ...]]]:
    """Each side, the axis that holds the channels if they are on the other, and the transposition that moves them."""
    if rank > 2:
        batch = (0,) if rank >= IMAGE_RANK else ()
        first, last = len(batch), rank - 1
        yield "last", first, (*batch, *range(first + 1, rank), first)
        yield "first", last, (*batch, last, *range(first, last))


def _wrong_memory_order(statement: StatedResize, pair: ResizePair, expected: Shape) -> Iterator[ShapeHypothesis]:
    """Channels on the wrong side: in the output alone, or in how both buffers were read."""
    stated = statement.plan()
    for side, channel, order in _channel_moves(len(expected)):
        if expected[channel] == 1 or channel in stated.by_axis:
            continue
        moved_in, moved_out = (tuple(shape[axis] for axis in order) for shape in (statement.shape, expected))
        if pair.y.shape == moved_out and (plan := _with_lengths(stated, expected)):
            y = np.ascontiguousarray(pair.y.transpose(np.argsort(order)))
            yield ShapeHypothesis(plan, replace(pair, y=y), (ChannelsMoved(side, moved_out, expected),))
        if pair.y.shape == expected:
            axes = tuple(replace(along, axis=order.index(along.axis)) for along in stated.axes)
            x, finite_x = pair.x.reshape(moved_in), pair.finite_x.reshape(moved_in)
            misread = replace(pair, x=x, finite_x=finite_x, y=pair.y.reshape(moved_out))
            if plan := _with_lengths(replace(stated, input_shape=moved_in, axes=axes), moved_out):
                yield ShapeHypothesis(plan, misread, (ChannelsMisread(side),))


def _divided(statement: StatedResize, pair: ResizePair, expected: Shape) -> Iterator[ShapeHypothesis]:
    """The scales inverted before the size was worked out."""

    def inverted(along: AxisPlan) -> AxisPlan:
        n, step = along.geometry.in_length, along.geometry.step
        return replace(along, geometry=Geometry.from_scale(n, int(n * step), step))

    if pair.y.shape != expected and (plan := _with_lengths(statement.plan().edited(inverted), pair.y.shape)):
        yield ShapeHypothesis(plan, pair, (LengthsDivided(plan.output_shape, expected),))
