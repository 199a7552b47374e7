"""`audit`: each Resize and Upsample node of a model, the calls that it equals, and its hazards."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

import resize_impl as ri
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, counted, listed, number, shortened
from compare_tensors.resizing.findings import Hazard, JobCause
from compare_tensors.resizing.hazards import foreign_modes, hazards, load_failures, not_constant
from compare_tensors.resizing.model_nodes import Lengths, ResizeNode, resize_nodes
from compare_tensors.results import Comparison, Unchecked
from compare_tensors.results.resize import ResizeResult, Table
from resize_impl.frameworks.framework import IMAGE_RANK, Kwargs
from resize_impl.frameworks.onnx import GRID
from resize_impl.identification import Translation, describe
from resize_impl.identification.records import Json

TARGETS = (("torch",), ("tensorflow", "tensorflow1"))  # of each group, the first that has an equal call
LONGEST_AXIS = 1 << 20
TRIED_LENGTHS = (*range(32, 161), 224, 225, 256, 299, 320, 384, 416, 480, 512, 513, 640, 720, 1080, 1280, 1920)
"""For an axis whose length the model leaves open."""
EXAMPLE_LENGTH = 37  # a prime: at a round length, calls agree that part at most others
MOST_SPATIAL_AXES = 3


@dataclass(frozen=True)
class Equivalent:
    """A node's call in another framework or, if that has none, why not."""

    framework: str
    translation: Translation | None
    refusal: str = ""
    is_example: bool = False  # for made-up lengths

    @property
    def exact(self) -> bool:
        return self.translation is not None and self.translation.exact

    def to_dict(self) -> Json:
        refused = {"exact": False, "framework": self.framework, "code": None, "reason": self.refusal}
        return (self.translation.to_dict() if self.translation else refused) | {"example": self.is_example}


