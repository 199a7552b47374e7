"""The chunked statistics against exact rational arithmetic, and against cases worked by hand."""

import math
from fractions import Fraction
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import compare_tensors as ct
from compare_tensors.core import blocks
from compare_tensors.core.stats import passes
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.core.tolerance import Tolerance

FLOATS = ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
INTEGERS = ["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", ">i8", "u8"]


def measured(reference, candidate, **options):
    return ct.compare(reference, candidate, diagnose=False, **options).to_dict()["tensors"][0]


def drawn(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.asarray(rng.integers(info.min, info.max, shape, dtype.newbyteorder("="), True)).astype(dtype)
    widest = {8: 300, 4: 37}.get(dtype.itemsize, 3)
    values = np.asarray(rng.standard_normal(shape) * 10.0 ** rng.choice([-widest, 0, 0, widest]))
    odd = rng.random(shape) < rng.choice([0, 0.2])
    return np.where(odd, rng.choice([np.nan, np.inf, -np.inf, 0], shape), values).astype(dtype)


def numbers(array):
    return (array if array.dtype.kind in "biu" else array.astype("f8")).ravel().tolist()


def root(value):
    """The square root of a fraction that may be far outside float64."""
    halves = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** halves), halves)


@settings(max_examples=400)
@given(
    seed=st.integers(0, 2**32),
    shape=array_shapes(min_dims=0, max_dims=4, max_side=5),
    dtypes=st.tuples(st.sampled_from(FLOATS + INTEGERS), st.none() | st.sampled_from(FLOATS + INTEGERS)),
    budget=st.sampled_from([1, 3, 16, 1000]),
    threads=st.integers(1, 3),
    fortran=st.tuples(st.booleans(), st.booleans()),
    tolerance=st.sampled_from([(0, 0), (0.5, 0), (0, 0.25), (0.125, 0.5)]),
)
def test_statistics_equal_exact_arithmetic(seed, shape, dtypes, budget, threads, fortran, tolerance):
    rng = np.random.default_rng(seed)
    r, c = drawn(rng, shape, dtypes[0]), drawn(rng, shape, dtypes[1] or dtypes[0])
    if dtypes[1] is None:
        c = np.where(rng.random(shape) < 0.5, r, c)
    r, c = (np.array(side, order="F" if flag else "C") for side, flag in zip((r, c), fortran, strict=True))
    atol, rtol = tolerance
    with mock.patch.multiple(blocks, BUDGET=budget, THREADS=threads):
        got = measured(r, c, atol=atol, rtol=rtol)

    finite, wrong = [], []
    for index, a, b in zip(np.ndindex(shape), numbers(r), numbers(c), strict=True):
        if math.isfinite(a) and math.isfinite(b):
            finite.append((index, Fraction(a), Fraction(b)))
            wrong += [index] * (float(abs(Fraction(a) - Fraction(b))) > atol + rtol * abs(a))
        elif not (a == b or (math.isnan(a) and math.isnan(b))):
            wrong.append(index)
    assert (got["count"], got["mismatched"]) == (r.size, len(wrong))
    with mock.patch.multiple(blocks, BUDGET=budget, THREADS=threads):
        assert passes(Pair(ArrayTensor(r), ArrayTensor(c)), Tolerance(atol, rtol)) == (not wrong)
    assert got["bounds"] == ([[min(axis), max(axis)] for axis in zip(*wrong, strict=True)] if wrong else None)
    assert all(tuple(element["index"]) in wrong for element in got["worst"])
    assert got["reference_nonfinite"]["nan"] == sum(map(math.isnan, numbers(r)))
    assert got["candidate_nonfinite"]["neginf"] == numbers(c).count(-math.inf)
    if not finite:
        assert got["max_abs"] is got["rmse"] is got["cosine"] is None
        return
    errors = [abs(a - b) for _, a, b in finite]
    assert got["max_abs"] == pytest.approx(float(max(errors)), rel=2**-52 * (r.dtype.kind != c.dtype.kind), abs=0)
    assert tuple(got["max_abs_index"]) == finite[[*map(float, errors)].index(float(max(errors)))][0]
    assert got["mean_abs"] == pytest.approx(float(sum(errors) / len(errors)), rel=1e-5, abs=0)
    assert got["rmse"] == pytest.approx(root(sum(e * e for e in errors) / len(errors)), rel=1e-5, abs=0)
    norms, dot = sum(a * a for _, a, _ in finite) * sum(b * b for *_, b in finite), sum(a * b for _, a, b in finite)
    cosine = root(dot * dot / norms) * (1 if dot > 0 else -1) if norms else None
    assert got["cosine"] == pytest.approx(cosine, abs=1e-5)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    atol=st.sampled_from([0, 1e-45, 1e-38, 1e-20, 1e-3, 10]),
    rtol=st.sampled_from([0, 1e-6, 1e-3, 0.3, 2]),
    decades=st.sampled_from([0, 5, 45]),
)
def test_values_at_the_limit_of_every_size(seed, atol, rtol, decades):
    rng = np.random.default_rng(seed)
    r = (rng.standard_normal(300) * 10 ** -rng.uniform(0, decades, 300)).astype("f4")
    limit = atol + rtol * np.abs(r.astype("f8"))
    c = (r + limit * rng.choice([-1, 1], 300) * (1 + rng.uniform(-5e-7, 5e-7, 300))).astype("f4")
    got = measured(r, c, atol=atol, rtol=rtol)
    assert got["mismatched"] == np.count_nonzero(np.abs(c.astype("f8") - r) > limit)
    assert not got["mismatched"] or ct.compare(r, c, atol=got["passing_atol"], rtol=rtol).ok


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_blocks_of_every_float_are_widened_exactly(dtype):
    rng = np.random.default_rng(0)
    r, c = (rng.standard_normal(300_001).astype(dtype) for _ in range(2))
    error = np.abs(r.astype("f8") - c.astype("f8"))
    got = measured(r, c, atol=1)
    assert (got["max_abs"], got["mismatched"]) == (error.max(), np.count_nonzero(error > 1))
    assert got["rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-6)


def test_a_long_sum_does_not_drift():
    got = measured(np.zeros(5_000_000, "f4"), np.full(5_000_000, 0.1, "f4"))
    assert (got["mean_abs"], got["rmse"]) == pytest.approx((0.1, 0.1), rel=1e-6)


def test_the_limit_is_judged_in_float64():
    tenth = np.float32([0.1])  # 0.100000001490116...
    assert not ct.compare(np.float32([0]), tenth, atol=0.1).ok
    assert ct.compare(np.float32([0]), tenth, atol=float(tenth[0])).ok


def test_integers_beyond_float64_are_exact():
    assert measured(np.uint64([2**64 - 1]), np.uint64([2**64 - 2]))["max_abs"] == 1
    assert measured(np.int64([2**53 + 1]), np.float64([2**53]))["max_abs"] == 1
    assert measured(np.int64([-1]), np.uint64([2**64 - 1]))["max_abs"] == 2.0**64


def test_complex_errors_are_moduli():
    got = measured(np.complex64([3 + 4j, 1, np.nan]), np.complex64([0, 1, np.nan]))
    assert (got["max_abs"], got["mismatched"], got["mean_abs"]) == (5, 1, 2.5)
    assert got["worst"][0]["reference"] == {"real": 3, "imag": 4}


def test_percentiles_ulps_and_snr():
    r = np.ones(100, "f4")
    got = measured(r, r + np.arange(1, 101, dtype="f4") * np.float32(2**-23), exact=True)
    assert got["percentiles"]["ulp"] == {"50": 50, "90": 90, "99": 99, "99.9": 100}
    assert got["percentiles"]["abs"]["90"] == 90 * 2**-23
    assert [element["index"] for element in got["worst"]] == [[99], [98], [97], [96], [95]]
    tenth = measured(r, r * 1.125)
    assert (tenth["relative_l2"], tenth["snr_db"]) == pytest.approx((0.125, 18.0618), rel=1e-5)


@given(st.integers(0, 1000), st.sampled_from([0, 1e-3, 0.05]))
def test_the_tolerance_that_would_pass_does(seed, rtol):
    r, c = np.random.default_rng(seed).standard_normal((2, 500), "f4")
    atol = measured(r, c, rtol=rtol)["passing_atol"]
    assert ct.compare(r, c, atol=atol, rtol=rtol).ok
    assert measured(r, c, atol=atol * 0.999, rtol=rtol)["verdict"] == "differ"


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_files_in_either_order_give_one_report(tmp_path, orders):
    r, c = np.random.default_rng(1).standard_normal((2, 5, 700, 190), "f4")
    for name, values, order in zip("rc", (r, c), orders, strict=True):
        np.save(tmp_path / name, np.array(values, order=order))
    got, want = measured(tmp_path / "r.npy", tmp_path / "c.npy"), measured(r, c)
    assert all(got[key] == want[key] for key in ("atol", "mismatched", "max_abs_index", "worst", "percentiles"))
    assert got["max_abs"] == np.abs(r.astype("f8") - c).max()


@given(array_shapes(max_dims=5, max_side=7), st.integers(1, 200), st.randoms())
def test_boxes_cover_each_value_once(shape, budget, random):
    visits = np.zeros(shape, int)
    orders = [random.sample(range(len(shape)), len(shape)) for _ in range(2)]
    for box in blocks.boxes(shape, *orders, budget=budget):
        assert visits[box].size <= budget
        visits[box] += 1
    assert (visits == 1).all()
