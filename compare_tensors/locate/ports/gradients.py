"""`backward=True`: the gradients of the inputs and weights, as more outputs. Weights pair by value, fused or not."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.runnable import Outputs, Runnable, Sequel
from compare_tensors.results import Unchecked

SUFFIX = ".grad"


class Part(NamedTuple):
    """Rows of a weight, or of its transpose."""

    name: str
    is_transposed: bool = False
    rows: slice | None = None

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.T if self.is_transposed else tensor
        return tensor if self.rows is None else tensor[self.rows]


Sums = dict[str, Sequence[Part]]  # a weight that one side ties and the other does not has the sum of two gradients


def sequels(
    sides: Sequence[Runnable], example: Example, outputs: Sequence[Sequence[str]]
) -> tuple[list[Sequel], list[Unchecked]]:
    """For each side, what gives the same gradients under the same names. `outputs` are each side's, paired."""
    weights = [{name: each for name, each in side.parameters.items() if each.requires_grad} for side in sides]
    gradients = []
    for side, names, own in zip(sides, outputs, weights, strict=True):
        everything = side.run(example, _sequel(names, own, {name: [Part(name)] for name in own}))
        gradients.append({name: everything[name + SUFFIX] for name in own})
    sums: tuple[Sums, Sums] = ({}, {})
    for whole, inner in ((0, 1), (1, 0)):
        for name, weight in weights[whole].items():
            if not _is_among(name, sums[whole]):
                parts = [part for other, each in weights[inner].items() for part in _places(weight, other, each)]
                if parts:
                    label = name if name not in sums[whole] else f"{name} of the candidate"
                    sums[whole][label] = [Part(name)]
                    sums[inner][label] = _likest(gradients[whole][name], parts, gradients[inner], name)
    frozen = [each for each in sides[1].parameters.values() if not each.requires_grad]
    unpaired = [
        Unchecked(name + SUFFIX, "no weight of the candidate holds the values of this one")
        for name, weight in weights[0].items()
        if not _is_among(name, sums[0]) and not any(any(_places(weight, "", each)) for each in frozen)
    ]
    return [_sequel(*each) for each in zip(outputs, weights, sums, strict=True)], unpaired


def _is_among(name: str, sums: Sums) -> bool:
    return any(part.name == name for parts in sums.values() for part in parts)


def _places(weight: torch.Tensor, name: str, other: torch.Tensor) -> Iterator[Part]:
    """Where the other weight holds this one, to within the narrower of their types."""
    if weight.ndim != other.ndim or not weight.ndim or not weight.numel():
        return
    narrow = min(weight.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
    for is_transposed in (False, True) if weight.ndim == 2 else (False,):
        turned = other.T if is_transposed else other
        if turned.shape[1:] != weight.shape[1:] or len(turned) < len(weight):
            continue
        for start in range(0, len(turned) - len(weight) + 1, math.gcd(len(turned), len(weight))):
            rows = slice(start, start + len(weight))
            pairs = ((turned[start], weight[0]), (turned[rows], weight))
            if all(torch.equal(theirs.to("cpu", narrow), ours.to("cpu", narrow)) for theirs, ours in pairs):
                yield Part(name, is_transposed, None if len(turned) == len(weight) else rows)


def _likest(gradient: torch.Tensor, parts: Sequence[Part], gradients: Outputs, name: str) -> Sequence[Part]:
    """New gains are all ones and new biases all zeros, so only their gradients tell which is which."""

    def distance(some: Sequence[Part]) -> float:
        total = sum(part.of(gradients[part.name]).cpu().float() for part in some)
        return float((total - gradient.cpu()).norm().nan_to_num(math.inf))

    namesakes = [[part] for part in parts if part.name == name]
    return min([*(namesakes or ([part] for part in parts)), parts], key=distance) if parts[1:] else parts


def _sequel(names: Sequence[str], weights: Mapping[str, torch.Tensor], sums: Sums) -> Sequel:
    def gradients(outputs: Outputs, inputs: Outputs) -> Outputs:
        sources = {**inputs, **weights}
        ends = [(seed, outputs[name]) for seed, name in enumerate(names) if outputs[name].requires_grad]
        found: Sequence[torch.Tensor | None] = [None] * len(sources)
        if ends and sources:
            _mark_custom_steps([end for _, end in ends])
            weighting = [_random_like(end, seed) for seed, end in ends]
            found = torch.autograd.grad([end for _, end in ends], list(sources.values()), weighting, allow_unused=True)
        pairs = zip(sources.items(), found, strict=True)
        grads = {name: torch.zeros_like(source) if grad is None else grad for (name, source), grad in pairs}
        wanted = {**{name: [Part(name)] for name in inputs}, **sums}
        terms = {name: [part.of(grads[part.name]) for part in parts] for name, parts in wanted.items()}
        return {name + SUFFIX: sum(each[1:], each[0]) for name, each in terms.items()}

    return gradients


def _random_like(output: torch.Tensor, seed: int) -> torch.Tensor:
    """The gradient of a plain sum is zero behind a softmax or a norm, and would hide their faults."""
    return torch.as_tensor(np.random.default_rng(seed).standard_normal(output.shape, np.float32)).to(
        output.device, output.dtype
    )


def _mark_custom_steps(ends: Sequence[torch.Tensor]) -> None:
    """A hand-written backward may run no operator at all. A copy of its result gives it a step on the tape."""
    pending: list[Any] = [end.grad_fn for end in ends]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.register_hook(lambda grads, _: tuple(each if each is None else each.clone() for each in grads))
