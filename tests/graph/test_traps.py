"""What looks like a fault and is none, what cannot be checked, and graphs that are awkward to replay."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import compare_tensors as ct
from compare_tensors.locate.graph.dumping import dump_model
from compare_tensors.options import Options
from tests.graph.networks import Builder, blamed, changed, compared, dumped, normal


def test_another_summation_order_is_no_fault():
    net = Builder(x=normal(1, 3, 512, 512) + 3)
    centred = net.Sub("centre", "x", net.GlobalAveragePool("mean", "x"))
    model = net.model(
        net.GlobalAveragePool("zero", centred),
        net.InstanceNormalization("norm", "x", np.ones(3, "f4"), np.zeros(3, "f4")),
    )

    def mean(x):
        return np.cumsum(x.reshape(1, 3, -1), -1, dtype="f4")[..., -1:, None] / np.float32(512 * 512)

    x = net.inputs["x"]
    centred = x - mean(x)
    dump = {"x": x, "mean_out": mean(x), "centre_out": centred, "zero_out": mean(centred)}
    assert (
        compared(model, dump | {"norm_out": centred / np.sqrt(mean(centred**2) + np.float32(1e-5))})["culprits"] == []
    )


def test_an_exact_sigmoid_far_out_in_its_tail_is_no_fault():
    net = Builder(x=normal(40, 9) - 16)
    model = net.model(net.Sigmoid("gate", "x"))
    exact = (1 / (1 + np.exp(-net.inputs["x"].astype("f8")))).astype("f4")
    assert compared(model, net.inputs | {"gate_out": exact})["culprits"] == []


def test_masks_do_not_pass_for_noise():
    """Along this axis whole rows are masked, where one rounding error would change everything."""
    net = Builder(x=np.where(np.arange(8) < 5, normal(2, 8, 8), np.finfo("f4").min))
    model = net.model(net.Softmax("soft", "x", axis=1))
    assert blamed(compared(model, dumped(changed(model, soft={"axis": -1}), net.inputs))) == {"soft": [("axis", -1)]}


def test_a_tie_may_be_broken_either_way_unless_the_specification_fixes_it():
    net = Builder(x=np.float32([[1, 7, 7, 3], [5, 2, 0, 5]]))
    _, top = net.TopK("top", "x", np.int64([2]), outputs=2, sorted=0)
    model = net.model(net.ArgMax("best", "x", axis=1, keepdims=0), top)
    other = {
        "best_out": np.int64([1, 0]),
        "top_out": np.float32([[7, 7], [5, 5]]),
        "top_out1": np.int64([[2, 1], [3, 0]]),
    }
    assert compared(model, net.inputs | other)["culprits"] == []
    assert list(blamed(compared(model, net.inputs | other | {"best_out": np.int64([2, 3])}))) == ["best"]
    assert list(blamed(compared(model, net.inputs | other | {"top_out1": np.int64([[1, 1], [3, 0]])}))) == ["top"]


def test_rounding_that_tips_a_floor_inside_a_span_is_no_fault():
    net = Builder(x=np.arange(1, 200, dtype="f4") * np.float32(0.1))
    model = net.model(net.Relu("end", net.Floor("floor", net.Div("divide", "x", np.float32(0.1)))))
    x = net.inputs["x"]
    theirs = np.floor(x.astype("f8") / float(np.float32(0.1))).astype("f4")
    assert (theirs != np.floor(x / np.float32(0.1))).any()
    assert compared(model, {"x": x, "floor_out": theirs})["culprits"] == []
    assert compared(model, {"x": x, "floor_out": theirs + 1})["culprits"] != []


def test_a_random_operator_is_not_checked_and_the_rest_is():
    net = Builder(x=normal(4, 8))
    model = net.model(net.LeakyRelu("leak", net.Add("noisy", "x", net.RandomNormalLike("dice", "x"))))
    faulty = changed(model, leak={"alpha": 0.5})
    for correct, wrong in ((model, faulty), (dumped(model, net.inputs), dumped(faulty, net.inputs))):
        report = compared(model, correct)
        assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == ("incomplete", ["dice"])
        assert blamed(compared(model, wrong)) == {"leak": [("alpha", 0.5)]}


def test_an_operator_that_onnxruntime_lacks_is_not_checked_and_the_rest_is():
    def build(**leak):
        net = Builder(x=normal(4, 8))
        secret = net.Secret("secret", net.Tanh("before", "x"), domain="vendor")
        return net.model(net.LeakyRelu("leak", secret, **leak), domains=["vendor"])

    x = normal(4, 8)
    dump = {"x": x, "before_out": np.tanh(x), "secret_out": -x, "leak_out": np.where(x > 0, -0.01 * x, -x)}
    for other in (build(), dump):
        report = compared(build(), other)
        assert (report["verdict"], report["graph"]["checked"]) == ("incomplete", 2)
        (entry,) = report["unchecked"]
        assert entry["name"] == "secret" and "vendor.Secret" in entry["reason"]
        assert list(blamed(compared(build(alpha=0.3), other))) == ["leak"]


def test_the_first_nan_is_blamed_and_no_node_after_it():
    net = Builder(x=normal(1, 2, 6, 6))
    x = net.MaxPool("pool", net.Relu("act", net.Exp("exp", "x")), kernel_shape=[2, 2])
    model = net.model(net.ArgMax("best", x, axis=1), net.Softmax("soft", x))
    dump = dumped(model, net.inputs)
    dump["exp_out"][0, 0, 2, 2] = np.nan
    dump["act_out"] = np.fmax(dump["exp_out"], 0)  # as Rust's max, which drops NaN
    tail = Builder(act_out=dump["act_out"])
    tail.nodes = net.nodes[2:]
    dump |= dumped(tail.model("best_out", "soft_out"), tail.inputs)
    assert list(blamed(compared(model, dump))) == ["exp"]


def test_nan_on_both_sides_is_no_fault_but_its_source_is_named():
    net = Builder(x=normal(3, 5))
    model = net.model(net.Tanh("end", net.Sqrt("root", net.Neg("minus", "x"))))
    report = ct.compare(model, dumped(model, net.inputs))
    assert report.ok and "the first node that makes NaN is root (Sqrt)" in str(report)


def branching(alpha=0.1):
    net = Builder(x=normal(3, 6), flag=np.array(True))
    seen = net.Tanh("outer", "x")
    bodies = Builder(), Builder()
    then = bodies[0].graph(bodies[0].LeakyRelu("inner", seen, alpha=alpha), name="then")
    otherwise = bodies[1].graph(bodies[1].Neg("other", seen), name="else")
    return net.model(net.Sin("end", net.If("choice", "flag", then_branch=then, else_branch=otherwise))), net.inputs


def looping(alpha=0.1):
    net = Builder(x=normal(3, 6))
    body = Builder(i=np.array(0), going=np.array(True), state=net.inputs["x"])
    step = body.LeakyRelu("inner", body.Add("sum", "state", net.Tanh("outer", "x")), alpha=alpha)
    graph = body.graph(body.Identity("still", "going"), step, name="body")
    return net.model(net.Sin("end", net.Loop("choice", np.int64(3), np.array(True), "x", body=graph))), net.inputs


def calling(alpha=0.1):
    body = Builder()
    result = body.Neg("last", body.LeakyRelu("inner", "a", alpha=alpha))
    function = helper.make_function("local", "Block", ["a"], [result], body.nodes, [helper.make_opsetid("", 21)])
    net = Builder(x=normal(3, 6))
    end = net.Sin("end", net.Block("choice", net.Tanh("outer", "x"), domain="local"))
    return net.model(end, domains=["local"], functions=[function]), net.inputs


@pytest.mark.parametrize("build", [branching, looping, calling])
def test_bodies_and_the_values_that_they_capture(build):
    (model, inputs), (faulty, _) = build(), build(alpha=0.3)
    assert compared(model, dumped(model, inputs))["verdict"] == "match"
    for other in (faulty, dumped(faulty, inputs)):
        assert blamed(compared(model, other, inputs=inputs)) == {"choice inner": [("alpha", 0.3)]}
    assert list(blamed(compared(model, dumped(changed(model, outer={"op": "Sigmoid"}), inputs)))) == ["outer"]


@pytest.mark.parametrize("kind", [TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.INT4])
def test_types_that_numpy_lacks(kind, tmp_path):
    net = Builder(x=np.float32([1, 2, -3, 4, 6]))
    model = net.model(net.Neg("end", net.Cast("back", net.Cast("narrow", "x", to=kind), to=TensorProto.FLOAT)))
    dump_model(model, tmp_path / "run", Options(inputs=net.inputs))
    assert ct.load(tmp_path / "run")["narrow_out"].astype("f4").tolist() == [1, 2, -3, 4, 6]
    assert ct.compare(model, tmp_path / "run").ok
    assert list(blamed(compared(model, changed(model, end={"op": "Abs"}), inputs=net.inputs))) == ["end"]


def test_sequences_pass_through():
    net = Builder(x=normal(4, 6))
    parts = net.SplitToSequence("split", "x", axis=0)
    model = net.model(net.LeakyRelu("leak", net.ConcatFromSequence("join", parts, axis=1)), parts)
    assert compared(model, model)["verdict"] == "match"
    assert blamed(compared(model, changed(model, leak={"alpha": 0.5}))) == {"leak": [("alpha", 0.5)]}
    assert compared(net.model(parts), changed(net.model(parts), split={"axis": 1}))["verdict"] == "differ"


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16])
def test_a_conv_in_a_type_that_has_no_kernel(dtype):
    net = Builder(opset=22, x=normal(1, 2, 6, 6).astype(dtype))
    model = net.model(net.Conv("conv", "x", normal(2, 2, 3, 3).astype(dtype), pads=[1] * 4))
    report = compared(model, model)
    assert report["verdict"] == "match" and any("Conv" in note for note in report["notes"])
    assert list(blamed(compared(model, changed(model, conv={"pads": [0, 0, 2, 2]})))) == ["conv"]


def test_an_old_opset_keeps_its_meaning():
    """Before opset 13, Softmax flattens everything from its axis on."""
    old, new = Builder(opset=11, x=normal(2, 3, 4)), Builder(x=normal(2, 3, 4))
    model = old.model(old.Softmax("soft", "x", axis=1))
    model.ir_version = 6
    powers = np.exp(old.inputs["x"])
    assert compared(model, old.inputs | {"soft_out": powers / powers.sum((1, 2), keepdims=True)})["verdict"] == "match"
    assert blamed(compared(model, new.model(new.Softmax("soft", "x", axis=1)))) == {"soft": ["operator"]}


def test_a_constant_node_that_differs_is_named_with_its_reader():
    def build(value):
        net = Builder(x=normal(3, 5))
        constant = net.Constant("factor", value=onnx.numpy_helper.from_array(np.array(value, "f4")))
        return net.model(net.Tanh("end", net.Mul("scale", "x", constant)))

    for other in (build(3), dumped(build(3), {"x": normal(3, 5)})):
        assert blamed(compared(build(2), other)) == {"scale factor": ["weights"]}


def test_nan_made_of_an_infinity_is_the_node_s_own():
    net = Builder(x=np.float32([0, 1, 2, 3]))
    model = net.model(net.Tanh("tanh", net.Log("log", "x")))
    dump = dumped(model, net.inputs)
    dump["tanh_out"][0] = np.nan
    assert list(blamed(compared(model, dump))) == ["tanh"]


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("switch", ["given", "inner"])
def test_a_dropout_in_a_branch_is_random_only_if_it_runs_in_training_mode(taken, training, switch):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        net (float[8, 8] x, bool c, bool given) => (float[8, 8] y) {{
            [gate] z = If (c) <
                then_branch = drop () => (float[8, 8] a) {{
                    inner = Constant <value = bool {{{int(training)}}}> ()
                    ratio = Constant <value = float {{0.5}}> ()
                    a = Dropout (x, ratio, {switch})
                }},
                else_branch = keep () => (float[8, 8] b) {{ b = Identity (x) }}
            >
            y = Tanh (z)
        }}""")
    inputs = {"x": normal(8, 8), "c": np.array(taken), "given": np.array(training)}
    z = inputs["x"] * (2 * (normal(8, 8, seed=2) > 0) if taken and training else 1)
    expected = ("incomplete", ["gate"]) if taken and training else ("match", [])
    for other in (model, inputs | {"z": z.astype("f4"), "y": np.tanh(z).astype("f4")}):
        report = compared(model, other, inputs=inputs)
        assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == expected
