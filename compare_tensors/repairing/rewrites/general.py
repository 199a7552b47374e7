"""Rewrites that follow from an operator's schema."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from compare_tensors.backends.runtime import Values, element_type, is_array
from compare_tensors.model import operators
from compare_tensors.model.model import subgraphs
from compare_tensors.repairing.rewrites.builder import Builder, DoesNotApply


def constant(b: Builder) -> Sequence[str]:
    values = [b.kept.value(name) for name in b.node.outputs]
    if not b.network.is_fixed(b.node) or not all(map(is_array, values)):
        raise DoesNotApply
    return [b.constant(each, each.dtype) for each in values]


def stated_defaults(b: Builder) -> Sequence[str]:
    """For a runtime that has other defaults, or that does not count an axis from the end."""
    node = copy.deepcopy(b.node.proto)
    stated = {attribute.name for attribute in node.attribute}
    for name, value in b.attributes.items():
        if name == "axis" and value is not None and value < 0 and b.node.op_type != "OneHot":
            operators.set_attribute(node, name, value + len(b.shape))
        elif name not in stated and value is not None:
            operators.set_attribute(node, name, value)
    if node == b.node.proto:
        raise DoesNotApply
    b.nodes.append(node)
    return b.node.outputs


def function_body(b: Builder) -> Sequence[str]:
    """ONNX's own definition, with its constants worked out: a runtime that lacks the operator often lacks CastLike."""
    function, proto = _function(b), b.node.proto
    names = {"": "", **dict.fromkeys(function.input, ""), **dict(zip(function.input, proto.input, strict=False))}
    values: Values = {name: b.kept.value(name) for name in proto.input}
    fixed = {""}
    for template in function.node:
        node = _bound(b, template)
        node.input[:] = [names[name] for name in template.input]
        if node.op_type == "CastLike":
            node = helper.make_node("Cast", node.input[:1], [""], to=element_type(values[node.input[1]].dtype))
        node.name = b.name(node.op_type)
        node.output[:] = [f"{node.name}.{at}" for at in range(len(template.output))]
        made = b.kept.backend.run(node, [values[name] for name in node.input])
        is_idle = node.op_type in ("Cast", "Identity") and made[0].dtype == values[node.input[0]].dtype
        if is_idle:
            outputs = node.input[:1]
        elif fixed.issuperset(node.input) and node.op_type not in operators.RANDOM:
            fixed.update(outputs := [b.constant(each, each.dtype) for each in made])
        else:
            b.nodes.append(node)
            outputs = list(node.output)
        names |= zip(template.output, outputs, strict=True)
        values |= zip(outputs, made, strict=True)
    results = [names[inner] for inner, outer in zip(function.output, proto.output, strict=False) if outer]
    _drop_unread(b, results)
    return results


def _function(b: Builder) -> onnx.FunctionProto:
    proto = b.node.proto
    if operators.domain(proto.domain) or not operators.is_composed(proto, b.network.opsets):
        raise DoesNotApply
    schema: Any = onnx.defs.get_schema(proto.op_type, b.opset)
    is_plain = schema.has_function
    versions = schema.function_opset_versions if is_plain else schema.context_dependent_function_opset_versions
    # A body for a later opset may still be valid in this one; the trial shows it.
    version = max((each for each in versions if each <= b.opset), default=min(versions))
    if is_plain:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    kinds = (b.kept.kinds.get(name) for name in proto.input)
    types = [
        helper.make_tensor_type_proto(element_type(each[0]), each[1]) if each else onnx.TypeProto() for each in kinds
    ]
    body = schema.get_context_dependent_function_with_opset_version(
        version, proto.SerializeToString(), [each.SerializeToString() for each in types]
    )
    if not body:
        raise DoesNotApply
    return onnx.FunctionProto.FromString(body)


def _bound(b: Builder, template: onnx.NodeProto) -> onnx.NodeProto:
    """With the caller's attributes in place of the references to them."""
    if any(subgraphs(template)):
        raise DoesNotApply
    node = copy.deepcopy(template)
    for attribute in template.attribute:
        if attribute.ref_attr_name:
            operators.set_attribute(node, attribute.name, b.attributes.get(attribute.ref_attr_name))
    return node


def _drop_unread(b: Builder, results: Sequence[str]) -> None:
    read = set(results)
    for node in b.nodes[::-1]:
        if read.isdisjoint(node.output):
            b.nodes.remove(node)
        else:
            read.update(node.input)
    b.weights[:] = [weight for weight in b.weights if weight.name in read]


def reversed_axis(b: Builder) -> str:
    """The last of equal values is the first on the reversed axis."""
    if b.node.op_type not in ("ArgMax", "ArgMin") or "select_last_index" not in b.attributes:
        raise DoesNotApply
    axis = b.attributes["axis"] % len(b.shape)
    last = b.shape[axis] - 1
    turned = b("Gather", b.pinned([axis]), b.constant(np.arange(last, -1, -1), np.int64), axis=axis)
    other = {"select_last_index": 1} if not b.attributes["select_last_index"] else {}
    return b(
        "Sub",
        b.constant(last, np.int64),
        b(b.node.op_type, turned, axis=axis, keepdims=b.attributes["keepdims"], **other),
    )
