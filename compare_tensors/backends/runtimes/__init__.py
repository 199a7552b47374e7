"""The runtimes that `--runtime` names. Each is imported only when it is chosen."""

from pkgutil import resolve_name

from compare_tensors.backends.runtime import Runtime
from compare_tensors.core.errors import UsageError
from compare_tensors.options import Options

DEFAULT = "onnxruntime"
RUNTIMES = {
    "onnxruntime": "compare_tensors.backends.runtimes.onnxruntime:OnnxRuntime",
}


def open_runtime(options: Options, role: str) -> Runtime:
    """The reference always runs on the default."""
    name = options.runtime.lower() if options.runtime and role == "candidate" else DEFAULT
    if name not in RUNTIMES:
        raise UsageError(f"--runtime must be one of {', '.join(RUNTIMES)}, not {options.runtime!r}")
    kind: type[Runtime] = resolve_name(RUNTIMES[name])
    return kind.configured(options, role)
