"""One pass along the graph. Each node runs on the model's own values, and again on the other side's.

Where the other side has a tensor, the replay goes on from that; where it has none, from what was just replayed.
So the error that a tensor shows in replay was added since the last tensors that both sides have.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from compare_tensors.backends.non_finite import NonFiniteSources, largest_overflow
from compare_tensors.backends.onnx_model import OnnxBackend, last_uses
from compare_tensors.backends.randomness import RANDOM_REASON, is_random
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.backends.store import LARGE
from compare_tensors.core import progress
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.core.wording import printable
from compare_tensors.match.index import sketch
from compare_tensors.match.layout import LayoutAdapter, Reading
from compare_tensors.match.names import selected
from compare_tensors.match.other_side import OtherSide
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import coarsest, epsilon
from compare_tensors.options import Options
from compare_tensors.replay import own_bound, ties
from compare_tensors.replay.trace import PairedTensor, Trace, precision_at
from compare_tensors.results import TensorResult, Unchecked

KEPT_FOR_PICTURES = 64 << 20  # bytes of intermediates that differ
TIE_SLACK = 16  # rounding errors
SHAPE_REASON = "a shape changed before it, and it cannot run on the new one"


def walk(backend: OnnxBackend, other_side: OtherSide, inputs: Values, options: Options) -> Trace:
    walker = _Walker(Trace(backend, other_side, options, dict(inputs)))
    nodes = backend.network.nodes
    spent = last_uses(nodes)
    with progress.track("Replaying nodes", len(nodes)) as advance:
        for node in nodes:
            walker.visit(node)
            for name in spent[node.index]:
                walker.own.pop(name, None)
                walker.replayed.pop(name, None)
            advance(1)
    return walker.finished()


class _Walker:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.network, self.other_side = trace, trace.network, trace.other_side
        self.own, self.replayed = dict(trace.inputs), dict(trace.inputs)
        self.adapter = LayoutAdapter(self.network, self.other_side)
        self.blocked: dict[str, tuple[str, str]] = {}  # tensor with no replay -> what is to blame, and why
        self.precision = "fp32"  # the coarsest so far
        self.kept_bytes = 0
        self.exact = trace.judge(np.ones(1), ArrayTensor(np.ones(1)), "", "fp32")  # for any node that adds no error
        self.sources = NonFiniteSources(self.network)
        self.is_output = set(self.network.outputs)
        for name in self.network.inputs:
            if name not in trace.inputs:
                self.blocked[name] = "", f"it needs the input {printable(name)}; give that with --inputs"
            elif name in self.other_side.pairs:
                self._observe(name, None, [])
            elif self.other_side.spare and is_float(trace.inputs[name]):  # under any name, it shows the dump's layout
                self.adapter.read_by_values(name, trace.inputs[name], None, ())
        for name in self.is_output & self.network.weights.keys():
            self.own[name] = self.replayed[name] = trace.outputs[name] = self.network.weight(name)
            self._observe(name, None, [])

    def visit(self, node: Node) -> None:
        backend = self.trace.backend
        arguments = backend.arguments(node, self.replayed)
        outputs: Values = {}
        if arguments is None:
            blame = next(self.blocked[name] for name in node.reads if name in self.blocked)
        elif self._is_random(node, arguments):
            blame = node.name, RANDOM_REASON
        else:
            try:
                outputs = dict(zip(node.outputs, backend.run(node.proto, arguments), strict=True))
            except RunError as error:
                blame = node.name, self._why_not(node, error)
                if self._in_step(node):
                    self._stop_at(node, error)
        own = outputs if self._in_step(node) else self._run_own(node, arguments)
        unreached = self.trace.unreached
        if unreached and (why := next((unreached[name] for name in node.reads if name in unreached), None)):
            unreached |= dict.fromkeys(node.outputs, why)
        if node.op_type in ties.RANKERS and own is not outputs:
            self._note_near_tie(node, own, outputs)
        self.sources.see(node, self.own, own)
        self.own |= own
        self.replayed |= outputs
        for name in node.outputs:
            if name not in outputs:
                self.blocked[name] = blame
            if name in self.is_output and name in own:
                self.trace.outputs[name] = own[name]
            self._observe(name, node, arguments or [])

    def finished(self) -> Trace:
        self.trace.notes += self.sources.notes() + self.adapter.notes
        return self.trace

    def _is_random(self, node: Node, arguments: list[Value]) -> bool:
        return is_random(
            self.network.model,
            node.proto,
            lambda name: arguments[node.reads.index(name)] if name in node.reads else None,
        )

    def _in_step(self, node: Node) -> bool:
        return all(self.own.get(name) is self.replayed.get(name) for name in node.reads)

    def _run_own(self, node: Node, replay_arguments: list[Value] | None) -> Values:
        weights = self.network.weights
        loaded = {
            name: value for name, value in zip(node.reads, replay_arguments or (), strict=False) if name in weights
        }
        known = loaded | {name: self.own[name] for name in node.reads if name in self.own}
        arguments = self.trace.backend.arguments(node, known)
        try:
            if arguments is not None and not self._is_random(node, arguments):
                return dict(zip(node.outputs, self.trace.backend.run(node.proto, arguments), strict=True))
        except RunError as error:
            self._stop_at(node, error)
        return {}

    def _stop_at(self, node: Node, error: RunError) -> None:
        """The walk goes on from the other side's values, but what it then computes is not the model's result."""
        if not error.lacks_operator:
            why = f"the model stops at {printable(node.name)}: {self.trace.backend.why_not_run(node, error)}"
            self.trace.unreached |= dict.fromkeys(node.outputs, why)

    def _why_not(self, node: Node, error: RunError) -> str:
        seen = (self.trace.paired_tensors.get(name) for name in self.trace.span(node.outputs[0])[1])
        if any(paired_tensor is not None and paired_tensor.reshaped for paired_tensor in seen):
            return SHAPE_REASON
        return self.trace.backend.why_not_run(node, error)

    def _observe(self, name: str, node: Node | None, arguments: list[Value]) -> None:
        ours, trace = self.replayed.get(name), self.trace
        if ours is not None and not is_array(ours):
            if name in self.other_side.pairs and name in self.is_output:
                trace.unreadable[name] = "it is not a tensor of numbers"
            return
        try:
            reading = self._reading(name, ours)
        except UsageError as error:
            trace.unreadable[name] = str(error)
            return
        if reading is None:
            if ours is not None and self.other_side.spare and name not in self.network.fixed and is_float(ours):
                trace.unpaired[name] = sketch(ours)
            return
        self._record(name, node, arguments, ours, reading)

    def _record(
        self, name: str, node: Node | None, arguments: list[Value], ours: np.ndarray | None, reading: Reading
    ) -> None:
        trace = self.trace
        blame = self.blocked.pop(name, None) or self._stand_in_before(name, reading.key)
        wanted = selected(name, trace.options)
        if blame is not None or ours is None:
            unchecked = Unchecked(blame[0] or node.name, blame[1]) if blame and node and wanted else None
            paired_tensor = PairedTensor(
                name, reading.key, reading.tensor, reading.again, reading.values.dtype, unchecked=unchecked
            )
            if self.own.get(name) is None or ours is not None:
                self.own[name] = reading.values
        else:
            paired_tensor = self._measured(name, node, arguments, ours, reading)
            if wanted:
                trace.cover(name)
            else:
                trace.left_out += [name] if paired_tensor.exceeds_tolerance else []
                paired_tensor = replace(paired_tensor, added=None, accumulated=None)
        trace.paired_tensors[name], trace.names[reading.key] = paired_tensor, name
        self.replayed[name] = reading.values
        if node is not None and ours is not None:
            trace.paired_tensors[name] = own_bound.held(trace, paired_tensor, ours, reading.values)

    def _reading(self, name: str, ours: np.ndarray | None) -> Reading | None:
        other_side = self.other_side
        if name in other_side.refused:
            return None
        key = other_side.pairs.get(name)
        reading = None if key is None else self.adapter.read(name, key, ours)
        settled = key is not None and name not in other_side.guessed
        if settled or ours is None or not other_side.spare or name in self.network.fixed:
            return reading
        if reading is not None and reading.values is ours:
            return reading
        return self.adapter.read_by_values(name, ours, reading, self.trace.names) or reading

    def _stand_in_before(self, name: str, key: str) -> tuple[str, str] | None:
        """Whether the other side made this from values that stand in for a node that it could not run."""
        invented = self.other_side.recording.stand_ins
        for node in self.trace.their_span(key)[0] if invented else ():
            if node.outputs[0] in invented:
                return node.name, invented[node.outputs[0]]
        return None

    def _measured(
        self, name: str, node: Node | None, arguments: list[Value], ours: np.ndarray, reading: Reading
    ) -> PairedTensor:
        trace, own = self.trace, self.own.get(name)
        precision = "fp32" if reading.values is ours else precision_at(trace, name, reading)
        self.precision = coarsest((self.precision, precision))
        theirs = reading.loaded
        if reading.values is not ours and node is not None and self._is_tie(node, name, arguments, reading, precision):
            ours, trace.ties[node] = reading.values, None
        is_exact = reading.values is ours and own is not None and own is not ours
        added = self.exact if is_exact else trace.judge_in_passing(reading.comparable(ours), theirs, name, precision)
        if own is None:
            self.own[name], accumulated = reading.values, None
        elif own is ours and epsilon(precision) == epsilon(self.precision):
            accumulated = added
        else:
            accumulated = trace.judge_in_passing(reading.comparable(own), theirs, name, self.precision)
        return PairedTensor(
            name,
            reading.key,
            reading.tensor,
            reading.again,
            reading.values.dtype,
            added if is_exact else replace(added, reopen=None),
            accumulated and self._without_spare_values(accumulated, reading),
            precision,
            reshaped=own is None or own.shape != reading.values.shape,
            overflow=largest_overflow(accumulated or added, precision, name in self.network.masks),
        )

    def _is_tie(self, node: Node, name: str, arguments: list[Value], reading: Reading, precision: str) -> bool:
        if node.op_type not in ties.CHOOSERS:
            return False
        attributes = self.network.attributes(node.proto)
        if (other := self.other_side.replayer) is not None:
            theirs = other.network.producer.get(reading.key)
            if theirs is not None and other.network.attributes(theirs.proto) != attributes:
                return False
        exact = precision == "fp32" and (
            node.reads[0] in self.trace.paired_tensors or node.reads[0] in self.trace.inputs
        )
        if exact and ties.is_specified(node, attributes, self.other_side.backend.is_source):
            return False
        slack = 0.0 if exact else TIE_SLACK * epsilon(precision)
        return ties.is_tie(node, attributes, name, arguments[0], self.replayed[name], reading.values, slack)

    def _note_near_tie(self, node: Node, own: Values, replayed: Values) -> None:
        """Values that drifted apart by rounding alone can still rank in another order."""
        name = node.outputs[-1]
        ours, theirs = own.get(name), replayed.get(name)
        if ours is None or theirs is None or self.precision == "int8" or np.array_equal(ours, theirs):
            return
        attributes, slack = self.network.attributes(node.proto), TIE_SLACK * epsilon(self.precision)
        if node.reads[0] in self.own and ties.is_tie(
            node, attributes, name, self.own[node.reads[0]], ours, theirs, slack
        ):
            self.trace.ties[node] = None

    def _on_their_tensor(self, result: TensorResult, reading: Reading) -> Callable[[], Pair] | None:
        """Their values can be read again, so the copy in memory need not be held."""
        if result.reopen is None or reading.values.nbytes < LARGE:
            return result.reopen
        ours, _ = self.other_side.roles(result.reopen().reference, result.reopen().candidate)
        pair = Pair(*self.other_side.roles(ours, reading.tensor))
        return lambda: pair

    def _without_spare_values(self, result: TensorResult, reading: Reading) -> TensorResult:
        """Values are kept for pictures only where they are likely to be looked at."""
        result = replace(result, name_candidate=reading.key if reading.key != result.name else None)
        if result.name in self.is_output or result.name in self.trace.options.only:
            return replace(result, reopen=self._on_their_tensor(result, reading))
        if not result.ok and self.kept_bytes + 2 * reading.values.nbytes <= KEPT_FOR_PICTURES:
            self.kept_bytes += 2 * reading.values.nbytes
            return result
        return replace(result, reopen=None)
