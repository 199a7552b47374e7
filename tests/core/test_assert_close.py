"""`assert_close` takes short cuts, and must pass exactly what `compare` passes."""

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct
from compare_tensors import api

TYPES = st.sampled_from([np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
VALUES = {
    "normal": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "ids": lambda x: np.rint(x * 900),
    "huddled": lambda x: 100 + x / 1e4,
    "masked": lambda x: np.where(x > -0.5, x, -1e4),
    "two sizes": lambda x: x * np.resize([1, 1e-6, 1], x.shape),
    "subnormal": lambda x: x * 1e-42,
}
ERRORS = {
    "noise": lambda r, noise: noise,
    "relative": lambda r, noise: r * noise,
    "gain": lambda r, noise: r * np.abs(noise).max(),
    "offset": lambda r, noise: np.abs(noise).max(),
    "one value": lambda r, noise: noise * (np.arange(r.size) == r.size // 3),
}


@settings(max_examples=400)
@given(
    st.sampled_from([1, 3, 40, 900, 9000]),
    st.tuples(TYPES, TYPES) | TYPES.map(lambda kind: (kind, kind)),
    st.sampled_from(list(VALUES)),
    st.sampled_from(list(ERRORS)),
    st.floats(-12, -2),
    st.sampled_from([None, None, "fp32", "fp16"]),
    st.integers(0, 99),
)
def test_a_short_cut_passes_nothing_that_the_whole_rule_fails(size, types, values, errors, level, precision, seed):
    random = np.random.default_rng(seed)
    exact = VALUES[values](random.standard_normal(size))
    moved = exact + ERRORS[errors](exact, 10**level * random.standard_normal(size))
    reference, candidate = exact.astype(types[0]), moved.astype(types[1])
    if api._plainly_close(reference, candidate, {"precision": precision}):
        assert ct.compare(reference, candidate, precision=precision, diagnose=False).ok


def test_a_kernel_s_noise_is_not_sampled(monkeypatch):
    monkeypatch.delattr("compare_tensors.noise.DefaultRule")
    a, b = np.random.default_rng(0).standard_normal((2, 40, 40))
    for kind in (np.float32, np.float64):
        a, b = a.astype(kind), b.astype(kind)
        ct.assert_close(a[:, ::-1] @ b[::-1], a @ b)
