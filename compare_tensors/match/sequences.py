"""A model's sequence and map outputs in a dump, which holds them in parts: `boxes.0`, `boxes/1`, `scores.0.cat`."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx

from compare_tensors import readers
from compare_tensors.backends.runtime import Value, is_array
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Tensor, TensorSet
from compare_tensors.model.network import Network

Parts = Mapping[str, Tensor]  # by their dotted places within the output; "" is the whole of it
_UNLIKE = "the dump does not hold it as the model's sequence or map; give it as onnxruntime returns it"


def split(network: Network, dump: TensorSet) -> tuple[TensorSet, dict[str, Parts]]:
    """The rest of the dump, and the parts of each such output that it holds."""
    outputs = network.model.proto.graph.output
    positions = {value.name: at for at, value in enumerate(outputs) if _is_collection(value.type)}
    if not positions:
        return dump, {}
    is_list = {key.partition(".")[0] for key in dump} <= set(map(str, range(len(outputs))))  # as session.run gives
    rest, found = dict(dump.openers), {}
    for name in sorted(positions, key=len, reverse=True):  # one name may start another
        spellings = [re.escape(name), f"output_?{positions[name]}", *([str(positions[name])] if is_list else [])]
        pattern = re.compile(rf"(?:{'|'.join(spellings)})(?:[./\[](.+?)\]?|_(\d+))?")
        keys = (key for key in rest if key == name or not (key in network.producer or key in network.inputs))
        places = {key: part[1] or part[2] or "" for key in keys if (part := pattern.fullmatch(key))}
        if places and len(set(places.values())) == len(places):
            found[name] = TensorSet({place: rest.pop(key) for key, place in places.items()})
    return TensorSet(rest, dump.origin, dump.ordered, dump.aliases), dict(found)


def _is_collection(kind: onnx.TypeProto) -> bool:
    if kind.HasField("optional_type"):
        return _is_collection(kind.optional_type.elem_type)
    return kind.HasField("sequence_type") or kind.HasField("map_type")


def assembled(parts: Parts, like: Value) -> Value:
    """In the form of the model's own value, whatever their number and shapes. Raises UsageError if they have none."""
    if list(parts) == [""]:
        return _from_whole(parts[""], like)
    if isinstance(like, dict) and "" not in parts:
        return {key: _from_whole(tensor, np.zeros((), np.float32)) for key, tensor in parts.items()}
    items: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for place, tensor in parts.items():
        index, *inner = re.split(r"[./]|\]\[", place, maxsplit=1)
        items[index]["".join(inner)] = tensor
    indices = list(map(str, range(len(items))))
    if not isinstance(like, list) or items.keys() != set(indices):
        raise UsageError(_UNLIKE)
    return [assembled(items[index], _item(like, int(index))) for index in indices]


def _from_whole(tensor: Tensor, like: Value) -> Value:
    """One tensor may stand for a sequence, stacked, or for a map whose keys count from 0."""
    if is_array(like):
        return readers.reconcile(ArrayTensor(like), tensor)[1].array()
    values = readers.settle(tensor).array()
    if like is None:
        return values
    if isinstance(like, list) and values.ndim and (tensor.origin.shaped or not values.size):
        return [_from_whole(ArrayTensor(np.asarray(row)), _item(like, at)) for at, row in enumerate(values)]
    if isinstance(like, dict) and values.ndim == 1 and set(map(str, like)) == set(map(str, range(len(like)))):
        return dict(enumerate(values))
    raise UsageError(_UNLIKE)


def _item(like: list[Value], index: int) -> Value:
    return like[min(index, len(like) - 1)] if like else None
