"""Give a model's dynamic dimensions the lengths that the user states."""

from collections.abc import Iterable, Mapping

import onnx
from onnx import TensorShapeProto

from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, counted, listed
from compare_tensors.model.model import all_graphs
from resize_impl.frameworks.framework import IMAGE_RANK


def pin_inputs(graph: onnx.GraphProto, dims: Mapping[str, int], shapes: Mapping[str, Shape], label: str) -> list[str]:
    """In place. Returns the assumptions made."""
    inputs = {value.name: value.type.tensor_type.shape for value in graph.input}
    symbols = {dim.dim_param for shape in inputs.values() for dim in shape.dim} - {""}
    if strange := sorted(dims.keys() - symbols):
        raise UsageError(
            f"{label}: no input has a dimension {strange[0]!r}; it has {listed(sorted(symbols)) or 'none'}"
        )
    dims = dict(dims)
    for name, lengths in shapes.items():
        shape = _input_shape(inputs, name, lengths, label)
        dims |= _pinned(zip(shape.dim, lengths, strict=True))
    batches = [shape.dim[0] for shape in inputs.values() if _has_open_batch(shape, dims)]
    dims |= _pinned((dim, 1) for dim in batches)
    _pin_everywhere(graph, dims)
    return [f"The batch size of {counted(len(batches), 'input')} is dynamic, and was taken as 1."] if batches else []


def _input_shape(inputs: Mapping[str, TensorShapeProto], name: str, lengths: Shape, label: str) -> TensorShapeProto:
    """Of the input with that name, or of the only one. It must be able to take these lengths."""
    shape = next(iter(inputs.values())) if not name and len(inputs) == 1 else inputs.get(name)
    if shape is None:
        raise UsageError(f"{label}: give --shape as NAME=1,3,224,224, with one of {listed(list(inputs), 8)}")
    if not shape.dim:
        shape.dim.extend(TensorShapeProto.Dimension() for _ in lengths)
    fixed = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in shape.dim]
    if len(fixed) != len(lengths) or any(isinstance(a, int) and a != b for a, b in zip(fixed, lengths, strict=True)):
        raise UsageError(f"{label}: its input is {bracketed(fixed)}, which --shape {bracketed(lengths)} does not fit")
    return shape


def _pinned(lengths: Iterable[tuple[TensorShapeProto.Dimension, int]]) -> dict[str, int]:
    """Set each dimension, and return the lengths of those that had a name."""
    named = {}
    for dim, length in lengths:
        if dim.dim_param:
            named[dim.dim_param] = length
        dim.dim_value = length
    return named


def _has_open_batch(shape: TensorShapeProto, dims: Mapping[str, int]) -> bool:
    if not shape.dim or shape.dim[0].dim_value > 0 or shape.dim[0].dim_param in dims:
        return False
    return len(shape.dim) >= IMAGE_RANK or "batch" in shape.dim[0].dim_param.lower()


def _pin_everywhere(graph: onnx.GraphProto, dims: Mapping[str, int]) -> None:
    for nested in all_graphs(graph):
        for value in (*nested.input, *nested.value_info, *nested.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in dims:
                    dim.dim_value = dims[dim.dim_param]
