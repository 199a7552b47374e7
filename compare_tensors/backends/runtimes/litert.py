"""LiteRT, for .tflite files. Settings are the arguments of its Interpreter, and `delegate`, a library."""

from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert import interpreter as litert

from compare_tensors.backends.runtimes.driver import Contents, Driver, Job, Port, Settings, typed
from compare_tensors.core.errors import UsageError
from compare_tensors.model.network import Declared

RESOLVER = "experimental_op_resolver_type"


class LiteRt(Driver):
    version = ai_edge_litert.__version__

    def __init__(self, settings: Settings) -> None:
        super().__init__({key: typed(value) for key, value in settings.items()})
        self.check_settings(("delegate", "num_threads", RESOLVER, "experimental_default_delegate_latest_features"))
        try:
            if RESOLVER in settings:
                self.settings[RESOLVER] = litert.OpResolverType[str(settings[RESOLVER]).upper()]
            if "delegate" in settings:
                self.settings["experimental_delegates"] = [litert.load_delegate(self.settings.pop("delegate"))]
        except (KeyError, OSError, ValueError) as error:
            raise UsageError(f"litert does not take that --runtime-option ({error})") from None
        self.is_quantized = False

    def contents(self, path: Path) -> Contents:
        model = litert.Interpreter(str(path))
        ends = _ends(model)
        inner = [name for name in _tensors(model) if name not in ends[0] and name not in ends[1]]
        inputs, outputs = (tuple(_port(name, details) for name, details in side.items()) for side in ends)
        return Contents(inputs, outputs, tuple(inner))

    def run(self, job: Job) -> dict[str, Any]:
        inputs, outputs = _ends(litert.Interpreter(str(job.path)))
        keeps_all = not job.outputs.keys() <= outputs.keys()
        model = litert.Interpreter(str(job.path), experimental_preserve_all_tensors=keeps_all, **self.settings)
        for name, details in inputs.items():
            if tuple(details["shape"]) != job.feeds[name].shape:
                model.resize_tensor_input(details["index"], job.feeds[name].shape)
        model.allocate_tensors()
        for name, details in inputs.items():
            model.set_tensor(details["index"], _quantized(job.feeds[name], details))
        model.invoke()
        tensors = _tensors(model) | outputs
        self.is_quantized = any(each["quantization_parameters"]["scales"].size for each in model.get_tensor_details())
        return {name: _values(model, tensors[name]) for name in job.outputs if name in tensors}

    def remarks(self) -> dict[str, Any]:
        return {"precision": "int8" if self.is_quantized else None}


def _ends(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By the names in its signature, if it has just one: those are the source model's."""
    if len(model.get_signature_list()) == 1:
        runner = model.get_signature_runner()
        sides = runner.get_input_details(), runner.get_output_details()
    else:
        sides = {}, {}
    found = []
    for named, side in zip(sides, (model.get_input_details(), model.get_output_details()), strict=True):
        names = {details["index"]: name for name, details in named.items()}
        found.append({names.get(details["index"], details["name"]): details for details in side})
    return found[0], found[1]


def _tensors(model: Any) -> dict[str, Any]:
    """Those that depend on an input, in the order in which they are made, but for the outputs."""
    details = {each["index"]: each for each in model.get_tensor_details()}
    varying = {each["index"] for each in model.get_input_details()}
    outputs = {each["index"] for each in model.get_output_details()}
    found = {}
    for operator in model._get_ops_details():  # nothing public tells a weight from a result
        if operator["op_name"] != "DELEGATE" and not varying.isdisjoint(operator["inputs"]):
            varying.update(operator["outputs"])
            for index in set(operator["outputs"]) & details.keys() - outputs:
                name = details[index]["name"]
                found[f"{name}#{index}" if name in found or not name else name] = details[index]
    return found


def _port(name: str, details: dict[str, Any]) -> Port:
    dtype = np.dtype(np.float32 if details["quantization"][0] else details["dtype"])
    return Port(name, Declared(dtype, tuple(int(n) if n >= 0 else None for n in details["shape_signature"])))


def _quantized(values: np.ndarray, details: dict[str, Any]) -> np.ndarray:
    scale, zero = details["quantization"]
    if scale and values.dtype.kind == "f":
        limits = np.iinfo(details["dtype"])
        values = np.clip(np.rint(values / scale) + zero, limits.min, limits.max)
    return np.asarray(values, details["dtype"], order="C")


def _values(model: Any, details: dict[str, Any]) -> np.ndarray | None:
    try:
        values = model.get_tensor(details["index"])
    except ValueError:  # a delegate kept it to itself
        return None
    scale, zero = details["quantization"]
    return (values.astype(np.float32) - np.float32(zero)) * np.float32(scale) if scale else values
