"""Two aligned models on some sets of inputs: the error that each part of the candidate causes, and any mixture's."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.core.errors import UsageError
from compare_tensors.repairing import draft, mixture, units
from compare_tensors.repairing.alignment import Alignment
from compare_tensors.repairing.judging import Judge
from compare_tensors.repairing.search import Search
from compare_tensors.repairing.units import Unit
from compare_tensors.replay.downstream import KeptRun, effects
from compare_tensors.results.repair import Point

Kept = tuple[KeptRun, KeptRun]  # the reference's run and the candidate's, on one set of inputs

ROOM = 1 << 30  # bytes of each model's weights and tensors that stay in memory
EACH_ALONE = 256  # lossy nodes, up to which each is measured alone whatever that takes
MEASURING_WORK = 6e11  # multiplications spent on more than that; neighbours are then measured together
FEWEST_REPLAYS = 64
IMPROVING_WORK = 2e10  # multiplications spent on runs that try to cheapen a choice
IMPROVING_TRIES = (4, 100)  # the fewest and the most
CURVE = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75)  # shares of the cost of restoring everything


class Restorer:
    def __init__(self, first: Kept, ends: Mapping[str, str], judge: Judge, culprits: Collection[str] = ()) -> None:
        self.judge, self.alignment = judge, Alignment(*first, ends)
        self.units = units.lossy_units(first[0], self.alignment, culprits)
        self.costs = units.relative_costs(self.units)
        self.runs = [first]
        self._mixer = mixture.Mixer(first[0], first[1].network, self.alignment, ends)

    def choose_on(self, more: Iterable[Kept]) -> None:
        self.runs += more
        vars(self).pop("search", None)

    @cached_property
    def search(self) -> Search[Unit]:
        left: dict[Unit, float] = {}  # the squared error that is predicted with only that unit restored

        def power(spoilt: Sequence[Unit]) -> float:
            plan, powers = self._mixer.spoiling({name for unit in spoilt for name in unit.tensors}), []
            for kept in self.runs:
                right, got = outputs_of(kept[0]), _outputs(plan, kept)
                powers.append(math.inf if got is None else self.judge.excess(right, got) ** 2)
                if len(spoilt) == 1 and math.isfinite(powers[-1]) and got is not None:
                    rest = self.judge.excess(right, self.judge.less_error(outputs_of(kept[1]), right, got))
                    left[spoilt[0]] = left.get(spoilt[0], 0.0) + rest**2
            return sum(powers) / len(powers) if self.judge.options.has_budget else max(powers)

        replays = EACH_ALONE if len(self.units) <= EACH_ALONE else max(self._runs_in(MEASURING_WORK), FEWEST_REPLAYS)
        found = effects({unit: unit.error for unit in self.units}, power, replays)
        powers = {unit: effect.power for unit, effect in found.items()}
        return Search(powers, self.costs, self.excess, sorted(left, key=left.__getitem__))

    def cheapest(self, limit: float) -> frozenset[Unit]:
        if max(self._errors(self._plan(()), self.judge.excess)) <= limit:
            return frozenset()
        fewest, most = IMPROVING_TRIES
        return self.search.cheapest(limit, min(max(self._runs_in(IMPROVING_WORK), fewest), most))

    def excess(self, chosen: Iterable[Unit]) -> float:
        return max(self._errors(self._plan(chosen), self.judge.excess))

    def completed(self, chosen: Iterable[Unit]) -> frozenset[Unit]:
        return units.with_enclosed(chosen, self.units, self.runs[0][0].network.outputs)

    def draft(self, chosen: Iterable[Unit]) -> draft.Draft:
        reference, candidate = self._mixer.networks
        made = draft.of_plan(self._plan(chosen), (reference, candidate))
        draft.complete_ends(made.proto.graph, self.runs[0][1])
        return made

    def curve(self, chosen: frozenset[Unit]) -> tuple[Point, ...]:
        """From that choice on, restoring first what removes the most error for its cost."""
        order = [unit for unit in self.search.by_value if unit not in chosen and self.search.powers[unit]]
        spent, total = list(accumulate(self.costs[unit] for unit in order)), sum(self.costs.values())
        lengths = {0, *(sum(each <= share * total for each in spent) for share in CURVE)}
        choices = dict.fromkeys(self.completed([*chosen, *order[:length]]) for length in sorted(lengths))
        return tuple(
            Point(units.cost_of(each), max(self._errors(self._plan(each), self.judge.relative_l2))) for each in choices
        )

    def _runs_in(self, work: float) -> int:
        return int(work / sum(kept.work for kept, _ in self.runs))

    def _plan(self, chosen: Iterable[Unit]) -> mixture.Plan:
        return self._mixer.restoring({name for unit in self.completed(chosen) for name in unit.tensors})

    def _errors(self, plan: mixture.Plan, measure: Callable[[Values, Values], float]) -> list[float]:
        runs = [(outputs_of(kept[0]), _outputs(plan, kept)) for kept in self.runs]
        return [math.inf if got is None else measure(right, got) for right, got in runs]


def _outputs(plan: mixture.Plan, kept: Kept) -> Values | None:
    try:
        return mixture.run(plan, kept)
    except RunError:  # a wrong index or length
        return None


def kept_runs(backend: OnnxBackend, sets: Sequence[Values]) -> list[KeptRun]:
    try:
        first = KeptRun(backend, sets[0], ROOM)
        return [first, *(KeptRun(backend, inputs, ROOM // len(sets), first) for inputs in sets[1:])]
    except RunError as error:
        raise UsageError(
            f"{backend.label} does not run on these inputs ({error}); compare the two models first"
        ) from error


def outputs_of(kept: KeptRun) -> Values:
    return {name: kept.value(name) for name in kept.network.outputs}
