"""`INPUT OUTPUT` as two arrays: each file's type and shape, from the flags, the other file or the statement."""

import math
from dataclasses import dataclass, replace

import numpy as np

from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Tensor
from compare_tensors.core.wording import bracketed
from compare_tensors.options import parse_integers
from compare_tensors.resizing import stating
from compare_tensors.resizing.sides import TensorFile, values_of
from resize_impl.frameworks.framework import Kwargs


@dataclass(frozen=True)
class PairRequest:
    input: TensorFile
    output: TensorFile
    stated: Kwargs  # arguments of `ri.explain`; none to identify
    dtype: str | None = None  # for whichever file records none
    shape: str | None = None
    atol: float | None = None  # judges a stated resize instead of the usual tolerance
    probe: str | None = None  # where to save an input that tells the matching conventions apart


def read_pair(request: PairRequest) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The input, the output, and what was assumed."""
    tensors = [request.input.open(), request.output.open()]
    files = _described(request, tensors)
    notes = []
    source = tensors[0] if files[0] == request.input else files[0].open()
    if source.origin.raw and tensors[1].origin.typed:
        source = replace(files[0], dtype=tensors[1].dtype.name).open()
        notes.append(f"{files[0].path} was read as raw {source.dtype}, like the output.")
    x = values_of(_shaped(source, files[0], tensors[1].ndim if tensors[1].origin.shaped else None))
    if tensors[1].origin.raw and files[1].dtype is None:
        files[1] = replace(files[1], dtype=x.dtype.name)
        notes.append(f"{files[1].path} was read as raw {x.dtype}, like the input.")
    result = tensors[1] if files[1] == request.output else files[1].open()
    shape = None if result.origin.shaped else stating.stated_shape(request.stated, x.shape)
    if shape and math.prod(shape) == result.size:
        result = result.reshaped(shape).noting(shaped=True)
        notes.append(f"{files[1].path} records no shape, and took the stated one, {bracketed(shape)}.")
    y = values_of(_shaped(result, files[1], x.ndim), x.dtype)
    opened = zip(files, (source, result), strict=True)
    return x, y, [f"{file.path}: {note}" for file, tensor in opened for note in tensor.origin.notes] + notes


def _described(request: PairRequest, tensors: list[Tensor]) -> list[TensorFile]:
    """The two files, with --shape and --dtype given to whichever lacks them."""
    files = [request.input, request.output]
    if request.shape is not None:
        shapeless = [at for at, tensor in enumerate(tensors) if not tensor.origin.shaped and files[at].shape is None]
        if shapeless:
            files[shapeless[0]] = replace(files[shapeless[0]], shape=request.shape)
        elif parse_integers(request.shape, "--shape", -1) not in [tensor.shape for tensor in tensors]:
            raise UsageError(
                "both files record another shape than --shape; --input-shape or --output-shape reshapes one"
            )
    if request.dtype is not None:
        untyped = [at for at, tensor in enumerate(tensors) if not tensor.origin.typed]
        for at in untyped or [at for at, tensor in enumerate(tensors) if tensor.origin.format != "rten"]:
            files[at] = replace(files[at], dtype=request.dtype)
    return files


def _shaped(tensor: Tensor, file: TensorFile, rank: int | None) -> Tensor:
    """A table's rows and columns may stand for a shape; a run of raw values may not."""
    is_plausible = "raw" not in tensor.origin.format and rank in (None, tensor.ndim)
    if tensor.origin.shaped or is_plausible or tensor.origin.raw:
        return tensor
    raise UsageError(f"{file.path}: records no shape for its {tensor.size:,} values; give {file.flag_prefix}shape")
