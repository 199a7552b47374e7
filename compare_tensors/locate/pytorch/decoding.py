"""A decoder against its export over a prefill and several steps, each side feeding on its own cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.pytorch import exporting
from compare_tensors.backends.pytorch.decoder import Names, Step, Tensors
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import as_array
from compare_tensors.backends.pytorch.reference import Reference
from compare_tensors.backends.pytorch.state import preserved
from compare_tensors.backends.runtime import RunError, Values
from compare_tensors.causes.calls import traps
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.core.wording import counted
from compare_tensors.locate.graph import jobs, masking, repro
from compare_tensors.locate.pytorch.verify import verify
from compare_tensors.model.precision import model_precision
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.results import Comparison, TensorResult, Unchecked
from compare_tensors.results.call_findings import Parted
from compare_tensors.results.changes import UseFormula
from compare_tensors.results.graph import Culprit
from compare_tensors.results.node_findings import Edited

MOST_STEPS = 4096


@dataclass(frozen=True)
class _Turn:
    """The prefill, or one step."""

    feeds_padding: bool
    example: Example  # with torch's cache
    outcome: TensorResult | Unchecked
    parted: Parted | None = None

    @property
    def ok(self) -> bool:
        return isinstance(self.outcome, TensorResult) and self.outcome.ok


def verify_decoder(module: Any, input_ids: Any, model: Any, steps: int, padded: bool, options: Options) -> Comparison:
    module, ids = getattr(module, "_orig_mod", module), _checked_ids(input_ids)
    _check_request(module, steps, options)
    with preserved(module, parameters=False):
        step = Step(module, ids)
    with (
        preserved(step, parameters=False),
        exporting.opened(_exported(step, ids) if model is None else model) as opened,
    ):
        backend = jobs.open_model(opened, options, "candidate")
        step.names = Names.in_export(backend.network, step.layers)
        decoding = _Decoding(step, backend, options)
        turns = list(decoding.turns(ids, torch.ones_like(ids), steps))
        if padded and all(turn.ok for turn in turns):
            turns += decoding.turns(*_left_padded(ids[0]), steps)
        with preserved(step, parameters=False) as snapshot:
            comparison = verify(Reference(step, snapshot), _worth_replaying(turns), backend, options, are_steps=True)
    return _with_turns(comparison, turns, steps, padded)


def _checked_ids(input_ids: Any) -> torch.Tensor:
    try:
        ids = torch.atleast_2d(torch.as_tensor(input_ids))
    except (TypeError, ValueError, RuntimeError):
        ids = torch.zeros(())
    if ids.ndim != 2 or ids.is_floating_point() or not len(ids) or ids.shape[1] < 2:
        raise UsageError("input_ids must be whole numbers of shape [batch, tokens], with two tokens or more")
    return ids.long()


def _check_request(module: object, steps: object, options: Options) -> None:
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"verify_decoder needs a torch.nn.Module, not a {type(module).__name__}")
    if traps.is_training(module):
        raise UsageError("the decoder is in training mode; call module.eval() first")
    if not isinstance(steps, int) or not 0 <= steps <= MOST_STEPS:
        raise UsageError(f"steps must be a whole number from 0 to {MOST_STEPS}, not {steps!r}")
    if options.inputs is not None or options.has_runtime:
        raise UsageError("verify_decoder makes its own inputs and runs onnxruntime; use verify_export for others")
    repro.check_folder(options.repro)


def _exported(step: Step, ids: torch.Tensor) -> Any:
    """Traced with a past and several new tokens, since the exporter fixes any length that is 0 or 1."""

    def example(batch: int, past: int, new: int) -> Example:
        tokens = ids[:1, :1].repeat(batch, past + new)
        inputs = step.inputs(tokens, torch.ones_like(tokens), None)
        inputs |= {step.names.of(role): inputs[step.names.of(role)][:, past:] for role in ("ids", "positions")}
        for name, empty in zip(step.names.past, step.empty, strict=True):
            inputs[name] = empty.new_zeros(batch, empty.shape[1], past, empty.shape[3])
        return Example((), inputs)

    return exporting.export(step, [example(2, 5, 3), example(3, 6, 4)], flat=True)


def _left_padded(prompt: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The prompt, and under it its first half at the right end. The mask hides whatever comes before that."""
    padding = len(prompt) // 2
    mask = torch.ones(2, len(prompt), dtype=prompt.dtype, device=prompt.device)
    mask[1, :padding] = 0
    return torch.stack([prompt, prompt.roll(padding)]), mask


