"""Slips outside attention: norms, activations, gates, pooling, weights and constants."""

import math
import operator
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from compare_tensors.backends.pytorch.tape import Slot, Step
from compare_tensors.causes.ports import functions
from compare_tensors.causes.ports.functions import ACTIVATIONS, CENTRED, NORMS, POOLINGS, RMS
from compare_tensors.causes.ports.span import Proposal, Span, in_numpy, only, rerun
from compare_tensors.core.grid import thinned
from compare_tensors.replay.tape import Change
from compare_tensors.results.ports import Slip

SAMPLED = 256  # values from which an activation is recognised
TO_ROOT = 8  # values from the centring of a norm to its epsilon
_ROOTS = ("rsqrt", "sqrt", "pow")
_NORM_KERNELS = {"native_layer_norm": CENTRED, "_fused_rms_norm": RMS}
_ANY_ACTIVATION: dict[str, functions.Function] = {**ACTIVATIONS, "no activation": np.positive}
_SCALARS = ("other", "exponent", "min", "max", "min_val", "max_val", "negative_slope")


def epsilon(span: Span) -> Iterator[Proposal]:
    for step in span.steps:
        name = "other" if _adds_epsilon(span, step) else "eps"
        if isinstance(expected := step.argument(name), float):
            changes = partial(_with_number, step, name)
            yield Proposal(Slip.EPSILON, step.outputs[0], changes, expected, usual=functions.EPSILONS)


def _adds_epsilon(span: Span, step: Step) -> bool:
    if step.name != "add" or len(step.inputs) != 1:
        return False
    neighbours = [*span.tape[step.outputs[0]].readers, span.tape[step.inputs[0]].step]
    is_small = isinstance(step.args[1], float) and 0 < step.args[1] <= max(functions.EPSILONS)
    return is_small and any(each and each.name in _ROOTS for each in neighbours)


def _with_number(step: Step, name: str, number: float) -> list[Change]:
    return [rerun(step, **{name: number})]


def gain(span: Span) -> Iterator[Proposal]:
    """Gemma stores a norm's gain less one."""
    for step in span.steps:
        gains = (
            [step.argument("weight")] if "norm" in step.name else list(step.args) if _applies_gain(span, step) else []
        )
        for slot in gains:
            if isinstance(slot, Slot) and not span.tape[slot.value].varies:
                for by, expected, found in ((1, "w", "1 + w"), (-1, "1 + w", "w")):
                    change = Change(slot.value, (slot.value,), partial(torch.add, other=by))
                    yield Proposal(Slip.GAIN, step.outputs[0], only(change), expected, found)


def _applies_gain(span: Span, step: Step) -> bool:
    earlier = (span.tape[value].step for value in span.before(step.outputs[0])) if step.name == "mul" else ()
    return any(each and (each.name in _ROOTS[:2] or "norm" in each.name) for each in earlier)


def norm(span: Span) -> Iterator[Proposal]:
    for step in span.named(*_NORM_KERNELS):
        for found in (name for name in NORMS if name != _NORM_KERNELS[step.name]):
            change = Change(step.outputs[0], step.inputs, partial(_as_norm, step, found))
            yield Proposal(Slip.NORM, step.outputs[0], only(change), _NORM_KERNELS[step.name], found)
    for step in (step for step in span.named("sub") if _centres_for_norm(span, step)):
        change = Change(step.outputs[0], step.inputs[:1], torch.clone)
        yield Proposal(Slip.NORM, step.outputs[0], only(change), CENTRED, RMS)
    for start, end in span.stretches(operator.eq):
        last = span.tape[end].step
        if last is None or last.name not in ("mul", "div") or span.tape[end].shape[-1:] < (2,):
            continue
        earlier = (span.tape[value].step for value in span.before(end))
        small = next((each.args[1] for each in earlier if each and _adds_epsilon(span, each)), None)
        if small is None:
            continue
        x, y = span.replayer.array(start), span.replayer.array(end)
        for expected in [name for name, formula in NORMS.items() if span.gives(end, formula(x, small), y)][:1]:
            for found in (name for name in NORMS if name != expected):
                change = Change(end, (start,), in_numpy(partial(lambda f, e, x: f(x, e), NORMS[found], small)))
                yield Proposal(Slip.NORM, end, only(change), expected, found)


def _centres_for_norm(span: Span, step: Step) -> bool:
    """The centred values may be the end of the span, since the other side has them too: uncentred."""
    mean, result = span.tape[step.inputs[-1]].step, step.outputs[0]
    if mean is None or mean.name != "mean" or mean.inputs != step.inputs[:1] or result != span.values[-1]:
        return False
    later = (each.step for each in span.tape[result : result + TO_ROOT])
    return any(each and _adds_epsilon(span, each) for each in later)


def _as_norm(step: Step, kind: str, *inputs: torch.Tensor) -> torch.Tensor:
    given = dict(zip(step.inputs, inputs, strict=True))
    result = torch.from_numpy(in_numpy(lambda x: NORMS[kind](x, step.argument("eps") or 0.0))(inputs[0]))
    for name, apply in (("weight", torch.mul), ("bias", torch.add)):
        if slot := step.argument(name):
            result = apply(result, given[slot.value].cpu())
    return result


def activation(span: Span) -> Iterator[Proposal]:
    """Another activation; or, where it gates a second tensor, the two the other way round."""
    for start, end, expected in _activations(span):
        for found, function in _ANY_ACTIVATION.items():
            if found != expected:
                yield Proposal(Slip.ACTIVATION, end, only(Change(end, (start,), in_numpy(function))), expected, found)
        for gate in (step for step in span.named("mul") if end in step.inputs and len(step.inputs) == 2):
            (other,) = set(gate.inputs) - {end}
            if other != start and span.tape[other].is_activation and span.tape[other].shape == span.tape[end].shape:
                swapped = partial(lambda function, x, up: function(up) * x, ACTIVATIONS[expected])
                yield Proposal(
                    Slip.SWAP, gate.outputs[0], only(Change(gate.outputs[0], (start, other), in_numpy(swapped)))
                )


