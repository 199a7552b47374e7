"""Each kind of node in the user's model, with its own weights and shapes: on the model's values, and on hard ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from compare_tensors.backends import specification
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.conformance import values
from compare_tensors.conformance.case import Case, is_portable
from compare_tensors.conformance.node_tests import NOT_PORTABLE
from compare_tensors.locate.runtimes.pieces import computing
from compare_tensors.model.model import stored_tensors
from compare_tensors.model.network import Node
from compare_tensors.replay.exact import BY_CHANNEL
from compare_tensors.results import Unchecked

SETTING_SIZE = 16  # values; a smaller weight is a setting, such as a bound or some axes


class ModelCases:
    def __init__(self, backend: OnnxBackend, inputs: Values, is_wanted: Callable[[str], bool]) -> None:
        self.backend, self.network = backend, backend.network
        self.recording = backend.record(inputs)
        kinds: dict[object, list[Node]] = defaultdict(list)
        for node in computing(self.network, self.network.nodes):
            if is_wanted(node.op_type):
                kinds[self._kind(node)].append(node)
        self.kinds = list(kinds.values())

    def cases(self, alike: list[Node]) -> Iterator[Case | Unchecked]:
        """Made on use, since they hold weights."""
        node, network = alike[0], self.network
        arguments: Values = {name: self._value(name) for name in node.reads if name}
        if reason := self.recording.stand_ins.get(node.outputs[0]):
            yield from (Unchecked(each.name, reason) for each in alike)
            return
        fed = tuple(name for name in arguments if name not in network.fixed and name not in network.measures)
        if any(each is None for each in arguments.values()) or not all(is_portable(arguments[name]) for name in fed):
            yield from (Unchecked(each.name, NOT_PORTABLE) for each in alike)
            return
        names = tuple(each.name for each in alike)
        case = Case(node.name, self._whole(node), network.model.empty_copy("node"), arguments, fed, nodes=names)
        yield case
        if node.op_type in BY_CHANNEL and specification.is_slow(node.op_type, list(arguments.values())):
            first, *rest = fed  # onnx's evaluator has its say only on a part
            part = {first: arguments[first][:1, :1].copy(), **{name: arguments[name][:1] for name in rest}}
            case = replace(case, name=f"{node.name}_one_channel", arguments=arguments | part)
        yield from values.harder(case, with_plain=True)

    def _kind(self, node: Node) -> object:
        attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
        return (
            node.proto.domain,
            node.op_type,
            attributes,
            tuple(map(bool, node.proto.output)),
            *map(self._role, node.reads),
        )

    def _role(self, name: str) -> object:
        network, tensors = self.network, self.recording.tensors
        if name in tensors and name not in network.measures and name not in network.fixed:
            return tensors[name].dtype, tensors[name].shape
        if (weight := network.weights.get(name)) is not None and np.prod(weight.dims) > SETTING_SIZE:
            return "weight", weight.data_type, tuple(weight.dims)
        if (each := self._value(name)) is None:
            return None
        return "weight", each.dtype, each.shape, each.size <= SETTING_SIZE and each.tobytes()

    def _value(self, name: str) -> np.ndarray | None:
        if name in self.network.fixed:
            with suppress(RunError):
                found = self.backend.constant(name)
                return found if isinstance(found, np.ndarray) else None
        return np.asarray(self.recording.tensors[name].array(), order="C") if name in self.recording.tensors else None

    def _whole(self, node: Node) -> onnx.NodeProto:
        """With the weights of its bodies and attributes read in."""
        graph = onnx.GraphProto(node=[node.proto])
        for tensor in stored_tensors(graph):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(onnx.numpy_helper.from_array(self.network.model.values(tensor), tensor.name))
        return graph.node[0]
