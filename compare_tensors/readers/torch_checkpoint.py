"""The checkpoints that torch's restricted loader refuses: a newer protocol, numpy values, arguments, DTensors.

The pickle is read as plain data, and the calls that are known to make a tensor or a container are followed by hand.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn
from zipfile import ZipInfo

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.tensor import ArrayTensor, Origin, Side, Tensor
from compare_tensors.core.wording import bracketed, shortened
from compare_tensors.readers import limits
from compare_tensors.readers.inert_pickle import Call, Stored, recorded
from compare_tensors.readers.memory import side_of, tensor_of
from compare_tensors.readers.source import Malformed, Source, checked_shape, library
from compare_tensors.readers.zip_entries import data_start

_STORAGES = {
    "Float": "f32",
    "Double": "f64",
    "Half": "f16",
    "BFloat16": "bf16",
    "Bool": "bool",
    "Byte": "u8",
    "Char": "i8",
    "Short": "i16",
    "Int": "i32",
    "Long": "i64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_LABEL = re.compile(
    r"(?:pathlib|datetime|uuid|_codecs)\..*|torch\.(?:device|torch_version\.TorchVersion)|numpy\.dtype"
    r"|(?:builtins|__builtin__)\.bytes"
)
_SPAN = re.compile(r"(?:builtins|__builtin__)\.(?:x?range|slice)")
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state")
_NUMPY = re.compile(r"numpy\._?core\.(?:multiarray\.(?:scalar|_reconstruct)|numeric\._frombuffer)")
_DAMAGED = "a tensor lies outside its storage, so the file is damaged; save or copy it again"


class _Unopened(Tensor):
    """Holds a member's place until it is wanted."""

    def __init__(self, opener: Callable[[], Tensor]) -> None:
        self.opener = opener


def read(source: Source, entries: Sequence[ZipInfo]) -> Side:
    """The entries must be uncompressed, and in this machine's byte order."""
    index = next(entry for entry in entries if entry.filename.endswith("/data.pkl"))
    if index.file_size > limits.HEADER_BYTES:
        raise Malformed(f"its pickle is over the limit of {limits.HEADER_BYTES >> 20} MiB; save only tensors")
    checkpoint = _Checkpoint(source, entries, index.filename.removesuffix("data.pkl"))
    pickled = recorded(source.read(data_start(source, index), index.compress_size))
    with library("torch file"):
        value = checkpoint.plain(pickled, 0)
    if checkpoint.unknown and not checkpoint.has_tensors:
        _refuse(checkpoint.unknown[0])
    return side_of(value, checkpoint.origin, _opened)


def _opened(value: object, origin: Origin) -> Tensor:
    if not isinstance(value, _Unopened):
        return tensor_of(value, origin)
    with library("tensor"):
        return value.opener()


def _refuse(name: str) -> NoReturn:
    raise Malformed(
        f"holds pickled objects ({shortened(name)}), which can run code and are never loaded; "
        "save only tensors, such as module.state_dict()"
    )


