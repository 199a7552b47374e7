"""Repairs of a real model, and around real runtimes."""

import numpy as np
import onnx
import pytest

import compare_tensors as ct
from tests.full import pretrained
from tests.graph.networks import Builder, normal
from tests.repair.converters import error, four_bits, output


def test_minilm_in_four_bits_is_ranked_as_it_is_repaired_and_the_quantiser_agrees():
    path, inputs = pretrained.onnx_path("minilm"), dict(np.load(pretrained.inputs_path("minilm")))
    model = onnx.load(path)
    lossy, right = four_bits(model), output(path, inputs)
    before = error(right, output(lossy, inputs))
    result = ct.repair(path, lossy, inputs=inputs, max_relative_l2=0.7 * before)
    assert result.ok and len(result.nodes) < 14  # of 36; at random, half of them would be needed
    assert error(right, output(four_bits(model, result.nodes), inputs)) <= 0.7 * before * 1.001
    steps = ct.compare(path, lossy, inputs=inputs).to_dict()["graph"]["steps"]
    top = [step["node"] for step in sorted(steps, key=lambda step: -(step["share"] or 0))[:5]]
    assert error(right, output(four_bits(model, top), inputs)) < 0.86 * before  # five at random leave 0.93


@pytest.mark.parametrize(
    ("runtime", "op_type", "operands", "attributes"),
    [
        ("tract", "Celu", [], {"alpha": 2.0}),
        ("openvino", "Resize", ["", "", np.int64([1, 4, 3, 3])], {"mode": "linear", "antialias": 1}),
    ],
)
def test_a_real_runtime_passes_the_rewritten_model_on_other_inputs(runtime, op_type, operands, attributes):
    net = Builder(opset=19, x=normal(1, 4, 10, 10))
    model = net.model(getattr(net, op_type)("node", "x", *operands, **attributes))
    settings = {
        "runtime": runtime,
        "runtime_option": {"INFERENCE_PRECISION_HINT": "f32"} if runtime == "openvino" else {},
    }
    result = ct.repair(model, **settings)
    assert result.ok and ct.compare(result.model, inputs=net.inputs, **settings).ok
    assert bool(result.nodes) != ct.compare(model, inputs=net.inputs, **settings).ok
    assert error(output(model, net.inputs), output(result.model, net.inputs)) < 1e-6
