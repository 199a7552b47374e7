"""Every tensor of one run of an ONNX model, which goes on past a node that will not run."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from compare_tensors.backends.backend import Recording
from compare_tensors.backends.non_finite import NonFiniteSources
from compare_tensors.backends.randomness import RANDOM_REASON, is_random
from compare_tensors.backends.runtime import RunError, Value, Values, is_array, is_float
from compare_tensors.backends.store import Store
from compare_tensors.core import progress
from compare_tensors.core.dtypes import is_integral
from compare_tensors.core.tensor import TensorSet
from compare_tensors.model.network import Network, Node

if TYPE_CHECKING:
    from compare_tensors.backends.onnx_model import OnnxBackend


def recorded(backend: OnnxBackend, inputs: Values) -> Recording:
    network, store = backend.network, Store()
    non_tensors: Values = {}
    stand_ins: dict[str, str] = {}

    def stand_in(node: Node, arguments: list[Value], error: RunError) -> Values:
        """Any values will do for checking the nodes that follow."""
        stand_ins[node.outputs[0]] = backend.why_not_run(node, error)
        like = next(filter(is_float, arguments), None)
        made = {name: _stand_in(network, name, like, (backend.seed, node.index)) for name in node.outputs}
        return {name: values for name, values in made.items() if values is not None}

    def value_of(name: str) -> Value:
        with suppress(RunError):
            if name in network.fixed:
                return backend.constant(name)
        return store[name].array() if name in store else None

    for name, values in inputs.items():
        if isinstance(values, np.ndarray):
            store.add(name, values)
    for name in network.weights.keys() & network.outputs:
        store.add(name, network.weight(name))
    sources, is_output = NonFiniteSources(network), set(network.outputs)
    with progress.track("Running the other model", len(network.nodes)) as advance:
        for node, outputs in backend.stepwise(inputs, stand_in):
            sources.see(node, inputs, outputs)
            if is_random(network.model, node.proto, value_of):
                stand_ins[node.outputs[0]] = RANDOM_REASON
            for name, values in outputs.items():
                if is_array(values) and (name not in network.fixed or name in is_output):
                    store.add(name, backend.runtime.in_plain_layout(node.proto, name, values))
                elif name in is_output:
                    non_tensors[name] = values
            advance(1)
    tensors = TensorSet({name: partial(store.__getitem__, name) for name in store}, ordered=True)
    return Recording(tensors, non_tensors, stand_ins, tuple(sources.notes()))


def _stand_in(network: Network, name: str, like: Value, seed: tuple[int, int]) -> np.ndarray | None:
    declared = network.declared(name)
    shape = declared.lengths
    if shape is None and like is not None and declared.admits(like.shape):
        shape = like.shape
    dtype = declared.dtype or (None if like is None else like.dtype)
    if shape is None or dtype is None or dtype.kind == "O":
        return None
    if is_integral(dtype):
        return np.zeros(shape, dtype)
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)
