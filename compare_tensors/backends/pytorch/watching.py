"""Filling a trace as torch runs: each call as the user wrote it, the operators under it, and where it was made.

torch documents its dispatch modes ("Extending torch native API"), but gives them no public name.
"""

import os
import pathlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode

from compare_tensors.backends.pytorch.trace import Read, TorchTrace, among
from compare_tensors.core.wording import bracketed, shortened
from compare_tensors.results.graph import SourceLine

# Through these a tensor's values reach Python, where an exporter cannot follow them.
_READS = frozenset(
    ("__array__", "__bool__", "__float__", "__index__", "__int__", "allclose", "equal", "item", "numpy", "tolist")
)
COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = str(pathlib.Path(__file__).parents[2]) + os.sep

Locate = Callable[[], SourceLine]


@contextmanager
def watching(trace: TorchTrace, locate: Locate, forced: Mapping[int, Any] | None = None) -> Iterator[None]:
    """Record what runs inside. `forced` gives the n-th read another result, to see where the other branch leads."""
    calls = _Calls(trace, locate, forced or {})
    with uncompiled(), calls, _Operators(trace, calls):
        yield


def uncompiled() -> AbstractContextManager[Any]:
    """Compiled code that meets a dispatch mode gives up compiling for the rest of the process."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def locator(module: torch.nn.Module) -> Locate:
    """Finds, on the stack, the innermost submodule and the innermost line that is not torch's own."""
    paths = {id(part): path for path, part in module.named_modules()}

    def locate() -> SourceLine:
        frame: Any = sys._getframe()
        while frame.f_code.co_filename.startswith(_OURS):
            frame = frame.f_back
        path = place = None
        while frame is not None and (path is None or place is None):
            code = frame.f_code
            if code.co_filename.startswith(_OURS) and not code.co_name.startswith("__torch_"):
                break
            if path is None and code.co_varnames[:1] == ("self",):
                path = paths.get(id(frame.f_locals.get("self")))
            if place is None and not code.co_filename.startswith((_TORCH, _OURS)):
                place = (code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return SourceLine(path or "", *(place or ("", None)))

    return locate


class _Calls(TorchFunctionMode):
    """Sees each call as the user wrote it."""

    def __init__(self, trace: TorchTrace, locate: Locate, forced: Mapping[int, Any]) -> None:
        super().__init__()
        self.trace, self.locate, self.forced = trace, locate, forced
        self.current: Callable[[], SourceLine] | None = None  # worked out only for a call that runs an operator

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outer, kwargs = self.current, kwargs or {}
        self.current = source = outer or cache(partial(self.source, function, args, kwargs))
        try:
            result = function(*args, **kwargs)
            if getattr(function, "__name__", "") in _READS and self._varies(args):
                result = self.forced.get(len(self.trace.reads), result)
                self.trace.reads.append(Read(source(), result, len(self.trace.values)))
            return result
        finally:
            self.current = outer

    def source(self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> SourceLine:
        """F.interpolate(tensor[1, 8, 90, 90], scale_factor=0.7), with the arguments that say nothing left out."""
        name = resolve_name(function) or f"torch.{getattr(function, '__name__', 'call')}"
        name = name.replace("torch.nn.functional.", "F.").replace("torch.Tensor.", "Tensor.")
        named = (f"{key}={_spelled(each)}" for key, each in kwargs.items() if each is not None and each is not False)
        return replace(self.locate(), call=f"{name}({', '.join((*map(_spelled, args), *named))})")

    def _varies(self, args: Sequence[Any]) -> bool:
        return any(self.trace.varies(self.trace.value_of(tensor)) for tensor in among(args, torch.Tensor))


class _Operators(TorchDispatchMode):
    """Sees the aten operators under each call, and what they are about to overwrite."""

    supports_higher_order_operators = True

    def __init__(self, trace: TorchTrace, calls: _Calls) -> None:
        super().__init__()
        self.trace, self.calls = trace, calls

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, calls = kwargs or {}, self.calls
        with torch.DisableTorchFunction():
            if not hasattr(operator, "overloadpacket"):
                return self.trace.run_unseen(operator, args, kwargs)
            if torch.is_inference_mode_enabled() and is_composite(operator):  # elsewhere autograd takes it apart
                with self:  # not `decompose`, which prefers a rewriting in Python to what eager torch runs
                    return operator._op_dk(COMPOSITE, *args, **kwargs)
            source = calls.current() if calls.current else calls.source(operator, args, kwargs)
            return self.trace.run(operator, args, kwargs, source)


def is_composite(operator: Any) -> bool:
    name = operator.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, COMPOSITE)


def _spelled(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return "tensor" + bracketed(value.shape)
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_spelled, value[:6]))}{', ...' * (len(value) > 6)})"
    return shortened(repr(value), 40)
