"""Which of a converted model's inputs and outputs is which of the ONNX model's, and in what layout."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, permutations, product

import numpy as np

from compare_tensors.backends.runtime import Values, is_array
from compare_tensors.backends.runtimes.driver import Port, restored
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.model.network import Declared
from compare_tensors.noise.distance import miss

MOST_WAYS = 12  # of feeding it, each of which costs a run
MOST_PERMUTED = 4  # inputs
NUMBERED = re.compile(r"(?:in|out)(\d+)")  # by pnnx, in the model's order
Axes = tuple[int, ...]


@dataclass
class Mapped:
    """Values under the other side's names, with what was assumed to get them."""

    values: Values = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)  # the model's name -> the file's
    turned: list[str] = field(default_factory=list)  # the model's names of those whose channel axis was moved
    basis: str = ""  # "order" or "values", where names left a choice


def by_name(names: Sequence[str], keys: Sequence[str], stated: Mapping[str, str]) -> dict[str, str]:
    """Converters decorate names: `image` becomes `serving_default_image:0`."""

    def bare(name: str) -> str:
        return re.sub(r"\W", "_", re.sub(r"^serving_default_|:0$", "", name))

    pairs = {name: stated[name] for name in names if stated.get(name) in keys}
    for same in (str, bare):
        for name, key in product(names, keys):
            if name not in pairs and key not in pairs.values() and same(name) == same(key):
                pairs[name] = key
    return pairs


def _by_number(names: Sequence[str], keys: Sequence[str]) -> dict[str, str]:
    """Users go by these numbers, so a file that fits only in another order is wrong."""
    numbers = {key: int(found[1]) for key in keys if (found := NUMBERED.fullmatch(key))}
    if not len(names) == len(keys) == len(numbers):
        return {}
    return dict(zip(names, sorted(keys, key=numbers.__getitem__), strict=True))


def ways_to_feed(
    inputs: Values, ports: Sequence[Port], stated: Mapping[str, str], turns_images: bool, label: str
) -> list[Mapped]:
    """The likeliest first. There are several where neither names nor shapes settle it."""
    declared = {port.name: port.declared for port in ports}
    pairs = by_name(list(inputs), list(declared), stated)
    names, keys = [name for name in inputs if name not in pairs], [key for key in declared if key not in pairs.values()]
    if len(keys) > len(names):
        raise UsageError(f"{label} has more inputs than the model: {listed(list(map(printable, declared)))}")
    numbered = _by_number(names, keys)
    keys = list(numbered.values()) or keys
    in_order = tuple(names[: len(keys)])

    def ways() -> Iterator[Mapped]:
        """A converter treats all images alike, so where several layouts fit, all inputs take the same."""
        orders = [in_order] if numbered or len(names) > MOST_PERMUTED else list(permutations(names, len(keys)))
        for prefers_turned, order in product((turns_images, not turns_images), orders):
            paired = pairs | dict(zip(order, keys, strict=True))
            choices = {name: _layouts(inputs[name], declared[key], turns_images) for name, key in paired.items()}
            has_choice = any(len(each) > 1 for each in choices.values())
            if all(choices.values()) and (has_choice or prefers_turned == turns_images):
                chosen = {name: each[min(prefers_turned, len(each) - 1)] for name, each in choices.items()}
                fed = {key: restored(chosen[name][1], declared[key]) for name, key in paired.items()}
                turned = [name for name in paired if chosen[name][0]]
                basis = "order" if order == in_order else "values"
                yield Mapped({key: fed[key] for key in declared}, paired, turned, basis if names[1:] and keys else "")

    if found := list(islice(ways(), MOST_WAYS)):
        return found
    takes = listed([f"{printable(key)} {bracketed(each.shape or ())}" for key, each in declared.items()])
    has = listed([f"{printable(name)} {bracketed(values.shape)}" for name, values in inputs.items()])
    raise UsageError(f"{label} takes {takes}, and the model is fed {has}; give --inputs or --dim that suit both")


def as_model_gives(ours: Values, theirs: Values, stated: Mapping[str, str], turns_images: bool) -> Mapped:
    """Outputs pair by their names or numbers, then by their values, and last by their order."""
    ours = {name: values for name, values in ours.items() if is_array(values)}

    def best(name: str, key: str) -> tuple[float, bool, np.ndarray]:
        wanted = Declared(ours[name].dtype, ours[name].shape)
        layouts = _layouts(theirs[key], wanted, turns_images, is_output=True) or [(False, theirs[key])]
        scored = [(miss(values, ours[name]).l2, turned, restored(values, wanted)) for turned, values in layouts]
        return min(scored, key=lambda each: each[0])

    mapped = Mapped(keys=by_name(list(ours), list(theirs), stated))
    names = [name for name in ours if name not in mapped.keys]
    keys = [key for key in theirs if key not in mapped.keys.values()]
    if numbered := _by_number(names, keys):
        mapped = Mapped(keys=mapped.keys | numbered, basis="order" if names[1:] else "")
        names, keys = [], []
    errors = {pair: best(*pair)[0] for pair in product(names, keys)}
    in_order = list(zip(names, keys, strict=False)) if len(names) == len(keys) else []
    close = sorted((pair for pair, error in errors.items() if error < 1), key=errors.__getitem__)
    for name, key in (*close, *in_order, *(pair for pair, error in errors.items() if in_order or error < math.inf)):
        if name not in mapped.keys and key not in mapped.keys.values():
            mapped.keys[name] = key
            mapped.basis = "values" if len(names) > 1 else ""
    for name, key in mapped.keys.items():
        _, is_turned, mapped.values[name] = best(name, key)
        mapped.turned += [name] * is_turned
    return mapped


def lengths_for(declared: Declared, port: Declared) -> Declared:
    """The lengths that a converter has fixed, in the model's layout."""
    if port.lengths is not None:
        for axes in _turns(len(port.lengths), is_output=True):
            if declared.admits(shape := tuple(port.lengths[axis] for axis in axes)):
                return Declared(shape=shape)
    return Declared()


def _layouts(
    values: np.ndarray, wanted: Declared, turns_images: bool, is_output: bool = False
) -> list[tuple[bool, np.ndarray]]:
    """Each arrangement that has the wanted shape, and whether it moves the channels.

    Only for a runtime that `turns_images` may they be moved where the shape fits as it is.
    """
    found: list[tuple[bool, np.ndarray]] = []
    for at, axes in enumerate(_turns(values.ndim, is_output)):
        arranged = restored(np.asarray(values.transpose(axes), order="C"), Declared(shape=wanted.shape))
        is_new = not any(np.array_equal(arranged, other, equal_nan=other.dtype.kind == "f") for _, other in found)
        if wanted.admits(arranged.shape) and is_new and (turns_images or not found):
            found.append((at > 0, arranged))
    return found


def _turns(rank: int, is_output: bool) -> list[Axes]:
    plain = tuple(range(rank))
    if rank < 3:
        return [plain]
    to_last, to_first = (0, *plain[2:], 1), (0, rank - 1, *plain[1:-1])
    return [plain, to_first, to_last] if is_output else [plain, to_last, to_first]
