"""Corners of the ONNX format and of onnxruntime. The expected values are those of a plain onnxruntime session."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import compare_tensors as ct
from compare_tensors.backends.runtimes import onnxruntime as runtime
from compare_tensors.locate.graph import jobs
from compare_tensors.model import model_file
from compare_tensors.model.model import load_model
from compare_tensors.options import Options
from tests.graph.networks import Builder, blamed, changed, compared, convnet, normal, parsed, session_dump

X = {"x": normal(4)}


def test_a_value_given_for_a_weight_that_is_also_an_input_is_used(tmp_path):
    model = parsed("g (float[4] x, float[4] w) => (float[4] y) <float[4] w = {1, 2, 3, 4}> { [mul] y = Mul(x, w) }")
    inputs = X | {"w": np.float32([5, 6, 7, 8])}
    np.savez(tmp_path / "in.npz", **inputs)
    for source in (inputs, tmp_path / "in.npz"):
        assert compared(model, {"y": X["x"] * inputs["w"]}, inputs=source)["verdict"] == "match"
        assert compared(model, {"y": X["x"] * np.float32([1, 2, 3, 4])}, inputs=source)["verdict"] == "differ"
    assert compared(model, {"y": X["x"] * np.float32([1, 2, 3, 4])}, inputs=X)["verdict"] == "match"


def overloaded(stated=0.1, default=0.5, opset=20):
    return parsed(
        f"""g (float[4] x) => (float[4] y) {{ [first] a = local.f:one <k = {stated}> (x) [second] y = local.f:two (a) }}
        <domain: "local", overload: "one", opset_import: ["": {opset}]>
        f <k> (p) => (q) {{ [leak] q = LeakyRelu <alpha: float = @k> (p) }}
        <domain: "local", overload: "two", opset_import: ["": 20]>
        f <k: float = {default}> (p) => (q) {{ [elu] q = Elu <alpha: float = @k> (p) }}"""
    )


def test_the_default_of_a_functions_attribute_counts():
    assert compared(overloaded(), session_dump(overloaded(), X))["verdict"] == "match"
    assert blamed(compared(overloaded(), overloaded(default=0.7), inputs=X)) == {"second elu": [("alpha", 0.7)]}


def test_a_function_of_another_opset_is_replayed_whole(tmp_path):
    report = compared(overloaded(opset=16), overloaded(0.2, opset=16), inputs=X, repro=tmp_path / "repro")
    assert blamed(report) == {"first": [("k", 0.2)]}
    (case,) = (tmp_path / "repro").iterdir()
    assert compared(case / "model.onnx", case / "reference.npz")["verdict"] == "match"


def test_a_function_is_told_the_shapes_that_its_scan_needs():
    model = parsed(
        """g (float[4] s, float[3, 4] x) => (float[4] y) { [sum] y = local.f (s, x) }
        <domain: "local", opset_import: ["": 19]> f (p, q) => (r) {
        r = Scan (p, q) <num_scan_inputs = 1, body = b (a, c) => (d) { d = Add(a, c) }> }"""
    )
    s, x = normal(4), normal(3, 4)
    assert compared(model, {"s": s, "x": x, "y": s + x.sum(0)})["verdict"] == "match"


def test_a_sparse_weight_in_a_body_is_the_bodys_own():
    model = parsed(
        """g (float[4] x, bool c) => (float[4] y) {
        [if] y = If (c) <then_branch = t () => (a) { a = Add(x, s) }, else_branch = e () => (b) { b = Neg(x) }> }"""
    )
    values, places = numpy_helper.from_array(np.float32([5]), "s"), numpy_helper.from_array(np.int64([2]))
    model.graph.node[0].attribute[0].g.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4]))
    inputs = X | {"c": np.array(True)}
    assert compared(model, inputs | {"y": X["x"] + np.float32([0, 0, 5, 0])})["verdict"] == "match"
    assert blamed(compared(model, inputs | {"y": -X["x"]})) == {"if": ["inputs"]}


def test_the_whole_run_of_four_bit_weights_is_the_one_that_users_get():
    net = Builder(x=normal(8, 64))
    packed, scales = net.random.integers(0, 256, (16, 2, 16), np.uint8), net.normal(32)
    y = net.MatMulNBits("m", "x", packed, scales, K=64, N=16, bits=4, block_size=32, accuracy_level=4)
    net.nodes[0].domain = "com.microsoft"
    model = net.model(domains=["com.microsoft"])
    ours = jobs.open_model(model, Options(), "reference").untouched(net.inputs, "all")
    np.testing.assert_array_equal(ours[y], session_dump(model, net.inputs)[y])


def test_nodes_that_a_provider_leaves_to_the_cpu_are_named(monkeypatch):
    class Idle(onnxruntime.InferenceSession):
        """A provider that starts, and takes no node."""

        def __init__(self, model, options, providers, **more):
            super().__init__(model, options, providers=[runtime.CPU], **more)

        def get_providers(self):
            return ["IdleExecutionProvider", runtime.CPU]

    monkeypatch.setattr(runtime, "provider_named", lambda name: name or runtime.CPU)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Idle)
    model = parsed("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    notes = compared(model, model, inputs=X, reference_provider="IdleExecutionProvider")["notes"]
    assert notes == ["Node by node, IdleExecutionProvider left Relu in reference to the CPU."]


@pytest.mark.parametrize("large", [1, 40, 1000, 1 << 30])
def test_weights_left_in_the_file_are_those_that_onnx_loads(large, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "LARGE", large)
    model, inputs = convnet()
    model.graph.initializer.append(helper.make_tensor("listed", onnx.TensorProto.FLOAT, [30], range(30)))
    onnx.save(model, tmp_path / "m.onnx")
    loaded = load_model(tmp_path / "m.onnx")
    assert any(weight.external_data for weight in loaded.proto.graph.initializer) == (large <= 1000)
    assert loaded.proto.graph.node == model.graph.node
    for ours, theirs in zip(loaded.proto.graph.initializer, model.graph.initializer, strict=True):
        assert ours.name == theirs.name
        np.testing.assert_array_equal(loaded.values(ours), numpy_helper.to_array(theirs), strict=True)
    report = compared(tmp_path / "m.onnx", changed(model, leak={"alpha": 0.2}), inputs=inputs)
    assert blamed(report) == {"leak": [("alpha", 0.2)]}


@settings(max_examples=150)
@given(st.integers(0, 10_000), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_read_as_protobuf_reads_it_or_refused(tmp_path_factory, place, byte, cut):
    net = Builder(x=normal(2, 4))
    data = bytearray(net.model(net.linear("dense", "x", 4, 4)).SerializeToString())
    data[place % len(data) : None if cut else place % len(data) + 1] = [byte]
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_file, "LARGE", 8)
        try:
            graph = load_model(path).proto.graph
        except ct.ReadError:
            return
    assert graph.node == onnx.ModelProto.FromString(bytes(data)).graph.node


def test_an_external_weight_with_no_length_is_not_read_to_the_end_of_its_file(tmp_path, monkeypatch):
    net = Builder(x=normal(2, 4))
    model = net.model(net.linear("dense", "x", 4, 4))
    dump = session_dump(model, net.inputs)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for weight in model.graph.initializer:
        del weight.external_data[[entry.key for entry in weight.external_data].index("length")]
    onnx.save(model, tmp_path / "m.onnx")
    counts, fromfile = [], np.fromfile
    monkeypatch.setattr(np, "fromfile", lambda *given, **more: counts.append(given[2]) or fromfile(*given, **more))
    assert compared(tmp_path / "m.onnx", dump)["verdict"] == "match"
    assert set(counts) == {64, 16}
