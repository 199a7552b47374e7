"""For a lossy comparison, each node's share of the error at the outputs."""

from collections.abc import Sequence
from dataclasses import replace

from compare_tensors.replay.downstream import output_effects, shares
from compare_tensors.replay.trace import Trace
from compare_tensors.results.graph import Step

DRIFT = 1e-3  # relative L2, from which the nodes of a float32 run without a culprit are ranked


def ranked(steps: Sequence[Step], trace: Trace, precision: str) -> tuple[Step, ...]:
    """The steps, with their shares if the run is lossy. `trace` is that of one set of inputs."""
    drifts = any((step.accumulated or 0) > DRIFT for step in steps) and not any(step.culprit for step in steps)
    has_inputs = trace.network.inputs.keys() <= trace.inputs.keys()
    if (precision in ("fp64", "fp32") and not drifts) or not (has_inputs and trace.options.diagnose):
        return tuple(steps)
    theirs = {name: each.values for name, each in trace.paired_tensors.items()}
    added = {step.tensor: step.added for step in steps if step.added}
    effects = output_effects(trace.backend, trace.inputs, theirs, added) if added else {}
    found = shares({name: effect.power for name, effect in effects.items()})
    return tuple(
        replace(step, share=found[step.tensor], share_estimated=not effects[step.tensor].is_measured)
        if step.tensor in found
        else step
        for step in steps
    )
