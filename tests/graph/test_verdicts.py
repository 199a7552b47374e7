"""Pairs on which a report could claim too much: a match, outputs that pass, or a cause."""

import ml_dtypes
import numpy as np
import pytest

from tests.graph.networks import Builder, blamed, compared, convnet, dumped, halved, normal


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
