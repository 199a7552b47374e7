"""Parts of a model, cut out as models of their own and run on the other runtime."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values, element_type
from compare_tensors.backends.runtimes.runner import Runner
from compare_tensors.core.tensor import Tensor
from compare_tensors.model.model import stored_tensors
from compare_tensors.model.network import Network, Node
from compare_tensors.results.runtimes import Named

Tensors = Mapping[str, Tensor]
FEW_NODES = 10  # of which each is worth a compilation to be rid of


@dataclass(frozen=True)
class Piece:
    model: onnx.ModelProto
    feeds: Values
    like: Values  # arrays with the type and shape of each output


class Cutter:
    """For one set of inputs. Where it cuts, it feeds the values of the model's own run unless it is given others."""

    def __init__(self, backend: OnnxBackend, runner: Runner, inputs: Values) -> None:
        self.backend, self.network, self.runner, self.inputs = backend, backend.network, runner, inputs
        self.own: Tensors = backend.record(inputs).tensors
        self.avoided: set[Node] = set()  # nodes that the runtime does not run

    def is_observable(self, name: str) -> bool:
        """Lengths and weights are not: runtimes work them out as they compile."""
        network = self.network
        is_computed = name in network.producer and name not in network.fixed and name not in network.measures
        return is_computed and name in self.own and network.producer[name] not in self.avoided

    def before(self, names: Iterable[str], stops: Collection[str] = ()) -> list[Node]:
        """The nodes that make these tensors, back to the inputs or the `stops`."""
        return self.network.upstream(names, lambda name: name in stops or self.network.producer[name] in self.avoided)[
            0
        ]

    def like(self, names: Iterable[str]) -> Values:
        tensors = {name: self.own[name] for name in names if name in self.own}
        return {name: np.broadcast_to(np.zeros((), each.dtype), each.shape) for name, each in tensors.items()}

    def run(self, piece: Piece, seconds: float | None = None) -> Values:
        """Raises RunFailure."""
        return self.runner.run(piece.model, piece.feeds, piece.like, seconds)

    def expected(self, piece: Piece) -> Values:
        """What the runtime that replays makes of it. Raises RunError."""
        return self.backend.runtime.load(piece.model)(piece.feeds)

    def completed(self, nodes: Collection[Node]) -> list[Node]:
        """With the nodes that make their weights, and any that make a sequence for them."""
        made = [name for node in nodes for name in node.outputs]
        return self.network.upstream(made, lambda name: name in self.own and name not in self.network.fixed)[0]

    def cut(self, nodes: Collection[Node], outputs: Sequence[str], given: Tensors | None = None) -> Piece:
        network, given, whole = self.network, given or {}, self.completed(nodes)
        made = {name for node in whole for name in node.outputs}
        model = network.model.empty_copy("piece")
        graph, feeds = model.graph, {}
        graph.node.extend(node.proto for node in whole)
        for tensor in stored_tensors(graph):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(network.model.values(tensor), tensor.name))
        reads = dict.fromkeys(name for node in whole for name in node.reads if name and name not in made)
        for value in network.model.proto.graph.input:
            if value.name in reads and value.name in network.inputs:
                graph.input.append(value)
                feeds[value.name] = self.inputs[value.name]
        for name in (name for name in reads if name not in feeds):
            values = network.weight(name) if name in network.weights else (given.get(name) or self.own[name]).array()
            if name in network.weights or name in network.measures:
                graph.initializer.append(numpy_helper.from_array(values, name))
            else:
                graph.input.append(helper.make_tensor_value_info(name, element_type(values.dtype), values.shape))
                feeds[name] = np.asarray(values, order="C")
        like = self.like(outputs)
        graph.output.extend(ranked(name, values) for name, values in like.items())
        return Piece(model, feeds, like)

    def sinks(self, nodes: Collection[Node]) -> list[str]:
        """The fewest outputs that keep all these nodes at work."""
        network = self.network
        read = {name for node in nodes if node.outputs[0] not in network.measures for name in node.reads}
        made = [name for node in sorted(nodes) if read.isdisjoint(node.outputs) for name in node.outputs]
        return list(filter(self.is_observable, made)) or [name for name in made if name in self.own]

    def with_context(
        self, nodes: Sequence[Node], earlier: Sequence[Node], shows: Callable[[list[Node]], bool]
    ) -> list[Node] | None:
        """These nodes and the fewest of the `earlier` with which something `shows`, that does not with them alone."""
        too_few, enough = 0, min(1, len(earlier))
        while enough > too_few and not shows(sorted((*nodes, *earlier[:enough]))):
            too_few, enough = enough, min(2 * enough, len(earlier))
        if enough == too_few:
            return None
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if shows(sorted((*nodes, *earlier[:middle]))) else (middle, enough)
        kept = list(earlier[:enough])
        for node in sorted(kept) if 1 < enough <= FEW_NODES else ():  # a node on another branch may play no part
            is_first = all(self.network.producer.get(name) not in kept for name in node.reads)
            if is_first and shows(sorted((*nodes, *(each for each in kept if each is not node)))):
                kept.remove(node)
        return sorted((*nodes, *kept))

    def nearest_first(self, nodes: Sequence[Node], barred: Collection[Node] = ()) -> list[Node]:
        """The nodes before these, back to the inputs or the `barred`."""
        network, found, seen = self.network, list(nodes), {*nodes, *barred, *self.avoided}
        for node in found:
            for name in network.data(node):
                if (maker := network.producer.get(name)) is not None and maker not in seen:
                    seen.add(maker)
                    found.append(maker)
        return found[len(nodes) :]

    def signature(self, node: Node) -> object:
        """The same for nodes that a runtime would treat alike."""
        attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
        return node.proto.domain, node.op_type, attributes, tuple(map(self._kind, node.reads))

    def _kind(self, name: str) -> object:
        if (weight := self.network.weights.get(name)) is not None:
            is_setting = weight.data_type == onnx.TensorProto.INT64 and len(weight.dims) <= 1  # axes, pads, a shape
            return weight.data_type, tuple(weight.dims), is_setting and self.network.weight(name).tobytes()
        return (self.own[name].dtype, self.own[name].shape) if name in self.own else None


def ranked(name: str, values: np.ndarray) -> onnx.ValueInfoProto:
    """Without its lengths: a runtime that gets those wrong should show it, and not refuse the model."""
    return helper.make_tensor_value_info(name, element_type(values.dtype), [None] * values.ndim)


def named(nodes: Iterable[Node]) -> Named:
    return tuple((node.name, node.op_type) for node in nodes)


def computing(network: Network, nodes: Iterable[Node]) -> list[Node]:
    """Without those that work on weights or lengths alone."""
    return [node for node in nodes if not network.is_fixed(node) and node.outputs[0] not in network.measures]
