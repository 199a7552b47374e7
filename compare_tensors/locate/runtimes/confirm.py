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

MOST_COMPILATIONS = 40  # after which the remaining culprits stand as they are
NEAR = 2  # nodes before a culprit that are tried before all of them
SHOWN_FROM = 0.25  # of the error that was seen
NONSENSE = 10.0  # relative L2; another shape or a stray NaN is infinite
GROSS = 0.1  # relative L2: any error from here on stands for another shape, a NaN or the like


def confirm(cutter: Cutter, run: Run, tensors: Tensors, was_exposed: bool) -> list[Fault]:
    """Drops the run's faults that no piece of the model shows. Widens, and returns, those that need other nodes."""
    everything = computing(cutter.network, cutter.network.nodes)
    last = cutter.runner.compilations + MOST_COMPILATIONS
    needed: dict[object, list[int]] = {}  # for nodes that are alike, the places among those before them that they need
    blamed = {node for fault in run.faults for node in fault.nodes}
    kept, dropped, fused = [], [], []
    for fault in run.faults:
        nodes = computing(cutter.network, run.trace.span(fault.tensor)[0])
        signature = tuple(map(cutter.signature, nodes))
        is_settled = needed.get(signature) == [] or nodes in ([], everything) or fault.tensor not in cutter.own
        if is_settled or cutter.runner.compilations >= last:
            kept.append(fault)
            continue
        earlier = cutter.nearest_first(nodes, barred=blamed - {*fault.nodes})  # their errors would pass for this one's
        guess = [earlier[at] for at in needed.get(signature, ()) if at < len(earlier)]
        is_misfed = _is_fed_nonsense(run, fault)
        together = _Trial(cutter, fault, {} if is_misfed else tensors).smallest(nodes, earlier, guess)
        if together is None:
            dropped += [] if is_misfed else [fault]
            continue
        needed[signature] = [at for at, node in enumerate(earlier) if node in together]
        if together != nodes:
            findings = [each for each in fault.findings if each.verified]
            findings.append(OnlyTogether(cutter.runner.name, named(together)))
            fault = replace(fault, nodes=tuple(together), findings=tuple(findings), narrowed=False)
            fused.append(fault)
        kept.append(fault)
    run.faults = kept
    if dropped and was_exposed:
        names = listed([printable(fault.tensor) for fault in dropped])
        run.notes.append(f"{cutter.runner.name} gets {names} wrong only while all its tensors are exposed.")
    return fused


def _is_fed_nonsense(run: Run, fault: Fault) -> bool:
    """An earlier fault can hand a node values that the model never makes. It is then tried on the model's own."""
    inputs = (run.tensors.get(name) for name in run.trace.span(fault.tensor)[1])
    return any(each is not None and each.severity > NONSENSE for each in inputs)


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

    def smallest(self, nodes: list[Node], earlier: list[Node], guess: list[Node]) -> list[Node] | None:
        """The nodes that show the fault, or None if not even all those before it do. What cannot be tried stands."""
        cutter = self.cutter
        if self.outcome(nodes) is not False:
            return nodes
        if guess and self.shows(guessed := sorted((*nodes, *guess))):
            return guessed
        if near := cutter.with_context(nodes, earlier[:NEAR], self.shows):
            return near
        prefix = sorted((*nodes, *earlier))
        if self.outcome(prefix) is False:
            return None
        return cutter.with_context(nodes, earlier, self.shows) or prefix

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
