"""A tape in half precision, run again in float32, where rounding hides no slip."""

from dataclasses import replace

import torch

from compare_tensors.backends.pytorch.tape import Step, Tape
from compare_tensors.replay.tape import Replayer

HALVES = (torch.float16, torch.bfloat16)


class Widened(Replayer):
    """Weights and inputs are first rounded to `narrow`, so that both sides have the same, whichever stored them so."""

    def __init__(self, tape: Tape, narrow: torch.dtype) -> None:
        super().__init__(_widened(tape))
        self.narrow = narrow

    def get(self, value: int) -> torch.Tensor:
        tensor, about = super().get(value), self.tape[value]
        if about.given is None or not tensor.is_floating_point():
            return tensor
        return (tensor.to(self.narrow) if tensor.numel() > 1 else tensor).to(about.dtype)


def _widened(tape: Tape) -> Tape:
    def wide(argument: object) -> object:
        return torch.float32 if isinstance(argument, torch.dtype) and argument in HALVES else argument

    steps: dict[Step, Step] = {
        step: replace(
            step, args=list(map(wide, step.args)), kwargs={key: wide(each) for key, each in step.kwargs.items()}
        )
        for value in tape
        if (step := value.step)
    }
    copy = Tape(tape.locate)
    for value in tape:
        dtype = torch.float32 if value.dtype in HALVES else value.dtype
        readers = [steps[step] for step in value.readers if step in steps]
        copy.append(replace(value, dtype=dtype, step=value.step and steps[value.step], readers=readers))
    return copy
