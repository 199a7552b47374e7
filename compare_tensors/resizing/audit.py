"""`audit`: each Resize and Upsample node of a model, the calls that it equals, and its hazards."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import resize_impl as ri
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, counted, listed, number, shortened
from compare_tensors.resizing.hazards import foreign_modes, hazards, load_failures
from compare_tensors.resizing.model_nodes import ResizeNode, resize_nodes
from compare_tensors.resizing.quirks import REFUSES
from compare_tensors.results import Comparison, Finding, Unchecked
from compare_tensors.results.resize import ResizeResult, Table
from resize_impl.identification import describe

TARGETS = (("torch",), ("tensorflow", "tensorflow1"))  # of each group, the first that has an equal call
LONGEST_AXIS = 1 << 20
TRIED_LENGTHS = (*range(32, 161), 224, 225, 256, 299, 320, 384, 416, 480, 512, 513, 640, 720, 1080, 1280, 1920)
"""For an axis whose length the model leaves open."""
EXAMPLE_LENGTH = 37  # a prime: at a round length, calls agree that part at most others


@dataclass(frozen=True)
class Audited:
    nodes: tuple[str, ...]  # several, where they are alike in everything
    op_type: str
    input_shape: tuple[int | None, ...] | None
    output_shape: tuple[int | None, ...] | None
    attributes: Mapping[str, Any]
    convention: str
    equivalents: tuple[Mapping[str, Any], ...] = ()
    findings: tuple[Finding, ...] = ()
    unchecked: str = ""  # why its hazards could not be worked out


def audit(path: str, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> Comparison:
    nodes, notes = resize_nodes(path, dims, shapes)
    alike: dict[str, list[ResizeNode]] = {}
    for node in nodes:
        alike.setdefault(repr(replace(node, name="", within="")), []).append(node)
    audited = [
        replace(_audited(group[0], path), nodes=tuple(n.name + f" (in {n.within})" * bool(n.within) for n in group))
        for group in alike.values()
    ]
    audited.sort(key=lambda one: (not one.findings, not one.unchecked))
    findings = tuple(
        replace(
            finding, summary=f"{listed(one.nodes, 2)}: {finding.summary}", params={"nodes": one.nodes, **finding.params}
        )
        for one in audited
        for finding in one.findings
    )
    unchecked = tuple(Unchecked(name, one.unchecked) for one in audited if one.unchecked for name in one.nodes)
    if any(one.input_shape is None or None in one.input_shape for one in audited):
        notes.append("Some lengths are dynamic. --shape 1,3,224,224 or --dim NAME=N audits the model at your sizes.")
    resize = ResizeResult(
        _headline(path, audited),
        findings,
        tuple(map(_table, audited)),
        data={"nodes": audited},
        tabulates_findings=True,
    )
    verdict = "differ" if findings else "incomplete" if unchecked else "match"
    return Comparison(verdict, sources=(path,), unchecked=unchecked, notes=tuple(notes) * bool(nodes), resize=resize)


def _audited(node: ResizeNode, path: str) -> Audited:
    is_real = node.dtype.kind not in "Oc"  # ONNX also allows strings and complex numbers, on the same grid
    try:
        audited = _at_its_sizes(node if is_real else replace(node, dtype=np.dtype(np.float32)))
    except ri.ResizeError as error:
        raise UsageError(f"{path}: the node {shortened(node.name)} is no valid resize. {error}") from error
    is_refused = any(finding.cause == REFUSES for finding in audited.findings)
    refusals = () if is_refused else load_failures(node)
    return replace(audited, findings=(*audited.findings, *refusals, *foreign_modes(node)))


def _at_its_sizes(node: ResizeNode) -> Audited:
    call, lengths = node.call, node.shape
    if lengths is None and "axes" not in call and not node.variable:
        lengths = (None,) * len(call.get("scales") or call.get("sizes") or ())
    if node.variable:
        summary = (
            f"Its {' and '.join(node.variable)} {'is' if node.variable == ('roi',) else 'are'} not constant, so its "
            "lengths and ties are known only at run time, and a runtime with static shapes cannot load it."
        )
        fix = "Export with a fixed input size, or with a constant scale factor."
        finding = Finding("not-constant", True, summary, {"operands": node.variable}, fix=fix)
        return replace(_by_example(node), findings=(finding,))
    if lengths is None:
        return replace(_by_example(node), unchecked="the rank of its input is unknown")
    trials = list(_shapes(lengths, call))
    first, last = (ri.plan_call("onnx", shape, node.dtype, **call) for shape in (trials[0], trials[-1]))
    if max(*first.input_shape, *first.output_shape) > LONGEST_AXIS:
        return replace(_by_example(node), unchecked=f"an axis is longer than {LONGEST_AXIS:,}")
    found: dict[str, Finding] = {}
    for shape in trials:
        for finding in hazards(shape, node.dtype, call):
            at = f"With an input of {bracketed(shape)}, for one: " if len(trials) > 1 else ""
            key = finding.cause if at else finding.summary
            found.setdefault(key, replace(finding, summary=at + finding.summary))
    ends = zip(lengths, first.output_shape, last.output_shape, strict=True)
    output = tuple(m if m == other and (n or "sizes" in call) else None for n, m, other in ends)
    example = next((shape for shape in trials if shape.count(EXAMPLE_LENGTH) > trials[-1].count(EXAMPLE_LENGTH)), None)
    shown = ri.plan_call("onnx", example, node.dtype, **call) if example else first
    twins = _equivalents(shown, call, is_example=len(trials) > 1)
    return Audited((), node.op_type, node.shape, output, call, describe(first), twins, (*found.values(),))


def _by_example(node: ResizeNode) -> Audited:
    """What its attributes alone say, at made-up sizes with the channels first."""
    sizing = ("scales", "sizes", "axes", "roi", "keep_aspect_ratio_policy")
    call = {name: value for name, value in node.call.items() if name not in sizing}
    spatial = min(max(len(node.shape) - 2, 1), 3) if node.shape else 2
    n, m = (29, 11) if call.get("antialias") else (11, 29)
    call |= {"sizes": [1, 3, *[m] * spatial], "roi": [0] * (spatial + 2) + [1] * (spatial + 2)}
    plan = ri.plan_call("onnx", (1, 3, *[n] * spatial), **call)
    crops = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    twins = () if crops else _equivalents(plan, call, is_example=True)
    return Audited((), node.op_type, node.shape, None, node.call, describe(plan), twins)


def _shapes(lengths: tuple[int | None, ...], call: Mapping[str, Any]) -> Iterator[Shape]:
    """The input's shape or, where the model leaves a resized length open, a range of them."""
    rank = len(lengths)
    axes = [axis % max(rank, 1) for axis in call.get("axes", range(rank))]
    scales, sizes = (dict(zip(axes, call.get(name, ()), strict=False)) for name in ("scales", "sizes"))
    channels_last = rank == 4 and (scales.get(1, 1) != 1 or sizes.get(1, lengths[1]) != (lengths[1] or sizes.get(1)))
    spatial = (1, 2) if channels_last else range(2 if rank > 2 else 0, rank)
    resized = {axis for axis, scale in scales.items() if scale != 1} | (sizes.keys() & {*spatial})
    smallest = max((1 / scale for scale in scales.values() if scale > 0), default=0)
    tried = [n for n in TRIED_LENGTHS if n >= smallest] or TRIED_LENGTHS
    for length in tried if any(lengths[axis] is None for axis in resized if axis < rank) else tried[:1]:
        yield tuple(n or (length if axis in resized else sizes.get(axis, 1)) for axis, n in enumerate(lengths))


