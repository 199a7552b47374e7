"""Reading the other side's tensor as the model's nodes take it: undoing only what its storage did to it."""

from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np

from compare_tensors import readers
from compare_tensors.backends.runtime import is_float
from compare_tensors.backends.store import Store
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.core.wording import bracketed, printable
from compare_tensors.match.index import is_uniform
from compare_tensors.match.other_side import DEQUANTIZED, OtherSide
from compare_tensors.model import operators
from compare_tensors.model.network import Network
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import CLEARLY_NEARER, confirms_guess

REDUCTIONS = ("Reduce", "Arg")
# These decide where the axes of length one are, so a dump that disagrees with them is not just squeezed.
RANK_SETTERS = (*REDUCTIONS, "Squeeze", "Unsqueeze", "Flatten", "Reshape", "Gather")
LAYOUT_SETTERS = ("Transpose", "Reshape")
KEEP_SCALE = operators.named("Reshape Transpose Flatten Squeeze Unsqueeze Split Slice MaxPool Resize Pad")
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
IMAGE_RANK = len(CHANNELS_FIRST)
TURNED_RANKS = (3, 4, 5)  # converters move the channels of signals and volumes too
FEWEST_INTEGERS = 16  # fewer are shapes and indices, which agree by chance
FITS_NO_LAYOUT = 0.5  # relative L2
_PUT_IN_LAYOUT = "so such tensors were put in the model's layout."


@dataclass(frozen=True)
class Reading:
    key: str
    tensor: Tensor
    loaded: Tensor  # `tensor`, in memory
    values: np.ndarray  # in the model's dtype; the model's very array when they are equal
    again: Callable[[], np.ndarray]  # `values` once more, later

    def comparable(self, ours: np.ndarray) -> np.ndarray:
        """Integers as the other side would have stored them."""
        return as_stored(ours, self.tensor.dtype)


