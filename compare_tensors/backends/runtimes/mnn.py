"""MNN, through its Module API. Settings: `backend`, `precision`, `memory`, `threads`, and the converter's `--flags`."""

import contextlib
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import _tools  # the converter itself; its wrapper in MNN.tools installs a logger and uploads usage
import MNN
import numpy as np
from MNN import expr

from compare_tensors.backends.runtimes.driver import Contents, Driver, Job, Port, Refused, Settings, restored, typed
from compare_tensors.core.errors import UsageError
from compare_tensors.model.network import Declared

MODES = {
    "backend": ("backend", expr.Backend),
    "precision": ("precision_mode", expr.PrecisionMode),
    "memory": ("memory_mode", expr.MemoryMode),
}
TYPES = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8, "int8": expr.int8}


class Mnn(Driver):
    version = MNN.version()

    def __init__(self, settings: Settings) -> None:
        super().__init__({key: value for key, value in settings.items() if not key.startswith("--")})
        self.check_settings((*MODES, "threads"))
        self.flags = [
            word
            for key, value in settings.items()
            if key.startswith("--")
            for word in ([key] if typed(value) is True else [key, str(value)])
        ]
        self.modes = {MODES[key][0]: _mode(key, str(value)) for key, value in self.settings.items() if key in MODES}
        if "threads" in settings:
            self.modes["thread_num"] = typed(settings["threads"])

    def run(self, job: Job) -> dict[str, Any]:
        converted = job.folder / "model.mnn"
        with contextlib.chdir(job.folder):  # it leaves files where it runs
            arguments = ["-f", "ONNX", "--modelFile", str(job.path), "--MNNModel", str(converted), *self.flags]
            _tools.mnnconvert(["mnnconvert", *arguments])
        if not converted.exists():
            raise Refused("")
        kept = expr.load_as_dict(str(converted))  # asking for a tensor that was fused away would fail the load
        return self._run(converted, replace(job, outputs={n: each for n, each in job.outputs.items() if n in kept}))

    def contents(self, path: Path) -> Contents:
        variables = expr.load_as_dict(str(path))
        if not variables:
            raise Refused("")
        facts = MNN.nn.load_module_from_file(str(path), [], []).get_info()
        inputs = map(Port, facts["inputNames"], map(_declared, facts["inputs"]))
        outputs = (Port(name, Declared()) for name in facts["outputNames"])
        inner = (name for name in _computed(variables) if name not in facts["outputNames"])
        return Contents(tuple(inputs), tuple(outputs), tuple(inner))

    def run_converted(self, job: Job) -> dict[str, Any]:
        return self._run(job.path, job)

    def _run(self, path: Path, job: Job) -> dict[str, Any]:
        module = MNN.nn.load_module_from_file(str(path), [], list(job.outputs), **self.modes)
        facts = module.get_info()
        feeds = [
            _variable(job.feeds[name], port.data_format)
            for name, port in zip(facts["inputNames"], facts["inputs"], strict=True)
        ]
        given = module.forward(feeds)
        if len(given) != len(job.outputs):
            raise Refused("")
        return {name: _array(variable, job.outputs[name]) for name, variable in zip(job.outputs, given, strict=True)}


def _mode(key: str, value: str) -> Any:
    kind = MODES[key][1]
    known = {name.lower(): getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
    if value.lower() not in known:
        raise UsageError(f"--runtime-option {key} must be one of {', '.join(known)}, not {value!r}")
    return known[value.lower()]


def _computed(variables: dict[str, Any]) -> list[str]:
    """The tensors that depend on the values of an input, in the order in which they are made."""
    reads = {name: [each.name for each in variable.inputs or ()] for name, variable in variables.items()}
    inputs = {name for name, variable in variables.items() if variable.op_type == "Input"}
    found: dict[str, None] = {}
    for name in TopologicalSorter(reads).static_order():
        if any(read in found or read in inputs for read in reads.get(name, ())):
            found |= {} if variables[name].op_type in ("Shape", "Rank", "Size") else {name: None}
    return list(found)


def _declared(variable: Any) -> Declared:
    dtype = next((np.dtype(name) for name, kind in TYPES.items() if kind == variable.dtype), None)
    return Declared(dtype, tuple(length if length > 0 else None for length in variable.shape) or None)


def _variable(values: np.ndarray, layout: Any) -> Any:
    """It computes in 32 bits, and holds booleans as integers."""
    if values.dtype.name not in TYPES:
        values = values.astype(np.int32 if values.dtype.kind in "biu" else np.float32)
    plain = expr.NCHW if layout == expr.NC4HW4 else layout
    variable = expr.const(np.ascontiguousarray(values), list(values.shape), plain, TYPES[values.dtype.name])
    return expr.convert(variable, layout) if layout == expr.NC4HW4 else variable


def _array(variable: Any, expected: Declared) -> np.ndarray | None:
    if variable.data_format == expr.NC4HW4:
        variable = expr.convert(variable, expr.NCHW)
    with contextlib.suppress(RuntimeError, SystemError):
        return restored(np.array(variable.read()), expected)
    return None
