"""The steps of following a port: run both sides, walk the module, and gather what was found."""

import inspect
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from compare_tensors import readers
from compare_tensors.backends.pytorch.examples import Example, examples_of
from compare_tensors.backends.pytorch.recording import submodule_outputs
from compare_tensors.backends.pytorch.runnable import Outputs, Runnable, Sequel
from compare_tensors.backends.pytorch.state import preserved
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import is_path
from compare_tensors.core.tensor import Tensor, TensorSet
from compare_tensors.core.wording import listed
from compare_tensors.locate.ports import first_token, gradients, outputs, slight
from compare_tensors.locate.ports.conclude import Replayed, concluded, dumped_outputs
from compare_tensors.locate.ports.other import Other, of_dump
from compare_tensors.locate.ports.walk import Walk
from compare_tensors.match.names import matches_some, selected
from compare_tensors.match.ports.index import Partner, entry_of, ranked
from compare_tensors.match.ports.layouts import Layout
from compare_tensors.noise.distance import coarsest
from compare_tensors.noise.ports import Rounding
from compare_tensors.options import MODEL_OPTIONS, Options
from compare_tensors.readers.memory import as_side
from compare_tensors.replay.tape import KEPT, Replayer, as_numbers
from compare_tensors.results import Comparison
from compare_tensors.results.graph import Trap

_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}
_NOT_FOR_PORTS = (
    *(name for name in MODEL_OPTIONS if name != "inputs"),
    "graph",
    "names",
    "transpose",
    "scheduler",
)


def compare(reference: Any, candidate: Any, options: Options) -> Comparison:
    for name in _NOT_FOR_PORTS:
        if getattr(options, name):
            raise UsageError(
                f"{name} does not apply to a module and its port, whose tensors pair by value; leave it out"
            )
    sides = [
        Runnable(side, role) if callable(side) else side
        for side, role in ((reference, "reference"), (candidate, "candidate"))
    ]
    ours, theirs = sides if callable(reference) else sides[::-1]
    with np.errstate(all="ignore"):
        if isinstance(theirs, Runnable):
            return _two_modules(ours, theirs, _example(ours, options.inputs, {}), options)
        if options.backward:
            raise UsageError("backward=True needs two modules or functions; a dump has no backward pass to run")
        dump = _opened(theirs, options)
        example = _example(ours, options.inputs, dump)
        other = of_dump(dump, _chosen(dump, options, "the dump's tensors"))
        follow = partial(
            _against_dump,
            ours,
            other=other,
            label=os.fspath(theirs) if is_path(theirs) else "the dump",
            options=options,
        )
        comparison = first_token.followed(follow, ours, example, other)
    if comparison.graph and not (comparison.graph.steps or comparison.graph.culprits):
        raise UsageError(
            f"none of the dump's {len(dump):,} tensors is one that the {ours.role} computes; check that both had"
            " the same inputs and weights, and that the dump records its shapes"
        )
    return comparison


def _chosen(names: Collection[str], options: Options, what: str) -> set[str]:
    for pattern in options.only:
        if not matches_some(pattern, names):
            raise UsageError(f"only={pattern!r} matches none of {what}, which are {listed(list(names), 6)}")
    chosen = {name for name in names if selected(name, options)}
    if names and not chosen:
        raise UsageError(f"exclude= leaves none of {what} to compare")
    return chosen


def _opened(side: Any, options: Options) -> TensorSet:
    opened = readers.open_side(side if is_path(side) else as_side(side), options.dtype, options.shape)
    return TensorSet({"output": lambda: opened}, ordered=True) if isinstance(opened, Tensor) else opened


def _example(side: Runnable, given: Any, dump: Mapping[str, Tensor]) -> Example:
    """Without `inputs`, they are the dump's tensors that are named after the arguments."""
    holder: Any = side.call if hasattr(side.call, "forward") else _Forward(side.call)
    if given is None:
        given = {name: dump[name].array() for name in _argument_names(holder) if name in dump}
        if not given:
            raise UsageError("a module needs something to run on; give inputs=x, inputs=(x, y) or inputs={'name': x}")
    elif is_path(given):
        loaded = readers.load(given)
        given = dict(loaded) if isinstance(loaded, Mapping) else loaded
    first, *more = examples_of(holder, given, None, None)
    if more:
        raise UsageError("a port is followed on one set of inputs at a time; call compare once for each")
    return first


