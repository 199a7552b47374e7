"""An ONNX model against itself on another runtime, or against a file that was converted from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import Values
from compare_tensors.backends.runtimes.runner import Runner
from compare_tensors.core.wording import counted, listed, printable
from compare_tensors.locate.graph import conclude, jobs
from compare_tensors.locate.graph import repro as dump_repro
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.runtimes import converted, repro
from compare_tensors.locate.runtimes.drawing import most_telling, most_telling_of_file
from compare_tensors.locate.runtimes.pieces import Cutter
from compare_tensors.locate.runtimes.search import search
from compare_tensors.options import Options
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.graph import Repro
from compare_tensors.results.runtimes import RuntimeUse

InputSets = Sequence[tuple[Values, list[str]]]  # each with a note if it is random
FOR_A_MATCH = 4  # compilations, at most


def on_runner(backend: OnnxBackend, runner: Runner, input_sets: InputSets, options: Options) -> Comparison:
    jobs.check_selection(backend.network, options)
    before, outcomes = runner.compilations, []
    for inputs, notes in input_sets:
        outcome = search(Cutter(backend, runner, inputs), options)
        outcome.run.notes += notes
        if notes and options.inputs is None:  # they are random
            outcome = most_telling(outcome, options, FOR_A_MATCH - (runner.compilations - before))
        _account_for_fallback(outcome.run, runner, outcome.remarks)
        outcomes.append(outcome)
    use = RuntimeUse(runner.name, runner.version, options.runtime_option, runner.compilations - before)
    written = None if options.repro is None else repro.write(outcomes, options.repro, options)
    findings = [failure.finding for outcome in outcomes for failure in outcome.failures]
    return _concluded([outcome.run for outcome in outcomes], findings, use, written, options)


def on_converted(
    backend: OnnxBackend, file: converted.Converted, input_sets: InputSets, options: Options, is_reference: bool
) -> Comparison:
    jobs.check_selection(backend.network, options)
    runs, runner = [], file.runner
    for inputs, notes in input_sets:
        run = converted.examine(backend, file, inputs, options, is_reference)
        run.notes += notes
        if notes and options.inputs is None:
            run = most_telling_of_file(run, file, inputs, options, is_reference)
        _account_for_fallback(run, runner, runner.remarks)
        runs.append(run)
    use = RuntimeUse(runner.name, runner.version, options.runtime_option, runner.compilations)
    written = None if options.repro is None else dump_repro.write(runs, options.repro)
    return _concluded(runs, [], use, written, options)


def _concluded(
    runs: Sequence[Run],
    findings: Sequence[Finding],
    use: RuntimeUse,
    written: tuple[str, tuple[Repro, ...]] | None,
    options: Options,
) -> Comparison:
    runs[0].notes += written[:1] if written else ()
    comparison = conclude.comparison(runs, options)
    assert comparison.graph is not None
    culprits = tuple(replace(each, dump_next=()) for each in comparison.graph.culprits)  # we have asked for those
    graph = replace(comparison.graph, culprits=culprits, runtime=use, repros=written[1] if written else ())
    return replace(comparison, graph=graph, findings=(*dict.fromkeys(findings), *comparison.findings))


def _account_for_fallback(run: Run, runner: Runner, remarks: dict[str, Any]) -> None:
    if left := Counter(remarks.get("fallback", ())):
        kinds = listed([printable(op_type) for op_type, _ in left.most_common()])
        run.notes.append(f"{runner.label} left {counted(left.total(), 'node')} to the CPU: {kinds}.")
    if remarks.get("is_idle"):
        run.unchecked["the provider"] = "it took none of the nodes, so only the CPU was compared"
