"""Pairs that are awkward to draw, as {name: (reference, candidate[, mask])}."""

import ml_dtypes
import numpy as np

RAMP = np.arange(360.0).reshape(3, 10, 12)
LARGEST = np.finfo(np.float64).max


def changed(values, value=77):
    values = np.array(values)
    values.flat[values.size // 2] = value
    return values


AWKWARD = {
    "identical": (RAMP, RAMP),
    "close": (RAMP, RAMP * (1 + 1e-12)),
    "constant": (np.zeros((20, 20)), np.zeros((20, 20))),
    "scalar": (np.array(1.5), np.array(2.5)),
    "scalar-nan": (np.array(1.5), np.array(np.nan), np.array(True)),
    "empty": (np.zeros((0, 3)), np.zeros((0, 3))),
    "one-empty": (np.zeros((0, 3)), RAMP),
    "shapes": (RAMP, RAMP.transpose(1, 2, 0)),
    "ranks": (np.array(3.0), RAMP.ravel()),
    "vector": (RAMP.ravel(), changed(RAMP.ravel(), np.inf)),
    "long-vector": (np.ones(300_001, np.int8), changed(np.ones(300_001, np.int8))),
    "tall": (np.ones((5000, 2)), changed(np.ones((5000, 2)))),
    "rank-6": (RAMP.reshape(2, 3, 1, 2, 5, 6), changed(RAMP).reshape(2, 3, 1, 2, 5, 6)),
    "bool": (RAMP > 100, changed(RAMP > 100, False)),
    "uint64": (np.full((9, 9), 2**64 - 1, np.uint64), changed(np.full((9, 9), 2**64 - 1, np.uint64), 0)),
    "complex": (RAMP * 1j, changed(RAMP * 1j, complex(np.nan, 1)).astype(np.complex64)),
    "small-complex": (np.array([1 + 2j, 3j]), np.array([1.0, 3.0])),
    "bfloat16": (RAMP.astype(ml_dtypes.bfloat16), changed(RAMP, np.nan).astype(ml_dtypes.bfloat16)),
    "float8": (RAMP.astype(ml_dtypes.float8_e4m3fn), changed(RAMP).astype(np.float16)),
    "int4": ((RAMP % 8).astype(ml_dtypes.int4), changed(RAMP % 8, -3).astype(ml_dtypes.int4)),
    "big-endian": (RAMP.astype(">f4"), changed(RAMP).astype(">i2")),
    "long-double": (RAMP.astype(np.longdouble), changed(RAMP)),
    "all-nan": (np.full(40, np.nan), np.full(40, np.nan)),
    "all-infinite": (RAMP, np.full(RAMP.shape, -np.inf)),
    "huge": (np.linspace(-1, 1, 99) * LARGEST, np.linspace(1, -1, 99) * LARGEST),
    "subnormal": (RAMP * 5e-324, changed(RAMP * 5e-324, 1e300) * 2),
    "only-subnormal": (RAMP * 5e-324, RAMP[::-1] * 5e-324),
    "all-masked": (RAMP, changed(RAMP), np.zeros(RAMP.shape, bool)),
}
NOTHING_TO_DRAW = ("identical", "constant", "scalar", "scalar-nan", "empty", "all-nan", "all-masked")
