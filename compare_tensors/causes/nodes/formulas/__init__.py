"""What runtimes and ports compute in an operator's place, and no attribute of that operator selects."""

from collections.abc import Iterator

from compare_tensors.causes.nodes.formulas import (
    attention,
    functions,
    gating,
    indices,
    integers,
    norms,
    pools,
    quantized,
    rotary,
)
from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span

PROPOSERS = (functions, norms, pools, integers, quantized, indices, attention, rotary, gating)


def alternatives(span: Span, node: Node) -> Iterator[Edit]:
    site = Site(span, node)
    for module in PROPOSERS if node.reads and site.shape() is not None else ():
        yield from module.proposals(site)
