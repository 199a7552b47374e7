"""A stated ONNX Resize, and the ways in which an output's shape could have come from it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..api import plan_call
from ..errors import ResizeError, unknown
from ..frameworks import FRAMEWORKS
from ..geometry import Geometry
from ..plan import Plan
from .catalogue import Kwargs
from .evidence import Evidence
from .layouts import Shape, changed_axes
from .records import Finding

MAY_BE_FREE = ("mode", "nearest_mode", "antialias", "cubic_coeff_a", "exclude_outside")
_RUNTIMES = ("onnx", "onnxruntime")


@dataclass(frozen=True)
class Statement:
    shape: Shape
    kwargs: Kwargs
    """For ONNX's Resize, without the free attributes."""
    free: frozenset[str]
    runtimes: tuple[str, ...]
    """Whose arithmetic and lengths count as right."""

    @classmethod
    def read(cls, evidence: Evidence, kwargs: Kwargs, free: Collection[str], runtime: str | None) -> "Statement":
        if runtime not in (None, *_RUNTIMES):
            raise unknown("runtime", runtime, _RUNTIMES)
        for name in free:
            if name not in MAY_BE_FREE:
                raise unknown("free attribute", name, MAY_BE_FREE)
        values = FRAMEWORKS["onnx"].read(kwargs)
        given: Kwargs = {
            name: list(value) if isinstance(value, tuple) else int(value) if isinstance(value, bool) else value
            for name, value in values.items()
            if kwargs.get(name) is not None and value is not None
        }
        if "scales" not in given and "sizes" not in given:
            axes = given.get("axes", range(evidence.y.ndim))
            given["sizes"] = [evidence.y.shape[axis % evidence.y.ndim] for axis in axes]
        unstated = frozenset(MAY_BE_FREE if "mode" not in given else free) - given.keys()
        return cls(evidence.x.shape, given, unstated, (runtime,) if runtime else _RUNTIMES)

    def call(self, **changes: Any) -> Kwargs:
        """The stated arguments, with linear for a free kernel."""
        return {"mode": "linear"} | self.kwargs | changes

    def plan(self, shape: Shape | None = None, **changes: Any) -> Plan:
        """As the specification has it."""
        return plan_call("onnx", shape or self.shape, np.float32, **self.call(**changes))

    def runtime_plan(self, dtype: DTypeLike = np.float32, **changes: Any) -> Plan | None:
        """As the first of the runtimes has it, unless that refuses."""
        try:
            return plan_call(self.runtimes[0], self.shape, dtype, **self.call(**changes))
        except ResizeError:
            return None

    def output_shapes(self) -> dict[str, Shape]:
        nearest = self.call(mode="nearest", antialias=0)
        return {name: plan_call(name, self.shape, np.float32, **nearest).output_shape for name in self.runtimes}

    @property
    def by_scales(self) -> bool:
        return "scales" in self.kwargs


@dataclass(frozen=True)
class Shaping:
    """One way to the output's shape: a plan, the evidence arranged for it, and what it took."""

    plan: Plan
    evidence: Evidence
    findings: tuple[Finding, ...] = ()


def _with_lengths(plan: Plan, shape: Shape) -> Plan | None:
    """The plan with its lengths moved by at most one."""
    axes = tuple(replace(a, geometry=replace(a.geometry, out_length=shape[a.axis])) for a in plan.axes)
    moved = replace(plan, axes=axes)
    near = all(abs(m - wanted) <= 1 for m, wanted in zip(plan.output_shape, shape, strict=True))
    return moved if near and moved.output_shape == shape else None


def size_rounding(plan: Plan, expected: Shape) -> Finding:
    off = [along for along in plan.axes if along.geometry.out_length != expected[along.axis]]
    geometry, axis = off[0].geometry, off[0].axis
    short = geometry.out_length < expected[axis]
    where = f"axis {axis} is" if len(off) == 1 else f"axes {' and '.join(str(a.axis) for a in off)} are"
    summary = (
        f"{where} one {'short' if short else 'too long'}: {geometry.in_length} x {1 / geometry.step:.7g} became"
        f" {geometry.out_length}, should be {expected[axis]}"
    )
    params = {"axes": [a.axis for a in off], "actual": list(plan.output_shape), "expected": list(expected)}
    return Finding("size-rounding", True, summary, params)


