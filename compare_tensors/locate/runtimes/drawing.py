"""A runtime that is right on plain random inputs is tried on others. Each costs a compilation, so there are few."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from compare_tensors.backends import random_inputs
from compare_tensors.backends.draws import further_draws
from compare_tensors.backends.runtime import RunError, Values, is_array
from compare_tensors.backends.runtimes.driver import RunFailure
from compare_tensors.core.wording import listed
from compare_tensors.locate.graph.drawing import CLEARLY_MORE
from compare_tensors.locate.runtimes.observed import precision_of, rounding_limit
from compare_tensors.locate.runtimes.pieces import Cutter
from compare_tensors.locate.runtimes.search import Outcome, search
from compare_tensors.noise.distance import miss
from compare_tensors.options import Options

# What runtimes get wrong most comes first: overflowing exponents, then rounding and choosing among equals.
KINDS = ("large values", "ties", "other lengths")


def most_telling(first: Outcome, options: Options, most: int) -> Outcome:
    """The outcome on the first draw that shows a fault, or else `first`. Its notes say which."""
    run, cutter = first.run, first.cutter
    network, outputs = cutter.network, [name for name in cutter.network.outputs if name in run.tensors]
    if run.faults or run.unchecked or run.findings or not all(run.tensors[name].ok for name in outputs):
        return first
    draws = list(further_draws(network, cutter.inputs, {}, options, None, precision_of(run) == "fp32"))
    draws.sort(key=lambda draw: KINDS.index(draw.kind) if draw.kind in KINDS else len(KINDS))
    tried: list[str] = []
    for draw in draws:
        if len(tried) >= most or (found := _first_that_runs(cutter, draw.tries)) is None:
            continue
        inputs, ours = found
        tried.append(draw.kind)
        limits = {name: max(CLEARLY_MORE * run.tensors[name].severity, rounding_limit(run)) for name in outputs}
        with suppress(RunFailure):
            theirs = cutter.runner.run(network.original.path or network.original.proto, inputs, ours)
            if all(miss(theirs.get(n), ours[n]).l2 <= limit for n, limit in limits.items() if is_array(ours[n])):
                continue
        outcome = search(Cutter(cutter.backend, cutter.runner, inputs), options)
        if outcome.run.faults or outcome.failures:
            made = random_inputs.spelled_shapes(inputs, {})
            outcome.run.notes.append(
                f"Inputs are random, from seed {options.seed}, with {draw.kind}: {made}. "
                "On plain random inputs the two agree. --inputs gives real ones."
            )
            return outcome
    run.notes += [f"Further draws show no fault either: {listed(tried)}."] if tried else []
    return first


def _first_that_runs(cutter: Cutter, tries: Sequence[Values]) -> tuple[Values, Values] | None:
    """Inputs on which the model itself overflows prove nothing about a runtime."""
    for inputs in tries:
        with suppress(RunError):
            outputs = cutter.backend.untouched(inputs, "none")
            if all(np.isfinite(values).all() for values in outputs.values() if is_array(values)):
                return inputs, outputs
    return None
