"""`run` and `shape`, and the arguments that they share with `translate`."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import compare_tensors as ct
from compare_tensors.cli.resize_arguments import parse_settings

RAMP = np.array([[[[0, 4]]]], "f4")


@pytest.mark.parametrize(
    "typed",
    [
        ["size=64,48", "mode=bilinear"],
        ["size=64x48", "MODE=bilinear"],
        ["size=(64,", "48),", "mode='bilinear'"],
        ["size=[64, 48], mode=bilinear"],
        ["size", "=", "64", "48", "mode=:bilinear"],
        ["size={64, 48}", "mode=InterpolationMode.bilinear"],
    ],
)
def test_arguments_are_read_as_people_type_them(typed):
    assert parse_settings(typed) == {"size": [64, 48], "mode": "bilinear"}


def test_values_keep_their_kind():
    typed = ["a=True", "b=none", "c=1/4", "d=-0.5", "e=nearest-exact", "f=box", "g=(3,)", "align-corners=0", "h=1e-1"]
    expected = {"a": True, "b": None, "c": 0.25, "d": -0.5, "e": "nearest-exact", "f": "box", "g": [3], "h": 0.1}
    assert parse_settings(typed) == expected | {"align_corners": 0}


@given(st.lists(st.floats(allow_nan=False) | st.integers(-(10**9), 10**9), min_size=2, max_size=5))
def test_a_python_list_reads_back(values):
    assert parse_settings([f"scales={values!r}"]) == {"scales": values}


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("1,3,65,33 --like mxnet mode=odd_scale scale_height=0.5 scale_width=0.5", "[1, 3, 33, 17]"),
        ("1x3x90x90 --like PyTorch scale_factor=0.7", "[1, 3, 62, 62]"),
        ("1,3,90,90 --like ort scales=1,1,0.7,0.7", "[1, 3, 63, 63]"),
        ("480,640,3 --like cv2 dsize=100,50 interpolation=cv2.INTER_AREA", "[50, 100, 3]"),
    ],
)
def test_shape(check, line, printed):
    assert check(f"shape {line}") == printed + "\n"
    assert str(check.json(f"shape {line}")["output_shape"]) == printed


def test_shape_loads_no_compiler_and_no_runtime(run):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = run("resize-check", "shape", "1,3,8,8", "--like", "torch", "size=4", code=0, env=environment)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "resize_impl" in loaded
    assert not loaded & {"numba", "llvmlite", "onnx", "onnxruntime", "matplotlib"}


@pytest.mark.parametrize("suffix", [".npy", ".bin", ".json", ".pb", ".safetensors"])
def test_run_writes_what_is_read_back(check, suffix):
    np.save("in.npy", RAMP)
    assert check(f"run in.npy -o out{suffix} --like torch mode=bilinear size=1,4").startswith(f"Wrote out{suffix}")
    saved = ct.load(f"out{suffix}")
    assert (saved["output"] if suffix == ".safetensors" else saved).tolist() == [[[[0, 1, 3, 4]]]]


def test_run_equals_pillow_on_a_png(check):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), "u1"))
    image.save("in.png")
    check("run in.png -o out.png --like pillow size=12x9 resample=Image.Resampling.LANCZOS")
    assert np.array_equal(Image.open("out.png"), image.resize((12, 9), Image.Resampling.LANCZOS))


def test_run_reads_raw_bytes_whole_numbers_in_text_and_members(check):
    RAMP.tofile("in.raw")
    Path("in.json").write_text("[[[[0, 1]]]]")
    np.savez("in.npz", a=RAMP, b=-RAMP)
    for source, last in (("in.raw --dtype f32 --shape 1,1,1,2", 3), ("in.json", 0.75), ("in.npz --name b", -3)):
        check(f"run {source} -o out.npy --like torch mode=bilinear size=1,4")
        assert np.load("out.npy")[0, 0, 0, 2] == last
    assert "a, b with --name" in check.refusal("run in.npz -o out.npy --like torch size=2")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-o out.npy --like trch size=4", "Did you mean 'torch'"),
        ("-o out.npy --like torch sise=4", "Did you mean 'size'"),
        ("-o out.npy --like torch size=4 mode=bilinar", "Did you mean 'bilinear'"),
        ("-o out.npy --like torch scale_factor=0", "positive"),
        ("-o out.npy --like torch scale_factor=-2", "positive"),
        ("-o out.npy --like torch scale_factor=nan", "finite"),
        ("-o out.npy --like torch size=4 scale_factor=2", "not both"),
        ("-o out.npy --like torch", "either size or scale_factor"),
        ("-o out.npy --like torch size=4 mode=trilinear", "rank"),
        ("-o out.npy --like torch size=2000000,2000000", "ask for a smaller size"),
        ("-o out.npy --like torch bilinear", "NAME=VALUE"),
        ("-o out.npy --like torch size=4 size=5", "twice"),
        ("-o in.npy --like torch size=4", "replace the input"),
        ("-o out.doc --like torch size=4", "use .npy"),
        ("-o out.png --like torch size=4", "uint8"),
    ],
)
def test_run_refuses_by_name_and_writes_nothing(check, line, said):
    np.save("in.npy", RAMP)
    message = check.refusal(f"run in.npy {line}")
    assert said in message
    assert os.listdir() == ["in.npy"]
    assert np.array_equal(np.load("in.npy"), RAMP)


def test_help_lists_the_jobs_and_a_frameworks_arguments(check):
    assert all(f"resize-check {job} " in check("--help") for job in ("run", "shape", "translate", "audit", "grade"))
    assert "INTER_AREA" in check("run --like opencv --help")
    assert "tensorflow1" in check("shape --help")


def test_the_page_of_conventions_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "resize_conventions.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["page"](), "run: python scripts/resize_conventions.py"
    assert "| `mode=bicubic, antialias=True` | cubic (a = -0.5), antialiased | half_pixel | renormalise |" in page
