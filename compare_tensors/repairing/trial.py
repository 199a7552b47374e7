"""Writing a draft to a file that is not yet the output, and running it from there."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Value, Values
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike
from compare_tensors.model.model import load_model
from compare_tensors.model.network import Network, Node
from compare_tensors.model.precision import precision_of
from compare_tensors.repairing.draft import Draft

HALVES = ("float16", "bfloat16")


class Staging:
    """A hidden folder beside the output, or a temporary one if there is to be no output."""

    def __init__(self, output: PathLike | None, folder: Path) -> None:
        self.target = None if output is None else Path(os.path.realpath(output))
        self.path = folder / (self.target.name if self.target else "repaired.onnx")
        self._files: list[Path] = []

    def write(self, draft: Draft) -> Path:
        """Raises UsageError if onnx's checker refuses it."""
        self._files = draft.write(self.path)
        try:
            onnx.checker.check_model(self.path)
        except onnx.checker.ValidationError as error:
            reason = " ".join(str(error).split())[:300]
            raise UsageError(
                f"{draft.base.label}: onnx's checker refuses its repair ({reason}); check that model first"
            ) from error
        return self.path

    def publish(self) -> None:
        for file in self._files if self.target else ():
            assert self.target is not None
            os.replace(file, self.target.with_name(file.name))


@contextmanager
def staged(output: PathLike | None) -> Iterator[Staging]:
    beside = None if output is None else Path(os.path.realpath(output)).parent
    if output is not None and os.path.exists(output) and not os.path.isfile(output):
        raise UsageError(f"{output}: not a regular file; choose another path")
    try:
        folder = Path(tempfile.mkdtemp(prefix=".partial-" if beside else "compare-tensors-", dir=beside))
        try:
            yield Staging(output, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        place = output or tempfile.gettempdir()
        raise UsageError(f"{place}: cannot be written ({error.strerror or error}); choose another place") from error


def opened(path: Path, like: OnnxBackend) -> OnnxBackend:
    return OnnxBackend(Network(load_model(path), like.network.inputs), like.runtime, like.seed)


def outputs_from_file(backend: OnnxBackend, sets: Sequence[Values], optimization: str | None) -> list[list[Values]]:
    """For each set of inputs, the outputs of each way to run the model. Raises RunError.

    Whole, as its users run it. With half precision also node by node, since onnxruntime's CPU keeps float32 between
    the nodes of a whole model. It has no kernels for bfloat16 at all, so such a model runs only node by node.
    """
    network = backend.network
    types = {each.dtype.name for each in network.inputs.values() if each.dtype is not None}
    precision = precision_of(network, network.nodes)
    is_half = precision != "fp32" or not types.isdisjoint(HALVES)
    found = [[_stepwise(backend, inputs)] if is_half else [] for inputs in sets]
    try:
        session = backend.runtime.load_whole(network.original, optimization)
    except RunError:
        if precision == "bf16" or "bfloat16" in types:
            return found
        raise
    return [[*outputs, session(inputs)] for outputs, inputs in zip(found, sets, strict=True)]


def _stepwise(backend: OnnxBackend, inputs: Values) -> Values:
    def fail(node: Node, arguments: list[Value], error: RunError) -> Values:
        raise RunError(backend.why_not_run(node, error))

    network = backend.network
    found = {name: network.weight(name) for name in network.outputs if name in network.weights} | inputs
    for _, made in backend.stepwise(inputs, fail):
        found |= {name: value for name, value in made.items() if name in network.outputs}
    return found
