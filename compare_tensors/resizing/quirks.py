"""Where onnxruntime's CPU Resize is known to leave the ONNX specification, worked out from plans alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import resize_impl as ri
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, number
from compare_tensors.resizing.findings import Hazard, JobCause, Quirk
from resize_impl.frameworks.framework import IMAGE_RANK, Kwargs
from resize_impl.identification import ResizeCause
from resize_impl.taps import plan_taps

VISIBLE_SHIFT = 5e-3  # in input pixels; float32 alone moves a coordinate by less, up to a length of 16,000
KERNELS = ("nearest", "linear", "cubic")


def quirks(shape: Shape, dtype: np.dtype, call: Kwargs) -> list[Hazard]:
    """Why the two would give different results for this call, if they would."""
    specified = ri.plan_call("onnx", shape, dtype, **call)
    try:
        actual = ri.plan_call("onnxruntime", shape, dtype, **call)
    except ri.ResizeError as refusal:
        summary = f"{refusal.problem.removesuffix('.')}, so it cannot run this."
        return [Hazard(JobCause.REFUSES, summary, quirk=Quirk.REFUSED)]
    found = [*_bugs(specified, dtype, call)]
    if specified.output_shape != actual.output_shape:
        summary = (
            f"onnxruntime multiplies length by scale in float32 and gets {bracketed(actual.output_shape)}; "
            f"the specification's reference gets {bracketed(specified.output_shape)}."
        )
        return [*found, Hazard(ResizeCause.SIZE_ROUNDING, summary, quirk=Quirk.FLOAT32_LENGTH)]
    by_axis = [one for along in specified.axes for one in _along_axis(along, actual.by_axis.get(along.axis))]
    for quirk in dict.fromkeys(one.quirk for one in by_axis):
        first, *others = (one for one in by_axis if one.quirk is quirk)
        also = "".join(f" Likewise axis {other.axis}." for other in others)
        found.append(replace(first, summary=first.summary + also))
    return [*found, *_integer_rounding(actual, dtype)]


def _integer_rounding(actual: ri.Plan, dtype: np.dtype) -> Iterator[Hazard]:
    blended = sum(not plan_taps(along).selects for along in actual.axes) if np.dtype(dtype).kind in "iu" else 0
    if actual.rounding == "truncate" and blended:
        summary = f"onnxruntime truncates interpolated {dtype} values; the specification's reference rounds them."
        yield Hazard(ResizeCause.ROUNDING, summary, quirk=Quirk.TRUNCATES)
    elif actual.summation == "rounded_passes" and blended > 1:
        summary = f"onnxruntime rounds {dtype} values after each axis; the specification's reference rounds once."
        yield Hazard(ResizeCause.ROUNDING, summary, quirk=Quirk.ROUNDS_EACH_PASS)


def quirks_behind(x: np.ndarray, y: np.ndarray, call: Kwargs, allowed: float) -> list[Hazard]:
    """The quirks that account for onnxruntime's output `y`. A call that has one excuses no other result."""
    found = quirks(x.shape, x.dtype, call)
    if not found or any(_bugs(ri.plan_call("onnx", x.shape, x.dtype, **call), x.dtype, call)):
        return found
    if found[0].cause is JobCause.REFUSES:
        return []
    emulated = ri.emulate("onnxruntime", x, **call)
    return found if emulated.shape == y.shape and np.allclose(emulated, y, 0, allowed) else []


def _along_axis(specified: ri.AxisPlan, actual: ri.AxisPlan | None) -> Iterator[Hazard]:
    axis, geometry = specified.axis, specified.geometry
    if actual is None:
        shift = float(np.abs(specified.coordinates() - np.arange(geometry.out_length)).max())
        if shift > VISIBLE_SHIFT and not plan_taps(specified).is_identity:
            ignored = "roi" if geometry.scale == 1 else f"scale of {number(1 / geometry.step, 7)}"
            summary = (
                f"onnxruntime copies axis {axis}, since its length stays {geometry.in_length}, and ignores its "
                f"{ignored}; the specification resamples it, up to {number(shift, 2)} pixels away."
            )
            yield Hazard(JobCause.DEPARTS, summary, quirk=Quirk.COPIES_AXIS, axis=axis)
        return
    if specified.convention.kernel != "nearest" and specified.convention.coordinates != "tf_crop_and_resize":
        return
    wanted, got = plan_taps(specified), plan_taps(actual)
    if not np.array_equal(wanted.outside is not None and wanted.outside, got.outside is not None and got.outside):
        summary = f"On axis {axis} a sample lies on the input's edge, and rounding decides whether it is extrapolated."
        yield Hazard(JobCause.DEPARTS, summary, quirk=Quirk.FLOAT32_ROI_EDGE, axis=axis)
    elif specified.convention.kernel == "nearest" and (moved := int((wanted.first != got.first).sum())):
        summary = (
            f"onnxruntime breaks ties in float32: on axis {axis}, {moved:,} of {geometry.out_length:,} outputs "
            "come from another pixel than in the specification's reference."
        )
        yield Hazard(ResizeCause.NEAREST_RULE, summary, quirk=Quirk.FLOAT32_TIE, axis=axis)


def _bugs(specified: ri.Plan, dtype: np.dtype, call: Kwargs) -> Iterator[Hazard]:
    """Those that the engine does not reproduce."""
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch" and call.get("sizes") and min(call.get("axes") or [0]) < 0:
        summary = f"With {policy}, onnxruntime leaves an axis unresized if `axes` names it by a negative number."
        yield Hazard(JobCause.DEPARTS, summary, "Count axes from 0.", quirk=Quirk.NEGATIVE_AXES)
    filters = call.get("antialias") or call.get("mode") == "cubic"
    channels_last = len(specified.input_shape) == IMAGE_RANK and 1 in specified.by_axis
    if dtype == np.int8 and filters and specified.output_shape != specified.input_shape:
        summary = (
            "With antialias or cubic, onnxruntime clips int8 results as if they were uint8: negative ones become 0."
        )
        yield Hazard(JobCause.DEPARTS, summary, "Cast to float32 around the node.", quirk=Quirk.INT8_FILTERS)
    if filters and channels_last and any(plan_taps(along).outside is not None for along in specified.axes):
        summary = "In NHWC with antialias or cubic, onnxruntime writes extrapolation_value to the wrong elements."
        yield Hazard(JobCause.DEPARTS, summary, "Transpose to NCHW around the node.", quirk=Quirk.NHWC_EXTRAPOLATION)