def _equivalents(plan: ri.Plan, call: Mapping[str, Any], is_example: bool) -> tuple[dict[str, Any], ...]:
    twins = []
    for group in TARGETS:
        tried = [_translated(plan.input_shape, call, group[0])]
        tried += [_translated(plan.input_shape, call, target) for target in group[1:] if not tried[0]["exact"]]
        twins.append(max(tried, key=lambda twin: twin["exact"]) | {"example": is_example})
    return tuple(twins)


def _translated(shape: Shape, call: Mapping[str, Any], target: str) -> dict[str, Any]:
    try:
        return ri.translate("onnx", shape, target, **call).to_dict()
    except ri.ResizeError as refusal:
        return {"exact": False, "framework": target, "code": None, "reason": str(refusal)}


def _headline(path: str, audited: list[Audited]) -> str:
    total = sum(len(one.nodes) for one in audited)
    if not total:
        return f"{path} has no Resize or Upsample node, so there is nothing to audit"
    if risky := sum(len(one.nodes) for one in audited if one.findings):
        causes = dict.fromkeys(finding.cause for one in audited for finding in one.findings)
        return f"a hazard in {risky:,} of {counted(total, 'resize node')}: {', '.join(causes)}"
    if unknown := sum(len(one.nodes) for one in audited if one.unchecked):
        return f"no hazard found, but {unknown:,} of {counted(total, 'resize node')} could not be checked"
    return f"no hazard in {counted(total, 'resize node')}"


def _table(one: Audited) -> Table:
    before, after = (
        "?" if shape is None else bracketed([n or "?" for n in shape]) for shape in (one.input_shape, one.output_shape)
    )
    rows = [row for finding in one.findings for row in (("Hazard", finding.summary), ("Fix", finding.fix)) if row[1]]
    rows += [("Unchecked", one.unchecked)] * bool(one.unchecked) + [("Does", one.convention)]
    rows += [(twin["framework"], _twin_text(twin)) for twin in one.equivalents]
    return Table(f"{listed(one.nodes, 3)}: {one.op_type} {before} to {after}", (), tuple(rows))


def _twin_text(twin: Mapping[str, Any]) -> str:
    if twin["code"] is None:
        return f"none: {twin['reason']}"
    code = twin["code"] + f"  # say, for {bracketed(twin['input_shape'])}" * twin["example"]
    return code if twin["exact"] else f"none; the closest is off by {number(twin['max_abs'], 2)}: {code}"
