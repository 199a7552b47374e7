"""Seeded random calls against the real onnxruntime, onnx.reference, torch, OpenCV and Pillow."""

import random

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from PIL import Image

import resize_impl as ri

onnxruntime.set_default_logger_severity(4)
CALLS = 300
SCALES = [0.1, 0.25, 0.3, 1 / 3, 0.5, 0.6, 0.7, 0.75, 1.0, 1.05, 1.1, 1.5, 1.7, 2.0, 2.3, 3.0, 37.1 / 37]
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def lengths(draw, count):
    """Short axes, of which one is at times long."""
    short = [draw.randint(1, 40 if count < 3 else 12) for _ in range(count)]
    if draw.random() < 0.25:
        short[draw.randrange(count)] = draw.randint(100, 1500)
    return short


def scales_for(draw, shape):
    return [draw.choice([scale for scale in SCALES if n * scale >= 1.01]) for n in shape]


def values(draw, shape, dtype):
    rng = np.random.default_rng(draw.getrandbits(32))
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -30000), min(limits.max, 30000), shape, dtype, endpoint=True)


def agree(framework, draw_call, real, dtype, tolerance):
    """Every call matches, and with an infinity and a NaN planted, whatever the peer keeps finite still does."""
    failures = []
    for seed in range(CALLS):
        draw = random.Random(seed)
        shape, call = draw_call(draw)
        x = values(draw, shape, dtype)
        if x.dtype.kind == "f" and seed % 5 == 0 and call.get("mode") != "lanczos":
            x.flat[draw.randrange(x.size)], x.flat[draw.randrange(x.size)] = np.inf, np.nan
        with np.errstate(invalid="ignore"):
            expected = real(x, **call)
            got = ri.emulate(framework, x, **call)
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), (shape, call)
            errors = np.abs(got.astype("f8") - expected)[
                np.abs(expected.astype("f8")) < 1e30
            ]  # The reference saturates.
        if not (errors <= tolerance).all():
            failures.append(f"{shape} {call}: {errors.max():.2g} in {np.mean(~(errors <= tolerance)):.2%}")
    assert not failures, f"{len(failures)} calls differ:\n" + "\n".join(failures[:8])


