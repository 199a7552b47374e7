"""Values in memory as tensors: arrays, numbers, torch tensors, and containers of them. torch is never imported here."""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from compare_tensors.core.dtypes import kind_of, parse_dtype
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Origin, Side, Tensor, TensorSet
from compare_tensors.core.wording import listed
from compare_tensors.readers import Arrays, containers, limits
from compare_tensors.readers.source import Malformed, Opener, check_count, checked_shape, tensor_set

_NUMBERS = (int, float, complex, np.number, np.bool_)
_IN_LISTS = (*_NUMBERS, np.generic, list, tuple, range, str, type(None))  # not a tensor or container of its own
_FEW_RESULTS = 64  # a longer list is not searched for tensors among its numbers
_IN_MEMORY = Origin()


def as_side(value: object) -> Side:
    """A container becomes a set, in its own order, with dotted names for what is nested."""
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
        value = _as_it_lies(value)
    if type(value) is np.ndarray and kind_of(value.dtype) and value.ndim <= limits.RANK:  # the commonest, made cheap
        return ArrayTensor(value, _IN_MEMORY)
    if isinstance(value, Tensor | TensorSet):
        return value
    if isinstance(value, Arrays):
        return value.tensors
    try:
        return side_of(value, _IN_MEMORY)
    except Malformed as error:
        raise UsageError(f"this {type(value).__name__} cannot be compared: {error}") from None


def _as_it_lies(tensor: Any) -> Any:
    """A plain torch tensor as an array, in a fifth of the time that any other takes."""
    try:
        if tensor.dtype is (torch := sys.modules["torch"]).bfloat16:
            return tensor.detach().view(torch.int16).numpy().view(parse_dtype("bfloat16"))
        return tensor.numpy(force=tensor.requires_grad)
    except (TypeError, RuntimeError):
        return tensor


def side_of(value: object, origin: Origin, opening: Callable[[Any, Origin], Tensor] | None = None) -> Side:
    """`opening` makes a tensor of each array, where the ordinary way will not do."""
    walk, value = _Walk(origin, opening or tensor_of), containers.listed_out(value)
    if isinstance(value, bytes):
        raise Malformed("it is not an array; give a path as text, or values as numpy.frombuffer(data, dtype)")
    if _is_tensor(value):
        return walk.opening(value, origin)
    if containers.is_metadata(value) or callable(value):
        raise Malformed("it is not an array, a number, or a container of them")
    if _children(value) is None and containers.attributes(value) is None:
        raise Malformed(containers.why_opaque(value))
    members = list(walk.members(value, "", 0))
    owner = f"{origin.path}: " if origin.path else ""
    notes = (f"{owner}left out, as not tensors: {listed(walk.skipped)}",) if walk.skipped else ()
    return tensor_set(members, dataclasses.replace(origin, notes=notes), ordered=True)


