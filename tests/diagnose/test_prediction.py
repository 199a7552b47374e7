import math

import numpy as np
import pytest

from compare_tensors.causes.tensors.prediction import predict
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.report.findings.prediction import prediction_text
from tests.diagnose.planted import noise, softmax


def predicted(reference, candidate, axis=-1, mask=None):
    sides = (None if side is None else ArrayTensor(np.asarray(side)) for side in (reference, candidate, mask))
    return predict(Pair(*sides), axis)


def test_agreement_and_margins():
    reference = [[9, 5, 4, 3, 2, 1, 0], [0, 1, 2, 3, 4, 5.5, 6], [6, 5, 4, 3, 2, 1, 0]]
    candidate = [[8, 5, 4, 3, 2, 1, 0], [0, 1, 2, 3, 4, 6.25, 6], [0, 5, 4, 3, 2, 1, 7]]
    result = predicted(reference, candidate)
    assert (result.axis, result.rows, result.changed) == (1, 3, 2)
    assert (result.top1, result.top5, result.top5_overlap) == pytest.approx((1 / 3, 2 / 3, 14 / 15))
    assert [tuple(vars(row).values()) for row in result.disagreements] == [((2,), 0, 6, 6, 7), ((1,), 6, 5, 0.5, 0.25)]
    assert "1 of 3 rows" in prediction_text(result)
    assert "from class 0 (margin 6) to class 6 (margin 7)" in prediction_text(result)


def test_kl_of_probabilities_and_of_their_logits():
    p, q = np.array([0.5, 0.5, 0]), np.array([0.25, 0.5, 0.25])
    with np.errstate(divide="ignore"):
        for pair in ((p, q), (np.log(p) + 3, np.log(q) - 1), (p, np.log(q))):
            assert predicted(*pair).kl_mean == pytest.approx(0.5 * math.log(2))
    assert predicted(p, np.log(q)).scores == ("probabilities", "logits")


def test_a_large_map_against_plain_numpy():
    reference = noise(2, 21, 120, 130).astype("f8")
    candidate = reference + noise(2, 21, 120, 130, seed=1)
    result = predicted(reference, candidate, 1)
    p, q = softmax(reference, 1), softmax(candidate, 1)
    kl = (p * np.log(p / q)).sum(1)
    assert result.top1 == pytest.approx((reference.argmax(1) == candidate.argmax(1)).mean())
    assert result.top5 == pytest.approx((candidate.argsort(1)[:, -5:] == reference.argmax(1)[:, None]).any(1).mean())
    assert (result.kl_mean, result.kl_max) == pytest.approx((kl.mean(), kl.max()))
    n, y, x = result.disagreements[0].index
    assert candidate[n, :, y, x].argmax() == result.disagreements[0].candidate_class


def test_a_nan_row_agrees_with_nothing():
    result = predicted([[3.0, 1], [3, 1]], [[3.0, 1], [np.nan, 1]])
    assert (result.top1, result.top5, result.kl_max) == (0.5, 0.5, math.inf)


def test_masked_rows_are_left_out():
    result = predicted([[3.0, 1], [3, 1]], [[3.0, 1], [1, 3]], mask=[[True, True], [False, False]])
    assert (result.rows, result.top1, result.kl_max) == (1, 1, 0)


def test_an_axis_that_is_not_there():
    with pytest.raises(UsageError, match=r"--class-axis 2 .* \[1, 3\]"):
        predicted([[1, 2, 3]], [[1, 2, 3]], 2)


def test_a_masked_class_may_hold_anything():
    result = predicted([[3.0, 1, 0]], [[3.0, 1, np.nan]], mask=[[True, True, False]])
    assert (result.top1, result.kl_max) == (1, 0)
