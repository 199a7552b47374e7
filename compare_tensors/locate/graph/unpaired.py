"""Tensors that found no partner. None may be passed over in silence."""

from compare_tensors.backends.runtime import is_array
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.wording import listed, printable
from compare_tensors.locate.graph import non_tensors
from compare_tensors.locate.graph.examine import Run
from compare_tensors.match.names import selected
from compare_tensors.model.network import Network


def check_overlap(run: Run, is_alone: bool) -> None:
    """Refuses a dump of which nothing could be judged."""
    trace = run.trace
    network, other_side, label = trace.network, trace.other_side, trace.other_side.label
    computed = [each for each in trace.paired_tensors.values() if each.name not in network.inputs]
    missing = [printable(name) for name in network.inputs if name not in trace.inputs]
    if missing and is_alone and not any(each.added for each in computed) and (computed or trace.unreadable):
        raise UsageError(
            f"{label} does not hold the model's input {listed(missing)}, and a dump is never judged against "
            "invented inputs; give the run's own with --inputs"
        )
    if not computed:
        if trace.unreadable:
            raise ReadError(next(iter(trace.unreadable.values())))
        but = " but its inputs" if trace.paired_tensors else ""
        raise UsageError(
            f"{label} shares no tensor with {network.label}{but}: it has "
            f"{listed(list(other_side.tensors))}, and the model makes {listed(list(network.producer))}; "
            "pair them with --names REFERENCE=CANDIDATE"
        )
    if is_alone and not any(each.added or each.unchecked for each in computed):
        raise UsageError(f"--only and --exclude leave none of the tensors that {label} shares with the model")


def account_for_strays(run: Run) -> None:
    """A tensor that found no partner may be one that differs, if it has the size of one that nothing vouches for."""
    trace = run.trace
    producer = trace.network.producer
    open_shapes = {each.shape for name, each in trace.unpaired.items() if producer[name] not in trace.covered}
    taken = trace.names.keys() | trace.other_side.pairs.values()
    run.only_other = tuple(key for key in trace.other_side.spare if key not in taken and selected(key, trace.options))
    strays = set(run.only_other)
    suspicious = [key for shape in open_shapes for key in trace.other_side.index.fitting(shape) if key in strays]
    for key in suspicious:
        run.unchecked[key] = "neither its name nor its values are any of the model's; pair it with --names"
    if suspicious:
        first = min(producer[name] for name in trace.unpaired if producer[name] not in trace.covered)
        run.notes.append(f"Pairing stops at {printable(first.name)} ({first.op_type}), so look there first.")
    for key in run.only_other:
        try:
            trace.other_side.tensors[key]
        except ReadError as error:
            run.unchecked[key] = str(error)
    outputs = [name for name, value in trace.outputs.items() if is_array(value) and selected(name, trace.options)]
    lacking = [printable(name) for name in outputs if name not in trace.paired_tensors and name not in trace.unreadable]
    if lacking and not trace.other_side.backend.is_source:
        run.notes.append(f"The output {listed(lacking)} was not found in {trace.other_side.label}.")
    if by_values := [key for key in trace.other_side.spare if key in trace.names]:
        run.notes.append(f"Paired by their values: {listed([printable(key) for key in by_values])}.")


def account_for_outputs(run: Run, theirs: Network, ends: dict[str, str]) -> None:
    trace = run.trace
    ours, options = trace.network, trace.options
    wanted = [name for name in ours.outputs if selected(name, options)]
    run.only_model = tuple(name for name in wanted if name not in ends)
    run.only_other = tuple(key for key in theirs.outputs if key not in ends.values() and selected(key, options))
    run.lacks_output = bool(run.only_model or run.only_other) and not options.common
    for name in wanted:
        if name in ends and name not in run.unchecked:
            _account_for_non_tensor(run, theirs, name, ends[name])


def _account_for_non_tensor(run: Run, theirs: Network, name: str, key: str) -> None:
    trace, other_side = run.trace, run.trace.other_side
    if name in trace.paired_tensors:
        if name in trace.outputs and trace.outputs[name] is None:  # an optional output that only theirs fills
            non_tensors.judge_output(run, name, None, trace.paired_tensors[name].tensor.array())
    elif name in trace.outputs and key in other_side.recording.non_tensors:
        non_tensors.judge_output(run, name, trace.outputs[name], other_side.recording.non_tensors[key])
    else:
        reasons = {
            theirs.producer[at].name: why for at, why in other_side.recording.stand_ins.items() if at in theirs.producer
        }
        run.unchecked |= reasons or {name: "it is not a tensor of numbers on both sides"}
