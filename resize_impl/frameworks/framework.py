"""A framework as a row of data, and the checks and spellings that all rows share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ResizeError, unknown
from ..plan import Plan, Shape, type_name
from .arguments import LONGEST_AXIS, Argument, length, several

SIGNAL_RANK, IMAGE_RANK, VOLUME_RANK = 3, 4, 5
"""With a batch axis and a channel axis."""

Kwargs = dict[str, Any]
"""Arguments of a framework, by its own names. Their types are as loose as the framework's."""
Call = SimpleNamespace
"""Every argument of a framework, read and with defaults filled in."""


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    """The real function that is reproduced."""
    version: str
    """The release that it was checked against."""
    layout: str
    arguments: tuple[Argument, ...]
    planner: Callable[[Shape, np.dtype, Call], Plan]
    speller: Callable[[str, Kwargs], str]
    """From code for the input, and the stated arguments, to code for the call."""

    def read(self, kwargs: Mapping[str, object]) -> Kwargs:
        """Every argument's checked value, with defaults filled in."""
        known = [argument.name for argument in self.arguments]
        for name in kwargs:
            if name not in known:
                raise unknown(f"{self.name} argument", name, known)
        return {argument.name: argument.read(kwargs.get(argument.name)) for argument in self.arguments}

    def plan(self, input_shape: Sequence[int], dtype: DTypeLike, kwargs: Mapping[str, object]) -> Plan:
        shape = several(length)("The input shape", input_shape)
        if shape is None:
            raise ResizeError("A scalar has no axis to resize.")
        dtype = np.dtype(dtype).newbyteorder("=")
        if dtype.kind not in "biu" and type_name(dtype) not in ("float16", "bfloat16", "float32", "float64"):
            raise ResizeError(f"Cannot resize {dtype} values; use float16, bfloat16, float32, float64 or integers.")
        plan = self.planner(shape, dtype, Call(**self.read(kwargs)))
        if dtype.kind == "b" and plan.dtype is None and plan.blends:
            raise ResizeError("Booleans cannot be interpolated; use nearest, or convert them to float32.")
        return plan

    def stated(self, kwargs: Mapping[str, object]) -> Kwargs:
        """The checked values of just the arguments that `kwargs` gives."""
        values = self.read(kwargs)
        return {name: value for name, value in values.items() if value is not None and kwargs.get(name) is not None}

    def spell(self, kwargs: Mapping[str, object], source: str = "x") -> str:
        """The call as code of that framework, on the input `source`."""
        return self.speller(source, self.stated(kwargs))


def keywords(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def require_rank(framework: str, shape: Shape, ranks: Iterable[int], layout: str) -> None:
    if len(shape) not in ranks:
        raise ResizeError(f"{framework} takes {layout}, but the input has rank {len(shape)}: {list(shape)}.")


def require_lengths(shape: Shape, lengths: Mapping[int, int]) -> None:
    """Refuse output lengths, by axis, that leave nothing to read, nothing to write or too much."""
    for axis, out_length in lengths.items():
        if shape[axis] == 0:
            raise ResizeError(f"Axis {axis} of the input {list(shape)} is empty, so it cannot be resized.")
        if not 0 < out_length <= LONGEST_AXIS or shape[axis] > LONGEST_AXIS:
            raise ResizeError(
                f"Axis {axis} would go from {shape[axis]:,} to {out_length:,} values",
                f"choose a size or scale that leaves it 1 to {LONGEST_AXIS:,}",
            )


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "biu"
