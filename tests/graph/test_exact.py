"""Which side is wrong, by the specification. Each other side here is worked out by hand or with numpy."""

import math

import numpy as np
import pytest

import compare_tensors as ct
from tests.graph.networks import Builder, blamed, compared, dumped, normal, parsed


def sides(report):
    return [culprit["wrong_side"] for culprit in report["culprits"]]


def test_the_side_that_departs_from_the_model_is_wrong_in_either_role():
    net = Builder(x=normal(4, 32))
    model, x = net.model(net.Elu("act", "x", alpha=2.0)), net.inputs["x"]
    dump = {"x": x, "act_out": np.where(x > 0, x, np.expm1(x))}
    assert sides(compared(model, dump)) == ["candidate"]
    assert sides(compared(dump, model)) == ["reference"]


def test_onnxruntime_is_named_where_it_breaks_the_specification():
    """At a scale of 1.25, two samples stay two. Their sources are -0.1 and 0.7; onnxruntime copies them."""
    net = Builder(opset=19, x=np.float32([[[[0, 10]], [[20, 40]]]]))
    model = net.model(net.Resize("up", "x", "", np.float32([1, 1, 1, 1.25]), mode="linear"))
    report = ct.compare(model, np.float32([[[[0, 7]], [[20, 34]]]]), inputs=net.inputs)
    (culprit,) = report.to_dict()["culprits"]
    assert culprit["wrong_side"] == "reference"
    assert [(each["cause"], each["fix"]) for each in culprit["findings"]] == [("specification", "")]
    assert "the reference that is wrong" in str(report).splitlines()[0]


def test_a_slip_that_the_evaluator_shares_does_not_blame_onnxruntime():
    """Before opset 13 a Softmax flattens. onnx's evaluator forgets that, as this candidate does."""
    net = Builder(opset=11, x=normal(2, 5, 4))
    model, powers = net.model(net.Softmax("soft", "x", axis=1)), np.exp(net.inputs["x"])
    assert sides(compared(model, powers / powers.sum(1, keepdims=True), inputs=net.inputs)) == ["candidate"]


def test_the_last_window_of_a_ceil_mode_pool_is_disputed():
    net = Builder(x=np.float32([[[1, 2, 3, 4, 5, 6, 7]]]))
    model = net.model(net.AveragePool("pool", "x", kernel_shape=[2], strides=[2], ceil_mode=1))
    assert sides(compared(model, np.float32([[[1.5, 3.5, 5.5, 3.5]]]), inputs=net.inputs)) == ["disputed"]
    assert sides(compared(model, np.float32([[[1.5, 3.5, 5.5]]]), inputs=net.inputs)) == ["candidate"]
    assert sides(compared(model, np.float32([[[2, 4, 6, 7]]]), inputs=net.inputs)) == ["candidate"]


def test_a_large_pool_is_decided_from_one_channel():
    net = Builder(x=normal(1, 16, 64, 64))
    model = net.model(net.MaxPool("pool", "x", kernel_shape=[2, 2], strides=[2, 2]))
    means = net.inputs["x"].reshape(1, 16, 32, 2, 32, 2).mean((3, 5))
    assert sides(compared(model, means, inputs=net.inputs)) == ["candidate"]


@pytest.mark.parametrize(("gain", "verdict"), [(1, "match"), (1 + 1e-7, "differ")])
def test_a_float64_model_is_judged_at_float64_even_where_onnxruntime_has_no_kernel(gain, verdict):
    net = Builder(x=np.random.default_rng(0).standard_normal((6, 40)))
    model = net.model(net.Erf("erf", "x"))
    assert compared(model, np.vectorize(math.erf)(net.inputs["x"]) * gain, inputs=net.inputs)["verdict"] == verdict


def test_a_result_that_cancels_to_nothing_is_held_to_its_operands():
    net = Builder(x=normal(50, 64))
    shifted = net.Add("add", "x", np.float32(0.1))
    model, x = net.model(net.Sub("rest", net.Sub("back", shifted, np.float32(0.1)), "x")), net.inputs["x"]
    assert compared(model, np.zeros_like(x), inputs=x)["verdict"] == "match"
    assert compared(model, np.full_like(x, 1e-5), inputs=x)["verdict"] == "differ"


def test_a_small_column_is_held_to_its_own_bound():
    weight = normal(64, 32) * np.float32([1e-7] + [1] * 31)
    net = Builder(x=normal(200, 64, seed=2))
    model, product = net.model(net.MatMul("product", "x", weight)), net.inputs["x"] @ weight
    assert compared(model, product, inputs=net.inputs)["verdict"] == "match"
    assert list(blamed(compared(model, product * np.float32([2] + [1] * 31), inputs=net.inputs))) == ["product"]


