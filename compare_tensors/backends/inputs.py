"""A model's inputs as the user gave them, checked against what the model declares."""

import math
import os
import re
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from compare_tensors import readers
from compare_tensors.backends.runtime import Values
from compare_tensors.core.dtypes import is_integral, kind_of
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Side, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.model.network import Declared, Network

NUMBERED = re.compile(r"(?:arr|input|in)_?(\d*)")
OUTPUT = re.compile(r"output_\d+")


@dataclass(frozen=True)
class Signature:
    """What a model or a program takes."""

    inputs: Mapping[str, Declared]  # in order
    others: Container[str] = ()  # the tensors that it makes or holds: a dump of those may serve as the inputs

    @classmethod
    def of(cls, network: Network) -> "Signature":
        return cls(network.inputs, network.producer.keys() | network.weights.keys())


def given_inputs(signature: Signature, given: object, more: Mapping[str, Declared] | None = None) -> list[Values]:
    """Sets of inputs, which may be partial; a name that comes again starts the next set. `more` may be given too."""
    wanted = {**(more or {}), **signature.inputs}
    sets: list[Values] = []
    for label, name, side in _sources(given, wanted):
        if name is None and isinstance(side, TensorSet):
            groups = _by_name(signature, wanted, label, side)
        else:
            groups = [_lone(wanted, label, name, side, sets[-1] if sets else {})]
        for group in groups:
            if not sets or len(groups) > 1 or not sets[-1].keys().isdisjoint(group):
                sets.append({})
            sets[-1] |= {name: fitted(tensor, name, wanted[name], label, strict=True) for name, tensor in group.items()}
    return [{**sets[0], **each} for each in sets]


def overridden(network: Network, given: object) -> set[str]:
    """The weights that are only the defaults of inputs, and for which values are given."""
    overridable = network.overridable
    names: set[str] = set()
    for _, name, side in _sources(given, {*overridable, *network.inputs}) if overridable else ():
        keys = [] if isinstance(side, Tensor) else [*side, *side.aliases.values()]
        names |= {name} if name else {*keys, *(key.rpartition("/")[2] for key in keys)}
    return names & overridable


def fitted(tensor: Tensor, name: str, wanted: Declared, label: str, strict: bool = False) -> np.ndarray:
    """The values in the model's dtype and shape. `strict` refuses a float64 that would be rounded."""
    subject = f"{label}: the model's input {printable(name)}"
    if tensor.origin.raw or not tensor.origin.shaped:
        tensor = _shaped(tensor, wanted, subject)
    if tensor.size == 1 and wanted.shape is not None and max(tensor.ndim, len(wanted.shape)) == 1:
        tensor = tensor.reshaped((1,) * len(wanted.shape))
    if not wanted.admits(tensor.shape):
        hint = "; it looks channels-last, so transpose it" if _admits_turned(wanted, tensor) else ""
        raise UsageError(f"{subject} has the shape {_spelled(wanted)}, not {bracketed(tensor.shape)}{hint}")
    values = tensor.array()
    dtype = wanted.dtype or values.dtype
    if not kind_of(dtype):
        raise UsageError(f"{subject} holds text; give it from Python, as inputs={{name: array}}")
    if values.dtype == dtype:
        return np.asarray(values, order="C")
    with np.errstate(all="ignore"):
        cast = np.asarray(values, dtype, order="C")
        is_exact = np.array_equal(cast.astype(values.dtype), values, equal_nan=not is_integral(values.dtype))
    if is_integral(dtype):
        fits = is_exact
    elif is_integral(values.dtype):
        fits = not (strict and tensor.origin.typed)
    else:
        fits = is_exact or not (strict and tensor.origin.typed and values.dtype.itemsize > 4)
    if not fits:
        raise UsageError(f"{subject} is {dtype}, not {values.dtype}; save it with .astype(np.{dtype})")
    return cast


def _sources(given: object, wanted: Collection[str]) -> Iterator[tuple[str, str | None, Side]]:
    """What to call each source, the input that it is meant for if it says, and its tensors."""
    from compare_tensors.readers.memory import as_side

    if isinstance(given, str) and not os.path.exists(given) and "=" in given:
        name = next((name for name in wanted if given.startswith(f"{name}=")), given.partition("=")[0])
        path = given[len(name) + 1 :]
        yield path, name, readers.open_side(path)
    elif isinstance(given, str | os.PathLike):
        yield os.fspath(given), None, readers.open_side(given)
    elif isinstance(given, Mapping):
        for name, value in given.items():
            is_path = isinstance(value, str | os.PathLike)
            yield (
                os.fspath(value) if is_path else "inputs",
                name,
                readers.open_side(value) if is_path else as_side(value),
            )
    elif isinstance(given, list | tuple) and not any(isinstance(item, int | float | list) for item in given):
        for item in given:
            yield from _sources(item, wanted)
    elif given is not None:
        yield "inputs", None, as_side(given)


