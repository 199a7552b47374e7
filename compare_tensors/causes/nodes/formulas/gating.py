"""A gated MLP whose activation is on the other projection."""

from collections.abc import Iterator

from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.causes.nodes.parts import fusable
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula

PROJECTING = operators.HEAVY | {"Split", "Slice"}


def proposals(site: Site) -> Iterator[Edit]:
    """activation(gate) * up, where the activation may be several nodes."""
    network, reads = site.network, site.node.reads
    if site.op_type != "Mul" or len(set(network.data(site.node))) != 2 or site.shape(0) != site.shape(1):
        return
    for at in (0, 1):
        if (last := network.producer.get(reads[at])) is None or not _is_projection(site, reads[1 - at]):
            continue
        light = [] if _is_projection(site, reads[at]) else fusable(network, last)
        nodes = sorted(node for node in light if not _is_projection(site, node.outputs[0]) and node in site.span.nodes)
        sources = {name for node in nodes for name in network.data(node)} - {node.outputs[0] for node in nodes}
        if last in nodes and len(sources) == 1 and sources != {reads[1 - at]} and _is_projection(site, min(sources)):
            yield _swapped(site, nodes, min(sources), 1 - at)


def _is_projection(site: Site, name: str) -> bool:
    """With or without a bias."""
    if (bias := site.maker(name, "Add")) and len(data := site.network.data(bias)) == 1:
        name = data[0]
    return site.maker(name, *PROJECTING) is not None


def _swapped(site: Site, activation: list[Node], gate: str, up_at: int) -> Edit:
    constants = sorted({name for node in activation for name in node.reads if name in site.network.fixed})

    def body(*inputs: Term) -> Term:
        terms = {gate: inputs[up_at], **dict(zip(constants, inputs[3:], strict=True))}
        for node in activation:
            terms[node.outputs[0]] = inputs[0].writer.like(node.proto, *map(terms.get, node.reads))
        return terms[activation[-1].outputs[0]] * inputs[2]

    return site.formula(Formula.GATE_AND_UP, body, (gate, *constants), (*activation, site.node))
