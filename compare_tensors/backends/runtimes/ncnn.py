"""ncnn, with pnnx to convert ONNX. Settings are the fields of `Net.opt`, and pnnx's `fp16` and `optlevel`."""

import re
import subprocess
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from compare_tensors.backends.runtimes.driver import (
    Contents,
    Crashed,
    Driver,
    Job,
    Port,
    Refused,
    Settings,
    restored,
    typed,
    with_fixed_inputs,
)
from compare_tensors.backends.runtimes.process import ending
from compare_tensors.core.errors import UsageError
from compare_tensors.model.network import Declared

CONVERTER_SETTINGS = ("fp16", "optlevel")
NO_BATCH = 233  # ncnn's own mark
# Only the script that pnnx writes beside a model says which axis of each input and output is the batch.
BATCH_AXES = re.compile(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)")


class Ncnn(Driver):
    version = ncnn.__version__

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.check_settings([*CONVERTER_SETTINGS, *(name for name in dir(ncnn.Option) if not name.startswith("_"))])

    def run(self, job: Job) -> dict[str, Any]:
        param = self._converted(job)
        feeds = {f"in{at}": values for at, values in enumerate(job.feeds.values())}
        outputs = {f"out{at}": expected for at, expected in enumerate(job.outputs.values())}
        contents = self.contents(param)
        if len(contents.inputs) != len(feeds) or not outputs.keys() <= {*contents.inner, *_names(contents.outputs)}:
            raise Refused("pnnx drops an input or an output")  # and numbers the rest anew
        given = self._run(param, feeds, outputs)
        return {name: given.get(blob) for name, blob in zip(job.outputs, outputs, strict=True)}

    def contents(self, path: Path) -> Contents:
        net = self._net(path)
        inputs, outputs = net.input_names(), net.output_names()
        copies = {top for layer in net.layers() if layer.type == "Split" for top in layer.tops}
        weights = {top for layer in net.layers() if layer.type == "MemoryData" for top in layer.tops}
        blobs = [blob.name for at, blob in enumerate(net.blobs()) if at not in copies | weights]
        outputs += [name for name in blobs if re.fullmatch(r"out\d+", name) and name not in outputs]
        ports = [tuple(Port(name, Declared()) for name in names) for names in (inputs, outputs)]
        return Contents(ports[0], ports[1], tuple(name for name in blobs if name not in (*inputs, *outputs)))

    def run_converted(self, job: Job) -> dict[str, Any]:
        return self._run(job.path, job.feeds, job.outputs, keeps_all=len(job.outputs) > 1)

    def _converted(self, job: Job) -> Path:
        spec = find_spec("pnnx")  # importing it would import torch
        assert spec is not None and spec.origin is not None
        model, log = with_fixed_inputs(job, copy=True), job.folder / "log"
        flags = [f"{key}={int(typed(self.settings[key]))}" for key in CONVERTER_SETTINGS if key in self.settings]
        with open(log, "wb") as file:
            command = [str(Path(spec.origin).with_name("pnnx")), model.name, *flags]
            status = subprocess.call(command, cwd=job.folder, stdout=file, stderr=file)
        if status or not model.with_suffix(".ncnn.param").exists():
            raise (Crashed if status < 0 else Refused)(f"pnnx, {ending(status, log)}")
        return model.with_suffix(".ncnn.param")

    def _net(self, param: Path) -> Any:
        net = ncnn.Net()
        for key in self.settings.keys() - set(CONVERTER_SETTINGS):
            try:
                setattr(net.opt, key, typed(self.settings[key]))
            except TypeError:
                raise UsageError(f"--runtime-option {key} cannot be {self.settings[key]!r}") from None
        if net.load_param(str(param)):
            raise Refused("")
        return net

    def _run(
        self, param: Path, feeds: Mapping[str, Any], outputs: Mapping[str, Declared], keeps_all: bool = False
    ) -> dict[str, Any]:
        net = self._net(param)
        if net.load_model(str(param.with_suffix(".bin"))):
            raise Refused("")
        script = param.with_name(param.name.removesuffix(".param").removesuffix(".ncnn") + "_ncnn.py")
        axes = dict(BATCH_AXES.findall(script.read_text(errors="replace"))) if script.is_file() else {}
        given = {}
        with net.create_extractor() as extractor:
            extractor.set_light_mode(net.opt.lightmode and not keeps_all)
            for name, values in feeds.items():
                values = np.ascontiguousarray(values, np.int32 if values.dtype.kind in "iu" else np.float32)
                extractor.input(name, ncnn.Mat(values, batch_index=int(axes.get(name, _batch_axis(values)))).clone())
            for name, expected in outputs.items():
                status, blob = extractor.extract(name)
                if status == 0 and not blob.empty():
                    axis = int(axes.get(name, 0 if blob.n > 1 else NO_BATCH))
                    given[name] = restored(_as_meant(np.array(blob.numpy(batch_index=axis)), expected), expected)
        if not given:
            raise Refused("")
        return given


def _as_meant(values: np.ndarray, expected: Declared) -> np.ndarray:
    """A blob has no type: a layer that only moves integers leaves their bits, and one that computes leaves floats."""
    is_integer = expected.dtype is not None and expected.dtype.kind in "iu" and values.dtype == np.float32
    with np.errstate(invalid="ignore"):
        return values.view(np.int32) if is_integer and (values != np.rint(values)).any() else values


def _batch_axis(values: np.ndarray) -> int:
    return 0 if values.ndim >= 4 or (values.ndim > 1 and len(values) == 1) else NO_BATCH


def _names(ports: tuple[Port, ...]) -> list[str]:
    return [port.name for port in ports]
