"""The least to restore. Errors that are measured alone predict each choice, and a run of the choice confirms it."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Generic, TypeVar

Item = TypeVar("Item")

WORTH_MORE_NODES = 0.5  # a choice of more nodes must cost at most this share of the one with the fewest
GUESSES = 4  # at the length of a prefix, before it is bisected
NEAR_ENOUGH = 50  # a prefix is not shortened by less than one item in this many


class Search(Generic[Item]):
    """`powers` has each item's squared error alone, and `error` measures the model with some items restored.

    `by_gain` ranks items by what restoring each alone would gain, which differs where errors cancel or reinforce.
    """

    def __init__(
        self,
        powers: Mapping[Item, float],
        costs: Mapping[Item, float],
        error: Callable[[frozenset[Item]], float],
        by_gain: Sequence[Item] = (),
    ) -> None:
        self.powers, self.costs, self.error, self.by_gain = powers, costs, cache(error), by_gain
        self.by_error = sorted(powers, key=lambda item: (-powers[item], costs[item]))
        self.by_value = sorted(powers, key=lambda item: -powers[item] / costs[item])

    def cheapest(self, limit: float, tries: int) -> frozenset[Item]:
        """What to restore for an error within `limit`; everything, if nothing less will do."""
        if self.error(frozenset()) <= limit:
            return frozenset()
        best = self._shortest_prefix(self.by_error, limit)
        if self.error(best) > limit:
            return best
        while self.error(fewer := frozenset(self.by_gain[: len(best) - 1])) <= limit:
            if self._is_better(best, fewer):
                break
            best = fewer
        scale = self._scale(best)
        thrifty = sorted(self.by_value, key=lambda item: self.powers[item] * scale <= limit**2)  # what must go, first
        if self._is_better(frozenset(thrifty[: self._guess(thrifty, scale, limit)]), best):
            rival = self._shortest_prefix(thrifty, limit)
            best = rival if self._is_better(rival, best) else best
        return self._improved(best, limit, tries)

    def _is_better(self, chosen: frozenset[Item], best: frozenset[Item]) -> bool:
        allowed = 1 if len(chosen) <= len(best) else WORTH_MORE_NODES
        return self._cost(chosen) < allowed * self._cost(best)

    def _cost(self, chosen: frozenset[Item]) -> float:
        return math.fsum(self.costs[item] for item in chosen)

    def _scale(self, chosen: frozenset[Item]) -> float:
        """The measured square of the error over the predicted one."""
        measured = self.error(chosen) ** 2
        predicted = sum(power for item, power in self.powers.items() if item not in chosen)
        return measured / predicted if 0 < measured < math.inf and 0 < predicted < math.inf else 1.0

    def _guess(self, order: Sequence[Item], scale: float, limit: float) -> int:
        left = accumulate(self.powers[item] for item in reversed(order))
        return sum(scale * power > limit**2 for power in left)

    def _shortest_prefix(self, order: Sequence[Item], limit: float) -> frozenset[Item]:
        too_few, enough, length, tried = 0, len(order), 0, 0
        while enough - too_few > max(1, enough // NEAR_ENOUGH):
            guess = self._guess(order, self._scale(frozenset(order[:length])), limit)
            is_guessed = tried < GUESSES or tried % 2
            length = min(max(guess, too_few + 1), enough - 1) if is_guessed else (too_few + enough) // 2
            too_few, enough = (too_few, length) if self.error(frozenset(order[:length])) <= limit else (length, enough)
            tried += 1
        return frozenset(order[:enough])

    def _improved(self, best: frozenset[Item], limit: float, tries: int) -> frozenset[Item]:
        """Each item, the dearest first, is dropped or exchanged for a cheaper one, where that is predicted to do.

        The tries that are left then drop items against the prediction, which misses errors that cancel or are shared.
        """
        dearest_first = sorted(
            (item for item in self.by_error[::-1] if item in best), key=lambda item: -self.costs[item]
        )
        cheapest_first = sorted(self.by_error, key=self.costs.__getitem__)
        for is_predicted, item in ((is_predicted, item) for is_predicted in (True, False) for item in dearest_first):
            if tries <= 0 or item not in best or (not is_predicted and tries < len(best)):
                continue
            lacking = self.powers[item] - (limit**2 - self.error(best) ** 2) / self._scale(best)
            trial = best - {item}
            if is_predicted and lacking > 0:
                cheaper = (each for each in cheapest_first if self.costs[each] < self.costs[item] and each not in best)
                other = next((each for each in cheaper if self.powers[each] >= lacking), None)
                if other is None:
                    continue
                trial |= {other}
            tries -= 1
            best = trial if self.error(trial) <= limit else best
        return best
