"""Weights that the module and the model both have under one name, as when an export is of another checkpoint."""

from collections.abc import Iterator, Mapping

import torch

from compare_tensors.backends.pytorch.trace import TorchTrace, Value
from compare_tensors.model.network import Network, Node


def namesakes(own: Mapping[str, torch.Tensor], network: Network) -> dict[str, torch.Tensor]:
    """Initializer -> the module's tensor of that name and shape. The export may be of a wrapper, or of a part."""
    by_ending = {ending: tensor for name, tensor in own.items() for ending in _endings(name)[:3] if "." in ending}
    found = {}
    for name, weight in network.weights.items():
        matches = (by_ending.get(name), *map(own.get, _endings(name)[:3]))
        if fitting := [each for each in matches if isinstance(each, torch.Tensor) and each.shape == tuple(weight.dims)]:
            found[name] = own.get(name, fitting[0])
    return found


def is_fused(node: Node, network: Network) -> bool:
    """Whether it is a Conv that a batch norm may have been folded into."""
    readers = network.consumers[node.outputs[0]]
    return node.op_type == "Conv" and all(reader.op_type != "BatchNormalization" for reader in readers)


def norm_after(value: Value, trace: TorchTrace) -> Value | None:
    """The result of a batch norm that is alone in reading a convolution's."""
    readers = [each for each in trace.readers[value] if not each.place]
    return (
        readers[0] if len(readers) == 1 and value.is_from("convolution") and readers[0].is_from("batch_norm") else None
    )


def results_of(weight: Value, node: Node, network: Network, trace: TorchTrace) -> Iterator[Value]:
    """For each use of the weight in torch, what the node's output may stand for: the result and views of it."""
    for form in _with_views(weight, trace):
        for result in trace.readers[form]:
            if result.call is None or result.place or result.call.operator.is_view:
                continue
            if (node.op_type, result.call.name) != ("MatMul", "addmm"):  # there an Add is still to come
                norm = norm_after(result, trace) if is_fused(node, network) else None
                yield from _with_views(norm or result, trace)


def _with_views(value: Value, trace: TorchTrace) -> list[Value]:
    found = [value]
    for each in found:
        found += [view for view in trace.readers[each] if view.call and view.call.operator.is_view and not view.place]
    return found


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]
