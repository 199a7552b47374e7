"""A model against a model: renamed, fused, reordered, in float16 or quantised."""

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from compare_tensors.backends import store
from compare_tensors.backends.onnx_model import OnnxBackend
from tests.graph.networks import (
    Builder,
    blamed,
    changed,
    compared,
    convnet,
    copied,
    dumped,
    fused,
    halved,
    normal,
    quantized,
    renamed,
    transformer,
)

CONV_FAULTS = {
    "b0a_conv": {"pads": [0, 0, 2, 2]},
    "pool": {"count_include_pad": 1},
    "leak": {"alpha": 0.2},
    "up": {"coordinate_transformation_mode": "asymmetric"},
}
CONV_CAUSES = {name: list(fault.items()) for name, fault in CONV_FAULTS.items()}
REWRITES = {
    "renamed": lambda model, folder: renamed(model),
    "fused": fused,
    "fused and renamed": lambda model, folder: renamed(fused(model, folder)),
    "float16": lambda model, folder: halved(model),
    "float16 throughout": lambda model, folder: renamed(halved(model, keep_ends=False)),
}


@pytest.mark.parametrize("build", [convnet, transformer])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_correct_rewrite_has_no_culprit(build, rewrite, tmp_path):
    model, _ = build()
    other = REWRITES[rewrite](model, tmp_path)
    for report in (compared(model, other), compared(other, model)):
        assert (report["verdict"], report["culprits"]) == ("match", [])
        assert report["graph"]["checked"] == report["graph"]["nodes"]


@pytest.mark.parametrize("rewrite", REWRITES)
def test_faults_are_found_through_a_rewrite(rewrite, tmp_path):
    model, _ = convnet()
    assert blamed(compared(model, REWRITES[rewrite](changed(model, **CONV_FAULTS), tmp_path))) == CONV_CAUSES


def test_a_slight_fault_in_a_float16_model_is_not_taken_for_a_false_pair():
    net = Builder(x=normal(8, 64))
    model = net.model(net.Add("end", net.Relu("act", net.Tanh("before", "x")), np.float32(50)))
    assert blamed(compared(model, halved(changed(model, act={"op": "LeakyRelu"})))) == {"act": ["operator"]}


def test_a_fused_node_lends_its_attribute_to_the_constant_that_it_replaced(tmp_path):
    model, _ = transformer()
    other = renamed(fused(changed(model, norm0a_eps_w1=1e-3, v1_w1=np.transpose), tmp_path))
    assert blamed(compared(model, other)) == {"norm0a_eps": [("epsilon", 0.001)], "v1": ["weights"]}


def test_wrong_weights_are_found_under_a_folded_normalisation(tmp_path):
    model, _ = convnet()
    other = renamed(fused(changed(model, b0b_conv_w1=lambda w: w * normal(*w.shape)), tmp_path, "BASIC"))
    assert blamed(compared(model, other)) == {"b0b_conv b0b_bn": ["weights"]}


@pytest.mark.parametrize("role", ["reference", "candidate"])
def test_a_model_is_compared_with_its_own_optimised_graph(role):
    model, _ = transformer()
    report = compared(model, model, **{f"{role}_optimization": "all", f"{role}_provider": "cpu"})
    assert report["verdict"] == "match"
    assert not all(tensor["identical"] for tensor in report["tensors"])  # the fused kernels did run
    assert [step["node"] for step in report["graph"]["steps"]] == [node.name for node in model.graph.node]


def test_a_bug_that_only_fusion_shows_is_reported(monkeypatch):
    whole = OnnxBackend.untouched

    def miscompiled(self, inputs, level):
        return {
            name: values * (2 if self.network.label == "candidate" else 1)
            for name, values in whole(self, inputs, level).items()
        }

    monkeypatch.setattr(OnnxBackend, "untouched", miscompiled)
    model, _ = convnet()
    report = compared(model, model)
    assert (report["verdict"], report["culprits"]) == ("differ", [])
    assert any("Run whole" in note and "candidate" in note for note in report["notes"])


