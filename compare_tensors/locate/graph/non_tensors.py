"""Outputs that are text, sequences or maps (a classifier's labels and scores), brought to numbers to be compared."""

from collections.abc import Iterator, Mapping

import numpy as np

from compare_tensors.backends.runtime import Value, is_array
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph.examine import Run
from compare_tensors.locate.graph.faults import Fault
from compare_tensors.match.names import selected
from compare_tensors.match.sequences import Parts, assembled
from compare_tensors.noise.precision import PRECISIONS


def judge_output(run: Run, name: str, ours: Value, theirs: Value) -> None:
    trace = run.trace
    first, second = as_numbers(ours, theirs)
    run.tensors[name] = trace.judge(first, ArrayTensor(second), name, trace.other_side.precision)
    result = run.tensors[name]
    is_gross = result.tolerance.basis != "stated" and (
        result.noise is None or result.severity > PRECISIONS["bf16"].network
    )
    if result.differs and is_gross and not run.faults:
        nodes = tuple(node for node in trace.span(name)[0] if not trace.network.is_fixed(node))
        run.faults += [Fault(nodes, name, (), result)] if nodes and not trace.ties else []
    run.unchecked.pop(name, None)
    trace.cover(name)


def judge_dumped(run: Run, theirs: Mapping[str, Parts], first: Mapping[str, Parts] | None = None) -> None:
    """Those that a dump holds, against the model's own or else a `first` dump's."""
    trace = run.trace
    for name in filter(lambda name: selected(name, trace.options), trace.network.outputs):
        ours, is_made = trace.outputs.get(name), name in trace.outputs
        if is_made and name in trace.other_side.recording.non_tensors:
            judge_output(run, name, ours, trace.other_side.recording.non_tensors[name])
        elif name in theirs and (first is None or name in first):
            try:
                if not is_made or name in trace.unreached:
                    raise UsageError("the model could not be run as far as this output")
                dumped = assembled(theirs[name], ours)
                judge_output(run, name, ours if first is None else assembled(first[name], ours), dumped)
            except UsageError as error:
                run.unchecked[name] = str(error)
        elif name in theirs or name in (first or ()):
            run.unchecked[name] = "only one of the dumps holds it"
        elif not is_made or is_array(ours) or name in run.tensors:
            continue
        elif name in trace.paired_tensors:  # an optional output that the model leaves empty
            judge_output(run, name, ours, trace.paired_tensors[name].tensor.array())
        elif strays := [printable(key) for key in (*run.only_model, *run.only_other)]:
            run.unchecked.setdefault(name, f"the dump may hold it as {listed(strays)}; give it the output's name")


def as_numbers(ours: Value, theirs: Value) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each, flattened. Where shapes, keys or text differ, whole numbers that stand for those instead."""
    codes: dict[object, int] = {}
    sides = [list(_parts(value)) for value in (ours, theirs)]
    outlines = [np.array([n for part in parts for n in _outline(part, codes)], np.int64) for parts in sides]
    numbers = [[part.ravel() for part in parts if is_array(part)] for parts in sides]
    if not np.array_equal(outlines[0], outlines[1]) or not all(numbers):
        return outlines[0], outlines[1]
    return np.concatenate(numbers[0]), np.concatenate(numbers[1])


def _parts(value: Value) -> Iterator[np.ndarray]:
    if isinstance(value, list):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, dict):
        keys = sorted(value, key=str)  # a dump has them as text
        yield np.array(list(map(str, keys)), object)
        for key in keys:
            yield np.asarray(value[key], np.float32 if isinstance(value[key], float) else None)
    elif value is not None:
        yield np.asarray(value)


def _outline(part: np.ndarray, codes: dict[object, int]) -> list[int]:
    texts = [] if is_array(part) else [codes.setdefault(item, len(codes)) for item in part.flat]
    return [part.ndim, *part.shape, len(texts), *texts]
