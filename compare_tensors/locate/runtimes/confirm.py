"""Cutting each culprit out, to see it go wrong by itself. One that does not needs its neighbours, or our looking."""

from collections.abc import Mapping
from dataclasses import replace

from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.locate.runtimes.pieces import Cutter, Tensors, computing, named
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.results.runtimes import OnlyTogether

MOST_CUT = 24  # culprits
NEAR = 2  # nodes before a culprit that are tried before all of them
SHOWN_FROM = 0.25  # of the error that was seen
GROSS = 0.1  # relative L2: any error from here on stands for another shape, a NaN or the like


def confirm(cutter: Cutter, run: Run, tensors: Tensors, was_exposed: bool) -> None:
    """Widens the run's faults that need the nodes before them, and drops those that no piece of the model shows."""
    everything = computing(cutter.network, cutter.network.nodes)
    alone: set[object] = set()  # signatures
    kept, dropped, budget = [], [], MOST_CUT
    for fault in run.faults:
        nodes = computing(cutter.network, run.trace.span(fault.tensor)[0])
        signature = tuple(map(cutter.signature, nodes))
        if signature in alone or not budget or not nodes or nodes == everything or fault.tensor not in cutter.own:
            kept.append(fault)
            continue
        budget -= 1
        together = _Trial(cutter, fault, tensors).smallest(nodes)
        if together is None:
            dropped.append(fault)
        elif together == nodes:
            alone.add(signature)
            kept.append(fault)
        else:
            finding = OnlyTogether(cutter.runner.name, named(together))
            kept.append(replace(fault, nodes=tuple(together), findings=(finding, *fault.findings), narrowed=False))
    run.faults = kept
    if dropped and was_exposed:
        names = listed([printable(fault.tensor) for fault in dropped])
        run.notes.append(f"{cutter.runner.name} gets {names} wrong only while all its tensors are exposed.")


def shows(theirs: Values, ours: Values, errors: Mapping[str, float], masks: set[str]) -> bool:
    """Whether the outputs of a piece have about the errors that were seen in the whole."""
    return all(
        miss(theirs[name], ours[name], name in masks).l2 >= SHOWN_FROM * min(error, GROSS)
        for name, error in errors.items()
    )


class _Trial:
    def __init__(self, cutter: Cutter, fault: Fault, tensors: Tensors) -> None:
        self.cutter, self.fault, self.tensors = cutter, fault, tensors
        self.outcomes: dict[tuple[Node, ...], bool | None] = {}

    def smallest(self, nodes: list[Node]) -> list[Node] | None:
        """The nodes that show the fault, or None if not even all those before it do. What cannot be tried stands."""
        cutter = self.cutter
        if self.outcome(nodes) is not False:
            return nodes
        if near := cutter.with_context(nodes, self.shows, NEAR):
            return near
        prefix = computing(cutter.network, cutter.before([self.fault.tensor]))
        if self.outcome(prefix) is False:
            return None
        return cutter.with_context(nodes, self.shows, len(cutter.network.nodes)) or prefix

    def shows(self, nodes: list[Node]) -> bool:
        return bool(self.outcome(nodes))

    def outcome(self, nodes: list[Node]) -> bool | None:
        key, name, cutter = tuple(nodes), self.fault.tensor, self.cutter
        if key not in self.outcomes:
            piece = cutter.cut(nodes, [name], self.tensors)
            try:
                errors = {name: self.fault.replay.severity}
                self.outcomes[key] = shows(cutter.run(piece), cutter.expected(piece), errors, cutter.network.masks)
            except (RunFailure, RunError):
                self.outcomes[key] = None
        return self.outcomes[key]
