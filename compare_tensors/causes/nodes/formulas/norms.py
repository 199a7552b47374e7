"""Other statistics in a normalisation, be it one node or spelled out."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from compare_tensors.causes.nodes.formulas.site import Site
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.steps import Term
from compare_tensors.results.changes import Formula, Setting

RMS_NORMS = ("RMSNormalization", "SimplifiedLayerNormalization")


def proposals(site: Site) -> Iterator[Edit]:
    if site.op_type == "BatchNormalization":
        yield site.edit(Setting("training_mode", 0, 1), partial(_batch_statistics, site))
    elif site.op_type in ("LayerNormalization", *RMS_NORMS) and site.rank:
        axes = range(site.attributes.get("axis", -1) % site.rank, site.rank)
        epsilon, is_centred = site.attributes.get("epsilon", 1e-5), site.op_type not in RMS_NORMS
        for formula, normalised in _slips(site.shape() or (), axes, epsilon, is_centred).items():
            yield site.formula(formula, partial(_scaled, normalised))
    elif site.op_type in ("Div", "Mul") and site.rank:
        yield from _spelled_out(site)


def _slips(shape: Sequence[int], axes: Sequence[int], epsilon: float, is_centred: bool) -> dict[Formula, partial]:
    normalised = partial(_normalised, axes=axes, epsilon=epsilon, is_centred=is_centred)
    slips = {
        Formula.UNCENTRED if is_centred else Formula.CENTRED: partial(normalised, is_centred=not is_centred),
        Formula.EPSILON_OUTSIDE: partial(normalised, is_outside=True),
    }
    if (count := math.prod(shape[axis] for axis in axes)) > 1:
        slips[Formula.UNBIASED_VARIANCE] = partial(normalised, correction=count / (count - 1))
    return slips


def _normalised(
    x: Term, axes: Sequence[int], epsilon: float, is_centred: bool, correction: float = 1, is_outside: bool = False
) -> Term:
    x = x - x.along("ReduceMean", axes) if is_centred else x
    variance = (x * x).along("ReduceMean", axes) * correction
    return x / (variance.op("Sqrt") + epsilon if is_outside else (variance + epsilon).op("Sqrt"))


def _scaled(normalised: partial, x: Term, scale: Term, bias: Term | None = None) -> Term:
    return normalised(x) * scale if bias is None else normalised(x) * scale + bias


def _batch_statistics(site: Site, x: Term, scale: Term, bias: Term, *_: Term) -> Term:
    along = np.array([-1] + [1] * (site.rank - 2))
    normal = _normalised(x, [0, *range(2, site.rank)], site.attributes["epsilon"], True)
    return normal * scale.op("Reshape", along) + bias.op("Reshape", along)


def _spelled_out(site: Site) -> Iterator[Edit]:
    """x / sqrt(mean(x ** 2) + epsilon), over the last axis. If x was centred, skipping that Sub undoes it."""
    source, chain = site.node.reads[0], _root_mean_square(site)
    if not chain or site.span.shape(chain[-2].outputs[0]) != (*(site.shape() or ())[:-1], 1):
        return
    terms = [site.span.value(name) for name in chain[-3].reads if name in site.network.fixed]
    if not terms or terms[0] is None or terms[0].size != 1 or not _squares(site, chain[-1], source):
        return
    for formula, normalised in _slips(site.shape() or (), [site.rank - 1], float(terms[0].item()), False).items():
        yield site.formula(formula, lambda x, _, body=normalised: body(x), pattern=(*chain, site.node))


def _squares(site: Site, node: Node, name: str) -> bool:
    if node.op_type == "Mul":
        return set(node.reads) == {name}
    exponent = site.span.operand(node, 1)
    return node.reads[0] == name and exponent is not None and bool(np.all(exponent == 2))


def _root_mean_square(site: Site) -> list[Node]:
    """The nodes behind the second input, from the last back to the square; none unless they are of that form."""
    inverses = [("Reciprocal", "Div")] if site.op_type == "Mul" else []
    chain, name = [], site.node.reads[1]
    for op_types in (*inverses, ("Sqrt",), ("Add",), ("ReduceMean",), ("Pow", "Mul")):
        if (node := site.maker(name, *op_types)) is None or not (data := site.network.data(node)):
            return []
        chain.append(node)
        name = data[0]
    return chain