def resize_model(x, scales=None, sizes=None, roi=None, opset=19, operator="Resize", **attributes):
    given = {"roi": roi, "scales": scales, "sizes": sizes} if opset > 10 else {"scales": scales}
    types = {"sizes": helper.TensorProto.INT64}
    constants = [
        helper.make_tensor(k, types.get(k, helper.TensorProto.FLOAT), [len(v)], v) for k, v in given.items() if v
    ]
    node = helper.make_node(
        operator, ["x", *(name if value else "" for name, value in given.items())], ["y"], **attributes
    )
    ends = [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None) for name in "xy"]
    graph = helper.make_graph([node], "resize", ends[:1], ends[1:], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def real_onnxruntime(x, **call):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(resize_model(x, **call).SerializeToString(), options).run(None, {"x": x})[0]


def onnx_call(draw, mode, antialias, layouts):
    layout = draw.choice(layouts)
    axes = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    spatial = lengths(draw, len(axes))
    shape = [spatial[axes.index(axis)] if axis in axes else draw.randint(1, 3) for axis in range(len(layout))]
    call = {"mode": mode, "axes": axes, "coordinate_transformation_mode": draw.choice(COORDINATES)}
    if draw.random() < 0.5:
        call["scales"] = scales_for(draw, spatial)
    else:
        call["sizes"] = lengths(draw, len(axes))
    if mode == "nearest":
        call["nearest_mode"] = draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    elif mode == "cubic" or antialias:
        call |= {
            "antialias": antialias,
            "exclude_outside": draw.randint(0, 1),
            "cubic_coeff_a": draw.choice([-0.5, -0.75]),
        }
    keeps_a_length = any(ri.output_shape("onnx", shape, **call)[axis] == shape[axis] for axis in axes)
    # onnxruntime misplaces the fill in NHWC, and with antialias it fills an axis that it otherwise copies.
    if layout != "NHWC" and not (antialias and keeps_a_length) and draw.random() < 0.15:
        starts, ends = ([round(draw.uniform(*limits), 2) for _ in axes] for limits in [(-0.2, 0.4), (0.6, 1.2)])
        call |= {
            "coordinate_transformation_mode": "tf_crop_and_resize",
            "roi": starts + ends,
            "extrapolation_value": 7.0,
        }
    return shape, call


@pytest.mark.parametrize(
    ("mode", "antialias", "layouts", "dtype", "tolerance"),
    [
        ("nearest", 0, "W HW NCHW NHWC NCDHW", "float32", 0),
        ("nearest", 0, "NCHW NHWC", "uint8", 0),
        ("linear", 0, "HW DHW NCHW NHWC NCDHW", "float32", 1e-5),
        ("linear", 1, "HW NCHW NHWC NCDHW", "float32", 2e-5),
        ("cubic", 0, "HW NCHW", "float32", 2e-5),
        ("cubic", 1, "HW NCHW NHWC", "float32", 2e-5),
        ("linear", 0, "NCHW", "uint8", 0),
        ("linear", 0, "NHWC", "uint8", 0),
        ("linear", 0, "NHWC", "int8", 0),
        ("linear", 0, "NCHW NHWC", "int32", 0),
        ("linear", 0, "NCDHW", "int32", 1),
        ("linear", 1, "NCHW NHWC", "uint8", 0),
        ("cubic", 1, "NCHW NHWC", "uint8", 0),
        ("linear", 1, "NCHW", "int32", 1),
    ],
)
def test_onnxruntime(mode, antialias, layouts, dtype, tolerance):
    agree(
        "onnxruntime",
        lambda draw: onnx_call(draw, mode, antialias, layouts.split()),
        real_onnxruntime,
        dtype,
        tolerance,
    )


@pytest.mark.parametrize(("operator", "opset"), [("Resize", 10), ("Upsample", 9)])
def test_the_first_resize_and_upsample(operator, opset):
    def draw_call(draw):
        shape = lengths(draw, 2)
        scales = [max(scale, 1.0) if operator == "Upsample" else scale for scale in scales_for(draw, shape)]
        return [1, 2, *shape], {"scales": [1, 1, *scales], "mode": draw.choice(["nearest", "linear"]), "opset": opset}

    agree("onnxruntime", draw_call, lambda x, **call: real_onnxruntime(x, operator=operator, **call), "float32", 1e-5)


@pytest.mark.parametrize(
    ("mode", "antialias", "dtype", "tolerance"),
    [
        ("nearest", 0, "float32", 0),
        ("linear", 1, "float64", 1e-12),
        ("cubic", 1, "float32", 2e-5),
        ("linear", 0, "uint8", 1),
    ],
)
def test_the_onnx_reference(mode, antialias, dtype, tolerance):
    def draw_call(draw):
        while True:  # The reference reads one pixel too far left where a coordinate is a rounding error above a whole.
            shape, call = onnx_call(draw, mode, antialias, ["W", "HW", "NHWC", "NCDHW"])
            fractions = np.concatenate([[0], *(a.coordinates() % 1 for a in ri.plan_call("onnx", shape, **call).axes)])
            if not ((fractions > 0) & (fractions < 1e-12)).any():
                return shape, call

    def real(x, **call):
        return ReferenceEvaluator(resize_model(x, **call)).run(None, {"x": x})[0]

    agree("onnx", draw_call, real, dtype, tolerance)


def torch_call(draw, modes, antialias=False):
    mode = draw.choice(modes.split())
    count = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}.get(mode) or draw.randint(1, 3)
    shape = [draw.randint(1, 2), draw.randint(1, 5), *lengths(draw, count)]
    call = {"mode": mode, "antialias": antialias}
    if draw.random() < 0.5:
        call["size"] = lengths(draw, count)
    else:
        call |= {"scale_factor": scales_for(draw, shape[2:]), "recompute_scale_factor": draw.random() < 0.2}
    if mode.endswith(("linear", "cubic")):
        call["align_corners"] = draw.random() < 0.3
    if count == 2 and ri.output_shape("torch", shape, **call)[-1] == 1:  # With antialias or bytes, torch repeats a row.
        return torch_call(draw, modes, antialias)
    return shape, call


