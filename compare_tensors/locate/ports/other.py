"""The side that is not replayed: the tensors of a second module, or those of a dump."""

import math
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from compare_tensors.backends.pytorch.recording import ROOT
from compare_tensors.backends.pytorch.tape import Tape
from compare_tensors.core.dtypes import kind_of
from compare_tensors.core.errors import ReadError
from compare_tensors.core.tensor import Tensor, TensorSet
from compare_tensors.match.ports.index import Entry, LayoutIndex
from compare_tensors.noise.distance import stored_precision
from compare_tensors.noise.ports import grain_of, has_masks
from compare_tensors.noise.precision import PRECISIONS, all_whole, fits
from compare_tensors.readers import settle
from compare_tensors.replay.tape import Replayer, as_numbers, widened
from compare_tensors.results import Unchecked

TELLS_PRECISION = 16  # distinct values that are not whole; fewer may fit a narrow type by design


@dataclass
class Other:
    index: LayoutIndex = field(default_factory=LayoutIndex)
    tape: Tape | None = None
    is_ordered: bool = True
    precisions: set[str] = field(default_factory=set)
    unread: list[Unchecked] = field(default_factory=list)
    output: Entry | None = None  # of a dump, if its name says so
    keys: dict[int, int] = field(default_factory=dict)  # of each value of the tape, its entry's

    def listen(self, replayer: Replayer) -> None:
        """Index a tape's values as they are made. They are computed again when they are wanted."""
        self.tape = tape = replayer.tape

        def on_value(value: int, tensor: torch.Tensor) -> None:
            about, step = tape[value], tape[value].step
            if step is None or not about.is_activation or not tensor.numel():
                return
            source = step.inputs[0]
            if step.is_copy and source in self.keys and math.prod(tape[source].shape) == tensor.numel():
                self.keys[value] = self.keys[source]
            elif not has_masks(values := as_numbers(tensor)):
                self.keys[value] = self.index.add(value, step.source.module, values, partial(replayer.array, value)).key

        tape.on_value = on_value

    def span(self, entry: Entry, used: Container[int]) -> list[int]:
        """What the other module computes on the way from the tensors that have paired to this one."""
        if (tape := self.tape) is None or entry.key in used:
            return []
        return tape.ancestry([entry.key], lambda value: self.keys.get(value) in used or tape[value].step is None)

    def weights(self, span: Sequence[int]) -> dict[str, torch.Tensor]:
        if (tape := self.tape) is None:
            return {}
        read = (tape[each] for value in span if (step := tape[value].step) for each in step.inputs)
        return {each.name or "its own": each.given for each in read if each.given is not None and not each.varies}


def of_dump(tensors: TensorSet, chosen: Container[str]) -> Other:
    other, lattices = Other(is_ordered=tensors.ordered), []
    for key, name in enumerate(tensors if tensors.ordered else sorted(tensors, key=_by_numbers)):
        if name not in chosen:
            continue
        try:
            tensor = settle(tensors[name])
            values = _values(tensor)
        except ReadError as error:
            other.unread.append(Unchecked(name, str(error)))
            continue
        if kind_of(tensor.dtype) not in ("f", "i", "u") or not values.size or has_masks(values):
            continue
        grain = grain_of(values, tensor.origin)
        entry = other.index.add(key, name, values, partial(_reread, tensors, name), grain)
        other.precisions.add(stored_precision(tensor.dtype))
        lattices += _lattice(entry)
        if name.partition("[")[0] in (ROOT, "logits") and other.output is None:
            other.output = entry
    # Ports often widen what they computed in half precision. An embedding alone may only show how it was trained.
    other.precisions |= {name for name in set(lattices) if lattices.count(name) > max(len(lattices) / 2, 1)}
    return other


def _reread(tensors: TensorSet, name: str) -> np.ndarray:
    return _values(settle(tensors[name]))


def _values(tensor: Tensor) -> np.ndarray:
    return widened(tensor.array())


def _lattice(entry: Entry) -> list[str]:
    """The narrowest type that holds its values, if they are varied enough to tell."""
    sample = entry.sample[np.isfinite(entry.sample)]
    if len(np.unique(sample)) < TELLS_PRECISION or all_whole(sample * 16):
        return []
    return [next((name for name in ("bf16", "fp16") if fits(sample, PRECISIONS[name])), "fp32")]


def _by_numbers(name: str) -> list[tuple[int, str]]:
    """layer2 before layer10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"([0-9]{1,9})", name)]
