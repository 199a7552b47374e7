"""Running each model whole, as its users do. Running it node by node undoes fusion, and can make a bug vanish."""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values, is_array, is_float
from compare_tensors.backends.store import LARGE, Store
from compare_tensors.core import native
from compare_tensors.core.tensor import ArrayTensor, Pair, Tensor
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph.examine import Run
from compare_tensors.match.layout import as_stored
from compare_tensors.model.precision import model_precision
from compare_tensors.noise import judge
from compare_tensors.noise.distance import coarsest, size
from compare_tensors.noise.precision import FP32
from compare_tensors.options import Options
from compare_tensors.replay.trace import Trace
from compare_tensors.results import TensorResult
from compare_tensors.results.run_findings import OptimizerBreaks, OptimizerChanges


@dataclass(frozen=True)
class Whole:
    backend: OnnxBackend
    inputs: Values
    level: str | None  # as stated
    outputs: Future[Mapping[str, Tensor]]


@contextmanager
def started(*models: tuple[OnnxBackend, Values, str | None]) -> Iterator[list[Whole]]:
    """Runs each on its inputs at its level, in turn. onnxruntime releases the GIL, so the walk goes on meanwhile."""
    with native.background() as pool:
        wholes = [Whole(*model, pool.submit(_run_whole, *model)) for model in models]
        if any(getattr(value, "nbytes", 0) >= LARGE for whole in wholes for value in whole.inputs.values()):
            wait([whole.outputs for whole in wholes])  # or its tensors and the walk's would be held at once
        yield wholes


def _run_whole(backend: OnnxBackend, inputs: Values, level: str | None) -> Mapping[str, Tensor]:
    """The outputs that are tensors of numbers."""
    store = Store()
    for name, value in backend.untouched(inputs, level).items():
        if is_array(value):
            store.add(name, value)
    return store


Outputs = dict[str, Tensor]


@dataclass
class _Troubles:
    failures: dict[str, str] = field(default_factory=dict)  # a model's label -> why it does not run whole
    changes: list[OptimizerChanges] = field(default_factory=list)


def judge_outputs(run: Run, ours: Whole | None = None, theirs: Whole | None = None) -> None:
    """Settles the verdict on each output. The whole run counts where it was asked for, or parts from the stepwise."""
    trace = run.trace
    names = [name for name in trace.network.outputs if name in run.tensors and name in trace.outputs]
    stepwise: list[Outputs] = [
        {name: ArrayTensor(trace.outputs[name]) for name in names},
        {name: trace.paired_tensors[name].tensor for name in names},
    ]
    troubles = _Troubles()
    our_outputs, ours_count = _outputs(run, ours, stepwise[0], troubles, is_other=False)
    their_outputs, theirs_count = _outputs(run, theirs, stepwise[1], troubles, is_other=True)
    judged = [our_outputs, their_outputs] if ours_count or theirs_count else stepwise  # like with like
    precision = _precision(trace)

    def judge_at(sides: Sequence[Mapping[str, Tensor]], name: str) -> TensorResult:
        other = sides[1][name]
        return trace.judge(as_stored(sides[0][name].array(), other.dtype), other, name, precision)

    for name in names:
        result = judge_at(judged, name)
        if result.identical and theirs is not None:  # only the runs that the user makes can be called so
            result = judge_at([our_outputs, their_outputs], name)
        elif not result.ok and not run.faults and (lenient := judge_at([our_outputs, their_outputs], name)).ok:
            result = lenient
        if not result.ok and not run.faults and _cancels(trace, result):
            result = replace(result.passed(), noise=None)
        run.tensors[name] = replace(result, name_candidate=run.tensors[name].name_candidate)
    differing = [name for name in names if not run.tensors[name].ok]
    if run.faults or differing:
        run.findings += troubles.changes
    if differing and theirs is not None:
        _blame_optimizer(run, theirs, {name: our_outputs[name] for name in differing})
    _try_precision(run, {name: Pair(judged[0][name], judged[1][name]) for name in differing})
    for label, reason in troubles.failures.items():
        run.give_up(label, {name: reason for name in names if name in run.tensors and run.tensors[name].ok})
        run.unrunnable = label


def _blame_optimizer(run: Run, theirs: Whole, ours: Outputs) -> None:
    """If outputs that differ at the level that was asked for agree without it."""
    trace = run.trace
    if theirs.level is None or (plain := _unoptimized(theirs)) is None:
        return
    plain_outputs = _named(plain, {name: trace.paired_tensors[name].key for name in ours}, {})
    parted = _parted(theirs, ours, plain_outputs)
    if cured := tuple(name for name in plain_outputs if name not in parted):
        run.findings.append(OptimizerChanges(theirs.backend.label, theirs.level, cured))


