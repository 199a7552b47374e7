"""Reading: each format beside its usual loader, and a JSON dump against a binary one as a whole process."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
import orjson
from onnx.numpy_helper import to_array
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
        for part in (_whole_process, _json, _tables, _large, _sets):
            yield from part(Path(scratch))


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _serde(values: Any) -> bytes:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def _lists(path: Path) -> np.ndarray:
    return np.array(json.loads(path.read_bytes()), float)


def _whole_process(folder: Path) -> Iterator[Row]:
    values, binary, text = _noise(1, 96, 250, 250), folder / "a.bin", folder / "b.json"
    binary.write_bytes(np.array([4, *values.shape], "<u4").tobytes() + values.tobytes())
    text.write_bytes(_serde({"shape": values.shape, "data": values.ravel()}))
    ours, peer = command("compare-tensors", binary, text), command("python", "-c", SCRIPT, binary, text)
    seconds = fastest(process(ours), process(peer), repeats=3)
    note = f"{peak_mib(ours):.0f} MiB against {peak_mib(peer):.0f}"
    yield Row("6 M floats, binary against JSON, whole process", seconds[0], "json.load script", seconds[1], note)


def _beside(work: str, path: Path, peer: str, load: Callable[[Path], object], repeats: int = 3) -> Row:
    def ours() -> object:
        found = ct.load(path)
        return found if isinstance(found, np.ndarray) else dict(found)

    seconds = fastest(ours, partial(load, path), repeats=repeats)
    return Row(work, seconds[0], peer, seconds[1])


def _json(folder: Path) -> Iterator[Row]:
    values, path = _noise(10, 317, 317), folder / "values.json"
    holes = np.where(values > 2, np.float32(np.nan), values)

    def keyed(path: Path) -> np.ndarray:
        return np.fromiter(json.loads(path.read_bytes()).values(), float)

    for kind, content, load in (
        ("nested lists", json.dumps(values.tolist()).encode(), _lists),
        ("pretty-printed", orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_INDENT_2), _lists),
        ("with NaN", json.dumps(holes.ravel().tolist()).encode(), _lists),
        ("with null", _serde(holes.ravel()), _lists),
        ("in quotes", json.dumps([*map(str, values.ravel().tolist())]).encode(), _lists),
        ("integers", _serde((values.ravel() * 9000).astype(int)), _lists),
        ("booleans", _serde(values.ravel() > 0), _lists),
        ("typed array", json.dumps(dict(enumerate(values.ravel().tolist())), separators=(",", ":")).encode(), keyed),
    ):
        path.write_bytes(content)
        yield _beside(f"load 1 M values of JSON, {kind}", path, "json.load", load)


def _tables(folder: Path) -> Iterator[Row]:
    values, path = _noise(3001, 333), folder / "values.txt"
    for kind, table, style in (
        ("savetxt", values, {}),
        ("CSV", values, {"fmt": "%.6f", "delimiter": ","}),
        ("CSV from Windows", values, {"fmt": "%.6f", "delimiter": ",", "newline": "\r\n"}),
        ("one a line", values.ravel(), {"fmt": "%g"}),
        ("padded columns", values, {"fmt": "%10.5f"}),
        ("a tab after each", values, {"fmt": "%g\t" * 333}),
    ):
        np.savetxt(path, table, **style)
        peer = partial(np.loadtxt, delimiter=style.get("delimiter"))
        yield _beside(f"load 1 M values of text, {kind}", path, "numpy.loadtxt", peer)


def _large(folder: Path) -> Iterator[Row]:
    values = _noise(9791, 1024)
    (path := folder / "large.json").write_bytes(_serde(values))
    yield _beside("load 10 M values of JSON", path, "json.load", _lists, repeats=2)
    np.savez_compressed(path := folder / "large.npz", x=values)
    yield _beside("load 10 M values, compressed npz", path, "numpy.load", lambda path: dict(np.load(path)))
    onnx.save_tensor(onnx.numpy_helper.from_array(values), path := folder / "large.pb")
    yield _beside("load 10 M values, TensorProto", path, "onnx", lambda path: to_array(onnx.load_tensor(path)))


def _sets(folder: Path) -> Iterator[Row]:
    def arrays(path: Path) -> object:
        return {name: np.array(values) for name, values in json.loads(path.read_bytes()).items()}

    def initializers(path: Path) -> object:
        return {proto.name: to_array(proto) for proto in onnx.load(path).graph.initializer}

    def dequantised(path: Path) -> object:
        return {found.name: gguf.dequantize(found.data, found.tensor_type) for found in gguf.GGUFReader(path).tensors}

    tensors = {f"layer.{k}.out": values for k, values in enumerate(_noise(10_000, 2, 32))}
    np.savez(folder / "set.npz", **tensors)
    save_file(tensors, folder / "set.safetensors")
    (folder / "set.json").write_bytes(_serde(tensors))
    protos = [onnx.numpy_helper.from_array(values, name) for name, values in tensors.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "set", [], [], protos)), folder / "set.onnx")
    _save_quantised(tensors, folder / "set.gguf")
    (folder / "set").mkdir()
    for name, values in tensors.items():
        np.save(folder / "set" / f"{name}.npy", values)
    for kind, name, peer, load in (
        ("npz", "set.npz", "numpy.load", lambda path: dict(np.load(path))),
        ("folder", "set", "numpy.load", lambda path: [*map(np.load, path.iterdir())]),
        ("safetensors", "set.safetensors", "safetensors", load_file),
        ("JSON", "set.json", "json.load", arrays),
        ("ONNX initializers", "set.onnx", "onnx", initializers),
        ("quantised GGUF", "set.gguf", "gguf", dequantised),
    ):
        yield _beside(f"load 10,000 small tensors, {kind}", folder / name, peer, load)
    np.savez(path := folder / "more.npz", **{f"out{k}": values for k, values in enumerate(_noise(100_000, 7))})
    yield _beside("load 100,000 small tensors, npz", path, "numpy.load", lambda path: dict(np.load(path)), 1)


def _save_quantised(tensors: dict[str, np.ndarray], path: Path) -> None:
    writer, scheme = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.Q8_0
    for name, values in tensors.items():
        writer.add_tensor(name, gguf.quantize(values, scheme), raw_dtype=scheme)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
