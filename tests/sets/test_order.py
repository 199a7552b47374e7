"""In order of execution, error that grows slowly is drift and a jump is a fault."""

import numpy as np
from ml_dtypes import bfloat16

import compare_tensors as ct


def runs(errors, dtype=bfloat16, seed=1):
    """A layer for each relative error."""
    values = np.random.default_rng(0).standard_normal((len(errors), 24, 96), "f4")
    noise = np.random.default_rng(seed).standard_normal(values.shape, "f4") * np.float32(errors)[:, None, None]
    return [{f"layer{at}": each for at, each in enumerate(side)} for side in (values, (values + noise).astype(dtype))]


def verdicts(report):
    return [tensor["verdict"] for tensor in report.to_dict()["tensors"]]


GROWING = [0.003, 0.006, 0.012, 0.02, 0.04, 0.06]


def test_slow_growth_is_drift():
    reference, candidate = runs(GROWING)
    assert ct.compare(reference, candidate).ok
    assert ct.compare(reference["layer5"], candidate["layer5"]).verdict == "incomplete"


def test_a_jump_is_a_fault_even_under_drift():
    for drift in (False, True):
        report = ct.compare(*runs([0.003, 0.004, 0.005, 0.06, 0.07]), drift=drift)
        assert verdicts(report)[:4] == ["match", "match", "match", "differ"]
        assert "layer3" in str(report).splitlines()[1] and "jumps" in str(report).splitlines()[1]


def test_the_two_ends_of_a_network_show_no_trend():
    report = ct.compare(*runs([0.002, 0.06]))
    assert verdicts(report) == ["match", "incomplete"]
    assert str(report).startswith("INCOMPLETE: cannot tell drift from a fault in 1 of 2")


def test_a_set_with_no_order_has_no_drift(tmp_path):
    for folder, side in zip("ab", runs([each / 8 for each in GROWING], "f2"), strict=True):
        (tmp_path / folder).mkdir()
        for name, values in side.items():
            np.save(tmp_path / folder / f"{name}.npy", values)
    assert ct.compare(tmp_path / "a", tmp_path / "b").verdict == "incomplete"


def test_the_first_named_is_where_the_fault_enters_and_not_where_it_is_amplified():
    report = ct.compare(*runs([2e-7, 3e-7, 6e-5, 8e-5, 3e-4], "f4"))
    assert verdicts(report) == ["match", "match", "differ", "match", "differ"]
    assert ct.compare(*runs([2e-7, 3e-7, 6e-5, 8e-5], "f4")).ok


def test_each_member_has_its_own_baseline():
    reference, candidate = runs([0.05, 0.05])
    trusted = runs([0.04, 0.005], seed=2)[1]
    assert verdicts(ct.compare(reference, candidate, baseline=trusted)) == ["match", "differ"]
    report = ct.compare(reference, candidate, baseline={"layer0": trusted["layer0"]})
    assert verdicts(report) == ["match", "incomplete"] and "The baseline lacks it" in str(report)


def test_error_that_grows_faster_than_kernels_add_it_is_not_drift():
    assert ct.compare(*runs([0.008, 0.02, 0.05, 0.11])).verdict == "incomplete"
