"""One set of inputs on another runtime: run the model untouched, expose its tensors, and narrow each fault down."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from compare_tensors.backends.runtime import is_array
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.core.tensor import Tensor
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.locate.runtimes import exposure
from compare_tensors.locate.runtimes.confirm import confirm
from compare_tensors.locate.runtimes.failures import Failure, find_failures
from compare_tensors.locate.runtimes.observed import (
    Observed,
    examined,
    hides_fault,
    judge_untouched,
    rounding_limit,
    stored,
    swapped,
)
from compare_tensors.locate.runtimes.pieces import Cutter, Tensors, computing
from compare_tensors.match.names import selected
from compare_tensors.model.network import Node
from compare_tensors.options import Options
from compare_tensors.results.runtimes import OnlyTogether, SwappedOutputs

MOST_ROUNDS = 40  # of narrowing down; one fault takes about the logarithm of the number of nodes


@dataclass
class Outcome:
    run: Run
    cutter: Cutter
    failures: list[Failure] = field(default_factory=list)
    remarks: dict[str, Any] = field(default_factory=dict)  # the runtime's own, on the untouched run


def search(cutter: Cutter, options: Options) -> Outcome:
    network, runner = cutter.network, cutter.runner
    model = network.original
    try:
        outputs = runner.run(model.path or model.proto, cutter.inputs, cutter.like(network.outputs))
    except RunFailure as failure:
        return _around_failures(cutter, failure, options)
    remarks = runner.remarks
    places = swapped(outputs, cutter.own)
    exposed = {} if places else _exposed(cutter)  # which would come in another order too
    in_order = outputs | {name: outputs[key] for name, key in places.items()}
    run = _Narrowing(cutter, exposed or stored(in_order), exposed, options).settled()
    run.findings += [SwappedOutputs(runner.name, tuple(places.items()))] if places else []
    if exposed and hides_fault(run, outputs, exposed):
        narrow = run.trace.other_side.narrow  # which few tensors would not show again
        at_precision = replace(options, precision=narrow.precision) if narrow else options
        untouched = _Narrowing(cutter, stored(outputs), {}, at_precision).settled()
        blamed = {node for fault in run.faults for node in fault.nodes}
        hidden = [fault for fault in untouched.faults if blamed.isdisjoint(fault.nodes)]
        run.faults += hidden
        if not (hidden or untouched.faults or untouched.trace.ties):
            run.findings.append(OnlyTogether(runner.name, ()))
    judge_untouched(run, outputs)
    return Outcome(run, cutter, remarks=remarks)


def _exposed(cutter: Cutter) -> dict[str, Tensor]:
    """The tensors of one run of all that the runtime can run; none if it will not show them."""
    outputs = list(filter(cutter.is_observable, cutter.network.outputs))
    for names in exposure.plans(cutter):
        with suppress(RunFailure):
            return stored(cutter.run(cutter.cut(cutter.before(outputs + names), outputs + names)))
    return {}


def _around_failures(cutter: Cutter, failure: RunFailure, options: Options) -> Outcome:
    """The nodes after one that fails are fed the model's own values."""
    network, name = cutter.network, cutter.runner.name
    failures = find_failures(cutter, failure)
    tensors = _exposed(cutter)
    if not tensors and (rest := [node for node in computing(network, network.nodes) if node not in cutter.avoided]):
        with suppress(RunFailure):
            tensors = stored(cutter.run(cutter.cut(cutter.before(sinks := cutter.sinks(rest)), sinks)))
    if not tensors:
        cutter.avoided.update(computing(network, network.nodes))
    run = _Narrowing(cutter, tensors, tensors, options).settled()
    wanted = [output for output in network.outputs if selected(output, options)]
    run.give_up(run.trace.other_side.label, dict.fromkeys(wanted, f"{name} does not run the whole model"))
    return Outcome(run, cutter, failures)


