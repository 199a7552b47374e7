"""The one door to onnxruntime: sessions that take and give numpy arrays of every element type."""

import ctypes
import math
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from compare_tensors.core.errors import UsageError

Value = Any  # an array; a list of arrays for a sequence; None for an empty optional

DEFAULT_LEVEL = "all"  # of optimisation; onnxruntime's own
VERSION: str = onnxruntime.__version__
CPU = "CPUExecutionProvider"
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_NOT_IN_NUMPY = re.compile(r"^tensor\((bfloat16|float[468]e|u?int[24]\))")
_FATAL_ONLY = 4


class RunError(UsageError):
    """onnxruntime would not load or run a model. The message is its reason, without its source locations."""

    @property
    def lacks_operator(self) -> bool:
        return any(words in str(self) for words in ("not a registered", "No Op registered", "No opset import"))

    @property
    def lacks_kernel(self) -> bool:
        """The operator exists, but not for these element types."""
        return any(words in str(self) for words in ("find an implementation", "Type Error"))


@dataclass(frozen=True)
class Runtime:
    provider: str | None = None  # as users spell it: cpu, cuda, CoreMLExecutionProvider
    optimization: str = "none"
    custom_ops: Sequence[str] = ()  # paths of libraries
    packs_weights: bool = False

    def session(
        self, model: onnx.ModelProto | Path, folder: Path | None = None, threads: int = 1, save_to: Path | None = None
    ) -> "Session":
        """`folder` holds a ModelProto's external data. 0 `threads` is all cores; a pool takes milliseconds to start.

        `save_to` receives the graph as onnxruntime has optimised it.
        """
        settings = self._settings(threads)
        if isinstance(model, Path) and not _is_text(model):
            model, folder = onnx.ModelProto.FromString(model.read_bytes()), model.parent
        if folder is not None and not isinstance(model, Path) and _is_text(folder):
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        if save_to is not None:
            settings.optimized_model_filepath = str(save_to)
            settings.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", save_to.name + ".data"
            )
        provider = provider_named(self.provider)
        if provider != CPU:  # it hands the nodes that it lacks to the CPU without a word
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        try:
            source = str(model) if isinstance(model, Path) else model.SerializeToString()
            inner = onnxruntime.InferenceSession(source, settings, providers=[provider], enable_fallback=False)
        except Exception as error:
            raise _explained(error) from None
        if provider not in inner.get_providers():
            raise UsageError(f"onnxruntime could not start {provider}; check its drivers, or choose another provider")
        parts = inner.get_provider_graph_assignment_info() if provider != CPU else ()
        return Session(inner, falls_back=any(part.ep_name == CPU for part in parts))

    def _settings(self, threads: int) -> Any:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[self.optimization])
        settings.intra_op_num_threads = threads
        settings.log_severity_level = _FATAL_ONLY
        settings.enable_cpu_mem_arena = False  # an arena never gives memory back
        settings.enable_mem_pattern = False
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.add_session_config_entry("session.disable_prepacking", "0" if self.packs_weights else "1")
        for library in self.custom_ops:
            try:
                settings.register_custom_ops_library(os.path.abspath(library))
            except Exception as error:
                raise UsageError(f"{library}: not a custom-operator library that loads ({_explained(error)})") from None
        return settings


def _is_text(path: Path) -> bool:
    """onnxruntime takes only paths that are valid Unicode."""
    return not re.search("[\ud800-\udfff]", str(path))


class Session:
    def __init__(self, inner: Any, falls_back: bool) -> None:
        self._inner, self.falls_back = inner, falls_back  # whether the CPU stands in for the provider at some node
        outputs = inner.get_outputs()
        self.inputs: list[str] = [value.name for value in inner.get_inputs()]
        self.outputs: list[str] = [output.name for output in outputs]
        self._in_numpy = not any(_NOT_IN_NUMPY.match(output.type) for output in outputs)

    def run(self, feeds: Mapping[str, Value], seconds: float | None = None) -> dict[str, Value]:
        """Every output of the model, by name. After `seconds` it gives up, at the next node or trip of a Loop."""
        if seconds is None:
            return self._run(feeds, None)
        settings = onnxruntime.RunOptions()
        timer = threading.Timer(seconds, setattr, (settings, "terminate", True))
        timer.start()
        try:
            return self._run(feeds, settings)
        finally:
            timer.cancel()

    def _run(self, feeds: Mapping[str, Value], settings: Any) -> dict[str, Value]:
        try:
            if self._in_numpy:
                fed = {name: _wrapped(value) if _is_foreign(value) else value for name, value in feeds.items()}
                values = self._inner.run(self.outputs, fed, settings)
            else:
                fed = {name: _wrapped(value) for name, value in feeds.items()}
                values = list(map(_unwrapped, self._inner.run_with_ort_values(self.outputs, fed, settings)))
        except Exception as error:
            raise _explained(error) from None
        _heap.count(sum([getattr(value, "nbytes", 0) for value in values]))
        return dict(zip(self.outputs, values, strict=True))


class _Heap:
    """glibc keeps the gaps that onnxruntime's aligned blocks leave, which would add up to dozens of tensors."""

    EVERY = 64 << 20  # bytes

    def __init__(self) -> None:
        self.made = 0

    def count(self, size: int) -> None:
        self.made += size
        if self.made >= self.EVERY and sys.platform == "linux":
            self.made = 0
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


_heap = _Heap()


def provider_named(name: str | None) -> str:
    if name is None:
        return CPU
    available = onnxruntime.get_available_providers()
    short = {provider.removesuffix("ExecutionProvider").lower(): provider for provider in available}
    if (found := short.get(name.lower().removesuffix("executionprovider"))) is None:
        raise UsageError(f"this onnxruntime has no provider {name!r}; it has {', '.join(short)}")
    return found


def element_type(dtype: np.dtype) -> int:
    return onnx.TensorProto.STRING if dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(dtype)


def _is_foreign(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__.startswith("ml_dtypes")


def _wrapped(value: np.ndarray) -> Any:
    value = np.asarray(value, order="C")
    if not _is_foreign(value):
        return onnxruntime.OrtValue.ortvalue_from_numpy(value)
    # Four-bit types are packed two to a byte, at the start of a buffer that has the tensor's shape.
    stored = numpy_helper.from_array(value)
    bits = np.zeros(value.shape, f"u{value.itemsize}")
    data = np.frombuffer(stored.raw_data, np.uint8)
    bits.reshape(-1).view(np.uint8)[: data.size] = data
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, stored.data_type)


def _unwrapped(value: Any) -> Value:
    if not _NOT_IN_NUMPY.match(value.data_type()):
        return value.numpy()
    shape = value.shape()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if math.prod(shape) else b""
    return numpy_helper.to_array(onnx.TensorProto(dims=shape, data_type=value.element_type(), raw_data=data))


def _explained(error: Exception) -> Exception:
    """onnxruntime's errors share no base class, and quote its source."""
    if isinstance(error, MemoryError):
        return error
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return RunError(" ".join(text.split())[:300])
