"""A request for a repair, checked and handed to the job that it calls for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from compare_tensors import readers
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike, check_outputs, is_path
from compare_tensors.locate.graph import jobs
from compare_tensors.options import Options
from compare_tensors.repairing import draft, trial
from compare_tensors.repairing.job import Job
from compare_tensors.results.repair import Repair

RUNTIME_OPTIONS = ("runtime", "runtime_command", "runtime_option", "runtime_timeout")
TAKEN = (
    *("min_cosine", "max_relative_l2", "max_kl", "class_axis", "only", "exclude", "names", "precision"),
    *("inputs", "dims", "seed", "custom_ops", "candidate_provider", "candidate_optimization", *RUNTIME_OPTIONS),
)


def repair(
    reference: Any, candidate: Any, options: Options, output: PathLike | None, sources: Sequence[PathLike]
) -> tuple[Repair, draft.Draft, list[PathLike]]:
    """Writes `output` if the repair succeeds. Also gives every file that was read, external weights among them."""
    _check(reference, candidate, options)
    plain = replace(options, **{name: getattr(Options(), name) for name in RUNTIME_OPTIONS})
    sides = [
        jobs.open_model(side, plain, role)
        for side, role in zip((reference, candidate), jobs.ROLES, strict=True)
        if side is not None
    ]
    read = [*sources, *(file for side in sides for file in draft.data_files(side.network.original))]
    if output is not None:
        check_output(output, read)
    with trial.staged(output) as staging:
        if candidate is None:
            from compare_tensors.repairing.around_runtime import repair_around

            outcome, model = repair_around(sides[0], options, staging)
        else:
            outcome, model = Job(sides[0], sides[1], options, staging).run()
        if outcome.ok:
            staging.publish()
    return outcome, model.detached() if output is None else model, read


def check_output(output: PathLike, sources: Sequence[PathLike]) -> None:
    check_outputs([output, draft.data_path(Path(output).resolve())], sources)


def _check(reference: Any, candidate: Any, options: Options) -> None:
    for name, default in vars(Options()).items():
        value = getattr(options, name)
        if name not in TAKEN and (value is not None if default is None else value != default):
            budgets = "its budgets are --max-relative-l2, --min-cosine and --max-kl"
            raise UsageError(f"repair takes no --{name.replace('_', '-')}; {budgets}")
    has_runtime = options.has_runtime
    if has_runtime == (candidate is not None):
        raise UsageError("repair needs either a candidate model or --runtime, and not both")
    for side in (reference,) if has_runtime else (reference, candidate):
        if is_path(side) and Path(side).is_file() and readers.model_kind(side) != "onnx":
            raise UsageError(f"{side}: not an ONNX model; repair works on two of those, or on one and --runtime")
        if not is_path(side) and not isinstance(side, onnx.ModelProto):
            raise UsageError(f"repair takes ONNX models or their paths, not a {type(side).__name__}")
