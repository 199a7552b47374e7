"""--heatmap and --html on real runs of both commands."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resize_impl as ri

DEEPLAB = Path(__file__).parents[2] / "examples" / "deeplab.py"
BOTH = ("--heatmap", "out.png", "--html", "out.html")


def drawn(done, folder):
    """The page, once the picture is seen to carry the verdict that was printed."""
    with Image.open(folder / "out.png") as image:
        assert image.text["Title"] == done.stdout.splitlines()[0]
    return (folder / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("backend", "kept"), [("svg", "svg"), ("module://matplotlib_inline.backend_inline", None), ("gone", None)]
)
def test_a_picture_needs_no_pyplot_and_leaves_the_backend_alone(run, tmp_path, monkeypatch, backend, kept):
    monkeypatch.setenv("MPLBACKEND", backend)
    script = f"""
import os, sys, compare_tensors as ct
ct.compare({{"$中^$": [1]}}, {{"$中^$": [2]}}).save_heatmap("out.png")
assert "matplotlib.pyplot" not in sys.modules
assert os.environ["MPLBACKEND"] == {backend!r}
if {kept!r}:
    assert sys.modules["matplotlib"].get_backend() == {kept!r}
"""
    assert not run(Path(sys.executable).name, "-c", script, code=0).stderr
    assert (tmp_path / "out.png").exists()


def test_a_model_against_a_dump(run, tmp_path):
    run(Path(sys.executable).name, DEEPLAB, ".", code=0)
    page = drawn(run("compare-tensors", "deeplab.onnx", "rten-dump", *BOTH, code=1), tmp_path)
    assert all(f">{culprit}</button>" in page for culprit in ("up1", "up2"))
    assert page.count('id="payload-') == 8  # the six tensors that differ, and the two replays


def test_two_sets_with_a_slice_and_a_mask(run, tmp_path):
    values = np.arange(600.0).reshape(2, 15, 20)
    np.savez(tmp_path / "a.npz", same=values, other=values)
    np.savez(tmp_path / "b.npz", same=values, other=np.asfortranarray(values + 9))
    np.save(tmp_path / "mask.npy", values % 2 == 0)
    done = run("compare-tensors", "a.npz", "b.npz", "--mask", "mask.npy", "--slice", ":,3:9", *BOTH, code=1)
    assert drawn(done, tmp_path).count('id="payload-') == 1


def test_a_resize_that_is_not_the_stated_one(run, tmp_path):
    image = np.random.default_rng(0).random((1, 2, 9, 9), np.float32)
    np.save(tmp_path / "in.npy", image)
    np.save(tmp_path / "out.npy", ri.emulate("torch", image, mode="bilinear", size=(20, 20), align_corners=True))
    page = drawn(run("resize-check", "in.npy", "out.npy", "--mode", "half_pixel", *BOTH, code=1), tmp_path)
    assert "verified: coordinate-mode" in page
    assert page.count('id="payload-') == 1
