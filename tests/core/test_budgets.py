"""Budgets decide in place of the default verdict."""

import numpy as np
import onnx
import pytest

import compare_tensors as ct

rng = np.random.default_rng(0)
LOGITS = rng.standard_normal((6, 50)).astype("f4") * 3
LOSSY = LOGITS * np.float32(0.95) + rng.standard_normal((6, 50)).astype("f4") / 10


def by_hand(r, c):
    r, c = r.astype("f8"), c.astype("f8")
    p, q = (np.exp(x) / np.exp(x).sum(-1, keepdims=True) for x in (r, c))
    return {
        "min_cosine": np.vdot(r, c) / np.linalg.norm(r) / np.linalg.norm(c),
        "max_relative_l2": np.linalg.norm(c - r) / np.linalg.norm(r),
        "max_kl": (p * np.log(p / q)).sum(-1).mean(),
    }


@pytest.mark.parametrize("measure", by_hand(LOGITS, LOSSY))
@pytest.mark.parametrize("is_masked", [False, True])
def test_each_budget_holds_just_above_its_measure(measure, is_masked):
    kept = np.arange(6) < (4 if is_masked else 6)
    value = by_hand(LOGITS[kept], LOSSY[kept])[measure]
    candidate = np.where(kept[:, None], LOSSY, np.float32(99))
    loose, tight = (value - 1e-5, value + 1e-5) if measure == "min_cosine" else (value * 1.001, value * 0.999)
    assert ct.compare(LOGITS, candidate, mask=kept, **{measure: loose}).ok
    report = ct.compare(LOGITS, candidate, mask=kept, **{measure: tight})
    assert str(report).startswith("DIFFER: over the budget")
    assert report.to_dict()["tensors"][0]["budgets"][0]["value"] == pytest.approx(value, rel=1e-4)


def test_every_limit_that_is_given_must_hold():
    assert not ct.compare(LOGITS, LOSSY, min_cosine=0.9, max_relative_l2=0.01).ok
    assert not ct.compare(LOGITS, LOSSY, min_cosine=0.9, atol=0.01).ok
    assert not ct.compare(LOGITS, LOSSY, min_cosine=1, atol=9).ok
    assert not ct.compare(LOGITS, LOGITS * np.float32(1 + 1e-6), max_relative_l2=1e-7).ok


def test_no_budget_excuses_what_it_cannot_measure():
    assert not ct.compare(LOGITS, np.where(LOGITS > 6, np.nan, LOGITS), min_cosine=-1).ok
    assert not ct.compare(LOGITS, LOGITS.T, max_relative_l2=99).ok
    assert not ct.compare(LOGITS, LOGITS * 0, min_cosine=0.1).ok
    assert not ct.compare(LOGITS * 1j, LOGITS * -1j, max_kl=1).ok
    assert not ct.compare(LOGITS[:, :1], -LOGITS[:, :1], max_kl=1).ok  # one class has one softmax


@pytest.mark.parametrize("options", [{"min_cosine": 2}, {"max_kl": -1}, {"drift": True, "atol": 1}])
def test_a_senseless_request_is_refused(options):
    with pytest.raises(ct.UsageError):
        ct.compare(LOGITS, LOSSY, **options)


def test_with_a_model_a_budget_is_for_the_outputs():
    def model(slope):
        body = f"g (float[6,50] x) => (float[6,50] y) {{ h = LeakyRelu <alpha = {slope}> (x)  y = Neg(h) }}"
        return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 17]>' + body)

    error = by_hand(np.maximum(LOGITS, 0.1 * LOGITS), np.maximum(LOGITS, 0.11 * LOGITS))["max_relative_l2"]
    loose, tight = (ct.compare(model(0.1), model(0.11), inputs=LOGITS, max_relative_l2=error * by) for by in (1.1, 0.9))
    assert (loose.verdict, loose.to_dict()["culprits"]) == ("match", [])
    assert (tight.verdict, len(tight.to_dict()["culprits"])) == ("differ", 1)