def _wrong_axes(statement: Statement, evidence: Evidence, expected: Shape) -> Iterator[Shaping]:
    """The stated scales, or the sizes that they give, on other axes."""
    shape, actual = statement.shape, evidence.y.shape
    stated = statement.plan()
    scales = [1.0] * len(shape)
    for along in stated.axes:
        scales[along.axis] = along.geometry.scale or 1.0
    meant = [along.axis for along in stated.axes]
    if not meant or len(shape) > 6 or "roi" in statement.kwargs:
        return
    plain: Kwargs = {"axes": None, "keep_aspect_ratio_policy": None, "scales": None, "sizes": None}
    trials: list[Kwargs] = [
        {"scales": list(moved)}
        for moved in dict.fromkeys(permutations(scales))
        if list(moved) != scales
        and all(
            abs(int(n * scale + 1e-3) - m) <= (scale != 1) for n, scale, m in zip(shape, moved, actual, strict=True)
        )
    ][:6]
    changed = changed_axes(shape, actual)
    if actual != expected and changed and all(actual[axis] in expected for axis in changed):
        trials.append({"sizes": list(actual)})
    for kwargs in trials:
        (what,) = kwargs
        moved = statement.plan(None, **plain | kwargs)
        if (plan := _with_lengths(moved, actual)) is None:
            continue
        used = [along.axis for along in plan.axes]
        if not set(used) - set(meant) <= set(changed):  # A scale that went where it has no effect was merely lost.
            continue
        where = f"axes {used}, should go to axes {meant}" if used != meant else f"axes {used} in another order"
        shapes = f": the output is {list(actual)}, should be {list(expected)}" if actual != expected else ""
        params = {"actual": used, "expected": meant, "moved": what}
        findings = [Finding("wrong-layout", True, f"the {what} went to {where}{shapes}", params)]
        if actual not in replace(statement, kwargs=statement.kwargs | plain | kwargs).output_shapes().values():
            findings.append(size_rounding(plan, moved.output_shape))
        yield Shaping(plan, evidence, tuple(findings))


def _wrong_memory_order(statement: Statement, evidence: Evidence, expected: Shape) -> Iterator[Shaping]:
    """Channels on the wrong side: in the output alone, or in how both buffers were read."""
    stated, rank = statement.plan(), len(expected)
    orders = {"last": (0, *range(2, rank), 1), "first": (0, rank - 1, *range(1, rank - 1))} if rank > 2 else {}
    if rank == 3:
        orders = {"last": (1, 2, 0), "first": (2, 0, 1)}
    for side, order in orders.items():
        channel = order[-1] if side == "last" else rank - 1
        if expected[channel] == 1 or any(along.axis == channel for along in stated.axes):
            continue
        moved_in, moved_out = (tuple(shape[axis] for axis in order) for shape in (statement.shape, expected))
        other = "first" if side == "last" else "last"
        params = {"actual": f"channels {side}", "expected": f"channels {other}"}
        if evidence.y.shape == moved_out and (plan := _with_lengths(stated, expected)):
            summary = (
                f"the output has its channels {side}, {list(moved_out)}, should have them {other}, {list(expected)}"
            )
            y = np.ascontiguousarray(evidence.y.transpose(np.argsort(order)))
            yield Shaping(plan, replace(evidence, y=y), (Finding("wrong-layout", True, summary, params),))
        if evidence.y.shape == expected:
            axes = tuple(replace(along, axis=order.index(along.axis)) for along in stated.axes)
            summary = f"the buffer was resized as if its channels came {side}, should be read with them {other}"
            x, finite_x = evidence.x.reshape(moved_in), evidence.finite_x.reshape(moved_in)
            misread = replace(evidence, x=x, finite_x=finite_x, y=evidence.y.reshape(moved_out))
            if plan := _with_lengths(replace(stated, input_shape=moved_in, axes=axes), moved_out):
                yield Shaping(plan, misread, (Finding("wrong-layout", True, summary, params),))


def _divided(statement: Statement, evidence: Evidence, expected: Shape) -> Iterator[Shaping]:
    """The scales inverted before the size was worked out."""
    stated = statement.plan()
    geometries = [
        Geometry.from_scale(g.in_length, int(g.in_length * g.step), g.step) for g in (a.geometry for a in stated.axes)
    ]
    inverted = replace(stated, axes=tuple(replace(a, geometry=g) for a, g in zip(stated.axes, geometries, strict=True)))
    if evidence.y.shape != expected and (plan := _with_lengths(inverted, evidence.y.shape)):
        summary = f"the scale is inverted: the lengths were divided by it, giving {list(plan.output_shape)},"
        summary += f" should be multiplied, giving {list(expected)}"
        params = {"actual": list(plan.output_shape), "expected": list(expected)}
        yield Shaping(plan, evidence, (Finding("inverted-scale", True, summary, params),))


def shapings(statement: Statement, evidence: Evidence) -> list[Shaping]:
    shapes = statement.output_shapes()
    actual = evidence.y.shape
    expected = actual if actual in shapes.values() else shapes[statement.runtimes[0]]
    found = []
    if plan := _with_lengths(statement.plan(), actual):
        found.append(Shaping(plan, evidence, () if actual == expected else (size_rounding(plan, expected),)))
    for way in (_wrong_axes, _wrong_memory_order, _divided):
        try:
            found += way(statement, evidence, expected)
        except ResizeError:  # Moved scales may leave an axis empty.
            continue
    return found
