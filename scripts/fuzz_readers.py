"""The fuzz target: any file is either read, shown and reconciled, or refused with a ReadError that names it.

An input's first byte picks the file's name, and the rest is its content.
"""

import base64
import io
import json
import os
import pkgutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import atheris
import gguf
import numpy as np
import onnx
from safetensors.numpy import save

with atheris.instrument_imports(include=["compare_tensors"]):
    from compare_tensors import ReadError, readers
    from compare_tensors.core.tensor import ArrayTensor, Tensor
    from compare_tensors.options import Options
    from compare_tensors.readers import json_text, slicing
    from compare_tensors.report import contents

    for module in pkgutil.walk_packages(readers.__path__, f"{readers.__name__}."):
        import_module(module.name)

NAMES = ("a.bin", "a.json", "a.csv", "a.npy", "a.npz", "a.safetensors", "a.gguf", "a.pb")
X = np.float32([[1.5, -2, 0], [np.nan, 1e-7, 7]])
TEXTS = (
    '{"shape": [2, 3], "data": [1.5, null, -3e2, NaN, Infinity, 9007199254740993], "dtype": "float64"}',
    '{"a": [[1, 2], [3, 4]], "b": {"c": [true, false], "d": ["1", "NaN"]}, "e": [{"v": 1, "dim": [], "data": [1]}]}',
    '{"ort_tensor": {"cpuData": {"0": 15360, "1": "2"}, "type": "float16", "dims": [2], "strides": [1]}}',
    '{"bytes": [1, 0], "shape": [2], "dtype": {"Bool": "U8"}}',
    '[{"name": "a", "dimensions": "-1x2", "values": [ Final shape is 1x2 reported by the output allocator. 1, nan]}]',
    '{"outputs": [{"name": "a", "datatype": "FP16", "shape": [1], "parameters": {"binary_data_size": 2}}]}<<',
    '{"weight_map": {"a": "a.safetensors"}}',
    "Title\na;b\n1,5;-2,25\n\n0,125;nan;\n",
    '# note\n"1.5",2.000000\n3,4e-3 # more\n',
    "0\t1\n1.5\t 2.5\t\r\n-inf\t4\t\r\n",
    "x: tensor([[1.5000, -2.0000,  ...,  nan],\n ...,\n [1e-3, 2., ..., 7.]], size=(9, 9), dtype=torch.float16)",
    "{'a': [array([1.+2.j, 3.j]), np.float32(1)], 'b': <tf.Tensor: shape=(), dtype=int32, numpy=1>, 'c': 0.5}",
    "[[1.5 -2. ... 0.]\n [1 2 ... 3]], shape=[2, 5]\n[True]\nTensor[[1], u8]",
    "Tensor { cpuData: Float32Array(6) [ 1.5, 2n, ... 4 more items ], dims: [ 2, 3 ] }",
    "#define N 3\nconst int8_t x[2][N] = {{0xff, 010, 1}, {1, 2, 3}}; /* y */ float y[] = {0x1p2f, .5F};",
    "ggml_debug: x = (f32) ADD(a{9, 1, 1, 1}, }) = {9, 1, 1, 1}\n[\n[\n[1.5000, ..., 2.0000],\n],\n]\nsum = 9.500000\n",
)


def seeds(folder: Path) -> Iterator[bytes]:
    def written(write: Callable[..., None], *values: Any) -> bytes:
        write(buffer := io.BytesIO(), *values)
        return buffer.getvalue()

    yield from (text.encode() for text in TEXTS)
    yield np.uint32([2, 2, 3]).tobytes() + X.tobytes()
    yield from (written(write, X) for write in (np.save, np.savez, np.savez_compressed))
    yield save({"x": X, "y": X > 0})
    value = {"values": {"array": base64.b64encode(written(np.save, X)).decode()}}
    yield json.dumps({"lst": [["runner", [{"outputs": {"x": value}}]]]}).encode()
    outside = onnx.TensorProto(dims=[1], data_type=1, data_location=1)
    outside.external_data.add(key="location", value="a.bin")
    protos = [onnx.numpy_helper.from_array(X, "x"), onnx.helper.make_tensor("y", 7, [2], [1, -1]), outside]
    yield from (proto.SerializeToString() for proto in protos)
    yield onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], protos)).SerializeToString()
    writer, scheme = gguf.GGUFWriter(folder / "seed", "llama"), gguf.GGMLQuantizationType.Q8_0
    writer.add_token_list(["a"])
    writer.add_tensor("x", X)
    writer.add_tensor("q", gguf.quantize(np.ones((1, 32), "f4"), scheme), raw_dtype=scheme)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    yield (folder / "seed").read_bytes()


def try_one(folder: Path, data: bytes) -> None:
    choice = data[0] if data else 0
    path = folder / NAMES[choice % len(NAMES)]
    path.write_bytes(data[1:])
    # Short inputs must also reach what large files do: slices and blocks.
    slicing.SLICE_BYTES = json_text.BLOCK_BYTES = 40 if choice & 8 else 1 << 17
    try:
        readers.model_kind(path)
        side = readers.open_side(path)
        if isinstance(side, Tensor):
            readers.comparable(ArrayTensor(X), side)
            readers.comparable(side, side)
        found = contents.survey(str(path), side, Options())
        contents.lines(found)
    except ReadError as error:
        if not str(error).startswith(str(folder)) or "fit in memory" in str(error):
            raise
    finally:
        path.unlink()


def main() -> None:
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory(prefix="fuzz-") as scratch:
        folder, corpus = Path(scratch), Path(scratch, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds(folder)):
            for choice in (0, 9, 10):
                (corpus / f"{number}-{choice}").write_bytes(bytes([choice]) + seed)
        replaying = any(map(os.path.isfile, sys.argv[1:]))
        atheris.Setup(sys.argv + [str(corpus)] * (not replaying), lambda data: try_one(folder, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
