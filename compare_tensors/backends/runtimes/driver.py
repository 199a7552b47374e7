"""What it takes to drive another runtime, and the ways in which a run fails. A driver lives in the child process."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx

from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import printable
from compare_tensors.model.model import load_model
from compare_tensors.model.network import Declared, declared

Settings = Mapping[str, Any]  # --runtime-option
INLINE_WEIGHTS = 200_000_000  # values; protobuf cannot hold two gigabytes


class RunFailure(Exception):
    """The runtime gave no outputs. The message is its own reason, or how it ended; if empty, what it printed is."""

    kind: ClassVar[str]


class Refused(RunFailure):
    kind = "refusal"


class Crashed(RunFailure):
    kind = "crash"


class Hung(RunFailure):
    kind = "hang"


@dataclass(frozen=True)
class Job:
    path: Path  # an ONNX model or a converted one, beside which nothing may be written
    feeds: Mapping[str, Any]  # in the model's order
    outputs: Mapping[str, Declared]  # in the model's order, with the types and shapes that are expected
    folder: Path  # empty, and removed after the run


@dataclass(frozen=True)
class Port:
    """An input or an output of a converted model."""

    name: str
    declared: Declared


@dataclass(frozen=True)
class Contents:
    """What a converted model takes and gives, and the other tensors that may be asked of it."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    inner: tuple[str, ...] = ()


class Driver(ABC):
    """Making one imports the library, and raises UsageError for settings that it does not take."""

    version = ""

    def __init__(self, settings: Settings) -> None:
        self.settings = dict(settings)

    @abstractmethod
    def run(self, job: Job) -> dict[str, Any]:
        """Compile and run an ONNX model. An output may be left out, and whatever is raised is a refusal."""

    def contents(self, path: Path) -> Contents:
        """Of a file in the runtime's own format."""
        raise NotImplementedError

    def run_converted(self, job: Job) -> dict[str, Any]:
        """As `run`, for such a file. `job.outputs` may name inner tensors too."""
        return self.run(job)

    def remarks(self) -> dict[str, Any]:
        """Of the last run: its "precision", the operators in "fallback" to the CPU, and if the device "is_idle".

        For outputs that came as text, "rounded" has the digits of each, as in an Origin.
        """
        return {}

    def check_settings(self, known: Collection[str]) -> None:
        for key in self.settings.keys() - set(known):
            raise UsageError(f"--runtime-option {printable(key)} is unknown; there are {', '.join(sorted(known))}")


def with_fixed_inputs(job: Job, copy: bool = False) -> Path:
    """For a runtime whose users state the shapes of the inputs. With `copy`, it always lies in the job's folder."""
    inputs = [value for value in load_model(job.path).proto.graph.input if value.name in job.feeds]
    is_fixed = all(declared(value).lengths is not None for value in inputs)
    if is_fixed and not copy:
        return job.path
    model = onnx.load(job.path)
    if not is_fixed:
        del model.graph.value_info[:]
        for value in model.graph.output:
            if value.type.HasField("tensor_type") and declared(value).lengths is None:
                value.type.tensor_type.ClearField("shape")
        for value in model.graph.input:
            if value.name in job.feeds:
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, job.feeds[value.name].shape))
    return save_model(model, job.folder / "model.onnx")


def save_model(model: onnx.ModelProto, path: Path) -> Path:
    if sum(math.prod(weight.dims) for weight in model.graph.initializer) <= INLINE_WEIGHTS:
        path.write_bytes(model.SerializeToString())
    else:
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        onnx.save(copy, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def typed(value: Any) -> Any:
    """A setting from the command line, for a library that takes no text in place of a number or a flag."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    return int(value) if value.removeprefix("-").isdecimal() else value


def restored(values: np.ndarray, expected: Declared) -> np.ndarray:
    """For a runtime with few ranks and types: the axes of length one and the type that it cannot hold."""
    shape, dtype = expected.lengths, expected.dtype
    if shape is not None and [n for n in shape if n != 1] == [n for n in values.shape if n != 1]:
        values = values.reshape(shape)
    if dtype is None or dtype == values.dtype or dtype.kind not in "biuf":
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    is_exact = np.array_equal(cast, values, equal_nan=dtype.kind == "f")
    return cast if is_exact and not (dtype.kind == "f" and dtype.itemsize > values.itemsize) else values
