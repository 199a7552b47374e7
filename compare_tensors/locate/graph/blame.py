"""From the tensors that differ in replay to the nodes at fault: excuse what is no fault, and explain the rest."""
# mypy: disable-error-code="attr-defined, call-arg, arg-type, assignment"

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from compare_tensors.causes.nodes import caveats, findings, linear, overflows, resizes, variants
from compare_tensors.causes.nodes.differences import Counterpart
from compare_tensors.causes.nodes.explainer import PATIENCE, Explainer
from compare_tensors.causes.nodes.search import Explanation, Search
from compare_tensors.core import progress
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph import false_alarms
from compare_tensors.locate.graph.faults import Fault, alike_nodes, cleared_nodes, merged, suspect_nodes
from compare_tensors.model.network import Node
from compare_tensors.replay.span import Edit, Span
from compare_tensors.replay.trace import Sighting, Trace
from compare_tensors.results import Finding, TensorResult

KEPT_BYTES = 256 << 20  # of culprits' values, for pictures


def find_faults(trace: Trace, only: Container[str] | None = None) -> list[Fault]:
    suspects = [each for each in trace.sightings.values() if each.added and (each.overflow or not each.added.identical)]
    suspects = [each for each in suspects if only is None or each.name in only]
    judge = _Judge(trace)
    faults: dict[str, list[Fault]] = {}
    with progress.track("Explaining", len(suspects)) as advance:
        for sighting in suspects:
            faults[sighting.name] = list(judge.faults_at(sighting))
            advance(1)
        for name in [name for name in faults if faults[name] and judge.explainer.has_learnt_about(name)]:
            faults[name] = list(judge.faults_at(trace.sightings[name])) or faults[name]
    return merged([fault for found in faults.values() for fault in found])


