"""`INPUT OUTPUT` and `translate`, through the command."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resize_impl as ri
from compare_tensors.resizing import node
from tests.resize_check import faulty

X = np.random.default_rng(5).random((1, 3, 13, 18), "f4")
TWICE = {2: 26, 3: 36}


def save(y, x=X):
    np.save("in.npy", x)
    np.save("out.npy", y)


def verified(report):
    return [finding["cause"] for finding in report["findings"] if finding["verified"]]


def test_a_resize_is_named_with_code_that_replays(check):
    y = faulty.linear(X, TWICE, "align_corners")
    save(y)
    text = check("in.npy out.npy")
    assert "align_corners" in text.splitlines()[0]
    assert "align_corners=True" in text
    matches = check.json("in.npy out.npy")["matches"]
    assert matches[0]["framework"] == "torch"
    for match in matches:
        np.testing.assert_allclose(ri.emulate(match["framework"], X, **match["kwargs"]), y, atol=1e-4)


def test_pillow_is_named_from_two_images(check):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), "u1"))
    image.save("in.png")
    image.resize((21, 17), Image.Resampling.LANCZOS).save("out.png")
    assert "Image.fromarray(x).resize((21, 17), Image.Resampling.LANCZOS)" in check("in.png out.png")


def test_a_stated_mode_that_holds_names_its_kernel(check):
    save(faulty.linear(X, TWICE))
    assert check("in.npy out.npy --mode half_pixel").startswith("MATCH: the output is the half_pixel linear resize")
    for flags in ("--scales 1,1,2,2", "--scales 2", "--scales 2x2", "--sizes 26,36", "--axes 3,2 --sizes 36,26"):
        assert (
            check.json(f"in.npy out.npy --mode half_pixel --interp bilinear {flags}")["tensors"][0]["mismatched"] == 0
        )


@pytest.mark.parametrize(
    ("y", "flags", "cause"),
    [
        (faulty.linear(X, TWICE, faulty.inverted), "--mode pytorch_half_pixel", "inverted-scale"),
        (faulty.linear(X, TWICE, "asymmetric"), "--mode half_pixel", "coordinate-mode"),
        (X.repeat(2, 2).repeat(2, 3), "--mode half_pixel --interp linear", "kernel"),
        (faulty.linear(X, {2: 19, 3: 27}), "--mode half_pixel --scales 1,1,1.5,1.5", "scale-from-sizes"),
        (faulty.linear(X, {2: 25, 3: 36}), "--mode half_pixel --sizes 1,3,26,36", "size-rounding"),
        (faulty.linear(X, TWICE), "--mode half_pixel --scales 1,2,2,1", "wrong-layout"),
        (X.repeat(4, 3), "--mode asymmetric --interp nearest --nearest-mode ceil", "nearest-rule"),
        (faulty.linear(X, {2: 5, 3: 7}), "--mode half_pixel --interp linear --antialias", "antialias"),
        (faulty.linear(X, TWICE)[:, ::-1], "--mode half_pixel --interp linear", "reordered"),
    ],
)
def test_a_fault_is_named_in_the_first_two_lines(check, y, flags, cause):
    save(y)
    report = check.json(f"in.npy out.npy {flags}", code=1)
    assert verified(report)[0] == cause
    first, second, *_ = check(f"in.npy out.npy {flags}", code=1).splitlines()
    assert first.startswith("DIFFER: ") and cause in first
    assert second.split(None, 1) == ["Cause:", report["findings"][0]["summary"]]


@pytest.mark.parametrize(("error", "code"), [(0.5e-4, 0), (2e-4, 1)])
def test_reproducing_is_within_a_ten_thousandth_of_the_largest_input(check, error, code):
    y = faulty.linear(X * 100, TWICE)
    y[0, 1, 7, 9] += error * 100
    save(y, X * 100)
    report = check.json("in.npy out.npy --mode half_pixel --interp linear", code=code)
    assert (report["tensors"][0]["mismatched"], report["tensors"][0]["verdict"]) == (code, report["verdict"])
    check("in.npy out.npy", code=code)


def test_two_causes_that_explain_equally_are_both_in_the_first_line(check):
    save(X.repeat(4, 2).repeat(4, 3))
    first = check("in.npy out.npy --mode asymmetric --interp nearest", code=1).splitlines()[0]
    assert all(part in first for part in ("coordinate-mode", ", or ", "nearest-rule"))


def test_a_stated_tolerance_judges_either_way(check):
    save(faulty.linear(X, TWICE) + np.float32(5e-5))
    check("in.npy out.npy --mode half_pixel --atol 1e-5", code=1)
    save(faulty.linear(X, TWICE).round(2))
    check("in.npy out.npy --mode half_pixel", code=1)
    check("in.npy out.npy --mode half_pixel --atol 0.006")
    check("in.npy out.npy --mode asymmetric --atol 0.006", code=1)
    assert "give --mode" in check.refusal("in.npy out.npy --atol 0.006")
    assert "finite" in check.refusal("in.npy out.npy --mode half_pixel --atol nan")


def test_an_unknown_grid_is_measured_and_noise_is_not(check):
    save(faulty.linear(X, {2: 6, 3: 8}, faulty.old_axon))
    assert "1.75i + 0.875" in check("in.npy out.npy", code=1)
    save(np.random.default_rng(1).random((1, 3, 26, 36), "f4"))
    report = check.json("in.npy out.npy", code=1)
    assert (report["matches"], report["fit"], verified(report)) == ([], [], [])


def test_the_picture_and_the_page(check):
    save(faulty.linear(X, TWICE, faulty.inverted))
    check("in.npy out.npy --mode pytorch_half_pixel --heatmap a.png --html a.html", code=1)
    assert Image.open("a.png").height > 800
    assert "Measured from the data" in Path("a.html").read_text()
    assert "replace the input" in check.refusal("in.npy out.npy --html in.npy")


def test_a_probe_tells_apart_what_a_ramp_cannot(check):
    def own_code(x):
        return node.run_in_onnxruntime(x, {"mode": "cubic", "sizes": [1, 1, 8, 8], "cubic_coeff_a": -0.5})

    ramp = np.arange(24 * 24, dtype="f4").reshape(1, 1, 24, 24) % 24
    save(faulty.linear(ramp, {2: 8, 3: 8}), ramp)
    assert "--probe" in check("in.npy out.npy")
    assert sorted(os.listdir()) == ["in.npy", "out.npy"]
    check("in.npy out.npy --probe probe.npy")
    np.save("result.npy", own_code(np.load("probe.npy")))
    assert not check.json("probe.npy result.npy")["ambiguous"]


def test_files_that_do_not_describe_themselves(check):
    y = faulty.linear(X, TWICE)
    save(y)
    X.tofile("in.raw")
    y.tofile("out.raw")
    np.savetxt("out.txt", y.ravel())
    np.savez("both.npz", x=X, y=y)
    Path("out.json").write_text(json.dumps(y.tolist()))
    for line in (
        "in.npy out.json",
        "in.npy out.raw --shape 1,3,26,36",
        "in.raw out.npy --shape 1,3,13,18",
        "in.npy out.txt --shape 1,3,26,36",
        "in.npy out.raw --mode half_pixel --scales 1,1,2,2",
        "in.raw out.raw --dtype float32 --input-shape 1,3,13,18 --output-shape 1,3,26,36",
        "both.npz both.npz --input-name x --output-name y",
    ):
        assert check.json(line)["axes"] == [2, 3], line
    assert "--output-shape" in check.refusal("in.npy out.raw")
    assert "--input-shape" in check.refusal("out.txt in.npy")
    assert "--input-name" in check.refusal("both.npz out.npy")


@pytest.mark.parametrize(
    ("x", "y", "said"),
    [(X, X[0], "rank"), (X[:0], X[:0], "empty"), (X * np.nan, X * np.nan, "NaN"), (X * 0, X[..., :5] * 0, "constant")],
)
def test_data_that_can_say_nothing_gets_a_plain_sentence(check, x, y, said):
    save(y, x)
    message = check.refusal("in.npy out.npy")
    assert said in message and "in.npy" in message


def test_a_translation_holds_in_the_real_onnxruntime(check):
    report = check.json("translate 1,3,13,18 --like torch mode=bilinear align_corners=True size=26,36 --to onnxruntime")
    y = node.run_in_onnxruntime(X, report["translation"]["kwargs"])
    np.testing.assert_allclose(y, faulty.linear(X, TWICE, "align_corners"), atol=1e-5)


def test_with_no_equivalent_the_closest_is_given_with_its_error(check):
    line = "translate 1,20,20,3 --like tf1 method=bilinear size=30,30 --to torch"
    assert [part for part in ("Closest", "Error", "Reason") if part not in check(line, code=1)] == []
    report = check.json(line, code=1)
    assert report["translation"]["max_abs"] > 0.01
    assert not report["matches"]


@pytest.mark.parametrize("grid", ["half_pixel", "pytorch_half_pixel", "asymmetric"])
def test_a_fractional_scale_is_no_fault_unless_the_sizes_are_stated(check, grid):
    save(faulty.linear(X, {2: 22, 3: 30}, grid, {2: 1.7, 3: 1.7}))
    assert "scales of 1,1,1.7,1.7" in check(f"in.npy out.npy --mode {grid}")
    assert verified(check.json(f"in.npy out.npy --mode {grid} --sizes 22,30", code=1)) == ["scale-from-sizes"]


def test_align_corners_does_not_pass_as_asymmetric_at_some_scale(check):
    save(faulty.linear(X, {2: 19, 3: 26}, "align_corners"))
    assert verified(check.json("in.npy out.npy --mode asymmetric", code=1)) == ["coordinate-mode"]


@pytest.mark.parametrize("scales", ["2", "2,2"])
@pytest.mark.parametrize("lengths", [{}, {2: 26}, {1: 6, 3: 36}, {1: 6, **TWICE}])
def test_a_short_list_of_scales_does_not_follow_an_output_that_resized_the_wrong_axes(check, scales, lengths):
    save(faulty.linear(X, lengths))
    assert check.json(f"in.npy out.npy --mode half_pixel --scales {scales}", code=1)["verdict"] == "differ"


def test_a_short_list_of_scales_fits_either_layout_and_may_keep_an_axis(check):
    save(faulty.linear(X, {2: 26}))
    check("in.npy out.npy --mode half_pixel --scales 2,1")
    save(faulty.linear(X, TWICE).transpose(0, 2, 3, 1), X.transpose(0, 2, 3, 1))
    assert "axes [1, 2]" in check("in.npy out.npy --mode half_pixel --scales 2")


def test_a_short_list_of_scales_gives_a_raw_output_no_shape(check):
    np.save("in.npy", X)
    faulty.linear(X, TWICE).tofile("out.raw")
    assert "--output-shape" in check.refusal("in.npy out.raw --scales 2")


def test_a_roi_that_the_mode_ignores_is_pointed_out(check):
    save(faulty.linear(X, TWICE))
    assert "--roi has no effect" in check("in.npy out.npy --mode half_pixel --roi 0,0,.2,.2,1,1,.8,.8")
