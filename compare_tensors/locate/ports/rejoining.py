"""After a fault no value pairs. This finds the other side's version of the first that went wrong.

A guess is right if the module, given that tensor in place of its own, goes on to compute another of the other side's.
"""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import torch

from compare_tensors.backends.pytorch.tape import Step
from compare_tensors.causes.verification import LEAST_GAIN
from compare_tensors.locate.ports.pairing import Pair, Pairing
from compare_tensors.match.ports.index import Entry, Partner, ranked
from compare_tensors.match.ports.layouts import fits, layouts
from compare_tensors.noise.ports import has_masks, row_miss
from compare_tensors.replay.tape import REFUSALS, Change, as_numbers

NEAR, FAR = 10, 200  # steps that a guess is followed for: to the next layer, and through a block or two
NEARBY = 32  # of the other side's tensors of one size, those that are considered
MOST_ALIKE = 2  # of those, how many are tried for their likeness
NEXT = 4  # and how many for coming next, since a gross fault leaves no likeness
MOST_VALUES = 160  # that are guessed at
SPARSE = 60  # values for each of the other side's tensors, from which the next of those is never near
ALIKE = 1.0  # relative L2; unrelated tensors are 1.4 apart
BEST_GUESSES = 6
HELPS = 0.9  # of the error is left, at most; of two like faults in a row, the second alone is about 0.7


class Rejoining:
    def __init__(self, pairing: Pairing, needed: Collection[int]) -> None:
        self.pairing, self.tape, self.replayer = pairing, pairing.tape, pairing.replayer
        self.needed, self.is_ordered = needed, pairing.other.is_ordered

    def confirmed(self, values: Sequence[int]) -> Pair | None:
        """The first of these values for which a guess holds."""
        is_sparse = len(self.needed) > SPARSE * len(self.pairing.index.entries)
        for value in () if is_sparse else values[:MOST_VALUES]:
            for guess in self._guesses(value):
                if self._leads_on(guess, NEAR):
                    return guess
        return next((guess for guess in self.likeliest(values) if self._leads_on(guess, FAR)), None)

    def likeliest(self, values: Sequence[int]) -> list[Pair]:
        """For the other side's next few tensors, the values that are most like them."""
        alike: dict[Entry, list[tuple[float, int, Partner]]] = {}
        for value in values:
            step, ours = self.tape[value].step, self.replayer.array(value)
            if (
                step
                and not has_masks(ours)
                and (not step.is_copy or ours.size != math.prod(self.tape[step.inputs[0]].shape))
            ):
                for partner in ranked(ours, self._nearby(ours.size)):
                    if partner.distance < ALIKE:
                        alike.setdefault(partner.entry, []).append((partner.distance, value, partner))
        best = [sorted(each, key=lambda found: found[:2])[:MOST_ALIKE] for each in alike.values()]
        best.sort(key=lambda each: each[0][2].entry.key if self.is_ordered else each[0][1])
        chosen = [found for each in best for found in each][:BEST_GUESSES]
        return [self.pairing.measured(value, self.replayer.array(value), partner) for _, value, partner in chosen]

    def helping(self, guesses: Sequence[Pair], following: Pair) -> Pair | None:
        """Where the next span has a fault too, only the right guess brings its end nearer."""
        span = self.replayer.span(following.value)

        def left(guess: Pair) -> float:
            changed = self.replayer.result(span, [Change(guess.value, (), guess.theirs.copy)])
            return row_miss(changed, following.theirs).l2

        earlier = (each for each in guesses if each.partner.entry is not following.partner.entry)
        best = min((each for each in earlier if each.value in span[:-1]), key=left, default=None)
        return best if best and left(best) < HELPS * following.miss.l2 and not self.pairing.is_noise(best) else None

    def _nearby(self, size: int) -> list[Entry]:
        entries = self.pairing.upcoming(self.pairing.index.of_size(size))
        if not self.is_ordered:
            return entries
        return heapq.nsmallest(NEARBY, entries, key=lambda entry: abs(entry.key - self.pairing.frontier - NEARBY))

    def _guesses(self, value: int) -> Iterator[Pair]:
        about, ours = self.tape[value], self.replayer.array(value)
        assert about.step is not None
        if has_masks(ours) or (about.step.is_copy and all(step.is_copy for step in about.readers)):
            return
        recent = [entry for entry in self._operands(value) if math.prod(entry.shape) == ours.size]
        nearby = self._nearby(ours.size)
        partners = [each for each in ranked(ours, nearby + recent)[:MOST_ALIKE] if each.distance < ALIKE]
        for entry in self.pairing.upcoming(nearby)[: NEXT if self.is_ordered else NEARBY] + recent:
            ways = (way for way in layouts(ours.shape, entry.shape)[0] if fits(way, ours.shape, entry.shape))
            partners += [Partner(entry, way) for way in ways]
        for partner in {(each.entry.key, each.layout[:2]): each for each in partners}.values():
            yield self.pairing.measured(value, ours, partner)

    def _operands(self, value: int) -> Iterator[Entry]:
        """Where the other side leaves a step out, its version of the result is the step's input."""
        step = self.tape[value].step
        for each in step.inputs if step else ():
            if partner := self.pairing.partners.get(each):
                yield partner.entry
            elif (earlier := self.tape[each].step) and self.tape[each].is_activation and earlier.is_copy:
                yield from self._operands(each)

    def _leads_on(self, guess: Pair, steps: int) -> bool:
        if not guess.miss.l2 or not math.isfinite(guess.partner.entry.norm):
            return False
        changes = [Change(guess.value, (), guess.theirs.copy)]
        following, telling = self._following(guess.value, steps)
        with suppress(*REFUSALS):
            for value, tensor in self.replayer.trial(following, changes) if telling else ():
                found = self.pairing.find(value, as_numbers(tensor), changes) if value in telling else None
                if found is None or found.partner.entry is guess.partner.entry:
                    continue
                if row_miss(self.replayer.array(value), found.theirs).l2 > LEAST_GAIN * found.miss.l2:
                    return True
        return False

    def _following(self, start: int, steps: int) -> tuple[list[int], set[int]]:
        """Also those that prove something. A square or a rotation would fit the tensor of any layer."""
        reached: dict[int, None] = {}
        telling: set[int] = set()
        pending = [start]
        while pending and steps:
            value = heapq.heappop(pending)
            if value in reached or value not in self.needed:
                continue
            reached[value] = None
            about = self.tape[value]
            if value != start and (step := about.step):
                steps -= not step.is_copy
                others = (each for each in step.inputs if each not in reached)
                if not telling.isdisjoint(step.inputs) or any(self._is_particular(each, step) for each in others):
                    telling.add(value)
            for reader in about.readers:
                for each in reader.outputs:
                    heapq.heappush(pending, each)
        return list(reached)[1:], {value for value in telling if self.tape[value].is_activation}

    def _is_particular(self, value: int, reader: Step) -> bool:
        if reader.is_product or self.tape[value].is_activation:
            return reader.name != "mul"  # a gate times its sigmoid is among the other side's tensors in any case
        weight = self.tape[self.tape.origin(value)]
        if weight.given is None or not weight.name or not weight.given.numel():
            return False
        first: torch.Tensor = weight.given.flatten()[:64]
        return bool((first != first[0]).any())
