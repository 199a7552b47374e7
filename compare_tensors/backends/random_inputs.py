"""Seeded random inputs that a model accepts: token ids in its vocabulary, valid masks, lengths for free axes."""

import re
from collections.abc import Iterator, Mapping, Sequence

import ml_dtypes
import numpy as np
import onnx

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Value, Values
from compare_tensors.core.dtypes import is_integral, kind_of
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.model import operators
from compare_tensors.model.network import Declared, Network, Node, declared
from compare_tensors.options import Options

FREE_LENGTHS = ((16, 64), (64, 224), (128, 256), (1, 32))  # of a sequence and of an image's side, tried in turn
SEQUENCE_LENGTH = 3  # tensors
WORDS = ("the", "Quick", "brown", "fox", "", "naïve", "42", "two words")
POSITIVE_ONLY = ("Log", "Sqrt", "Pow", "Acos", "Asin", "Atanh", "Reciprocal")


def completed(
    backend: OnnxBackend, given: Values, options: Options, hints: Mapping[str, Declared] | None = None
) -> tuple[Values, list[str]]:
    """`given` with the missing inputs invented, and a note that says so. `hints` is what another model declares."""
    network = backend.network
    _check_dims(network, options.dims)
    if network.inputs.keys() <= given.keys():
        return given, []
    failure = None
    has_choice = bool(open_axes(network, given, options, hints))
    for defaults in FREE_LENGTHS:
        inputs = drawn(network, given, options, hints, defaults)
        reason = _refusal(backend, inputs) if has_choice else None
        if reason is None:
            made = spelled_shapes(inputs, given)
            return inputs, [f"Inputs are random, from seed {options.seed}: {made}. --inputs gives real ones."]
        failure = failure or reason
    raise UsageError(f"{network.label} does not run on random inputs ({failure}); give --inputs, or lengths with --dim")


def drawn(
    network: Network,
    given: Values,
    options: Options,
    hints: Mapping[str, Declared] | None,
    defaults: tuple[int, int],
    chosen: Mapping[str, int] | None = None,
) -> Values:
    """One draw. Free axes take the lengths that are `chosen` for them, or else the `defaults`."""
    lengths = {**(chosen or {}), **_known_lengths(network, given, options)}
    random, inputs = np.random.default_rng(options.seed), dict(given)
    for name, (each, is_sequence) in _missing(network, given, hints).items():
        shape = _shape(network, name, each, lengths, defaults)
        items = [_values(network, name, each, shape, random) for _ in range(SEQUENCE_LENGTH if is_sequence else 1)]
        inputs[name] = items if is_sequence else items[0]
    return inputs


def open_axes(
    network: Network, given: Values, options: Options, hints: Mapping[str, Declared] | None
) -> dict[str, tuple[str, int]]:
    """The free axes whose lengths are ours to choose, each with an input that has it and its place there."""
    known = _known_lengths(network, given, options)
    missing = _missing(network, given, hints).items()
    axes = ((key, (name, axis)) for name, (each, _) in missing for key, axis in _free_axes(name, each).items())
    return {key: place for key, place in axes if key not in known}


def spelled_shapes(inputs: Values, given: Values) -> str:
    def spelled(value: Value) -> str:
        return f"{len(value)} x {spelled(value[0])}" if isinstance(value, list) else bracketed(value.shape)

    return listed([f"{printable(name)} {spelled(value)}" for name, value in inputs.items() if name not in given])


def is_mask(network: Network, name: str, values: np.ndarray) -> bool:
    """Whether it says which positions to keep."""
    is_index = any(_table_length(network, node, position) for node, position in _uses(network, name))
    return "mask" in name.lower() and not is_index and (is_integral(values.dtype) or values.ndim <= 2)


def must_be_positive(network: Network, name: str) -> bool:
    readers = (node for node, position in _uses(network, name) if position == 0)
    return any(node.op_type in POSITIVE_ONLY and not _is_whole_power(network, node) for node in readers)


def _is_whole_power(network: Network, node: Node) -> bool:
    if node.op_type != "Pow" or node.reads[1] not in network.weights:
        return False
    return not (network.weight(node.reads[1]) % 1).any()


def _known_lengths(network: Network, given: Values, options: Options) -> dict[str, int]:
    return {
        key: values.shape[axis]
        for name, values in given.items()
        for key, axis in _free_axes(name, network.inputs.get(name, Declared())).items()
    } | dict(options.dims)


def _missing(network: Network, given: Values, hints: Mapping[str, Declared] | None) -> dict[str, tuple[Declared, bool]]:
    """What each tensor to be invented must be, and whether the input is a sequence of such."""
    found = {}
    for value in network.model.proto.graph.input:
        if value.name in network.inputs and value.name not in given:
            kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
            is_sequence = kind.HasField("sequence_type")
            each = declared(onnx.ValueInfoProto(type=kind.sequence_type.elem_type if is_sequence else kind))
            found[value.name] = _narrowed(each, (hints or {}).get(value.name)), is_sequence
    return found


