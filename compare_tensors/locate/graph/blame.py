"""From the tensors that differ in replay to the nodes at fault: excuse what is no fault, and explain the rest."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from compare_tensors.causes.nodes import caveats, kernels, linear, overflows, resizes, variants
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.causes.nodes.explainer import PATIENCE, Explainer
from compare_tensors.causes.nodes.search import Explanation, Search
from compare_tensors.core import progress
from compare_tensors.locate.graph import false_alarms
from compare_tensors.locate.graph.faults import Fault, alike_nodes, cleared_nodes, merged, suspect_nodes
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit, Hypothesis
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.changes import SkipNode
from compare_tensors.results.findings import Cause
from compare_tensors.results.node_findings import (
    Edited,
    ExtraNodes,
    OnlyRounding,
    OtherInputs,
    Replayed,
)

KEPT_BYTES = 256 << 20  # of culprits' values, for pictures
PLAINLY_ROUNDING = 1e-6  # relative L2


def find_faults(trace: Trace, only: Container[str] | None = None) -> list[Fault]:
    suspects = [
        each for each in trace.paired_tensors.values() if each.added and (each.overflow or not each.added.identical)
    ]
    suspects = [each for each in suspects if only is None or each.name in only]
    finder = _FaultFinder(trace)
    faults: dict[str, list[Fault]] = {}
    with progress.track("Explaining", len(suspects)) as advance:
        for paired_tensor in suspects:
            faults[paired_tensor.name] = list(finder.faults_at(paired_tensor))
            advance(1)
        for name in [name for name in faults if faults[name] and finder.explainer.has_learnt_about(name)]:
            faults[name] = list(finder.faults_at(trace.paired_tensors[name])) or faults[name]
    every = [fault for found in faults.values() for fault in found]
    explained = {name for fault in every for name in fault.also}  # a pattern's cause covers its inner nodes
    return merged([each for each in every if not _is_inside(each, explained)])


def _is_inside(fault: Fault, names: set[str]) -> bool:
    return bool(fault.nodes) and not fault.narrowed and names.issuperset(node.name for node in fault.nodes)


def _folded(edits: Hypothesis) -> list[Edit]:
    """Other weights, if nodes are gone as well; then the edits of those nodes."""
    weights = [edit for edit in edits if edit.cause is Cause.WEIGHTS and edit.stated]
    gone = {edit.node for edit in edits if isinstance(edit.change, SkipNode)}
    return list(dict.fromkeys((*weights, *(edit for edit in edits if edit.node in gone)))) if weights and gone else []


class _FaultFinder:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.other_side = trace, trace.other_side
        self.explainer = Explainer(trace)
        self.kept_bytes = 0

    def faults_at(self, paired_tensor: PairedTensor) -> Iterator[Fault]:
        trace, name, gross = self.trace, paired_tensor.name, paired_tensor.exceeds_tolerance
        assert paired_tensor.added is not None
        if name not in trace.network.producer:
            if gross:
                result = trace.judge(trace.given_by_user(name), paired_tensor.tensor, name, "fp32")
                result = self._diagnosed(result, paired_tensor)
                yield Fault((), name, (OtherInputs(name), *result.findings), result)
            return
        if not (gross or paired_tensor.overflow or self.explainer.may_be_subtle(paired_tensor)):
            return
        span = trace.replayable(name)
        if span.baseline is None:
            return
        if paired_tensor.overflow is not None:
            is_first = all(each.overflow is None for each in self._upstream(span))
            if is_first and not overflows.is_harmless(trace, paired_tensor):
                nodes = overflows.first_nodes(span)
                cause = self.explainer.half_runs.overflow(nodes[-1], paired_tensor.overflow)
                yield self._fault(paired_tensor, span, nodes, [cause])
        elif gross:
            yield from self._gross(paired_tensor, span)
        else:
            yield from self._searched(paired_tensor, span, gross=False)

    def _gross(self, paired_tensor: PairedTensor, span: Span) -> Iterator[Fault]:
        excuse, is_stated = false_alarms.excuse(self.trace, paired_tensor, span), self.trace.options.tolerance_stated
        self.trace.ties |= dict.fromkeys(excuse.ties)
        span = span.ignoring(excuse.ignored)
        if excuse.holds:
            if not is_stated and excuse.ignored is None:
                yield from self._searched(paired_tensor, span, gross=False)
        elif is_stated and span.before.l2 <= min(span.noise().l2, PLAINLY_ROUNDING):
            yield self._fault(paired_tensor, span, span.core, [OnlyRounding(verified=False)])
        elif inner := overflows.hidden(span):
            cause = self.explainer.half_runs.overflow(*inner)
            yield replace(self._fault(paired_tensor, span, inner[:1], [cause]), narrowed=True)
        else:
            yield from self._searched(paired_tensor, span, gross=True)

    def _searched(self, paired_tensor: PairedTensor, span: Span, gross: bool) -> Iterator[Fault]:
        other = self.other_side.replayer
        if not gross and other is None and len(span.core) > 1 and span.is_quiet:
            return
        assert paired_tensor.added is not None
        inherits_shape = paired_tensor.added.stats is None and any(each.reshaped for each in self._upstream(span))
        counterpart = None if other is None else Counterpart(self.trace, other, paired_tensor.name)
        is_wanted = self.trace.options.diagnose or not gross
        found = self.explainer.explanation(paired_tensor, span, counterpart, gross) if is_wanted else None
        if found is not None and not (inherits_shape and any(e.cause is not Cause.ATTRIBUTE for e in found.edits)):
            self.explainer.learn(paired_tensor.name, found)
            yield from self._explained(paired_tensor, span, found, counterpart)
        elif not inherits_shape:
            yield from self._unexplained(paired_tensor, span, counterpart, gross)

    def _upstream(self, span: Span) -> list[PairedTensor]:
        return [self.trace.paired_tensors[read] for read in span.given if read in self.trace.paired_tensors]

    def _explained(
        self, paired_tensor: PairedTensor, span: Span, found: Explanation, counterpart: Counterpart | None
    ) -> Iterator[Fault]:
        role, proof = self.other_side.role, Replayed(span.before.l2, found.after.l2)
        if folded := _folded(found.edits):
            cause = caveats.folded(folded, span, counterpart, role, proof)
            yield self._fault(paired_tensor, span, sorted({edit.node for edit in folded}), [cause])
        rest = [edit for edit in found.edits if edit not in folded]
        for node in sorted({edit.node for edit in rest}):
            edits = [edit for edit in rest if edit.node is node]
            causes = [caveats.as_proved(edit, found.edits, span, counterpart, role, proof) for edit in edits]
            nodes = sorted({*alike_nodes(span, node, causes), *found.rivals.get(node, ())})
            twins = [twin for edit in edits for twin in caveats.equivalents(edit, span, role, proof)]
            fault = self._fault(paired_tensor, span, nodes, [*causes, *twins])
            pattern = (other.name for edit in edits for other in edit.pattern)
            yield replace(fault, also=(*pattern, *self._other_names(causes)), narrowed=len(nodes) == 1)

    def _other_names(self, causes: Sequence[Edited]) -> tuple[str, ...]:
        """The nodes in a body that are meant, and the Constant nodes that hold the weights."""
        weights = (each.change.name for each in causes if each.cause is Cause.WEIGHTS)
        inner = (each.inner.name for each in causes if each.inner)
        return (*inner, *filter(None, map(self.trace.network.constant_nodes.get, weights)))

    def _unexplained(
        self, paired_tensor: PairedTensor, span: Span, counterpart: Counterpart | None, gross: bool
    ) -> Iterator[Fault]:
        fruitless, op_type = self.explainer.fruitless, span.core[-1].op_type
        diagnose = self.trace.options.diagnose and fruitless[op_type] <= PATIENCE
        told = (
            resizes.explain(span, self.other_side.role)
            if diagnose and (gross or span.before.l2 > span.noise().l2)
            else {}
        )
        if told and all(any(finding.verified for finding in each) for each in told.values()):
            yield from (replace(self._fault(paired_tensor, span, [node], told[node]), narrowed=True) for node in told)
            return
        if not gross:
            return
        causes = self._extra_nodes(span, counterpart) if counterpart else []
        causes = causes or (kernels.explain(span, self.other_side.role) if diagnose else [])
        causes = causes or (linear.other_weights(span, self.other_side.role) if diagnose else [])
        causes += [hint for hints in told.values() for hint in hints if len(span.core) == 1]
        fault = self._fault(paired_tensor, span, suspect_nodes(span, self._cleared), causes)
        if diagnose and span.baseline is not None:
            result = self._diagnosed(self.trace.judge_replay(span.baseline, paired_tensor), paired_tensor)
            ranked = sorted((*causes, *result.findings), key=lambda finding: not finding.verified)
            fault = replace(fault, findings=tuple(ranked), replay=replace(result, reopen=fault.replay.reopen))
            fruitless[op_type] += fruitless[op_type] == PATIENCE  # that was its last diagnosis
        yield fault

    def _extra_nodes(self, span: Span, counterpart: Counterpart) -> list[Finding]:
        theirs = counterpart.extra_nodes(span)
        found = theirs and Search(theirs, False).stated(tuple(map(variants.skipped, counterpart.only_theirs)))
        if not theirs or not found:
            return []
        extra = tuple((edit.node.name, edit.node.op_type) for edit in found.edits)
        return [ExtraNodes(self.other_side.role, extra, proof=Replayed(theirs.before.l2, found.after.l2))]

    @cached_property
    def _cleared(self) -> set[Node]:
        return cleared_nodes(self.trace)

    def _fault(
        self, paired_tensor: PairedTensor, span: Span, nodes: Sequence[Node], causes: Sequence[Finding]
    ) -> Fault:
        assert span.baseline is not None and paired_tensor.added is not None
        result = paired_tensor.added
        if self.kept_bytes < KEPT_BYTES:
            self.kept_bytes += 2 * span.baseline.nbytes
            result = self.trace.kept(self.trace.judge_replay(span.baseline, paired_tensor))
        return Fault(
            tuple(nodes), paired_tensor.name, tuple(causes), replace(result, findings=tuple(causes)), trace=self.trace
        )

    def _diagnosed(self, result: TensorResult, paired_tensor: PairedTensor) -> TensorResult:
        if result.ok or result.reopen is None or not self.trace.options.diagnose:
            return result
        from compare_tensors.causes.tensors import diagnose

        return diagnose(result.reopen(), result, self.trace.replay_options(paired_tensor))
