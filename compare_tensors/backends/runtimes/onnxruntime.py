"""onnxruntime, with sessions that take and give numpy arrays of every element type."""

import ctypes
import math
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from compare_tensors.backends.runtime import THREADS, RunError, Runtime, Session, Value, Values
from compare_tensors.core import native
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import listed, printable
from compare_tensors.model import operators
from compare_tensors.model.model import Model, all_graphs
from compare_tensors.options import Options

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
_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_IMAGE_RANK = 4

onnxruntime.set_default_logger_severity(_FATAL_ONLY)  # some kernels warn through it, once a session


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    operator_advice = "; --custom-ops loads a library of them"

    def __init__(self, provider: str | None = None, custom_ops: Sequence[str] = ()) -> None:
        """The provider is as users spell it: cpu, cuda, CoreMLExecutionProvider. `custom_ops` are libraries."""
        self.provider, self.custom_ops = provider_named(provider), custom_ops
        self.is_on_device = self.provider != CPU
        self.provider_options: dict[str, str] = {}
        self._left_to_cpu: set[str] = set()  # operators
        self._blocked: set[str] = set()  # tensors

    @classmethod
    def configured(cls, options: Options, role: str) -> Self:
        return cls(getattr(options, f"{role}_provider"), options.custom_ops)

    def load(self, model: onnx.ModelProto, folder: Path | None = None, threads: int = 1) -> Session:
        inner = self._session(model, folder, self._settings("none", threads))
        if self.provider != CPU and any(part.ep_name == CPU for part in inner.get_provider_graph_assignment_info()):
            self._left_to_cpu.add(model.graph.node[0].op_type)
        bodies = [*all_graphs(model.graph), *model.functions]
        return _Session(
            inner, may_not_end=any(node.op_type in ("Loop", "Scan") for body in bodies for node in body.node)
        )

    def load_whole(self, model: Model, optimization: str | None) -> Session:
        # Packing costs a second copy of each weight, but without it MatMulNBits ignores its accuracy_level.
        bodies = [*all_graphs(model.proto.graph), *model.proto.functions]
        packs = any(operators.is_quantized(node.op_type) for body in bodies for node in body.node)
        settings = self._settings(optimization or "all", THREADS, packs)
        return _Session(self._session(model.path or model.proto, None, settings), may_not_end=True)

    def load_as_users_do(
        self, path: Path, optimization: str, entries: Mapping[str, str]
    ) -> tuple["_Session", list[tuple[str, str]]]:
        """With onnxruntime's own defaults. Off the CPU, also gives the provider and the operator of each node."""
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[optimization])
        settings.log_severity_level = _FATAL_ONLY
        self._register_custom_ops(settings)
        for key, value in entries.items():
            settings.add_session_config_entry(key, value)
        inner = self._session(path, None, settings)
        parts = inner.get_provider_graph_assignment_info() if self.provider != CPU else []
        return _Session(inner), [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]

    def save_optimized(self, model: Model, optimization: str, path: Path) -> bool:
        settings = self._settings(optimization, 1)
        settings.optimized_model_filepath = str(path)
        settings.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", path.name + ".data"
        )
        try:
            self._session(model.path or model.proto, None, settings)
        except RunError:  # an operator that it lacks, or a provider that compiles
            return False
        return True

    def in_plain_layout(self, node: onnx.NodeProto, name: str, values: np.ndarray) -> np.ndarray:
        """At its highest level onnxruntime keeps images with their channels in blocks."""
        is_blocked = node.domain == _BLOCKED_DOMAIN or not self._blocked.isdisjoint(node.input)
        if not is_blocked or node.op_type == "ReorderOutput" or values.ndim != _IMAGE_RANK:
            return values
        self._blocked.add(name)
        reorder = helper.make_node("ReorderOutput", ["x"], ["y"], domain=_BLOCKED_DOMAIN, channels=values.shape[1])
        ends = [[helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, None)] for end in "xy"]
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid(_BLOCKED_DOMAIN, 1)]
        model = helper.make_model(
            helper.make_graph([reorder], "reorder", ends[0], ends[1]), opset_imports=opsets, ir_version=8
        )
        try:
            return _Session(self._session(model, None, self._settings("none", 1)))({"x": values})["y"]
        except RunError:
            return values

    def notes(self, label: str) -> list[str]:
        kinds = listed(sorted(map(printable, self._left_to_cpu)))
        return [f"Node by node, {self.provider} left {kinds} in {label} to the CPU."] if kinds else []

    def _session(
        self, model: onnx.ModelProto | Path, folder: Path | None, settings: onnxruntime.SessionOptions
    ) -> onnxruntime.InferenceSession:
        if isinstance(model, Path) and not _is_text(model):
            model, folder = onnx.ModelProto.FromString(model.read_bytes()), model.parent
        if folder is not None and not isinstance(model, Path) and _is_text(folder):
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        provider = self.provider
        if provider != CPU:  # it hands the nodes that it lacks to the CPU without a word
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        try:
            source = str(model) if isinstance(model, Path) else model.SerializeToString()
            inner = onnxruntime.InferenceSession(
                source, settings, providers=[(provider, self.provider_options)], enable_fallback=False
            )
        except Exception as error:
            raise _explained(error) from None
        if provider not in inner.get_providers():
            raise UsageError(f"onnxruntime could not start {provider}; check its drivers, or choose another provider")
        return inner

    def _settings(self, optimization: str, threads: int, packs_weights: bool = False) -> onnxruntime.SessionOptions:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[optimization])
        settings.intra_op_num_threads = threads
        settings.log_severity_level = _FATAL_ONLY
        settings.enable_cpu_mem_arena = False  # an arena never gives memory back
        settings.enable_mem_pattern = False
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.add_session_config_entry("session.disable_prepacking", "0" if packs_weights else "1")
        self._register_custom_ops(settings)
        return settings

    def _register_custom_ops(self, settings: onnxruntime.SessionOptions) -> None:
        for library in self.custom_ops:
            if os.path.exists(library) and not os.path.isfile(library):  # a pipe would block for ever
                raise UsageError(f"{library}: not a regular file; give the custom-operator library itself")
            try:
                settings.register_custom_ops_library(os.path.abspath(library))
            except Exception as error:
                raise UsageError(f"{library}: not a custom-operator library that loads ({_explained(error)})") from None


