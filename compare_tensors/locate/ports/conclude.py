"""What a walk found, as a comparison."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from compare_tensors.backends.pytorch.runnable import Outputs, Runnable
from compare_tensors.core.wording import listed
from compare_tensors.locate.ports import gradients, outputs
from compare_tensors.locate.ports.culprits import culprits, step_name
from compare_tensors.locate.ports.walk import Walk
from compare_tensors.locate.single import explain
from compare_tensors.match.ports.index import ranked
from compare_tensors.noise.ports import row_miss
from compare_tensors.options import Options
from compare_tensors.replay.tape import REFUSALS, Replayer, as_numbers
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.graph import GraphResult, Step

# For each of the module's outputs, the other side's name and values.
Found = Mapping[str, tuple[str, torch.Tensor | np.ndarray]]


@dataclass
class Replayed:
    side: Runnable
    plain: Outputs  # of an ordinary run
    replayer: Replayer
    taped: Mapping[str, tuple[int, torch.Tensor]]
    failure: str = ""  # why there is no tape


def dumped_outputs(ours: Replayed, walk: Walk) -> Found:
    """In the module's layout. What a dump calls its output counts as that, even if another of its tensors pairs."""
    found = {}
    named = walk.other.output
    for name, (value, tensor) in ours.taped.items():
        shape, source = tuple(tensor.shape), walk.tape.origin(value)
        partner = walk.pairing.partners.get(value)
        if partner is None and math.prod(walk.tape[source].shape) == tensor.numel():
            copies = (each for each in range(source, value) if each in walk.pairing.partners)
            partner = next((walk.pairing.partners[each] for each in copies if walk.tape.origin(each) == source), None)
        if named and named.key not in walk.pairing.used and math.prod(named.shape) == tensor.numel():
            partner, named = ranked(as_numbers(tensor), [named])[0], None
        if partner is not None:
            if partner.layout.columns is None and value not in walk.pairing.partners:
                partner = ranked(as_numbers(tensor), [partner.entry])[0]
            found[name] = partner.entry.name, partner.read(shape)
    return found


def concluded(
    ours: Replayed, walk: Walk, found: Found, label: str, options: Options, theirs: Replayed | None = None
) -> Comparison:
    is_reference = ours.side.role == "reference"
    if walk.rounding.is_coarse:
        options = replace(options, precision=walk.rounding.precision)
    is_faithful = not walk.faults or _is_faithful(ours, walk)
    blamed = culprits(walk, "candidate" if is_reference else "reference", options) if is_faithful else []
    results = []
    for name, (other, values) in found.items():
        reference, candidate = (ours.plain[name], values) if is_reference else (values, ours.plain[name])
        result = outputs.compared(name, reference, candidate, other, options)
        results.append(_with_walk(result, ours, walk, options))
    if not blamed:
        results[:] = [explain(each, options) if each is _worst(results) else each for each in results]
    working = [value for value in walk.order if (step := walk.tape[value].step) and not step.is_copy]
    graph = GraphResult(
        nodes=len(working),
        checked=sum(value in walk.checked for value in working),
        culprits=tuple(blamed),
        steps=tuple(_steps(walk)),
        outputs=tuple(result.name for result in results),
        precision=walk.rounding.precision,
        is_port=True,
    )
    entries = walk.other.index.entries if theirs is None else []
    spare = tuple(
        each.name for each in entries if each.key not in walk.pairing.used and each.name not in dict(found.values())
    )
    sides_run = [ours, *([theirs] if theirs else [])]
    return Comparison(
        tuple(results),
        reference=ours.side.label if is_reference else label,
        candidate=label if is_reference else ours.side.label,
        only_reference=() if is_reference else spare,
        only_candidate=spare if is_reference else (),
        unchecked=(*_unchecked(sides_run, walk, is_faithful, spare), *walk.other.unread),
        notes=tuple(_notes(sides_run, bool(blamed) or not all(result.ok for result in results))),
        graph=graph,
    )


def _worst(results: list[TensorResult]) -> TensorResult:
    return max(results, key=lambda result: (result.differs, result.severity))


def _with_walk(result: TensorResult, ours: Replayed, walk: Walk, options: Options) -> TensorResult:
    """Some gradients, such as that of a key's bias, are nothing but rounding. Only the walk knows how large that is."""
    is_gradient = result.name.endswith(gradients.SUFFIX) and result.name in ours.taped
    if result.ok or not is_gradient or walk.faults or options.tolerance_stated or result.stats is None:
        return result
    is_sound = ours.taped[result.name][0] in walk.checked and not result.stats.mismatched_nonfinite
    return result.passed() if is_sound else result


def _is_faithful(ours: Replayed, walk: Walk) -> bool:
    """A kernel that writes to memory behind torch's back is missing from the tape, and would look like a fault."""
    replayer = Replayer(walk.tape)
    try:
        with torch.no_grad(), torch._C._DisableAutocast():
            misses = [
                row_miss(replayer.array(value), as_numbers(tensor))
                for name, (value, tensor) in ours.taped.items()
                if value in walk.outputs and not name.endswith(gradients.SUFFIX)
            ]
    except REFUSALS:
        return False
    return all(each.l2 <= walk.rounding.reach() for each in misses)


def _steps(walk: Walk) -> list[Step]:
    at_fault = {fault.pair.value for fault in walk.faults}
    steps = []
    for value, error in sorted(walk.errors.items()):
        if step := walk.tape[value].step:
            name = walk.pairing.partners[value].entry.name
            steps.append(Step(step_name(step), step.name, name, error, None, value in at_fault))
    return steps


def _unchecked(sides: list[Replayed], walk: Walk, is_faithful: bool, spare: tuple[str, ...]) -> list[Unchecked]:
    found = [Unchecked(name, reason) for each in sides for name, reason in each.side.unread.items()]
    role = sides[0].side.role
    if sides[0].failure or not is_faithful or walk.stopped:
        why = sides[0].failure or walk.stopped or "run again, its steps do not give its outputs"
        found.append(Unchecked(f"the {role}'s steps", f"they cannot all be replayed ({why})"))
    elif not sides[1:]:
        rest = [entry.name for entry in walk.leftovers() if entry.name in spare] if walk.unvouched() else []
        rest += (
            [output.name] if (output := walk.other.output) and output.name in spare and output.name not in rest else []
        )
        if rest:
            reason = f"no tensor of the {role} has such values, in any layout; dump the tensors just before, too"
            found.append(Unchecked(listed(rest, 3), reason))
    return found


def _notes(sides: list[Replayed], differs: bool) -> list[str]:
    notes = []
    for each in sides if differs else ():
        if each.replayer.tape.draws_random_numbers:
            is_training = any(part.training for part in each.side.module.modules())
            notes.append(
                f"The {each.side.role} draws random numbers{', in training mode; call .eval()' if is_training else ''}."
            )
    return notes
