"""What may have been done to the channels of an image that was also resized, so that no value can be looked up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.causes.tensors.case import Case
from compare_tensors.causes.tensors.chain import Proposal
from compare_tensors.causes.tensors.reorder import reversed_axis
from compare_tensors.causes.tensors.sample import COLOURS
from compare_tensors.core.tensor import ArrayTensor, Shape
from compare_tensors.results.tensor_findings import ChannelsTransposed, Reshaped


@dataclass(frozen=True)
class Arrangement:
    """A way to put the candidate's channels where the reference has them."""

    rank: int  # the reference's, which may differ by a batch axis of one
    axis: int  # of the reference's channels: -3 or -1
    held: int  # of the candidate's
    is_reversed: bool

    def of(self, values: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(values, self.held, self.axis).reshape(self._shape(values.shape))
        return np.flip(moved, self.axis) if self.is_reversed else moved

    def steps(self, case: Case, values: np.ndarray) -> tuple[Proposal, ...]:
        """`values` are the candidate's."""
        steps: list[Proposal] = []

        def holding(arranged: np.ndarray) -> Case:
            return case.moved("candidate", lambda tensor: ArrayTensor(arranged, tensor.origin))

        plain = replace(self, is_reversed=False).of(values)
        if self.held != self.axis:
            order = [*range(values.ndim)]
            order.insert(self.axis % values.ndim, order.pop(self.held))
            steps.append(
                Proposal(ChannelsTransposed(tuple(order), plain.shape, are_last=self.held == -1), holding(plain))
            )
        elif values.ndim != self.rank:
            steps.append(Proposal(Reshaped(plain.shape, values.shape, is_batch_axis=True), holding(plain)))
        if self.is_reversed:
            step = reversed_axis(holding(plain), self.axis % self.rank)
            steps.append(replace(step, result=holding(self.of(values))))
        return tuple(steps)

    def _shape(self, shape: Shape) -> Shape:
        image = [*shape[-3:]]
        image.insert(self.axis % 3, image.pop(self.held))
        return (1, *shape[:-3], *image)[-self.rank :]


def arrangements(reference: Shape, candidate: Shape) -> Iterator[Arrangement]:
    """Those that change something, for an image or a batch of them."""
    if not {len(reference), len(candidate)} <= {3, 4} or (1, *reference)[-4] != (1, *candidate)[-4]:
        return
    for axis, held in ((-3, -3), (-1, -1), (-3, -1), (-1, -3)):
        if reference[axis] == candidate[held]:
            for is_reversed in (False, True) if reference[axis] == COLOURS else (False,):
                if is_reversed or axis != held or len(reference) != len(candidate):
                    yield Arrangement(len(reference), axis, held, is_reversed)
