"""Findings are data, which outlive the search and are worded afterwards."""

import pickle

import numpy as np
import pytest

from compare_tensors.causes.tensors import diagnose
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.report.findings import worded
from compare_tensors.results.tensor_findings import Flipped, Passes, TensorFinding
from tests.diagnose.planted import FAULTS, noise

x = noise(2, 6, 20, 24)


def records(candidate):
    pair = Pair(ArrayTensor(x), ArrayTensor(np.ascontiguousarray(candidate)))
    return diagnose(pair, judge(pair, Options()), Options()).findings


@pytest.mark.parametrize("fault", FAULTS)
def test_a_finding_is_a_value(fault):
    findings = records(FAULTS[fault][1](x))
    assert {isinstance(finding, TensorFinding) for finding in findings} == {True}
    copies = pickle.loads(pickle.dumps(findings))
    assert [worded(copy).summary for copy in copies] == [worded(finding).summary for finding in findings]


def test_the_last_finding_holds_the_proof_of_all():
    candidate = 2 * x[..., ::-1]
    flip, scale = records(candidate)
    assert flip == Flipped(axes=(3,), length=24, undone_on="candidate")
    assert (scale.scale, scale.offset) == ((2,), (0,))
    assert scale.proof == Passes(steps=2, before=pytest.approx(np.abs(candidate - x).max()), after=0, is_undone=True)
