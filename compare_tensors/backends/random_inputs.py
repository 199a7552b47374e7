"""Seeded random inputs that a model accepts: token ids in its vocabulary, valid masks, lengths for free axes."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Value, Values
from compare_tensors.core.dtypes import is_integral, kind_of
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import bracketed, listed, printable
from compare_tensors.model import operators
from compare_tensors.model.network import Declared, Network, Node
from compare_tensors.options import Options

FREE_LENGTHS = ((16, 64), (64, 224), (128, 256), (1, 32))  # of a sequence and of an image's side, tried in turn
POSITIVE_ONLY = ("Log", "Sqrt", "Pow", "Acos", "Asin", "Atanh", "Reciprocal")


def completed(
    backend: OnnxBackend, given: Values, options: Options, hints: Mapping[str, Declared] | None = None
) -> tuple[Values, list[str]]:
    """`given` with the missing inputs invented, and a note that says so. `hints` is what another model declares."""
    network = backend.network
    missing = {
        name: _narrowed(each, (hints or {}).get(name)) for name, each in network.inputs.items() if name not in given
    }
    _check_dims(network, options.dims)
    if not missing:
        return given, []
    lengths = {
        key: values.shape[axis]
        for name, values in given.items()
        for key, axis in _free_axes(name, network.inputs.get(name, Declared())).items()
    } | dict(options.dims)
    has_choice = any(key not in lengths for name, each in missing.items() for key in _free_axes(name, each))
    failure = None
    for defaults in FREE_LENGTHS:
        random = np.random.default_rng(options.seed)
        shapes = {name: _shape(network, name, each, lengths, defaults) for name, each in missing.items()}
        inputs = given | {name: _values(network, name, missing[name], shapes[name], random) for name in missing}
        reason = _refusal(backend, inputs) if has_choice else None
        if reason is None:
            made = listed([f"{printable(name)} {bracketed(shape)}" for name, shape in shapes.items()])
            return inputs, [f"Inputs are random, from seed {options.seed}: {made}. --inputs gives real ones."]
        failure = failure or reason
    raise UsageError(f"{network.label} does not run on random inputs ({failure}); give --inputs, or lengths with --dim")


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


def _free_axes(name: str, declared: Declared) -> dict[str, int]:
    """An axis with no name is called INPUT:AXIS."""
    shape = enumerate(declared.shape or ())
    return {length or f"{name}:{axis}": axis for axis, length in shape if not isinstance(length, int)}


def _shape(
    network: Network, name: str, declared: Declared, lengths: Mapping[str, int], defaults: tuple[int, int]
) -> tuple[int, ...]:
    if declared.shape is None or declared.dtype is None or not kind_of(declared.dtype):
        raise UsageError(
            f"{network.label}: its input {printable(name)} is no tensor of known rank; give it with --inputs"
        )
    is_image = len(declared.shape) >= 4 and not re.search("past|cache", name)

    def length(axis: int, key: str) -> int:
        if key in lengths:
            return lengths[key]
        if "+" in key:  # past_length + length
            return sum(int(term) if term.strip().isdecimal() else length(axis, term.strip()) for term in key.split("+"))
        if "batch" in key.lower() or (axis == 0 and len(declared.shape or ()) > 1):
            return 1
        return 3 if is_image and axis == 1 else defaults[is_image]

    sizes = enumerate(declared.shape)
    return tuple(size if isinstance(size, int) else length(axis, size or f"{name}:{axis}") for axis, size in sizes)


def _values(
    network: Network, name: str, declared: Declared, shape: tuple[int, ...], random: np.random.Generator
) -> np.ndarray:
    dtype, word = np.dtype(declared.dtype), name.lower()
    uses = _uses(network, name)
    bounds = [bound for node, position in uses if (bound := _table_length(network, node, position))]
    values: np.ndarray
    if "mask" in word and not bounds and (is_integral(dtype) or len(shape) <= 2):
        values = np.ones(shape)
        if shape and shape[-1] >= 8:  # some padding, so that a fault in the masking shows
            values[..., -(shape[-1] // 8) :] = 0
    elif not is_integral(dtype):
        is_positive = any(node.op_type in POSITIVE_ONLY and position == 0 for node, position in uses)
        values = random.uniform(0.1, 1, shape) if is_positive else random.standard_normal(shape)
    elif "position" in word and shape:
        values = np.broadcast_to(np.arange(shape[-1]) % min(bounds, default=shape[-1] + 1), shape)
    elif bounds or dtype.itemsize == 1:
        values = random.integers(0, min([*bounds, 2 if dtype.kind == "b" else np.iinfo(dtype.name).max]), shape)
    else:
        values = random.integers(0, 2, shape) if np.prod(shape) > 4 else np.ones(shape)
    return np.array(values, dtype, order="C")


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
