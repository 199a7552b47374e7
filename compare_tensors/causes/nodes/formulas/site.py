"""A node in its span, and the making of edits that put a formula in its place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import helper

from compare_tensors.backends.runtime import Value, is_array
from compare_tensors.core.dtypes import kind_of
from compare_tensors.model.network import Node
from compare_tensors.replay.edits import Edit
from compare_tensors.replay.span import Span
from compare_tensors.replay.steps import Term, Writer, run_steps
from compare_tensors.results.changes import Change, Formula, Overflow, UseFormula

Body = Callable[..., Term]
"""Takes a Term for each input of the node, None for an omitted one, and then one for each other tensor it reads."""


class Site:
    def __init__(self, span: Span, node: Node) -> None:
        self.span, self.node, self.network, self.op_type = span, node, span.network, node.op_type
        self.opset = span.network.opsets.get("", 1)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return self.network.attributes(self.node.proto)

    def shape(self, position: int = 0) -> tuple[int, ...] | None:
        return self.span.shape(self.node.reads[position])

    @property
    def rank(self) -> int:
        return len(self.shape() or ())

    def operand(self, position: int) -> Value:
        return self.span.operand(self.node, position)

    def dtype(self, name: str) -> np.dtype:
        if (weight := self.network.weights.get(name)) is not None:
            return helper.tensor_dtype_to_np_dtype(weight.data_type)
        value = self.span.value(name)
        return value.dtype if is_array(value) else self.network.declared(name).dtype or np.dtype(np.float32)

    def maker(self, name: str, *op_types: str) -> Node | None:
        """The node that makes this tensor, if it has one of these operators."""
        node = self.network.producer.get(name)
        return node if node is not None and node.op_type in op_types else None

    def formula(self, formula: Formula, body: Body, reads: Sequence[str] = (), pattern: Sequence[Node] = ()) -> Edit:
        return self.edit(UseFormula(self.op_type, formula), body, reads, pattern)

    def overflow(self, formula: Formula, body: Body) -> Edit:
        return self.edit(Overflow(self.op_type, formula), body)

    def edit(self, change: Change, body: Body, reads: Sequence[str] = (), pattern: Sequence[Node] = ()) -> Edit:
        """Half-precision inputs are widened, as kernels widen them."""
        names = (*self.node.reads, *reads)
        first, result = self.dtype(names[0]), self.dtype(self.node.outputs[0])
        writer = Writer(self.opset, np.dtype(np.float32) if _is_half(first) else first)
        inputs = [Term(writer, str(position)) if name else None for position, name in enumerate(names)]
        for position, (term, name) in enumerate(zip(inputs, names, strict=True)):
            if term is not None and _is_half(self.dtype(name)):
                inputs[position] = term.cast(np.float32)
        body(*inputs).cast(result)
        steps = writer.steps(reads)
        function = partial(run_steps, self.span.backend, steps)
        return Edit(self.node, replace(change, steps=steps), function=function, pattern=tuple(sorted(pattern)))


def _is_half(dtype: np.dtype) -> bool:
    return kind_of(dtype) == "f" and dtype.itemsize == 2
