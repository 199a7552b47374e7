"""From the tensors that differ in replay to the nodes at fault: excuse what is no fault, and explain the rest."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from compare_tensors import progress
from compare_tensors.graph.causes import caveats, findings, linear, overflows, resizes, variants
from compare_tensors.graph.causes.differences import Counterpart, dumped_weights
from compare_tensors.graph.causes.search import Explanation, Search
from compare_tensors.graph.replay.span import Edit, Hypothesis, Span
from compare_tensors.graph.replay.trace import Sighting, Trace
from compare_tensors.graph.running import operators
from compare_tensors.graph.running.network import Node
from compare_tensors.graph.running.noise import epsilon, quiet
from compare_tensors.graph.verdict import false_alarms
from compare_tensors.results import Finding, TensorResult
from compare_tensors.wording import listed, printable

SLIGHT = 1e-3  # relative L2; below it only causes that can be slight, such as an epsilon, are looked for
QUANTIZATION_NOISE = 0.02  # relative L2
QUANTIZATION_FAULT = 0.25  # relative L2; rounding to eight bits adds a tenth of it
PATIENCE = 12  # fruitless searches at one operator, after which its other nodes are only named
WITNESSES = 4  # other tensors on which an explanation is tried
KEPT_BYTES = 256 << 20  # of culprits' values, for pictures
PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "Conv", "Mul", "Div")
# A tensor that passes after one of these says little about the nodes before it.
SELECTIVE = ("Slice", "Split", "Gather", "Shape", "Size", "ReduceM", "TopK", "Arg", "Where", "Softmax", "Norm")


@dataclass(frozen=True)
class Fault:
    nodes: tuple[Node, ...]  # none for an input
    tensor: str  # where it was seen
    findings: tuple[Finding, ...]
    replay: TensorResult
    also: tuple[str, ...] = ()  # other names in the model for the same place
    narrowed: bool = False  # a verified cause singled it out
    trace: Trace | None = None  # in which it can be replayed


def find_faults(trace: Trace, only: Container[str] | None = None) -> list[Fault]:
    suspects = [each for each in trace.sightings.values() if each.added and (each.overflow or not each.added.identical)]
    suspects = [each for each in suspects if only is None or each.name in only]
    judge = _Judge(trace)
    faults: dict[str, list[Fault]] = {}
    with progress.track("Explaining", len(suspects)) as advance:
        for sighting in suspects:
            faults[sighting.name] = list(judge.faults_at(sighting))
            advance(1)
        for name in [name for name in faults if faults[name] and judge.has_learnt_about(name)]:
            faults[name] = list(judge.faults_at(trace.sightings[name]))
    return _merged([fault for found in faults.values() for fault in found])


def is_gross(sighting: Sighting) -> bool:
    """Whether the ordinary comparison condemns it. Under quantisation that takes more: no threshold is safe there."""
    added = sighting.added
    if added is None or added.ok:
        return False
    return sighting.precision != "int8" or added.tolerance.basis == "stated" or added.severity > QUANTIZATION_FAULT


class _Judge:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.evidence = trace, trace.evidence
        self.known: dict[Node, tuple[str, list[Edit]]] = {}  # the tensor at which edits were verified, and those
        self.unknown: dict[str, list[Node]] = {}  # a tensor -> the nodes of its span with no edit known at the time
        self.fruitless: Counter[str] = Counter()
        self.kept_bytes = 0

    def has_learnt_about(self, name: str) -> bool:
        """Whether another tensor has since shown a fault in this one's span, which may clear the view of a second."""
        return any(node in self.known and self.known[node][0] != name for node in self.unknown.get(name, ()))

    def faults_at(self, sighting: Sighting) -> Iterator[Fault]:
        trace, name, gross = self.trace, sighting.name, is_gross(sighting)
        assert sighting.added is not None
        if name not in trace.network.producer:
            if gross:
                result = self._diagnosed(
                    trace.judge(trace.given_by_user(name), sighting.tensor, name, "fp32"), sighting
                )
                yield Fault((), name, (findings.other_inputs(name), *result.findings), result)
            return
        if not (gross or sighting.overflow or self._may_be_subtle(sighting)):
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
        found = self._explanation(sighting, span, counterpart, gross) if trace.options.diagnose or not gross else None
        if found is not None and not (inherits_shape and any(edit.cause != "attribute" for edit in found.edits)):
            yield from self._explained(sighting, span, found, counterpart)
        elif not inherits_shape:
            yield from self._unexplained(sighting, span, counterpart, gross)

    def _may_be_subtle(self, sighting: Sighting) -> bool:
        if self.trace.options.tolerance_stated or sighting.added is None:
            return False
        if sighting.added.severity > quiet(sighting.precision) or self._is_odd_activation(sighting):
            return True
        if (other := self.evidence.executor) is None:
            return False
        counterpart = Counterpart(self.trace, other, sighting.name)
        may_be_epsilon = sighting.precision == "fp32" and [node.op_type for node in counterpart.ours] == ["Add"]
        return (
            may_be_epsilon
            or (counterpart.is_swap and sighting.precision != "fp32")
            or bool(counterpart.attribute_edits())
        )

    def _is_odd_activation(self, sighting: Sighting) -> bool:
        """A quantiser absorbs a Relu, and so hides that one stands where another activation should."""
        node = self.trace.network.producer[sighting.name]
        is_large = sighting.added is not None and sighting.added.severity > QUANTIZATION_NOISE
        return sighting.precision == "int8" and node.op_type in variants.FAMILIES[0] and is_large

    def _explanation(
        self, sighting: Sighting, span: Span, counterpart: Counterpart | None, gross: bool
    ) -> Explanation | None:
        is_open = is_gross(sighting) or self._is_odd_activation(sighting)
        is_slight = not is_open and span.before.l2 <= max(SLIGHT, 4 * epsilon(sighting.precision))
        search = Search(span, subtle=is_slight, excused=not gross, refutes=partial(_is_refuted, self.trace, span))
        for node in span.nodes:
            if node in self.known and self.known[node][0] == sighting.name:  # this is a second look
                del self.known[node]
        known = tuple(edit for node in span.nodes if node in self.known for edit in self.known[node][1])
        self.unknown[sighting.name] = [node for node in span.core if node not in self.known]
        hypotheses = counterpart.hypotheses(span) if counterpart else [dumped_weights(self.trace, span)]
        for hypothesis in (known, *hypotheses):
            if found := search.stated(hypothesis):
                return search.completed(found)
        op_type = span.core[-1].op_type
        is_quiet = span.before.l2 <= quiet(sighting.precision) or (len(span.core) > 1 and span.is_quiet)
        if (is_quiet and not is_open) or self.fruitless[op_type] >= PATIENCE:
            return None
        found = search.inferred(known)
        self.fruitless[op_type] += gross and found is None and op_type != "Resize"
        return found and search.completed(found)

    def _explained(
        self, sighting: Sighting, span: Span, found: Explanation, counterpart: Counterpart | None
    ) -> Iterator[Fault]:
        edits, proof = found.edits, findings.proof(span.before, found.after)
        weights = [edit for edit in edits if edit.cause == "weights" and edit.stated]
        if weights and (folded := [edit.node for edit in edits if edit.theirs == "Identity"]):
            # The other side has folded these nodes into the weights, so the fault may have been in any of them.
            nodes = sorted({*folded, *(edit.node for edit in weights)}, key=lambda node: node.index)
            phrase = f"has these nodes folded into weights that differ from what {printable(weights[0].name)} gives"
            cause = findings.from_edit(replace(weights[0], phrase=phrase), self.evidence, proof)
            yield self._fault(sighting, span, nodes, [cause])
            edits = tuple(edit for edit in edits if edit not in weights and edit.node not in folded)
        for node in sorted({edit.node for edit in edits}, key=lambda node: node.index):
            if not found.rivals.get(node):
                self.known.setdefault(node, (sighting.name, [edit for edit in found.edits if edit.node is node]))
            here = [caveats.as_proved(edit, found.edits, span, counterpart) for edit in edits if edit.node is node]
            here = [_as_attribute(edit, counterpart) for edit in here]
            constants = [self.trace.network.constant_nodes.get(edit.name) for edit in here if edit.cause == "weights"]
            also = tuple(filter(None, (*(edit.inner for edit in here), *constants)))

            nodes = _scaled_with(span, node) if any(map(_is_fitted_factor, here)) else [node]
            nodes = sorted({*nodes, *found.rivals.get(node, ())}, key=lambda node: node.index)
            here += [twin for edit in here for twin in variants.equivalents(span, edit)]
            causes = [findings.from_edit(edit, self.evidence, proof) for edit in here]
            yield replace(self._fault(sighting, span, nodes, causes), also=also, narrowed=len(nodes) == 1)

    def _unexplained(
        self, sighting: Sighting, span: Span, counterpart: Counterpart | None, gross: bool
    ) -> Iterator[Fault]:
        diagnose = self.trace.options.diagnose and self.fruitless[span.core[-1].op_type] <= PATIENCE
        told = resizes.explain(span, self.evidence) if diagnose and (gross or span.before.l2 > span.noise().l2) else {}
        if told and all(any(finding.verified for finding in each) for each in told.values()):
            yield from (replace(self._fault(sighting, span, [node], told[node]), narrowed=True) for node in told)
            return
        if not gross:
            return
        causes = self._extra_nodes(span, counterpart) if counterpart else []
        causes = causes or (linear.other_weights(span, self.evidence) if diagnose else [])
        causes += [hint for hints in told.values() for hint in hints if len(span.core) == 1]
        fault = self._fault(sighting, span, self._uncleared(span), causes)
        if diagnose and span.baseline is not None:
            result = self._diagnosed(self.trace.judge_replay(span.baseline, sighting), sighting)
            ranked = sorted((*causes, *result.findings), key=lambda finding: not finding.verified)
            fault = replace(fault, findings=tuple(ranked), replay=replace(result, reopen=fault.replay.reopen))
            self.fruitless[span.core[-1].op_type] += self.fruitless[span.core[-1].op_type] == PATIENCE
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
        from compare_tensors.diagnose import diagnose

        return diagnose(result.reopen(), result, self.trace.replay_options(sighting))

    def _uncleared(self, span: Span) -> list[Node]:
        nodes = [node for node in span.core if node.outputs[0] not in span.network.measures] or span.core
        nodes = span.core if span.baseline is None or span.baseline.shape != span.wanted.shape else nodes
        return nodes if len(nodes) == 1 else [node for node in nodes[:-1] if node not in self._cleared] + nodes[-1:]

    @cached_property
    def _cleared(self) -> set[Node]:
        """Nodes whose unseen output flows whole into a tensor that passes."""
        sightings, network = self.trace.sightings, self.trace.network
        cleared: set[Node] = set()
        passing = {
            name
            for name, each in sightings.items()
            if each.added
            and each.added.ok
            and each.added.severity <= 30 * epsilon("fp32")
            and each.tensor.dtype.kind == "f"
        }
        for node in reversed(network.nodes):
            if not passing.isdisjoint(node.outputs) and not any(word in node.op_type for word in SELECTIVE):
                cleared.add(node)
                passing.update(name for name in node.reads if name not in sightings)
        return cleared


