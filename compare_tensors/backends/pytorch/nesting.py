"""The tensors inside a module's nested arguments and results, in the order that the exporters flatten them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_is_leaf, tree_leaves, tree_map_only  # libraries register their containers there

from compare_tensors.core.tensor import Origin
from compare_tensors.readers import containers
from compare_tensors.readers.memory import as_side, tensor_of
from compare_tensors.readers.source import Malformed

Path = tuple[object, ...]


class Unread(NamedTuple):
    """A result that may hold values, but cannot be looked into."""

    reason: str


def _ends(value: object, path: Path) -> Iterator[tuple[Path, Any]]:
    """All that is not one of the exporters' containers, with the keys that lead to it."""
    if isinstance(value, torch.Tensor | bool | int | float):
        members = None
    elif (members := containers.children(value)) is None and not tree_is_leaf(value):
        members = list(enumerate(tree_leaves(value)))
    if members is None:
        yield path, value
    for key, member in members or ():
        yield from _ends(member, (*path, key))


def leaves(value: object) -> Iterator[tuple[Path, Any]]:
    """Each tensor and Python number among a module's arguments, and the tensors in any object there."""
    for path, end in _ends(value, ()):
        if isinstance(end, torch.Tensor | bool | int | float):
            yield path, end
        elif not containers.is_array_like(end):
            yield from ((place, each) for place, each in _held(end, path, ()) if isinstance(each, torch.Tensor))


def has_objects(value: object) -> bool:
    """Whether some tensor is in an object, such as a KV cache, that torch's exporter cannot look into."""
    return len(tensors(value)) > sum(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value))


def results(value: object) -> Iterator[tuple[Path, Any]]:
    """The leaves of what a module returns, and the tensors in any other object there, such as a KV cache; or Unread."""
    for path, end in _held(value, (), ()):
        if not (path and _is_private_count(path[-1], end)):
            yield path, end


def _held(value: object, path: Path, owners: tuple[Any, ...]) -> Iterator[tuple[Path, Any]]:
    for place, end in _ends(value, path):
        if isinstance(end, torch.Tensor):
            yield place, end
        elif isinstance(end, bool | int | float):
            if not owners:  # an object's flags and counts are not outputs
                yield place, end
        elif end is None or isinstance(end, torch.nn.Module) or containers.is_metadata(end):
            continue
        elif isinstance(end, np.ndarray) and torch.compiler.is_compiling():  # there it is a tensor already
            yield place, torch.from_numpy(end)
        elif (items := containers.listed_out(end)) is not end:
            yield from _held(items, place, owners)
        elif containers.is_array_like(end):
            yield place, _as_torch(end)
        elif (attributes := containers.attributes(end)) is None:
            yield place, Unread(containers.why_opaque(end))
        elif not any(end is owner for owner in owners):
            yield from _held(dict(attributes), place, (*owners, end))


def _is_private_count(name: object, member: object) -> bool:
    """Such as the length of its window, which a sliding cache keeps as a tensor."""
    is_count = isinstance(member, torch.Tensor) and member.ndim == 0 and not member.is_floating_point()
    return is_count and isinstance(name, str) and name.startswith("_")


def _as_torch(array: object) -> torch.Tensor | Unread:
    try:
        return torch.from_numpy(tensor_of(array, Origin()).array().copy())
    except (Malformed, TypeError, ValueError) as error:
        return Unread(str(error))


def tensors(value: object) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(value) if isinstance(leaf, torch.Tensor)}


def flattened(value: object) -> list[Any]:
    """Every leaf as torch.export counts them: None and text too."""
    return tree_leaves(value)


def with_tensors(value: object, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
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
