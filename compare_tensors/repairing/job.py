"""Repairing a candidate: correct its faults, choose what to restore, and prove the choice on the written file."""

import math
from collections.abc import Collection
from dataclasses import replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import listed, number, printable
from compare_tensors.locate.graph import jobs
from compare_tensors.match import second_model
from compare_tensors.options import Options
from compare_tensors.repairing import faults, forms, judging, preparing, recipes, trial, units
from compare_tensors.repairing.draft import Draft
from compare_tensors.repairing.restoring import Kept, Restorer, kept_runs, outputs_of
from compare_tensors.repairing.units import Unit
from compare_tensors.replay.downstream import shares
from compare_tensors.results.graph import Culprit
from compare_tensors.results.repair import Corrected, Repair, Restored

ROUNDS = 8  # of choosing again, where the written model does worse than its replay
GROSS = {"fp32": 1e-3, "fp16": 0.016, "bf16": 0.125, "int8": 0.25}  # relative L2 at the outputs, from one node alone


class Job:
    def __init__(
        self, reference: OnnxBackend, candidate: OnnxBackend, options: Options, staging: trial.Staging
    ) -> None:
        self.options, self.staging = options, staging
        self.ends, self.notes = second_model.paired_ends(reference.network, candidate.network, options, False)
        self.judge = judging.Judge(reference.network, self.ends, options)
        if lacking := [name for name in reference.network.outputs if name not in self.ends]:
            self.notes.append(f"The candidate has no output {listed(list(map(printable, lacking)))}, and gets none.")
        given = jobs.input_sets(reference, options)
        self.notes += dict.fromkeys(note for _, notes in given for note in notes)
        self.sets = [inputs for inputs, _ in given]
        self.their_sets = [second_model.their_inputs(candidate.network, self.ends, inputs) for inputs in self.sets]
        self.chosen_on = list(range(math.ceil(len(self.sets) / 2) if options.has_budget else 1))
        candidate, casts = preparing.with_declared_casts(candidate)
        if casts:
            self.notes.append(
                f"{listed(casts)}: the Cast now gives the type that the model declares, so that it loads."
            )
        self.reference, self.candidate = preparing.in_one_opset(reference, candidate)
        self.right = kept_runs(self.reference, self.sets)
        self.corrected: tuple[Corrected, ...] = ()
        self.before: list[judging.Results] = [{} for _ in self.sets]
        self.after: list[judging.Results] = []

    def run(self) -> tuple[Repair, Draft]:
        self._align()
        ok, chosen, remaining = self._attempt()
        if not ok and (hidden := self._hidden_culprits()):
            self._restore_into(self.candidate, hidden)
            ok, chosen, remaining = self._attempt()
        return self._outcome(ok, chosen, remaining), self.draft

    def _hidden_culprits(self) -> set[str]:
        """Nodes that are exact on the first set of inputs, as where it does not reach a wrong weight."""
        written = trial.opened(self.staging.path, self.candidate)
        found = faults.culprits(self.reference, written, self.sets, self.options, diagnose=False)
        known = {node.name for unit in self.restorer.units for node in unit.nodes}
        return {name for culprit in found for name in culprit.nodes} - known

    def _attempt(self) -> tuple[bool, frozenset[Unit], tuple[Culprit, ...]]:
        remaining: tuple[Culprit, ...] = ()
        if self.options.has_budget:
            chosen = self._within_budget()
            ok = all(result.ok for results in self.after for result in results.values())
        else:
            chosen, remaining = self._without_culprits()
            results = [result for each in self.after for result in each.values()]
            ok = not remaining and all(each.severity < math.inf if self.precision else each.ok for each in results)
        return ok, chosen, remaining

    def _align(self) -> None:
        """Faults are looked for only where they may be, since that takes longer than all the rest."""
        try:
            self._restore_into(self.candidate)
            self.before = [
                self.judge.results(outputs_of(ours), outputs_of(theirs), self.precision) for ours, theirs in self.kept
            ]
            is_met = self.options.has_budget and all(each.ok for results in self.before for each in results.values())
            if is_met or not any(faults.may_be_faulty(unit, self.restorer) for unit in self.restorer.units):
                return
        except UsageError as error:
            if not isinstance(error.__cause__, RunError):
                raise
        self.candidate, made = faults.corrected(self.reference, self.candidate, self.their_sets[:1], self.options)
        if made or not any(self.before):
            self._restore_into(self.candidate)
        self.corrected = tuple(replace(each, node=self._reference_name(name, each.node)) for name, each in made.items())

    def _reference_name(self, tensor: str, otherwise: str) -> str:
        """Of the node that stands for the maker of this tensor of the candidate."""
        form = self.restorer.alignment.forms.get(tensor)
        node = self.reference.network.producer.get(form.tensor) if form else None
        return node.name if node else otherwise

    def _restore_into(self, candidate: OnnxBackend, culprits: Collection[str] = ()) -> None:
        self.kept: list[Kept] = list(zip(self.right, kept_runs(candidate, self.their_sets), strict=True))
        self.restorer = Restorer(self.kept[0], self.ends, self.judge, culprits)
        self.restorer.choose_on(self.kept[at] for at in self.chosen_on[1:])
        coarsest = forms.coarsest("fp32", *(unit.precision for unit in self.restorer.units))
        self.precision = None if coarsest == "fp32" else coarsest

    def _within_budget(self) -> frozenset[Unit]:
        restorer, limit, rounds = self.restorer, 1.0, 0
        while True:
            chosen = restorer.cheapest(limit) if rounds < ROUNDS else frozenset(restorer.units)
            excesses = self._try(chosen)
            failing = [at for at, results in enumerate(self.after) if not all(each.ok for each in results.values())]
            if not failing or len(restorer.completed(chosen)) == len(restorer.units):
                return chosen
            worst = max(failing, key=lambda at: (at in self.chosen_on, excesses[at]))
            if worst in self.chosen_on:  # the runtime's fusions round otherwise
                limit, rounds = restorer.excess(chosen) / max(excesses[worst], 1.001), rounds + 1
                continue
            self.notes.append(
                f"A choice made without set {worst + 1} of the inputs came to {number(excesses[worst])} times the "
                "budget on it, so that set was chosen on too. New inputs may also miss the budget."
            )
            self.chosen_on.append(worst)
            restorer.choose_on([self.kept[worst]])

    def _without_culprits(self) -> tuple[frozenset[Unit], tuple[Culprit, ...]]:
        """Those that a comparison names, and those that alone spoil an output: the rest of a culprit's chain."""
        restorer, chosen = self.restorer, frozenset[Unit]()
        for _ in range(ROUNDS):
            powers = restorer.search.powers
            chosen |= {unit for unit in restorer.units if powers[unit] > GROSS[unit.precision] ** 2}
            errors = self._try(chosen)
            written = trial.opened(self.staging.path, self.candidate)
            remaining = faults.culprits(self.reference, written, self.sets, self.options, diagnose=False)
            named = {name for culprit in remaining for name in culprit.nodes}
            more = {unit for unit in restorer.units if any(node.name in named for node in unit.nodes)}
            spoilt = [at for at, error in enumerate(errors) if remaining or error > GROSS[self.precision or "fp32"]]
            if unseen := [at for at in spoilt if at not in self.chosen_on]:
                self.chosen_on += unseen
                restorer.choose_on(self.kept[at] for at in unseen)
            elif more <= chosen:
                break
            chosen |= more
        return chosen, remaining

    def _try(self, chosen: frozenset[Unit]) -> list[float]:
        """Writes that choice and runs it from its file. Gives the excess on each set of inputs."""
        self.draft = self.restorer.draft(chosen)
        written = trial.opened(self.staging.write(self.draft), self.candidate)
        try:
            runs = trial.outputs_from_file(written, self.their_sets, self.options.candidate_optimization)
        except RunError as error:
            raise UsageError(
                f"{self.candidate.label}: its repair does not run ({error}); check that the candidate does"
            ) from error
        pairs = [(outputs_of(kept), ways) for kept, ways in zip(self.right, runs, strict=True)]
        self.after = [
            judging.worst(self.judge.results(right, got, self.precision) for got in ways) for right, ways in pairs
        ]
        return [max(self.judge.excess(right, got) for got in ways) for right, ways in pairs]

    def _outcome(self, ok: bool, chosen: frozenset[Unit], remaining: tuple[Culprit, ...]) -> Repair:
        restorer, completed = self.restorer, self.restorer.completed(chosen)
        parts = shares(restorer.search.powers) if chosen else {}
        restored = [unit for unit in restorer.units if unit in completed]
        held_out = [at for at in range(len(self.sets)) if at not in self.chosen_on]
        outputs, others = (
            judging.before_and_after([self.before[at] for at in part], [self.after[at] for at in part])
            for part in (self.chosen_on, held_out)
        )
        lossy = [unit for unit in restorer.units if unit.precision != "fp32"]
        return Repair(
            ok=ok,
            reference=self.reference.label,
            candidate=self.candidate.label,
            outputs=outputs,
            held_out=others,
            sets=(len(self.chosen_on), len(held_out)),
            restored=tuple(_restored(unit, parts[unit]) for unit in sorted(restored, key=lambda unit: -parts[unit])),
            corrected=self.corrected,
            remaining=remaining,
            cost=units.cost_of(restored),
            lossy=units.cost_of({*lossy, *restored} if lossy else ()),
            curve=restorer.curve(chosen) if lossy and not self.options.has_budget else (),
            recipes=recipes.recipes(self.candidate.network, restored) if ok else (),
            notes=tuple(dict.fromkeys(self.notes)),
        )


def _restored(unit: Unit, share: float) -> Restored:
    names = dict.fromkeys(node.name for node in (unit.main, *unit.nodes))
    return Restored(tuple(names), unit.main.op_type, sum(unit.weights.values()), unit.multiplications, share)