def _is_refuted(trace: Trace, span: Span, edits: Hypothesis) -> bool:
    """Whether the edited nodes also feed a tensor that is right without the edits, and wrong with them."""
    witnesses: dict[str, None] = {}
    pending, visited = [edit.node for edit in edits], set()
    while pending and len(witnesses) < WITNESSES:
        for name in (name for name in pending.pop().outputs if name not in visited and name != span.target):
            visited.add(name)
            if (seen := trace.sightings.get(name)) is None:
                pending += trace.network.consumers[name]
            elif seen.added and seen.added.ok:
                witnesses[name] = None
    return any(
        other.before.l2 <= other.noise().l2 < other.miss(other.replay(edits)).l2 / 2
        for other in map(trace.replayable, witnesses)
    )


def _is_fitted_factor(edit: Edit) -> bool:
    is_factor = edit.cause == "weights" if edit.node.op_type in ("Mul", "Div") else edit.name == "alpha"
    return is_factor and edit.node.op_type in PRODUCTS and isinstance(edit.theirs, float) and not edit.stated


def _scaled_with(span: Span, node: Node) -> list[Node]:
    """A factor that fits this node could as well have come from the product before or after it."""
    network, inside, found = span.network, set(span.core), {node}
    before = [network.producer.get(name) for name in network.data(node)] if node.op_type in ("Mul", "Div") else []
    after = list(network.consumers[node.outputs[0]])
    while after:
        if (other := after.pop()).op_type in operators.MOVERS and other in inside:
            after += network.consumers[other.outputs[0]]
        else:
            before.append(other)
    found.update(other for other in before if other is not None and other in inside and other.op_type in PRODUCTS)
    return sorted(found, key=lambda node: node.index)


