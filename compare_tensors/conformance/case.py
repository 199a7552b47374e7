"""One node with the values that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compare_tensors.backends.onnx_model import value_info
from compare_tensors.backends.runtime import Values
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.locate.runtimes.pieces import ranked
from compare_tensors.model import operators
from compare_tensors.results.conformance import Trait

USUAL_OPSET = 17  # which exporters write, and every runtime reads
# How many of the first inputs real models compute. The rest are weights and settings, which many runtimes take only
# as initializers.
COMPUTED_INPUTS = {
    **dict.fromkeys(operators.named("Add Sub Mul Div Pow Mod MatMul GridSample Gather GatherElements GatherND"), 2),
    **dict.fromkeys(operators.named("And Or Xor BitShift BitwiseAnd BitwiseOr BitwiseXor"), 2),
    **dict.fromkeys(operators.named("Equal Greater GreaterOrEqual Less LessOrEqual"), 2),
    **dict.fromkeys(operators.named("Where Scatter ScatterElements ScatterND"), 3),
    **dict.fromkeys(operators.named("Attention Concat Einsum Max Mean Min Sum Loop Scan"), 99),
}


@dataclass(frozen=True)
class Case:
    name: str
    node: onnx.NodeProto
    shell: onnx.ModelProto  # an empty model with the opsets
    arguments: Values  # all that the node reads, by name
    fed: tuple[str, ...]  # the others are initializers
    trait: Trait = Trait.PLAIN
    plain: "Case | None" = None  # the same node on ordinary values
    stated: Values | None = None  # the outputs, where the case comes with them,
    tolerance: Tolerance | None = None  # and how exact those are
    nodes: tuple[str, ...] = ()  # those of the user's model that it stands for

    @property
    def outputs(self) -> list[str]:
        return list(filter(None, self.node.output))

    @property
    def feeds(self) -> Values:
        return {name: self.arguments[name] for name in self.fed}

    @property
    def opsets(self) -> dict[str, int]:
        return {operators.domain(each.domain): each.version for each in self.shell.opset_import}

    @property
    def attributes(self) -> dict[str, Any]:
        """Those away from their defaults, but for tensors and bodies."""
        every, defaults = operators.attributes(self.node, self.opsets), self.defaults
        return {name: value for name, value in every.items() if _is_plain(value) and value != defaults.get(name)}

    @property
    def defaults(self) -> dict[str, Any]:
        return operators.attributes(onnx.NodeProto(op_type=self.node.op_type, domain=self.node.domain), self.opsets)

    def is_valid(self) -> bool:
        """By the types and shapes that its operator admits."""
        model = self.model({})
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.outputs)
        try:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except onnx.shape_inference.InferenceError:
            return False
        return True

    def without(self, attribute: str) -> "Case":
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        operators.set_attribute(node, attribute, None)
        return replace(self, node=node)

    def model(self, like: Values) -> onnx.ModelProto:
        """`like` has the types and ranks of the outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self.shell)
        model.graph.node.append(self.node)
        model.graph.input.extend(value_info(name, values) for name, values in self.feeds.items())
        model.graph.output.extend(ranked(name, values) for name, values in like.items())
        stored = (name for name in self.arguments if name not in self.fed)
        model.graph.initializer.extend(numpy_helper.from_array(self.arguments[name], name) for name in stored)
        return model


def standalone(name: str, node: onnx.NodeProto, arguments: Values, opsets: Mapping[str, int], **more: Any) -> Case:
    """In the form that a runtime is likeliest to have met."""
    if not operators.domain(node.domain):
        opsets = {**opsets, "": usual_opset(node, arguments, opsets[""])}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    version = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), 4)  # from which weights are no inputs
    shell = onnx.ModelProto(ir_version=version, opset_import=imports, graph=onnx.GraphProto(name=name))
    fed = tuple(filter(None, dict.fromkeys(node.input[: COMPUTED_INPUTS.get(node.op_type, 1)])))
    return Case(name, node, shell, arguments, fed, **more)


def usual_opset(node: onnx.NodeProto, arguments: Values, version: int) -> int:
    """The nearest to USUAL_OPSET in which the node means the same. Most new versions only admit more types."""
    if node.op_type in operators.CONTROL_FLOW:  # the nodes in its body have versions of their own
        return version
    schema = onnx.defs.get_schema(node.op_type, version)
    for other in range(USUAL_OPSET, version, 1 if version > USUAL_OPSET else -1):
        if onnx.defs.has(node.op_type, other):
            nearer = onnx.defs.get_schema(node.op_type, other)
            if nearer.since_version == schema.since_version or (
                other < version and _means_the_same(nearer, schema, node, arguments)
            ):
                return other
    return version


def _means_the_same(older: Any, schema: Any, node: onnx.NodeProto, arguments: Values) -> bool:
    if older.deprecated or older.doc != schema.doc or len(older.inputs) != len(schema.inputs):
        return False
    if any(attribute.name not in older.attributes for attribute in node.attribute):
        return False
    for name in older.attributes.keys() & schema.attributes.keys():
        ours, theirs = older.attributes[name], schema.attributes[name]
        if (ours.description, ours.default_value) != (theirs.description, theirs.default_value):
            return False
    formals = [older.inputs[min(at, len(older.inputs) - 1)] for at in range(len(node.input))]
    return all(
        type_name(arguments[name].dtype) in formal.types
        for name, formal in zip(node.input, formals, strict=True)
        if name
    )


def type_name(dtype: np.dtype) -> str:
    """As the schemas spell it."""
    return f"tensor({onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def is_portable(value: object) -> bool:
    """A tensor of one of numpy's own types. Each runtime has its own way to pass others, or none."""
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin != 2 and value.dtype.kind in "biufO"


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else isinstance(value, int | float | str)
