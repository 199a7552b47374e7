"""Whether a value of the replayed module is one of the other side's tensors, to within the rounding of its span."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from compare_tensors.causes.proof import LEAST_BITS
from compare_tensors.locate.ports.other import Other
from compare_tensors.match.ports import layouts
from compare_tensors.match.ports.index import Entry, Partner, ranked
from compare_tensors.noise.distance import Miss
from compare_tensors.noise.ports import Rounding, has_masks, is_within, row_miss
from compare_tensors.replay.tape import Change, Replayer, as_numbers, conformed

FULL_CHECKS = 4  # of the tensors whose samples fit, how many are compared value by value
FUSED_TRIED = 4  # of the tensors that come next, how many may hold a projection among their columns
UNORDERED_TRIED = 16  # and of the wider ones, where it is not known which come next
_SUMS = ("mean", "sum", "var", "var_mean", "cumsum", "linalg_vector_norm")


class Pair(NamedTuple):
    value: int
    partner: Partner
    theirs: np.ndarray  # in our layout
    miss: Miss
    is_gain: bool


class Pairing:
    def __init__(self, replayer: Replayer, other: Other, rounding: Rounding) -> None:
        self.replayer, self.other, self.rounding = replayer, other, rounding
        self.tape, self.index = replayer.tape, other.index
        self.partners: dict[int, Partner] = {}
        self.used: set[int] = set()  # keys of the other side's
        self.frontier = -1  # the latest of those
        self.reach = rounding.reach(float(np.median([entry.grain for entry in self.index.entries] or [0])))

    def take(self, pair: Pair) -> None:
        self.partners[pair.value] = pair.partner
        self.used.add(pair.partner.entry.key)
        self.frontier = pair.partner.entry.key
        self.replayer.take(pair.value, partial(pair.partner.read, pair.theirs.shape), pair.theirs)

    def measured(self, value: int, ours: np.ndarray, partner: Partner) -> Pair:
        theirs = partner.read(ours.shape)
        return Pair(value, partner, theirs, row_miss(ours, theirs), self.rounding.is_gain(ours, theirs))

    def find(self, value: int, ours: np.ndarray, changes: Sequence[Change] = ()) -> Pair | None:
        is_statistic = ours.shape[-1:] == (1,)  # in half precision, a row's variance hardly shows a fault in it
        if has_masks(ours) or (is_statistic and self.rounding.is_coarse):
            return None
        free = [each for each in self.index.near(ours, self.reach) if each.entry.key not in self.used]
        for partners in (free[:FULL_CHECKS], self._fused(value, ours)):
            pairs = []
            for partner in partners:
                pairs.append(self.measured(value, ours, partner))
                if not pairs[-1].miss.l2:
                    break
            best = min(pairs, key=lambda pair: pair.miss.l2, default=None)
            if best and is_statistic and best.miss.l2 and self._has_product(value):  # nor can it vouch for a layer
                continue
            if best and best.miss.l2 <= self.reach and self._is_telling(best) and self.is_noise(best, changes):
                return best
        return None

    def _has_product(self, value: int) -> bool:
        steps = (self.tape[each].step for each in self.replayer.span(value) if self.tape[each].is_activation)
        return any(step is not None and step.is_product for step in steps)

    def is_noise(self, pair: Pair, changes: Sequence[Change] = ()) -> bool:
        if is_within(pair.miss, self.rounding.floor(pair.partner.entry.grain)):
            return True
        if pair.is_gain or not math.isfinite(pair.miss.l2):
            return False
        return any(is_within(pair.miss, bound) for bound in self.bounds(pair, changes))

    def bounds(self, pair: Pair, changes: Sequence[Change]) -> Iterator[Miss]:
        """A change may skip steps, such as working out angles, whose rounding the other side still has."""
        yield self._bound(pair, changes)
        if changes:
            yield self._bound(pair, ())

    def _bound(self, pair: Pair, changes: Sequence[Change]) -> Miss:
        span, grain = self.replayer.span(pair.value), pair.partner.entry.grain
        if pair.theirs.dtype.kind not in "fc":
            return Miss(0.0, 0.0)

        changed = {change.target for change in changes}

        def shake(value: int, tensor: torch.Tensor) -> torch.Tensor:
            about, partner = self.tape[value], self.partners.get(value)
            is_copy = about.step is not None and about.step.is_copy and partner is None and value not in changed
            is_matrix = not about.varies and about.step is None and tensor.ndim > 1  # its input's shaking serves
            if is_copy or is_matrix or not tensor.is_floating_point():
                return tensor
            if not about.varies and self._is_wide_table(value):
                return conformed(Rounding("fp32").shaken(as_numbers(tensor), value), about)
            text = partner.entry.grain if partner else grain if value in changed else 0.0
            return conformed(self.rounding.shaken(as_numbers(tensor), value, text), about)

        calm = self.replayer.result(span, changes)
        if calm is None:
            return self.rounding.floor(grain)
        return self.rounding.bound(calm, self.replayer.result(span, changes, shake), self._longest_sum(span), grain)

    def upcoming(self, entries: Sequence[Entry]) -> list[Entry]:
        """The free ones, from where the other side has got to."""
        free = [entry for entry in entries if entry.key not in self.used]
        return sorted(free, key=lambda entry: (entry.key < self.frontier, abs(entry.key - self.frontier)))

    def fits_better(self, pair: Pair, later: Sequence[int]) -> bool:
        """In half precision, a residual stream is within rounding of itself after a small update."""
        if not pair.miss.l2 or not self.rounding.is_coarse:
            return False
        arrays = (self.replayer.array(value) for value in later)
        partners = ((values, ranked(values, [pair.partner.entry])[0]) for values in arrays)
        return any(row_miss(values, partner.read(values.shape)).l2 < pair.miss.l2 for values, partner in partners)

    def _is_wide_table(self, value: int) -> bool:
        """Even a port in half precision works out its rotary angles in float32, and rounds only the result."""
        about = self.tape[value]
        is_result = any(self.tape[each].varies for step in about.readers for each in step.outputs)
        return about.step is not None and about.dtype.itemsize >= 4 and not is_result

    def _fused(self, value: int, ours: np.ndarray) -> Iterator[Partner]:
        """A tape has the parts of a fused projection among its tensors already."""
        step = self.tape[value].step
        if self.other.tape is not None or step is None or step.name not in ("mm", "addmm"):
            return
        holding = [entry for entry in self.index.entries if layouts.holds_columns(ours.shape, entry.shape)]
        wider = [entry for entry in holding if entry.shape[-1] > ours.shape[-1]]
        latest = [entry for entry in wider if entry.key == self.frontier]
        free = (
            self.upcoming(holding)[:FUSED_TRIED]
            + self.upcoming(wider)[: 1 if self.other.is_ordered else UNORDERED_TRIED]
        )
        for entry in dict.fromkeys(latest + free):
            if layout := layouts.columns(ours, entry.read()):
                yield Partner(entry, layout)

    def _is_telling(self, pair: Pair) -> bool:
        """A few values, or values that are all much the same, agree by chance."""
        some = pair.theirs.flat[layouts.sampled(pair.theirs.size)].astype(float)
        error = max(pair.miss.l2, self.rounding.step()) * math.sqrt(np.square(some).mean())
        spread = some.std()
        return bool(spread > 2 * error and len(np.unique(some)) * math.log2(spread / error) >= 2 * LEAST_BITS)

    def _longest_sum(self, span: Sequence[int]) -> int:
        longest = 1
        for about in (self.tape[value] for value in span):
            if (step := about.step) is None or not step.inputs:
                continue
            if step.name == "convolution":
                longest = max(longest, math.prod(self.tape[step.inputs[1]].shape[1:]))
            elif step.is_product:
                longest = max(longest, *self.tape[step.inputs[-1]].shape[-2:-1])
            elif step.name in _SUMS or step.name.endswith("backward"):
                longest = max(longest, math.prod(self.tape[step.inputs[0]].shape) // max(math.prod(about.shape), 1))
        return longest
