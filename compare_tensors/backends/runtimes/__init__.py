"""The runtimes that can be chosen. Each library is imported only in the child process that runs it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from compare_tensors.core.errors import UsageError
from compare_tensors.options import Options

if TYPE_CHECKING:
    from compare_tensors.backends.runtime import Runtime
    from compare_tensors.backends.runtimes.driver import Driver, Settings
    from compare_tensors.backends.runtimes.runner import Runner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it as it loads, and otherwise uploads usage data


@dataclass(frozen=True)
class Library:
    driver: str  # module:Class
    packages: tuple[str, ...] = ()  # which the extra of the same name installs
    converters: tuple[str, ...] = ()  # packages that only ONNX models need
    reads_onnx: bool = True
    turns_images: bool = False  # its converters put the channels last


RUNTIMES = {
    "onnxruntime": Library(f"{__name__}.onnxruntime_driver:OnnxRuntimeDriver"),
    "openvino": Library(f"{__name__}.openvino:OpenVino", ("openvino",)),
    "tract": Library(f"{__name__}.tract:Tract", ("tract",)),
    "opencv": Library(f"{__name__}.opencv:OpenCv", ("cv2",)),
    "mnn": Library(f"{__name__}.mnn:Mnn", ("MNN",)),
    "ncnn": Library(f"{__name__}.ncnn:Ncnn", ("ncnn",), converters=("pnnx",)),
    "litert": Library(f"{__name__}.litert:LiteRt", ("ai_edge_litert",), reads_onnx=False, turns_images=True),
}


def open_runtime(options: Options, role: str) -> Runtime:
    """What replays the nodes of the "reference" or the "candidate", in this process."""
    from compare_tensors.backends.runtimes.onnxruntime import OnnxRuntime

    return OnnxRuntime.configured(options, role)


def open_runner(options: Options, owner: str | None = None) -> Runner:
    """The runtime that the options choose, or the `owner` of a converted file. Use it in a `with`."""
    from compare_tensors.backends.runtimes.command import Command, split_command
    from compare_tensors.backends.runtimes.function import FunctionOpener
    from compare_tensors.backends.runtimes.runner import Runner

    runtime, settings, seconds = options.runtime, dict(options.runtime_option), options.runtime_timeout
    name = owner or ("onnxruntime" if runtime is None and options.runtime_command is None else str(runtime).lower())
    if owner and (options.runtime_command is not None or str(runtime or owner).lower() != owner):
        raise UsageError(f"the candidate is a file of {owner}, which runs it; leave out --runtime")
    for flag in ("provider", "optimization"):
        if (value := getattr(options, f"candidate_{flag}")) is not None:
            if name != "onnxruntime":
                raise UsageError(f"--candidate-{flag} is for onnxruntime; other runtimes take --runtime-option")
            settings[flag] = value
    if options.runtime_command is not None:
        if runtime is not None or settings:
            raise UsageError("--runtime-command says all about the runtime; leave out --runtime and --runtime-option")
        words = split_command(options.runtime_command)
        script = next((word for word in words[1:2] if os.path.isfile(word)), words[0])
        return Runner(os.path.basename(script), partial(Command, words), seconds)
    if callable(runtime):
        opener = FunctionOpener(runtime, settings)
        return Runner(opener.name, opener, seconds)
    if name == "onnxruntime" and options.custom_ops:
        settings["custom_ops"] = tuple(map(os.path.abspath, options.custom_ops))
    return Runner(name, partial(_driver, _installed(name, is_onnx=owner is None).driver, settings), seconds)


def _installed(name: str, is_onnx: bool) -> Library:
    library = RUNTIMES.get(name)
    if library is None or (is_onnx and not library.reads_onnx):
        names = ", ".join(name for name, each in RUNTIMES.items() if each.reads_onnx)
        other = "give a .tflite file as the candidate" if library else "any other takes --runtime-command"
        raise UsageError(f"--runtime must be one of {names}, not {name!r}; {other}")
    for package in library.packages + (library.converters if is_onnx else ()):
        if find_spec(package) is None:
            raise UsageError(f'this needs {package}; in the project\'s folder, run: pip install ".[{name}]"')
    return library


def _driver(place: str, settings: Settings) -> Driver:
    return resolve_name(place)(settings)
