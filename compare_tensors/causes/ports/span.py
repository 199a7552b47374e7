"""The steps between two shared tensors, and what a proposer says of them.

Functions that may be written in many ways, such as a rotary embedding, are recognised by their values.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from compare_tensors.backends.pytorch.tape import Slot, Step, Tape
from compare_tensors.noise.distance import miss, quiet, stored_precision
from compare_tensors.replay.tape import Change, Replayer, as_numbers
from compare_tensors.results.ports import Slip

LONGEST_STRETCH = 24  # values; a GELU or a rotary embedding that is written out has about ten
RECOGNISED = 30  # times the least error that means anything


@dataclass(frozen=True)
class Proposal:
    """That the other side computes `found` at a value, or else some number there, which is yet to be fitted."""

    slip: Slip
    value: int
    changes: Callable[[float], Sequence[Change]]
    expected: str | float = ""
    found: str = ""
    usual: Sequence[float] = ()  # numbers to start from
    subject: str = ""

    @property
    def kind(self) -> tuple[object, ...]:
        return self.slip, self.expected, self.found


def only(*changes: Change) -> Callable[[float], Sequence[Change]]:
    return lambda _: changes


def in_numpy(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda *tensors: function(*map(as_numbers, tensors))


def rerun(step: Step, **replaced: Any) -> Change:
    """Its first result, with other arguments."""
    return Change(step.outputs[0], step.inputs, lambda *inputs: step.run(inputs, **replaced)[0])


@dataclass
class Span:
    replayer: Replayer
    values: Sequence[int]  # in order; the last is the one that differs
    their_weights: Mapping[str, torch.Tensor] = field(default_factory=dict)  # that the other side reads there

    @property
    def tape(self) -> Tape:
        return self.replayer.tape

    @cached_property
    def steps(self) -> list[Step]:
        return list(dict.fromkeys(step for value in self.values if (step := self.tape[value].step)))

    def named(self, *names: str) -> list[Step]:
        return [step for step in self.steps if step.name in names]

    def weight(self, argument: object) -> str | None:
        """Its name, if the argument is a weight or a view of one."""
        if not isinstance(argument, Slot):
            return None
        origin = self.tape[self.tape.origin(argument.value)]
        return None if origin.step or origin.varies else origin.name or "a weight"

    def before(self, value: int) -> list[int]:
        """The activations that it is made of without a matrix product, the nearest first."""
        found: list[int] = []
        pending = [value]
        while pending and len(found) < LONGEST_STRETCH:
            step = self.tape[pending.pop(0)].step
            inputs = step.inputs if step and not step.is_product else ()
            news = [each for each in inputs if self._is_signal(each) and each not in found]
            found += news
            pending += news
        return [each for each in found if self.tape[each].is_activation]

    def _is_signal(self, value: int) -> bool:
        about = self.tape[value]
        return about.is_activation or (about.varies and about.dtype.is_complex)

    def stretches(self, fits: Callable[[tuple[int, ...], tuple[int, ...]], bool]) -> Iterator[tuple[int, int]]:
        """Each value, with each of those `before` it whose shape fits."""
        for end in self.values:
            if self.tape[end].is_activation and 0 not in self.tape[end].shape:
                yield from (
                    (start, end) for start in self.before(end) if fits(self.tape[start].shape, self.tape[end].shape)
                )

    def gives(self, value: int, values: np.ndarray, wanted: np.ndarray) -> bool:
        """Whether a formula's `values` are `wanted`, as nearly as `value` is stored."""
        narrow = self.tape[value].dtype.itemsize < 4
        limit = quiet("bf16") * 2 if narrow else RECOGNISED * quiet(stored_precision(wanted.dtype))
        return miss(values, wanted).l2 <= limit
