"""Whether a quantised span adds more error than its own steps can."""

import numpy as np

from compare_tensors.backends.runtime import Value, is_array, is_float
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import size, working
from compare_tensors.noise.masks import MASKED
from compare_tensors.noise.quantized import SHRINKING
from compare_tensors.replay.span import Span
from compare_tensors.replay.trace import PairedTensor, Trace
from compare_tensors.results.noise import Form

LEAST_FAULT = 0.03  # relative L2
OVER_STEPS = 3.0  # times what rounding to the nearest step does; GPTQ and its like stay under twice
ROUNDING_PER_FLIP = 6**-0.5  # rounding has a variance of 1/12 of a step squared; flipping half the last bits, 1/2
STANDARD_ERRORS = 5.0
BOTH_NIBBLES = 0x11


def allowed_error(trace: Trace, paired_tensor: PairedTensor) -> float | None:
    """The RMS error that the steps explain, if the span has more; else None."""
    added = paired_tensor.added
    if added is None or added.stats is None or not LEAST_FAULT < added.severity < np.inf:
        return None
    span = trace.replayable(paired_tensor.name)
    if span.baseline is None or not is_float(span.baseline) or (steps := _from_steps(trace, paired_tensor)) is None:
        return None
    ours, theirs = working(span.baseline).ravel(), working(span.wanted).ravel()
    counted = (ours > MASKED) & (theirs > theirs.min()) & (theirs < theirs.max())  # at its ends a quantiser clips
    ours, error = ours[counted], (theirs - ours)[counted]
    if not (scale := size(ours, False)) or size(error, False) <= LEAST_FAULT * scale:
        return None
    gain = abs(float(error @ ours / (ours @ ours))) * scale
    is_gain = added.noise is not None and added.noise.structure is not None and added.noise.structure.form is Form.GAIN
    if size(error, False) > OVER_STEPS * steps or (is_gain and gain > steps):
        return steps
    return steps if gain / scale > _gain_of_rounding(span, steps / scale) else None


def _gain_of_rounding(span: Span, error: float) -> float:
    """The most that rounding a product's weights gives: few levels shrink them, and each column is off by chance."""
    assert span.baseline is not None
    if span.baseline.ndim < 2 or not any(node.op_type in operators.HEAVY for node in span.core):
        return np.inf
    axis = 1 if any("Conv" in node.op_type for node in span.core) else -1
    powers = np.square(np.moveaxis(working(span.baseline), axis, 0).reshape(span.baseline.shape[axis], -1)).sum(1)
    columns = powers.sum() ** 2 / np.square(powers).sum()  # how many carry the tensor
    return max(LEAST_FAULT, SHRINKING * error**2 + STANDARD_ERRORS * error / float(np.sqrt(columns)))


def _from_steps(trace: Trace, paired_tensor: PairedTensor) -> float | None:
    """The RMS error of rounding, from running the other model's nodes with the last bit of its integers flipped."""
    other, key = trace.other_side.replayer, paired_tensor.key
    nodes, frontier = trace.their_span(key)
    if other is None or not any(operators.is_quantized(node.op_type) for node in nodes):
        return None
    if any(name not in trace.other_side.tensors for name in frontier):
        return None
    given = {name: trace.other_side.tensors[name].array() for name in frontier}
    span = Span(other, nodes, given, key, trace.other_side.tensors[key].array())
    if span.baseline is None or any(_clips_its_input(span, node) for node in nodes):
        return None
    random = np.random.default_rng(0)

    def run(node: Node, proto: object, arguments: list[Value], seconds: float | None) -> list[Value]:
        if operators.is_quantized(node.op_type):
            bits = BOTH_NIBBLES if "NBits" in node.op_type else 1
            coded = _coded(node)
            arguments = [_flipped(each, bits, random) if at in coded else each for at, each in enumerate(arguments)]
        return other.run(node.proto, arguments)

    if (moved := span.replay(run=run)) is None:  # type: ignore[arg-type]
        return None
    error = size(working(moved) - working(span.baseline), False) * ROUNDING_PER_FLIP
    if is_float(span.baseline):
        return error
    step = np.ptp(paired_tensor.values()) / max(float(np.ptp(working(span.baseline))), 1.0)
    return float(step * np.hypot(error, 12**-0.5))


def _coded(node: Node) -> tuple[int, ...]:
    """The positions of the inputs that hold values, and not their scales or zero points."""
    if node.op_type.startswith(("QLinear", "QGemm")):
        return 0, 3
    return (0,) if "Linear" in node.op_type else (0, 1)


def _flipped(value: Value, bits: int, random: np.random.Generator) -> Value:
    if not is_array(value) or is_float(value) or value.itemsize > 2:
        return value
    flips = random.integers(0, 256, value.shape, np.uint8) & np.uint8(bits)
    return (value.astype(np.int32) ^ flips).astype(value.dtype)


def _clips_its_input(span: Span, node: Node) -> bool:
    """Calibration may cut the largest values off. Before a product that error spreads, and no step measures it."""
    if node.op_type != "QuantizeLinear" or node.reads[0] not in span.given or len(span.core) <= 2:
        return False
    source, scale = span.operand(node, 0), span.operand(node, 1)
    codes = span.value(node.outputs[0])
    if codes is None or scale is None or not source.size:
        return True
    return bool(np.ptp(source) > (np.ptp(working(codes)) + 2) * scale.max())
