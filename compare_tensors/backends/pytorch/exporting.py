"""The ONNX side: whatever the user gave for it, or an export made here."""

import logging
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch

from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import Path, has_objects, results, tensors, with_tensors
from compare_tensors.core.errors import UsageError
from compare_tensors.model.model import Model, load_model

LABEL = "the export"
FITS_ONE_FILE = 3 << 29  # bytes of weights; protobuf ends at 2 GiB


@contextmanager
def opened(model: object) -> Iterator[Model]:
    """A path, a ModelProto or an ONNXProgram."""
    if isinstance(model, str | os.PathLike | onnx.ModelProto):
        yield load_model(model, LABEL)
    elif not isinstance(model, torch.onnx.ONNXProgram):
        raise UsageError(f"model must be a path, an onnx.ModelProto or an ONNXProgram, not a {type(model).__name__}")
    elif sum(weight.const_value.nbytes for weight in model.model.graph.initializers.values()) < FITS_ONE_FILE:
        yield load_model(model.model_proto, LABEL)
    else:
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := os.path.join(folder, "export.onnx"), external_data=True)
            saved = load_model(path)
            yield Model(saved.proto, LABEL, saved.path)


class _Flat(torch.nn.Module):
    """The module, taking and returning only tensors."""

    def __init__(self, module: torch.nn.Module, example: Example) -> None:
        super().__init__()
        self.module, self.example, self.training = module, example, False
        self.given = _arguments(module, example)

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        example = self.example.copied({id(old): new for old, new in zip(self.given.values(), tensors, strict=True)})
        returned = results(self.module(*example.args, **example.kwargs))
        return [each for _, each in returned if isinstance(each, torch.Tensor)]


def _arguments(module: torch.nn.Module, example: Example) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in example.leaves(module).items() if isinstance(leaf, torch.Tensor)}


def export(module: torch.nn.Module, examples: Sequence[Example], flat: bool = False) -> Any:
    """Traced on the first example. An axis is dynamic where the examples' lengths differ.

    If it is `flat`, or has to be for the exporter's sake, its inputs and outputs are named by their paths.
    """
    first = examples[0].copied()
    with torch.no_grad():
        returned = module(*first.args, **first.kwargs)
    if not flat and not has_objects((first.args, first.kwargs, returned)):
        return _exported(module, examples)
    inputs = [dotted(path) for path in _arguments(module, examples[0])]
    outputs = [
        dotted(path if flat else ("output", *path))
        for path, each in results(returned)
        if isinstance(each, torch.Tensor)
    ]
    flattened = [Example((list(_arguments(module, example).values()),)) for example in examples]
    return _exported(_Flat(module, examples[0]), flattened, input_names=inputs, output_names=outputs)


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _exported(module: torch.nn.Module, examples: Sequence[Example], **names: Any) -> Any:
    # Distinct copies: the exporter takes one tensor that is passed twice for a single input.
    first = examples[0].copied()
    args, kwargs = with_tensors((first.args, dict(first.kwargs)), torch.clone)
    others = [tensors((example.args, example.kwargs)) for example in examples[1:]]
    dynamic = torch.export.ShapesCollection()
    for path, tensor in tensors((args, kwargs)).items():
        shapes = [other[path].shape for other in others if path in other and other[path].ndim == tensor.ndim]
        if axes := [axis for axis, length in enumerate(tensor.shape) if any(s[axis] != length for s in shapes)]:
            dynamic[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    try:
        with _quietly():
            free = dynamic.dynamic_shapes(module, args, kwargs) if len(dynamic) else None
            return torch.onnx.export(
                module, args, kwargs=kwargs, dynamic_shapes=free, dynamo=True, verbose=False, **names
            )
    except ImportError as error:
        raise UsageError(f"exporting needs {error.name}: pip install 'compare-tensors[torch]'") from error
    except Exception as error:  # the exporter runs the user's code
        reason = re.sub(r"\x1b\[\d+m", "", str(error.__cause__ or error)).strip().partition("\n")[0]
        raise UsageError(
            f"torch.onnx.export fails ({reason:.300}); export it yourself, and pass that as model="
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