class LayoutAdapter:
    def __init__(self, network: Network, other_side: OtherSide) -> None:
        self.network, self.other_side = network, other_side
        self.squeezed = self.channels_last = False  # the dump's conventions, once seen
        self.notes: list[str] = []
        self.parsed = Store()

    def read(self, name: str, key: str, ours: np.ndarray | None) -> Reading | None:
        """None if a guessed pair turns out to be no pair. Raises UsageError if it cannot be read."""
        tensor = self.other_side.tensors[key]
        like = self._declared_like(name) if ours is None else ours
        if like is not None:
            if name in self.other_side.inferred and tensor.size == like.size:
                tensor = self._arranged(name, tensor, like.shape)
            elif not self.other_side.has_nodes:
                tensor = self._in_layout(name, readers.reconcile(ArrayTensor(like), tensor)[1], like)
            else:
                tensor = self._dequantized(key, tensor) if is_float(like) else tensor
                if self._is_another_tensor(name, tensor, like):
                    return None
        if tensor.origin.raw or (like is not None and not tensor.origin.shaped and tensor.shape != like.shape):
            wanted = "is not known without its inputs" if like is None else f"is {bracketed(like.shape)}"
            raise UsageError(f"{printable(key)} records no shape, and the model's {wanted}")
        dtype = ours.dtype if ours is not None else self.network.declared(name).dtype or tensor.dtype
        if isinstance(tensor, ArrayTensor) and tensor.origin.path is not None:  # it was parsed or inflated
            tensor = self.parsed.add(key, tensor.array(), tensor.origin)
        return _reading(key, tensor, ours, np.dtype(dtype))

    def read_by_values(
        self, name: str, ours: np.ndarray, guess: Reading | None, taken: Container[str]
    ) -> Reading | None:
        """The other side's tensor with these very values, if there is one and the guess lacks them."""
        other_side = self.other_side
        if not is_float(ours) and (ours.size < FEWEST_INTEGERS or name in self.network.measures):
            return None
        if is_uniform(ours) or (guess is not None and confirms_guess(ours, guess.values, other_side.precision)):
            return None
        key = other_side.find(ours, taken)
        # A tensor that is nearly uniform is found in either layout; the dump's convention, or else its shape, decides.
        is_plain = key is not None and not is_channels_last(other_side, other_side.index.shapes[key], ours.shape)
        may_begin = not is_plain and self._may_be_channels_last(name) and not self._is_transposed_next(name)
        if (self.channels_last or may_begin) and (turned := find_channels_last(other_side, ours, taken)):
            return _reading(
                turned, self._channels_first(name, other_side.tensors[turned], ours.shape), ours, ours.dtype
            )
        return None if key is None else _reading(key, other_side.tensors[key].reshaped(ours.shape), ours, ours.dtype)

    def _arranged(self, name: str, tensor: Tensor, shape: Shape) -> Tensor:
        if not is_channels_last(self.other_side, tensor.shape, shape):
            return tensor.reshaped(shape)
        return self._channels_first(name, tensor, shape) if self._may_be_channels_last(name) else tensor

    def _may_be_channels_last(self, name: str) -> bool:
        """Until the dump has shown that convention, another layout is a fault wherever the model sets the layout."""
        node = self.network.producer.get(name)
        return self.channels_last or not (name in self.network.outputs or (node and node.op_type in LAYOUT_SETTERS))

    def _is_transposed_next(self, name: str) -> bool:
        """Then a channels-last tensor with its values is the output of the model's own Transpose."""
        readers = (node for node in self.network.consumers[name] if node.op_type == "Transpose")
        orders = (tuple(self.network.attributes(node.proto)["perm"] or ()) for node in readers)
        return any(order == _last(len(order)) for order in orders)

    def _channels_first(self, name: str, tensor: Tensor, shape: Shape) -> Tensor:
        if not self.channels_last:
            self.notes.append(f"{printable(name)} is channels-last in the dump, {_PUT_IN_LAYOUT}")
        self.channels_last = True
        return channels_first(tensor, shape)

    def _declared_like(self, name: str) -> np.ndarray | None:
        declared = self.network.declared(name)
        if declared.dtype is None or declared.lengths is None:
            return None
        return np.broadcast_to(np.zeros((), declared.dtype), declared.lengths)

    def _is_another_tensor(self, name: str, tensor: Tensor, like: np.ndarray) -> bool:
        """Whether a second model's tensor is a wrong guess, or holds quantised codes whose scale is not known."""
        is_coded = is_float(like) and tensor.dtype.kind in "iu" and tensor.dtype.itemsize == 1
        is_unlike = tensor.shape != like.shape or is_float(like) == is_integral(tensor.dtype)
        return (is_unlike and name in self.other_side.guessed) or (is_coded and name not in self.network.outputs)

    def _dequantized(self, key: str, tensor: Tensor) -> Tensor:
        other = self.other_side.replayer
        if other is None or not is_integral(tensor.dtype):
            return tensor
        node = other.network.producer.get(key)
        while node is not None and node.op_type in KEEP_SCALE:
            node = other.network.producer.get(node.reads[0])
        if node is None or node.op_type not in operators.OUTPUT_SCALE:
            return tensor
        names = [name for name in node.reads[operators.OUTPUT_SCALE[node.op_type] :][:2] if name]
        if not names or not other.network.fixed.issuperset(names):
            return tensor
        scale, zero, *_ = (*(other.constant(name).astype(np.float32) for name in names), np.float32(0))
        if scale.size != 1:
            return tensor

        @np.errstate(all="ignore")  # a quantiser that met an infinite mask writes an infinite scale
        def real(values: np.ndarray) -> np.ndarray:
            return (values.astype(np.float32) - zero.item()) * scale.item()

        return tensor.mapped(real, np.dtype("f4")).noting(format=DEQUANTIZED)

    def _in_layout(self, name: str, tensor: Tensor, like: np.ndarray) -> Tensor:
        """Many runtimes drop or add axes of length one, or keep every image channels-last. The report says so."""
        node = self.network.producer.get(name)
        op_type = node.op_type if node else ""
        if self._shows_channels_last(name, tensor, like):
            return self._channels_first(name, tensor, like.shape)
        if tensor.shape == like.shape or _squeezed(tensor.shape) != _squeezed(like.shape):
            return tensor
        if like.size == 1 and max(like.ndim, tensor.ndim) == 1:
            return tensor.reshaped(like.shape)
        if not self.squeezed:
            is_unbatched = like.ndim > 2 and tensor.shape == like.shape[1:]
            if op_type.startswith(REDUCTIONS if is_unbatched else RANK_SETTERS):
                return tensor
            shapes = f"{bracketed(tensor.shape)} in the dump and {bracketed(like.shape)} in the model"
            self.notes.append(f"{printable(name)} is {shapes}, {_PUT_IN_LAYOUT}")
            self.squeezed = True
        return tensor.reshaped(like.shape)

    def _shows_channels_last(self, name: str, tensor: Tensor, like: np.ndarray) -> bool:
        if tensor.ndim != IMAGE_RANK or tuple(tensor.shape[axis] for axis in CHANNELS_FIRST) != like.shape:
            return False
        is_ambiguous = tensor.shape == like.shape
        if self.channels_last and not is_ambiguous:
            return True
        if not self._may_be_channels_last(name) or (is_ambiguous and not self.channels_last):
            return False
        error = miss(like, tensor.transposed(CHANNELS_FIRST).array()).l2
        as_it_is = miss(like, tensor.array()).l2
        is_nearer = CLEARLY_NEARER * error < min(as_it_is, 1.0)
        return is_nearer or (self.channels_last and min(error, as_it_is) > FITS_NO_LAYOUT)


