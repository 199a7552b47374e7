"""Correcting nodes of the candidate in place, where a comparison has verified how the reference's differ."""

from collections.abc import Sequence
from dataclasses import replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values
from compare_tensors.locate.graph import jobs
from compare_tensors.options import Options
from compare_tensors.repairing.preparing import with_proto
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
