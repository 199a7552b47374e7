"""--heatmap and --html against the pyplot script that people write: three imshow panels and a histogram."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import compare_tensors as ct
from benchmarks.timing import Row, command, fastest, peak_mib, process

PEER = "pyplot imshow and hist"
PYPLOT = """
import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
import numpy as np

def plot(reference, candidate, path):
    error = np.abs(candidate - reference)
    channel = error.max(axis=(2, 3)).argmax()
    figure, axes = plt.subplots(1, 4, figsize=(16.4, 5), layout="constrained")
    for panel, values in zip(axes, (reference, candidate, error)):
        figure.colorbar(panel.imshow(values[0, channel]))
    axes[3].hist(error.ravel(), bins=50, log=True)
    figure.savefig(path)
    plt.close(figure)
"""
SCRIPT = PYPLOT + "import sys; plot(np.load(sys.argv[1]), np.load(sys.argv[2]), sys.argv[3])"


def rows() -> Iterator[Row]:
    peer: dict = {}
    exec(PYPLOT, peer)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        a, b, png, html = (Path(name, file) for file in ("a.npy", "b.npy", "out.png", "out.html"))
        for shape in ((1, 3, 224, 224), (1, 21, 520, 520), (1, 3, 4096, 4096)):
            reference = random.standard_normal(shape, np.float32)
            candidate = reference + random.standard_normal(shape, np.float32) * 1e-6
            candidate[0, 1, 100:110, 50:70] += 1
            size = "x".join(map(str, shape))
            report = ct.compare(reference, candidate, diagnose=False)
            picture, page, theirs = fastest(
                partial(report.save_heatmap, png),
                partial(report.save_html, html),
                partial(peer["plot"], reference, candidate, png),
                repeats=3,
            )
            yield Row(f"heatmap of {size}, in process", picture, PEER, theirs)
            yield Row(f"page of {size}, in process", page, PEER, theirs, f"{html.stat().st_size / 1e6:.1f} MB")
            np.save(a, reference)
            np.save(b, candidate)
            ours, script = command("compare-tensors", a, b, "--heatmap", png), [sys.executable, "-c", SCRIPT, a, b, png]
            seconds, theirs = fastest(process(ours, code=1), process(script), repeats=2)
            memory = f"{peak_mib(ours):.0f} MiB against {peak_mib(script):.0f}"
            yield Row(f"verdict, cause and heatmap of {size}, whole process", seconds, PEER, theirs, memory)