class _Forward:
    """A function, in the form in which `examples_of` reads a module's signature."""

    def __init__(self, call: Any) -> None:
        self.forward = call


def _argument_names(holder: Any) -> Sequence[str]:
    try:
        return list(inspect.signature(holder.forward).parameters)
    except ValueError:
        return []


def _replayed(side: Runnable, example: Example, sequel: Sequel | None = None, other: Other | None = None) -> Replayed:
    """A backward pass reads the activations of every layer, so for that they are all kept."""
    plain = side.run(example, sequel)
    replayer = Replayer(side.new_tape(), math.inf if sequel else KEPT)
    if other is not None:
        other.listen(replayer)
    try:
        return Replayed(side, plain, replayer, side.record(replayer.tape, example, sequel))
    except Exception as error:  # it has just run, so it is the tape that cannot hold it: nested tensors, say
        return Replayed(
            side, plain, Replayer(side.new_tape()), {}, f"{type(error).__name__}: {error}".partition("\n")[0]
        )


def _walked(
    ours: Replayed, other: Other, partners: Mapping[str, Partner | None], options: Options, **more: Any
) -> Walk:
    tapes = filter(None, [ours.replayer.tape, other.tape])
    used = {_PRECISIONS.get(value.dtype, "fp32") for tape in tapes for value in tape if value.readers or value.step}
    rounding = Rounding(
        coarsest([options.precision] if options.precision else used | other.precisions), other.tape is None
    )
    ends = {ours.taped[name][0]: partner for name, partner in partners.items() if name in ours.taped}
    walk = Walk(ours.replayer, other, rounding, ends, options.diagnose, **more)
    with torch.no_grad(), torch._C._DisableAutocast():  # the tape has the casts
        walk.run()
    return walk


def _against_dump(side: Runnable, example: Example, other: Other, label: str, options: Options) -> Comparison:
    ours = _replayed(side, example)
    if last_tokens := [name for name, each in ours.plain.items() if _has_only_last_token(other, each)]:
        side.last_tokens = last_tokens
        ours = _replayed(side, example)
    if ours.failure:
        raise UsageError(
            f"the {side.role} cannot be followed step by step ({ours.failure}); compare its ct.record instead"
        )
    walk = _walked(ours, other, dict.fromkeys(ours.plain), options)
    return concluded(ours, walk, dumped_outputs(ours, walk), label, options)