def is_channels_last(other_side: OtherSide, stored: Shape, shape: Shape) -> bool:
    """Whether a dump's shape, with or without the batch axis, can only be the channels-last form of the model's."""
    if other_side.has_nodes or len(shape) not in TURNED_RANKS:
        return False
    return _squeezed(stored) == _squeezed(_turned(shape)) != _squeezed(shape)


def channels_first(tensor: Tensor, shape: Shape) -> Tensor:
    turned = _turned(shape)
    return (tensor if tensor.shape == turned else tensor.reshaped(turned)).transposed(
        np.argsort(_last(len(shape))).tolist()
    )


def find_channels_last(other_side: OtherSide, values: np.ndarray, taken: Container[str]) -> str | None:
    if other_side.has_nodes or values.ndim not in TURNED_RANKS:
        return None
    key = other_side.find(values.transpose(_last(values.ndim)), taken)
    return key if key and _squeezed(other_side.index.shapes[key]) == _squeezed(_turned(values.shape)) else None


def _turned(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _last(len(shape)))


def _last(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def _reading(key: str, tensor: Tensor, ours: np.ndarray | None, dtype: np.dtype) -> Reading:
    stored = tensor.array()
    if ours is not None and ours.shape == stored.shape:
        if tensor.origin.nulls and is_float(ours):
            stored = np.where(np.isnan(stored) & ~np.isfinite(ours), ours.astype(stored.dtype), stored)
            tensor = ArrayTensor(stored, tensor.origin)
        loaded = ArrayTensor(stored, tensor.origin)
        if is_integral(ours.dtype) and ours.dtype != stored.dtype:
            if np.array_equal(as_stored(ours, stored.dtype), stored):  # ours has the digits that a float lost
                return Reading(key, tensor, loaded, ours, lambda: ours)
        elif ours.dtype == stored.dtype and _same_bits(ours, stored):
            return Reading(key, tensor, ArrayTensor(ours, tensor.origin), ours, tensor.array)
    return Reading(
        key, tensor, ArrayTensor(stored, tensor.origin), _cast(stored, dtype), lambda: _cast(tensor.array(), dtype)
    )


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype != np.complex128 and np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def as_stored(ours: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if ours.dtype.kind not in "iu" or ours.dtype == dtype:
        return ours
    if dtype == np.int32 and ours.itemsize > dtype.itemsize:  # runtimes without int64 clamp "to the end" in a Slice
        return np.asarray(np.clip(ours, -(2**31), 2**31 - 1))
    return _cast(ours, dtype) if dtype in (np.float32, np.float64) else ours


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(values, dtype, order="C")


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
