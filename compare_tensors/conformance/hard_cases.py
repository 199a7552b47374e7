"""Our own cases: a node of each operator, each attribute away from its default, and each on hard values."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper

import resize_impl
from compare_tensors.conformance import values
from compare_tensors.conformance.case import COMPUTED_INPUTS, Case, standalone, type_name
from compare_tensors.conformance.templates import CHOICES, IMAGE, MODES, NOT_VARIED, TEMPLATES, Drawn, Template
from compare_tensors.model import operators
from compare_tensors.resizing import node as resize_node
from compare_tensors.resizing import suite
from compare_tensors.results.conformance import Trait

FLOAT, INT64, BOOL = map(np.dtype, ("float32", "int64", "bool"))
BROADCAST = (5, 1, 19)  # against IMAGE
ROUNDED_LENGTH = "test_resize_scale_just_under_a_length"  # the specification does not say in which precision
NEWEST = 23  # the opset of a template, where its operator is that old; runtimes are slow to take up the newest


def cases(op_type: str) -> Iterator[Case]:
    if op_type == "Resize":
        yield from (_resize(each) for each in suite.cases(disputed=True) if each.name != ROUNDED_LENGTH)
        return
    for template in TEMPLATES.get(op_type) or _from_schema(op_type):
        yield from _family(op_type, template)


def _schema(op_type: str, opset: int | None = None) -> tuple[Any, int]:
    version = opset or (NEWEST if onnx.defs.has(op_type, NEWEST) else onnx.defs.get_schema(op_type).since_version)
    return onnx.defs.get_schema(op_type, version), version


def _from_schema(op_type: str) -> Iterator[Template]:
    """For an operator that needs one tensor, or two that broadcast."""
    if not onnx.defs.has(op_type) or op_type in operators.RANDOM:
        return
    schema, count = _schema(op_type)[0], min(COMPUTED_INPUTS.get(op_type, 1), 2)
    needs_attribute = any(attribute.required for attribute in schema.attributes.values())
    if schema.deprecated or needs_attribute or not 1 <= schema.min_input <= count or schema.min_output != 1:
        return
    shapes, admitted = (IMAGE, BROADCAST)[:count], schema.inputs[0].types
    if not any(kind.startswith("tensor") for kind in schema.outputs[0].types):
        return
    if type_name(FLOAT) in admitted:
        yield Template(shapes)
    elif type_name(BOOL) in admitted:
        yield Template(tuple(Drawn(shape, 0, 2, "bool") for shape in shapes))
    if type_name(INT64) in admitted and op_type in values.ON_INTEGERS:
        random = np.random.default_rng(0)
        yield Template(tuple(values.normal(random, shape, INT64) for shape in shapes), label="int64", varies=False)


def _family(op_type: str, template: Template) -> Iterator[Case]:
    schema, opset = _schema(op_type, template.opset)
    random = np.random.default_rng(0)
    names = ["" if spec is None else f"input{at}" for at, spec in enumerate(template.inputs)]
    arguments = {name: _drawn(random, spec) for name, spec in zip(names, template.inputs, strict=True) if name}
    outputs = [f"output{at}" for at in range(template.outputs)]
    settings = list(_settings(schema, template)) if template.varies else []
    for setting in [{}, *settings]:
        node = helper.make_node(op_type, names, outputs, op_type, **{**template.attributes, **setting})
        words = [op_type, template.label, *(f"{name} {value}" for name, value in setting.items())]
        name = "_".join(re.findall(r"[\w.]+", " ".join(["hard", *words]).lower().replace("-", "minus")))
        case = standalone(name, node, arguments, {"": opset})
        if not setting or case.is_valid():
            yield case
            is_base = not setting and (template.varies or op_type not in TEMPLATES)
            yield from (each for each in values.harder(case) if is_base or each.trait is Trait.TIES)


def _settings(schema: Any, template: Template) -> Iterator[dict[str, Any]]:
    """One attribute at a time."""
    defaults = operators.attributes(onnx.NodeProto(op_type=schema.name), {"": schema.since_version})
    for name, attribute in sorted(schema.attributes.items()):
        if name in NOT_VARIED or name in template.attributes:
            continue
        if name == "auto_pad" and "pads" in template.attributes:
            continue
        default = defaults[name]
        choices = MODES.get(schema.name) if name == "mode" else CHOICES.get(name)
        if choices is None and attribute.type == attribute.type.FLOAT and default is not None:
            choices = [round(1.75 * default + 0.25, 2)]
        elif choices is None and attribute.type == attribute.type.INT and default in (0, 1):
            choices = [1 - default]
        yield from ({name: value} for value in choices or () if value != default)


def _drawn(random: np.random.Generator, spec: Any) -> np.ndarray:
    if isinstance(spec, tuple):
        return values.normal(random, spec, FLOAT)
    if not isinstance(spec, Drawn):
        return spec
    drawn = random.uniform(spec.low, spec.high, spec.shape)
    return (drawn if spec.dtype == "float32" else np.floor(drawn)).astype(spec.dtype)


def _resize(each: suite.SuiteCase) -> Case:
    x = each.input()
    model = resize_node.build_model(x, each.call, constant=True)
    name, opsets = each.name.replace("test_", "hard_", 1), {"": model.opset_import[0].version}
    stated = {"Y": resize_impl.resize(x, **each.call)}
    return standalone(name, model.graph.node[0], resize_node.inputs_of(x, each.call), opsets, stated=stated)
