"""The default tolerance passes correct runs and fails faults, at any scale."""

import json
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import compare_tensors as ct


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def passes(reference, candidate, **options):
    """The report's verdict, which `assert_close` must share."""
    ok = ct.compare(reference, candidate, diagnose=False, **options).ok
    with nullcontext() if ok else pytest.raises(AssertionError):
        ct.assert_close(candidate, reference, diagnose=False, **options)
    return ok


def nudged(values, index, amount):
    changed = values.copy()
    changed[index] += amount
    return changed


def both_ways(a, b):
    return a @ b, a[:, ::-1].copy() @ b[::-1].copy()


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1, 1e4, 1e9, 1e30])
def test_any_scale(scale):
    r, c = both_ways(noise(100, 2048) * np.float32(scale), noise(2048, 100, seed=1))
    assert passes(r, c)
    assert not passes(r, c * np.float32(1.01))
    assert not passes(r, nudged(c, (7, 7), scale))


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("f4").min, -np.inf])
@pytest.mark.parametrize(("length", "kept"), [(40, 4), (1000, 100), (2000, 1)])
def test_a_fault_among_masked_scores(mask, length, kept):
    scores = noise(2, length, length)
    scores[..., kept:] += np.float32(mask)
    assert passes(scores, np.nextafter(scores, np.float32(0), where=np.isfinite(scores), out=scores.copy()))
    assert not passes(scores, nudged(scores, (1, 3, 0), 0.1))


@pytest.mark.parametrize("size", [8, 96, 700])
@pytest.mark.parametrize("scale", [1e-6, 1, 3e5])
def test_noise_at_true_zeros(size, scale):
    q = np.linalg.qr(noise(size, size))[0]
    r, c = both_ways(q * np.float32(scale), q.T)
    assert passes(r, c)
    assert passes(np.eye(size, dtype="f4") * np.float32(scale), c)
    assert not passes(r, nudged(c, (1, 2), 0.01 * scale))


def test_the_spectrum_of_an_even_signal():
    half = noise(513)
    signal = np.concatenate([half, half[-2:0:-1]])
    r, c = np.fft.fft(signal), np.fft.fft(signal.astype("f8")).astype("c8")
    assert passes(r.view("f4"), c.view("f4"))


@pytest.mark.parametrize("outlier", [1e9, 3e38, 12345678.0])
def test_one_huge_value_excuses_nothing(outlier):
    r = nudged(noise(1000), 0, outlier)
    assert not passes(r, nudged(r, 500, 0.1))


@pytest.mark.parametrize("outlier", [1e9, 3e38])
def test_a_sentinel_is_not_the_scale_of_the_data(outlier):
    assert not passes(nudged(noise(1000), 0, outlier), nudged(noise(1000, seed=1), 0, outlier))


def test_nothing_but_noise_asks_for_atol():
    report = ct.compare(noise(99) * 1e-8, noise(99, seed=1) * 1e-8)
    assert not report.ok
    assert "give --atol" in str(report)


@pytest.mark.parametrize("count", [1, 50, 400_000])
def test_token_ids_are_exact_as_floats(count):
    ids = np.random.default_rng(0).integers(20_000, 200_000, count)
    for stored in ("f4", "f8", "i8"):
        assert passes(ids.astype(stored), ids.astype("f4"))
        assert not passes(ids.astype(stored), nudged(ids, -1, 1).astype("f4"))


def test_a_fraction_in_the_candidate_does_not_loosen_ids():
    assert passes(np.float32([30000, 7]), np.float32([30000, 7.00001]))
    assert not passes(np.float32([30000, 7]), np.float32([30001, 7.00001]))


def test_floats_too_large_for_a_fraction_are_not_ids():
    assert passes(np.float32([1e9, 3e9]), np.float32([1e9 + 64, 3e9]))


def test_a_sparse_tensor_is_judged_by_its_few_values():
    r = np.zeros(3_000_000, "f4")
    r[[5, 1_234_567]] = 0.37, 0.51
    assert passes(r, nudged(r, 99, 1e-7))
    assert not passes(r, nudged(r, 99, 0.01))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_the_coarser_dtype_sets_it(dtype):
    r = noise(5000)
    assert passes(r, r.astype(dtype))
    assert passes(r.astype(dtype), r)
    assert not passes(r, (r * 1.3).astype(dtype))


