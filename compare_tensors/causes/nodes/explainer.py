"""The searches of one run: which are worth making, and what each learns from the others."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from compare_tensors.backends.runtime import is_array
from compare_tensors.causes.nodes import formulas, parts, variants
from compare_tensors.causes.nodes.differences import Counterpart, dumped_weights
from compare_tensors.causes.nodes.half_runs import HalfRuns
from compare_tensors.causes.nodes.search import Explanation, Search
from compare_tensors.causes.verification import LEAST_GAIN, WIDE
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import epsilon, quiet
from compare_tensors.replay.edits import Edit, Hypothesis
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace

SLIGHT = 1e-3  # relative L2; below it only causes that can be slight, such as an epsilon, are looked for
FEW_ROUNDINGS = 4  # what counts as slight in half precision
QUANTIZATION_NOISE = 0.02  # relative L2
PATIENCE = 12  # fruitless searches at one operator, after which its other nodes are only named
PARTING = ("Slice", "Split", "Neg", "Concat")
WITNESSES = 4  # other tensors on which an explanation is tried


class Explainer:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.half_runs = HalfRuns(trace)
        self.fruitless: Counter[str] = Counter()  # searches, by the operator that ends the span
        self._known: dict[Node, tuple[str, list[Edit]]] = {}  # the tensor at which edits were verified, and those
        self._unknown: dict[str, list[Node]] = {}  # a tensor -> the nodes of its span with no edit known at the time

    def may_be_subtle(self, paired_tensor: PairedTensor) -> bool:
        """Whether a tensor that passes may still have a cause that can be verified."""
        if self.trace.options.tolerance_stated or paired_tensor.added is None:
            return False
        if paired_tensor.added.severity > quiet(paired_tensor.precision) or self._is_odd_activation(paired_tensor):
            return True
        if (other := self.trace.other_side.replayer) is None:
            return False
        counterpart = Counterpart(self.trace, other, paired_tensor.name)
        if paired_tensor.precision in WIDE:
            is_likely = [node.op_type for node in counterpart.ours] == ["Add"]  # it may add an epsilon
        else:
            is_likely = counterpart.is_swap
        return is_likely or bool(counterpart.attribute_edits())

    def explanation(
        self, paired_tensor: PairedTensor, span: Span, counterpart: Counterpart | None, gross: bool
    ) -> Explanation | None:
        """What was verified elsewhere, then what the other side states, then what the values suggest."""
        is_open = paired_tensor.exceeds_tolerance or self._is_odd_activation(paired_tensor)
        is_slight = not is_open and span.before.l2 <= max(SLIGHT, FEW_ROUNDINGS * epsilon(paired_tensor.precision))
        search = Search(span, subtle=is_slight, excused=not gross, refutes=partial(_is_refuted, self.trace, span))
        known = self._known_in(span)
        hypotheses = counterpart.hypotheses(span) if counterpart else [dumped_weights(self.trace, span)]
        found = search.first(itertools.chain([known], hypotheses))
        op_type = span.core[-1].op_type
        if found is None and self.fruitless[op_type] < PATIENCE and (is_open or not _is_quiet(span)):
            found = search.inferred(known)
            if found is None and (wider := _fused(self.trace, span, is_slight) or _past_movers(self.trace, span)):
                return wider
            self.fruitless[op_type] += gross and found is None and op_type != "Resize"
        return found and search.completed(found)

    def learn(self, name: str, found: Explanation) -> None:
        for node in (edit.node for edit in found.edits if not found.rivals.get(edit.node)):
            self._known.setdefault(node, (name, [edit for edit in found.edits if edit.node is node]))

    def has_learnt_about(self, name: str) -> bool:
        """Whether another tensor has since shown a fault in this one's span, which may clear the view of a second."""
        return any(node in self._known and self._known[node][0] != name for node in self._unknown.get(name, ()))

    def _known_in(self, span: Span) -> Hypothesis:
        for node in span.nodes:
            if node in self._known and self._known[node][0] == span.target:  # this is a second look
                del self._known[node]
        self._unknown[span.target] = [node for node in span.core if node not in self._known]
        return tuple(edit for node in span.nodes if node in self._known for edit in self._known[node][1])

    def _is_odd_activation(self, paired_tensor: PairedTensor) -> bool:
        """A quantiser absorbs a Relu, and so hides that one stands where another activation should."""
        node = self.trace.network.producer[paired_tensor.name]
        is_large = paired_tensor.added is not None and paired_tensor.added.severity > QUANTIZATION_NOISE
        return paired_tensor.precision == "int8" and node.op_type in variants.FAMILIES[0] and is_large


