"""Where the two sides share few tensors, or only rounded ones: no innocent node is blamed, and no fault hides."""

import ml_dtypes
import numpy as np
import pytest

from tests.graph.networks import Builder, blamed, changed, compared, dumped, fused, halved, normal, renamed
from tests.graph.random_networks import FORMS, Case, rounded_run

SWAP = [0, 1, 3, 2]


@pytest.mark.parametrize("seed", range(len(FORMS) * 2))
def test_random_networks(seed, tmp_path):
    case, form = Case(seed), FORMS[seed % len(FORMS)]
    assert case.mistakes(case.report(form, tmp_path), form) == []


def test_a_node_that_another_tensor_shows_to_be_right_is_not_blamed_for_its_double():
    net = Builder(x=normal(1, 2, 6, 6))
    left, right = (net.AveragePool(name, "x", kernel_shape=[3, 3], pads=[1] * 4) for name in ("left", "right"))
    model = net.model(net.Add("sum", left, right), net.Sin("witness", left))
    dump = dumped(changed(model, right={"count_include_pad": 1}), net.inputs, ["sum", "witness"])
    assert blamed(compared(model, dump)) == {"right": [("count_include_pad", 1)]}


@pytest.mark.parametrize("kept", [["norm"], ["norm", "later"]])
def test_two_wrong_numbers_in_one_span(kept):
    net = Builder(x=normal(2, 8, 16))
    shared = net.LeakyRelu("leak", "x", alpha=0.1)
    model = net.model(net.LayerNormalization("norm", shared, np.ones(16, "f4")), net.Sin("later", shared))
    dump = dumped(changed(model, leak={"alpha": 0.3}, norm={"epsilon": 0.1}), net.inputs, kept)
    assert blamed(compared(model, dump)) == {"leak": [("alpha", 0.3)], "norm": [("epsilon", 0.1)]}


def test_a_fault_is_not_moved_on_when_a_sibling_has_the_values_that_it_should_have():
    net = Builder(x=normal(4, 6, 5))
    first, second = net.Softmax("first", "x", axis=1), net.Softmax("second", "x", axis=1)
    model = net.model(net.Cos("cos", net.Exp("exp", first)), net.Mul("gate", second, net.Sigmoid("sigmoid", second)))
    other = renamed(changed(model, first={"axis": 2}, sigmoid={"op": "Tanh"}))
    assert blamed(compared(model, other, inputs=net.inputs)) == {"first": [("axis", 2)], "sigmoid": ["operator"]}


def test_a_transpose_that_the_optimiser_moved_is_not_blamed_for_its_neighbour(tmp_path):
    net = Builder(x=normal(2, 8, 8, 8))
    act = net.Gelu("act", net.Transpose("turn", net.LeakyRelu("leak", "x"), perm=SWAP))
    model = net.model(net.Softmax("a", act, axis=1), net.Transpose("back", net.Softmax("b", act, axis=1), perm=SWAP))
    other = renamed(fused(changed(model, act={"approximate": "tanh"}), tmp_path))
    assert blamed(compared(model, other, inputs=net.inputs)) == {"act": [("approximate", "tanh")]}


def test_a_wrong_transpose_that_the_optimiser_moved_is_blamed_alone(tmp_path):
    net = Builder(x=normal(2, 8, 8, 8))
    turned = net.Transpose("turn", net.conv("conv", "x", 8, 8), perm=SWAP)
    back = net.Transpose("back", net.LeakyRelu("leak", turned), perm=SWAP)
    model = net.model(net.Mul("gate", net.Tanh("tanh", turned), "conv_out"), net.conv("head", back, 8, 8))
    other = renamed(fused(changed(model, turn={"perm": [0, 2, 1, 3]}), tmp_path))
    assert blamed(compared(model, other, inputs=net.inputs)) == {"turn": [("perm", [0, 2, 1, 3])]}


@pytest.mark.parametrize(("dtype", "precision", "error"), [(ml_dtypes.bfloat16, "bf16", 0.025), ("f2", "fp16", 0.006)])
def test_a_few_roundings_of_unexplained_error_in_half_precision_are_a_fault(dtype, precision, error):
    net = Builder(x=normal(16, 64))
    model = net.model(net.Sin("act", net.linear("dense", "x", 64, 64)))
    assert not compared(model, rounded_run(model, net.inputs, dtype), precision=precision)["culprits"]
    worn = changed(model, dense_w1=lambda weight: weight * (1 + error * normal(64, 64, seed=7)))
    assert blamed(compared(model, rounded_run(worn, net.inputs, dtype), precision=precision)) == {"dense": []}


def test_a_stated_change_shows_through_the_rounding_of_float16():
    net = Builder(x=normal(64, 64))
    model = net.model(net.Gelu("act", net.LayerNormalization("norm", net.Sin("sin", "x"), np.ones(64, "f4"))))
    assert not compared(model, halved(model), inputs=net.inputs)["culprits"]
    other = halved(changed(model, norm={"epsilon": 1e-4}, act={"approximate": "tanh"}))
    found = blamed(compared(model, other, inputs=net.inputs))
    assert found == {"norm": [("epsilon", 1e-4)], "act": [("approximate", "tanh")]}
