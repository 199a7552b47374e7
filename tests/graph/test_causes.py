"""Each planted fault is named with its cause, whether the other model states it or only a dump shows it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference.op_run import OpRun

from tests.graph.networks import Builder, blamed, changed, compared, dumped, normal, renamed, transformer

TWICE = np.float32([1, 1, 2, 2])
ODD = np.float32([1, 1, 1.7, 0.6])
POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}
GAIN = 1 + 0.1 * normal(8)
LINEAR, CUBIC = {"mode": "linear"}, {"mode": "cubic"}


def around(op_type, *operands, **attributes):
    """The node between two innocent ones."""
    net = Builder(x=normal(2, 8, 10, 12))
    y = getattr(net, op_type)("node", net.conv("before", "x", 8, 8), *operands, **attributes)
    return net.model(net.Tanh("after", y)), net.inputs


ATTRIBUTES = [
    ("AveragePool", (), POOL, {"ceil_mode": 1}),
    ("MaxPool", (), POOL, {"ceil_mode": 1}),
    ("AveragePool", (), {**POOL, "pads": [1] * 4}, {"count_include_pad": 1}),
    ("AveragePool", (), {**POOL, "pads": [1, 1, 0, 0]}, {"pads": [0, 0, 1, 1]}),
    ("MaxPool", (), {"kernel_shape": [2, 2]}, {"strides": [2, 2]}),
    ("Conv", (normal(4, 8, 3, 3),), {"pads": [1] * 4, "strides": [2, 2]}, {"pads": [0, 0, 1, 1]}),
    ("Conv", (normal(4, 8, 3, 3),), {"pads": [1] * 4}, {"pads": [0] * 4}),
    ("Conv", (normal(4, 8, 2, 2),), {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}),
    ("Conv", (normal(4, 8, 3, 3),), {"dilations": [2, 2]}, {"dilations": [1, 1]}),
    ("ConvTranspose", (normal(8, 4, 3, 3),), {"strides": [2, 2], "pads": [1, 1, 0, 0]}, {"pads": [0, 0, 1, 1]}),
    ("LayerNormalization", (1 + 0.1 * normal(12),), {"epsilon": 1e-12}, {"epsilon": 1e-5}),
    ("LayerNormalization", (1 + 0.1 * normal(12),), {}, {"epsilon": 1e-6}),
    ("LayerNormalization", (1 + 0.1 * normal(12),), {}, {"epsilon": 0.0037}),
    ("InstanceNormalization", (GAIN, GAIN), {}, {"epsilon": 1e-3}),
    ("BatchNormalization", (GAIN, GAIN, GAIN, GAIN), {}, {"epsilon": 1e-3}),
    ("Softmax", (), {}, {"axis": 1}),
    ("LogSoftmax", (), {"axis": 1}, {"axis": 2}),
    ("Gelu", (), {}, {"approximate": "tanh"}),
    ("Gelu", (), {"approximate": "tanh"}, {"approximate": "none"}),
    ("LeakyRelu", (), {}, {"alpha": 0.2}),
    ("Elu", (), {}, {"alpha": 0.5}),
    ("HardSigmoid", (), {}, {"alpha": 1 / 6}),
    ("HardSigmoid", (), {}, {"alpha": 0.25, "beta": 0.4}),
    ("DepthToSpace", (), {"blocksize": 2}, {"mode": "CRD"}),
    ("Pad", (np.int64([0, 0, 1, 2, 0, 0, 2, 1]),), {"mode": "reflect"}, {"mode": "edge"}),
    ("Transpose", (), {"perm": [0, 2, 3, 1]}, {"perm": [0, 3, 2, 1]}),
    ("ReduceMean", (np.int64([2]),), {}, {"keepdims": 0}),
    ("CumSum", (np.int64(2),), {}, {"exclusive": 1, "reverse": 1}),
    ("Flatten", (), {}, {"axis": 2}),
    ("GridSample", (normal(2, 5, 6, 2) / 2,), {}, {"align_corners": 1}),
    ("Resize", ("", TWICE), LINEAR, {"coordinate_transformation_mode": "align_corners"}),
    ("Resize", ("", TWICE), LINEAR, {"mode": "cubic"}),
    ("Resize", ("", TWICE), LINEAR, {"mode": "cubic", "coordinate_transformation_mode": "asymmetric"}),
    ("Resize", ("", np.float32([1, 1, 1.6, 0.75])), {}, {"nearest_mode": "ceil"}),
    ("Resize", ("", TWICE), CUBIC, {"cubic_coeff_a": -0.5}),
    ("Resize", ("", TWICE), CUBIC, {"exclude_outside": 1}),
    ("Resize", ("", np.float32([1, 1, 0.5, 0.5])), LINEAR, {"antialias": 1}),
]


@pytest.mark.parametrize("side", ["model", "dump", "reference dump"])
@pytest.mark.parametrize(("op_type", "operands", "attributes", "fault"), ATTRIBUTES, ids=str)
def test_an_attribute_is_named_with_its_value(op_type, operands, attributes, fault, side):
    model, inputs = around(op_type, *operands, **attributes)
    faulty, _ = around(op_type, *operands, **attributes | fault)
    if side == "model":
        report = compared(model, renamed(faulty))
    else:
        dump = dumped(faulty, inputs)
        report = compared(model, dump) if side == "dump" else compared(dump, model)
    assert report["verdict"] == "differ"
    (culprit,) = report["culprits"]
    assert (culprit["nodes"], culprit["op_type"]) == (["node"], op_type)
    role = "reference" if side == "reference dump" else "candidate"
    found = {each["params"]["name"]: each["params"][role] for each in culprit["findings"] if each["verified"]}
    assert found == {
        name: pytest.approx(value, rel=0.02) if isinstance(value, float) else value for name, value in fault.items()
    }


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "sibling"),
    [
        ("Relu", (), {}, "LeakyRelu"),
        ("Relu", (), {}, "Identity"),
        ("Gelu", (), {}, "Relu"),
        ("Sigmoid", (), {}, "HardSigmoid"),
        ("MaxPool", (), POOL, "AveragePool"),
        ("Softmax", (), {"axis": 1}, "LogSoftmax"),
        ("ReduceMean", (np.int64([1]),), {}, "ReduceSum"),
        ("Add", (normal(12),), {}, "Sub"),
        ("Floor", (), {}, "Round"),
    ],
)
def test_a_sibling_operator_is_named(op_type, operands, attributes, sibling):
    model, inputs = around(op_type, *operands, **attributes)
    faulty = changed(model, node={"op": sibling})
    for other in (faulty, renamed(faulty), dumped(faulty, inputs)):
        report = compared(model, other)
        assert blamed(report) == {"node": ["operator"]}
        assert report["culprits"][0]["findings"][0]["params"]["candidate"] == sibling


def test_a_sibling_with_its_own_attribute_lists_both_causes():
    model, inputs = around("Relu")
    dump = dumped(changed(model, node={"op": "LeakyRelu", "alpha": 0.3}), inputs)
    assert blamed(compared(model, dump)) == {"node": ["operator", ("alpha", 0.3)]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w.transpose(1, 0, 2, 3), "transposed in its first two axes"),
        (lambda w: w[:, :, ::-1, ::-1], "kernel flipped"),
        (lambda w: w.transpose(2, 3, 1, 0).reshape(w.shape), "HWIO"),
        (lambda w: w + 0.1 * normal(*w.shape, seed=9), "other weights"),
    ],
)
def test_other_weights_are_named(change, words):
    model, inputs = around("Relu")
    faulty = changed(model, before_w1=change)
    for other in (renamed(faulty), dumped(faulty, inputs)):
        report = compared(model, other)
        assert blamed(report) == {"before": ["weights"]}
        assert words in report["culprits"][0]["findings"][0]["summary"]


def test_a_dumped_weight_that_differs_is_the_cause():
    net = Builder(x=normal(2, 40))
    model = net.model(net.Relu("act", net.MatMul("dense", "x", net.normal(40, 5))))
    weight = normal(40, 5, seed=7)
    dump = dumped(changed(model, dense_w1=weight), net.inputs)
    assert blamed(compared(model, dump)) == {"dense": []}  # two rows cannot prove it
    assert blamed(compared(model, dump | {"dense_w1": weight})) == {"dense": ["weights"]}


def test_swapped_operands_are_named():
    net = Builder(x=normal(3, 9))
    a, b = net.Sin("a", "x"), net.Cos("b", "x")
    model = net.model(net.Relu("act", net.Sub("minus", a, b)))
    faulty = changed(model, minus={"inputs": [b, a]})
    for other in (renamed(faulty), dumped(faulty, net.inputs)):
        assert blamed(compared(model, other)) == {"minus": ["inputs"]}


def test_a_node_that_only_one_model_has_is_named():
    def build(activation):
        net = Builder(x=normal(1, 4, 9, 9))
        x = net.conv("first", "x", 4, 4)
        return net.model(net.conv("second", net.Relu("act", x) if activation else x, 4, 4))

    assert blamed(compared(build(True), build(False))) == {"act": ["operator"]}
    (culprit,) = compared(build(False), build(True))["culprits"]
    assert culprit["findings"][0]["verified"] and "also runs Relu (act)" in culprit["findings"][0]["summary"]


def test_tanh_gelu_is_seen_through_a_spelled_out_gelu():
    class Erf(OpRun):
        op_domain = ""

        def _run(self, u):
            x = u.astype("f8") * 2**0.5
            return (np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)).astype("f4"),)

    model, inputs = transformer()
    for keep in (None, {"widen0_bias", "gelu0_half", "widen1_bias", "gelu1_half"}):
        report = compared(model, dumped(model, inputs, keep, new_ops=[Erf]))
        assert blamed(report) == {
            " ".join(f"gelu{at}_{part}" for part in ("erf", "div", "one", "gate", "half")): [("approximate", "tanh")]
            for at in range(2)
        }


def test_an_unbiased_variance_is_not_called_an_epsilon():
    class LayerNormalization(OpRun):
        op_domain = ""

        def _run(self, x, gain, **_):
            return ((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True, ddof=1) + 1e-5) * gain,)

    net = Builder(x=normal(6, 768))
    model = net.model(net.LayerNormalization("norm", "x", np.ones(768, "f4")))
    report = compared(model, dumped(model, net.inputs, new_ops=[LayerNormalization]))
    assert blamed(report) == {"norm": ["operator"]}
    assert "n - 1" in report["culprits"][0]["findings"][0]["summary"]


def test_a_small_error_with_a_cause_is_reported_although_the_outputs_pass():
    model, inputs = transformer()
    report = compared(model, dumped(changed(model, norm0a_eps_w1=1e-12), inputs))
    assert all(tensor["verdict"] == "match" for tensor in report["tensors"])
    assert (report["verdict"], blamed(report)) == ("differ", {"norm0a_eps": ["weights"]})


@pytest.mark.parametrize(
    ("weight", "value", "node"), [("norm0a_eps_w1", 1e-3, "norm0a_eps"), ("scale1_w1", 32**0.5, "scale1")]
)
def test_a_constant_deep_in_a_model_is_fitted_from_the_output_alone(weight, value, node):
    model, inputs = transformer()
    (culprit,) = compared(model, dumped(changed(model, **{weight: value}), inputs, {"norm1b_shift"}))["culprits"]
    assert node in culprit["nodes"] and len(culprit["nodes"]) <= 2
    assert culprit["findings"][0]["params"]["candidate"] == pytest.approx(value, rel=1e-4)


def test_a_stated_tolerance_judges_the_culprits_too():
    model, inputs = around("Gelu")
    dump = dumped(changed(model, node={"approximate": "tanh"}), inputs)
    assert compared(model, dump, atol=1e-2)["verdict"] == "match"
    assert list(blamed(compared(model, dump, atol=1e-4))) == ["node"]


def test_an_exact_comparison_invents_no_cause_for_rounding():
    model, inputs = around("Softmax")
    found = blamed(compared(model, dumped(model, inputs), exact=True))
    assert found and not any(found.values())


def test_a_tensor_cause_explains_what_no_attribute_does():
    model, inputs = around("Relu")
    dump = dumped(model, inputs, keep={"before", "node"})
    dump["node_out"] = dump["node_out"][:, ::-1]
    assert blamed(compared(model, dump)) == {"node": ["reordered"]}


def test_noise_is_unexplained():
    model, inputs = around("LayerNormalization", 1 + 0.1 * normal(12))
    dump = dumped(model, inputs, keep={"before", "node"})
    dump["node_out"] = dump["node_out"] + 0.01 * normal(2, 8, 10, 12, seed=5)
    assert blamed(compared(model, dump)) == {"node": []}


FAULTS = {
    "softmax0": ("softmax0", {"axis": 2}),
    "norm0a_eps": ("norm0a_eps_w1", 1e-3),
    "v0": ("v0_w1", np.transpose),
    "skip0b": ("skip0b", {"op": "Sub"}),
    "k1": ("k1_w1", np.transpose),
    "norm1a_gain": ("norm1a_gain", {"op": "Add"}),
    "gelu1_half": ("gelu1_half_w1", 0.6),
}


@settings(max_examples=12)
@given(st.sets(st.sampled_from(sorted(FAULTS))), st.booleans())
def test_every_fault_is_named_and_no_other_node(faults, as_dump):
    model, inputs = transformer()
    faulty = changed(model, **dict(FAULTS[name] for name in faults))
    found = blamed(compared(model, dumped(faulty, inputs) if as_dump else renamed(faulty)))
    assert set(found) == faults and all(found.values())


def test_slips_that_no_single_attribute_describes():
    def cause(op_type, result, *operands, **attributes):
        net = Builder(x=x)
        model = net.model(getattr(net, op_type)("node", "x", *operands, **attributes))
        return blamed(compared(model, {"x": x, "node_out": result}))["node"]

    x, kernel = 3 * normal(1, 2, 7, 7), normal(2, 2, 3, 3)
    assert cause("Cast", np.rint(x).astype("i4"), to=6) == ["rounding"]
    assert cause("Softmax", np.exp(x) / np.exp(x).sum(), axis=1) == ["operator"]
    plain = Builder(x=x)
    undilated = dumped(plain.model(plain.Conv("node", "x", kernel, pads=[1] * 4)), plain.inputs)["node_out"]
    assert cause("Conv", undilated, kernel, pads=[2] * 4, dilations=[2, 2]) == [("dilations", [1, 1])]
