"""Which of a model's outputs are class scores, so that top-1 agreement and KL divergence mean something."""

import re
from collections.abc import Sequence

from compare_tensors.model import operators
from compare_tensors.model.network import Network

SCORES = re.compile(r"logit|score|prob", re.IGNORECASE)
FEATURES = re.compile(r"embed|feat|pool|hidden|state", re.IGNORECASE)


def class_axis(network: Network, output: str, shape: Sequence[int]) -> int | None:
    """For an output that a softmax or a classifier's last layer makes, or that is named as scores."""
    node = network.producer.get(output)
    if node is not None and node.op_type in operators.SOFTMAXES:
        axis = network.attributes(node.proto).get("axis") or -1
    elif SCORES.search(output) or (node is not None and node.op_type == "Gemm" and not FEATURES.search(output)):
        axis = 1 if len(shape) == 4 else -1  # a segmenter's come first
    else:
        return None
    return axis if -len(shape) <= axis < len(shape) and shape[axis] > 1 else None
