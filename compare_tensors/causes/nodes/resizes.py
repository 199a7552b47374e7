"""Asking the resize engine what a Resize node really did, where no value of its attributes reproduces it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from compare_tensors.backends.runtime import Value, is_array
from compare_tensors.causes.nodes.search import Search
from compare_tensors.model.network import Network, Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span
from compare_tensors.results.changes import InvertScale
from compare_tensors.results.findings import Finding
from compare_tensors.results.node_findings import ResizedOtherwise

RESIZERS = ("Resize", "Upsample")
MOST_TRIED_ALONE = 8  # of the Resize nodes in one span
ROI_OPSET = 11  # from which a Resize has a roi and sizes


def explain(span: Span, role: str) -> dict[Node, list[Finding]]:
    """The Resize nodes of a span with their findings: verified causes, or else hints."""
    nodes = [node for node in span.core if node.op_type in RESIZERS]
    if not nodes:
        return {}
    if len(span.core) > 1 and (found := _inverted_inside(span, nodes, role)):
        return found
    last = span.core[-1]
    arguments = [span.operand(last, position) for position in range(len(last.reads))]
    return {last: _findings(span, last, arguments, span.wanted, role)} if last is nodes[-1] else {}


def _inverted_inside(span: Span, nodes: Sequence[Node], role: str) -> dict[Node, list[Finding]]:
    """The other side's Resize output is not known here, so the one fault that needs no fit is tried by replay."""
    made: dict[Node, tuple[list[Value], np.ndarray]] = {}

    def inverted(node: Node, arguments: list[Value]) -> np.ndarray:
        from resize_impl.api import plan_call
        from resize_impl.engine import apply

        source = arguments[0]
        plan = plan_call("onnx", source.shape, source.dtype, **resize_keywords(span.network, node, arguments))
        axes = tuple(
            replace(each, geometry=replace(each.geometry, step=1 / each.geometry.step, scale=each.geometry.step))
            for each in plan.axes
        )
        made[node] = arguments, apply(replace(plan, axes=axes), source)
        return made[node][1]

    edits = tuple(Edit(node, InvertScale("scale"), function=partial(inverted, node)) for node in nodes)
    for hypothesis in dict.fromkeys((edits, *((edit,) for edit in edits[:MOST_TRIED_ALONE]))):
        if found := Search(span, subtle=False).stated(hypothesis):
            span.replay(found.edits)
            return {edit.node: _findings(span, edit.node, *made[edit.node], role) for edit in found.edits}
    return {}


def _findings(span: Span, node: Node, arguments: list[Value], output: np.ndarray, role: str) -> list[Finding]:
    import resize_impl

    if not is_array(arguments[0]) or arguments[0].ndim != output.ndim:
        return []
    try:
        told = resize_impl.explain(
            arguments[0], output, runtime="onnxruntime", **resize_keywords(span.network, node, arguments)
        )
    except resize_impl.ResizeError:
        return []
    same_as = told.matches[0].code if told.matches else ""
    return [ResizedOtherwise(role, each, same_as) for each in told.findings]


def resize_keywords(network: Network, node: Node, arguments: Sequence[Value]) -> dict[str, Any]:
    """The node as keywords of `resize_impl.resize`."""
    opset = network.opsets.get("", 19)
    call = {name: value for name, value in network.attributes(node.proto).items() if value is not None}
    names = ("scales",) if opset < ROI_OPSET else ("roi", "scales", "sizes")
    call |= {
        name: each.tolist() for name, each in zip(names, arguments[1:], strict=False) if is_array(each) and each.size
    }
    if call.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        call.pop("roi", None)
    return call | ({"opset": opset} if opset < ROI_OPSET else {})