def test_equal_names_for_different_tensors_mislead_nobody():
    model, _ = convnet()
    ours, theirs = renamed(model), renamed(changed(model, leak={"alpha": 0.2}))
    for node in theirs.graph.node:  # the second export counts from one further on
        for names in (node.input, node.output):
            names[:] = [f"val_{int(name[4:]) + 1}" if name.startswith("val_") else name for name in names]
    for weight in theirs.graph.initializer:
        weight.name = f"val_{int(weight.name[4:]) + 1}"
    assert list(blamed(compared(ours, theirs)).values()) == [[("alpha", 0.2)]]


def test_a_factor_moved_along_the_graph_is_no_fault():
    def build(first, second, **leak):
        net = Builder(x=normal(5, 16))
        x = net.Relu(
            "act", net.MatMul("first", net.LeakyRelu("leak", "x", **leak), net.normal(16, 16) * np.float32(first))
        )
        return net.model(net.Tanh("end", net.MatMul("second", x, net.normal(16, 4) * np.float32(second))))

    assert compared(build(1, 0.25), build(0.25, 1))["verdict"] == "match"
    assert blamed(compared(build(1, 0.25), build(0.25, 1, alpha=0.5))) == {"leak": [("alpha", 0.5)]}


def test_unnamed_and_unsorted_nodes():
    model, inputs = convnet()
    dump = dumped(changed(model, leak={"alpha": 0.2}), inputs)
    shuffled = copied(model)
    del shuffled.graph.node[:]
    shuffled.graph.node.extend(reversed(model.graph.node))
    for node in shuffled.graph.node:
        node.name = ""
    assert compared(shuffled, model)["verdict"] == "match"
    assert blamed(compared(shuffled, dump)) == {"leak_out": [("alpha", 0.2)]}


def test_a_changed_shape_blames_only_the_node_that_changed_it():
    def build(ceil_mode, side):
        net = Builder(x=normal(1, 4, 10, 10))
        x = net.MaxPool("pool", "x", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=ceil_mode)
        x = net.Reshape("flat", net.Relu("act", net.conv("conv", x, 4, 4)), np.int64([4, side * side]))
        return net.model(net.ReduceMean("mean", x, np.int64([1])))

    assert blamed(compared(build(0, 4), build(1, 5))) == {"pool": [("ceil_mode", 1)]}
    assert blamed(compared(dumped(build(1, 5), {"x": normal(1, 4, 10, 10)}), build(0, 4))) == {
        "pool": [("ceil_mode", 0)]
    }


def overflowing():
    """The squares exceed float16, and the mean brings them back."""
    net = Builder(x=400 * normal(4, 32))
    small = net.Div("shrink", net.Mul("square", "x", "x"), np.float32(4096))
    again = net.Mul("cube", net.Mul("twice", small, small), small)
    return net.model(net.Div("end", again, np.float32(4096))), net.inputs


def test_every_node_that_overflows_float16_is_named_although_onnxruntime_hides_it():
    model, inputs = overflowing()
    report = compared(model, halved(model), inputs=inputs)
    assert blamed(report) == {"square": ["overflow"], "twice": ["overflow"]}
    assert any("Run whole" in note and "float32 copies" in note for note in report["notes"])


def test_an_overflow_is_found_from_the_output_alone():
    net = Builder(x=400 * normal(4, 32))
    model = net.model(net.Div("shrink", net.Mul("square", "x", "x"), np.float32(4096)))
    wide = dumped(model, net.inputs)
    narrow = np.where(wide["square_out"] > 65504, np.inf, wide["shrink_out"]).astype("f4")
    assert blamed(compared(halved(model), wide["shrink_out"], inputs=net.inputs)) == {"square": ["overflow"]}
    assert blamed(compared(model, narrow, inputs=net.inputs)) == {"square": ["overflow"]}


def test_an_overflow_that_a_tanh_absorbs_is_only_noted():
    net = Builder(x=30 * normal(4, 32))
    model = net.model(net.Mul("gate", "x", net.Tanh("tanh", net.Pow("cube", "x", np.float32(3)))))
    report = ct.compare(model, halved(model), inputs=net.inputs)
    assert report.ok and "overflows float16 is cube (Pow)" in str(report)


def test_a_quantised_model_against_a_dump_of_the_float_one(tmp_path):
    model, inputs = convnet()
    assert compared(dumped(model, inputs), quantized(model, inputs, tmp_path, "dynamic"))["verdict"] == "match"