def _fused(trace: Trace, span: Span, is_slight: bool) -> Explanation | None:
    """A runtime may show a pattern's inner tensors from its plain nodes, and make the last with one fused kernel."""
    nodes = parts.fusable(trace.network, span.core[-1])
    inner = {name for node in nodes[1:] for name in node.outputs}
    if (wide := _widened(trace, span, inner)) is None or wide.before.l2 > LEAST_GAIN * span.before.l2:
        return None  # most of the wider span's error is that of a fault among the inner nodes
    edits = (
        replace(edit, pattern=edit.pattern or parts.enclosing(trace.network, nodes, node), is_fused=not edit.pattern)
        for node in nodes
        if node in wide.nodes
        for edit in formulas.alternatives(wide, node)
        if node is not nodes[0] or edit.reads
    )
    return Search(wide, subtle=is_slight).first((edit,) for edit in edits)


def _past_movers(trace: Trace, span: Span) -> Explanation | None:
    """Where a pattern is built another way, its slices are other tensors, even if they were paired."""
    producer, paired = trace.network.producer, trace.paired_tensors
    inner, pending = set[str](), list(span.given)
    while pending:
        if (node := producer.get(name := pending.pop())) and node.op_type in PARTING and name not in inner:
            inner.add(name)
            pending += trace.network.data(node)
    if not any(name in paired and paired[name].exceeds_tolerance for name in inner):
        return None
    if (wide := _widened(trace, span, inner)) is None:
        return None
    edits = (edit for node in wide.core for edit in formulas.alternatives(wide, node) if edit.reads)
    return Search(wide, subtle=False).first((edit,) for edit in edits)


def _widened(trace: Trace, span: Span, inner: set[str]) -> Span | None:
    """The span from before these tensors, if it starts at any of them."""
    starts = trace.span(span.target, inner.__contains__)[1]
    if inner.isdisjoint(span.given) or not all(name in trace.paired_tensors or name in trace.inputs for name in starts):
        return None
    return trace.replayable(span.target, inner.__contains__)


def _is_quiet(span: Span) -> bool:
    return span.before.l2 <= quiet(span.precision) or (len(span.core) > 1 and span.is_quiet)


def _is_refuted(trace: Trace, span: Span, edits: Hypothesis) -> bool:
    """Whether the edited nodes also feed a tensor that is right without the edits, and wrong with them."""
    is_copy = any(is_array(values) and np.array_equal(span.wanted, values) for values in span.given.values())
    if is_copy and span.before.l2 <= SLIGHT and _is_its_input(trace, span, edits):
        return True
    witnesses: dict[str, None] = {}
    pending, visited = [edit.node for edit in edits], set()
    while pending and len(witnesses) < WITNESSES:
        for name in (name for name in pending.pop().outputs if name not in visited and name != span.target):
            visited.add(name)
            if (seen := trace.paired_tensors.get(name)) is None:
                pending += trace.network.consumers[name]
            elif seen.added and seen.added.ok:
                witnesses[name] = None
    return any(
        other.before.l2 <= other.noise().l2 < other.miss(other.replay(edits)).l2 / 2
        for other in map(trace.replayable, witnesses)
    )


def _is_its_input(trace: Trace, span: Span, edits: Hypothesis) -> bool:
    """A tensor that equals the span's input may be just that, wrongly paired. Then the edits harm what follows."""
    later = [span.target]
    for name in later:
        for made in (made for node in trace.network.consumers[name] for made in node.outputs):
            if made in trace.paired_tensors:
                wide = _widened(trace, trace.replayable(made), {span.target})
                return wide is not None and wide.before.l2 < wide.miss(wide.replay(edits)).l2 < math.inf
            if len(later) < WITNESSES:
                later.append(made)
    return False