def test_text_sequences_and_optionals_are_given_and_judged():
    upper = parsed('g (string[2] x) => (string[2] y) {y = StringNormalizer <case_change_action = "UPPER"> (x)}')
    words = np.array(["ab", "cd"])
    assert compared(upper, np.array(["AB", "CD"]), inputs=words)["verdict"] == "match"
    assert compared(upper, {"x": words, "y": np.array(["AB", "cd"])})["verdict"] == "differ"
    joined = parsed("g (seq(int64[N]) x) => (int64[3] y) {y = ConcatFromSequence <axis = 0> (x)}")
    assert compared(joined, np.arange(3), inputs={"x": [[0], [1, 2]]})["verdict"] == "match"
    assert compared(joined, joined, inputs={"x": [[0], [1, 2]]})["verdict"] == "match"
    with pytest.raises(ct.UsageError, match="x needs a sequence"):
        compared(joined, joined, inputs={"x": 3})
    optional = parsed("g (float[2] x) => (float[2] y) {o = Optional(x) y = OptionalGetElement(o)}")
    assert compared(optional, np.float32([1, 2]), inputs=np.float32([1, 2]))["verdict"] == "match"


def test_a_quantiser_must_round_exact_halves_to_even():
    net = Builder(x=np.arange(-20, 20, dtype="f4") / 4)
    model, x = net.model(net.QuantizeLinear("codes", "x", np.float32(0.5), np.int8(0))), net.inputs["x"]
    away = (np.sign(x) * np.floor(np.abs(x) * 2 + 0.5)).astype("i1")
    assert compared(model, np.rint(x * 2).astype("i1"), inputs=x)["verdict"] == "match"
    assert sides(compared(model, away, inputs=x)) == ["candidate"]


def test_a_sorted_top_k_takes_the_first_of_equal_values():
    net = Builder(x=np.float32([[1, 7, 7, 3]]))
    model = net.model(net.TopK("top", "x", np.int64([2]), outputs=2)[1])
    assert sides(compared(model, np.int64([[2, 1]]), inputs=net.inputs)) == ["candidate"]


def test_which_update_a_scatter_keeps_is_disputed():
    net = Builder(x=np.zeros(4, "f4"), updates=np.float32([5, 6, 7]))
    model = net.model(net.ScatterElements("put", "x", np.int64([1, 1, 3]), "updates"))
    assert sides(compared(model, np.float32([0, 5, 0, 7]), inputs=net.inputs)) == ["disputed"]
    assert sides(compared(model, np.float32([0, 11, 0, 7]), inputs=net.inputs)) == ["candidate"]


def test_small_results_of_an_elementwise_node_may_not_be_flushed():
    net = Builder(x=6 * normal(6, 40))
    model, exact = net.model(net.Exp("exp", "x")), np.exp(net.inputs["x"])
    assert compared(model, exact, inputs=net.inputs)["verdict"] == "match"
    assert sides(compared(model, np.where(exact < 1e-3, 0, exact), inputs=net.inputs)) == ["candidate"]


def test_float32_inside_a_float64_run_is_found_but_an_attribute_may_have_more_digits():
    net = Builder(x=np.random.default_rng(0).standard_normal((6, 40)))
    model, x = net.model(net.Tanh("act", "x")), net.inputs["x"]
    single = np.tanh(x).astype("f4").astype("f8")
    assert [each["params"]["precision"] for each in compared(model, single, inputs=x)["findings"]] == ["fp32"]
    assert compared(model, single, inputs=x, precision="fp32")["verdict"] == "match"
    net = Builder(x=x)
    leaky = net.model(net.LeakyRelu("act", "x", alpha=0.1))
    assert compared(leaky, np.where(x > 0, x, 0.1 * x), inputs=x)["verdict"] == "match"


def test_an_unwritten_last_window_is_not_disputed():
    net = Builder(x=np.float32([[[1, 2, 3, 4, 5, 6, 7]]]))
    model = net.model(net.AveragePool("pool", "x", kernel_shape=[2], strides=[2], ceil_mode=1))
    assert sides(compared(model, np.float32([[[1.5, 3.5, 5.5, 0]]]), inputs=net.inputs)) == ["candidate"]


def test_a_cast_out_of_range_is_disputed():
    net = Builder(x=np.float32([1.5, 7, 300, 200]))
    model = net.model(net.Cast("byte", "x", to=2))
    assert sides(compared(model, np.uint8([1, 7, 99, 200]), inputs=net.inputs)) == ["disputed"]
    assert sides(compared(model, np.uint8([2, 7, 99, 200]), inputs=net.inputs)) == ["candidate"]


def test_wrong_text_has_a_culprit():
    model = parsed("g (string[1] x) => (string[1] y) {y = StringConcat(x, x)}")
    assert list(blamed(compared(model, np.array(["a"]), inputs=np.array(["a"])))) == ["y"]


def test_a_fused_gelu_need_not_agree_in_its_tail_with_the_parts_that_were_exposed():
    net = Builder(x=3 * normal(40, 50))
    gate = net.Add("gate", net.Erf("erf", net.Div("div", "x", np.float32(2**0.5))), np.float32(1))
    model, x = net.model(net.Mul("gelu", "x", gate)), net.inputs["x"]
    fused = x * np.vectorize(math.erfc)(-x.astype("f8") / 2**0.5)
    assert compared(model, dumped(model, net.inputs) | {"gelu_out": fused.astype("f4")})["verdict"] == "match"
