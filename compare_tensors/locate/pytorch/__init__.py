"""PyTorch as one more side of a comparison. torch is imported only once one of these is called."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compare_tensors.core.files import PathLike
    from compare_tensors.options import Options
    from compare_tensors.results import Comparison


def verify_export(module: Any, args: Any, model: Any, kwargs: Mapping[str, Any] | None, options: Options) -> Comparison:
    from compare_tensors.locate.pytorch import sides

    return sides.module_against_model(module, args, model, kwargs, options)


def verify_decoder(module: Any, input_ids: Any, model: Any, steps: int, padded: bool, options: Options) -> Comparison:
    from compare_tensors.locate.pytorch import decoding

    return decoding.verify_decoder(module, input_ids, model, steps, padded, options)


def compare_program(reference: Any, candidate: Any, options: Options) -> Comparison:
    """Either side is the path of a .pt2 archive."""
    from compare_tensors.locate.pytorch import sides

    return sides.program_against_other(reference, candidate, options)


def record(module: Any, folder: PathLike) -> AbstractContextManager[None]:
    from compare_tensors.backends.pytorch import recording

    return recording.record(module, folder)