class _Narrowing:
    """Adds tensors to those of one run until each fault lies in one node, or no more can be had.

    Each new tensor is the only output of a piece that starts at the `stops` or the inputs. So the runtime fuses what
    lies before it as it did in that run.
    """

    def __init__(self, cutter: Cutter, tensors: Tensors, stops: Tensors, options: Options) -> None:
        self.cutter, self.network, self.options, self.stops = cutter, cutter.network, options, dict(stops)
        reason = f"it was left out of what {cutter.runner.name} ran"
        self.stand_ins = {name: reason for node in cutter.avoided for name in node.outputs if name in cutter.own}
        ours = {name: cutter.own[name] for name in (*cutter.inputs, *self.stand_ins) if name in cutter.own}
        self.tensors = {**ours, **tensors}
        self.tried: set[str] = set()
        self.takes_several = True

    def settled(self) -> Run:
        is_diagnosed = bool(self.stops) or len(computing(self.network, self.network.nodes)) == 1
        run = self._examined(is_diagnosed)
        for _ in range(MOST_ROUNDS):
            if not (wanted := list(dict.fromkeys(self._wanted(run)))):
                break
            if self._observe(wanted):
                run, is_diagnosed = self._examined(False), False
        if self.options.diagnose and not is_diagnosed and (run.faults or self._is_suspect(run)):
            run = self._examined(True)
        if fused := confirm(self.cutter, run, self.tensors, was_exposed=bool(self.stops)):
            self._judge_together(run, fused)
        return run

    def _judge_together(self, run: Run, fused: list[Fault]) -> None:
        """As one span: a fused kernel has its own formula, and its own rounding, which may be all that is wrong."""
        inner = {name for fault in fused for node in fault.nodes for name in node.outputs}
        inner -= {*self.network.outputs, *(fault.tensor for fault in run.faults)}
        self.tensors = {name: tensor for name, tensor in self.tensors.items() if name not in inner}
        again = {fault.tensor: fault for fault in self._examined(True).faults}
        run.faults = [fault for fault in run.faults if not any(fault is each for each in fused)]
        for fault in (fault for fault in fused if fault.tensor in again):
            whole = again[fault.tensor]
            causes = [each for each in whole.findings if each.verified] or fault.findings[:-1]
            run.faults.append(replace(whole, nodes=fault.nodes, findings=(*causes, fault.findings[-1]), narrowed=False))

    def _examined(self, diagnose: bool) -> Run:
        """Looking for causes in long spans is slow, and is left until they are short."""
        label = f"{self.network.label} on {self.cutter.runner.label}"
        options = replace(self.options, names=None, diagnose=diagnose and self.options.diagnose)
        others = {name: value for name, value in self.cutter.inputs.items() if not is_array(value)}
        rounded = self.cutter.runner.remarks.get("rounded", {})
        tensors = {name: each.noting(**rounded.get(name, {})) for name, each in self.tensors.items()}
        observed = Observed(label, self.network, tensors, self.stand_ins, others)
        run = examined(self.cutter.backend, observed, options)
        # A runtime that reuses buffers hands back tensors that the next nodes never read.
        if stale := run.trace.other_side.refused & self.tensors.keys() - {*self.network.outputs, *self.cutter.inputs}:
            self.tried |= stale
            for name in stale:
                del self.tensors[name]
                self.stops.pop(name, None)
            return self._examined(diagnose)
        return run

    def _is_suspect(self, run: Run) -> bool:
        return any(not run.tensors[name].ok for name in self.network.outputs if name in run.tensors)

    def _wanted(self, run: Run) -> Iterator[str]:
        """A tensor for each span that is at fault, or that adds more error than rounding does."""
        trace, limit = run.trace, rounding_limit(run)
        errors = {name: each.added.severity for name, each in trace.paired_tensors.items() if each.added}
        wrong = [fault.tensor for fault in run.faults]
        if not wrong and not trace.ties:
            wrong = [name for name, error in errors.items() if error > limit]
        right = [name for name in errors if name not in wrong and errors[name] <= limit]
        cleared = {node for name in right for node in trace.span(name)[0]} if wrong else set()
        for name in wrong:
            nodes = computing(self.network, trace.span(name)[0])
            suspects = [node for node in nodes if node not in cleared]
            if names := self._unseen(suspects, name):
                yield exposure.halving(suspects, names)
            else:
                yield from self._unseen(nodes, name)[-1:]

    def _unseen(self, nodes: Sequence[Node], target: str) -> list[str]:
        names = (name for node in nodes if target not in node.outputs for name in node.outputs)
        return [n for n in names if self.cutter.is_observable(n) and n not in self.tensors and n not in self.tried]

    def _observe(self, names: list[str]) -> bool:
        cutter = self.cutter
        names = names if self.takes_several else names[:1]
        try:
            given = stored(cutter.run(cutter.cut(cutter.before(names, self.stops), names, self.stops)))
        except RunFailure:
            given = {}
        if len(names) > 1 and len(given) < len(names):
            self.takes_several = False
        else:
            self.tried.update(names)
        self.tensors |= given
        return bool(given)
