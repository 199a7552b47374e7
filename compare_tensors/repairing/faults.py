"""Correcting nodes of the candidate in place, where a comparison has verified how the reference's differ."""

import math
from collections.abc import Sequence
from dataclasses import replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values
from compare_tensors.locate.graph import jobs
from compare_tensors.model.network import Network, Node
from compare_tensors.options import Options
from compare_tensors.repairing.alignment import SAME
from compare_tensors.repairing.preparing import with_proto
from compare_tensors.repairing.restoring import Restorer
from compare_tensors.repairing.units import Unit
from compare_tensors.replay.edits import applied
from compare_tensors.results.graph import Culprit
from compare_tensors.results.node_findings import Edited
from compare_tensors.results.repair import Corrected


def culprits(
    model: OnnxBackend, other: OnnxBackend, sets: Sequence[Values], options: Options, diagnose: bool
) -> tuple[Culprit, ...]:
    """As nodes of `model`, whose names the inputs have."""
    plain = Options(inputs=list(sets), drift=True, diagnose=diagnose, precision=options.precision, seed=options.seed)
    graph = jobs.two_models(model, other, plain).graph
    return graph.culprits if graph else ()


def may_be_faulty(unit: Unit, restorer: Restorer) -> bool:
    """Whether it has other attributes, or a result that neither rounding, an overflow nor a mask accounts for."""
    ours, theirs = restorer.runs[0]
    name, key = unit.tensors[0], restorer.alignment.roots[unit.tensors[0]]
    if ours.kinds[name][1] != theirs.kinds[key][1]:
        return True
    node, other = unit.main, theirs.network.producer[key]
    if node.op_type == other.op_type != "Cast" and _settings(ours.network, node) != _settings(theirs.network, other):
        return True
    overflows = unit.precision != "fp32" and math.isinf(unit.error)
    is_excused = unit.precision == "int8" or overflows or name in ours.network.masks
    return unit.error > SAME[unit.precision] and not is_excused


def _settings(network: Network, node: Node) -> dict[str, object]:
    """Its attributes, without the tensors and bodies that a converter changes."""
    return {
        name: each
        for name, each in network.attributes(node.proto).items()
        if isinstance(each, int | float | str | list)
    }


def corrected(
    reference: OnnxBackend, candidate: OnnxBackend, sets: Sequence[Values], options: Options
) -> tuple[OnnxBackend, dict[str, Corrected]]:
    """The candidate with the edits made, and what they were by the tensor of each. `sets` has the candidate's names.

    Only what was read from the reference is taken. An edit that was fitted to these inputs might fail on others.
    """
    edits: list[Edited] = []
    made: dict[str, Corrected] = {}
    for culprit in culprits(candidate, reference, sets, options, diagnose=True):
        for edit in (each for each in culprit.findings if isinstance(each, Edited) and each.verified and each.stated):
            try:
                applied(candidate, [edit])
            except ValueError:  # no node can say it, so the reference's own will be restored
                continue
            edits.append(edit)
            node = candidate.network.producer[edit.tensor]
            earlier = made[edit.tensor].findings if edit.tensor in made else ()
            made[edit.tensor] = Corrected(node.name, node.op_type, (*earlier, replace(edit, role="reference")))
    return (with_proto(candidate, applied(candidate, edits)) if edits else candidate), made