@dataclass(frozen=True)
class AuditedNode:
    nodes: tuple[str, ...]  # several, where they are alike in everything
    op_type: str
    input_shape: Lengths | None
    output_shape: Lengths | None
    attributes: Kwargs
    convention: str
    equivalents: tuple[Equivalent, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    unchecked: str = ""  # why its hazards could not be worked out

    def to_dict(self) -> Json:
        return {
            "nodes": self.nodes,
            "op_type": self.op_type,
            "input_shape": self.input_shape,
            "output_shape": self.output_shape,
            "attributes": self.attributes,
            "convention": self.convention,
            "equivalents": [equivalent.to_dict() for equivalent in self.equivalents],
            "findings": [hazard.finding() for hazard in self.hazards],
            "unchecked": self.unchecked,
        }


def audit(path: str, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> Comparison:
    nodes, notes = resize_nodes(path, dims, shapes)
    audited = sorted(_audited_groups(nodes, path), key=lambda one: (not one.hazards, not one.unchecked))
    findings = tuple(
        hazard.finding(f"{listed(one.nodes, 2)}: ", nodes=one.nodes) for one in audited for hazard in one.hazards
    )
    unchecked = tuple(Unchecked(name, one.unchecked) for one in audited if one.unchecked for name in one.nodes)
    if any(one.input_shape is None or None in one.input_shape for one in audited):
        notes.append("Some lengths are dynamic. --shape 1,3,224,224 or --dim NAME=N audits the model at your sizes.")
    resize = ResizeResult(
        _headline(path, audited),
        findings,
        tuple(map(_table, audited)),
        data={"nodes": [one.to_dict() for one in audited]},
        verdict="differ" if findings else "incomplete" if unchecked else "match",
        tabulates_findings=True,
    )
    return Comparison(sources=(path,), unchecked=unchecked, notes=tuple(notes) if nodes else (), resize=resize)


def _audited_groups(nodes: list[ResizeNode], path: str) -> Iterator[AuditedNode]:
    """Nodes that are alike in everything are audited once."""
    alike: dict[str, list[ResizeNode]] = {}
    for node in nodes:
        alike.setdefault(repr(replace(node, name="", within="")), []).append(node)
    for group in alike.values():
        names = tuple(f"{node.name} (in {node.within})" if node.within else node.name for node in group)
        yield replace(_audited(group[0], path), nodes=names)


def _audited(node: ResizeNode, path: str) -> AuditedNode:
    is_real = node.dtype.kind not in "Oc"  # ONNX also allows strings and complex numbers, on the same grid
    try:
        audited = _at_its_sizes(node if is_real else replace(node, dtype=np.dtype(np.float32)))
    except ri.ResizeError as error:
        raise UsageError(f"{path}: the node {shortened(node.name)} is no valid resize. {error}") from error
    is_refused = any(hazard.cause is JobCause.REFUSES for hazard in audited.hazards)
    refusals = () if is_refused else load_failures(node)
    return replace(audited, hazards=(*audited.hazards, *refusals, *foreign_modes(node)))


def _at_its_sizes(node: ResizeNode) -> AuditedNode:
    call, lengths = node.call, node.shape
    if node.variable:
        return replace(_by_example(node), hazards=(not_constant(node),))
    if lengths is None and "axes" not in call:
        lengths = (None,) * len(call.get("scales") or call.get("sizes") or ())
    if lengths is None:
        return replace(_by_example(node), unchecked="the rank of its input is unknown")
    trials = list(_shapes(lengths, call))
    first, last = (ri.plan_call("onnx", shape, node.dtype, **call) for shape in (trials[0], trials[-1]))
    if max(*first.input_shape, *first.output_shape) > LONGEST_AXIS:
        return replace(_by_example(node), unchecked=f"an axis is longer than {LONGEST_AXIS:,}")
    ends = zip(lengths, first.output_shape, last.output_shape, strict=True)
    output = tuple(m if m == other and (n or "sizes" in call) else None for n, m, other in ends)
    example = next((shape for shape in trials if shape.count(EXAMPLE_LENGTH) > trials[-1].count(EXAMPLE_LENGTH)), None)
    shown = ri.plan_call("onnx", example, node.dtype, **call) if example else first
    equivalents = _equivalents(shown, call, is_example=len(trials) > 1)
    return AuditedNode(
        (), node.op_type, node.shape, output, call, describe(first), equivalents, _hazards_at(trials, node)
    )


def _hazards_at(shapes: list[Shape], node: ResizeNode) -> tuple[Hazard, ...]:
    """Of several shapes, each cause is shown at the first that has it."""
    if len(shapes) == 1:
        return tuple(hazards(shapes[0], node.dtype, node.call))
    found: dict[str, Hazard] = {}
    for shape in shapes:
        for hazard in hazards(shape, node.dtype, node.call):
            summary = f"With an input of {bracketed(shape)}, for one: {hazard.summary}"
            found.setdefault(hazard.cause, replace(hazard, summary=summary))
    return tuple(found.values())


def _by_example(node: ResizeNode) -> AuditedNode:
    """What its attributes alone say, at made-up sizes with the channels first."""
    sizing = ("scales", "sizes", "axes", "roi", "keep_aspect_ratio_policy")
    call = {name: value for name, value in node.call.items() if name not in sizing}
    spatial = min(max(len(node.shape) - 2, 1), MOST_SPATIAL_AXES) if node.shape else 2
    n, m = (29, 11) if call.get("antialias") else (11, 29)
    call |= {"sizes": [1, 3, *[m] * spatial], "roi": [0] * (spatial + 2) + [1] * (spatial + 2)}
    plan = ri.plan_call("onnx", (1, 3, *[n] * spatial), **call)
    crops = call.get(GRID) == "tf_crop_and_resize"
    equivalents = () if crops else _equivalents(plan, call, is_example=True)
    return AuditedNode((), node.op_type, node.shape, None, node.call, describe(plan), equivalents)


def _resized_axes(lengths: Lengths, scales: Mapping[int, float], sizes: Mapping[int, int]) -> set[int]:
    """Sizes name the batch and the channels too, and those are taken to keep their lengths."""
    rank = len(lengths)
    spatial = set(range(2 if rank > 2 else 0, rank))
    if rank == IMAGE_RANK:
        has_other_size = lengths[1] is not None and sizes.get(1, lengths[1]) != lengths[1]
        if has_other_size or scales.get(1, 1) != 1:  # NHWC
            spatial = {1, 2}
    return {axis for axis, scale in scales.items() if scale != 1} | (sizes.keys() & spatial)


def _shapes(lengths: Lengths, call: Kwargs) -> Iterator[Shape]:
    """The input's shape or, where the model leaves a resized length open, a range of them."""
    rank = len(lengths)
    axes = [axis % max(rank, 1) for axis in call.get("axes", range(rank))]
    scales, sizes = (dict(zip(axes, call.get(name, ()), strict=False)) for name in ("scales", "sizes"))
    resized = _resized_axes(lengths, scales, sizes)
    smallest = max((1 / scale for scale in scales.values() if scale > 0), default=0)
    tried = [n for n in TRIED_LENGTHS if n >= smallest] or TRIED_LENGTHS
    is_open = any(n is None and axis in resized for axis, n in enumerate(lengths))
    for length in tried if is_open else tried[:1]:
        yield tuple(n or (length if axis in resized else sizes.get(axis, 1)) for axis, n in enumerate(lengths))


def _equivalents(plan: ri.Plan, call: Kwargs, is_example: bool) -> tuple[Equivalent, ...]:
    found = []
    for targets in TARGETS:
        tried = (_translated(plan.input_shape, call, target) for target in targets)
        best = next(tried)
        if not best.exact:
            best = next((other for other in tried if other.exact), best)
        found.append(replace(best, is_example=is_example))
    return tuple(found)


def _translated(shape: Shape, call: Kwargs, target: str) -> Equivalent:
    try:
        return Equivalent(target, ri.translate("onnx", shape, target, **call))
    except ri.ResizeError as refusal:
        return Equivalent(target, None, str(refusal))


def _headline(path: str, audited: list[AuditedNode]) -> str:
    total = sum(len(one.nodes) for one in audited)
    if not total:
        return f"{path} has no Resize or Upsample node, so there is nothing to audit"
    if risky := sum(len(one.nodes) for one in audited if one.hazards):
        causes = dict.fromkeys(hazard.cause for one in audited for hazard in one.hazards)
        return f"a hazard in {risky:,} of {counted(total, 'resize node')}: {', '.join(causes)}"
    if unknown := sum(len(one.nodes) for one in audited if one.unchecked):
        return f"no hazard found, but {unknown:,} of {counted(total, 'resize node')} could not be checked"
    return f"no hazard in {counted(total, 'resize node')}"


def _table(one: AuditedNode) -> Table:
    before, after = (
        "?" if shape is None else bracketed([n or "?" for n in shape]) for shape in (one.input_shape, one.output_shape)
    )
    rows = [row for hazard in one.hazards for row in (("Hazard", hazard.summary), ("Fix", hazard.fix))]
    rows += [("Unchecked", one.unchecked), ("Does", one.convention)]
    rows += [(equivalent.framework, _equivalent_text(equivalent)) for equivalent in one.equivalents]
    filled = tuple((label, text) for label, text in rows if text)
    return Table(f"{listed(one.nodes, 3)}: {one.op_type} {before} to {after}", (), filled)


def _equivalent_text(equivalent: Equivalent) -> str:
    found = equivalent.translation
    if found is None:
        return f"none: {equivalent.refusal}"
    code = f"{found.code}  # say, for {bracketed(found.input_shape)}" if equivalent.is_example else found.code
    return code if found.exact else f"none; the closest is off by {number(found.max_abs, 2)}: {code}"
