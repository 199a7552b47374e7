"""Reading a .pt2 archive as data: its graph is JSON, and its weights are raw bytes.

`torch.export.load` is never used. It unpickles without limits, evaluates the file's size expressions and guards as
Python, and loads any compiled library that the archive holds.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from compare_tensors.core.errors import ReadError
from compare_tensors.core.files import PathLike

_GREATEST_EXPANSION = 200  # torch stores its members uncompressed
# The numbers of torch._export.serde.schema.ScalarType.
_DTYPE_NAMES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1)),
    **dict(enumerate(("complex32", "complex64", "complex128", "bool", "bfloat16"), 9)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"), 28)),
    **dict(enumerate(("float8_e8m0fnu", "uint32", "uint64"), 33)),
}


@dataclass(frozen=True)
class Archive:
    label: str
    graph_module: Mapping[str, Any]  # as the JSON has it
    ranges: Mapping[str, Any]  # the least and greatest length of each dynamic axis, by its symbol
    weights: Mapping[str, Any]  # parameters, buffers and constants, by their paths in the module
    example: Any  # the (args, kwargs) that it was exported with; None if they are missing or not safe to load
    trusted: bool


def dtype_numbered(number: int) -> torch.dtype:
    return getattr(torch, _DTYPE_NAMES[number])


def read_archive(path: PathLike, trust: bool) -> Archive:
    label = os.fspath(path)
    try:
        with zipfile.ZipFile(path) as file:
            return _Reader(file, label, trust).archive()
    except ReadError:
        raise
    except OSError as error:
        raise ReadError(f"{label}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise ReadError(
            f"{label}: not a whole .pt2 program ({error!r:.100}); save it again with torch.export.save"
        ) from error


def distrusted(label: str, what: str) -> ReadError:
    return ReadError(f"{label}: {what}, which could run code on this machine; pass --trust if you trust its source")


class _Reader:
    def __init__(self, file: zipfile.ZipFile, label: str, trust: bool) -> None:
        self.file, self.label, self.trust = file, label, trust
        self.members = {member.filename.partition("/")[2]: member for member in file.infolist()}
        self.memory: dict[str, torch.Tensor] = {}  # tied weights share a member

    def archive(self) -> Archive:
        if sum(member.file_size for member in self.file.infolist()) > _GREATEST_EXPANSION * os.path.getsize(self.label):
            raise ReadError(f"{self.label}: it unpacks to over {_GREATEST_EXPANSION} times its size; save it again")
        names = [name[7:-5] for name in self.members if name.startswith("models/") and name.endswith(".json")]
        if "model" not in names and len(names) != 1:
            raise ReadError(
                f"{self.label}: it holds {len(names)} exported programs; "
                "save just one with torch.export.save, in torch 2.8 or newer"
            )
        name = "model" if "model" in names else names[0]
        program = json.loads(self.read(f"models/{name}.json"))
        weights = self.tensors("weights", name) | self.tensors("constants", name)
        try:
            example = self.unpickled(f"data/sample_inputs/{name}.pt")
        except (KeyError, ReadError):
            example = None
        return Archive(self.label, program["graph_module"], program["range_constraints"], weights, example, self.trust)

    def read(self, name: str) -> bytes:
        return self.file.read(self.members[name])

    def unpickled(self, name: str) -> Any:
        data = io.BytesIO(self.read(name))
        try:
            return torch.load(data, map_location="cpu", weights_only=not self.trust)
        except Exception as error:  # a pickle can fail in any way
            if self.trust:
                raise ReadError(f"{self.label}: its member {name!r} does not load ({error!r:.200})") from error
            raise distrusted(self.label, f"its member {name!r} pickles more than tensors") from error

    def tensors(self, kind: str, name: str) -> dict[str, Any]:
        folder = f"data/{kind}/"
        if f"{folder}{name}.pt" in self.members:  # torch 2.8
            return dict(self.unpickled(f"{folder}{name}.pt"))
        entries = json.loads(self.read(f"{folder}{name}_{kind}_config.json"))["config"]
        return {key: self.tensor(folder + entry["path_name"], entry) for key, entry in entries.items()}

    def tensor(self, member: str, entry: Mapping[str, Any]) -> Any:
        if entry["use_pickle"]:
            return self.unpickled(member)
        facts = entry["tensor_meta"]
        dtype = dtype_numbered(facts["dtype"])
        sizes, strides = ([number["as_int"] for number in facts[key]] for key in ("sizes", "strides"))
        if 0 in sizes:
            return torch.empty(sizes, dtype=dtype)
        if member not in self.memory:
            self.memory[member] = torch.frombuffer(bytearray(self.read(member)), dtype=torch.uint8)
        return self.memory[member].view(dtype).as_strided(sizes, strides, facts["storage_offset"]["as_int"])
