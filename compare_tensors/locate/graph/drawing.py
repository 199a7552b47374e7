"""Two models that agree on one draw of random inputs are tried on others. Only a draw that parts them is examined."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from compare_tensors.backends import random_inputs
from compare_tensors.backends.draws import further_draws
from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Values, is_array
from compare_tensors.causes.verification import WIDE
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph import masking
from compare_tensors.locate.graph.examine import Run
from compare_tensors.match import second_model
from compare_tensors.model.network import Declared, Network
from compare_tensors.noise.distance import miss
from compare_tensors.noise.propagation import APPROXIMATION

CLEARLY_MORE = 3  # times the error on the first draw, from which another is examined
PATIENCE = 10.0  # seconds for a run, on top of a hundred times the loading; a draw can make a Loop endless
Whole = Callable[[Values], Values]
"""Runs one side on inputs under our model's names, and gives its outputs under those. Raises RunError."""


@dataclass(frozen=True)
class Sides:
    ours: Whole
    theirs: Whole


def of_models(ours: OnnxBackend, theirs: OnnxBackend, ends: Mapping[str, str], levels: list[str | None]) -> Sides:
    """Each is loaded once, for all draws. Raises RunError."""
    start = time.perf_counter()
    first, second = (
        side.runtime.load_whole(side.network.original, level)
        for side, level in zip((ours, theirs), levels, strict=True)
    )
    seconds = PATIENCE + 100 * (time.perf_counter() - start)

    def run_theirs(inputs: Values) -> Values:
        outputs = second(second_model.their_inputs(theirs.network, ends, inputs), seconds)
        return {name: outputs[key] for name, key in ends.items() if key in outputs}

    return Sides(lambda inputs: first({name: inputs[name] for name in ours.network.inputs}, seconds), run_theirs)


def most_telling(
    first: Run,
    given: Values,
    hints: Mapping[str, Declared],
    load: Callable[[], Sides],
    examine: Callable[[Values], Run],
) -> Run:
    """The first run that has a fault or that the other side cannot run; or else `first`. Its notes say which."""
    trace, network = first.trace, first.trace.network
    first.notes += _narrower_inputs(first, hints)
    outputs = [first.tensors[name] for name in network.outputs if name in first.tensors]
    if first.faults or first.unchecked or not all(result.ok for result in outputs):
        return first
    theirs = trace.other_side.replayer.network if trace.other_side.replayer else network
    is_wide = all(each.precision in WIDE for each in trace.paired_tensors.values())
    ends = sorted(_slice_ends(network) ^ _slice_ends(theirs))
    draws = list(further_draws(network, given | trace.inputs, given, trace.options, hints, is_wide, ends))
    try:
        sides = load() if draws else None
    except RunError:
        return first
    tried = []
    for draw in draws:
        assert sides is not None
        if (found := next(filter(None, (_outputs(sides.ours, inputs) for inputs in draw.tries)), None)) is None:
            continue
        tried.append(draw.kind)
        if _part(first, found[1], _outputs(sides.theirs, found[0])):
            run = examine(found[0])
            if not all(map(masking.is_only_in_padding, run.faults)) or run.unrunnable == trace.other_side.label:
                made = random_inputs.spelled_shapes(found[0], given)
                run.notes.append(
                    f"Inputs are random, from seed {trace.options.seed}, with {draw.kind}: {made}. "
                    "On plain random inputs the two agree. --inputs gives real ones."
                )
                return run
    first.notes += [f"Further draws show no fault either: {listed(tried, len(tried))}."] if tried else []
    return first


def _slice_ends(network: Network) -> set[int]:
    names = (name for node in network.nodes if node.op_type == "Slice" for name in node.reads[2:3])
    return {int(end) for name in names if name in network.weights for end in network.weight(name).ravel()}


def _outputs(side: Whole, inputs: Values) -> tuple[Values, Values] | None:
    try:
        return inputs, side(inputs)
    except UsageError:
        return None


def _part(first: Run, ours: Values, theirs: tuple[Values, Values] | None) -> bool:
    if theirs is None:
        return True
    names = [name for name in ours if name in first.tensors and is_array(ours[name]) and name in theirs[1]]
    return any(
        miss(theirs[1][name], ours[name]).l2 > max(CLEARLY_MORE * first.tensors[name].severity, APPROXIMATION.l2)
        for name in names
    )


def _narrower_inputs(run: Run, hints: Mapping[str, Declared]) -> list[str]:
    fixed = [
        f"{theirs} on axis {axis} of {printable(name)}"
        for name, declared in run.trace.network.inputs.items()
        if name in hints
        for axis, (ours, theirs) in enumerate(zip(declared.shape or (), hints[name].shape or (), strict=False))
        if isinstance(theirs, int) and not isinstance(ours, int)
    ]
    labels = run.trace.other_side.label, run.trace.network.label
    return [f"{labels[0]} takes only the length {listed(fixed)}, where {labels[1]} takes any."] if fixed else []