def _is_text(path: Path) -> bool:
    """onnxruntime takes only paths that are valid Unicode."""
    return not re.search("[\ud800-\udfff]", str(path))


class _Session:
    def __init__(self, inner: onnxruntime.InferenceSession, may_not_end: bool = False) -> None:
        self._inner, self._may_not_end = inner, may_not_end
        self.ports = inner.get_inputs(), inner.get_outputs()
        outputs = self.ports[1]
        self.outputs: list[str] = [output.name for output in outputs]
        self._in_numpy = not any(_NOT_IN_NUMPY.match(output.type) for output in outputs)

    def __call__(self, feeds: Mapping[str, Value], seconds: float | None = None) -> Values:
        """After `seconds` or on Ctrl-C it gives up, at the next node or trip of a Loop."""
        if not self._may_not_end:
            return self._run(feeds, None)
        settings = onnxruntime.RunOptions()
        stop = partial(setattr, settings, "terminate", True)
        timer = threading.Timer(seconds or 0, stop)
        try:
            if seconds is not None:
                timer.start()
            return native.stoppable(partial(self._run, feeds, settings), stop)
        finally:
            timer.cancel()

    def _run(self, feeds: Mapping[str, Value], settings: onnxruntime.RunOptions | None) -> Values:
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


def _is_foreign(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__.startswith("ml_dtypes")


def _wrapped(value: np.ndarray) -> onnxruntime.OrtValue:
    value = np.asarray(value, order="C")
    if not _is_foreign(value):
        return onnxruntime.OrtValue.ortvalue_from_numpy(value)
    # Four-bit types are packed two to a byte, at the start of a buffer that has the tensor's shape.
    stored = numpy_helper.from_array(value)
    bits = np.zeros(value.shape, f"u{value.itemsize}")
    data = np.frombuffer(stored.raw_data, np.uint8)
    bits.reshape(-1).view(np.uint8)[: data.size] = data
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, stored.data_type)


def _unwrapped(value: onnxruntime.OrtValue) -> Value:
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
    return RunError(
        " ".join(text.split())[:300],
        lacks_operator=any(words in text for words in ("not a registered", "No Op registered", "No opset import")),
        lacks_kernel=any(words in text for words in ("find an implementation", "Type Error")),
    )
