"""`--mode M` alone, against the real onnxruntime."""

import sys

import numpy as np
import pytest

import resize_impl as ri
from compare_tensors.resizing import modes, node

MODES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
GRID = "coordinate_transformation_mode"


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_holds_and_its_separating_input_is_real(check, mode):
    report = check.json(f"--mode {mode} --no-torch")
    assert sum(trial["outcome"] == "agrees" for trial in report["trials"]) >= 14
    apart = report["neighbour"]
    x = np.array([apart["input"]], "f4")
    sizing = {"scales": [1, apart["scale"]]} if apart["scale"] else {"sizes": [1, len(apart["output"])]}
    assert apart["output"] != apart["neighbour_output"]
    for name, key in ((mode, "output"), (apart["mode"], "neighbour_output")):
        if apart["scale"] and len(apart[key]) == x.size:  # onnxruntime copies an unchanged shape
            sizing = {"scales": [2, apart["scale"]]}
        roi = {"roi": [0, 0, 1, 1]} if name == "tf_crop_and_resize" else {}
        real = node.run_in_onnxruntime(x, {"mode": "linear", GRID: name, **sizing, **roi})
        assert real[0] == pytest.approx(apart[key], abs=1e-6)


def test_the_report_gives_formula_quirk_users_and_neighbour(check):
    text = check("--mode PyTorch-Half-Pixel --no-torch")
    assert text.startswith("MATCH: pytorch_half_pixel agrees with onnxruntime")
    for part in ("(i + 0.5) / scale - 0.5, or 0 if m = 1", "quirk: copies", "align_corners=False", "[0.5]"):
        assert part in text


@pytest.mark.parametrize(("mode", "instead"), [(a, b) for a in MODES[:5] for b in MODES[:5] if a != b])
def test_a_runtime_on_another_mode_is_an_unknown_difference(check, monkeypatch, mode, instead):
    real = node.run_in_onnxruntime
    monkeypatch.setattr(node, "run_in_onnxruntime", lambda x, call, _: real(x, call | {GRID: instead}))
    assert "UNKNOWN" in check(f"--mode {mode} --interp linear --no-torch", code=1)


def test_a_quirks_case_does_not_excuse_any_other_result(check, monkeypatch):
    real = node.run_in_onnxruntime
    monkeypatch.setattr(node, "run_in_onnxruntime", lambda x, call, _: real(x, call) + (x.shape[2:] == (4, 4)))
    report = check.json("--mode half_pixel --no-torch", code=1)
    assert {trial["probe"] for trial in report["trials"] if trial["outcome"] == "unknown"} == {"length kept"}


def test_a_torch_that_does_something_else_is_an_unknown_difference(check, monkeypatch):
    def interpolate(x, **call):
        return ri.emulate("torch", x, **call | {"align_corners": True})

    monkeypatch.setattr(modes, "load_torch", lambda: ("9.9", interpolate))
    assert check("--mode half_pixel", code=1).startswith("DIFFER: half_pixel differs from torch 9.9 in ")


def test_without_torch_the_report_says_so(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "torch is not installed" in check("--mode half_pixel")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--mode half_pixl", "Did you mean 'half_pixel'"),
        ("--mode bilinear", "--interp"),
        ("--mode half_pixel --interp cubc", "Did you mean 'cubic'"),
        ("--mode half_pixel --scales 1,2", "give INPUT and OUTPUT"),
        ("--json", "give INPUT and OUTPUT"),
        ("audt model.onnx extra", "resize-check audit"),
        ("model.onnx", "resize-check audit"),
    ],
)
def test_refusals(check, line, said):
    assert said in check.refusal(line)


def test_a_refusal_is_exit_2(run):
    done = run("resize-check", "--mode", "half_pixl", code=2)
    assert done.stderr.startswith("Error: Unknown --mode 'half_pixl'")
    assert not done.stdout
