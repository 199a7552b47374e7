"""What can make two correct runtimes disagree on one ONNX Resize call, at its real sizes."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import resize_impl as ri
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import share
from compare_tensors.model.operators import short_float
from compare_tensors.resizing.findings import Hazard, JobCause
from compare_tensors.resizing.model_nodes import ResizeNode
from compare_tensors.resizing.quirks import KERNELS, quirks
from resize_impl.coordinates import nearest_pixels
from resize_impl.frameworks.framework import Kwargs
from resize_impl.frameworks.onnx import GRID, LAST_OLD_OPSET, RUNTIME_TYPES
from resize_impl.geometry import f32
from resize_impl.identification import ResizeCause

_LAST_OPSET_OF_TF_HALF_PIXEL, _FIRST_OPSET_OF_SYMMETRIC = 12, 19
_ROI_SLACK = 1e-4  # in outputs: a roi is float32, so a whole length may come out just short
_STATE_SIZES = "State sizes instead of scales."


def hazards(shape: Shape, dtype: np.dtype, call: Kwargs) -> list[Hazard]:
    plan = ri.plan_call("onnx", shape, dtype, **call)
    found = [*_lengths(plan), *_cropped_lengths(plan)] if call.get("scales") else []
    found += _ties(plan, by_scale=bool(call.get("scales")))
    causes = {hazard.cause for hazard in found} - {JobCause.DEPARTS}
    return found + [quirk for quirk in quirks(shape, dtype, call) if quirk.cause not in causes]


def not_constant(node: ResizeNode) -> Hazard:
    summary = (
        f"Its {' and '.join(node.variable)} {'is' if node.variable == ('roi',) else 'are'} not constant, so its "
        "lengths and ties are known only at run time, and a runtime with static shapes cannot load it."
    )
    fix = "Export with a fixed input size, or with a constant scale factor."
    return Hazard(JobCause.NOT_CONSTANT, summary, fix, operands=node.variable)


def load_failures(node: ResizeNode) -> Iterator[Hazard]:
    """What our engine takes, but onnxruntime on CPU does not."""
    call, mode = node.call, node.call.get("mode", "nearest")

    def refusal(what: str, fix: str) -> Hazard:
        return Hazard(JobCause.REFUSES, f"onnxruntime {what}, so it cannot load this.", fix)

    if node.invalid:
        summary = f"It is not valid in opset {node.opset}, so onnxruntime cannot load it. {node.invalid}."
        yield Hazard(JobCause.REFUSES, summary, opset=node.opset, fix="Export it again, at opset 19 or later.")
    if mode not in KERNELS:
        yield replace(refusal(f"knows no mode {mode!r}", "Write nearest, linear or cubic."), mode=mode)
    if node.dtype.name not in RUNTIME_TYPES:
        name = "string" if node.dtype.kind == "O" else node.dtype.name
        yield replace(
            refusal(f"has no resize for {name} on CPU", "Cast to float32 or int32 around the node."), dtype=name
        )
    if mode == "nearest" and call.get("exclude_outside"):
        yield refusal("refuses exclude_outside in nearest mode", "Remove it; it has no effect there.")
    if call.get("scales") and call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        yield refusal("refuses keep_aspect_ratio_policy beside scales", "Remove it; only sizes use it.")
    if node.op_type == "Upsample" and min(call.get("scales", [1])) < 1:
        yield refusal("refuses a scale under 1 in Upsample", "Use Resize.")


def foreign_modes(node: ResizeNode) -> Iterator[Hazard]:
    """onnxruntime takes every mode in every opset. A stricter runtime need not."""
    grid = node.call.get(GRID)
    if node.opset <= LAST_OLD_OPSET and node.call.get("mode") == "cubic":
        summary = f"Opset {node.opset} has no cubic mode. onnxruntime runs it all the same, but others may refuse it."
        yield Hazard(JobCause.DEPARTS, summary, opset=node.opset, fix="Use opset 11, with asymmetric coordinates.")
    was_removed = grid == "tf_half_pixel_for_nn" and node.opset > _LAST_OPSET_OF_TF_HALF_PIXEL
    if was_removed or (grid == "half_pixel_symmetric" and node.opset < _FIRST_OPSET_OF_SYMMETRIC):
        summary = f"Opset {node.opset} has no {grid}. onnxruntime runs it all the same, but others may refuse it."
        fix = "Use opset 11, or half_pixel." if was_removed else "Use opset 19 or later."
        yield Hazard(JobCause.DEPARTS, summary, opset=node.opset, fix=fix)


def _cropped_lengths(plan: ri.Plan) -> Iterator[Hazard]:
    for along in plan.axes:
        geometry = along.geometry
        written = math.floor(geometry.in_length * (geometry.roi[1] - geometry.roi[0]) / geometry.step + _ROI_SLACK)
        if geometry.roi != (0, 1) and written != geometry.out_length:
            summary = (
                f"The specification's text scales only the roi, which makes axis {along.axis} {written} long; "
                f"onnxruntime and the ONNX reference scale the whole axis, and make it {geometry.out_length}."
            )
            yield Hazard(JobCause.DEPARTS, summary, axis=along.axis, fix=_STATE_SIZES)
            return


def _lengths(plan: ri.Plan) -> Iterator[Hazard]:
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
        yield Hazard(ResizeCause.SIZE_ROUNDING, summary, axes=tuple(which), fix=_STATE_SIZES)


def _ties(plan: ri.Plan, by_scale: bool) -> Iterator[Hazard]:
    moved = {along.axis: _unsettled(along, by_scale) for along in plan.axes if along.convention.kernel == "nearest"}
    if which := [axis for axis, unsettled in moved.items() if unsettled.any()]:
        settled = math.prod(1 - moved[axis].mean() for axis in which)
        summary = (
            f"{share(1 - settled, 1)} of the outputs lie on a nearest tie that float rounding decides, so runtimes "
            f"pick different pixels (first at index {int(moved[which[0]].argmax())} of axis {which[0]})."
        )
        fix = "Use a power-of-two scale, or linear."
        yield Hazard(ResizeCause.NEAREST_RULE, summary, fix, axes=tuple(which), share=1 - settled)


def _unsettled(along: ri.AxisPlan, by_scale: bool) -> np.ndarray:
    """The outputs whose pixel depends on the precision, or on dividing by the scale or multiplying by the step."""
    geometry, convention = along.geometry, along.convention
    scale = 1 / geometry.step
    if by_scale:
        steps = [1 / short_float(scale), geometry.step]
    else:
        exact = geometry.in_length / geometry.out_length
        steps = [exact if math.isclose(exact, geometry.step) else geometry.step]
    divided = replace(along, geometry=replace(geometry, scale=f32(scale))).with_convention(arithmetic="float32")
    variants = [along, divided]
    for step in steps:
        variants.append(along.with_step(step))
        variants += [along.with_step(f32(step)).with_convention(arithmetic=kind) for kind in ("float32", "fused")]
    picks = np.array([nearest_pixels(variant.coordinates(), convention.nearest) for variant in variants])
    picks = picks.clip(0, geometry.in_length - 1)
    unsettled = (picks != picks[0]).any(axis=0)
    if convention.coordinates == "align_corners":
        unsettled[-1] = False  # the corner itself
    return unsettled


def _named(axes: list[int]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {', '.join(map(str, axes[:-1]))} and {axes[-1]}"
