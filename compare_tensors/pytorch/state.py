"""Leaving the user's module and random generators as they were found."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class Snapshot:
    """A module's attributes and tensors, and the global random generators, at one moment."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._namespaces = [(vars(part), dict(vars(part))) for part in module.modules()]
        members = [member for _, saved in self._namespaces for member in saved.values()]
        # One level down are the parameters, the buffers, the hooks, and the caches that people keep.
        self._containers = [(member, member.copy()) for member in members if isinstance(member, dict | list | set)]
        members += [
            item for _, saved in self._containers for item in (saved.values() if isinstance(saved, dict) else saved)
        ]
        members += [*module.parameters(), *module.buffers()]  # a scripted module keeps them elsewhere
        tensors = {id(member): member for member in members if _is_plain(member)}
        self._tensors = [(tensor, tensor.detach(), tensor.detach().clone()) for tensor in tensors.values()]
        self._generators = [(member, member.get_state()) for member in members if isinstance(member, torch.Generator)]
        self._generators.append((torch.default_generator, torch.get_rng_state()))
        if torch.cuda.is_initialized():
            self._generators += [(generator, generator.get_state()) for generator in torch.cuda.default_generators]
        self._python, self._numpy = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        for namespace, saved in self._namespaces:
            namespace.clear()
            namespace.update(saved)
        for container, contents in self._containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for tensor, memory, values in self._tensors:
            if tensor.data_ptr() != memory.data_ptr() or tensor.shape != memory.shape:
                tensor.data = memory
            # Only if it changed: weights may be mapped read-only. `.data` keeps a pending backward pass valid.
            if not torch.equal(memory, values):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(values)
        for generator, state in self._generators:
            generator.set_state(state)
        random.setstate(self._python)
        np.random.set_state(self._numpy)

    def draws_random_numbers(self) -> bool:
        """Whether any generator has moved since."""
        return (
            any(not torch.equal(generator.get_state(), state) for generator, state in self._generators)
            or random.getstate() != self._python
            or not all(map(np.array_equal, np.random.get_state(), self._numpy))
        )


@contextmanager
def preserved(module: torch.nn.Module) -> Iterator[Snapshot]:
    snapshot = Snapshot(module)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def leave_training(module: torch.nn.Module) -> None:
    """Not `eval()`: an exported program's module refuses it, and some modules merge their weights in it."""
    for part in module.modules():
        part.training = False


def _is_plain(member: object) -> bool:
    plain = isinstance(member, torch.Tensor) and type(member) in (torch.Tensor, torch.nn.Parameter)
    return plain and member.layout == torch.strided and not (member.is_meta or member.is_nested)  # type: ignore[attr-defined]
