"""`ct.record`: each submodule's output, written to a folder as the module runs."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from compare_tensors.backends.pytorch.nesting import Unread, as_array, results, subscripted
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike
from compare_tensors.readers import dump_folder
from compare_tensors.readers.dumping import make_parent

ROOT = "output"
COMPILED = "_orig_mod"  # torch.compile's wrapper keeps the module under this name


@contextmanager
def record(module: torch.nn.Module, folder: PathLike) -> Iterator[None]:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise UsageError(f"record needs a torch.nn.Module that is not scripted, not a {type(module).__name__}")
    make_parent(folder)
    with ExitStack() as stack:
        recorder = stack.enter_context(submodule_outputs(module, stack.enter_context(dump_folder.writer(folder))))
        try:
            yield
        except OSError:  # the user's own, which the writer would report as a failure to write
            stack.__exit__(GeneratorExit, GeneratorExit(), None)
            raise
        recorder.flush()
        if not recorder.has_written:
            raise UsageError(
                f"{folder}: nothing was recorded; call the module, which must return tensors, inside the block"
            )


@contextmanager
def submodule_outputs(module: torch.nn.Module, add: dump_folder.Add) -> Iterator["_Recorder"]:
    with ExitStack() as stack:
        recorder = _Recorder(add)
        stack.callback(_forget_compiled_code)
        stack.callback(setattr, recorder, "is_open", False)
        for name, part in _named_parts(module):
            stack.enter_context(part.register_forward_hook(recorder.hook(name)))
        _forget_compiled_code()
        yield recorder
        recorder.flush()


class _Recorder:
    def __init__(self, add: Callable[[str, Any], None]) -> None:
        self.add = add
        self.is_open = True  # a copy of the module that is made in the block keeps the hooks
        self.has_written = False
        self.calls: Counter[str] = Counter()
        self.pending: list[tuple[str, dict[Any, torch.Tensor | Unread]]] = []

    def hook(self, name: str) -> Callable[..., None]:
        def keep(part: torch.nn.Module, inputs: object, output: object) -> None:
            if not self.is_open:
                return
            outputs = {path: each for path, each in results(output) if isinstance(each, torch.Tensor | Unread)}
            if torch.compiler.is_compiling():  # copying and appending is all that it can do without breaking its graph
                self.pending.append((name, {path: _copied(each) for path, each in outputs.items()}))
            else:
                self.pending.append((name, outputs))
                self.flush()

        return keep

    def flush(self) -> None:
        for name, outputs in self.pending:
            self.calls[name] += 1
            call = name if self.calls[name] == 1 else f"{name}#{self.calls[name]}"
            for path, each in outputs.items():
                if isinstance(each, Unread):  # text in place of values, which any comparison reports as unchecked
                    self.add(subscripted(call, path), each.reason)
                else:
                    self.add(subscripted(call, path), as_array(_row_major(each.detach())))
                    self.has_written = True
        self.pending.clear()


def _copied(result: torch.Tensor | Unread) -> torch.Tensor | Unread:
    return result.detach().clone() if isinstance(result, torch.Tensor) else result


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    """numpy writes any other order in small pieces."""
    if tensor.is_nested:
        return tensor.to_padded_tensor(0.0)
    return tensor.contiguous() if tensor.layout == torch.strided else tensor


def uncompiled_path(path: str) -> str:
    return ".".join(step for step in path.split(".") if step != COMPILED)


def _named_parts(module: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    """Under the same names whether or not the module, or a part of it, is compiled."""
    parts = [
        (uncompiled_path(path), part)
        for path, part in module.named_modules()
        if COMPILED not in dict(part.named_children()) and not isinstance(part, torch.jit.ScriptModule)
    ]
    root = f"({ROOT})" if any(name == ROOT for name, _ in parts) else ROOT
    return [(name or root, part) for name, part in parts]


def _forget_compiled_code() -> None:
    """Code that was compiled without the hooks would not call them, and code compiled with them would go on."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
