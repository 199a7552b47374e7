"""OpenVINO. Settings are the properties of `compile_model`, and `device`."""

from pathlib import Path
from typing import Any

import numpy as np
import openvino

from compare_tensors.backends.runtimes.child import condensed
from compare_tensors.backends.runtimes.driver import Contents, Driver, Job, Port, Settings
from compare_tensors.core.errors import UsageError
from compare_tensors.model.network import Declared

PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}
NOT_COMPUTED = ("Parameter", "Constant", "Result")


class OpenVino(Driver):
    version = openvino.__version__.partition("-")[0]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = self.settings.pop("device", "CPU")
        self.core = openvino.Core()
        self.precision: str | None = None
        try:
            self.core.set_property(self.device.partition(":")[0], self.settings)
            self.core.get_property(self.device.partition(":")[0], "SUPPORTED_PROPERTIES")
        except RuntimeError as error:
            raise UsageError(f"openvino does not take that --runtime-option ({condensed(str(error))})") from None

    def run(self, job: Job) -> dict[str, Any]:
        model = self.core.read_model(job.path)
        # It may give a result the name of another tensor with the same values, but it keeps their order.
        positions = {name: at for at, name in enumerate(job.outputs)} if len(model.outputs) == len(job.outputs) else {}
        return self._run(model, job, positions)

    def contents(self, path: Path) -> Contents:
        model = self.core.read_model(path)
        return Contents(tuple(map(_port, model.inputs)), tuple(map(_port, model.outputs)), tuple(_inner(model)))

    def run_converted(self, job: Job) -> dict[str, Any]:
        model = self.core.read_model(job.path)
        positions = {_name(port): at for at, port in enumerate(model.outputs)}
        for name, port in _inner(model).items():
            if name in job.outputs:
                model.add_outputs([port])
                positions[name] = len(model.outputs) - 1
        return self._run(model, job, positions)

    def remarks(self) -> dict[str, Any]:
        return {"precision": self.precision}

    def _run(self, model: Any, job: Job, positions: dict[str, int]) -> dict[str, Any]:
        feeds = {}
        for at, port in enumerate(model.inputs):
            name = next((name for name in job.feeds if name in (*port.names, _name(port))), None)
            feeds[at] = job.feeds[name if name is not None else list(job.feeds)[at]]
        compiled = self.core.compile_model(model, self.device, self.settings)
        if "INFERENCE_PRECISION_HINT" in compiled.get_property("SUPPORTED_PROPERTIES"):
            self.precision = PRECISIONS.get(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
        request = compiled.create_infer_request()
        request.infer(feeds, share_outputs=True)
        positions = positions or {name: at for at, port in enumerate(compiled.outputs) for name in port.names}
        return {name: _array(request.get_output_tensor(at)) for name, at in positions.items()}


def _array(tensor: Any) -> np.ndarray:
    if tensor.element_type == openvino.Type.bf16:
        import ml_dtypes

        return tensor.data.view(ml_dtypes.bfloat16).copy()
    return tensor.str_data.astype(object) if tensor.element_type == openvino.Type.string else tensor.data.copy()


def _name(port: Any) -> str:
    return port.any_name if port.names else f"{port.node.friendly_name}:{port.index}"


def _port(port: Any) -> Port:
    shape = port.partial_shape
    lengths = tuple(dim.get_length() if dim.is_static else None for dim in shape) if shape.rank.is_static else None
    return Port(_name(port), Declared(port.element_type.to_dtype(), lengths))


def _inner(model: Any) -> dict[str, Any]:
    """The tensors that depend on an input, but for the outputs."""
    varying = {parameter.name for parameter in model.get_parameters()}
    found = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() not in NOT_COMPUTED and any(each.node.name in varying for each in node.input_values()):
            varying.add(node.name)
            for port in node.outputs():
                if all(reader.get_node().get_type_name() != "Result" for reader in port.get_target_inputs()):
                    found[_name(port)] = port
    return found
