"""Data of several kinds, faults to plant in it, and the diagnosis of a pair of arrays."""

from dataclasses import replace

import ml_dtypes
import numpy as np

import resize_impl
from compare_tensors.causes.tensors import diagnose
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.report.findings import pattern_text, worded

MEAN = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1)
STD = np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1)


def diagnosed(reference, candidate, mask=None, **options):
    """With the findings and the pattern as a user sees them."""
    pair = Pair(ArrayTensor(reference), ArrayTensor(candidate), None if mask is None else ArrayTensor(mask))
    parsed = Options.parse(**options)
    result = diagnose(pair, judge(pair, parsed), parsed)
    return replace(result, findings=tuple(map(worded, result.findings)), pattern=pattern_text(result.pattern))


def causes(result):
    return [finding.cause for finding in result.findings if finding.verified]


def fixed(reference, candidate, findings):
    """Both arrays after running the findings' lines of numpy."""
    names = {
        "np": np,
        "resize_impl": resize_impl,
        "ml_dtypes": ml_dtypes,
        "reference": reference,
        "candidate": candidate,
    }
    with np.errstate(all="ignore"):
        for finding in findings:
            exec(finding.fix, names | dict(finding.params), scope := {})
            names |= scope
    return names["reference"], names["candidate"]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "f4")


def smooth(*shape, seed=0):
    """Values in [0, 1] that change slowly along the last two axes, with planes that resemble each other."""
    field = noise(*shape, seed=seed) * 0.4 + noise(*shape[-2:], seed=seed + 1)
    for axis in (-1, -2):
        index = np.arange(shape[axis])
        blur = np.exp(-0.5 * ((index[:, None] - index) / 4) ** 2)
        field = np.moveaxis(np.moveaxis(field, axis, -1) @ (blur / blur.sum(0)), -1, axis)
    return ((field - field.min()) / np.ptp(field)).astype("f4")


def sparse(*shape, seed=0):
    return np.maximum(noise(*shape, seed=seed) - 1, 0)


def drift(x, size=2e-6):
    return (x * (1 + noise(*x.shape, seed=99) * np.float32(size))).astype(x.dtype) if x.dtype.kind == "f" else x


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def through(x, dtype):
    with np.errstate(all="ignore"):
        return x.astype(dtype).astype(x.dtype)


def put(x, where, value):
    y = x.copy()
    y[where] = value
    return y


def moved(x, axis, by):
    return put(np.roll(x, by, axis), (slice(None),) * (axis % x.ndim) + (np.s_[:by] if by > 0 else np.s_[by:],), 0)


def blocked(x, block):
    n, c, h, w = x.shape
    return np.pad(x, [(0, 0), (0, -c % block), (0, 0), (0, 0)]).reshape(n, -1, block, h, w).transpose(0, 1, 3, 4, 2)


def lattice(x, levels=201, axis=None):
    others = None if axis is None else tuple(a for a in range(x.ndim) if a != axis)
    low, high = np.minimum(x.min(others, keepdims=True), 0), x.max(others, keepdims=True)
    scale = np.where(high > low, (high - low) / levels, 1)
    return (np.rint(x / scale) * scale).astype("f4")


def by_index(x, axis, low, high):
    values = np.random.default_rng(5).uniform(low, high, x.shape[axis]).astype("f4")
    return values.reshape([-1 if a == axis % x.ndim else 1 for a in range(x.ndim)])


def shuffled(x, axis):
    order = np.random.default_rng(6).permutation(x.shape[axis])
    return x.take(np.roll(order, 1)[np.argsort(order)], axis)


def framed(x, width, value):
    return put(value, np.s_[..., width:-width, width:-width], x[..., width:-width, width:-width])


