"""The tensors inside a module's nested arguments and results, in the order that the exporters flatten them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_is_leaf, tree_leaves, tree_map_only  # libraries register their containers there

from compare_tensors.readers.memory import as_side

Path = tuple[object, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each tensor and Python number, with the keys that lead to it."""
    members: Any = ()
    if isinstance(value, torch.Tensor | bool | int | float):
        yield path, value
    elif isinstance(value, Mapping):
        members = value.items()
    elif isinstance(value, list | tuple):
        members = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        members = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif not tree_is_leaf(value):
        members = enumerate(tree_leaves(value))
    for key, member in members:
        yield from leaves(member, (*path, key))


def tensors(value: Any) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(value) if isinstance(leaf, torch.Tensor)}


def flattened(value: Any) -> list[Any]:
    """Every leaf as torch.export counts them: None and text too."""
    return tree_leaves(value)


def with_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    return tree_map_only(torch.Tensor, change, value)


def subscripted(name: str, path: Path) -> str:
    """attention[0], output[logits]"""
    return name + "".join(f"[{key}]" for key in path)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    try:
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError):  # bfloat16, sparse, quantised, sharded
        side: Any = as_side(tensor)
        return side.array()


def onnx_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)


def as_onnx_array(value: torch.Tensor | float) -> np.ndarray:
    """ONNX has no complex numbers: the exporter gives them a last axis of two."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return as_array(torch.view_as_real(value.resolve_conj()) if value.is_complex() else value)


def from_onnx_array(array: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    tensor = torch.tensor(array if array.dtype.kind in "biuf" else array.astype(np.float32))
    return (torch.view_as_complex(tensor) if like.is_complex() else tensor).to(like.device, like.dtype)
