"""The cases themselves, and what is expected of them."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime
from compare_tensors.conformance import hard_cases
from compare_tensors.conformance.case import standalone
from compare_tensors.conformance.oracle import Oracle

OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def test_every_hard_case_is_a_valid_model_with_its_own_name():
    cases = [case for op_type in OPERATORS for case in hard_cases.cases(op_type)]
    assert len({case.name for case in cases}) == len(cases) > 500
    for case in cases:
        onnx.checker.check_model(case.model({}))


@pytest.mark.parametrize(
    ("op_type", "dtype", "stated", "usual"),
    [
        ("Relu", "float32", 14, 17),
        ("Elu", "float32", 22, 17),
        ("Softmax", "float32", 11, 12),
        ("Gelu", "float32", 20, 20),
    ],
)
def test_a_case_moves_only_to_an_opset_that_means_the_same(op_type, dtype, stated, usual):
    case = standalone("c", onnx.helper.make_node(op_type, ["x"], ["y"]), {"x": np.ones(3, dtype)}, {"": stated})
    assert case.opsets == {"": usual}


@settings(max_examples=25)
@given(st.integers(5, 11), st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), st.booleans())
def test_same_padding_is_that_of_the_specification(length, kernel, stride, dilation, is_upper):
    x = np.random.default_rng(length).standard_normal((1, 1, length)).astype(np.float32)
    mode, count = "SAME_UPPER" if is_upper else "SAME_LOWER", -(-length // stride)
    total = (count - 1) * stride + (kernel - 1) * dilation + 1 - length
    before = max(total // 2 if is_upper else total - total // 2, 0)
    taps = [[at * stride + tap * dilation - before for tap in range(kernel)] for at in range(count)]
    window = {"kernel_shape": [kernel], "strides": [stride], "dilations": [dilation], "auto_pad": mode}
    case = standalone("c", onnx.helper.make_node("MaxPool", ["x"], ["y"], **window), {"x": x}, {"": 17})
    expected = [max(x[0, 0, tap] for tap in each if 0 <= tap < length) for each in taps]
    assert Oracle(case, OnnxRuntime()).expected["y"].ravel().tolist() == expected


def test_a_quotient_near_a_tie_may_round_either_way():
    scale, node = np.float32(0.37), onnx.helper.make_node("QuantizeLinear", ["x", "scale"], ["y"])
    x = (np.arange(200, dtype=np.float32) + 0.5) * scale
    oracle = Oracle(standalone("c", node, {"x": x, "scale": np.array(scale)}, {"": 17}), OnnxRuntime())
    by_reciprocal = np.rint(x * (1 / scale)).astype(np.uint8)
    assert (by_reciprocal != oracle.expected["y"]).any() and oracle.departure({"y": by_reciprocal}, "fp32") is None
    assert oracle.departure({"y": by_reciprocal + 1}, "fp32")


def test_a_large_value_does_not_hide_a_small_one():
    x = np.array([80, 0, 1, 2, -1], np.float32)
    oracle = Oracle(standalone("c", onnx.helper.make_node("Exp", ["x"], ["y"]), {"x": x}, {"": 17}), OnnxRuntime())
    assert oracle.departure({"y": np.exp(x)}, "fp32") is None
    assert oracle.departure({"y": np.exp(x) + 0.01}, "fp32").mismatched == 4
