"""Whether a node draws random numbers on the values that it is given."""

from collections.abc import Callable

import numpy as np
import onnx

from compare_tensors.backends.runtime import Value
from compare_tensors.model import operators
from compare_tensors.model.model import Model, subgraphs

RANDOM_REASON = "its output is random, so it cannot be replayed"

Lookup = Callable[[str], Value]  # None for a value that is not known


def is_random(model: Model, proto: onnx.NodeProto, value_of: Lookup) -> bool:
    """A switch whose value is not known, since a body computes it, counts as on."""

    def may_be_on(name: str) -> bool:
        return (value := value_of(name)) is None or bool(np.any(value))

    if proto.op_type == "Dropout":
        ratio, training = (*proto.input, "", "")[1:3]
        return bool(training) and may_be_on(training) and (not ratio or may_be_on(ratio))
    bodies = list(subgraphs(proto))
    if proto.op_type == "If" and value_of(proto.input[0]) is not None:
        taken = "then_branch" if may_be_on(proto.input[0]) else "else_branch"
        bodies = [attribute.g for attribute in proto.attribute if attribute.name == taken]
    return proto.op_type in operators.RANDOM or any(_is_random_body(model, body, value_of) for body in bodies)


def _is_random_body(model: Model, body: onnx.GraphProto, outer: Lookup) -> bool:
    weights = {weight.name: weight for weight in body.initializer}
    makers = {name: node for node in body.node for name in node.output}

    def value_of(name: str) -> Value:
        if name in weights:
            return model.values(weights[name])
        if (node := makers.get(name)) is None:
            return outer(name)
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return model.values(node.attribute[0].t)
        return value_of(node.input[0]) if node.op_type == "Identity" else None

    return any(is_random(model, node, value_of) for node in body.node)