class _Walk:
    """Only metadata is left out. What cannot be looked into is a member that fails to open, and so is unchecked."""

    def __init__(self, origin: Origin, opening: Callable[[Any, Origin], Tensor]) -> None:
        self.origin, self.opening = origin, opening
        self.skipped: list[str] = []
        self.visited = 0

    def members(
        self, value: object, name: str, depth: int, owners: tuple[int, ...] = ()
    ) -> Iterator[tuple[str, Opener]]:
        """`owners` are the ids of the plain objects around `value`, to which it may refer back."""
        self.visited += 1  # shared references can make a small pickle a huge tree
        check_count(self.visited // 2)
        if depth > limits.NESTING:
            raise Malformed(f"nested deeper than the limit of {limits.NESTING}, or it contains itself")
        if value is None or id(value) in owners:
            return
        prefix, value = f"{name}." if name else "", containers.listed_out(value)
        if isinstance(value, Arrays | TensorSet | np.lib.npyio.NpzFile):  # lazy, and kept so
            lazy = value.tensors if isinstance(value, Arrays) else value
            yield from ((prefix + key, partial(_item, lazy, key, self.origin)) for key in lazy)
        elif _is_tensor(value):
            yield name, partial(self.opening, value, self.origin)
        elif (children := _children(value)) is not None:
            for key, child in children:
                yield from self.members(child, f"{prefix}{key}", depth + 1, owners)
        elif containers.is_metadata(value):
            self.skipped.append(name)
        elif (attributes := containers.attributes(value)) is not None:
            for key, child in attributes:
                yield from self.members(child, f"{prefix}{key}", depth + 1, (*owners, id(value)))
        else:
            yield name, partial(_refuse, containers.why_opaque(value))


def _refuse(reason: str) -> Tensor:
    raise Malformed(reason)


def _item(mapping: Mapping[str, Any], key: str, origin: Origin) -> Tensor:
    return tensor_of(mapping[key], origin)


def _children(value: Any) -> containers.Children | None:
    if isinstance(value, Arrays | TensorSet | np.lib.npyio.NpzFile):
        return []
    if containers.is_instance(value, "torch.nn", "Module"):
        return list(value.state_dict().items())
    return list(enumerate(value.unbind())) if _is_torch(value) else containers.children(value)


def _is_torch(value: object) -> bool:
    return containers.is_instance(value, "torch", "Tensor")


def is_array(value: Any) -> bool:
    """One tensor that states its own dtype and shape."""
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return _is_torch(value) and not value.is_nested


def _is_tensor(value: Any) -> bool:
    if isinstance(value, (np.ndarray, Tensor, range, memoryview, *_NUMBERS)):
        return True
    if isinstance(value, list | tuple):
        return not hasattr(value, "_fields") and _is_numbers(value)
    if _is_torch(value):
        return not value.is_nested
    return containers.is_array_like(value)


def _is_numbers(items: object) -> bool:
    """By the first leaf; a list of numbers with something else in it is then refused, not split."""
    count = 1
    for _ in range(limits.RANK + 1):
        if not isinstance(items, list | tuple):
            scalar = isinstance(items, _NUMBERS) or (isinstance(items, np.generic) and bool(kind_of(items.dtype)))
            if scalar and count * 8 > limits.INFLATED_BYTES:
                raise Malformed(f"lists of {count:,} numbers are over the limit; make them an array")
            return scalar
        if not items:
            return True
        count *= len(items)
        if len(items) <= _FEW_RESULTS and not all(isinstance(item, _IN_LISTS) for item in items):
            return False  # (loss, logits)
        items = items[0]
    return False


def tensor_of(value: object, origin: Origin) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if _is_torch(value):
        values = _from_torch(value)
    elif isinstance(value, list | tuple) or type(value) in (int, float, complex, bool):
        values = _from_lists(value)
        origin = dataclasses.replace(origin, typed=values.dtype not in (np.float64, np.int64))
    elif containers.is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise Malformed("its mask would be ignored; pass `x.data` with `mask=~x.mask`, or `x.filled(...)`")
    else:
        values = _from_array_like(value)
    if not kind_of(values.dtype):
        raise Malformed(f"it holds {values.dtype} values, not numbers of up to 64 bits")
    checked_shape(values.shape)
    return ArrayTensor(values, origin)


def _from_array_like(value: Any) -> np.ndarray:
    try:
        if containers.is_sparse(value):
            _check_dense(math.prod(value.shape) * value.dtype.itemsize)
            return value.toarray()
        if (values := _from_other_library(value)) is not None:
            return values
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            return np.asarray(value)
        if hasattr(value, "numpy"):
            return np.asarray(value.numpy())
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        return np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    except (Malformed, MemoryError):
        raise
    except Exception as error:  # another library's code
        reason = str(error).partition("\n")[0]
        raise Malformed(f"its values cannot be read ({reason}); convert it to a numpy array") from error


def _from_other_library(value: Any) -> np.ndarray | None:
    """The arrays that `numpy.asarray` refuses or gets wrong."""
    if containers.is_instance(value, "PIL.Image", "Image") and value.mode == "1":
        return np.asarray(np.asarray(value).view(np.uint8) != 0)
    if containers.is_instance(value, "mlx.core", "array") and value.dtype == (mlx := sys.modules["mlx.core"]).bfloat16:
        return np.asarray(value.view(mlx.uint16)).view(parse_dtype("bfloat16"))
    if containers.is_instance(value, "jax", "Array"):
        jax = sys.modules["jax"]
        return np.asarray(
            jax.random.key_data(value) if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else value
        )
    if not isinstance(value, np.ndarray) and callable(getattr(value, "get", None)) and hasattr(value, "__array__"):
        try:
            return np.asarray(value)
        except TypeError:  # CuPy copies from the device only when it is asked to
            return np.asarray(value.get())
    return None


def _check_dense(size: int) -> None:
    if size > limits.INFLATED_BYTES:
        raise Malformed(f"made dense it is over the limit of {limits.INFLATED_BYTES >> 30} GiB")


def _from_lists(items: object) -> np.ndarray:
    try:
        values = np.array(items)
    except (ValueError, TypeError, RuntimeError):
        raise Malformed("its lists are ragged (their lengths or depths differ); pad them or name each one") from None
    if values.dtype == np.float64 and (large := np.abs(values) >= 2**53).any():
        originals = np.array(items, object)
        if any(isinstance(item, int) and item != float(item) for item in originals[large]):
            if not all(isinstance(item, int) and item >= 0 for item in originals.flat):
                raise Malformed("its large integers would be rounded beside its other values; make it an array")
            return originals.astype(np.uint64)
    return values


def _from_torch(tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.is_meta:
        raise Malformed("it is on the meta device, and has no values")
    try:
        tensor = tensor.detach()
        tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor  # sharded
        tensor = tensor.dequantize() if tensor.is_quantized else tensor
        if tensor.layout != torch.strided:
            _check_dense(tensor.numel() * tensor.element_size())
            tensor = tensor.to_dense()
        tensor = tensor.cpu().resolve_conj().resolve_neg()
        if tensor.dtype == torch.complex32:
            tensor = tensor.to(torch.complex64)
        if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
            bits = torch.int16 if tensor.element_size() == 2 else torch.uint8
            return tensor.view(bits).numpy().view(parse_dtype(tensor.dtype))
        return tensor.numpy()
    except (TypeError, RuntimeError, UsageError) as error:
        reason = str(error).partition("\n")[0]
        raise Malformed(f"its {tensor.dtype} values cannot be read ({reason}); convert it to a plain tensor") from None