def _check_dims(network: Network, dims: Mapping[str, int]) -> None:
    free = {key for name, each in network.inputs.items() for key in _free_axes(name, each)}
    if unknown := [name for name in dims if name not in free]:
        known = f"its free dimensions are {listed(sorted(map(printable, free)), 8)}" if free else "it has none"
        raise UsageError(f"{network.label} has no free dimension called {printable(unknown[0])}; {known}")


def _narrowed(ours: Declared, theirs: Declared | None) -> Declared:
    if theirs is None or theirs.shape is None or (ours.shape is not None and len(ours.shape) != len(theirs.shape)):
        return ours
    pairs = zip(ours.shape or theirs.shape, theirs.shape, strict=True)
    return Declared(ours.dtype, tuple(b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs))


def _free_axes(name: str, wanted: Declared) -> dict[str, int]:
    """An axis with no name is called INPUT:AXIS."""
    shape = enumerate(wanted.shape or ())
    return {length or f"{name}:{axis}": axis for axis, length in shape if not isinstance(length, int)}


def _shape(
    network: Network, name: str, wanted: Declared, lengths: Mapping[str, int], defaults: tuple[int, int]
) -> tuple[int, ...]:
    if wanted.shape is None or wanted.dtype is None:
        raise UsageError(
            f"{network.label}: its input {printable(name)} is no tensor of known rank; give it with --inputs"
        )
    is_image = len(wanted.shape) >= 4 and not re.search("past|cache", name)

    def length(axis: int, key: str) -> int:
        if key in lengths:
            return lengths[key]
        if "+" in key:  # past_length + length
            return sum(int(term) if term.strip().isdecimal() else length(axis, term.strip()) for term in key.split("+"))
        if "batch" in key.lower() or (axis == 0 and len(wanted.shape or ()) > 1):
            return 1
        return 3 if is_image and axis == 1 else defaults[is_image]

    sizes = enumerate(wanted.shape)
    return tuple(size if isinstance(size, int) else length(axis, size or f"{name}:{axis}") for axis, size in sizes)


def _values(
    network: Network, name: str, wanted: Declared, shape: tuple[int, ...], random: np.random.Generator
) -> np.ndarray:
    dtype, word = np.dtype(wanted.dtype), name.lower()
    uses = _uses(network, name)
    bounds = [bound for node, position in uses if (bound := _table_length(network, node, position))]
    if not kind_of(dtype):
        return random.choice(np.array(list(_words(network, uses)), object), shape or 1).reshape(shape)
    if is_mask(network, name, values := np.ones(shape, dtype)):
        if shape and shape[-1] >= 8:  # some padding, so that a fault in the masking shows
            values[..., -(shape[-1] // 8) :] = 0
    elif not is_integral(dtype):
        values = random.uniform(0.1, 1, shape) if must_be_positive(network, name) else random.standard_normal(shape)
    elif "position" in word and shape:
        values = np.broadcast_to(np.arange(shape[-1]) % min(bounds, default=shape[-1] + 1), shape)
    elif dtype.kind == "b":
        values = random.integers(0, 2, shape)
    elif bounds or dtype.itemsize == 1:
        limits = ml_dtypes.iinfo(dtype)  # numpy's knows no type of less than a byte
        values = random.integers(0 if bounds else limits.min, min([*bounds, limits.max + 1]), shape)
    else:
        values = random.integers(0, 2, shape) if np.prod(shape) > 4 else np.ones(shape)
    return np.array(values, dtype, order="C")


def _words(network: Network, uses: Sequence[tuple[Node, int]]) -> Iterator[str]:
    """Numerals if the text is cast; otherwise the words that the model's attributes know, and some others."""
    if any(node.op_type == "Cast" for node, _ in uses):
        yield from map(str, range(10))
        return
    yield from WORDS
    for node, _ in uses:
        for value in network.attributes(node.proto).values():
            yield from (item for item in (value if isinstance(value, list) else ()) if isinstance(item, str))


def _uses(network: Network, name: str) -> list[tuple[Node, int]]:
    """The nodes that read the input, seen through reshapes and casts, each with the position at which it does."""
    uses, pending, seen = [], [name], {name}
    while pending:
        name = pending.pop()
        for node in network.consumers[name]:
            uses.append((node, node.reads.index(name)))
            if node.op_type in operators.MOVERS and node.reads[0] == name and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
    return uses


def _table_length(network: Network, node: Node, position: int) -> int | None:
    if node.op_type == "EmbedLayerNormalization" and position < 2:
        table, axis = node.reads[2 + 2 * position], 0
    elif node.op_type.startswith("Gather") and position == 1:
        table, axis = node.reads[0], network.attributes(node.proto).get("axis") or 0
    else:
        return None
    shape: Sequence = network.weights[table].dims if table in network.weights else network.declared(table).shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) and isinstance(shape[axis], int) else None


def _refusal(backend: OnnxBackend, inputs: Values) -> str | None:
    """Why the model will not run on these inputs, unless it is for an operator that onnxruntime lacks."""
    reasons = []

    def note(node: Node, arguments: list[Value], error: RunError) -> Values:
        if not (error.lacks_operator or error.lacks_kernel):
            reasons.append(f"at {printable(node.name)}: {error}")
        return {}

    for _ in backend.stepwise(inputs, note):
        if reasons:
            return reasons[0]
    return None
