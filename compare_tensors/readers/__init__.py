"""Files and in-memory values as tensors. A format's module, and its library, load only when a file calls for them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.errors import ReadError
from compare_tensors.core.files import PathLike
from compare_tensors.core.tensor import Shape, Side, Tensor, TensorSet
from compare_tensors.options import Options, parse_integers
from compare_tensors.readers import detect
from compare_tensors.readers.converted import runtime_of
from compare_tensors.readers.source import Partial, blaming

__all__ = ["Arrays", "comparable", "load", "model_kind", "open_pair", "open_side", "reconcile", "settle", "visible"]


def open_side(path: PathLike | Side, dtype: Any = None, shape: Sequence[int] | str | None = None) -> Side:
    """A file, a folder, a pipe or `-`. Raw bytes that nothing describes come as uint8, with `origin.raw` set."""
    if isinstance(path, Tensor | TensorSet):
        side = path
    elif os.path.isdir(path):
        from compare_tensors.readers.folder import open_folder

        side = open_folder(os.fspath(path))
    elif os.fspath(path) != "-" and os.path.isfile(path):
        if dtype is None and (runtime := runtime_of(path)):
            raise ReadError(f"{path}: a model for {runtime}, not saved tensors; compare it with its ONNX model")
        side = detect.open_file(os.fspath(path))
    else:
        side = _open_other(os.fspath(path))
    if dtype is None and shape is None:
        return side
    from compare_tensors.readers.describe import described

    return described(side, *_parsed(dtype, shape))


def _open_other(path: str) -> Side:
    from compare_tensors.readers import streams

    with blaming(path):
        path = streams.copied(path) if streams.is_stream(path) else path
    return detect.open_file(path)


def open_pair(reference: PathLike | Side, candidate: PathLike | Side, options: Options) -> tuple[Side, Side]:
    flags = [
        _parsed(options.reference_dtype, options.reference_shape),
        _parsed(options.candidate_dtype, options.candidate_shape),
    ]
    if options.dtype is None and options.shape is None:
        return open_side(reference, *flags[0]), open_side(candidate, *flags[1])
    from compare_tensors.readers.describe import described_pair

    return described_pair((open_side(reference), open_side(candidate)), flags, _parsed(options.dtype, options.shape))


def _parsed(dtype: Any, shape: Any) -> tuple[np.dtype | None, Shape | None]:
    lengths = None if shape is None else parse_integers(shape, "--shape", -1)
    return None if dtype is None else parse_dtype(dtype), lengths


def comparable(reference: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
    """As `reconcile`, but where a printout has `...`, both sides are cut down to the places that it shows."""
    if isinstance(reference, Partial) or isinstance(candidate, Partial):
        from compare_tensors.readers.excerpt import cut_alike

        reference, candidate = cut_alike(reference, candidate)
        return _signed(reference, "the reference"), _signed(candidate, "the candidate")
    return reconcile(reference, candidate)


def visible(tensor: Tensor) -> Tensor:
    """To describe a lone tensor: as `settle`, but of a printout with `...`, the values that it shows."""
    return tensor.visible() if isinstance(tensor, Partial) else settle(tensor)


def reconcile(reference: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
    """Give each side the dtype and shape that only the other recorded."""
    for tensor in (reference, candidate):
        if isinstance(tensor, Partial):
            raise tensor.refusal()
    reference, candidate = _with_channel(reference, candidate), _with_channel(candidate, reference)
    if not all(tensor.origin.typed and tensor.origin.shaped for tensor in (reference, candidate)):
        from compare_tensors.readers.reconciling import reconciled

        reference, candidate = reconciled(reference, candidate)
    return _signed(reference, "the reference"), _signed(candidate, "the candidate")


def _with_channel(tensor: Tensor, other: Tensor) -> Tensor:
    """Libraries read a grey image as [H, W] or as [H, W, 1]."""
    is_grey = tensor.origin.format in ("png", "jpeg") and other.shape == (*tensor.shape, 1)
    return tensor.reshaped(other.shape) if is_grey else tensor


def _signed(tensor: Tensor, role: str) -> Tensor:
    """With each note saying whose it is, since a report lists both sides' together."""
    if not tensor.origin.notes:
        return tensor
    owner = f"{tensor.origin.path or role}: "
    signed = tensor.noting()
    signed.origin = replace(tensor.origin, notes=tuple(owner + n.removeprefix(owner) for n in tensor.origin.notes))
    return signed


def settle(tensor: Tensor) -> Tensor:
    """For a tensor with no other side: a ReadError if it is raw bytes that nothing describes."""
    if not tensor.origin.raw:
        return tensor
    from compare_tensors.readers.reconciling import settled

    return settled(tensor)


def model_kind(path: PathLike) -> str | None:
    """'onnx' or 'pt2' for a model that can be run, None for anything else."""
    return detect.model_kind(os.fspath(path))


def load(path: PathLike, dtype: Any = None, shape: Sequence[int] | str | None = None) -> np.ndarray | Arrays:
    side = open_side(path, dtype, shape)
    return Arrays(side) if isinstance(side, TensorSet) else _array(side)


class Arrays(Mapping[str, np.ndarray]):
    """Arrays by name, each read when it is asked for."""

    def __init__(self, tensors: TensorSet) -> None:
        self.tensors = tensors

    def __getitem__(self, name: str) -> np.ndarray:
        return _array(self.tensors.openers[name]())

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def __repr__(self) -> str:
        return f"<{len(self):,} arrays in {self.tensors.origin.path}>"


def _array(tensor: Tensor) -> np.ndarray:
    try:
        values = (settle(tensor) if tensor.origin.raw else tensor).array()
        flags = values.flags
        return values if flags.writeable and flags.aligned else values.copy("K")
    except MemoryError:
        with blaming(tensor.origin.path or "the array"):
            raise
