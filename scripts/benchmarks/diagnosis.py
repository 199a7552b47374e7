"""A failing comparison with its cause named, against numpy.testing, which only says that it fails."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import compare_tensors as ct
from scripts.benchmarks.timing import Row, command, fastest, peak_mib, process


def _softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def _noise(shape: tuple[int, ...], seed: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def _framed(x: np.ndarray) -> np.ndarray:
    y = x * np.float32(0.6)
    y[..., 1:-1, 1:-1] = x[..., 1:-1, 1:-1]
    return y


# name -> (the causes that must be found, the fault)
FAULTS: dict[str, tuple[list[str], Callable[[np.ndarray], np.ndarray]]] = {
    "unrelated": ([], lambda x: _noise(x.shape)),
    "noise": ([], lambda x: x + _noise(x.shape) / 20),
    "NHWC bytes": (["axis-order"], lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape)),
    "BGR, normalised": (["reordered", "affine"], lambda x: (x[:, ::-1] - 1) / (2 + _noise((x.shape[1], 1, 1)) ** 2)),
    "softmax in bf16": (["activation", "precision"], lambda x: _softmax(x).astype(ml_dtypes.bfloat16).astype("f4")),
    "int8": (["quantized"], lambda x: np.rint(x / 0.05) * np.float32(0.05)),
    "border": (["border"], _framed),
}


def _numpy(reference: np.ndarray, candidate: np.ndarray) -> None:
    with contextlib.suppress(AssertionError):
        np.testing.assert_allclose(candidate, reference, rtol=1e-3, atol=3e-4)


def _row(work: str, reference: np.ndarray, candidate: np.ndarray, expected: list[str], repeats: int) -> Row:
    findings = ct.compare(reference, candidate).to_dict()["tensors"][0]["findings"]
    if [finding["cause"] for finding in findings if finding["verified"]] != expected:
        raise RuntimeError(f"{work}: expected {expected}, found {findings}")
    ours, plain, peer = fastest(
        partial(ct.compare, reference, candidate),
        partial(ct.compare, reference, candidate, diagnose=False),
        partial(_numpy, reference, candidate),
        repeats=repeats,
    )
    return Row(work, ours, "numpy.testing", peer, f"diagnosis adds {1000 * (ours - plain):.1f} ms")


def rows() -> Iterator[Row]:
    for size, shape, repeats in (("6 M", (4, 96, 125, 125), 3), ("4,096", (1, 16, 16, 16), 20)):
        x = _noise(shape, 0)
        for name, (expected, plant) in FAULTS.items():
            yield _row(f"{name}, {size} values", x, np.ascontiguousarray(plant(x)), expected, repeats)
    x = _noise((2_000_000, 3), 0)
    yield _row("softmax, 2 M rows of three", x, _softmax(x), ["activation"], 3)
    x = _noise((5,) * 8, 0)
    yield _row("axis order at rank 8", x, x.transpose(3, 0, 6, 1, 7, 2, 5, 4).copy(), ["axis-order"], 3)

    x = _noise((16, 64, 256, 256), 0)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "a.npy"), Path(folder, "b.npy")
        np.save(paths[0], x)
        np.save(paths[1], FAULTS["BGR, normalised"][1](x))
        argv = command("compare-tensors", *paths)
        script = "import sys, numpy as np; np.testing.assert_allclose(*map(np.load, sys.argv[1:]), 1e-3, 3e-4)"
        ours, peer = fastest(process(argv, 1), process(command("python", "-c", script, *paths), 1), repeats=1)
        yield Row("BGR, normalised, 256 MiB files", ours, "numpy.testing", peer, f"peak {peak_mib(argv):.0f} MiB")