def _has_only_last_token(other: Other, output: torch.Tensor) -> bool:
    """A decoder that generates text works out the logits of no other."""
    if output.ndim < 2 or not output.numel() or other.index.of_size(output.numel()):
        return False
    return any(
        entry.shape[-1:] == output.shape[-1:] for entry in other.index.of_size(output.numel() // output.shape[-2])
    )


def _two_modules(reference: Runnable, candidate: Runnable, example: Example, options: Options) -> Comparison:
    forward = _Modules(reference, candidate, example, options)
    comparison = first_token.followed(forward.follow, reference, example, forward.other)
    if comparison.verdict == "differ" and (
        trapped := _in_training(comparison, [reference, candidate], example, options)
    ):
        return trapped
    if not options.backward:
        return comparison
    if comparison.verdict == "differ":
        return replace(comparison, notes=(*comparison.notes, "Gradients are compared once the forward passes agree."))
    names = [
        [result.name for result in comparison.tensors],
        [each.name_candidate or each.name for each in comparison.tensors],
    ]
    sequels, unpaired = gradients.sequels([reference, candidate], example, names)
    comparison = _Modules(reference, candidate, example, options, sequels).follow(example)
    return replace(comparison, unchecked=(*comparison.unchecked, *unpaired))


def _in_training(
    comparison: Comparison, sides: Sequence[Runnable], example: Example, options: Options
) -> Comparison | None:
    """If dropout or a batch's statistics are all that is wrong."""
    roles = [side.role for side in sides if any(part.training for part in side.module.modules())]
    if not roles or comparison.graph is None or all(result.ok for result in comparison.tensors):
        return None
    with preserved(sides[0].module, parameters=False), preserved(sides[1].module, parameters=False):
        for side in sides:
            side.module.eval()
        ours, theirs = (side.run(example) for side in sides)
    pairs = outputs.paired(ours, theirs).items()
    if not all(outputs.compared(name, ours[name], theirs[other], other, options).ok for name, other in pairs):
        return None
    graph = replace(comparison.graph, culprits=(), steps=(), trap=Trap.ONLY_TRAINING)
    return replace(comparison, graph=graph, notes=(f"Call .eval() on the {' and the '.join(roles)}.",))


@dataclass
class _Modules:
    reference: Runnable
    candidate: Runnable
    example: Example
    options: Options
    sequels: Sequence[Sequel | None] = (None, None)

    def __post_init__(self) -> None:
        self.other = Other()
        self.theirs = _replayed(self.candidate, self.example, self.sequels[1], self.other)

    def follow(self, example: Example) -> Comparison:
        """The reference runs on `example`."""
        ours = _replayed(self.reference, example, self.sequels[0])
        taped = {name: tensor for name, (_, tensor) in self.theirs.taped.items()}
        if self.theirs.failure:
            why = f"The candidate cannot be followed step by step ({self.theirs.failure})"
        else:
            comparison = self._compared(ours, self.other, taped)
            is_same_run = all(torch.equal(tensor, self.theirs.plain[name]) for name, tensor in taped.items())
            if is_same_run or comparison.verdict == "match" or (comparison.graph and comparison.graph.culprits):
                return comparison
            why = "Run step by step the candidate has no fault, but it computes otherwise when it is compiled or fused"
            ours.replayer = Replayer(ours.replayer.tape, ours.replayer.kept)
        comparison = self._compared(ours, self._submodule_outputs(), self.theirs.plain)
        return replace(comparison, notes=(f"{why}, so the outputs of its submodules were compared.", *comparison.notes))

    def _submodule_outputs(self) -> Other:
        arrays: dict[str, np.ndarray] = {}
        with submodule_outputs(self.candidate.module, lambda name, values: arrays.update({name: np.array(values)})):
            self.candidate.run(self.example)
        return of_dump(_opened(arrays, Options()) if arrays else TensorSet({}), arrays)

    def _compared(self, ours: Replayed, other: Other, theirs: Outputs) -> Comparison:
        every = outputs.paired(ours.plain, theirs)
        chosen = _chosen(ours.plain, self.options, "the outputs")
        chosen |= {name for name in ours.plain if self.sequels[0] and name.endswith(gradients.SUFFIX)}
        pairs = {name: other for name, other in every.items() if name in chosen}
        partners = {name: self._partner(ours.plain[name], other, pairs[name], theirs) for name in pairs}
        walk = _walked(ours, other, partners, self.options, most_faults=1 if self.sequels[0] else math.inf)
        found = {name: (pairs[name], self.theirs.plain[pairs[name]]) for name in pairs}
        comparison = concluded(ours, walk, found, self.candidate.label, self.options, self.theirs)
        only_ours = tuple(name for name in ours.plain if name in chosen and name not in pairs)
        only_theirs = tuple(name for name in theirs if name not in every.values())
        is_lacking = not pairs or not (self.options.common or all(outputs.is_optional(n, theirs) for n in only_ours))
        assert comparison.graph is not None
        graph = replace(comparison.graph, lacks_output=is_lacking)
        if not graph.culprits and not self.sequels[0] and (hidden := slight.hidden_slips(walk, self.options)):
            graph = replace(graph, culprits=tuple(hidden))
            note = f"Rounding in {graph.precision} hides this, so the steps of both sides were run again in fp32."
            comparison = replace(comparison, notes=(note, *comparison.notes))
        return replace(comparison, graph=graph, only_reference=only_ours, only_candidate=only_theirs)

    def _partner(self, ours: torch.Tensor, other: Other, name: str, theirs: Outputs) -> Partner | None:
        if ours.numel() != theirs[name].numel() or not ours.numel():
            return None
        values = as_numbers(theirs[name])
        value = self.theirs.taped[name][0] if other.tape else len(other.index.entries)
        entry = entry_of(other.keys.get(value, value), name, values, values.copy)
        return Partner(entry, Layout()) if ours.shape == values.shape else ranked(as_numbers(ours).real, [entry])[0]
