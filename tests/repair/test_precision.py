"""Restoring precision. Every result is run by onnxruntime or onnx's evaluator, and not by the code that made it."""

import ast
import re
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import compare_tensors as ct
from tests.graph.networks import FLOAT, Builder, changed, convnet, fused, normal, renamed, transformer
from tests.repair.converters import brain_floats, converted, error, four_bits, half, output, quantised

NETWORKS = {"convnet": lambda: convnet(1), "transformer": lambda: transformer(1)}
PAIRS = [(name, kind) for name in NETWORKS for kind in ("dynamic", "QDQ", "QOperator")] + [("transformer", "4 bits")]


@cache
def pair(name, kind):
    model, inputs = NETWORKS[name]()
    return model, converted(model, inputs, kind), inputs


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def evaluated(model, inputs):
    """In true half precision."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)[0]


def recipe(result):
    return ast.literal_eval(re.search(r"(?:nodes_to_exclude|node_block_list)=(.*)", str(result))[1])


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_half_the_error_is_met_and_the_converter_cures_it_with_the_same_nodes(name, kind):
    model, lossy, inputs = pair(name, kind)
    right = output(model, inputs)
    budget = error(right, output(lossy, inputs)) / 2
    result = ct.repair(model, lossy, inputs=inputs, max_relative_l2=budget)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.ok and error(right, output(result.model, inputs)) <= budget
    assert 0 < len(result.nodes) < result.to_dict()["lossy"]["nodes"]
    assert error(right, output(converted(model, inputs, kind, recipe(result)), inputs)) <= 1.15 * budget


@pytest.mark.parametrize(("name", "kind"), [*PAIRS, ("convnet", "fp16"), ("transformer", "fp16")])
def test_restoring_everything_gives_the_reference_back_even_without_names(name, kind):
    model, lossy, inputs = pair(name, kind)
    result = ct.repair(model, renamed(lossy), inputs=inputs, max_relative_l2=2e-6)
    assert result.ok and error(output(model, inputs), output(result.model, inputs)) <= 2e-6
    assert all(
        each.data_type in (FLOAT, each.INT64) for each in result.model.graph.initializer if np.prod(each.dims) > 1
    )
    assert max(len(each["nodes"]) for each in result.to_dict()["restored"]) <= 2


def test_a_fused_candidate_is_restored_by_whole_fusions(tmp_path):
    model, inputs = transformer(1)
    lossy = half(fused(model, tmp_path))
    result = ct.repair(model, lossy, inputs=inputs, max_relative_l2=2e-6)
    assert result.ok and error(output(model, inputs), output(result.model, inputs)) <= 2e-6


def rms_norm():
    net = Builder(x=normal(4, 64))
    net.inputs["x"][0, 7] = 20000
    mean = net.ReduceMean("mean", net.Pow("square", "x", np.float32(2)), np.int64([-1]))
    spread = net.Sqrt("root", net.Add("eps", mean, np.float32(1e-5)))
    return net.model(net.MatMul("project", net.Div("norm", "x", spread), net.normal(64, 64))), net.inputs


def test_an_overflow_takes_its_whole_chain_and_no_cast_inside_it():
    model, inputs = rms_norm()
    lossy, right = half(model), output(model, inputs)
    assert error(right, evaluated(lossy, inputs)) > 0.1
    result = ct.repair(model, lossy, inputs=inputs)
    assert result.ok and set(result.nodes) == {"square", "mean", "eps", "root"}
    assert error(right, evaluated(result.model, inputs)) < 0.002
    assert operators(result.model)["Cast"] == 3  # of x and the root, for the Div; and of the output
    assert error(right, evaluated(half(model, recipe(result)), inputs)) < 0.002


def test_an_overflow_on_a_later_set_of_inputs_is_cured_too():
    model, inputs = rms_norm()
    result = ct.repair(model, half(model), inputs=[{"x": normal(4, 64)}, inputs])
    assert result.ok and error(output(model, inputs), evaluated(result.model, inputs)) < 0.002
    assert set(result.nodes) == {"square", "mean", "eps", "root"}


def test_no_point_of_the_curve_is_repeated():
    model, inputs = convnet(1)
    counts = [point["cost"]["nodes"] for point in ct.repair(model, half(model), inputs=inputs).to_dict()["curve"]]
    assert counts == sorted(set(counts))


def test_a_quantised_mask_is_cured_without_a_budget():
    model, lossy, inputs = pair("transformer", "QDQ")
    result = ct.repair(model, lossy, inputs=inputs)
    assert {"masked0", "softmax0"} <= set(result.nodes) and "widen0" not in result.nodes
    assert error(output(model, inputs), output(result.model, inputs)) < 0.1
    errors = [point["relative_l2"] for point in result.to_dict()["curve"]]
    assert errors[-1] < errors[0] / 2 and "Curve:" in str(result)


def test_bfloat16():
    net = Builder(x=normal(8, 32))
    model = net.model(net.linear("second", net.Tanh("act", net.linear("first", "x", 32, 32)), 32, 32))
    lossy, right = brain_floats(model), output(model, net.inputs)
    budget = error(right, evaluated(lossy, net.inputs)) * 0.7
    result = ct.repair(model, lossy, inputs=net.inputs, max_relative_l2=budget)
    assert result.ok and 0 < len(result.nodes) < 5 and error(right, evaluated(result.model, net.inputs)) <= budget


def two_products(first, second):
    net = Builder(x=normal(8, 64), z=normal(8, len(second), seed=2))
    return net.model(net.Add("sum", net.MatMul("first", "x", first), net.MatMul("second", "z", second))), net.inputs


def test_the_ranking_and_the_repair_go_by_the_output_and_not_by_a_nodes_own_error():
    spiky = np.random.default_rng(0).standard_t(2, (64, 64)).astype("f4") / 1000
    model, inputs = two_products(spiky, normal(64, 64))
    assert ct.repair(model, four_bits(model), inputs=inputs, max_relative_l2=0.01).nodes == ("second",)
    steps = {
        step["node"]: step for step in ct.compare(model, four_bits(model), inputs=inputs).to_dict()["graph"]["steps"]
    }
    assert steps["first"]["added"] > steps["second"]["added"] and steps["second"]["share"] > 0.99


def test_of_two_nodes_that_would_each_do_the_cheaper_is_restored():
    model, inputs = two_products(normal(64, 64), normal(1024, 64) * 0.28)
    lossy = four_bits(model)
    budget = 0.8 * error(output(model, inputs), output(lossy, inputs))
    assert ct.repair(model, lossy, inputs=inputs, max_relative_l2=budget).nodes == ("first",)


def test_a_set_that_is_held_out_is_reported_and_is_chosen_on_if_it_fails():
    model, inputs = two_products(normal(64, 64), normal(64, 64, seed=3))
    only_x, only_z = ({**inputs, name: 0 * inputs[name]} for name in "zx")
    alike = ct.repair(
        model, four_bits(model), inputs=[only_x, {**only_x, "x": normal(8, 64, seed=5)}], max_relative_l2=0.01
    )
    assert alike.nodes == ("first",) and alike.to_dict()["sets"] == [1, 1] and "Held out:" in str(alike)
    unlike = ct.repair(model, four_bits(model), inputs=[only_x, only_z], max_relative_l2=0.01)
    assert set(unlike.nodes) == {"first", "second"} and "without set 2" in str(unlike)


@pytest.mark.parametrize("budget", [{"min_cosine": 0.998}, {"max_kl": 2e-3}])
def test_the_other_budgets(budget):
    model, lossy, inputs = pair("transformer", "4 bits")
    assert not ct.compare(output(model, inputs), output(lossy, inputs), **budget).ok
    mended = ct.repair(model, lossy, inputs=inputs, **budget).model
    assert ct.compare(output(model, inputs), output(mended, inputs), **budget).ok and operators(mended)["MatMulNBits"]


def test_a_gemm_is_excluded_under_the_name_that_quantize_dynamic_gives_it():
    net = Builder(x=normal(8, 64))
    model = net.model(net.Gemm("dense", "x", net.normal(32, 64), net.normal(32), transB=1))
    result = ct.repair(model, quantised(model, net.inputs, "dynamic"), inputs=net.inputs, max_relative_l2=1e-5)
    assert "MatMulInteger" not in operators(quantised(model, net.inputs, "dynamic", recipe(result)))


def test_a_cast_that_the_converter_forgot_is_given_its_declared_type():
    net = Builder(x=normal(4, 8), count=np.int64([3]))
    model = net.model(net.Mul("scaled", "x", net.Cast("as_float", "count", to=FLOAT)))
    broken = changed(half(model), as_float={"to": FLOAT})
    with pytest.raises(Exception, match="Type Error"):
        output(broken, net.inputs)
    mended = ct.repair(model, broken, inputs=net.inputs, max_relative_l2=0.01).model
    assert error(output(model, net.inputs), output(mended, net.inputs)) < 0.01


def test_a_reference_of_an_earlier_opset():
    net = Builder(opset=11, x=normal(2, 4, 64))
    model = net.model(
        net.Softmax("flat", net.MatMul("dense", net.Unsqueeze("wide", "x", axes=[1]), net.normal(64, 8)), axis=1)
    )
    lossy = half(onnx.version_converter.convert_version(model, 18))
    mended = ct.repair(model, lossy, inputs=net.inputs, max_relative_l2=1e-6).model
    assert error(output(model, net.inputs), output(mended, net.inputs)) <= 1e-6


@pytest.mark.parametrize(
    "edits",
    [
        {"pool": {"count_include_pad": 1}, "up": {"coordinate_transformation_mode": "asymmetric"}},
        {"pool": {"pads": [0] * 4}},
        {"b0_mid": {"op": "Sigmoid"}},
        {"neck_w1": lambda weight: weight.transpose(1, 0, 2, 3)},
    ],
)
def test_faults_are_gone_on_other_inputs_too(edits):
    model, inputs = convnet(1)
    result = ct.repair(model, changed(model, **edits))
    assert result.ok and set(result.nodes) == {name.removesuffix("_w1") for name in edits}
    assert error(output(model, inputs), output(result.model, inputs)) < 1e-6


def test_a_fault_in_a_half_precision_model_is_corrected_in_half_precision():
    model, inputs = convnet(1)
    result = ct.repair(model, changed(half(model), leak={"alpha": 0.5}), inputs=inputs, max_relative_l2=0.005)
    assert result.ok and result.nodes == ("leak",) and operators(result.model) == operators(half(model))
    assert "0.1 in the reference" in str(result)


def test_a_bias_that_the_quantiser_adds_apart_stays_with_its_conv_before_a_residual_add():
    net = Builder(x=normal(1, 8, 9, 9))
    model = net.model(net.Add("skip", net.conv("conv", "x", 8, 8), "x"))
    result = ct.repair(model, quantised(model, net.inputs, "dynamic"), inputs=net.inputs, max_relative_l2=1e-5)
    assert result.nodes == ("conv",)


def test_a_fault_in_a_quantised_model_is_corrected_and_the_node_stays_quantised():
    model, lossy, inputs = pair("convnet", "QDQ")
    faulty = changed(lossy, leak={"alpha": 0.6})
    budget = 1.1 * error(output(model, inputs), output(lossy, inputs))
    result = ct.repair(model, faulty, inputs=inputs, max_relative_l2=budget)
    assert result.nodes == ("leak",) and operators(result.model) == operators(lossy)


def test_an_output_that_is_a_copy_of_an_inner_tensor_does_not_end_the_pairing():
    net = Builder(x=normal(4, 64))
    inner = net.Tanh("inner", "x")
    model = net.model(net.MatMul("dense", net.Sin("wave", inner), net.normal(64, 8)), net.Identity("copy", inner))
    assert ct.repair(model, renamed(four_bits(model)), inputs=net.inputs, max_relative_l2=1e-5).nodes == ("dense",)


def clipped(bound):
    net = Builder(x=normal(4, 8) / 9)
    return net.model(net.Tanh("act", net.Clip("clip", "x", np.float32(-bound), np.float32(bound)))), net.inputs


@pytest.mark.parametrize("budget", [{}, {"max_relative_l2": 1e-5}])
def test_a_fault_that_the_first_inputs_do_not_reach_is_cured(budget):
    (model, small), large = clipped(60), {"x": normal(4, 8) * 9}
    result = ct.repair(model, clipped(1)[0], inputs=[small, large] if budget else small, **budget)
    assert result.ok and result.nodes == ("clip",) and "lossy" not in str(result)
    assert error(output(model, large), output(result.model, large)) == 0
