"""Outputs that differ although no node does: whether small errors add up to that, tested by putting such errors in."""

from compare_tensors.backends.onnx_model import last_uses
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.core.wording import printable
from compare_tensors.locate.graph.examine import Run
from compare_tensors.noise.distance import disturbed, miss, size
from compare_tensors.replay.trace import Trace
from compare_tensors.results.noise import Form
from compare_tensors.results.run_findings import Drift

LEANING = (Form.GAIN, Form.OFFSET)  # which random errors do not add up to
LARGE = 0.1  # relative L2
SLACK = 4.0  # times; real errors lean one way more than random ones do


def account(run: Run) -> None:
    """Gives the run a finding of drift, or a note that says where the error jumps."""
    trace = run.trace
    outputs = [run.tensors[name] for name in trace.network.outputs if name in run.tensors]
    differing = [result for result in outputs if not result.ok and result.name in trace.paired_tensors]
    is_explained = run.faults or trace.ties or trace.left_out or any(each.verified for each in run.findings)
    if not differing or is_explained or run.unchecked:
        return
    spans = (each for each in trace.paired_tensors.values() if each.added and each.added.severity > LARGE)
    if any(len(trace.span(each.name)[0]) > 1 and not trace.other_side.has_nodes for each in spans):
        return  # so much error in several nodes may be anything
    if any(result.noise and result.noise.structure and result.noise.structure.form in LEANING for result in differing):
        return
    simulated = _simulated(trace)
    if all(result.severity <= SLACK * simulated.get(result.name, 0.0) for result in differing):
        worst = max(differing, key=lambda result: result.severity)
        run.findings.append(Drift(worst.name, worst.severity, simulated[worst.name], len(trace.network.nodes) > 1))
        return
    upstream = set(trace.network.upstream([each.name for each in differing], lambda _: False)[0])
    for name, error in simulated.items():
        result = trace.paired_tensors[name].accumulated
        if result and not result.ok and result.severity > SLACK * error and trace.network.producer[name] in upstream:
            node = trace.network.producer[name]
            run.notes.append(f"At {printable(node.name)} ({node.op_type}) the error grows more than rounding explains.")
            return


def _simulated(trace: Trace) -> dict[str, float]:
    """The relative L2 at each shared tensor, when each gets a random error of the size that its span adds."""
    backend, network = trace.backend, trace.network
    own: Values = dict(trace.inputs)
    noisy: Values = {name: _with_error(trace, name, value, 0) for name, value in own.items()}
    errors, spent = {}, last_uses(network.nodes)
    for node in network.nodes:
        for values in (own, noisy):
            try:
                if (arguments := backend.arguments(node, values)) is not None:
                    values.update(zip(node.outputs, backend.run(node.proto, arguments), strict=True))
            except RunError:
                continue
        for name in node.outputs:
            if name in trace.paired_tensors and is_array(own.get(name)) and name in noisy:
                noisy[name] = _with_error(trace, name, noisy[name], node.index)
                errors[name] = miss(noisy[name], own[name], name in network.masks).l2
        for name in spent[node.index]:
            own.pop(name, None)
            noisy.pop(name, None)
    return errors


def _with_error(trace: Trace, name: str, values: Value, seed: int) -> Value:
    added = trace.paired_tensors[name].added if name in trace.paired_tensors else None
    if added is None or not 0 < added.severity < 1 or not is_float(values):
        return values
    is_mask = name in trace.network.masks
    return disturbed(values, added.severity, added.severity * size(values, is_mask), seed, is_mask)