def test_a_float16_model_overflows_against_a_wide_dump():
    model, inputs = overflowing()
    found = blamed(compared(dumped(model, inputs), halved(model)))
    assert found == {"square": ["overflow"], "twice": ["overflow"]}


@pytest.mark.parametrize("style", ["dynamic", "QDQ", "QOperator"])
def test_quantisation_is_no_fault_and_faults_still_show(style, tmp_path):
    model, inputs = convnet()
    report = ct.compare(model, quantized(model, inputs, tmp_path, style), inputs=inputs)
    assert report.ok and "Ranking" in str(report)
    faulty = quantized(changed(model, up=CONV_FAULTS["up"]), inputs, tmp_path, style)
    assert blamed(compared(model, faulty, inputs=inputs)) == {"up": CONV_CAUSES["up"]}


def test_the_node_that_loses_most_to_quantisation_ranks_first(tmp_path):
    net = Builder(x=normal(16, 32))
    net.inputs["x"][:, 0] = 0
    spoiled = net.normal(32, 32)
    spoiled[0, 0] = 60  # an outlier that meets only zeros, and coarsens every other weight
    model = net.model(net.MatMul("last", net.MatMul("spoiled", "x", spoiled), net.normal(32, 32)))
    report = ct.compare(model, quantized(model, net.inputs, tmp_path, "dynamic"), inputs=net.inputs)
    steps = sorted(report.to_dict()["graph"]["steps"], key=lambda step: -step["added"])
    assert [step["node"] for step in steps] == ["spoiled", "last"] and steps[0]["added"] > 3 * steps[1]["added"]
    assert str(report).index("spoiled") < str(report).index("last ")


def test_an_output_that_one_model_lacks_differs():
    net = Builder(x=normal(3, 4))
    both = net.model(net.Relu("a", "x"), net.Tanh("b", "x"))
    report = compared(both, net.model("a_out"))
    assert (report["verdict"], report["only_reference"]) == ("differ", ["b_out"])
    assert compared(both, net.model("a_out"), common=True)["verdict"] == "match"


def test_a_fault_that_shows_on_one_set_of_inputs_only():
    net = Builder(x=normal(3, 40))
    model = net.model(net.Clip("clip", "x", np.float32(-6), np.float32(6)))
    faulty, quiet = changed(model, clip={"inputs": ["x", "clip_w1"]}), net.inputs
    assert compared(model, faulty, inputs=[quiet])["verdict"] == "match"
    report = compared(model, faulty, inputs=[quiet, {"x": quiet["x"] * 9}])
    assert blamed(report) == {"clip": ["weights"]} and any("number 2" in note for note in report["notes"])


def test_tensors_beyond_the_memory_limit_go_through_a_file_that_is_removed(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "IN_MEMORY", 0)
    monkeypatch.setattr(store.tempfile, "tempdir", str(tmp_path))
    spilled, make = [], store.tempfile.mkstemp
    monkeypatch.setattr(store.tempfile, "mkstemp", lambda **given: spilled.append(given) or make(**given))
    model, _ = convnet()
    report = ct.compare(model, changed(model, **CONV_FAULTS))
    assert blamed(report.to_dict()) == CONV_CAUSES and spilled
    del report
    __import__("gc").collect()
    assert not list(tmp_path.iterdir())


def test_external_weights_are_read_where_they_lie(tmp_path):
    model, _ = convnet()
    for name, each in (("a", model), ("b", changed(model, neck_w1=lambda w: w[::-1]))):
        onnx.save(
            copied(each),
            tmp_path / f"{name}.onnx",
            save_as_external_data=True,
            location=f"{name}.data",
            size_threshold=100,
        )
    report = compared(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert blamed(report) == {"neck": ["weights"]} and not any("whole" in note for note in report["notes"])


@pytest.mark.parametrize("style", ["dynamic", "QDQ"])
def test_another_activation_is_found_under_quantisation(style, tmp_path):
    net = Builder(x=2 * normal(16, 32))
    model = net.model(net.linear("second", net.Gelu("act1", net.linear("first", "x", 32, 32)), 32, 32))
    other = quantized(changed(model, act1={"op": "Relu"}), net.inputs, tmp_path, style)
    assert blamed(compared(model, other, inputs=net.inputs)) == {"act1": ["operator"]}
