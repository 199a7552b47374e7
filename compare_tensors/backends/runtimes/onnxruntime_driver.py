"""onnxruntime as the runtime under test, for ONNX and .ort files.

Settings: `provider`, `optimization`, the session's entries (whose names have a dot), and the provider's options.
"""

from pathlib import Path
from typing import Any

import onnx

from compare_tensors.backends.runtimes.driver import Contents, Driver, Job, Port, Settings
from compare_tensors.backends.runtimes.onnxruntime import CPU, VERSION, OnnxRuntime
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import printable
from compare_tensors.model.network import Declared
from compare_tensors.options import OPTIMIZATIONS


class OnnxRuntimeDriver(Driver):
    version = VERSION

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.runtime = OnnxRuntime(self.settings.pop("provider", None), self.settings.pop("custom_ops", ()))
        self.optimization = self.settings.pop("optimization", "all")
        if self.optimization not in OPTIMIZATIONS:
            raise UsageError(f"--runtime-option optimization must be one of {', '.join(OPTIMIZATIONS)}")
        self.entries = {key: str(value) for key, value in self.settings.items() if "." in key}
        self.runtime.provider_options = {key: str(value) for key, value in self.settings.items() if "." not in key}
        if self.runtime.provider != CPU:
            self.version = f"{VERSION} ({self.runtime.provider})"
        elif key := next(iter(self.runtime.provider_options), None):
            raise UsageError(f"the CPU provider takes no --runtime-option {printable(key)}; add provider=NAME")
        self.placed: list[tuple[str, str]] = []

    def run(self, job: Job) -> dict[str, Any]:
        session, self.placed = self.runtime.load_as_users_do(job.path, self.optimization, self.entries)
        return session(job.feeds)

    def contents(self, path: Path) -> Contents:
        inputs, outputs = self.runtime.load_as_users_do(path, self.optimization, self.entries)[0].ports
        return Contents(tuple(map(_port, inputs)), tuple(map(_port, outputs)))

    def remarks(self) -> dict[str, Any]:
        fallback = [op_type for provider, op_type in self.placed if provider == CPU]
        return {"fallback": fallback, "is_idle": 0 < len(fallback) == len(self.placed)}


def _port(port: Any) -> Port:
    element = getattr(onnx.TensorProto, port.type.removeprefix("tensor(").removesuffix(")").upper(), None)
    dtype = None if element is None else onnx.helper.tensor_dtype_to_np_dtype(element)
    return Port(port.name, Declared(dtype, tuple(port.shape) or None))