def test_probabilities_stored_as_fp16():
    p = np.exp(noise(8, 1000) * 4)
    p /= p.sum(1, keepdims=True)
    assert passes(p, p.astype("f2"))


def test_fp16_underflow_of_everything_differs():
    assert not passes(noise(99) * 1e-9, np.zeros(99, "f2"))


def test_precision_stands_in_for_the_dtype():
    r = noise(5000)
    c = r.astype(ml_dtypes.bfloat16).astype("f4")
    assert not passes(r, c)
    assert passes(r, c, precision="bf16")


def test_float64_is_held_tighter_unless_it_was_float32(tmp_path):
    r = np.random.default_rng(0).standard_normal(100)
    assert passes(r, r * (1 + 1e-13))
    assert not passes(r, r * (1 + 1e-6))
    assert passes(r, r.astype("f4").astype("f8"))
    (tmp_path / "c.json").write_text(json.dumps((r * (1 + 1e-6)).tolist()))
    assert passes(r, tmp_path / "c.json")


def test_six_decimals_are_judged_at_six_decimals(tmp_path):
    r = noise(200) * np.float32(1e-4)
    np.savetxt(tmp_path / "c.txt", r, fmt="%.6f")
    assert passes(r, tmp_path / "c.txt")
    assert not passes(nudged(r, 3, 3e-6), tmp_path / "c.txt")


def test_a_stated_tolerance_is_the_whole_rule():
    r, c = np.float32([100]), np.float32([100.0625])
    assert not passes(r, c, atol=0.06)
    assert passes(r, c, atol=0.0625)
    assert passes(np.int8([100]), np.int8([101]), rtol=0.01)
    assert not passes(np.int8([0]), np.int8([1]), rtol=0.5)


@pytest.mark.parametrize(("dtype", "outlier"), [(ml_dtypes.bfloat16, 2500), (np.float16, 8000), (np.float32, 1e5)])
def test_a_massive_activation_does_not_excuse_a_lost_tensor(dtype, outlier):
    r = noise(16, 256)
    for c in (np.zeros_like(r), -r):
        r[0, 5] = c[0, 5] = outlier
        assert not passes(r.astype(dtype), c.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_lost_scores_beside_pixel_coordinates(dtype):
    r = np.concatenate([np.random.default_rng(0).uniform(20, 640, (4, 900)), np.exp(noise(80, 900) - 14)]).astype("f4")
    r[9, 9] = 0.4
    c = r.copy()
    c[4:] = 0
    assert not passes(r, c.astype(dtype))


def test_a_large_minority_does_not_excuse_the_rest():
    r = noise(10, 500)
    r[:3] *= 1e7
    assert not passes(r, nudged(r, (5, 5), 0.1))


@pytest.mark.parametrize("mask", [-100, -1000, -1e4 / 8])
def test_a_fault_among_scores_under_a_shallow_mask(mask):
    scores = noise(4, 50, 50)
    scores[..., 5:] += mask
    assert not passes(scores, nudged(scores, (1, 3, 0), 0.1))


def test_ids_beside_values_too_large_for_a_fraction():
    assert not passes(np.float16([101, 1500, 1999]), np.float16([101, 1501, 1999]))
    assert not passes(np.float32([30000, -1e9, 2000]), np.float32([30001, -1e9, 2000]))


@pytest.mark.parametrize("scale", [1e4, 1e6, 1e9])
def test_a_round_diagonal_is_no_sentinel(scale):
    for seed in range(10):
        q = np.linalg.qr(noise(8, 8, seed=seed))[0]
        assert passes(*(side * np.float32(scale) for side in both_ways(q, q.T)))


def test_true_zeros_of_an_fp16_run():
    q = np.linalg.qr(noise(96, 96))[0]
    half = q.astype("f2")
    assert passes(q @ q.T, half @ half.T)


def test_the_spectrum_of_a_sine():
    x = np.sin(2 * np.pi * 5 * np.arange(1024) / 1024).astype("f4")
    basis = np.exp(-2j * np.pi * np.outer(np.arange(1024), np.arange(1024)) / 1024).astype("c8")
    assert passes(np.fft.fft(x), basis @ x)


def test_a_saturating_activation_of_wide_values():
    r, c = (x / (1 + np.exp(-x.clip(-80))) for x in both_ways(noise(256, 512), noise(512, 1024, seed=1)))
    assert passes(r, c)
    assert not passes(r, nudged(c, np.unravel_index(r.argmin(), r.shape), 0.01))


def test_a_fault_among_a_few_masked_fp16_scores():
    scores = np.full((8, 10), -1e4, "f2")
    scores[:, 0] = 0.7, -0.65, 0.9, 1.3, -0.6, -1.1, 2.0, 0.75
    assert not passes(scores, nudged(scores, (0, 0), 0.1))


def detections(count, seed=0):
    """Rows of four pixel coordinates, a score and a class id."""
    rng = np.random.default_rng(seed)
    columns = [*rng.uniform(20, 640, (4, count)), rng.uniform(0.01, 1, count) ** 3, rng.integers(1, 80, count)]
    columns[4][0] = 0.9
    return np.stack(columns, 1).astype("f4")


LAYOUTS = {"rows": lambda x: x, "columns": lambda x: x.T.copy()[None], "batch": lambda x: x.reshape(2, -1, 6)}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("count", [6, 300, 200_000])
@pytest.mark.parametrize(("dtype", "fault"), [("f4", 0.005), ("f2", 0.15), (ml_dtypes.bfloat16, 0.3)])
def test_scores_and_ids_beside_pixel_coordinates(layout, count, dtype, fault):
    r = detections(count)
    c = r * (1 + noise(count, 6) * np.float32([1e-6] * 5 + [0]))
    assert passes(layout(r), layout(c).astype(dtype))
    for column, amount in ((4, fault), (5, 1)):
        report = ct.compare(layout(r), layout(nudged(c, (count - 1, column), amount)).astype(dtype), diagnose=False)
        (tensor,) = report.to_dict()["tensors"]
        assert tensor["verdict"] == "differ"
        assert column == 5 or tensor["mismatched"] == 1


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("dtype", "fault"), [("f4", 0.005), ("f2", 0.15)])
def test_the_score_and_id_of_a_few_detections(count, dtype, fault):
    r = np.float32(
        [[312.5, 208.25, 455.1, 390.7, 0.91, 17], [31.5, 28.2, 55.1, 90.7, 0.8, 0], [0, 9, 81, 77.7, 0.3, 3]]
    )
    r = r[:count].squeeze()
    assert passes(r, r.astype(dtype))
    assert not passes(r, nudged(r, (..., 4), -fault).astype(dtype))
    assert not passes(r, nudged(r, (..., 5), 1).astype(dtype))


