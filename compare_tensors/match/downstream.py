"""Testing a tensor as a node's input: the right one, run through the next nodes, reproduces a tensor of the other side.

This is how pairing resumes after a faulty node, where the model's own values equal none of the other side's.
"""

from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping

import numpy as np

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Value, Values, is_array
from compare_tensors.match.index import is_uniform
from compare_tensors.model.network import Node


def run_node(backend: OnnxBackend, node: Node, values: Mapping[str, Value]) -> Values:
    """`values` has what the node reads, constants aside. Raises RunError."""
    arguments = [values[name] if name in values else backend.constant(name) if name else None for name in node.reads]
    return dict(zip(node.outputs, backend.run(node.proto, arguments), strict=True))


def consequences(
    backend: OnnxBackend, readers: Iterable[Node], known: Values, trial: Values, most: int, paired: Container[str] = ()
) -> Iterator[np.ndarray]:
    """What up to `most` nodes, from `readers` on, make with `trial` laid over `known`. They stop at `paired` tensors.

    Shapes and uniform tensors are left out: they would agree with the other side whatever had been put in.
    """
    network, values, pending = backend.network, ChainMap(dict(trial), known), set(readers)
    for _ in range(most):
        node = min((each for each in pending if all(name in values for name in network.data(each))), default=None)
        if node is None:
            return
        pending.remove(node)
        try:
            outputs = run_node(backend, node, values)
        except RunError:
            continue
        for name, array in outputs.items():
            if is_array(array) and name not in network.measures and (array.size == 1 or not is_uniform(array)):
                yield array
            if name not in paired:
                values[name] = array
                pending.update(network.consumers[name])