def real_torch(x, **call):
    return torch.nn.functional.interpolate(torch.from_numpy(x), **call).numpy()


@pytest.mark.parametrize(
    ("modes", "antialias", "dtype", "tolerance"),
    [
        ("nearest nearest-exact", False, "float32", 0),
        ("nearest nearest-exact", False, "float64", 0),
        ("nearest nearest-exact", False, "uint8", 0),
        ("linear bilinear trilinear bicubic area", False, "float32", 5e-6),
        ("linear bilinear trilinear bicubic area", False, "float64", 1e-12),
        ("linear bilinear trilinear bicubic", False, "float16", 2e-3),
        ("bilinear bicubic lanczos", True, "float32", 5e-6),
        ("bilinear bicubic lanczos", True, "float64", 1e-12),
        ("bilinear bicubic", False, "uint8", 0),
        ("bilinear bicubic lanczos", True, "uint8", 0),
    ],
)
def test_torch(modes, antialias, dtype, tolerance):
    agree("torch", lambda draw: torch_call(draw, modes, antialias), real_torch, dtype, tolerance)


@pytest.mark.parametrize(
    ("modes", "antialias"), [("nearest linear bilinear trilinear bicubic area", False), ("bilinear bicubic", True)]
)
def test_torch_gradients(modes, antialias):
    for seed in range(CALLS):
        draw = random.Random(seed)
        shape, call = torch_call(draw, modes, antialias)
        if "scale_factor" in call:  # With the scale as the step, torch's backward pass is not always the transpose.
            call["recompute_scale_factor"] = True
        x = torch.zeros(shape, requires_grad=True)
        y = torch.nn.functional.interpolate(x, **call)
        gradient = values(draw, y.shape, "float32")
        y.backward(torch.from_numpy(gradient))
        got = ri.emulate_grad("torch", gradient, shape, **call)
        np.testing.assert_allclose(
            got, x.grad, atol=1e-4 * max(1, x.grad.abs().max().item()), err_msg=f"{shape} {call}"
        )


@pytest.mark.parametrize(
    ("names", "dtype", "tolerance"),
    [
        ("NEAREST NEAREST_EXACT", "float32", 0),
        ("NEAREST NEAREST_EXACT", "uint8", 0),
        ("LINEAR CUBIC AREA LANCZOS4", "float32", 1e-4),
        ("LINEAR CUBIC AREA LANCZOS4", "float64", 1e-4),
        ("LINEAR LINEAR_EXACT CUBIC AREA LANCZOS4", "uint8", 1),
        ("LINEAR CUBIC AREA LANCZOS4", "int16", 1),
    ],
)
def test_opencv(names, dtype, tolerance):
    def draw_call(draw):
        shape = lengths(draw, 2)
        fy, fx = scales_for(draw, shape)
        size = {"dsize": tuple(lengths(draw, 2))} if draw.random() < 0.5 else {"dsize": None, "fx": fx, "fy": fy}
        interpolation = getattr(cv2, "INTER_" + draw.choice(names.split()))
        return [*shape, *draw.choice([[], [2], [3], [4]])], {**size, "interpolation": interpolation}

    agree("opencv", draw_call, cv2.resize, dtype, tolerance)


@pytest.mark.parametrize(
    ("dtype", "channels", "tolerance"),
    [
        ("float32", [], 1e-6),
        ("uint8", [], 0),
        ("uint8", [2], 0),
        ("uint8", [3], 0),
        ("uint8", [4], 0),
        ("int32", [], 1),
        ("uint16", [], 1),
    ],
)
def test_pillow(dtype, channels, tolerance):
    def draw_call(draw):
        height, width = lengths(draw, 2)
        call = {"size": tuple(lengths(draw, 2)), "resample": draw.choice(list(Image.Resampling))}
        if draw.random() < 0.2:
            call["box"] = (width * 0.1, height * 0.25, width * 0.9, height)
        return [height, width, *channels], call

    agree("pillow", draw_call, lambda x, **call: np.asarray(Image.fromarray(x).resize(**call)), dtype, tolerance)
