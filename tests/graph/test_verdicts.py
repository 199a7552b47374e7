"""Pairs on which a report could claim too much: a match, outputs that pass, or a cause."""

import ml_dtypes
import numpy as np
import pytest

import compare_tensors as ct
from tests.graph.networks import Builder, blamed, changed, compared, convnet, dumped, halved, normal, quantized, renamed


@pytest.mark.parametrize(
    ("precision", "dtype", "factor"),
    [("fp16", np.float16, 1.02), ("tf32", np.float16, 1.02), ("bf16", ml_dtypes.bfloat16, 16 / 15)],
)
def test_a_node_in_half_precision_is_held_to_its_own_noise(precision, dtype, factor):
    net = Builder(x=normal(1, 3, 16, 16).astype(dtype).astype("f4"))
    model = net.model(net.Neg("end", net.AveragePool("pool", "x", kernel_shape=[4, 4], strides=[4, 4])))

    def report(factor):
        pooled = (net.inputs["x"].reshape(1, 3, 4, 4, 4, 4).mean((3, 5)) * factor).astype(dtype).astype("f4")
        return compared(model, net.inputs | {"pool_out": pooled, "end_out": -pooled}, precision=precision)

    assert report(1)["verdict"] == "match"
    assert (report(factor)["verdict"], list(blamed(report(factor)))) == ("differ", ["pool"])


def test_casts_do_not_excuse_a_fault_in_float16():
    net = Builder(x=normal(8, 32))
    model = net.model(net.Cast("wide", net.Sin("sine", net.Cast("narrow", "x", to=10)), to=1))
    sine = np.sin(net.inputs["x"].astype("f2"))
    assert compared(model, net.inputs | {"wide_out": sine.astype("f4")})["verdict"] == "match"
    assert compared(model, net.inputs | {"wide_out": (sine * np.float16(1.03)).astype("f4")})["culprits"] != []


def test_a_long_sum_kept_in_float16_is_no_fault():
    net = Builder(x=normal(64, 4096).astype("f2"))
    model = net.model(net.ReduceSum("sum", "x", np.int64([1]), keepdims=0))
    assert compared(model, net.inputs | {"sum_out": np.cumsum(net.inputs["x"], 1, "f2")[:, -1]})["culprits"] == []


def test_a_whole_float16_network_as_one_span_is_no_fault():
    model, inputs = convnet(blocks=4)
    output = dumped(halved(model, keep_ends=False), {"image": inputs["image"].astype("f2")})["classes_out"]
    assert compared(model, inputs | {"classes_out": output})["verdict"] == "match"


def ranking():
    """The top seven of nine, of which about half are zeros; the other side takes the last of equals first."""
    net = Builder(x=normal(3, 9))
    values, places = net.TopK("top", net.Relu("act", "x"), np.int64([7]), outputs=2)
    end = net.Sin("end", net.GatherElements("pick", "x", places, axis=1))
    theirs = np.argsort(np.maximum(net.inputs["x"], 0), kind="stable")[:, ::-1][:, :7]
    return net, values, places, end, theirs


def test_an_output_that_a_tie_changes_differs_with_no_culprit():
    net, _, places, _, theirs = ranking()
    report = ct.compare(net.model(places), net.inputs | {places: theirs})
    assert (report.verdict, report.to_dict()["culprits"]) == ("differ", [])
    assert "a tie is broken the other way at top (TopK)" in str(report).splitlines()[0]
    assert "identical" not in str(report)


def test_a_tie_that_no_output_shows_is_a_match():
    net, values, places, _, theirs = ranking()
    picked = np.take_along_axis(np.maximum(net.inputs["x"], 0), theirs, 1)
    assert ct.compare(net.model(values), net.inputs | {places: theirs, values: picked}).verdict == "match"


@pytest.mark.parametrize("is_dumped", [True, False])
def test_a_tie_before_a_gather_is_no_culprit_and_hides_none(is_dumped):
    net, _, places, end, theirs = ranking()
    model, picked = net.model(end), np.take_along_axis(net.inputs["x"], theirs, 1)
    dump = net.inputs | ({places: theirs} if is_dumped else {})
    report = ct.compare(model, dump | {end: np.sin(picked)})
    assert (report.verdict, report.to_dict()["culprits"]) == ("differ", [])
    assert "a tie is broken the other way at top (TopK)" in str(report).splitlines()[0]
    (culprit,) = compared(model, dump | {end: np.cos(picked)})["culprits"]
    assert "end" in culprit["nodes"]


def test_the_outputs_of_a_model_that_cannot_run_do_not_pass():
    """Its pool rounds up to 3, where the Add after it needs 2."""
    net = Builder(x=normal(1, 1, 5, 5))
    pooled = net.MaxPool("pool", "x", kernel_shape=[2, 2], strides=[2, 2])
    model = net.model(net.Tanh("end", net.Add("add", pooled, normal(2, 2))))
    report = ct.compare(dumped(model, net.inputs), changed(model, pool={"ceil_mode": 1}))
    assert list(blamed(report.to_dict())) == ["pool"]
    assert str(report).splitlines()[0].endswith("does not run on these inputs")
    assert "end_out" not in [result["name"] for result in report.to_dict()["tensors"]]
    assert [(each["name"], "stops at add" in each["reason"]) for each in report.to_dict()["unchecked"]] == [
        ("end_out", True)
    ]


def summaries(report):
    return [each["summary"] for culprit in report["culprits"] for each in culprit["findings"] if each["verified"]]


def test_a_node_that_has_moved_is_not_said_to_be_skipped():
    net = Builder(x=normal(3, 9))
    model = net.model(net.Exp("second", net.Relu("first", net.Tanh("start", "x"))))
    swapped = changed(model, first={"op": "Exp"}, second={"op": "Relu"})
    assert summaries(compared(model, renamed(swapped), inputs=net.inputs)) == [
        "the candidate runs Exp where the reference runs Relu",
        "the candidate runs Relu where the reference runs Exp",
    ]
    sparse = dumped(swapped, net.inputs, ["second"])
    assert summaries(compared(model, sparse)) == ["the candidate computes what skipping this Relu gives"]


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"clip_w2": 6}, "clip_w2 is at least about 3, if it has one"),
        ({"clip_w1": -6}, "clip_w1 is at most about -2, if it has one"),
        ({"clip_w2": 2.5}, "clip_w2 is 2.5 in the candidate, 1 in the reference"),
    ],
)
def test_a_bound_is_stated_only_if_a_value_reaches_it(edits, said):
    net = Builder(x=np.linspace(-2, 3, 41, dtype="f4"))
    model = net.model(net.Clip("clip", "x", np.float32(-0.5), np.float32(1)))
    (summary,) = summaries(compared(model, dumped(changed(model, **edits), net.inputs)))
    assert summary.endswith(said)


def test_a_relu_that_a_quantiser_absorbed_is_no_fault(tmp_path):
    model, inputs = convnet()
    dump = dumped(model, inputs)
    assert compared(dump, quantized(model, inputs, tmp_path, "QDQ"))["verdict"] == "match"
    faulty = quantized(changed(model, b0a_conv={"pads": [0, 0, 2, 2]}), inputs, tmp_path, "QDQ")
    assert list(blamed(compared(dump, faulty))) == ["b0a_conv"]