def _as_attribute(edit: Edit, counterpart: Counterpart | None) -> Edit:
    """A constant of ours may be an attribute of the other model's fused node."""
    is_fitted = edit.cause == "weights" and isinstance(edit.theirs, float) and not edit.stated
    if counterpart and is_fitted and (name := counterpart.attribute_called(edit.theirs)):
        return replace(edit, cause="attribute", name=name, stated=True)
    return edit


def _merged(faults: Sequence[Fault]) -> list[Fault]:
    """Faults that share a node are one: the data cannot tell one shared cause from two separate ones."""
    merged: list[Fault | None] = []
    holder: dict[tuple[Node, bool], int] = {}
    for fault in faults:
        earlier = sorted({holder[node, fault.narrowed] for node in fault.nodes if (node, fault.narrowed) in holder})
        for position in reversed(earlier):
            if (other := merged[position]) is not None:
                nodes = tuple(sorted({*other.nodes, *fault.nodes}, key=lambda node: node.index))
                fault = replace(other, nodes=nodes, findings=other.findings or fault.findings)
                merged[position] = None
        holder |= {(node, fault.narrowed): len(merged) for node in fault.nodes}
        merged.append(fault)
    return sorted(filter(None, merged), key=lambda fault: fault.nodes[0].index if fault.nodes else -1)
