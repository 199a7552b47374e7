"""What a pool makes of its padding, also where a Pad before it has been folded in."""

import math
from collections.abc import Iterator, Sequence

from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula


def proposals(site: Site) -> Iterator[Edit]:
    if site.op_type == "GlobalLpPool" and (values := math.prod((site.shape() or ())[2:])):
        for divisor in (values, values ** (1 / site.attributes["p"])):  # after the root, or before it
            yield site.formula(Formula.LP_MEAN, lambda x, by=divisor: x.writer.like(site.node.proto, x) / by)
    if site.op_type not in ("AveragePool", "MaxPool") or site.attributes["auto_pad"] != "NOTSET":
        return
    count, is_max = site.rank - 2, site.op_type == "MaxPool"
    pads = site.attributes["pads"] or [0] * 2 * count

    def pooled(x: Term, **attributes: object) -> Term:
        result = x.writer.like(site.node.proto, x)
        for name, value in attributes.items():
            operators.set_attribute(x.writer.nodes[-1], name, value)
        return result

    if is_max and any(pads):
        yield site.formula(Formula.PADS_WITH_ZEROS, lambda x: pooled(x.padded(_of_all_axes(pads)), pads=None))
    if not is_max and site.attributes.get("ceil_mode"):
        strides = site.attributes["strides"] or [1] * count
        ends = [pad + stride - 1 for pad, stride in zip(pads[count:], strides, strict=True)]
        beyond = _of_all_axes(pads[:count] + ends)
        yield site.formula(Formula.WHOLE_KERNEL_DIVISOR, lambda x: pooled(x.padded(beyond), pads=None, ceil_mode=0))
    if (pad := site.maker(site.node.reads[0], "Pad")) and (outer := _spatial_widths(site, pad)):
        both = [own + other for own, other in zip(pads, outer, strict=True)]
        yield site.formula(
            Formula.PAD_NOT_COMPARED if is_max else Formula.PAD_NOT_COUNTED,
            lambda _, x: pooled(x, pads=both, count_include_pad=None),
            reads=pad.reads[:1],
            pattern=(pad, site.node),
        )


def _of_all_axes(pads: Sequence[int]) -> list[int]:
    count = len(pads) // 2
    return [0, 0, *pads[:count], 0, 0, *pads[count:]]


def _spatial_widths(site: Site, pad: Node) -> list[int]:
    """As a pool's `pads`; empty if a pool could not pad so."""
    attributes = site.network.attributes(pad.proto)
    operand = site.span.operand(pad, 1)
    widths = attributes.get("pads") or ([] if operand is None else operand.tolist())
    if len(widths) != 2 * site.rank or attributes["mode"] != "constant":
        return []
    spatial = widths[2 : site.rank] + widths[site.rank + 2 :]
    return spatial if widths == _of_all_axes(spatial) else []
