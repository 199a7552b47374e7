"""Damaged and absurd files: each is refused by name, before anything large is allocated."""

import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import save

import compare_tensors as ct
from compare_tensors.readers import limits

X = np.arange(1, 7, dtype="f4").reshape(2, 3)


def written(write, *arguments, **named):
    write(buffer := io.BytesIO(), *arguments, **named)
    return buffer.getvalue()


def npy_claiming(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, header) + bytes(8)


def npz_claiming(size, field=24):
    content = bytearray(written(np.savez_compressed, x=X))
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + field, size)
    return content


def safetensors_with(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def png_claiming(side):
    content = bytearray(WHOLE["a.png"])
    struct.pack_into(">II", content, 16, side, side)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    return content


WHOLE = {
    "a.bin": np.uint32([2, 2, 3]).tobytes() + X.tobytes(),
    "a.npy": written(np.save, X),
    "a.npz": written(np.savez, x=X),
    "a.safetensors": save({"x": X}),
    "a.pb": onnx.numpy_helper.from_array(X, "x").SerializeToString(),
    "a.json": json.dumps({"shape": [2, 3], "data": X.tolist()}).encode(),
    "a.png": written(Image.fromarray(X.astype("u1")).save, "PNG"),
}
FOUR_BYTES = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
BROKEN = {
    "empty.bin": (b"", "empty"),
    "page.npy": (b"\n<!DOCTYPE html><html>", "HTML"),
    "pointer.safetensors": (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d\n", "Git LFS"),
    "powershell.bin": (WHOLE["a.bin"].decode("latin-1").encode("utf-16"), "PowerShell"),
    "huge.bin": (struct.pack("<4I", 3, *[2**32 - 1] * 3), "rten"),
    "huge.npy": (npy_claiming((10**6, 10**6)), "needs 4,000,000,000,000"),
    "absurd.npy": (npy_claiming((10**20, 0)), "absurd"),
    "rank.npy": (npy_claiming((1,) * 33), "limit of 32"),
    "twice.npy": (WHOLE["a.npy"] * 2, "does not cover"),
    "objects.npy": (written(np.save, np.array([{}])), "pickled"),
    "words.npy": (written(np.save, np.array(["a"])), "not numbers"),
    "bomb.npz": (npz_claiming(2**32 - 2), "limit of 2 GiB"),
    "false.npz": (npz_claiming(2**31 - 2), "does not cover"),
    "flipped.npz": (WHOLE["a.npz"].replace(X.tobytes(), X[::-1].tobytes()), "checksum"),
    "header.safetensors": (struct.pack("<Q", 2**60) + b"{}", "limit of 100 MiB"),
    "huge.safetensors": (safetensors_with({"x": {**FOUR_BYTES, "shape": [2**40]}}, bytes(4)), "needs"),
    "overlap.safetensors": (safetensors_with({"x": FOUR_BYTES, "y": FOUR_BYTES}, bytes(4)), "overlap"),
    "many.gguf": (b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0), "limit of 1,000,000"),
    "string.gguf": (b"GGUF" + struct.pack("<IQQQ", 3, 1, 1, 2**40), "damaged"),
    "huge.pb": (onnx.TensorProto(dims=[2**40], data_type=1, float_data=[1]).SerializeToString(), "fewer values"),
    "sequence.pb": (onnx.numpy_helper.from_list([X], "s").SerializeToString(), "sequence"),
    "huge.png": (png_claiming(10**5), "pixels"),
    "many.json": (b"[" + b"[1]," * 2_000_000 + b"{}]", "limit of 1,000,000"),
    "ragged.json": (b"[" + b"[1]," * 2_000_000 + b'"x"]', "ragged"),
    "scalars.json": (b"[" + b"1," * 1_000_000 + b"{}]", "limit of 1,000,000"),
    "deep.json": (b"[" * 8_000_000, "limit of 64"),
    "rank.json": (b'{"data": [1], "shape": [' + b"1," * 1_000_000 + b"1]}", "limit of 32"),
    "name.json": (b'{"%b": {"a": 1}}' % (b"k" * 2000), "limit of 1,024"),
    "many.safetensors": (safetensors_with([{}] * 1_000_003), "limit of 1,000,000"),
    "many.onnx": (b"\x08\x08\x3a\x80\x80\x80\x01" + b"\x2a\x00" * 2**20, "limit of 1,000,000"),
    "many.npz": (b"PK\x03\x04PK\x06\x06" + struct.pack("<28xQ", 2**20), "limit of 1,000,000"),
    "overlap.npz": (npz_claiming(2**20, field=20), "overlap"),
    "rank.gguf": (b"GGUF" + struct.pack("<IQQQI", 3, 1, 0, 0, 2**31), "limit of 32"),
    "arrays.pkl": (pickle.dumps([1.0]), "never loaded"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken(saved, refused, name):
    refused(saved(BROKEN[name][0], name), BROKEN[name][1])


def test_every_refusal_fits_under_a_cap_on_memory_and_time(saved):
    script = """
import resource, sys, numpy, onnx, PIL.Image, compare_tensors as ct
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        dict(ct.load(path))
    except ct.ReadError as error:
        print("memory" if "not fit in memory" in str(error) else "refused")
"""
    paths = [saved(content, name) for name, (content, _) in BROKEN.items()]
    output = subprocess.check_output(
        [sys.executable, "-c", script, *paths], env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    )
    assert output.split() == [b"refused"] * len(BROKEN)


@pytest.mark.parametrize("name", WHOLE)
def test_a_cut_file_never_matches_itself(saved, name):
    whole = WHOLE[name]
    assert ct.compare(saved(whole, name), saved(whole, name)).ok
    for length in range(whole.index(b"IDAT") + 8 if name == "a.png" else len(whole)):
        path = saved(whole[:length], name)
        try:
            assert ct.compare(path, path).to_dict()["verdict"] == "incomplete", length
        except ct.ReadError as error:
            assert name in str(error)


def test_what_is_not_a_file(tmp_path, refused):
    refused(tmp_path, "no tensors")
    refused(tmp_path / "absent", "no such file")
    refused(os.devnull, "not a regular file")


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [
        (b'{"a": [1', 2**32 + 1, "limit of 4 GiB"),
        (b"GGUF" + struct.pack("<IQQQIIQ", 3, 1, 1, 0, 9, 0, 2**27), 2**28, "limit of 100 MiB"),
    ],
)
def test_limits_on_size(saved, refused, start, size, words):
    os.truncate(path := saved(start.ljust(4096)), size)  # a hole, which takes no room
    refused(path, words)


def test_a_name_twice_in_safetensors(saved, refused):
    text = json.dumps({"x": FOUR_BYTES, "y": {**FOUR_BYTES, "data_offsets": [4, 8]}}).replace('"y"', '"x"').encode()
    refused(saved(struct.pack("<Q", len(text)) + text + bytes(8)), "damaged")


def test_a_file_that_shrinks_once_it_is_open(saved):
    found = ct.load(path := saved(save({f"t{k:04}": X for k in range(3000)})))
    os.truncate(path, 100)
    with pytest.raises(ct.ReadError, match="t2999: the file shrank"):
        found["t2999"]


def test_the_limit_on_tensors(saved, refused, monkeypatch):
    monkeypatch.setattr(limits, "TENSORS", 2)
    refused(saved(written(np.savez, X, X, X)), "limit of 2 tensors")


def test_a_name_stored_twice_hides_nothing(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w") as archive, pytest.warns(UserWarning):
        archive.writestr("x.npy", written(np.save, 1))
        archive.writestr("x.npy", written(np.save, 2))
    assert dict(ct.load(path)) == {"x": 1, "x#2": 2}


def test_the_message_names_the_extra_when_torch_is_absent(tmp_path, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with zipfile.ZipFile(path := tmp_path / "a.bin", "w") as archive:
        archive.writestr("a/data.pkl", b"")
    refused(path, r"\[torch\]")
