"""Slips in attention: the rotary embedding, the grouping of heads, the scale and the mask."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from compare_tensors.backends.pytorch.tape import Step, Tape
from compare_tensors.causes.ports import functions
from compare_tensors.causes.ports.functions import HALVES, INTERLEAVED
from compare_tensors.causes.ports.span import Proposal, Span, in_numpy, only, rerun
from compare_tensors.match.ports.index import norm_of
from compare_tensors.noise.masks import MASKED
from compare_tensors.replay.tape import Change
from compare_tensors.results.ports import Slip

SAME_LENGTH = 0.01  # a rotation keeps the norm, even in half precision
OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4)
FROM_SCORES = 12  # steps to the softmax, at most
_MASKING = ("add", "masked_fill", "where")
_SOFTMAX = ("_softmax", "_safe_softmax")


def rotary(span: Span) -> Iterator[Proposal]:
    done: set[int] = set()
    for start, end in span.stretches(operator.eq):
        if done.isdisjoint((end, *span.before(end))) and (found := _rotation(span, start, end)):
            done.add(end)
            yield from _other_rotations(start, end, *found, _operand_name(span.tape, end))


def _rotation(span: Span, start: int, end: int) -> tuple[str, np.ndarray] | None:
    """The layout and what each pair is multiplied by, which shows when every pair is set to one."""
    shape = span.tape[end].shape
    if len(shape) < 2 or shape[-1] % 2 or shape[-1] < 4 or span.tape.origin(end) == span.tape.origin(start):
        return None
    x, y = span.replayer.array(start), span.replayer.array(end)
    if not math.isclose(norm_of(x), norm_of(y), rel_tol=SAME_LENGTH) or span.gives(end, x, y):
        return None
    between = span.tape.ancestry([end], lambda each: each <= start)
    for layout in (HALVES, INTERLEAVED):
        ones = functions.from_pairs(np.ones((*shape[:-1], shape[-1] // 2), np.complex64), layout)
        probed = span.replayer.result(between, [Change(start, (), ones.copy)])
        if probed is not None:
            turns = functions.as_pairs(probed, layout)
            is_even = (turns == turns.flat[0]).all()  # as in the quarter turn that the embedding is made from
            if not is_even and span.gives(end, functions.rotated(x, turns, layout), y):
                return layout, turns
    return None


def _other_rotations(start: int, end: int, layout: str, turns: np.ndarray, subject: str) -> Iterator[Proposal]:
    def turning(by: np.ndarray, layout: str = layout) -> list[Change]:
        return [Change(end, (start,), in_numpy(lambda x: functions.rotated(x, by, layout)))]

    propose = partial(Proposal, value=end, subject=subject)
    other = INTERLEAVED if layout == HALVES else HALVES
    yield propose(Slip.ROTARY_LAYOUT, changes=only(*turning(turns, other)), expected=layout, found=other)
    yield propose(Slip.ROTARY_LAYOUT, changes=only(*turning(turns.conj())), expected=layout, found="backwards")
    yield propose(Slip.ROTARY_LAYOUT, changes=only(*turning(np.ones(1))), expected=layout, found="none")
    # The slowest pairs have not come full circle, so their angles give the base, and then each token's position.
    pairs, angles = turns.shape[-1], np.angle(turns[..., -2:]).astype(float)
    faster, slowest = np.abs(angles).reshape(-1, 2).sum(axis=0)
    if not 0 < slowest < faster:
        return
    base = float(f"{(faster / slowest) ** pairs:.4g}")
    rates = functions.frequencies(base, pairs)
    positions = np.rint(angles[..., -1:] / rates[-1])

    def with_base(number: float) -> list[Change]:
        return turning(turns * np.exp(1j * positions * (functions.frequencies(abs(number) or 1, pairs) - rates)))

    yield propose(Slip.ROTARY_BASE, changes=with_base, expected=base, usual=functions.BASES)
    offsets = dict.fromkeys((*OFFSETS, -positions.min(), positions.max() + 1))
    usual = [float(offset) for offset in offsets if offset]
    yield propose(Slip.ROTARY_OFFSET, changes=lambda by: turning(turns * np.exp(1j * by * rates)), usual=usual)


def _operand_name(tape: Tape, value: int) -> str:
    pending = [value]
    while pending:
        for step in tape[value := pending.pop()].readers:
            if step.is_product:
                return "queries" if step.inputs[step.name == "baddbmm"] == value else "keys"
            pending += step.outputs
    return ""


def head_groups(span: Span) -> Iterator[Proposal]:
    """Each key and value head serves several query heads: its neighbours (repeated), or every n-th (tiled)."""
    propose = partial(Proposal, Slip.HEAD_GROUPS, expected="repeated", found="tiled")
    for step in span.steps:
        if not step.inputs or not step.outputs or not span.tape[step.outputs[0]].is_activation:
            continue
        source, result = step.inputs[0], step.outputs[0]
        before, after = span.tape[source].shape, span.tape[result].shape
        grown = [axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old != new]
        if step.is_attention and (groups := before[-3] // span.tape[step.argument("key").value].shape[-3]) > 1:
            tiled = dict.fromkeys(("key", "value"), partial(torch.tile, dims=(groups, 1, 1)))
            yield propose(result, only(_with_operands(step, tiled)))
        elif len(before) == len(after) >= 4 and len(grown) == 1 and (axis := grown[0]) > 0:
            if step.name == "expand" and before[axis - 1] > 1:
                yield propose(
                    result, only(Change(result, (result,), partial(torch.transpose, dim0=axis - 1, dim1=axis)))
                )
            elif step.name == "repeat":
                repeated = partial(torch.repeat_interleave, repeats=after[axis] // before[axis], dim=axis)
                yield propose(result, only(Change(result, (source,), repeated)), expected="tiled", found="repeated")


def _with_operands(step: Step, changes: Mapping[str, Callable[[torch.Tensor], torch.Tensor]]) -> Change:
    def compute(*inputs: torch.Tensor) -> torch.Tensor:
        given = dict(zip(step.inputs, inputs, strict=True))
        return step.run(inputs, **{name: change(given[step.argument(name).value]) for name, change in changes.items()})[
            0
        ]

    return Change(step.outputs[0], step.inputs, compute)


class _Scores(NamedTuple):
    """Attention that is written out."""

    softmax: Step
    unmasked: list[int]  # the values from the product of queries and keys to the mask
    scale: float


def _written_out(span: Span) -> Iterator[_Scores]:
    """The softmax may come just after the span, since the scores themselves may be shared."""
    tape, last = span.tape, span.values[-1]
    following = (value.step for value in tape[last + 1 : last + FROM_SCORES] if value.step)
    for softmax in dict.fromkeys(step for step in (*span.steps, *following) if step.name in _SOFTMAX):
        chain, scale = [softmax.inputs[0]], 1.0
        while (step := tape[chain[-1]].step) and not step.is_product and len(chain) < FROM_SCORES:
            whole = [each for each in step.inputs if tape[each].is_activation]
            if not whole:
                break
            if step.name in ("mul", "div") and isinstance(number := step.args[1], int | float):
                scale *= number if step.name == "mul" else 1 / number
            scores = max(whole, key=lambda each: math.prod(tape[each].shape))
            chain = [scores] if step.name in _MASKING else [*chain, scores]
        if step and step.is_product:
            yield _Scores(softmax, chain, scale)


def scale(span: Span) -> Iterator[Proposal]:
    def propose(value: int, expected: float, size: int, changes: Callable[[float], list[Change]]) -> Proposal:
        usual = (1.0, 1 / size, size**-0.5, expected / 2, expected * 1.1)
        return Proposal(Slip.ATTENTION_SCALE, value, changes, expected, usual=usual)

    def times(value: int, expected: float, number: float) -> list[Change]:
        return [Change(value, (value,), lambda tensor: tensor * (number / expected))]

    for step in (step for step in span.steps if step.is_attention):
        query, size = step.inputs[0], span.tape[step.inputs[0]].shape[-1]
        expected = step.argument("scale") or size**-0.5
        if query in (step.argument("key").value, step.argument("value").value):
            yield propose(step.outputs[0], expected, size, partial(lambda step, to: [rerun(step, scale=to)], step))
        else:  # which leaves the step itself free for another mask
            yield propose(step.outputs[0], expected, size, partial(times, query, expected))
    for scores in _written_out(span):
        product = span.tape[scores.unmasked[-1]].step
        assert product is not None
        size = span.tape[product.inputs[-1]].shape[-2]
        expected = scores.scale if scores.scale != 1 else _scale_of_operands(span, product)
        for value in [each for each in scores.unmasked if each in span.values][:1]:
            yield propose(value, expected, size, partial(times, value, expected))


def _scale_of_operands(span: Span, product: Step) -> float:
    factor = product.argument("alpha") or 1.0
    for operand in product.inputs[-2:]:
        step = span.tape[span.tape.origin(operand)].step
        if step and step.name in ("mul", "div") and isinstance(number := step.args[1], int | float):
            factor *= number if step.name == "mul" else 1 / number
    return factor


def mask(span: Span) -> Iterator[Proposal]:
    get = span.replayer.get
    for step in (step for step in span.steps if step.is_attention):
        name = "attn_mask" if step.name.endswith("for_cpu") else "attn_bias"
        query, key = get(step.inputs[0]), get(step.argument("key").value)
        added = query.new_zeros(1, 1, query.shape[-2], key.shape[-2])
        if (given := step.argument(name)) is not None:
            added = added + get(given.value)
        if step.argument("is_causal"):
            added = added.masked_fill(torch.ones_like(added, dtype=torch.bool).triu(1), -math.inf)
        for found, other in _other_masks(added):
            change = rerun(step, is_causal=False, **{name: other})
            yield Proposal(Slip.MASK, step.outputs[0], only(change), found=found)
    for scores in _written_out(span):
        result, raw = scores.softmax.outputs[0], scores.unmasked[0]
        masked = get(scores.softmax.inputs[0])
        if result in span.values and masked.ndim > 1 and get(raw).numel() == masked.numel():
            for found, other in _other_masks(masked - get(raw).reshape(masked.shape)):
                change = Change(result, (raw,), partial(lambda by, x: (x.reshape(by.shape) + by).softmax(-1), other))
                yield Proposal(Slip.MASK, result, only(change), found=found)


def _other_masks(added: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Each in the form of `added`, which is added to the scores. Masks that come to the same are given once."""
    seen = added > MASKED
    queries, keys = seen.shape[-2:]

    def causal(ahead: int = 0) -> torch.Tensor:
        return torch.ones(queries, keys, dtype=torch.bool, device=seen.device).tril(keys - queries + ahead)

    unpadded = seen.any(dim=-2, keepdim=True)
    is_causal = not (seen & ~causal()).any()
    variants = {"no padding mask": causal() if is_causal else seen | True, "inverted padding": ~unpadded}
    if is_causal:
        variants |= {
            "no causal mask": unpadded,
            "no mask": seen | True,
            "one ahead": unpadded & causal(1),
            "one behind": unpadded & causal(-1),
            "reversed": unpadded & ~causal(-1),
            "inverted": ~seen,
            "ignores the cache": unpadded & causal(queries - keys),
        }
    else:
        variants["causal"] = seen & causal()
    tried = [seen]
    for name, variant in variants.items():
        other = variant.expand(seen.shape)
        if other.any() and not any(torch.equal(other, each) for each in tried):
            tried.append(other)
            yield name, added.masked_fill(~seen, 0).masked_fill(~other, torch.finfo(added.dtype).min / 2)
