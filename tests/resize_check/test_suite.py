"""`cases` and `grade`: the suite is right by outside oracles, and catches and names each known fault."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import compare_tensors as ct
import resize_impl as ri
from compare_tensors.resizing import node, suite
from compare_tensors.resizing.cases import write_cases
from compare_tensors.resizing.hazards import hazards
from tests.resize_check import faulty

GRID = "coordinate_transformation_mode"
CASES = suite.cases()
real = node.run_in_onnxruntime


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite") / "suite"
    write_cases(str(folder))
    return folder


@pytest.fixture(scope="module")
def correct():
    return {case.name: real(case.input(), case.call) for case in CASES}


def tensor(path):
    return numpy_helper.to_array(onnx.load_tensor(str(path)))


@pytest.mark.parametrize("flags", ["", "--constant"])
def test_each_case_is_a_valid_backend_test_that_the_onnx_reference_passes(check, flags):
    names = check.json(f"cases suite --disputed {flags}")["cases"]
    assert len(names) < 100
    for folder in (Path("suite", name) for name in names):
        model = onnx.load(folder / "model.onnx")
        onnx.checker.check_model(model)
        inputs = [tensor(path) for path in sorted(folder.glob("test_data_set_0/input_*.pb"))]
        assert (len(inputs) == 1) == bool(flags)
        for at, values in enumerate(inputs):
            assert np.array_equal(ct.load(folder / f"input_{at}.bin"), values)
            assert np.array_equal(ct.load(folder / f"input_{at}.json").astype(values.dtype), values)
        if "opset" not in folder.name:  # the reference has only the newest Resize
            feeds = {value.name: values for value, values in zip(model.graph.input, inputs, strict=True)}
            expected = ReferenceEvaluator(model).run(None, feeds)[0]
            np.testing.assert_allclose(tensor(folder / "test_data_set_0/output_0.pb"), expected, 1e-5, strict=True)


def test_every_attribute_value_is_there_and_no_case_hangs_on_rounding():
    for argument in ri.FRAMEWORKS["onnx"].arguments:
        used = [case.call[argument.name] for case in CASES if argument.name in case.call]
        assert used and all(choice in used for choice in argument.choices), argument.name
    assert not [case.name for case in CASES if hazards(case.shape, np.dtype(case.dtype), case.call)]


def test_the_real_onnxruntime_passes_but_for_the_disputed_cases(check, written):
    assert check("grade --onnxruntime", written).startswith(f"MATCH: {len(CASES)} of {len(CASES)} cases pass")
    check("cases all --disputed --constant")
    report = check.json("grade all --onnxruntime", code=1)
    failed = {case["name"] for case in report["cases"] if case["verdict"] != "pass"}
    assert failed == {case.name for case in suite.cases(disputed=True)} - {case.name for case in CASES}
    assert {f["cause"] for f in report["findings"]} == {
        "onnxruntime-refuses",
        "onnxruntime-departs",
        "size-rounding",
        "rounding",
    }


def changed(**attributes):
    return lambda x, call, y: real(x, call | attributes)


def changed_lengths(x, y):
    return {axis: m for axis, (n, m) in enumerate(zip(x.shape, y.shape, strict=True)) if n != m}


def inverted_scale(x, call, y):
    scales = dict(enumerate(call.get("scales", ())))
    return faulty.linear(x, changed_lengths(x, y), faulty.inverted, scales)


def ndhwc_taken_for_ncdhw(x, call, y):
    return real(x, call | {"scales": [1, 1, *call["scales"][1:4]]})


def one_short(x, call, y):
    scales = np.float32(y.shape) / np.float32(x.shape)
    return real(x, {**{name: value for name, value in call.items() if name != "sizes"}, "scales": scales.tolist()})


def step_from_sizes(x, call, y):
    return real(x, {**{name: value for name, value in call.items() if name != "scales"}, "sizes": y.shape})


def truncated(x, call, y):
    return real(x.astype("f4"), call).astype("u1")


FAULTS = {
    "inverted-scale": (lambda case: case.call.get(GRID) == "pytorch_half_pixel", inverted_scale),
    "wrong-layout": (lambda case: "ndhwc" in case.name, ndhwc_taken_for_ncdhw),
    "size-rounding": (lambda case: "sizes" in case.call and "axes" not in case.call, one_short),
    "scale-from-sizes": (lambda case: "fractional" in case.name, step_from_sizes),
    "coordinate-mode": (lambda case: case.call.get(GRID) == "pytorch_half_pixel", changed(**{GRID: "half_pixel"})),
    "kernel": (lambda case: case.call.get("mode") == "cubic" and len(case.call) == 2, changed(mode="linear")),
    "nearest-rule": (lambda case: case.call.get(GRID) == "asymmetric", changed(nearest_mode="floor")),
    "antialias": (lambda case: case.name.endswith("antialias") and case.dtype == "float32", changed(antialias=0)),
    "rounding": (lambda case: case.dtype == "uint8", truncated),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_each_fault_is_caught_and_is_the_first_cause_named(check, written, correct, cause):
    affects, fault = FAULTS[cause]
    wrong = {case.name: fault(case.input(), case.call, correct[case.name]) for case in CASES if affects(case)}
    np.savez("outputs.npz", **correct | wrong)
    report = check.json("grade --outputs outputs.npz", written, code=1)
    assert report["findings"][0]["cause"] == cause
    assert report["findings"][0]["verified"]
    assert {name for finding in report["findings"] for name in finding["params"]["cases"]} <= wrong.keys()


@pytest.mark.parametrize(
    ("attribute", "cause"), [("antialias", "antialias"), ("keep_aspect_ratio_policy", "attribute")]
)
def test_an_ignored_attribute_is_named_and_no_lookalike(check, written, correct, attribute, cause):
    """Without antialias, one case is also nearest; without its policy, another also has its sizes swapped."""
    cases = [case for case in CASES if attribute in case.call and "exclude_outside" not in case.call]
    wrong = {case.name: real(case.input(), {k: v for k, v in case.call.items() if k != attribute}) for case in cases}
    np.savez("outputs.npz", **correct | wrong)
    (finding,) = check.json("grade --outputs outputs.npz", written, code=1)["findings"]
    assert finding["cause"] == cause and attribute in finding["summary"].lower()


def test_outputs_are_read_in_any_format_and_a_missing_one_is_no_pass(check, written, correct):
    shutil.copytree(written, "suite")
    assert check("grade suite", code=1).startswith(f"DIFFER: 0 of {len(CASES)} cases pass")
    for at, (name, y) in enumerate(correct.items()):
        path = Path("suite", name, "actual")
        match at % 5:
            case 0:
                np.save(path, y)
            case 1:
                path.with_suffix(".bin").write_bytes(np.uint32([y.ndim, *y.shape]).tobytes() + y.astype("f4").tobytes())
            case 2:
                path.with_suffix(".json").write_text(json.dumps(y.tolist()))
            case 3:
                y.tofile(path.with_suffix(".raw"))
            case 4:
                onnx.save_tensor(numpy_helper.from_array(y), str(path.with_name("output_0.pb")))
    check("grade suite")
    first = Path("suite", CASES[0].name)
    (first / "actual.npy").write_bytes((first / "actual.npy").read_bytes()[:-4])
    assert check.json("grade suite", code=2)["unchecked"][0]["name"] == first.name
    shutil.rmtree(first)
    assert check.json("grade suite", code=1)["only_reference"] == [first.name]


def test_nonsense_fails_with_no_invented_cause(check, written, correct):
    names, rng = list(correct), np.random.default_rng(0)
    wrong = [rng.random(correct[names[0]].shape, "f4"), correct[names[1]] * np.nan, correct[names[2]].ravel(), []]
    np.savez("outputs.npz", **correct | dict(zip(names, wrong, strict=False)))
    report = check.json("grade --outputs outputs.npz --html page.html --heatmap picture.png", written, code=1)
    assert [(f["cause"], f["params"]["cases"]) for f in report["findings"]] == [("unexplained", names[:4])]
    assert os.path.getsize("page.html") and os.path.getsize("picture.png")


def test_cases_never_writes_over_a_folders_own_files(check):
    Path("mine").mkdir()
    Path("mine/README.txt").write_text("mine")
    assert "already holds README.txt" in check.refusal("cases mine")
    assert "is a file" in check.refusal("cases mine/README.txt")
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [("README.txt", "mine")]
    assert "no suite" in check.refusal("grade mine")


def test_cases_fills_the_empty_folder_that_one_is_in(check):
    check("cases .")
    assert len(os.listdir()) == len(CASES) + 2


def test_outputs_may_be_a_copy_of_the_suite(check, written, correct):
    shutil.copytree(written, "copy")
    first, second, *others = correct
    np.save(f"copy/{second}/actual.npy", correct[second] * np.nan)
    for name in others:
        np.save(f"copy/{name}/actual.npy", correct[name])
    marks = check.json("grade --outputs copy", written, code=1)["cases"]
    assert {mark["name"]: mark["verdict"] for mark in marks if mark["verdict"] != "pass"} == {
        first: "missing",
        second: "fail",
    }
    assert marks[1]["reasons"] == {"unexplained": "It holds nothing but NaN or infinity."}
