"""Running each model whole, as its users do. Running it node by node undoes fusion, and can make a bug vanish."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values, is_array
from compare_tensors.core.tensor import ArrayTensor, Pair, Tensor
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph.examine import Run
from compare_tensors.match.layout import as_stored
from compare_tensors.model.precision import model_precision
from compare_tensors.noise import judge
from compare_tensors.noise.distance import coarsest
from compare_tensors.options import Options
from compare_tensors.replay.trace import Trace, is_widened
from compare_tensors.results import TensorResult


@dataclass(frozen=True)
class Whole:
    backend: OnnxBackend
    level: str | None  # as stated
    outputs: Future[Values]


@contextmanager
def started(*models: tuple[OnnxBackend, Values, str | None]) -> Iterator[list[Whole]]:
    """Runs each on its inputs at its level, in turn. onnxruntime releases the GIL, so the walk goes on meanwhile."""
    pool = ThreadPoolExecutor(1)
    try:
        yield [
            Whole(backend, level, pool.submit(backend.untouched, inputs, level)) for backend, inputs, level in models
        ]
    finally:
        pool.shutdown(cancel_futures=True)


Outputs = dict[str, Tensor]


def judge_outputs(run: Run, ours: Whole | None = None, theirs: Whole | None = None) -> None:
    """Settles the verdict on each output. The whole run counts where it was asked for, or parts from the stepwise."""
    trace = run.trace
    names = [name for name in trace.network.outputs if name in run.tensors and name in trace.outputs]
    stepwise: list[Outputs] = [
        {name: ArrayTensor(trace.outputs[name]) for name in names},
        {name: trace.paired_tensors[name].tensor for name in names},
    ]
    failures: dict[str, str] = {}
    our_outputs, ours_count = _outputs(run, ours, stepwise[0], failures, is_other=False)
    their_outputs, theirs_count = _outputs(run, theirs, stepwise[1], failures, is_other=True)
    judged = [our_outputs, their_outputs] if ours_count or theirs_count else stepwise  # like with like
    precision = _precision(trace, has_second_model=theirs is not None)

    def judge_at(sides: Sequence[Mapping[str, Tensor]], name: str) -> TensorResult:
        other = sides[1][name]
        return trace.judge(as_stored(sides[0][name].array(), other.dtype), other, name, precision)

    for name in names:
        result = judge_at(judged, name)
        if not result.ok and not run.faults and (lenient := judge_at([our_outputs, their_outputs], name)).ok:
            result = lenient
        run.tensors[name] = replace(result, name_candidate=run.tensors[name].name_candidate)
    for label, reason in failures.items():
        run.give_up(label, {name: reason for name in names if name in run.tensors and run.tensors[name].ok})
        run.unrunnable = label


def _precision(trace: Trace, has_second_model: bool) -> str:
    """A precision that only a dump's values show excuses its nodes, but not its outputs."""
    if not has_second_model and trace.options.precision is None and is_widened(trace):
        return trace.network_precision
    return coarsest((trace.network_precision, *(each.precision for each in trace.paired_tensors.values())))


def _outputs(
    run: Run, whole: Whole | None, stepwise: Outputs, failures: dict[str, str], is_other: bool
) -> tuple[Outputs, bool]:
    """One side's outputs, from its whole run if there is one, and whether those count. A failure joins `failures`."""
    trace = run.trace
    is_repeatable = not run.unrunnable and not any(each.unchecked for each in trace.paired_tensors.values())
    if whole is None or not stepwise or not is_repeatable:
        return stepwise, False
    keys = {name: trace.paired_tensors[name].key if is_other else name for name in stepwise}
    try:
        return _run_whole(run, whole, keys, stepwise)
    except RunError as error:
        label, is_candidate = whole.backend.label, is_other != trace.other_side.is_reference
        if whole.backend.narrowed:
            return stepwise, False
        if is_candidate or run.faults:
            failures[label] = f"the nodes of {label} run one at a time, but not as a whole ({error})"
        else:
            run.notes.append(f"{whole.backend.runtime.name} cannot run {label} as a whole ({error}).")
        return stepwise, False


def _run_whole(
    run: Run, whole: Whole, keys: dict[str, str], stepwise: dict[str, Tensor]
) -> tuple[dict[str, Tensor], bool]:
    """The outputs, and whether they are to be judged in place of the stepwise ones."""
    network, level = whole.backend.network, whole.level or "all"
    values = whole.outputs.result()
    outputs = stepwise | {name: ArrayTensor(values[key]) for name, key in keys.items() if is_array(values.get(key))}
    options = Options(precision=model_precision(network), drift=True)
    parted = [name for name in keys if not judge(Pair(stepwise[name], outputs[name]), options).ok]
    if parted:
        is_half = options.precision == "fp16"
        why = "onnxruntime on CPU keeps float32 copies between nodes" if is_half else "fusion changes the result"
        run.notes.append(
            f"Run whole (optimisation {level}), {network.label} gives other values of {listed(parted)} "
            f"than it does node by node: {why}."
        )
    return outputs, bool(parted) or whole.level is not None
