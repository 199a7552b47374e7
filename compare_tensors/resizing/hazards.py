"""What can make two correct runtimes disagree on one ONNX Resize call, at its real sizes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import resize_impl as ri
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import share
from compare_tensors.graph.running.operators import short_float
from compare_tensors.resizing.model_nodes import ResizeNode
from compare_tensors.resizing.quirks import DEPARTS, KERNELS, REFUSES, quirks
from compare_tensors.results import Finding
from resize_impl.coordinates import locate, nearest_pixels
from resize_impl.frameworks.onnx import RUNTIME_TYPES
from resize_impl.geometry import f32


def hazards(shape: Shape, dtype: np.dtype, call: Mapping[str, Any]) -> list[Finding]:
    plan = ri.plan_call("onnx", shape, dtype, **call)
    found = [*_lengths(plan), *_cropped_lengths(plan)] if call.get("scales") else []
    found += _ties(plan, by_scale=bool(call.get("scales")))
    causes = {finding.cause for finding in found} - {DEPARTS}
    return found + [quirk for quirk in quirks(shape, dtype, call) if quirk.cause not in causes]


def load_failures(node: ResizeNode) -> Iterator[Finding]:
    """What our engine takes, but onnxruntime on CPU does not."""
    call, mode = node.call, node.call.get("mode", "nearest")

    def refusal(what: str, fix: str, **params: Any) -> Finding:
        return Finding(REFUSES, True, f"onnxruntime {what}, so it cannot load this.", params, fix=fix)

    if node.invalid:
        summary = f"It is not valid in opset {node.opset}, so onnxruntime cannot load it. {node.invalid}."
        yield Finding(REFUSES, True, summary, {"opset": node.opset}, fix="Export it again, at opset 19 or later.")
    if mode not in KERNELS:
        yield refusal(f"knows no mode {mode!r}", "Write nearest, linear or cubic.", mode=mode)
    if node.dtype.name not in RUNTIME_TYPES:
        name = "string" if node.dtype.kind == "O" else node.dtype.name
        yield refusal(f"has no resize for {name} on CPU", "Cast to float32 or int32 around the node.", dtype=name)
    if mode == "nearest" and call.get("exclude_outside"):
        yield refusal("refuses exclude_outside in nearest mode", "Remove it; it has no effect there.")
    if call.get("scales") and call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        yield refusal("refuses keep_aspect_ratio_policy beside scales", "Remove it; only sizes use it.")
    if node.op_type == "Upsample" and min(call.get("scales", [1])) < 1:
        yield refusal("refuses a scale under 1 in Upsample", "Use Resize.")


def foreign_modes(node: ResizeNode) -> Iterator[Finding]:
    """onnxruntime takes every mode in every opset. A stricter runtime need not."""
    grid = node.call.get("coordinate_transformation_mode")
    if node.opset <= 10 and node.call.get("mode") == "cubic":
        summary = f"Opset {node.opset} has no cubic mode. onnxruntime runs it all the same, but others may refuse it."
        yield Finding(DEPARTS, True, summary, {"opset": node.opset}, fix="Use opset 11, with asymmetric coordinates.")
    if (grid == "tf_half_pixel_for_nn" and node.opset > 12) or (grid == "half_pixel_symmetric" and node.opset < 19):
        summary = f"Opset {node.opset} has no {grid}. onnxruntime runs it all the same, but others may refuse it."
        fix = "Use opset 11, or half_pixel." if grid == "tf_half_pixel_for_nn" else "Use opset 19 or later."
        yield Finding(DEPARTS, True, summary, {"opset": node.opset}, fix=fix)


def _cropped_lengths(plan: ri.Plan) -> Iterator[Finding]:
    for along in plan.axes:
        geometry = along.geometry
        written = math.floor(geometry.in_length * (geometry.roi[1] - geometry.roi[0]) / geometry.step + 1e-4)
        if geometry.roi != (0, 1) and written != geometry.out_length:
            summary = (
                f"The specification's text scales only the roi, which makes axis {along.axis} {written} long; "
                f"onnxruntime and the ONNX reference scale the whole axis, and make it {geometry.out_length}."
            )
            yield Finding(DEPARTS, True, summary, {"axis": along.axis}, fix="State sizes instead of scales.")
            return


def _lengths(plan: ri.Plan) -> Iterator[Finding]:
    axes: dict[str, list[int]] = {}
    for along in plan.axes:
        n, scale = along.geometry.in_length, short_float(1 / along.geometry.step)
        lengths = {
            "onnxruntime": int(f32(n * f32(scale))),
            "the ONNX reference": along.geometry.out_length,
            "torch": math.floor(n * scale),
        }
        if len(set(lengths.values())) > 1:
            takers = {m: " and ".join(who for who in lengths if lengths[who] == m) for m in lengths.values()}
            outcomes = ", but ".join(f"{m} in {who}" for m, who in takers.items())
            axes.setdefault(f"{n} * {scale} gives {outcomes}", []).append(along.axis)
    for text, which in axes.items():
        summary = f"The length of {_named(which)} depends on float rounding: {text}."
        yield Finding("size-rounding", True, summary, {"axes": which}, fix="State sizes instead of scales.")


def _ties(plan: ri.Plan, by_scale: bool) -> Iterator[Finding]:
    moved = {along.axis: _unsettled(along, by_scale) for along in plan.axes if along.convention.kernel == "nearest"}
    if which := [axis for axis, unsettled in moved.items() if unsettled.any()]:
        settled = math.prod(1 - moved[axis].mean() for axis in which)
        summary = (
            f"{share(1 - settled, 1)} of the outputs lie on a nearest tie that float rounding decides, so runtimes "
            f"pick different pixels (first at index {int(moved[which[0]].argmax())} of axis {which[0]})."
        )
        params = {"axes": which, "share": 1 - settled}
        yield Finding("nearest-rule", True, summary, params, fix="Use a power-of-two scale, or linear.")


def _unsettled(along: ri.AxisPlan, by_scale: bool) -> np.ndarray:
    """The outputs whose pixel depends on the precision, or on dividing by the scale or multiplying by the step."""
    geometry, convention = along.geometry, along.convention
    scale = 1 / geometry.step
    if by_scale:
        steps = [1 / short_float(scale), geometry.step]
    else:
        exact = geometry.in_length / geometry.out_length
        steps = [exact if math.isclose(exact, geometry.step) else geometry.step]
    variants = [("float64", geometry), ("float32", replace(geometry, scale=f32(scale)))]
    for step in steps:
        variants.append(("float64", replace(geometry, step=step, scale=None)))
        variants += [(kind, replace(geometry, step=f32(step), scale=None)) for kind in ("float32", "fused")]
    picks = np.array(
        [nearest_pixels(locate(convention.coordinates, kind, g), convention.nearest) for kind, g in variants]  # type: ignore[arg-type]
    ).clip(0, geometry.in_length - 1)
    unsettled = (picks != picks[0]).any(axis=0)
    if convention.coordinates == "align_corners":
        unsettled[-1] = False  # the corner itself
    return unsettled


def _named(axes: list[int]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {', '.join(map(str, axes[:-1]))} and {axes[-1]}"
