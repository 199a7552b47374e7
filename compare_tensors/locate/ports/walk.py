"""Running a module step by step, and taking over each tensor that the other side has too.

So every span between shared tensors runs on the other side's own inputs, and a fault shows only where it is made.
"""

import bisect
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from compare_tensors.backends.pytorch.tape import Slot
from compare_tensors.causes.ports.search import Explanation, Search, changes_of, repeated
from compare_tensors.causes.ports.span import Span
from compare_tensors.locate.ports.other import Other
from compare_tensors.locate.ports.pairing import Pair, Pairing
from compare_tensors.locate.ports.rejoining import ALIKE, Rejoining
from compare_tensors.match.ports.index import Entry, Partner, ranked
from compare_tensors.noise.ports import Rounding
from compare_tensors.replay.tape import REFUSALS, Replayer, as_numbers

PATIENCE = 100  # values without a pair, about a transformer's layer, after which a fault is looked for
ONE_PART = 3  # matrix products, as in attention; a span with more may well hold several faults
SEARCHES = 3  # faults after which one that had no cause in an earlier layer is not searched again


@dataclass(frozen=True)
class Fault:
    pair: Pair
    ours: np.ndarray
    span: Sequence[int]  # the values that no pair has vouched for
    their_span: Sequence[int]
    explanation: Explanation | None