def _try_precision(run: Run, differing: Mapping[str, Pair]) -> None:
    """The report advises --precision only if that would do."""
    trace, narrow = run.trace, run.trace.other_side.narrow
    if narrow is not None and run.findings == [narrow] and not run.faults and not trace.left_out:
        results = (
            trace.judge(pair.reference.array(), pair.candidate, name, narrow.precision)
            for name, pair in differing.items()
        )
        run.findings[run.findings.index(narrow)] = replace(narrow, explains_outputs=all(each.ok for each in results))


def _cancels(trace: Trace, result: TensorResult) -> bool:
    """Whether an output is what is left of far larger values, and is off by no more than their rounding."""
    stats = result.stats
    sizes = [size(value, False) for value in trace.inputs.values() if is_float(value)]
    if stats is None or stats.mismatched_nonfinite or trace.options.tolerance_stated or trace.other_side.narrow:
        return False
    if (stats.max_abs or 0) > FP32.unit * max(sizes, default=0) or trace.network.inputs.keys() - trace.inputs.keys():
        return False
    span = trace.replayable(result.name, through=lambda _: True)
    if span.precision not in ("fp32", "fp64") or not is_float(span.baseline) or span.before.l2 == math.inf:
        return False
    bound = span.bound()
    return bound.admits(span.wanted) and not bound.outside(span.wanted).any()


def _precision(trace: Trace) -> str:
    """A precision that we had to find excuses a side's nodes, but not its outputs."""
    if trace.other_side.narrow is not None:
        return trace.network_precision
    return coarsest((trace.network_precision, *(each.precision for each in trace.paired_tensors.values())))


def _outputs(
    run: Run, whole: Whole | None, stepwise: Outputs, troubles: _Troubles, is_other: bool
) -> tuple[Outputs, bool]:
    """One side's outputs, from its whole run if there is one, and whether those count in place of the stepwise."""
    trace = run.trace
    is_repeatable = not run.unrunnable and not any(each.unchecked for each in trace.paired_tensors.values())
    if whole is None or not stepwise or not is_repeatable:
        return stepwise, False
    keys = {name: trace.paired_tensors[name].key if is_other else name for name in stepwise}
    try:
        values = whole.outputs.result()
    except RunError as error:
        _account_for_failure(run, whole, error, troubles, is_candidate=is_other != trace.other_side.is_reference)
        return stepwise, False
    outputs = _named(values, keys, stepwise)
    if parted := _parted(whole, outputs, stepwise):
        plain, label = _unoptimized(whole), whole.backend.label
        if plain is not None and not _parted(whole, _named(plain, keys, stepwise), stepwise):
            troubles.changes.append(OptimizerChanges(label, whole.level or "all", tuple(parted)))
        is_half = model_precision(whole.backend.network) == "fp16"
        why = "onnxruntime on CPU keeps float32 copies between nodes" if is_half else "fusion changes the result"
        run.notes.append(
            f"Run whole (optimisation {whole.level or 'all'}), {label} gives other values of {listed(parted)} "
            f"than it does node by node: {why}."
        )
    return outputs, bool(parted) or whole.level is not None or whole.backend.runtime.is_on_device


def _account_for_failure(run: Run, whole: Whole, error: RunError, troubles: _Troubles, is_candidate: bool) -> None:
    backend = whole.backend
    if backend.narrowed or (backend.by_specification and error.lacks_kernel):  # that is a gap in the runtime
        return
    if (is_candidate or whole.level is not None) and _unoptimized(whole) is not None:
        run.findings.append(OptimizerBreaks(backend.label, whole.level or "all", str(error)))
    if is_candidate or (run.faults and not backend.by_specification):
        troubles.failures[backend.label] = f"the nodes of {backend.label} run one at a time, but not whole ({error})"
    elif not backend.by_specification:
        run.notes.append(f"{backend.runtime.name} cannot run {backend.label} as a whole ({error}).")


def _unoptimized(whole: Whole) -> Mapping[str, Tensor] | None:
    """None if that is how it ran, or if it fails so too."""
    with suppress(RunError):
        return None if whole.level == "none" else _run_whole(whole.backend, whole.inputs, "none")
    return None


def _named(values: Mapping[str, Tensor], keys: Mapping[str, str], stepwise: Outputs) -> Outputs:
    return stepwise | {name: values[key] for name, key in keys.items() if key in values}


def _parted(whole: Whole, outputs: Outputs, stepwise: Outputs) -> list[str]:
    options = Options(precision=model_precision(whole.backend.network), drift=True)
    return [name for name in stepwise if not judge(Pair(stepwise[name], outputs[name]), options).ok]