def test_a_logit_that_is_small_by_chance_is_no_score():
    r = np.float32([12.5, -9.1, 0.2, 30.3, -17.7, 8.4])
    assert passes(r, nudged(r, 2, 0.1).astype(ml_dtypes.bfloat16))
    assert passes(r, nudged(r, 2, 0.015).astype("f2"))


def test_the_report_names_the_small_slice_that_is_wrong():
    r = detections(50)
    assert "index 4 of axis 1 stands out" in str(ct.compare(r, nudged(r, (..., 4), 0.02))).splitlines()[0]


def test_a_column_of_token_ids_beside_their_scores():
    r = np.stack([np.arange(30_000, 30_020), -np.abs(noise(20))], 1).astype("f4")
    assert passes(r, nudged(r, (7, 1), 1e-6))
    assert not passes(r, nudged(r, (7, 0), 1))


def test_a_field_under_a_mask_does_not_count():
    r, mask = detections(50), np.arange(50) != 3
    assert passes(r, nudged(r, (3, 4), 0.02), mask=mask)
    assert not passes(r, nudged(r, (4, 4), 0.02), mask=mask)


def test_a_small_field_keeps_the_allowance_for_rounded_text(tmp_path):
    r = detections(50) * np.float32([1, 1, 1, 1, 0.01, 1])
    np.savetxt(tmp_path / "c.txt", r, fmt="%.3f")
    assert passes(r, tmp_path / "c.txt")
    assert not passes(nudged(r, (3, 4), 0.002), tmp_path / "c.txt")


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_coordinate_that_is_truly_zero_is_no_field(dtype):
    turn = np.linalg.qr(noise(6, 6))[0]
    flat = noise(500, 6, seed=1) * np.float32([100] * 5 + [0])
    there = flat @ turn
    assert passes(there @ turn.T, there.astype(dtype) @ np.linalg.inv(turn).astype(dtype))
