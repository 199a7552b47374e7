"""A runtime that is right on plain random inputs is tried on others. Each costs a compilation, so there are few."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from compare_tensors.backends import random_inputs
from compare_tensors.backends.draws import Draw, further_draws
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values, is_array
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph.drawing import CLEARLY_MORE
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.runtimes.converted import Converted, best_run, examine
from compare_tensors.locate.runtimes.observed import precision_of, rounding_limit
from compare_tensors.locate.runtimes.pieces import Cutter
from compare_tensors.locate.runtimes.search import Outcome, search
from compare_tensors.noise.distance import miss
from compare_tensors.options import Options

# What runtimes get wrong most comes first: overflowing exponents, then rounding and choosing among equals.
KINDS = ("large values", "ties", "other lengths")
FILE_DRAWS = 2


def most_telling(first: Outcome, options: Options, most: int) -> Outcome:
    """The outcome on the first draw that shows a fault, or else `first`. Its notes say which."""
    run, cutter = first.run, first.cutter
    network = cutter.network
    draws = _draws(run, cutter.inputs, options)
    tried: list[str] = []
    for draw in draws:
        if len(tried) >= most or (found := _first_that_runs(cutter.backend, draw.tries)) is None:
            continue
        inputs, ours = found
        tried.append(draw.kind)
        with suppress(RunFailure):
            theirs = cutter.runner.run(network.original.path or network.original.proto, inputs, ours)
            if _agrees(run, theirs, ours):
                continue
        outcome = search(Cutter(cutter.backend, cutter.runner, inputs), options)
        if outcome.run.faults or outcome.failures:
            outcome.run.notes.append(_shown_by(draw, inputs, options))
            return outcome
    run.notes += _shown_by_none(tried)
    return first


def most_telling_of_file(first: Run, file: Converted, inputs: Values, options: Options, is_reference: bool) -> Run:
    """The same for a converted file, whose lengths the converter may have fixed."""
    backend, tried = first.trace.backend, []
    stated = file.stated(backend.network, options, is_reference)
    for draw in [draw for draw in _draws(first, inputs, options) if draw.kind != "other lengths"][:FILE_DRAWS]:
        if (found := _first_that_runs(backend, draw.tries)) is None:
            continue
        inputs, ours = found
        try:
            theirs = best_run(file, inputs, ours, stated)[1].values
        except UsageError as error:
            first.unchecked[f"inputs with {draw.kind}"] = str(error)
            continue
        tried.append(draw.kind)
        if not _agrees(first, theirs, ours) and (run := examine(backend, file, inputs, options, is_reference)).faults:
            run.notes.append(_shown_by(draw, inputs, options))
            return run
    first.notes += _shown_by_none(tried)
    return first


def _agrees(first: Run, theirs: Values, ours: Values) -> bool:
    """About as well as on the first draw."""
    return all(
        miss(theirs.get(name), values).l2 <= max(CLEARLY_MORE * first.tensors[name].severity, rounding_limit(first))
        for name, values in ours.items()
        if name in first.tensors and is_array(values)
    )


def _draws(run: Run, inputs: Values, options: Options) -> list[Draw]:
    """None if the run has shown something."""
    network = run.trace.network
    outputs = [run.tensors[name] for name in network.outputs if name in run.tensors]
    if run.faults or run.unchecked or run.findings or run.lacks_output or not all(each.ok for each in outputs):
        return []
    draws = further_draws(network, inputs, {}, options, None, precision_of(run) == "fp32")
    return sorted(draws, key=lambda draw: KINDS.index(draw.kind) if draw.kind in KINDS else len(KINDS))


def _shown_by(draw: Draw, inputs: Values, options: Options) -> str:
    return (
        f"Inputs are random, from seed {options.seed}, with {draw.kind}: {random_inputs.spelled_shapes(inputs, {})}. "
        "On plain random inputs the two agree. --inputs gives real ones."
    )


def _shown_by_none(kinds: Sequence[str]) -> list[str]:
    return [f"Further draws show no fault either: {listed(kinds)}."] if kinds else []


def _first_that_runs(backend: OnnxBackend, tries: Sequence[Values]) -> tuple[Values, Values] | None:
    """Inputs on which the model itself overflows prove nothing about a runtime."""
    for inputs in tries:
        with suppress(RunError):
            outputs = backend.untouched(inputs, "none")
            if all(np.isfinite(values).all() for values in outputs.values() if is_array(values)):
                return inputs, outputs
    return None
