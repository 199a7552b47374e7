"""A span in float64, by the specification. It is slow, so only spans in doubt are put to it."""

from collections.abc import Sequence

import numpy as np
import onnx

from compare_tensors.backends import specification
from compare_tensors.backends.runtime import RunError, Value, is_float
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.likeness import SAME_IN_FP32, is_within
from compare_tensors.replay.span import Span

# The element types of these are part of what they compute.
KEEP_TYPES = operators.named("Cast CastLike BitCast EyeLike Range Resize")
BY_CHANNEL = operators.named("AveragePool LpPool MaxPool GridSample")
# Where the evaluator lacks a form of these, the runtime's own is known to follow the specification.
WELL_TRODDEN = operators.named("Softmax LogSoftmax Hardmax LSTM GRU RNN GridSample")
LARGE = 1 << 22  # values read; in float64 they would take more memory than all the rest
LARGE_PRODUCT = 1 << 18  # values read; the runtime's own products are as good as a yardstick needs, and far faster


def exactly(span: Span) -> np.ndarray | None:
    """The target; None if the specification cannot be run on some node."""

    def run(node: Node, proto: onnx.NodeProto, arguments: Sequence[Value], seconds: float | None) -> list[Value]:
        backend, own = span.backend, span.in_own_types(node, arguments)
        size = sum(getattr(value, "size", 0) for value in arguments)
        is_slow = specification.is_slow(node.op_type, arguments)
        if node.op_type in operators.HEAVY and (is_slow or size > LARGE_PRODUCT):
            return backend.run(proto, own, seconds)
        if is_slow and node.op_type in BY_CHANNEL:
            return _by_channel(span, proto, own)
        if node.op_type in operators.CONTROL_FLOW:  # the evaluator cannot be stopped
            raise RunError("the specification is not run on a body")
        keeps_types = size > LARGE or node.op_type in KEEP_TYPES or operators.is_quantized(node.op_type)
        try:
            return backend.specified.run(proto, own if keeps_types else list(map(_double, arguments)))
        except RunError:
            if node.op_type not in WELL_TRODDEN:
                raise
            return backend.run(proto, own, seconds)

    return span.replay(run=run)


def _by_channel(span: Span, proto: onnx.NodeProto, arguments: list[Value]) -> list[Value]:
    """The runtime's result, if the specification bears it out on one channel."""
    part = [np.ascontiguousarray(arguments[0][:1, :1]), *(value[:1] for value in arguments[1:])]
    ours, specified = (backend.run(proto, part)[0] for backend in (span.backend, span.backend.specified))
    if not is_within(ours, specified, SAME_IN_FP32):
        raise RunError("the runtime departs from the specification, which is too slow to take its place")
    return span.backend.run(proto, arguments)


def _double(value: Value) -> Value:
    return value.astype(np.float64) if is_float(value) else value
