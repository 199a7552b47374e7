"""Running each model whole, as its users do. Running it node by node undoes fusion, and can make a bug vanish."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from compare_tensors.backends.ort.executor import Executor, Values, is_array
from compare_tensors.backends.ort.runtime import DEFAULT_LEVEL, RunError
from compare_tensors.core.tensor import ArrayTensor, Pair, Tensor
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph.examine import Run
from compare_tensors.match.layout import as_stored
from compare_tensors.model.precision import model_precision
from compare_tensors.noise import judge
from compare_tensors.noise.distance import coarsest
from compare_tensors.options import Options
from compare_tensors.replay.trace import is_widened
from compare_tensors.results import TensorResult


@dataclass(frozen=True)
class Whole:
    executor: Executor
    level: str | None  # as stated
    outputs: Future[Values]


@contextmanager
def started(*models: tuple[Executor, Values, str | None]) -> Iterator[list[Whole]]:
    """Runs each on its inputs at its level, in turn. onnxruntime releases the GIL, so the walk goes on meanwhile."""
    pool = ThreadPoolExecutor(1)
    try:
        yield [
            Whole(executor, level, pool.submit(executor.untouched, inputs, level or DEFAULT_LEVEL))
            for executor, inputs, level in models
        ]
    finally:
        pool.shutdown(cancel_futures=True)


def judge_outputs(run: Run, ours: Whole | None = None, theirs: Whole | None = None) -> None:
    """Settles the verdict on each output. The whole run counts where it was asked for, or parts from the stepwise."""
    trace = run.trace
    names = [name for name in trace.network.outputs if name in run.tensors and name in trace.outputs]
    seen = {name: trace.sightings[name] for name in names}
    precision = coarsest((trace.network_precision, *(each.precision for each in trace.sightings.values())))
    if theirs is None and trace.options.precision is None and is_widened(trace):
        precision = trace.network_precision
    sides: list[dict[str, Tensor]] = [
        {name: ArrayTensor(trace.outputs[name]) for name in names},
        {name: seen[name].tensor for name in names},
    ]
    wholes, counted = list(sides), [False, False]
    failures: dict[str, str] = {}
    is_repeatable = names and not run.unrunnable and not any(each.unchecked for each in trace.sightings.values())
    for at, whole in enumerate((ours, theirs) if is_repeatable else ()):
        if whole is not None:
            keys = {name: seen[name].key if at else name for name in names}
            is_candidate = bool(at) != trace.evidence.is_reference
            label = whole.executor.network.label
            try:
                wholes[at], counted[at] = _run_whole(run, whole, keys, sides[at])
            except RunError as error:
                if whole.executor.narrowed:
                    continue
                if is_candidate or run.faults:
                    failures[label] = f"the nodes of {label} run one at a time, but not as a whole ({error})"
                else:
                    run.notes.append(f"onnxruntime cannot run {label} as a whole ({error}).")
    if theirs is not None and any(counted):  # like with like
        sides = wholes
    elif counted[0]:
        sides[0] = wholes[0]

    def judged(pair: list[dict[str, Tensor]], name: str) -> TensorResult:
        other = pair[1][name]
        return trace.judge(as_stored(pair[0][name].array(), other.dtype), other, name, precision)

    for name in names:
        result = judged(sides, name)
        if not result.ok and not run.faults and (lenient := judged(wholes, name)).ok:
            result = lenient
        run.tensors[name] = replace(result, name_candidate=run.tensors[name].name_candidate)
    for label, reason in failures.items():
        run.give_up(label, {name: reason for name in names if name in run.tensors and run.tensors[name].ok})
        run.unrunnable = label


def _run_whole(
    run: Run, whole: Whole, keys: dict[str, str], stepwise: dict[str, Tensor]
) -> tuple[dict[str, Tensor], bool]:
    """The outputs, and whether they are to be judged in place of the stepwise ones."""
    network, level = whole.executor.network, whole.level or DEFAULT_LEVEL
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
