"""Rounding is small for its precision and has no structure; a fault has structure, and the report names it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import compare_tensors as ct
from compare_tensors.core import blocks

STEP = {np.float16: 2.0**-11, bfloat16: 2.0**-8}
HALVES = pytest.mark.parametrize("dtype", STEP)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def through(values, dtype):
    return values.astype(dtype).astype("f4")


def dense(dtype, rows=32, seed=0):
    """A matrix product in float32, and as a kernel gives it before its last rounding."""
    x, w = noise(rows, 256, seed=seed), noise(256, 384, seed=seed + 1) / 16
    return x @ w, through(x, dtype) @ through(w, dtype)


def tensor_of(reference, candidate, **options):
    (tensor,) = ct.compare(reference, candidate, diagnose=False, **options).to_dict()["tensors"]
    return tensor


def form_of(reference, candidate, **options):
    tensor = tensor_of(reference, candidate, **options)
    assert tensor["verdict"] == "differ" and tensor["mismatched"] > 0
    return tensor["noise"]["structure"]["form"]


def put(values, index, value):
    changed = values.copy()
    changed[index] = value
    return changed


FAULTS = {
    "gain": lambda y, step: y * (1 + 4 * step),
    "offset": lambda y, step: y + 4 * step,
    "gain-by-slice": lambda y, step: y * (1 + 10 * step * noise(len(y), 1, seed=5)),
    "offset-by-slice": lambda y, step: y + 6 * step * noise(y.shape[1], seed=5),
    "function-of-value": lambda y, step: y + 12 * step * np.sin(3 * y),
    "outer-product": lambda y, step: y + 12 * step * np.outer(noise(len(y), seed=5), noise(y.shape[1], seed=6)),
    "slice": lambda y, step: put(y, np.s_[:, 77], y[:, 77] + 40 * step * noise(len(y), seed=5)),
    "size": lambda y, step: y + 40 * step * noise(*y.shape, seed=5),
}


@HALVES
@pytest.mark.parametrize("form", FAULTS)
def test_each_structure_is_named(form, dtype):
    exact, kernel = dense(dtype)
    assert form_of(exact, FAULTS[form](kernel, STEP[dtype]).astype(dtype), drift=True) == form


@HALVES
def test_a_correct_kernel_matches_within_its_reported_tolerance(dtype):
    exact, kernel = dense(dtype)
    tensor = tensor_of(exact, kernel.astype(dtype))
    assert (tensor["verdict"], tensor["mismatched"]) == ("match", 0)
    assert np.allclose(through(kernel, dtype), exact, tensor["rtol"], tensor["atol"])
    by_hand = np.linalg.norm(through(kernel, dtype) - exact) / np.linalg.norm(exact) / STEP[dtype]
    assert tensor["noise"]["steps"] == pytest.approx(by_hand, rel=1e-3)


@pytest.mark.parametrize(("dtype", "length"), [("f4", 768), ("f4", 8192), ("f8", 1 << 20)])
def test_a_variance_over_n_minus_one(dtype, length):
    x = np.random.default_rng(0).standard_normal((2, length)).astype(dtype)
    right, wrong = (x / x.std(-1, keepdims=True, ddof=ddof) for ddof in (0, 1))
    assert form_of(right, wrong) == "gain"


@HALVES
def test_between_a_kernel_and_any_drift_it_cannot_tell(dtype):
    exact, kernel = dense(dtype)
    deep, other = ((exact + 8 * STEP[dtype] * noise(*exact.shape, seed=seed)).astype(dtype) for seed in (7, 8))
    report = ct.compare(exact, deep)
    assert report.verdict == "incomplete"
    assert all(way in str(report) for way in ("--baseline", "--drift", "model"))
    with pytest.raises(AssertionError, match="INCOMPLETE"):
        ct.assert_close(deep, exact)
    ct.assert_close(deep, exact, drift=True)
    assert ct.compare(exact, deep, baseline=other).ok
    assert form_of(exact, deep, baseline=kernel.astype(dtype)) == "size"
    assert form_of(exact, (deep * (1 + 10 * STEP[dtype])).astype(dtype), baseline=other) == "gain"


def test_a_baseline_excuses_the_structure_that_it_shares():
    exact, kernel = dense(bfloat16)
    biased = (kernel * 1.015).astype(bfloat16)
    assert ct.compare(exact, biased, baseline=(exact * 1.014).astype(bfloat16)).ok
    assert not ct.compare(exact, biased, baseline=(exact * 0.986).astype(bfloat16)).ok


def test_a_baseline_says_what_precision_float32_files_were_computed_in():
    exact, kernel = dense(bfloat16)
    assert ct.compare(exact, kernel, baseline=through(kernel, bfloat16)).ok
    assert not ct.compare(exact, kernel * 1.02, baseline=through(kernel, bfloat16)).ok


@pytest.mark.parametrize(
    ("baseline", "words"),
    [(noise(32, 384, seed=9), "itself off by"), (noise(3), "its shape is"), (np.full((32, 384), np.nan), "NaN")],
)
def test_a_baseline_of_another_run_is_refused(baseline, words):
    exact, kernel = dense(bfloat16)
    with pytest.raises(ct.UsageError, match=words):
        ct.compare(exact, kernel.astype(bfloat16), baseline=baseline)


def test_the_command_takes_a_raw_baseline_and_never_writes_over_it(run, tmp_path):
    exact = noise(64, 64)
    np.save(tmp_path / "a.npy", exact)
    np.save(tmp_path / "b.npy", (exact + noise(64, 64, seed=1) / 200).astype("f2"))
    (exact + noise(64, 64, seed=2) / 200).astype("f2").tofile(tmp_path / "trusted.raw")
    assert run("compare-tensors", "a.npy", "b.npy", code=2).stdout.startswith("INCOMPLETE")
    run("compare-tensors", "a.npy", "b.npy", "--drift", code=0)
    run("compare-tensors", "a.npy", "b.npy", "--baseline", "trusted.raw", code=0)
    run("compare-tensors", "a.npy", "b.npy", "--baseline", "trusted.raw", "--html", "trusted.raw", code=2)
    assert (tmp_path / "trusted.raw").stat().st_size == 2 * exact.size


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "fp16"), (bfloat16, "bf16")])
def test_half_precision_arithmetic_in_float32_differs_and_says_so(dtype, name):
    exact, kernel = dense(dtype)
    tensor = tensor_of(exact, kernel)
    (hint,) = tensor["findings"]
    assert (tensor["verdict"], hint["cause"], hint["params"]["format"]) == ("differ", "precision", name)
    assert ct.compare(exact, kernel, precision=name).ok
    assert not tensor_of(exact, exact * np.float32(1 + STEP[dtype] / 2))["findings"]


def test_values_far_from_zero_are_judged_by_their_spread():
    logits = (noise(8, 500) * 2 - 100).astype(bfloat16)
    assert form_of(logits, np.random.default_rng(0).permuted(logits, axis=1), drift=True) == "rivals-spread"
    pressure = 101_325 + noise(2, 64, 64)
    assert form_of(*pressure) == "rivals-spread"
    sums = [noise(500, 64, seed=seed) ** 2 for seed in (0, 1)]
    assert ct.compare(*((each / each.sum(1, keepdims=True)).sum(1) for each in sums)).ok  # ones, and their noise


@pytest.mark.parametrize("count", [40, 3000, 200_000])
@pytest.mark.parametrize("layout", ["records", "planes"])
@HALVES
def test_scores_in_a_flat_tensor(dtype, layout, count):
    rng = np.random.default_rng(0)
    fields = np.stack([*rng.uniform(50, 640, (4, count)), rng.random(count)]).astype("f4")
    wrong = put(fields, 4, rng.random(count))
    right, wrong = ((each.T if layout == "records" else each).ravel() for each in (fields, wrong))
    assert ct.compare(right, right.astype(dtype)).ok
    assert form_of(right, wrong.astype(dtype)).startswith("small")


@given(
    shape=st.lists(st.sampled_from([1, 3, 17, 40]), min_size=1, max_size=4).filter(lambda s: 99 < np.prod(s) < 1e5),
    dtype=st.sampled_from(list(STEP)),
    fault=st.sampled_from([0, 1]),
    budget=st.sampled_from([50, 999]),
    is_fortran=st.booleans(),
)
@settings(max_examples=60)
def test_the_verdict_does_not_depend_on_boxes_threads_or_storage(shape, dtype, fault, budget, is_fortran):
    reference = noise(*shape)
    candidate = reference + noise(*shape, seed=1) * STEP[dtype]
    candidate.flat[77] += fault
    candidate = candidate.astype(dtype)
    whole = tensor_of(reference, candidate)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BUDGET", budget * max(1, reference.size // 5000))
        patch.setattr(blocks, "THREADS", 3)
        parts = tensor_of(np.asfortranarray(reference) if is_fortran else reference, candidate)
    assert whole["verdict"] == parts["verdict"] == ("differ" if fault else "match")
    assert whole["noise"]["level"] == pytest.approx(parts["noise"]["level"], rel=1e-4)
    assert whole["noise"]["excess"] == pytest.approx(parts["noise"]["excess"], rel=1e-4)


@given(scale=st.sampled_from([-30, -9, 0, 2, 12, 30]), seed=st.integers(0, 99), count=st.sampled_from([1, 2, 9, 500]))
@settings(max_examples=60)
def test_a_cast_matches_and_a_fifth_more_differs_at_any_scale(scale, seed, count):
    values = noise(count, seed=seed) * np.float32(10.0**scale)
    assert ct.compare(values, values.astype(bfloat16)).ok
    assert tensor_of(values, (values * 1.2).astype(bfloat16), drift=True)["verdict"] == "differ"


def test_one_value_stands_out_where_the_rest_were_only_rounded():
    boxes = np.random.default_rng(0).uniform(20, 640, (100, 4)).astype("f4")
    boxes[7, 0] = 40
    assert "worst 16 at [7, 0]" in str(ct.compare(boxes, put(boxes, (7, 0), 56).astype(bfloat16)))
    assert form_of(boxes, put(boxes, (7, 0), 56).astype(bfloat16)) == "value"


@HALVES
def test_the_small_values_among_many_magnitudes(dtype):
    values = 10 ** np.random.default_rng(0).uniform(-2.5, 4, (64, 64)).astype("f4") * np.sign(noise(64, 64))
    small = np.abs(values) < 0.3
    assert ct.compare(values, values.astype(dtype)).ok
    assert tensor_of(values, np.where(small, 2 * values, values).astype(dtype))["verdict"] == "differ"
    assert not ct.compare(values, np.where(small, 0, values).astype(dtype)).ok


@HALVES
@pytest.mark.parametrize("seed", range(5))
def test_few_live_values_and_repeated_rows_are_no_structure(dtype, seed):
    exact, kernel = dense(dtype, seed=2 * seed)
    assert ct.compare(np.maximum(exact - 2.5, 0), np.maximum(kernel - 2.5, 0).astype(dtype), drift=True).ok
    assert ct.compare(np.tile(exact[0], (200, 1)), np.tile(kernel[0], (200, 1)).astype(dtype)).ok


def test_a_baseline_excuses_no_fault_in_another_place():
    exact, kernel = dense(bfloat16, rows=256)
    candidate, baseline = (put(kernel, row, kernel[row] * 1.06).astype(bfloat16) for row in (7, 200))
    assert form_of(exact, candidate, baseline=baseline) == "slice"
    assert ct.compare(exact, candidate, baseline=candidate).ok


def test_the_headline_spans_all_the_slices_that_stand_out():
    audio = noise(32_000)
    assert "within [24000:32000]" in str(ct.compare(audio, put(audio, np.s_[24_000:], 0))).splitlines()[0]


def test_tf32_may_truncate_its_operands():
    x, w = noise(32, 256), noise(256, 384, seed=1)
    truncated = [(each.view("u4") & 0xFFFFE000).view("f4") for each in (x, w)]
    assert ct.compare(x @ w, truncated[0] @ truncated[1], precision="tf32").ok
    assert form_of(x @ w, x @ w * np.float32(0.997), precision="tf32") == "gain"


@HALVES
def test_roundings_the_other_way_match_and_a_step_more_everywhere_does_not(dtype):
    values = noise(64, 64)
    assert ct.compare(values.astype(dtype), (values * (1 + STEP[dtype] / 4)).astype(dtype)).ok
    assert not ct.compare(values.astype(dtype), (values * (1 + 1.5 * STEP[dtype])).astype(dtype)).ok


@pytest.mark.parametrize("scale", [0.01, 0.2, 1, 5])
def test_an_unrelated_tensor_is_given_no_finer_structure(scale):
    assert form_of(noise(64, 64), noise(64, 64, seed=1) * np.float32(scale)) in ("rivals-spread", "size")
