"""`conform` on the real runtimes. The faults named here were confirmed with numpy; a later release may mend one."""

import json

import numpy as np
import pytest

import compare_tensors as ct

SOUND = ["Relu", "Sigmoid", "Transpose"]


def wrong(report):
    return {case["name"] for case in report.to_dict()["cases"] if case["verdict"] == "differ"}


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "tract", "opencv", "mnn"])
def test_no_runtime_is_blamed_for_its_precision(runtime):
    assert ct.conform(runtime, only=SOUND).ok


def test_ncnn_is_not_blamed_for_its_half_weights():
    import onnx

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,5,7,9] x) => (float[1,3,5,7] y) { y = Conv <kernel_shape = [3, 3]> (x, w) }""")
    weights = np.random.default_rng(0).standard_normal((3, 5, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    report = ct.conform("ncnn", model)
    assert report.ok and report.to_dict()["precision"] != "fp32"


@pytest.mark.parametrize(
    ("runtime", "op_type", "case", "formula"),
    [
        ("tract", "Celu", "hard_celu_alpha_2.0", lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
        ("opencv", "Softplus", "hard_softplus_exponents", lambda x: np.logaddexp(0, x)),
        ("mnn", "Round", "hard_round_ties", np.rint),
    ],
)
def test_a_live_fault(runtime, op_type, case, formula, tmp_path):
    assert case in wrong(ct.conform(runtime, only=op_type, repro=tmp_path / "cases"))
    x, expected, actual = (
        next(iter(np.load(tmp_path / "cases" / case / f"{kind}.npz").values()))
        for kind in ("inputs", "expected", "actual")
    )
    right = formula(x.astype(np.float64))
    assert np.allclose(expected, right, atol=1e-6) and not np.allclose(actual, right, atol=0.1)


def test_the_resize_suite_is_graded_on_a_runtime(run):
    run("resize-check", "cases", "suite", "--constant", code=0)
    run("resize-check", "grade", "suite", "--runtime", "onnxruntime", code=0)
    flags = "--runtime", "openvino", "--runtime-option", "INFERENCE_PRECISION_HINT=f32", "--json"
    said = json.loads(run("resize-check", "grade", "suite", *flags, code=1).stdout)
    reasons = {case["name"]: list(case["reasons"]) for case in said["cases"]}
    assert reasons["test_resize_linear_antialias"] == ["antialias"]
    assert reasons["test_resize_half_pixel_symmetric_enlarge"] == ["unsupported"]
