"""One tensor against another: whole processes, and in process."""

import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import orjson

import compare_tensors as ct
from benchmarks.timing import Row, command, fastest, peak_mib, process

JSON_SCRIPT = """
import json, sys, numpy as np
header = np.fromfile(sys.argv[1], "<u4", 4)
a = np.fromfile(sys.argv[1], "<f4", offset=16).reshape(header[1:])
b = json.load(open(sys.argv[2]))
np.testing.assert_allclose(np.array(b["data"], "f4").reshape(b["shape"]), a, 1e-3, 1e-5)
"""
NPY_SCRIPT = (
    "import sys, numpy as np; np.testing.assert_allclose(np.load(sys.argv[2]), np.load(sys.argv[1]), 1e-3, 1e-5)"
)
ALLCLOSE = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5)


def drifted(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    """A matching pair that is not identical, which would be a short cut."""
    rng = np.random.default_rng(0)
    reference = rng.standard_normal(shape, "f4")
    return reference, reference * (1 + rng.standard_normal(shape, "f4") * np.float32(1e-6))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from processes(Path(scratch))
    yield from large_arrays()
    yield from small_arrays()
    yield from other_arrays()


def processes(folder: Path) -> Iterator[Row]:
    a, b = folder / "a.bin", folder / "b.json"
    for shape, work, peer, script, repeats in [
        ((3, 4, 4), "tiny pair, command", "import numpy", "import numpy", 20),
        ((21, 530, 540), "6 M floats, binary against JSON, command", "json.load + assert_allclose", JSON_SCRIPT, 8),
    ]:
        reference, candidate = drifted(*shape)
        a.write_bytes(np.array([3, *shape], "<u4").tobytes() + reference.tobytes())
        b.write_bytes(orjson.dumps({"shape": shape, "data": candidate.ravel()}, option=orjson.OPT_SERIALIZE_NUMPY))
        contenders = command("compare-tensors", a, b), command("python", "-c", script, a, b)
        ours, theirs = fastest(*map(process, contenders), repeats=repeats)
        yield Row(work, ours, peer, theirs)
    a, b = folder / "a.npy", folder / "b.npy"
    reference, candidate = drifted(64, 1024, 1024)
    np.save(a, reference)
    for order, work in (("C", "two 256 MiB .npy, command"), ("F", "the same, one in Fortran order")):
        np.save(b, np.asarray(candidate, order=order))
        contenders = command("compare-tensors", a, b), command("python", "-c", NPY_SCRIPT, a, b)
        ours, theirs = fastest(*map(process, contenders), repeats=3)
        memory = "{:.0f} MiB against {:.0f}".format(*map(peak_mib, contenders))
        yield Row(work, ours, "np.load + assert_allclose", theirs, memory)


def large_arrays() -> Iterator[Row]:
    import torch
    from polygraphy.comparator import CompareFunc, IterationResult
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = logging.CRITICAL * 2
    reference, candidate = drifted(64, 1024, 1024)
    results = [IterationResult({"x": side}, runner_name="run") for side in (reference, candidate)]
    peers = {
        "assert_allclose": partial(ALLCLOSE, candidate, reference),
        "torch.testing": partial(
            torch.testing.assert_close, *map(torch.from_numpy, (candidate, reference)), rtol=1e-3, atol=1e-5
        ),
        "Polygraphy": partial(CompareFunc.simple(rtol=1e-3, atol=1e-5), *results),
    }
    wrong = candidate + np.random.default_rng(1).standard_normal(reference.shape, "f4") / 100
    asserting, matching, differing = fastest(
        partial(ct.assert_close, candidate, reference),
        partial(ct.compare, reference, candidate),
        partial(ct.compare, reference, wrong, diagnose=False),
    )
    times = {peer: fastest(run, repeats=1 if peer == "Polygraphy" else 3)[0] for peer, run in peers.items()}
    yield Row("256 MiB arrays, assert_close", asserting, "assert_allclose", times["assert_allclose"])
    for peer, seconds in times.items():
        yield Row("256 MiB arrays, compare", matching, peer, seconds)
    yield Row("the same, differing everywhere: full statistics", differing, "ours, matching", matching)
    noise = wrong - candidate  # 1% of the values
    half = reference.astype("f2").repeat(2, axis=0)
    for work, pair in {
        "256 MiB arrays with a deep network's noise": (reference, reference + noise / 1000),
        "256 MiB of float16 with a kernel's noise": (half, (reference + noise / 30).astype("f2").repeat(2, axis=0)),
    }.items():
        assert ct.compare(*pair).ok
        ours, theirs = fastest(partial(ct.compare, *pair), partial(ALLCLOSE, *pair[::-1], atol=1e-2), repeats=2)
        yield Row(f"{work}, compare", ours, "assert_allclose", theirs)


def small_arrays() -> Iterator[Row]:
    for shape in (100,), (4, 32, 32), (3, 224, 224):
        reference, candidate = drifted(*shape)
        calls = {
            "assert_close, tolerance stated": partial(ct.assert_close, candidate, reference, **ALLCLOSE.keywords),
            "assert_close": partial(ct.assert_close, candidate, reference),
            "compare": partial(ct.compare, reference, candidate),
        }
        for name, call in calls.items():
            ours, theirs = fastest(call, partial(ALLCLOSE, candidate, reference), repeats=300)
            yield Row(f"{reference.size:,} values, {name}", ours, "assert_allclose", theirs)


def other_arrays() -> Iterator[Row]:
    r, c = drifted(37, 311, 701)
    causal = np.tri(311, 701, dtype=bool)
    peaked, fields = np.exp(r * 12 - 70), np.float32([100, 100, 100, 100, 0.01, 100])
    whole = (r * 30).astype("i8")
    cases = {
        "8 M float64": (r.astype("f8"), c.astype("f8")),
        "8 M float16": (r.astype("f2"), c.astype("f2")),
        "8 M bfloat16 against float32": (r, c.astype(ml_dtypes.bfloat16)),
        "8 M uint8": (whole.astype("u1"), whole.astype("u1")),
        "8 M int64": (whole, whole.copy()),
        "8 M complex64": (r + 1j * c, c + 1j * r),
        "8 M, every other value": (r.repeat(2, 2)[..., ::2], c.repeat(2, 2)[..., ::2]),
        "8 M, one side transposed": (r, np.asfortranarray(c)),
        "8 M, masked with -inf": (np.where(causal, r, -np.inf), np.where(causal, c, -np.inf)),
        "8 M probabilities, down to 1e-45": (peaked, peaked * np.float32(1 + 1e-6)),
        "8 M, scores beside coordinates": tuple(side * fields for side in drifted(1_333_333, 6)),
        "80 M in rows of three": drifted(26_666_667, 3),
    }
    for work, (reference, candidate) in cases.items():
        ours, theirs = fastest(
            partial(ct.compare, reference, candidate), partial(ALLCLOSE, candidate, reference, rtol=1e-2)
        )
        yield Row(f"{work}, compare", ours, "assert_allclose", theirs)
