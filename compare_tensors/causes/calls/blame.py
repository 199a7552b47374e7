"""The replay's culprits with what torch adds to them, and those that only another set of inputs shows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from compare_tensors.backends.pytorch.nesting import as_onnx_array
from compare_tensors.causes.calls import baking
from compare_tensors.causes.calls.culprit import explained
from compare_tensors.core.wording import printable
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import same_values
from compare_tensors.replay.torch_backend import TorchBackend
from compare_tensors.results import Comparison
from compare_tensors.results.graph import Culprit
from resize_impl.identification import ResizeCause

THOROUGH = 12  # culprits for which torch's calls are run again


def with_culprits(
    comparison: Comparison, trials: Sequence[TorchBackend], taken: Sequence[TorchBackend], hint_sizes: bool
) -> Comparison:
    graph = comparison.graph
    assert graph is not None
    finder = _CallFinder(taken, hint_sizes)
    culprits = {each.nodes: finder.with_causes(each, at < THOROUGH) for at, each in enumerate(graph.culprits)}
    for trial in trials:
        others = [other for other in taken if other is not trial]
        for culprit in baking.fixed_inputs(trial) if trial.refused else baking.stuck_nodes(trial, others):
            culprits.setdefault(culprit.nodes, culprit)
    blamed = {name for names in culprits for name in names}
    steps = tuple(replace(step, culprit=True) if (step.node,) in culprits else step for step in graph.steps)
    return replace(
        comparison,
        notes=(*finder.notes[:1], *comparison.notes),
        unchecked=tuple(each for each in comparison.unchecked if each.name not in blamed),
        graph=replace(graph, culprits=tuple(culprits.values()), steps=steps),
    )


class _CallFinder:
    def __init__(self, taken: Sequence[TorchBackend], hint_sizes: bool) -> None:
        self.taken, self.network, self.hint_sizes = taken, taken[0].network, hint_sizes
        self.by_name = {node.name: node for node in self.network.nodes}
        self.baked_read = cache(lambda trial: baking.baked_read(trial, [each for each in taken if each is not trial]))
        self.notes: list[str] = []

    def with_causes(self, culprit: Culprit, thorough: bool) -> Culprit:
        if culprit.replay is None or (name := culprit.replay.name) not in self.network.producer:
            return culprit
        paired = [trial for trial in self.taken if name in trial.pairing.pairs]
        nodes = [self.by_name[node] for node in culprit.nodes if node in self.by_name]
        right = [trial for trial in paired if len(self.taken) > 1 and _is_right(trial, name, nodes)]
        wrong = [trial for trial in paired if trial not in right] or paired
        trial = max(wrong, key=lambda trial: _error(trial, name, nodes)) if len(wrong) > 1 else wrong[0]
        return self._with_baking(explained(culprit, nodes, trial, name, thorough), name, trial, right)

    def _with_baking(self, culprit: Culprit, name: str, trial: TorchBackend, right: Sequence[TorchBackend]) -> Culprit:
        if (baked := self.baked_read(trial)) and baked[0].after <= trial.pairing.pairs[name].position:
            return replace(culprit, findings=(baked[1],), source=baked[0].source)
        proved = {finding.cause for finding in culprit.findings if finding.verified}
        if ResizeCause.SIZE_ROUNDING not in proved and (length := baking.baked_length(trial, right, name)):
            return replace(culprit, findings=(length,))
        may_be_baked = self.hint_sizes and not (proved and culprit.op_type == "Resize")
        sizes = baking.baked_size(trial, right) if may_be_baked else None
        if sizes and proved:  # the report shows no hint beside a cause
            self.notes.append(
                f"At {printable(culprit.nodes[0])}, it is right for {sizes.right} but not for {sizes.wrong}: "
                "the export may have baked in a size."
            )
        hints = [hint for hint in (sizes, baking.suspected_read(trial, name)) if hint]
        return replace(culprit, findings=tuple(sorted((*hints, *culprit.findings), key=lambda each: not each.verified)))


def _error(trial: TorchBackend, name: str, nodes: Sequence[Node]) -> float:
    own = trial.replayed(name, nodes)
    return 0.0 if own is None else miss(own, as_onnx_array(trial.pairing.pairs[name].tensor)).l2


def _is_right(trial: TorchBackend, name: str, nodes: Sequence[Node]) -> bool:
    own = trial.replayed(name, nodes)
    return own is not None and same_values(as_onnx_array(trial.pairing.pairs[name].tensor), own)