def _activations(span: Span) -> Iterator[tuple[int, int, str]]:
    samples: dict[int, np.ndarray] = {}
    curves: dict[int, dict[str, np.ndarray]] = {}

    def sample(value: int) -> np.ndarray:
        if value not in samples:
            samples[value] = thinned(span.replayer.array(value).ravel(), SAMPLED)
        return samples[value]

    done: set[int] = set()
    for start, end in span.stretches(operator.eq):
        step = span.tape[end].step
        if end in done or step is None or step.is_copy or span.gives(end, sample(start), sample(end)):
            continue
        if start not in curves:
            curves[start] = {name: function(sample(start)) for name, function in ACTIVATIONS.items()}
        name = min(curves[start], key=lambda name: float(np.abs(curves[start][name] - sample(end)).sum()))
        if span.gives(end, curves[start][name], sample(end)):
            done.add(end)
            yield start, end, name


def pooling(span: Span) -> Iterator[Proposal]:
    ends: dict[int, int] = {}  # the latest start for each, but for products with a mask
    for start, end in span.stretches(functions.pools):
        if end not in ends or (_applies_mask(span, ends[end]) and span.tape[start].step):
            ends[end] = start
    known = set()
    for end, start in reversed(ends.items()):
        x, y = span.replayer.array(start), span.replayer.array(end)
        names = (name for name, pool in POOLINGS.items() if span.gives(end, pool(x).reshape(y.shape), y))
        step = span.tape[end].step
        expected = next(names, "a weighted mean, as over a mask" if step and step.name == "div" else None)
        if expected is not None and start not in known:
            known.add(start)
            for found in (name for name in POOLINGS if name != expected):
                yield Proposal(
                    Slip.POOLING, end, only(Change(end, (start,), in_numpy(POOLINGS[found]))), expected, found
                )


def _applies_mask(span: Span, value: int) -> bool:
    step = span.tape[value].step
    operands = step.inputs if step and step.name == "mul" else ()
    return any(span.tape[each].varies and np.isin(span.replayer.array(each), (0, 1)).all() for each in operands)


def weight_layout(span: Span) -> Iterator[Proposal]:
    for step in (step for step in span.steps if step.is_product):
        for value in step.inputs:
            if (name := span.weight(Slot(value))) is None:
                continue
            shape, ways = span.tape[value].shape, {}
            if len(shape) >= 2 and shape[-1] == shape[-2] > 1:
                ways["transposed"] = lambda weight: weight.mT
            elif len(shape) == 2:
                ways["reshaped where it should be transposed"] = lambda weight: weight.T.reshape(weight.shape)
                ways["transposed and then read in its old shape"] = lambda weight: weight.reshape(weight.T.shape).T
            if step.name == "convolution" and len(shape) > 2:
                ways["flipped"] = lambda weight: weight.flip(list(range(2, weight.ndim)))
            for found, way in ways.items():
                changes = only(Change(value, (value,), way))
                yield Proposal(Slip.WEIGHT_LAYOUT, step.outputs[0], changes, found=found, subject=name)


def bias(span: Span) -> Iterator[Proposal]:
    for step in span.steps:
        slots = step.args[:1] if step.name == "addmm" else step.args if step.name == "add" else [step.argument("bias")]
        for slot in slots if step.outputs and span.tape[step.outputs[0]].varies else ():
            if name := span.weight(slot):
                changes = only(Change(slot.value, (slot.value,), torch.zeros_like))
                yield Proposal(Slip.BIAS, step.outputs[0], changes, subject=name)


def their_weight(span: Span) -> Iterator[Proposal]:
    """The other side's weight in place of ours."""
    for step in span.steps:
        for value in step.inputs:
            ours = span.tape[value]
            if ours.given is None or ours.varies or not ours.dtype.is_floating_point:
                continue
            for found, theirs in span.their_weights.items():
                if theirs.numel() == math.prod(ours.shape):
                    theirs = theirs.T if theirs.ndim == 2 and theirs.shape != ours.shape else theirs
                    changes = only(Change(value, (), theirs.detach))
                    yield Proposal(Slip.WEIGHT, step.outputs[0], changes, found=found, subject=ours.name or "a weight")


def constant(span: Span) -> Iterator[Proposal]:
    for step in (step for step in span.steps if step.outputs and span.tape[step.outputs[0]].dtype.is_floating_point):
        for name in _SCALARS:
            if isinstance(expected := step.argument(name), int | float) and not _adds_epsilon(span, step):
                usual = (1.0, 0.0, 2.0 * expected, 1.1 * expected)
                changes = partial(_with_number, step, name)
                yield Proposal(Slip.CONSTANT, step.outputs[0], changes, expected, usual=usual, subject=step.name)


def left_out(span: Span) -> Iterator[Proposal]:
    for step in span.steps:
        if len(step.outputs) < 1 or step.is_product or (step.is_copy and step.name not in ("transpose", "permute")):
            continue
        result = span.tape[step.outputs[0]]
        for value in step.inputs if result.is_activation else ():
            if span.tape[value].is_activation and math.prod(span.tape[value].shape) == math.prod(result.shape):
                changes = only(Change(step.outputs[0], (value,), torch.Tensor.contiguous))
                yield Proposal(Slip.LEFT_OUT, step.outputs[0], changes, subject=step.name)