# Faults that suit any [N, C, H, W] tensor: name -> (the causes to be found, in order; the fault).
FAULTS = {
    "flattened": ("reshaped", lambda x: x.reshape(len(x), -1)),
    "another axis of one": ("reshaped", lambda x: x[None]),
    "NHWC": ("axis-order", lambda x: x.transpose(0, 2, 3, 1)),
    "NHWC bytes": ("axis-order", lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape)),
    "NHWC, flat": ("axis-order", lambda x: x.transpose(0, 2, 3, 1).ravel()),
    "Fortran order": ("axis-order", lambda x: x.ravel("F").reshape(x.shape)),
    "height for width": ("axis-order", lambda x: x.swapaxes(2, 3)),
    "channels reversed": ("reordered", lambda x: x[:, ::-1]),
    "mirrored": ("reordered", lambda x: x[..., ::-1]),
    "half a turn": ("reordered", lambda x: x[..., ::-1, ::-1]),
    "interleaved": ("reordered", lambda x: np.concatenate([x[..., ::2], x[..., 1::2]], -1)),
    "halves swapped": ("reordered", lambda x: np.roll(x, x.shape[-1] // 2, -1)),
    "channels shuffled": ("reordered|shifted", lambda x: shuffled(x, 1)),
    "rows shuffled": ("reordered", lambda x: shuffled(x, 2)),
    "two rows swapped": ("reordered", lambda x: put(x, np.s_[:, :, [2, 5]], x[:, :, [5, 2]])),
    "sorted": ("reordered", lambda x: np.sort(x, -1)),
    "one down": ("shifted", lambda x: moved(x, 2, 1)),
    "diagonal": ("shifted", lambda x: moved(moved(x, 2, -1), 3, 2)),
    "rolled": ("shifted", lambda x: np.roll(x, 2, 3)),
    "a header": ("shifted", lambda x: moved(x.ravel(), 0, 5).reshape(x.shape)),
    "cropped": ("shifted", lambda x: x[..., 1:-1, 1:-1]),
    "NC4HW4": ("packed", lambda x: blocked(x, 4).ravel()),
    "NC8HW8": ("packed", lambda x: blocked(x, 8)),
    "padded rows": ("packed", lambda x: np.pad(x, [(0, 0)] * 3 + [(0, 8)], constant_values=7).ravel()),
    "padded planes": ("packed", lambda x: np.pad(x.reshape(*x.shape[:2], -1), [(0, 0), (0, 0), (0, 3)])),
    "times 255": ("affine", lambda x: x * 255),
    "negated": ("affine", lambda x: -x),
    "one percent": ("affine", lambda x: x * np.float32(1.01)),
    "offset": ("affine", lambda x: x + np.float32(0.5)),
    "to plus or minus one": ("affine", lambda x: x * 2 - 1),
    "per channel": ("affine", lambda x: x * by_index(x, 1, 0.5, 2) + by_index(x, 1, -1, 1)),
    "per column": ("affine", lambda x: x * by_index(x, 3, 0.5, 2)),
    "per row": ("affine", lambda x: x * (2 + sigmoid(noise(*x.shape[:-1], 1)))),
    "softmax": ("activation", softmax),
    "softmax of channels": ("activation", lambda x: softmax(x, 1)),
    "log-softmax": ("activation", lambda x: (x - np.logaddexp.reduce(x.astype("f8"), -1, keepdims=True)).astype("f4")),
    "sigmoid": ("activation", sigmoid),
    "tanh": ("activation", np.tanh),
    "clip": ("activation", lambda x: x.clip(None, np.quantile(x, 0.97))),
    "L2 norm": ("activation", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)),
    "bf16": ("precision", lambda x: through(x, ml_dtypes.bfloat16)),
    "bf16, truncated": ("precision", lambda x: (x.view("u4") & np.uint32(0xFFFF0000)).view("f4")),
    "e4m3": ("precision", lambda x: through(x, ml_dtypes.float8_e4m3fn)),
    "e5m2": ("precision", lambda x: through(x, ml_dtypes.float8_e5m2)),
    "8 bits": ("quantized", lattice),
    "4 bits": ("quantized", lambda x: lattice(x, 15)),
    "8 bits a channel": ("quantized", lambda x: lattice(x, axis=1)),
    "byte order": ("wrong-dtype", lambda x: x.byteswap()),
    "read as int32": ("wrong-dtype", lambda x: x.view("i4")),
    "read as fp16": ("wrong-dtype", lambda x: np.ascontiguousarray(x).view("f2")),
    "zero tail": ("unwritten", lambda x: put(x.ravel(), np.s_[x.size // 3 + 1 :], 0).reshape(x.shape)),
    "NaN tail": ("unwritten", lambda x: put(x.ravel(), np.s_[-x.size // 5 :], np.nan).reshape(x.shape)),
    "lower half": ("unwritten", lambda x: put(x, np.s_[:, :, x.shape[2] // 2 :], 0)),
    "frame": ("border", lambda x: framed(x, 1, x * np.float32(0.6))),
    "wide frame": ("border", lambda x: framed(x, 2, noise(*x.shape, seed=3))),
    "last column": ("border", lambda x: put(x, np.s_[..., -1], x[..., -1] * np.float32(0.5))),
    "one channel": ("slice", lambda x: put(x, np.s_[:, 1], noise(*x[:, 1].shape, seed=3))),
    "one channel doubled": ("slice", lambda x: put(x, np.s_[:, 0], x[:, 0] * 2)),
    "one channel NaN": ("slice", lambda x: put(x, np.s_[:, 1], np.nan)),
    "NHWC, times 255": ("axis-order affine", lambda x: x.transpose(0, 2, 3, 1) * 255),
    "NHWC bytes, offset": ("axis-order affine", lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape) * 2 - 1),
    "NHWC, reversed": ("axis-order reordered", lambda x: x[:, ::-1].transpose(0, 2, 3, 1)),
    "NHWC, bf16": ("axis-order precision", lambda x: through(x.transpose(0, 2, 3, 1), ml_dtypes.bfloat16)),
    "NHWC, sigmoid": ("axis-order activation", lambda x: sigmoid(x.transpose(0, 2, 3, 1))),
    "flat, halved": ("reshaped affine", lambda x: x.ravel() / 2),
    "reversed, per channel": ("reordered affine", lambda x: x[:, ::-1] * by_index(x, 1, 2, 4) - by_index(x, 1, 1, 2)),
    "shuffled, scaled": ("reordered affine", lambda x: shuffled(x, 2) * 3),
    "shifted, scaled": ("shifted affine", lambda x: moved(x, 2, 1) * 3),
    "packed, 8 bits": ("packed quantized", lambda x: lattice(blocked(x, 4))),
    "softmax, bf16": ("activation precision", lambda x: through(softmax(x), ml_dtypes.bfloat16)),
    "sigmoid, bf16": ("activation precision", lambda x: through(sigmoid(x), ml_dtypes.bfloat16)),
    "scaled, bf16": ("affine precision", lambda x: through(x * 3, ml_dtypes.bfloat16)),
    "e4m3, softmax": ("precision activation", lambda x: softmax(through(x, ml_dtypes.float8_e4m3fn))),
    "temperature": ("affine activation", lambda x: softmax(x / np.float32(0.7))),
    "sigmoid, times 6": ("activation affine", lambda x: sigmoid(x) * 6),
}


def found_as_planted(result, expected):
    found, wanted = causes(result), expected.split()
    return len(found) == len(wanted) and all(f in w.split("|") for f, w in zip(found, wanted, strict=True))
