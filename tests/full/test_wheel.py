"""The wheel, installed by itself in a new environment outside the checkout."""

import shutil
import subprocess
import sys

import numpy as np

from tests.doc_examples import ROOT


def test_both_commands_run_from_the_wheel(tmp_path):
    def run(*argv, code=0):
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    )
    run(sys.executable, "-m", "build", "--outdir", "dist", "source")
    shutil.rmtree(tmp_path / "source")
    run(sys.executable, "-m", "venv", "env")
    tools = tmp_path / "env/bin"
    run(tools / "python", "-m", "pip", "install", "--quiet", *(tmp_path / "dist").glob("*.whl"))

    x = np.random.default_rng(0).random((1, 3, 8, 8), "f4")
    np.save(tmp_path / "a", x)
    np.save(tmp_path / "b", x[:, ::-1])
    assert "BGR" in run(tools / "compare-tensors", "a.npy", "b.npy", "--heatmap", "h.png", "--html", "p.html", code=1)
    assert (tmp_path / "h.png").read_bytes().startswith(b"\x89PNG")
    assert "<script" in (tmp_path / "p.html").read_text(encoding="utf-8")
    assert "pytorch_half_pixel" in run(tools / "resize-check", "--mode", "pytorch_half_pixel")
    for package in ("compare_tensors", "resize_impl"):
        assert list(tmp_path.glob(f"env/lib/*/site-packages/{package}/py.typed"))
