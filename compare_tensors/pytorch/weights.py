"""Weights that the module and the model both have under one name, as when an export is of another checkpoint."""

from collections.abc import Mapping

import torch

from compare_tensors.graph.running.network import Network, Node
from compare_tensors.pytorch.program import Program
from compare_tensors.pytorch.trace import Call, Trace, Value


def named_weights(module: torch.nn.Module) -> Mapping[str, torch.Tensor]:
    if isinstance(module, Program):
        return module.archive.weights
    return dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))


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


def norm_after(value: Value, trace: Trace) -> Value | None:
    """The result of a batch norm that is alone in reading a convolution's."""
    readers = [each for each in trace.values[value.position + 1 :] if value in each.parents and not each.place]
    names = [each.call.name if each.call else "" for each in (value, *readers)]
    return readers[0] if len(names) == 2 and names[0] == "convolution" and "batch_norm" in names[1] else None


def results_of(weight: Value, node: Node, network: Network, trace: Trace) -> list[Value]:
    """For each use of the weight in torch, what the node's output may stand for: the result and views of it."""
    forms = {weight}
    results: list[Value] = []
    for value in trace.values[weight.position + 1 :]:
        if value.call is None or value.place:
            continue
        is_view, before = value.call.operator.is_view, results[-1] if results else None
        if not forms.isdisjoint(value.parents):
            if is_view:
                forms.add(value)
            elif (node.op_type, value.call.name) != ("MatMul", "addmm"):  # there an Add is still to come
                results.append(value)
        elif before in value.parents[:1]:
            if is_fused(node, network) and "batch_norm" in value.call.name:
                results[-1] = value
            elif is_view:
                results.append(value)
    return results


def folded(convolution: Call, norm: Call) -> list[torch.Tensor]:
    """The weight and bias of a convolution with the batch norm after it folded in, as exporters do."""
    given, statistics = convolution.arguments(), norm.arguments()
    gain, shift, bias = statistics["weight"], statistics["bias"], given["bias"]
    scale = (1 if gain is None else gain) / torch.sqrt(statistics["running_var"] + statistics["eps"])
    offset = ((0 if bias is None else bias) - statistics["running_mean"]) * scale + (0 if shift is None else shift)
    return [given["weight"] * scale.reshape(-1, *[1] * (given["weight"].ndim - 1)), offset]


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]
