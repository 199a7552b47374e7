"""A Python function as a runtime: f(ModelProto, {name: array}) -> {name: array}."""

import inspect
import pickle
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from compare_tensors.backends.runtimes.driver import Driver, Job, Settings, restored
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import printable
from compare_tensors.model.network import Declared


class Function(Driver):
    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        super().__init__(settings)
        self.function = function

    def run(self, job: Job) -> dict[str, Any]:
        given = self.function(onnx.load(job.path), dict(job.feeds), **self.settings)
        if isinstance(given, list | tuple) and len(given) == len(job.outputs):
            given = dict(zip(job.outputs, given, strict=True))
        if not isinstance(given, Mapping):
            raise UsageError(f"the runtime function must return a dict of name to array, not {type(given).__name__}")
        return {name: _plain(name, given.get(name), expected) for name, expected in job.outputs.items()}


def _plain(name: str, values: Any, expected: Declared) -> Any:
    """A list is a sequence, unless the model makes numbers there."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    if values is None or expected.dtype is None or expected.dtype.kind in "OSU":
        return values if values is None or isinstance(values, list) else np.asarray(values)
    array = np.asarray(values)
    if array.dtype.kind in "OSU":
        kind = type(values).__name__
        raise UsageError(f"the runtime function gives no numbers for {printable(name)} ({kind}); return numpy arrays")
    return restored(array, Declared(expected.dtype)) if isinstance(values, list) else array


@dataclass(frozen=True)
class FunctionOpener:
    """It goes to a new interpreter if it can: CUDA and many thread pools do not survive a fork."""

    function: Callable[..., Any]
    settings: Settings
    may_fork = True

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind("model", "feeds", **self.settings)
        except TypeError as error:
            raise UsageError(f"the runtime function is called as f(model, feeds, **options), but: {error}") from None
        except ValueError:  # a builtin, with no signature
            pass

    @property
    def name(self) -> str:
        return getattr(self._inner, "__name__", type(self._inner).__name__)

    @property
    def _inner(self) -> Any:
        return self.function.func if isinstance(self.function, partial) else self.function

    def __call__(self) -> Driver:
        return Function(self.function, self.settings)

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that it sees its module's globals as they are now, and that module is not run again."""
        import cloudpickle

        module = inspect.getmodule(self._inner)
        with ExitStack() as stack:
            if module is not None and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return pickle.loads, (cloudpickle.dumps(partial(Function, self.function, self.settings)),)
