"""Hints and descriptions that once said more than the data did."""

import numpy as np

import compare_tensors as ct


def test_a_small_fault_beside_a_mask_is_no_reordering():
    scores = np.where(
        np.tri(64, dtype=bool), np.random.default_rng(0).standard_normal((64, 64), "f4"), np.float32(-1e9)
    )
    wrong = scores.copy()
    wrong[9, 3] += 0.1
    assert ct.compare(scores, wrong).to_dict()["tensors"][0]["findings"] == []


def test_three_values_have_no_pattern():
    assert ct.compare([1, 2, 3], [1, 2, 4]).to_dict()["tensors"][0]["pattern"] is None


def test_a_sparse_pattern_describes_the_mismatches_and_not_the_drift():
    x = np.random.default_rng(0).uniform(100, 600, 4000).astype("f4")
    y = x * (1 + np.random.default_rng(1).uniform(-5e-4, 5e-4, 4000).astype("f4"))
    y[::97] -= 3
    assert "biased (the candidate is 3 lower" in ct.compare(x, y).to_dict()["tensors"][0]["pattern"]
