"""OpenCV's dnn module. Settings: `engine`, `backend` and `target`, each the end of a constant's name."""

from typing import Any

import cv2
import numpy as np

from compare_tensors.backends.runtimes.driver import Driver, Job, Settings, restored
from compare_tensors.core.errors import UsageError

PREFIXES = {"engine": "ENGINE_", "backend": "DNN_BACKEND_", "target": "DNN_TARGET_"}


class OpenCv(Driver):
    version = cv2.__version__

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.check_settings(PREFIXES)
        self.constants = {key: _constant(key, str(value)) for key, value in settings.items()}

    def run(self, job: Job) -> dict[str, Any]:
        engine = [self.constants["engine"]] if "engine" in self.constants else []
        net = cv2.dnn.readNetFromONNX(str(job.path), *engine)
        if "backend" in self.constants:
            net.setPreferableBackend(self.constants["backend"])
        if "target" in self.constants:
            net.setPreferableTarget(self.constants["target"])
        for name, values in job.feeds.items():
            net.setInput(cv2.Mat(np.asarray(values, order="C"), wrap_channels=False), name)
        given = zip(job.outputs, net.forward(list(job.outputs)), strict=True)
        return {name: restored(np.array(values), job.outputs[name]) for name, values in given if values is not None}


def _constant(key: str, value: str) -> int:
    prefix = PREFIXES[key]
    known = {name.removeprefix(prefix): getattr(cv2.dnn, name) for name in dir(cv2.dnn) if name.startswith(prefix)}
    if (found := known.get(value.upper().removeprefix(prefix))) is None:
        raise UsageError(f"--runtime-option {key} must be one of {', '.join(known).lower()}, not {value!r}")
    return found
