"""Taking the other side's tensor in place of the model's own: undoing only what its storage did to it."""

from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np

from compare_tensors import readers
from compare_tensors.backends.ort.executor import is_float
from compare_tensors.backends.store import Store
from compare_tensors.core.dtypes import is_integral, kind_of
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Shape, Tensor
from compare_tensors.core.wording import bracketed, printable
from compare_tensors.match.evidence import DEQUANTIZED, Evidence
from compare_tensors.match.twins import twin_reach
from compare_tensors.model import operators
from compare_tensors.model.network import Network
from compare_tensors.noise.distance import miss

# These decide where the axes of length one are, so a dump that disagrees with them is not just squeezed.
RANK_SETTERS = ("Reduce", "Arg", "Squeeze", "Unsqueeze", "Flatten", "Reshape", "Gather")
LAYOUT_SETTERS = ("Transpose", "Reshape")
KEEP_SCALE = operators.named("Reshape Transpose Flatten Squeeze Unsqueeze Split Slice MaxPool Resize Pad")
CHANNELS_FIRST = (0, 3, 1, 2)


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


class Adopter:
    def __init__(self, network: Network, evidence: Evidence) -> None:
        self.network, self.evidence = network, evidence
        self.squeezed = self.channels_last = False  # habits of the dump, once seen
        self.notes: list[str] = []
        self.parsed = Store()

    def read(self, name: str, key: str, ours: np.ndarray | None) -> Reading | None:
        """None if a guessed pair turns out to be no pair. Raises UsageError if it cannot be read."""
        tensor = self.evidence.tensors[key]
        declared = self.network.declared(name) if ours is None else None
        like = ours
        if declared is not None and declared.dtype is not None and declared.lengths is not None:
            like = np.broadcast_to(np.zeros((), declared.dtype), declared.lengths)
        if like is not None and name in self.evidence.anchored and tensor.size == like.size:
            tensor = tensor.reshaped(like.shape)
        elif self.evidence.executor is not None:
            tensor = self._dequantized(key, tensor) if like is not None and is_float(like) else tensor
            is_coded = like is not None and is_float(like) and tensor.dtype.kind in "iu" and tensor.dtype.itemsize == 1
            unlike = like is not None and (tensor.shape != like.shape or is_float(like) == is_integral(tensor.dtype))
            if (unlike and name in self.evidence.guessed) or (is_coded and name not in self.network.outputs):
                return None
        elif like is not None:
            tensor = self._in_layout(name, readers.reconcile(ArrayTensor(like), tensor)[1], like)
        if tensor.origin.raw or (like is not None and not tensor.origin.shaped and tensor.shape != like.shape):
            wanted = "is not known without its inputs" if like is None else f"is {bracketed(like.shape)}"
            raise UsageError(f"{printable(key)} records no shape, and the model's {wanted}")
        dtype = ours.dtype if ours is not None else (declared and declared.dtype) or tensor.dtype
        if isinstance(tensor, ArrayTensor) and tensor.origin.path is not None:  # it was parsed or inflated
            tensor = self.parsed.add(key, tensor.array(), tensor.origin)
        return _reading(key, tensor, ours, np.dtype(dtype))

    def twin(self, name: str, ours: np.ndarray, guess: Reading | None, taken: Container[str]) -> Reading | None:
        """The other side's tensor with these very values, if there is one and it beats the guess."""
        precision = self.evidence.precision
        within = twin_reach(precision)
        if not is_float(ours) and (ours.size < 16 or name in self.network.measures):
            return None
        if guess is not None and miss(ours, guess.values, masks=True).l2 <= (0.25 if precision == "int8" else within):
            return None
        found = self.evidence.twins.find(ours, within if is_float(ours) else 0.0, taken)
        return (
            None
            if found is None
            else _reading(found, self.evidence.tensors[found].reshaped(ours.shape), ours, ours.dtype)
        )

    def _dequantized(self, key: str, tensor: Tensor) -> Tensor:
        other = self.evidence.executor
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
        if like.ndim == tensor.ndim == 4 and tuple(tensor.shape[axis] for axis in CHANNELS_FIRST) == like.shape:
            turned = tensor.transposed(CHANNELS_FIRST)
            if self.channels_last and tensor.shape != like.shape:
                return turned
            begins = op_type not in LAYOUT_SETTERS and name not in self.network.outputs
            if begins or self.channels_last:
                error = miss(like, turned.array()).l2 if self.channels_last or tensor.shape != like.shape else 1.0
                if error < 0.1 * min(miss(like, tensor.array()).l2, 1.0) or (self.channels_last and error > 0.5):
                    self._learn("channels_last", f"{printable(name)} is channels-last in the dump, so such tensors")
                    return turned
        if tensor.shape != like.shape and _core(tensor.shape) == _core(like.shape):
            if like.size == 1 and max(like.ndim, tensor.ndim) == 1:
                return tensor.reshaped(like.shape)
            is_unbatched = (
                like.ndim > 2 and tensor.shape == like.shape[1:] and not op_type.startswith(("Reduce", "Arg"))
            )
            if self.squeezed or is_unbatched or not op_type.startswith(RANK_SETTERS):
                shapes = f"{bracketed(tensor.shape)} in the dump and {bracketed(like.shape)} in the model"
                self._learn("squeezed", f"{printable(name)} is {shapes}, so such tensors")
                return tensor.reshaped(like.shape)
        return tensor

    def _learn(self, habit: str, subject: str) -> None:
        if not getattr(self, habit):
            setattr(self, habit, True)
            self.notes.append(f"{subject} were put in the model's layout.")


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
    return bool(np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))) if a.itemsize <= 8 else False


def as_stored(ours: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if ours.dtype.kind not in "iu" or ours.dtype == dtype:
        return ours
    if dtype == np.int32 and ours.itemsize == 8:  # runtimes without int64 clamp "to the end" in a Slice
        return np.asarray(np.clip(ours, -(2**31), 2**31 - 1))
    return _cast(ours, dtype) if kind_of(dtype) == "f" and dtype.itemsize >= 4 else ours


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(values, dtype, order="C")


def _core(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