@dataclass
class Walk:
    replayer: Replayer
    other: Other
    rounding: Rounding
    outputs: Mapping[int, Partner | None]  # with the other side's, where that is known
    diagnose: bool = True
    most_faults: float = math.inf
    most_unexplained: float = math.inf
    faults: list[Fault] = field(default_factory=list)
    errors: dict[int, float] = field(default_factory=dict)  # that each paired value's span adds
    checked: set[int] = field(default_factory=set)
    stopped: str = ""  # why it could not go on

    def __post_init__(self) -> None:
        self.tape = self.replayer.tape
        self.pairing = Pairing(self.replayer, self.other, self.rounding)
        needed = self.tape.ancestry(list(self.outputs))
        self.order = [
            value
            for value in needed
            if self.tape[value].step
            and (self.tape[value].is_activation or (value in self.outputs and self.tape[value].varies))
        ]
        self._needed = set(needed)
        self._rejoining = Rejoining(self.pairing, self._needed)
        self._open: dict[int, None] = {}
        self._refuted: set[tuple[int, int]] = set()  # guesses that no cause bore out
        self._doubtful: set[int] = set()  # values that an unexplained fault may have spoilt
        self._known: dict[object, Fault] = {}  # by their sites
        self._unshared: set[object] = set()  # sites within the span of a fault, which the other side did not have

    def run(self) -> None:
        at, quiet, patience = 0, 0, PATIENCE
        while at < len(self.order) and len(self.faults) < self.most_faults and self.most_unexplained > 0:
            value, at = self.order[at], at + 1
            try:
                quiet = 0 if value in self.checked or self._visit(value) else quiet + 1
                is_last = at == len(self.order)
                is_due = quiet >= patience or is_last or self.outputs.get(value) is not None
                fault = self._fault(value, is_last) if is_due and quiet and self.leftovers(value) else None
            except REFUSALS as error:
                self.stopped = str(error).partition("\n")[0]
                return
            if fault is not None:
                self._accept(fault)
                at, quiet = bisect.bisect(self.order, fault.pair.value), 0
                self._open = {each: None for each in self._open if each < fault.pair.value}
            elif quiet >= patience:
                patience *= 2

    def leftovers(self, value: int | None = None) -> list[Entry]:
        """The other side's tensors that the walk has yet to come to."""
        if value is not None and (partner := self.outputs.get(value)):
            return [partner.entry]
        free = self.pairing.upcoming(self.other.index.entries)
        return [entry for entry in free if entry.key > self.pairing.frontier or not self.other.is_ordered]

    def unvouched(self) -> list[int]:
        return [value for value in self._open if not self._is_echo(value)]

    def _visit(self, value: int) -> bool:
        """Whether it pairs."""
        self._open[value] = None
        partner = self.outputs.get(value)
        if partner is None and self._is_echo(value):
            return False
        ours = self.replayer.array(value)
        if partner is not None:
            pair = self.pairing.measured(value, ours, partner)
            found = pair if self.pairing.is_noise(pair) else None
        else:
            found = self.pairing.find(value, ours) or self._unchanged_output(value, ours)
            if found and self.pairing.fits_better(found, self._updates(value)):
                return False
        if found is not None and (fault := self._passed_over(found)):
            self._accept(fault)
            return self._visit(value)
        if found is not None:
            self._take(found)
        elif self._known and (fault := self._repeat(value, ours)):
            self._accept(fault)
        return value in self.checked

    def _unchanged_output(self, value: int, ours: np.ndarray) -> Pair | None:
        """A gain of all ones changes nothing, so the dump's output has paired a step early."""
        output = self.other.output
        if value not in self.outputs or output is None or output.key not in self.pairing.used:
            return None
        if math.prod(output.shape) != ours.size:
            return None
        pair = self.pairing.measured(value, ours, ranked(ours, [output])[0])
        return None if pair.miss.l2 else pair

    def _passed_over(self, pair: Pair) -> Fault | None:
        """In half precision, a residual stream may pair although the dump's tensor that was added to it is far off."""
        if self.other.tape is not None or not self.rounding.is_coarse or not self.diagnose:
            return None
        passed = [each for each in self.leftovers() if each.key < pair.partner.entry.key or not self.other.is_ordered]
        if not passed or pair.miss.l2 < self.rounding.floor().l2:
            return None
        values = [each for each in self.replayer.span(pair.value)[:-1] if each in self._open]
        guesses = [each for each in self._rejoining.likeliest(values) if each.partner.entry in passed]
        return self._with_cause([each for each in guesses if self._rejoining.helping([each], pair)])

    def _take(self, pair: Pair) -> None:
        vouched = self.tape.ancestry([pair.value], self.checked.__contains__)
        self.checked.update(vouched)
        for value in vouched:
            self._open.pop(value, None)
        self.errors[pair.value] = pair.miss.l2
        self.pairing.take(pair)

    def _accept(self, fault: Fault) -> None:
        """A value within the span may be read after it too, as a residual is, and must not be blamed again."""
        span = self.replayer.span(fault.pair.value)
        inner = set(span)
        escaping = {
            value
            for value in fault.span[:-1]
            if self.tape[value].is_activation
            and any(
                each in self._needed and each not in inner for step in self.tape[value].readers for each in step.outputs
            )
        }
        if fault.explanation:
            trial = self.replayer.trial(span, fault.explanation.changes) if escaping else ()
            for value, values in [(value, as_numbers(tensor)) for value, tensor in trial if value in escaping]:
                self.replayer.take(value, values.copy, values)
        if fault.explanation or self._doubtful.isdisjoint(span):
            self.faults.append(fault)
        if not fault.explanation:
            self._doubtful |= escaping
            self.most_unexplained -= 1
        site = self._site(fault.pair.value)
        if fault.explanation or site not in self._known:
            self._known[site] = fault
        self._refuted.clear()
        self._unshared |= set(map(self._site, fault.span[:-1]))
        self._take(fault.pair)

    def _repeat(self, value: int, ours: np.ndarray) -> Fault | None:
        """The slip of an earlier layer is tried as soon as its line comes round again."""
        earlier = self._known.get(self._site(value))
        if earlier is None or earlier.explanation is None:
            return None
        known, span = earlier.explanation.findings, Span(self.replayer, self.replayer.span(value))
        if self._products([each for each in span.values if each not in self.checked]) > self._products(
            earlier.span
        ):  # an earlier fault lies in it too
            return None
        for trials in repeated(span, known):
            changes = changes_of(trials)
            changed = self.replayer.result(span.values, changes)
            if changed is not None and (found := self.pairing.find(value, changed, changes)):
                pair = self.pairing.measured(value, ours, found.partner)
                explanation = Search(span, pair.theirs, partial(self.pairing.bounds, pair)).again(known)
                return self._described(pair, explanation) if explanation else None
        return None

    def _fault(self, latest: int, is_last: bool) -> Fault | None:
        values = [value for value in self._open if self.tape[value].is_activation and not self._is_same(value)]
        values = [value for value in values if not self._is_scaled_operand(value)]
        values.sort(key=lambda value: self._site(value) in self._unshared and self._site(value) not in self._known)
        output = self._output(latest, is_last)
        confirmed = self._rejoining.confirmed(values)
        fault = None
        if confirmed and self._products(self.replayer.span(confirmed.value)) <= ONE_PART:
            fault = self._explained(confirmed)
            if self._site(confirmed.value) in self._known or (fault.explanation and fault.explanation.is_single):
                return fault
        # Where the next span has a fault too, only a cause can show that a guess is right.
        end = confirmed or output
        earlier = sorted(set(values) & set(self.replayer.span(end.value)[:-1])) if end else sorted(values)
        guesses = self._rejoining.likeliest(earlier)
        guesses = [each for each in guesses if not confirmed or each.partner.entry is not confirmed.partner.entry]
        first = [each for each in guesses if each.partner.entry is guesses[0].partner.entry]
        if guessed := self._with_cause(first):
            return guessed
        for following in filter(None, [*guesses[len(first) :][:1], end]) if self.other.tape is None else ():
            if helping := self._rejoining.helping(first, following):
                return self._described(helping, None)
        if guessed := self._with_cause(guesses[len(first) :]):
            return guessed
        if confirmed or output is None:
            return fault or (self._explained(confirmed) if confirmed else None)
        fault = self._explained(output)
        is_output = self.outputs[output.value] is not None or output.partner.distance < ALIKE
        return fault if fault.explanation or is_output else None

    def _with_cause(self, guesses: Sequence[Pair]) -> Fault | None:
        for guess in guesses if self.diagnose else ():
            if (key := (guess.value, guess.partner.entry.key)) not in self._refuted:
                self._refuted.add(key)
                if not self.pairing.is_noise(guess) and (guessed := self._explained(guess)).explanation:
                    return guessed
        return None

    def _output(self, latest: int, is_last: bool) -> Pair | None:
        """An output that does not pair. A dump does not say which tensors are outputs, so it is the likest."""
        if partner := self.outputs.get(latest):
            return self.pairing.measured(latest, self.replayer.array(latest), partner)
        for value in (each for each in self.unvouched() if is_last and each in self.outputs):
            ours = self.replayer.array(value)
            entries = [entry for entry in self.leftovers() if math.prod(entry.shape) == ours.size]
            for partner in ranked(ours, entries[-1:] if self.other.is_ordered else entries)[:1]:
                is_broken = not math.isfinite(partner.entry.norm) or partner.entry is self.other.output
                pair = self.pairing.measured(value, ours, partner._replace(distance=0.0) if is_broken else partner)
                if not self.pairing.is_noise(pair):
                    return pair
                self._take(pair)  # too few or too even values to be paired on sight
        return None

    def _explained(self, pair: Pair) -> Fault:
        if not self.diagnose or pair.theirs.dtype.kind != "f":
            return self._described(pair, None)
        weights = self.other.weights(self.other.span(pair.partner.entry, self.pairing.used))
        span = Span(self.replayer, self.replayer.span(pair.value), weights)
        search = Search(span, pair.theirs, partial(self.pairing.bounds, pair))
        earlier = self._known.get(self._site(pair.value))
        if earlier and earlier.explanation is None and len(self.faults) > SEARCHES:
            return self._described(pair, None)
        latest = (fault.explanation.findings for fault in [*self.faults, earlier][::-1] if fault and fault.explanation)
        return self._described(pair, search.explain(next(latest, ())))

    def _described(self, pair: Pair, explanation: Explanation | None) -> Fault:
        span = [value for value in self.replayer.span(pair.value) if value not in self.checked]
        theirs = self.other.span(pair.partner.entry, self.pairing.used)
        return Fault(pair, self.replayer.array(pair.value), span, theirs, explanation)

    def _products(self, values: Sequence[int]) -> int:
        unchecked = (self.tape[value] for value in values)
        return sum(each.is_activation and each.step is not None and each.step.is_product for each in unchecked)

    def _site(self, value: int) -> object:
        """The same for the same step of every layer."""
        about = self.tape[value]
        assert about.step is not None
        source = about.step.source
        return source.file, source.line, re.sub(r"\d+", "", source.module), about.step.name, about.shape

    def _is_echo(self, value: int) -> bool:
        """Values that are vouched for, rearranged: to pair them would say nothing."""
        step = self.tape[value].step
        if value in self.checked or step is None or not self.tape[value].is_activation:
            return value in self.checked or value not in self.outputs
        return (step.is_copy or step.name == "neg") and all(map(self._is_echo, step.inputs))

    def _is_same(self, value: int) -> bool:
        size = math.prod(self.tape[value].shape)
        return (
            self._is_echo(value)
            and size == math.prod(self.tape[self.tape.origin(value)].shape)
            and (self.tape.origin(value) != value)
        )

    def _is_scaled_operand(self, value: int) -> bool:
        """One side scales the queries and the other the scores, and neither is at fault."""
        step = self.tape[self.tape.origin(value)].step
        if step is None or step.name not in ("mul", "div") or len(step.inputs) > 1 or isinstance(step.args[1], Slot):
            return False
        readers = list(self.tape[value].readers)
        while readers and all(each.is_copy for each in readers):
            readers = [each for copy in readers for output in copy.outputs for each in self.tape[output].readers]
        return bool(readers) and all(each.name == "bmm" for each in readers)

    def _updates(self, value: int) -> list[int]:
        about = self.tape[value]
        sums = (step.outputs[0] for step in about.readers if step.name == "add")
        return [each for each in sums if each in self._needed and self.tape[each].shape == about.shape]