class _Judge:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.evidence = trace, trace.evidence
        self.explainer = Explainer(trace)
        self.kept_bytes = 0

    def faults_at(self, sighting: Sighting) -> Iterator[Fault]:
        trace, name, gross = self.trace, sighting.name, sighting.is_gross
        assert sighting.added is not None
        if name not in trace.network.producer:
            if gross:
                result = trace.judge(trace.given_by_user(name), sighting.tensor, name, "fp32")
                result = self._diagnosed(result, sighting)
                yield Fault((), name, (findings.other_inputs(name), *result.findings), result)
            return
        if not (gross or sighting.overflow or self.explainer.may_be_subtle(sighting)):
            return
        span = trace.replayable(name)
        if span.baseline is None:
            return
        upstream = [trace.sightings[read] for read in span.given if read in trace.sightings]
        if sighting.overflow is not None:
            if not any(each.overflow is not None for each in upstream) and not overflows.is_harmless(trace, sighting):
                yield self._fault(sighting, span, overflows.first_nodes(span), [findings.overflow(sighting.overflow)])
            return
        if gross and false_alarms.is_excused(trace, sighting, span):
            if trace.options.tolerance_stated or span.skip is not None:
                return
            gross = False
        if gross and trace.options.tolerance_stated and span.before.l2 <= min(span.noise().l2, 1e-6):
            yield self._fault(sighting, span, span.core, [findings.only_noise()])
            return
        if gross and (inner := overflows.hidden(span)):
            yield replace(self._fault(sighting, span, inner[:1], [findings.overflow(inner[1])]), narrowed=True)
            return
        other = self.evidence.executor
        if not gross and other is None and len(span.core) > 1 and span.is_quiet:
            return
        inherits_shape = sighting.added.stats is None and any(each.reshaped for each in upstream)
        counterpart = None if other is None else Counterpart(trace, other, name)
        is_wanted = trace.options.diagnose or not gross
        found = self.explainer.explanation(sighting, span, counterpart, gross) if is_wanted else None
        if found is not None and not (inherits_shape and any(edit.cause != "attribute" for edit in found.edits)):
            yield from self._explained(sighting, span, found, counterpart)
        elif not inherits_shape:
            yield from self._unexplained(sighting, span, counterpart, gross)

    def _explained(
        self, sighting: Sighting, span: Span, found: Explanation, counterpart: Counterpart | None
    ) -> Iterator[Fault]:
        edits, proof = found.edits, findings.proof(span.before, found.after)
        self.explainer.learn(sighting.name, found)
        weights = [edit for edit in edits if edit.cause == "weights" and edit.stated]
        if weights and (folded := [edit.node for edit in edits if edit.theirs == "Identity"]):
            # The other side has folded these nodes into the weights, so the fault may have been in any of them.
            nodes = sorted({*folded, *(edit.node for edit in weights)})
            phrase = f"has these nodes folded into weights that differ from what {printable(weights[0].name)} gives"
            cause = findings.from_edit(replace(weights[0], phrase=phrase), self.evidence, proof)
            yield self._fault(sighting, span, nodes, [cause])
            edits = tuple(edit for edit in edits if edit not in weights and edit.node not in folded)
        for node in sorted({edit.node for edit in edits}):
            here = [caveats.as_proved(edit, found.edits, span, counterpart) for edit in edits if edit.node is node]
            constants = [self.trace.network.constant_nodes.get(edit.name) for edit in here if edit.cause == "weights"]
            also = tuple(filter(None, (*(edit.inner for edit in here), *constants)))
            nodes = sorted({*alike_nodes(span, node, here), *found.rivals.get(node, ())})
            here += [twin for edit in here for twin in variants.equivalents(span, edit)]
            causes = [findings.from_edit(edit, self.evidence, proof) for edit in here]
            yield replace(self._fault(sighting, span, nodes, causes), also=also, narrowed=len(nodes) == 1)

    def _unexplained(
        self, sighting: Sighting, span: Span, counterpart: Counterpart | None, gross: bool
    ) -> Iterator[Fault]:
        fruitless, op_type = self.explainer.fruitless, span.core[-1].op_type
        diagnose = self.trace.options.diagnose and fruitless[op_type] <= PATIENCE
        told = resizes.explain(span, self.evidence) if diagnose and (gross or span.before.l2 > span.noise().l2) else {}
        if told and all(any(finding.verified for finding in each) for each in told.values()):
            yield from (replace(self._fault(sighting, span, [node], told[node]), narrowed=True) for node in told)
            return
        if not gross:
            return
        causes = self._extra_nodes(span, counterpart) if counterpart else []
        causes = causes or (linear.other_weights(span, self.evidence) if diagnose else [])
        causes += [hint for hints in told.values() for hint in hints if len(span.core) == 1]
        fault = self._fault(sighting, span, suspect_nodes(span, self._cleared), causes)
        if diagnose and span.baseline is not None:
            result = self._diagnosed(self.trace.judge_replay(span.baseline, sighting), sighting)
            ranked = sorted((*causes, *result.findings), key=lambda finding: not finding.verified)
            fault = replace(fault, findings=tuple(ranked), replay=replace(result, reopen=fault.replay.reopen))
            fruitless[op_type] += fruitless[op_type] == PATIENCE  # that was its last diagnosis
        yield fault

    def _extra_nodes(self, span: Span, counterpart: Counterpart) -> list[Finding]:
        theirs = counterpart.extra_nodes(span)
        found = theirs and Search(theirs, False).stated(tuple(map(variants.skipped, counterpart.only_theirs)))
        if not theirs or not found:
            return []
        extra = [f"{printable(edit.node.op_type)} ({printable(edit.node.name)})" for edit in found.edits]
        kinds = [edit.node.op_type for edit in found.edits]
        edit = Edit(span.core[-1], "operator", kinds[0], None, kinds[0], f"also runs {listed(extra)}", stated=True)
        return [findings.from_edit(edit, self.evidence, findings.proof(theirs.before, found.after))]

    @cached_property
    def _cleared(self) -> set[Node]:
        return cleared_nodes(self.trace)

    def _fault(self, sighting: Sighting, span: Span, nodes: Sequence[Node], causes: Sequence[Finding]) -> Fault:
        assert span.baseline is not None and sighting.added is not None
        result = sighting.added
        if self.kept_bytes < KEPT_BYTES:
            self.kept_bytes += 2 * span.baseline.nbytes
            result = self.trace.judge_replay(span.baseline, sighting)
        return Fault(
            tuple(nodes), sighting.name, tuple(causes), replace(result, findings=tuple(causes)), trace=self.trace
        )

    def _diagnosed(self, result: TensorResult, sighting: Sighting) -> TensorResult:
        if result.ok or result.reopen is None or not self.trace.options.diagnose:
            return result
        from compare_tensors.causes.tensors import diagnose

        return diagnose(result.reopen(), result, self.trace.replay_options(sighting))