def _lone(
    wanted: Mapping[str, Declared], label: str, name: str | None, side: Side, filled: Values
) -> dict[str, Tensor]:
    """A source that is meant for one input."""
    if name is not None and name not in wanted:
        raise _unknown(label, name, wanted)
    if isinstance(side, Tensor):
        return {name or _input_for(side, wanted, filled, label): side}
    assert name is not None
    if name not in side and len(side) != 1:
        raise UsageError(f"{label}: it holds {listed(list(side))}, and none is called {printable(name)}")
    return {name: side[name if name in side else next(iter(side))]}


def _by_name(
    signature: Signature, wanted: Mapping[str, Declared], label: str, side: TensorSet
) -> list[dict[str, Tensor]]:
    """One set of inputs for each folder."""
    groups: dict[str, dict[str, Tensor]] = {}
    order, is_whole = list(signature.inputs), all(name in side for name in signature.inputs)
    # Test data counts from 0, so it goes by number even where the model's own inputs are input_1 and input_2.
    is_test_data = "input_0" not in wanted and any(key.rpartition("/")[2] == "input_0" for key in side)
    for key in side:
        folder, _, last = key.rpartition("/")
        alias = side.aliases.get(key, last)
        numbered = NUMBERED.fullmatch(last) or NUMBERED.fullmatch(alias)
        if not (is_test_data and numbered) and (key in wanted or last in wanted or alias in wanted):
            name = next(each for each in (key, last, alias) if each in wanted)
            groups.setdefault("" if key in wanted else folder, {})[name] = side[key]
        elif numbered and numbered[1] and int(numbered[1]) < len(order):
            groups.setdefault(folder, {})[order[int(numbered[1])]] = side[key]
        elif not is_whole and not (key in signature.others or last in signature.others or OUTPUT.fullmatch(last)):
            raise _unknown(label, key, wanted)
    if not groups:
        raise UsageError(f"{label}: it holds none of the model's inputs, {listed(list(wanted))}")
    return list(groups.values())


def _input_for(tensor: Tensor, wanted: Mapping[str, Declared], filled: Values, label: str) -> str:
    stem = os.path.splitext(os.path.basename(label))[0]
    if len(wanted) == 1 or stem in wanted:
        return stem if stem in wanted else next(iter(wanted))
    fitting = [name for name, each in wanted.items() if tensor.origin.shaped and each.admits(tensor.shape)]
    if label == "inputs" and (free := [name for name in fitting if name not in filled]):
        return free[0]  # arrays in a tuple come in the model's order
    if len(fitting) != 1:
        raise UsageError(
            f"{label}: say which input this is, as in --inputs NAME={label}; the model has {listed(list(wanted))}"
        )
    return fitting[0]


def _unknown(label: str, name: str, wanted: Mapping[str, Declared]) -> UsageError:
    names = listed([printable(each) for each in wanted], 8) or "none"
    return UsageError(f"{label}: the model has no input called {printable(name)}; its inputs are {names}")


def _shaped(tensor: Tensor, wanted: Declared, subject: str) -> Tensor:
    """Raw bytes and flat text take the declared shape, in which one free length follows from the count."""
    shape, dtype = wanted.shape, wanted.dtype or np.dtype(np.float32)
    if not tensor.origin.raw and (shape is None or (wanted.admits(tensor.shape) and tensor.ndim > 1)):
        return tensor
    if shape is None:
        raise UsageError(f"{subject} has no declared shape, and this file records none; save it as .npy")
    lengths = [length if isinstance(length, int) else 1 for length in shape]
    free = [axis for axis, length in enumerate(shape) if not isinstance(length, int)]
    if len([axis for axis in free if axis]) > 1:
        raise UsageError(f"{subject} is {_spelled(wanted)}, and this file records no shape; save it as .npy")
    if free:
        lengths[free[-1]] = tensor.size // (dtype.itemsize if tensor.origin.raw else 1) // max(math.prod(lengths), 1)
    return readers.reconcile(ArrayTensor(np.broadcast_to(np.zeros((), dtype), lengths)), tensor)[1]


def _admits_turned(wanted: Declared, tensor: Tensor) -> bool:
    return tensor.ndim == 4 and wanted.admits([tensor.shape[axis] for axis in (0, 3, 1, 2)])


def _spelled(wanted: Declared) -> str:
    return printable(bracketed(["?" if length is None else length for length in wanted.shape or ()]))
