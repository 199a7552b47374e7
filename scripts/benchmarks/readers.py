"""Reading: each format beside its usual loader, and a JSON dump against a binary one as a whole process."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from safetensors.numpy import load_file, save_file

import compare_tensors as ct

from .timing import Row, command, fastest, peak_mib, process

SCRIPT = """
import json, sys, numpy as np
header = np.fromfile(sys.argv[1], "<u4", 5)
binary = np.fromfile(sys.argv[1], "<f4", offset=20).reshape(header[1:])
with open(sys.argv[2]) as file:
    text = json.load(file)
np.testing.assert_allclose(np.array(text["data"], "f4").reshape(text["shape"]), binary, rtol=1e-3, atol=1e-3)
"""


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        for part in (_whole_process, _json, _tables, _sets):
            yield from part(Path(scratch))


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _serde(values: Any) -> bytes:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def _whole_process(folder: Path) -> Iterator[Row]:
    values, binary, text = _noise(1, 96, 250, 250), folder / "a.bin", folder / "b.json"
    binary.write_bytes(np.array([4, *values.shape], "<u4").tobytes() + values.tobytes())
    text.write_bytes(_serde({"shape": values.shape, "data": values.ravel()}))
    ours, peer = command("compare-tensors", binary, text), command("python", "-c", SCRIPT, binary, text)
    seconds = fastest(process(ours), process(peer), repeats=3)
    note = f"{peak_mib(ours):.0f} MiB against {peak_mib(peer):.0f}"
    yield Row("6 M floats, binary against JSON, whole process", seconds[0], "json.load script", seconds[1], note)


def _beside(work: str, path: Path, peer: str, load: Callable[[Path], object]) -> Row:
    def ours() -> object:
        found = ct.load(path)
        return found if isinstance(found, np.ndarray) else dict(found)

    seconds = fastest(ours, partial(load, path), repeats=3)
    return Row(work, seconds[0], peer, seconds[1])


def _json(folder: Path) -> Iterator[Row]:
    values, path = _noise(10, 317, 317), folder / "values.json"
    holes = np.where(values > 2, np.float32(np.nan), values)

    def lists(path: Path) -> np.ndarray:
        return np.array(json.loads(path.read_bytes()), float)

    def keyed(path: Path) -> np.ndarray:
        return np.fromiter(json.loads(path.read_bytes()).values(), float)

    for kind, content, load in (
        ("nested lists", json.dumps(values.tolist()).encode(), lists),
        ("pretty-printed", orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_INDENT_2), lists),
        ("with NaN", json.dumps(holes.ravel().tolist()).encode(), lists),
        ("with null", _serde(holes.ravel()), lists),
        ("in quotes", json.dumps([*map(str, values.ravel().tolist())]).encode(), lists),
        ("integers", _serde((values.ravel() * 9000).astype(int)), lists),
        ("booleans", _serde(values.ravel() > 0), lists),
        ("typed array", json.dumps(dict(enumerate(values.ravel().tolist())), separators=(",", ":")).encode(), keyed),
    ):
        path.write_bytes(content)
        yield _beside(f"load 1 M values of JSON, {kind}", path, "json.load", load)


def _tables(folder: Path) -> Iterator[Row]:
    values, path = _noise(3001, 333), folder / "values.txt"
    for kind, table, style in (
        ("savetxt", values, {}),
        ("CSV", values, {"fmt": "%.6f", "delimiter": ","}),
        ("one a line", values.ravel(), {"fmt": "%g"}),
        ("padded columns", values, {"fmt": "%10.5f"}),
        ("a tab after each", values, {"fmt": "%g\t" * 333}),
    ):
        np.savetxt(path, table, **style)
        peer = partial(np.loadtxt, delimiter=style.get("delimiter"))
        yield _beside(f"load 1 M values of text, {kind}", path, "numpy.loadtxt", peer)


def _sets(folder: Path) -> Iterator[Row]:
    tensors = {f"layer.{k}.out": values for k, values in enumerate(_noise(10_000, 7, 9))}
    np.savez(folder / "set.npz", **tensors)
    save_file(tensors, folder / "set.safetensors")
    (folder / "set").mkdir()
    for name, values in tensors.items():
        np.save(folder / "set" / f"{name}.npy", values)
    work = "load 10,000 small tensors"
    yield _beside(f"{work}, npz", folder / "set.npz", "numpy.load", lambda path: dict(np.load(path)))
    yield _beside(f"{work}, folder", folder / "set", "numpy.load", lambda path: [*map(np.load, path.iterdir())])
    yield _beside(f"{work}, safetensors", folder / "set.safetensors", "safetensors", load_file)