class _Checkpoint:
    def __init__(self, source: Source, entries: Sequence[ZipInfo], folder: str) -> None:
        self.source, self.origin = source, Origin("torch", source.path)
        self.records = {entry.filename.removeprefix(f"{folder}data/"): entry for entry in entries}
        self.unknown: list[str] = []
        self.has_tensors = False
        self._seen: dict[int, Any] = {}  # shared references can make a small pickle a huge tree

    def plain(self, value: Any, depth: int) -> Any:
        """With containers for the calls that make them, and a placeholder for every other call."""
        if not isinstance(value, Call | dict | list | tuple):
            return value
        if depth > limits.NESTING:
            raise Malformed(f"nested deeper than the limit of {limits.NESTING}, or it contains itself")
        if id(value) not in self._seen:
            self._seen[id(value)] = self._converted(value, depth + 1)
        return self._seen[id(value)]

    def _converted(self, value: Call | dict | list | tuple, depth: int) -> Any:
        if isinstance(value, list | tuple):
            return [self.plain(item, depth) for item in value]
        if isinstance(value, dict):
            return {key: self.plain(item, depth) for key, item in value.items()}
        name = value.name
        if name.startswith("torch.") and "._rebuild_" in name:
            self.has_tensors = True
            return _Unopened(partial(self._tensor, name, value.args))
        if _NUMPY.fullmatch(name):
            return _Unopened(lambda: tensor_of(_numpy_value(value), self.origin))
        if _LABEL.fullmatch(name):
            return name
        if name in _NAMESPACES:
            return self.plain(value.state, depth)
        if name == "torch.Size" or name in ("builtins.set", "__builtin__.set"):
            return self.plain(value.args[0], depth) if name == "torch.Size" else set(value.args[0])
        if name in ("collections.OrderedDict", "collections.defaultdict") or (value.items and not value.state):
            return {key: self.plain(item, depth) for key, item in value.items}
        if _SPAN.fullmatch(name):
            return self.plain(dict(zip(("start", "stop", "step"), value.args, strict=True)), depth)
        if name == "collections.deque":
            return self.plain(value.listed, depth)
        if name == "collections.Counter":
            return self.plain(value.args[0], depth)
        if not name.rpartition(".")[2].lstrip("_")[:1].isupper():  # a function: the file is more than data
            _refuse(name)
        self.unknown.append(name)
        return _Unopened(partial(_refuse, name))

    def _tensor(self, name: str, args: tuple[Any, ...]) -> Tensor:
        function = name.rpartition(".")[2]
        if function in _WRAPPERS:
            return self._tensor(args[0].name, args[0].args)
        if function == "_rebuild_from_type_v2":  # a subclass, or a tensor with attributes
            rebuild, kind, inner, state = args
            return self._shard(inner, state) if kind.name.endswith(".DTensor") else self._tensor(rebuild.name, inner)
        if function not in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            raise Malformed(f"made by {shortened(function)}, which is not read beside pickled objects; save it alone")
        storage, offset, shape, strides, _, _, *rest = args
        if function.endswith("v3"):
            dtype = parse_dtype(rest.pop(0).name)
        else:
            dtype = parse_dtype(_STORAGES[storage.args[1].name.removeprefix("torch.").removesuffix("Storage")])
        if any(rest):
            raise Malformed("a conjugated or negated view; call resolve_conj() and resolve_neg() before saving")
        return self._strided(storage, offset, checked_shape(shape), checked_shape(strides), dtype)

    def _strided(self, storage: Stored, offset: int, shape: tuple, strides: tuple, dtype: np.dtype) -> Tensor:
        if 0 in shape:
            return ArrayTensor(np.empty(shape, dtype), self.origin)
        record = self.records[storage.args[2]]
        last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if type(offset) is not int or offset < 0 or (last + 1) * dtype.itemsize > record.compress_size:
            raise Malformed(_DAMAGED)
        start = data_start(self.source, record) + offset * dtype.itemsize
        return self.source.tensor(start, shape, dtype, self.origin, strides)

    def _shard(self, args: tuple[Any, ...], state: Any) -> Tensor:
        """A DTensor is saved as the part that one process holds."""
        local = (state[1] if isinstance(state, tuple) else state)["_local_tensor"]
        tensor, shape = self._tensor(local.name, local.args), _lengths(args[2])
        if tensor.shape == shape:
            return tensor
        return tensor.noting(f"only one process's shard, {bracketed(tensor.shape)}, of a DTensor {bracketed(shape)}")


def _lengths(size: Any) -> tuple[int, ...]:
    return checked_shape(size.args[0] if isinstance(size, Call) else size)


def _numpy_value(call: Call) -> np.ndarray:
    function = call.name.rpartition(".")[2]
    if function == "scalar":
        (kind, data), shape, is_fortran = call.args, (), False
    elif function == "_frombuffer":
        data, kind, shape, order = call.args
        is_fortran = order == "F"
    else:
        _, shape, kind, is_fortran, data = call.state
    if not re.fullmatch(r"[biufc]\d{1,2}", kind.args[0]):
        raise Malformed("it holds text or objects, not numbers")
    data = data.args[0].encode("latin-1") if isinstance(data, Call) else data  # protocol 2 has no bytes
    dtype = np.dtype(kind.args[0]).newbyteorder(kind.state[1])
    return np.frombuffer(data, dtype).reshape(checked_shape(shape), order="F" if is_fortran else "C")
