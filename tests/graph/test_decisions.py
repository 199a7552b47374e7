"""In half precision, rounding tips TopK and ArgMax. That is no fault, and no proof of one."""

import ml_dtypes
import numpy as np
import pytest

import compare_tensors as ct
from tests.graph.networks import Builder, blamed, changed, compared, normal
from tests.graph.random_networks import rounded_run

HALVES = [np.float16, ml_dtypes.bfloat16]


def detector(seed, spread=0.02):
    """The boxes and ids of the ten best scores, which lie close together."""
    net = Builder(seed=seed, x=normal(1, 3, 16, 16, seed=seed))
    x = net.conv("stem", "x", 3, 8)
    x = net.MaxPool("pool", net.Mul("silu", x, net.Sigmoid("gate", x)), kernel_shape=[3, 3], pads=[1] * 4)
    x = net.Reshape("flat", net.conv("head", x, 8, 1), np.int64([-1]))
    _, best = net.TopK("best", net.Sigmoid("score", net.Mul("damp", x, np.float32(spread))), np.int64([10]), outputs=2)
    boxes = net.Gather("boxes", net.normal(256, 4, scale=100), best)
    return net.model(boxes, net.Gather("ids", net.random.integers(0, 80, 256), best)), net.inputs


def stored(model, inputs, dtype, *names):
    run = rounded_run(model, inputs, dtype)
    return {name: run[name].astype(dtype) if run[name].dtype == "f4" else run[name] for name in names or run}


@pytest.mark.parametrize("dtype", HALVES)
def test_a_correct_detector_is_not_blamed_from_its_outputs(dtype):
    reports = []
    for seed in range(8):
        model, inputs = detector(seed)
        reports.append(ct.compare(model, stored(model, inputs, dtype, "x", "boxes_out", "ids_out")))
    assert [report.to_dict()["culprits"] for report in reports] == [[]] * 8
    assert not all(reports) and not any("small errors add up" in str(report) for report in reports)


def test_a_full_dump_names_the_ranking_that_drift_has_changed():
    model, inputs = detector(0)
    report = ct.compare(model, stored(model, inputs, ml_dtypes.bfloat16))
    assert "no node is at fault: a tie is broken the other way at best (TopK)" in str(report)


@pytest.mark.parametrize("spread", [0.2, 0.02])
def test_a_wrong_ranking_is_put_down_to_no_other_node(spread):
    model, inputs = detector(0, spread)
    dump = stored(changed(model, best={"largest": 0}), inputs, np.float16, "x", "boxes_out", "ids_out")
    report = compared(model, dump)
    assert report["verdict"] == "differ" and all("best" in nodes for nodes in blamed(report))
    assert blamed(report) or spread < 0.1  # scores that close may rank in any order


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("kept", [(), ("stem_out",)])
def test_labels_take_their_precision_from_the_tensors_before_them(dtype, kept):
    net = Builder(x=normal(1, 3, 96, 96))
    model = net.model(net.ArgMax("labels", net.conv("head", net.conv("stem", "x", 3, 8), 8, 21), axis=1))
    report = compared(model, stored(model, net.inputs, dtype, "x", "labels_out", *kept))
    assert (report["verdict"], report["culprits"]) == ("differ", [])


def test_zeros_do_not_prove_another_operator():
    net = Builder(x=np.full((4, 8), -200, "f4"))
    model = net.model(net.Softmax("soft", "x"))
    (culprit,) = compared(model, net.inputs | {"soft_out": np.zeros((4, 8), "f4")})["culprits"]
    assert "operator" not in [finding["cause"] for finding in culprit["findings"]]


def test_a_score_rounded_across_its_threshold_is_no_fault_but_lost_detections_are():
    net = Builder(x=np.float32([0.3, 0.9, 1.7, 2.4, -1.1, -2.3, 1.3, 0.4056]))
    scores = net.Sigmoid("score", "x")
    model = net.model(net.Compress("kept", scores, net.Greater("above", scores, np.float32(0.6))))
    dump = stored(model, net.inputs, np.float16, "x", "kept_out")
    assert dump["kept_out"].size == 4  # the last score, 0.60003, rounds to the threshold
    assert "cannot tell a fault from rounding" in str(ct.compare(model, dump))
    assert compared(model, dump | {"kept_out": dump["kept_out"][:2]})["culprits"]
