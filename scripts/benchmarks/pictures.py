"""--heatmap and --html against the pyplot script that people write, and --errors against subtracting and saving."""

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
    figure, axes = plt.subplots(1, 4, figsize=(16.4, 5), layout="constrained")
    worst = np.unravel_index(error.argmax(), error.shape)[:-2]
    for panel, values in zip(axes, (reference, candidate, error)):
        panel.plot(values) if values.ndim == 1 else figure.colorbar(panel.imshow(values[worst], aspect="auto"))
    axes[3].hist(error.ravel(), bins=50, log=True)
    figure.savefig(path)
    plt.close(figure)
"""
SCRIPT = PYPLOT + "import sys; plot(np.load(sys.argv[1]), np.load(sys.argv[2]), sys.argv[3])"


IMAGES = ((1, 3, 224, 224), (1, 21, 520, 520), (1, 3, 4096, 4096))
ODD_SHAPES = ((10,), (2_000_000,), (100_000, 3), (16, 4096, 7, 7), (4, 6, 8, 10, 50, 100))


def rows() -> Iterator[Row]:
    peer: dict = {}
    exec(PYPLOT, peer)
    with tempfile.TemporaryDirectory() as name:
        a, b, png, html = (Path(name, file) for file in ("a.npy", "b.npy", "out.png", "out.html"))
        for shape in (*IMAGES, *ODD_SHAPES):
            reference, candidate = _pair(shape)
            size = "x".join(map(str, shape))
            report = ct.compare(reference, candidate, diagnose=False)
            picture, page, theirs = fastest(
                partial(report.save_heatmap, png),
                partial(report.save_html, html),
                partial(peer["plot"], reference, candidate, png),
                repeats=3,
            )
            yield Row(f"heatmap of {size}, in process", picture, PEER, theirs)
            if shape not in IMAGES:
                continue
            yield Row(f"page of {size}, in process", page, PEER, theirs, f"{html.stat().st_size / 1e6:.1f} MB")
            seconds, theirs = fastest(partial(report.save_errors, a), partial(_subtract, reference, candidate, b))
            yield Row(f"errors of {size}, in process", seconds, "subtract and np.save", theirs)
            np.save(a, reference)
            np.save(b, candidate)
            ours, script = command("compare-tensors", a, b, "--heatmap", png), [sys.executable, "-c", SCRIPT, a, b, png]
            seconds, theirs = fastest(process(ours, code=1), process(script), repeats=2)
            memory = f"{peak_mib(ours):.0f} MiB against {peak_mib(script):.0f}"
            yield Row(f"verdict, cause and heatmap of {size}, whole process", seconds, PEER, theirs, memory)
        for form, path in (("heatmap", png), ("html", html)):
            many, few = fastest(*(partial(getattr(_set(n), f"save_{form}"), path) for n in (5000, 500)), repeats=2)
            yield Row(f"{form} of a set of 5,000", many, "ten of ours on 500", 10 * few, "1 or more is linear")


def _pair(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Rounding noise everywhere, and a fault in 200 values."""
    random = np.random.default_rng(0)
    reference = random.standard_normal(shape, np.float32)
    candidate = reference + random.standard_normal(shape, np.float32) * 1e-6
    if shape in IMAGES:
        candidate[0, 1, 100:110, 50:70] += 1
    else:
        candidate.ravel()[candidate.size // 2 :][:200] += 1
    return reference, candidate


def _set(count: int) -> ct.Report:
    reference, candidate = _pair((count, 8, 16, 16))
    return ct.compare(dict(enumerate(reference)), dict(enumerate(candidate * 1.01)), diagnose=False)


def _subtract(reference: np.ndarray, candidate: np.ndarray, path: Path) -> None:
    np.save(path, np.subtract(candidate, reference, dtype=np.float64))
