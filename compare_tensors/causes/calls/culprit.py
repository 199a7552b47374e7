"""What torch knows about a culprit: the call that it came from, and the argument that its export lost."""

from collections.abc import Sequence
from dataclasses import replace

from compare_tensors.backends.pytorch import sources
from compare_tensors.backends.pytorch.nesting import as_onnx_array
from compare_tensors.backends.pytorch.trace import Call, Value
from compare_tensors.causes.calls import cures
from compare_tensors.causes.calls.reruns import Reruns
from compare_tensors.causes.nodes.resizes import RESIZERS, resize_keywords
from compare_tensors.match.pytorch.siblings import COUNTERPARTS
from compare_tensors.model.network import Node
from compare_tensors.replay.torch_backend import TorchBackend
from compare_tensors.results.call_findings import InExport, NotExported, ResizedInTorch, SurplusCalls
from compare_tensors.results.findings import Cause, Finding
from compare_tensors.results.graph import Culprit, SourceLine

# Causes that say how two tensors differ, but not which argument made them.
ONLY_DESCRIBE = (
    Cause.AFFINE,
    Cause.BORDER,
    Cause.SLICE,
    Cause.SHIFTED,
    Cause.RESIZED,
    Cause.ACTIVATION,
    Cause.REORDERED,
    Cause.PACKED,
)
UNDONE_BY_NUMPY = (*ONLY_DESCRIBE, Cause.RESHAPED, Cause.AXIS_ORDER, Cause.WRONG_DTYPE)
_WORDS = COUNTERPARTS | {"Conv": "convolution", "ConvTranspose": "convolution", "MatMul": "mm", "Gemm": "mm"}


def explained(culprit: Culprit, nodes: Sequence[Node], trial: TorchBackend, name: str, thorough: bool) -> Culprit:
    """With its source, and what rerunning torch's calls shows. Only if `thorough` are arguments and cures tried."""
    span, noted = trial.computed_for(name), next(filter(None, (sources.from_node(n.proto) for n in nodes[::-1])), None)
    call = _likeliest(span, nodes, noted)
    findings: list[Finding] = [InExport(each) if each.cause in UNDONE_BY_NUMPY else each for each in culprit.findings]
    if call is not None and trial.options.diagnose:
        is_resize = "upsample_" in call.name
        is_known = any(map(_names_the_cause, findings))
        is_open = not is_known or (is_resize and culprit.op_type != "Resize")
        if is_resize and thorough and (told := _resize_findings(trial, nodes[-1], call)):
            findings = told
        elif is_open and (found := Reruns(trial, name, span, nodes).cause(nodes, call, thorough)):
            call, findings = found[0], [found[1], *(each for each in findings if each.verified and not is_resize)]
        findings = _with_surplus(findings, span, nodes)
        findings = _with_cures(findings, call) if thorough and _is_about_as_long(culprit) else findings
    return replace(culprit, source=call.source if call else noted, findings=tuple(findings), dump_next=())


def _names_the_cause(finding: Finding) -> bool:
    return finding.verified and finding.cause not in ONLY_DESCRIBE


def _with_cures(findings: list[Finding], call: Call) -> list[Finding]:
    if not (found := cures.cures(call)):
        return findings
    first, *rest = findings or [NotExported(verified=False)]
    return [InExport(first, found), *map(InExport, rest)]


def _with_surplus(findings: list[Finding], span: Sequence[Value], nodes: Sequence[Node]) -> list[Finding]:
    if any(finding.verified for finding in findings) or len(calls := sources.of_work(span)) <= len(nodes):
        return findings
    return [SurplusCalls(sources.listing(calls), verified=False), *findings]


def _is_about_as_long(culprit: Culprit) -> bool:
    """Rounding moves a length by one. No way of writing the call cures more than that."""
    shapes = (culprit.replay.shape_reference, culprit.replay.shape_candidate) if culprit.replay else ((), ())
    return all(abs(first - second) <= 1 for first, second in zip(*shapes, strict=False))


def _likeliest(span: Sequence[Value], nodes: Sequence[Node], noted: SourceLine | None) -> Call | None:
    """A resize, even one that the exporter folded into a constant; else the call that is most like the nodes."""
    words = [_WORDS.get(node.op_type, node.op_type.lower()) for node in nodes]

    def likeness(call: Call) -> tuple[bool, ...]:
        at_noted_line = noted is not None and (noted.module, noted.line) == (call.source.module, call.source.line)
        named = any(word in call.name for word in words)
        return "upsample_" in call.name, named and at_noted_line, named, at_noted_line, not call.operator.is_view

    return max((value.call for value in reversed(span) if value.call), key=likeness, default=None)


def _resize_findings(trial: TorchBackend, node: Node, call: Call) -> list[Finding]:
    """How torch's output departs from what onnxruntime makes of the node. An attribute may fit by mere chance."""
    import resize_impl

    pairs = trial.pairing.pairs
    if node.op_type not in RESIZERS or node.outputs[0] not in pairs or pairs[node.outputs[0]].call is not call:
        return []
    image, output = as_onnx_array(call.arguments()["self"]), as_onnx_array(pairs[node.outputs[0]].tensor)
    keywords = resize_keywords(trial.network, node, [image, *map(trial.operand, node.reads[1:])])
    try:
        told = resize_impl.explain(image, output, runtime="onnxruntime", **keywords)
    except resize_impl.ResizeError:
        return []
    return [ResizedInTorch(each) for each in told.findings if not each.is_alternative]