class _Decoding:
    def __init__(self, step: Step, backend: OnnxBackend, options: Options) -> None:
        self.step, self.names, self.backend = step, step.names, backend
        self.options = replace(options, precision=options.precision or _narrow(model_precision(backend.network)))

    def turns(self, ids: torch.Tensor, mask: torch.Tensor, steps: int) -> Iterator[_Turn]:
        """Up to the first that fails. Both sides go on with the token that torch chooses."""
        ours: Tensors | None = None
        theirs: Values = {}
        is_padded = not bool(mask.all())
        for step in range(steps + 1):
            name = f"{self.names.logits} at {'padded ' * is_padded}{f'step {step}' if step else 'prefill'}"
            inputs = self.step.inputs(ids, mask, ours)
            ours, example = self._run_torch(inputs, name), Example((), inputs)
            feeds_padding = is_padded and not (step and self.names.past)
            try:
                theirs = self._run_model(inputs, theirs)
            except RunError as error:
                yield _Turn(feeds_padding, example, Unchecked(name, f"the model does not run: {error}"))
                return
            logits = as_array(ours[self.names.logits]), theirs[self.names.logits]
            result, place = self._judged(*logits, as_array(mask).astype(bool), name)
            parted = None
            if place is not None:
                row, position = place
                choices = [int(each[row, position - ids.shape[1]].argmax()) for each in logits]
                parted = Parted(step, is_padded, row, position, int(ids[row, position]), *choices)
            yield _Turn(feeds_padding, example, result, parted)
            if result.differs:
                return
            ids = torch.cat([ids, ours[self.names.logits][:, -1:].argmax(-1)], 1)
            mask = torch.cat([mask, mask.new_ones(len(mask), 1)], 1)

    def _run_torch(self, inputs: Tensors, name: str) -> Tensors:
        try:
            with torch.no_grad():
                return self.step(**inputs)
        except Exception as error:  # the user's code, as when the tokens outrun its positions
            raise UsageError(f"the decoder fails to give {name}: {type(error).__name__}: {error}") from error

    def _run_model(self, inputs: Tensors, earlier: Values) -> Values:
        declared = self.backend.network.inputs
        feeds = {name: as_array(inputs[name]).astype(declared[name].dtype) for name in declared}
        if earlier:
            feeds |= {name: earlier[output] for name, output in zip(self.names.past, self.names.present, strict=False)}
        return self.backend.untouched(feeds, self.options.candidate_optimization)

    def _judged(
        self, ours: np.ndarray, theirs: np.ndarray, mask: np.ndarray, name: str
    ) -> tuple[TensorResult, tuple[int, int] | None]:
        """The logits of the tokens that are no padding, and the row and position of the first that differs."""

        def verdict(reference: np.ndarray, candidate: np.ndarray) -> TensorResult:
            return judge(Pair(ArrayTensor(reference), ArrayTensor(candidate)), self.options, name)

        if ours.shape != theirs.shape:
            return verdict(ours, theirs), None
        seen = mask.shape[1] - ours.shape[1]
        positions, rows = np.nonzero(mask[:, seen:].T)
        ours, theirs = ours[rows, positions], theirs[rows, positions]
        result = verdict(ours, theirs)
        if not result.differs:
            return result, None
        worst = int(np.abs(ours.astype(np.float32) - theirs.astype(np.float32)).max(1).argmax())
        first = next((at for at in range(worst) if verdict(ours[at], theirs[at]).differs), worst)
        return result, (int(rows[first]), seen + int(positions[first]))


def _narrow(precision: str) -> str | None:
    return None if precision == "fp32" else precision


def _worth_replaying(turns: Sequence[_Turn]) -> list[Example]:
    """The prefill and the last turn, which is the first to fail if one does; then also the one before it.

    One that passes is left out if its new tokens include padding, whose rows may hold anything.
    """
    usable = [turn for turn in turns if not (turn.ok and turn.feeds_padding)]
    later = usable[1:][-1 if usable[-1].ok else -2 :]
    return [turn.example for turn in (usable[0], *later)]


def _with_turns(comparison: Comparison, turns: Sequence[_Turn], steps: int, padded: bool) -> Comparison:
    graph = comparison.graph
    assert graph is not None
    results = tuple(turn.outcome for turn in turns if isinstance(turn.outcome, TensorResult))
    unchecked = tuple(turn.outcome for turn in turns if isinstance(turn.outcome, Unchecked))
    culprits = tuple(_as_in_decoder(each) for each in graph.culprits if not _is_only_in_padding(each))
    notes = comparison.notes
    if all(turn.ok for turn in turns):
        batches = ", for the prompt and for a left-padded batch" if padded else ""
        notes = (f"The logits agree at the prefill and at {counted(steps, 'step')} after it{batches}.", *notes)
    return replace(
        comparison,
        tensors=(*results, *comparison.tensors),
        unchecked=(*unchecked, *comparison.unchecked),
        findings=(*(turn.parted for turn in turns if turn.parted), *comparison.findings),
        notes=notes,
        graph=replace(graph, culprits=culprits, outputs=(*(result.name for result in results), *graph.outputs)),
    )


def _is_only_in_padding(culprit: Culprit) -> bool:
    """Rows that are fully masked are those of the padding. A NaN there spreads, and any other value does not."""
    changes = (each.change for each in culprit.findings if isinstance(each, Edited))
    is_named = any(isinstance(change, UseFormula) and change.formula in masking.FINITE_ROWS for change in changes)
    return is_named and culprit.replay is not None and culprit.replay.severity < np.inf


def _as_in_decoder(culprit: Culprit) -> Culprit:
    if culprit.source is None:
        return culprit
    path = culprit.source.module.removeprefix("module.").removeprefix("decoder").removeprefix(".")
    return replace(culprit, source=replace(culprit.source, module=path))
