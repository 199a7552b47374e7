"""Text, sequences and optionals that a Python caller gives for a model. No reader knows them, so they go round."""

from collections.abc import Mapping

import numpy as np
import onnx

from compare_tensors.backends.runtime import Value, Values
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import is_path
from compare_tensors.core.wording import printable
from compare_tensors.model.network import Network, declared


def split_inputs(network: Network, given: object) -> tuple[object, Values]:
    """What is left for the readers, and the values of the inputs that are no tensors of numbers."""
    kinds = {value.name: value for value in network.model.proto.graph.input if value.name in network.inputs}
    if len(kinds) == 1 and _is_text(given):
        given = dict.fromkeys(kinds, given)
    if not isinstance(given, Mapping):
        return given, {}
    names = [name for name, value in given.items() if name in kinds and _goes_round(kinds[name], value)]
    rest = {name: value for name, value in given.items() if name not in names}
    return rest or None, {name: _typed(kinds[name].type, given[name], name) for name in names}


def split_dump(network: Network, dump: object) -> tuple[object, Values]:
    """The same for a dump: its text, its empty values, and its inputs of those kinds."""
    if len(network.outputs) == 1 and _is_text(dump):
        dump = {network.outputs[0]: dump}
    if not isinstance(dump, dict):
        return dump, {}
    rest, found = split_inputs(network, dump)
    rest = dict(rest or {})  # type: ignore[call-overload]
    for name in (name for name in network.outputs if name in rest):
        if rest[name] is None or _is_text(rest[name]) or (isinstance(rest[name], list) and not rest[name]):
            value = rest.pop(name)
            found[name] = np.asarray(value, object) if _is_text(value) else value
    return rest, found


def _is_text(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "OU"


def _goes_round(info: onnx.ValueInfoProto, value: object) -> bool:
    is_text = declared(info).dtype == np.dtype(object)
    return (is_text or not info.type.HasField("tensor_type")) and not is_path(value)


def _typed(kind: onnx.TypeProto, value: Value, name: str) -> Value:
    if kind.HasField("optional_type"):
        return None if value is None else _typed(kind.optional_type.elem_type, value, name)
    if kind.HasField("sequence_type") and isinstance(value, list | tuple):
        return [_typed(kind.sequence_type.elem_type, item, name) for item in value]
    if kind.HasField("map_type") and isinstance(value, Mapping):
        return dict(value)
    if kind.HasField("tensor_type") and value is not None:
        try:
            return np.asarray(value, declared(onnx.ValueInfoProto(type=kind)).dtype, order="C")
        except (TypeError, ValueError):
            pass
    wanted = kind.WhichOneof("value").removesuffix("_type")
    raise UsageError(f"inputs: the model's input {printable(name)} needs a {wanted}, not this {type(value).__name__}")
