"""Rewriting the nodes that a runtime gets wrong. Each form is tried on it alone, and then in the written model."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.backends.runtimes import open_runner
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.backends.runtimes.runner import Runner
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph import jobs
from compare_tensors.locate.runtimes.jobs import on_runner
from compare_tensors.locate.runtimes.pieces import Cutter, Piece
from compare_tensors.model.network import Node
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.repairing import judging, trial
from compare_tensors.repairing.draft import Draft, complete_ends
from compare_tensors.repairing.restoring import kept_runs, outputs_of
from compare_tensors.repairing.rewrites import forms_of
from compare_tensors.repairing.rewrites.builder import Builder
from compare_tensors.replay.downstream import relative_error
from compare_tensors.results import Comparison
from compare_tensors.results.graph import Culprit, WrongSide
from compare_tensors.results.repair import Repair, Rewrite, Rewritten
from compare_tensors.results.runtimes import DoesNotRun

Form = tuple[Rewrite, Builder]

ROUNDS = 6  # a runtime may fuse a form back into the operator, and one that stops hides the faults after it


def repair_around(backend: OnnxBackend, options: Options, staging: trial.Staging) -> tuple[Repair, Draft]:
    with open_runner(options) as runner:
        return _Job(backend, runner, options, staging).run()


class _Job:
    def __init__(self, backend: OnnxBackend, runner: Runner, options: Options, staging: trial.Staging) -> None:
        self.backend, self.network, self.runner, self.staging = backend, backend.network, runner, staging
        self.judge = judging.Judge(self.network, {name: name for name in self.network.outputs}, options)
        self.options = replace(
            options, drift=True, min_cosine=None, max_relative_l2=None, max_kl=None, only=(), exclude=()
        )
        self.sets = jobs.input_sets(backend, options)
        self.kept = kept_runs(backend, [inputs for inputs, _ in self.sets])
        self.cutters = [Cutter(backend, runner, inputs) for inputs, _ in self.sets]
        self.chosen: dict[Node, Form] = {}
        self.untried: dict[Node, Iterator[Form]] = {}

    def run(self) -> tuple[Repair, Draft]:
        before: list[judging.Results] = []
        remaining: list[Culprit] = []
        notes: list[str] = []
        for is_last in [False] * ROUNDS + [True]:
            draft = self._draft()
            written = trial.opened(self.staging.write(draft), self.backend)
            after = [
                self._results(inputs, outputs_of(kept)) for (inputs, _), kept in zip(self.sets, self.kept, strict=True)
            ]
            before = before or after
            passes = all(results and all(each.ok for each in results.values()) for results in after)
            if passes and self.judge.options.has_budget:
                remaining, notes = [], []
                break
            remaining, notes = _faults(on_runner(written, self.runner, self.sets, self.options))
            if is_last or not sum(map(self._rewrite, remaining)):
                break
        notes += dict.fromkeys(note for _, said in self.sets for note in said)
        outcome = Repair(
            ok=passes and not remaining,
            reference=self.backend.label,
            candidate=f"{self.backend.label} on {self.runner.label}",
            outputs=judging.before_and_after(before, after),
            sets=(len(self.sets), 0),
            rewritten=tuple(_rewritten(node, *form) for node, form in sorted(self.chosen.items())),
            remaining=tuple(remaining),
            notes=tuple(notes),
        )
        return outcome, draft

    def _draft(self) -> Draft:
        model = copy.deepcopy(self.network.model.proto)
        place = {node.outputs[0]: node.index for node in self.network.nodes}
        model.graph.node.sort(key=lambda node: place.get(next(filter(None, node.output), ""), -1))
        complete_ends(model.graph, self.kept[0])
        for _, builder in self.chosen.values():
            builder.write_into(model)
        return Draft(model, self.network.model, {})

    def _results(self, inputs: Values, right: Values) -> judging.Results:
        """Of the written model on the runtime; none if it does not give every output."""
        try:
            got = self.runner.run(self.staging.path, inputs, right)
        except RunFailure:
            return {}
        return self.judge.results(right, got, self._precision()) if got.keys() >= self.judge.ends.keys() else {}

    def _precision(self) -> str | None:
        return self.options.precision or self.runner.remarks.get("precision") or self.runner.remarks.get("weights")

    def _rewrite(self, culprit: Culprit) -> bool:
        """Takes the next form that works, of the last of its nodes that has one."""
        nodes = {node.name: node for node in self.network.nodes}
        nodes |= {part.name: node for node, (_, builder) in self.chosen.items() for part in builder.nodes}
        for node in sorted({nodes[name] for name in culprit.nodes if name in nodes}, reverse=True):
            if form := next(self.untried.setdefault(node, self._working_forms(node)), None):
                self.chosen[node] = form
                return True
        return False

    def _working_forms(self, node: Node) -> Iterator[Form]:
        pieces = [cutter.cut([node], node.outputs) for cutter in self.cutters]
        right = [{name: kept.value(name) for name in piece.like} for kept, piece in zip(self.kept, pieces, strict=True)]
        wrong, passes = self._on_runtime(pieces, right)
        for form, builder in forms_of(self.kept[0], node):
            changed = [replace(piece, model=copy.deepcopy(piece.model)) for piece in pieces]
            for piece in changed:
                builder.write_into(piece.model)
            if all(self._is_equivalent(*pair) for pair in zip(changed, right, strict=True)):
                error, is_right = self._on_runtime(changed, right)
                if is_right and (error < wrong / 2 or (passes and form is not Rewrite.STATED_DEFAULTS)):
                    yield form, builder

    def _is_equivalent(self, piece: Piece, right: Values) -> bool:
        try:
            return _matches(right, self.cutters[0].expected(piece), None)
        except RunError:
            return False

    def _on_runtime(self, pieces: Sequence[Piece], right: Sequence[Values]) -> tuple[float, bool]:
        """The worst relative L2 error, and whether all is within rounding."""
        try:
            pairs = list(zip(right, map(self.cutters[0].run, pieces), strict=True))
        except RunFailure:
            return math.inf, False
        error = max((relative_error(ours[name], got.get(name)) for ours, got in pairs for name in ours), default=0.0)
        return error, error < math.inf and all(_matches(*pair, self._precision()) for pair in pairs)


def _matches(right: Values, got: Values, precision: str | None) -> bool:
    options = Options(precision=precision, drift=True)
    return all(judge(Pair(ArrayTensor(right[name]), ArrayTensor(got[name])), options, name).ok for name in right)


def _faults(comparison: Comparison) -> tuple[list[Culprit], list[str]]:
    """The nodes that the runtime gets wrong or does not run; with a note on those that onnxruntime gets wrong."""
    culprits = comparison.graph.culprits if comparison.graph else ()
    faults = [each for each in culprits if each.wrong_side is not WrongSide.REFERENCE]
    named = {name for each in faults for name in each.nodes}
    for finding in (*comparison.findings, *(finding for each in culprits for finding in each.findings)):
        if isinstance(finding, DoesNotRun) and finding.nodes:
            groups = [tuple(name for name, _ in finding.nodes), *((name,) for name in finding.alike)]
            faults += [Culprit(each, finding.nodes[-1][1], (finding,)) for each in groups if named.isdisjoint(each)]
    right = [each.nodes[0] for each in culprits if each.wrong_side is WrongSide.REFERENCE]
    return faults, [f"At {listed(right)} it is onnxruntime that is wrong, so nothing was changed there."] * bool(right)


def _rewritten(node: Node, form: Rewrite, builder: Builder) -> Rewritten:
    op_types = tuple(dict.fromkeys(part.op_type for part in builder.nodes))
    return Rewritten(node.name, node.op_type, form, op_types, builder.fixed_shape)
