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


def test_a_fault_that_a_later_tensor_explains_no_longer_hides_a_second():
    net = Builder(x=normal(2, 8, 16))
    gain, variance = 1 + net.normal(8, scale=0.1), 1 + net.normal(8, scale=0.1)
    shared = net.BatchNormalization("bn", "x", gain, net.normal(8), net.normal(8), variance)
    model = net.model(net.LayerNormalization("norm", shared, np.ones(16, "f4")), net.Sin("later", shared))
    dump = dumped(changed(model, bn={"epsilon": 0.1}, norm={"epsilon": 0.01}), net.inputs, ["norm", "later"])
    assert blamed(compared(model, dump)) == {"bn": [("epsilon", 0.1)], "norm": [("epsilon", 0.01)]}


def test_a_small_fault_is_not_taken_for_the_noise_that_a_large_one_leaves():
    net = Builder(x=normal(2, 8, 64))
    scaled = net.LayerNormalization("norm", "x", np.ones(64, "f4"))
    model = net.model(net.AveragePool("pool", scaled, kernel_shape=[3], pads=[1, 1]))
    dump = dumped(changed(model, norm={"epsilon": 1e-6}, pool={"count_include_pad": 1}), net.inputs, ["pool"])
    assert blamed(compared(model, dump)) == {"norm": [("epsilon", 1e-6)], "pool": [("count_include_pad", 1)]}


def test_a_fault_is_not_moved_on_when_a_sibling_has_the_values_that_it_should_have(tmp_path):
    net = Builder(x=normal(4, 6, 5))
    first, second = net.Softmax("first", "x", axis=1), net.Softmax("second", "x", axis=1)
    model = net.model(net.linear("a", net.Cos("cos", first), 5, 5), net.linear("b", net.Sin("sin", second), 5, 5))
    other = renamed(fused(changed(model, first={"axis": 2}), tmp_path))
    assert blamed(compared(model, other, inputs=net.inputs)) == {"first": [("axis", 2)]}


def test_a_wrong_transpose_that_the_optimiser_moved_is_blamed_alone(tmp_path):
    net = Builder(x=normal(2, 8, 8, 8))
    turned = net.Transpose("turn", net.conv("conv", "x", 8, 8), perm=SWAP)
    leak, back = net.LeakyRelu("leak", turned), net.Transpose("back", turned, perm=SWAP)
    model = net.model(net.conv("a", leak, 8, 8), net.conv("b", back, 8, 8))
    other = renamed(fused(changed(model, turn={"perm": [0, 2, 1, 3]}), tmp_path))
    assert blamed(compared(model, other, inputs=net.inputs)) == {"turn": [("perm", [0, 2, 1, 3])]}


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_number_is_fitted_from_the_few_values_of_a_large_tensor_that_it_moves(dtype):
    x = np.tanh(normal(1000, 1001)).astype(dtype)
    x[[5, 500, 900], [7, 300, 2]] = 9
    net = Builder(x=x)
    model = net.model(net.Min("limit", "x", np.array(6, dtype)))
    (culprit,) = compared(model, {"x": x, "limit_out": np.minimum(x, 4.5)})["culprits"]
    assert [each["params"]["candidate"] for each in culprit["findings"] if each["verified"]] == [4.5]


def test_a_tanh_gelu_of_small_values_is_found():
    net = Builder(x=normal(16, 64) / 20)
    model = net.model(net.Gelu("act", "x"))
    other = changed(model, act={"approximate": "tanh"})
    assert not compared(model, dumped(model, net.inputs))["culprits"]
    for side in (other, dumped(other, net.inputs)):
        assert blamed(compared(model, side, inputs=net.inputs)) == {"act": [("approximate", "tanh")]}


def test_a_transpose_that_the_optimiser_moved_is_not_blamed_for_its_neighbour(tmp_path):
    net = Builder(x=normal(2, 8, 8, 8))
    act = net.Gelu("act", net.Transpose("turn", net.LeakyRelu("leak", "x"), perm=SWAP))
    model = net.model(net.Softmax("a", act, axis=1), net.Transpose("back", net.Softmax("b", act, axis=1), perm=SWAP))
    other = renamed(fused(changed(model, act={"approximate": "tanh"}), tmp_path))
    assert blamed(compared(model, other, inputs=net.inputs)) == {"act": [("approximate", "tanh")]}


@pytest.mark.parametrize(("dtype", "precision", "error"), [(ml_dtypes.bfloat16, "bf16", 0.025), ("f2", "fp16", 0.006)])
def test_a_few_roundings_of_unexplained_error_in_half_precision_are_a_fault(dtype, precision, error):
    net = Builder(x=normal(16, 64))
    model = net.model(net.Sin("act", net.linear("dense", "x", 64, 64)))
    assert not compared(model, rounded_run(model, net.inputs, dtype), precision=precision)["culprits"]
    worn = changed(model, dense_w1=lambda weight: weight * (1 + error * normal(64, 64, seed=7)))
    assert blamed(compared(model, rounded_run(worn, net.inputs, dtype), precision=precision)) == {"dense": []}


@pytest.mark.parametrize(("dtype", "precision"), [(ml_dtypes.bfloat16, "bf16"), (np.float16, "fp16")])
def test_what_an_activation_loses_by_subtracting_one_in_half_precision_is_no_fault(dtype, precision):
    x = (normal(64, 64) / 30).astype(dtype)
    net = Builder(x=x.astype("f4"))
    model = net.model(net.Elu("act", "x"))
    dump = net.inputs | {"act_out": np.where(x > 0, x, np.exp(x) - dtype(1)).astype("f4")}
    assert not compared(model, dump, precision=precision)["culprits"]


def test_a_stated_change_shows_through_the_rounding_of_float16():
    net = Builder(x=normal(64, 64))
    model = net.model(net.Gelu("act", net.LayerNormalization("norm", net.Sin("sin", "x"), np.ones(64, "f4"))))
    assert not compared(model, halved(model), inputs=net.inputs)["culprits"]
    other = halved(changed(model, norm={"epsilon": 1e-4}, act={"approximate": "tanh"}))
    found = blamed(compared(model, other, inputs=net.inputs))
    assert found == {"norm": [("epsilon", 1e-4)], "act": [("approximate", "tanh")]}
