"""Running a tape again: any value on demand, with some values taken from the other side, or with changes."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from compare_tensors.backends.pytorch.tape import Tape, Value
from compare_tensors.core.dtypes import kind_of

KEPT = 256  # values, which are two or three layers of a transformer; what is older is computed again if need be
# What torch raises for operands that do not fit, as they may not once a value has been changed.
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)

Filter = Callable[[int, torch.Tensor], torch.Tensor]


class Change(NamedTuple):
    """`target` becomes `compute(*needs)`. Among the needs, the target itself is what it would have been."""

    target: int
    needs: tuple[int, ...]
    compute: Callable[..., torch.Tensor | np.ndarray]


class Replayer:
    def __init__(self, tape: Tape, kept: float = KEPT) -> None:
        self.tape, self.kept = tape, kept
        self.taken: dict[int, Callable[[], np.ndarray]] = {}  # from the other side, in place of our own
        self._cache: OrderedDict[int, torch.Tensor] = OrderedDict()

    def get(self, value: int) -> torch.Tensor:
        if not self._is_at_hand(value):
            return _last(self._run(self.tape.ancestry([value], self._is_at_hand), {}, None, keep=True))[value]
        if (given := self.tape[value].given) is not None:
            return given
        if value not in self._cache:
            self._keep(value, conformed(self.taken[value](), self.tape[value]))
        self._cache.move_to_end(value)
        return self._cache[value]

    def array(self, value: int) -> np.ndarray:
        return as_numbers(self.get(value))

    def take(self, value: int, read: Callable[[], np.ndarray], values: np.ndarray) -> None:
        """From now on, `value` is `values`, which `read` gives again."""
        self.taken[value] = read
        pending = [value]
        while pending:
            stale = (each for step in self.tape[pending.pop()].readers for each in step.outputs)
            pending += [each for each in stale if each not in self.taken and self._cache.pop(each, None) is not None]
        self._keep(value, conformed(values, self.tape[value]))

    def span(self, value: int) -> list[int]:
        """What is computed on the way from the weights and the other side's values to this one."""
        return self.tape.ancestry([value], lambda each: each in self.taken or self.tape[each].step is None)

    def trial(
        self, values: Iterable[int], changes: Sequence[Change], shake: Filter | None = None
    ) -> Iterator[tuple[int, torch.Tensor]]:
        """Those of `values`, which are in order, that the changes reach. With `shake`, it filters every one."""
        by_target = defaultdict(list)
        for change in changes:
            by_target[change.target].append(change)
        reached = dict.fromkeys(by_target)
        for value in values:
            step = self.tape[value].step
            if step and (shake or any(each in reached for each in step.inputs)):
                reached[value] = None
        return self._run(sorted(reached), by_target, shake, keep=False)

    def result(self, span: Sequence[int], changes: Sequence[Change], shake: Filter | None = None) -> np.ndarray | None:
        """The last value of a span, with the changes made; None if it cannot be computed so."""
        try:
            last = _last(self.trial(span, changes, shake))
        except REFUSALS:
            return None
        return as_numbers(last[span[-1]] if span[-1] in last else self.get(span[-1]))

    def _run(
        self, plan: Sequence[int], changes: dict[int, list[Change]], shake: Filter | None, keep: bool
    ) -> Iterator[tuple[int, torch.Tensor]]:
        needs = {value: self._needs(value, changes.get(value, ())) for value in plan}
        last_use = {each: value for value in plan for each in needs[value]}
        live: dict[int, torch.Tensor] = {}
        if keep:  # what is at hand may not stay so until it is read
            live = {each: self.get(each) for each in last_use if each not in needs}
        last_step, results = None, []

        def read(value: int) -> torch.Tensor:
            if value not in live:
                live[value] = shake(value, self.get(value)) if shake else self.get(value)
            return live[value]

        for value in plan:
            step, own = self.tape[value].step, changes.get(value, ())
            if step is None or value in self.taken:
                live[value] = self.get(value)
            elif not own or value in own[0].needs:
                if step is not last_step:
                    last_step, results = step, step.run([read(each) for each in step.inputs])
                live[value] = results[value - step.outputs.start]
            for change in own:
                live[value] = conformed(change.compute(*map(read, change.needs)), self.tape[value])
            if shake:
                live[value] = shake(value, live[value])
            if keep:
                self._keep(value, live[value])
            yield value, live[value]
            for each in (*needs[value], value):
                if last_use.get(each, value) <= value:
                    live.pop(each, None)

    def _needs(self, value: int, changes: Sequence[Change]) -> Sequence[int]:
        step = self.tape[value].step
        inputs = step.inputs if step and value not in self.taken else ()
        return (*inputs, *(each for change in changes for each in change.needs)) if changes else inputs

    def _is_at_hand(self, value: int) -> bool:
        return value in self._cache or value in self.taken or self.tape[value].step is None

    def _keep(self, value: int, tensor: torch.Tensor) -> None:
        self._cache[value] = tensor
        if len(self._cache) > self.kept:
            self._cache.popitem(last=False)


def _last(values: Iterator[tuple[int, torch.Tensor]]) -> dict[int, torch.Tensor]:
    return dict(deque(values, maxlen=1))


def conformed(values: torch.Tensor | np.ndarray, like: Value) -> torch.Tensor:
    """In the type and strides that the operators which read it were given, since some kernels rely on them."""
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(np.require(widened(values), requirements=["C", "W"]))
    values = values.reshape(like.shape)
    if values.stride() == like.strides or 0 in like.strides:
        return values.to(like.device, like.dtype)
    return torch.empty_strided(like.shape, like.strides, dtype=like.dtype, device=like.device).copy_(values)


def as_numbers(tensor: torch.Tensor) -> np.ndarray:
    """numpy has no bfloat16, and is slow in float16."""
    is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def widened(values: np.ndarray) -> np.ndarray:
    if kind_of(values.dtype) == "f" and values.itemsize < 4:
        return values.astype(np.float32)
    return values.astype(values.dtype.newbyteorder("="), copy=False)
