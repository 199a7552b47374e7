"""Sets of inputs for a module, from the forms in which users give them."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from compare_tensors.backends.pytorch.nesting import Path, from_onnx_array, leaves, tensors


@dataclass(frozen=True)
class Example:
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def copied(self, replacements: Mapping[int, torch.Tensor] | None = None) -> "Example":
        """For a run that may write to its inputs. `replacements` go by the id of the tensor that they replace."""
        clones = {id(tensor): tensor.detach().clone() for tensor in tensors((self.args, self.kwargs)).values()}
        return Example(*copy.deepcopy((self.args, self.kwargs), {**clones, **(replacements or {})}))

    def leaves(self, module: torch.nn.Module) -> dict[Path, Any]:
        """Tensors and numbers in the order of the signature, each path starting with its parameter's name."""
        try:
            bound = inspect.signature(module.forward).bind(*self.args, **self.kwargs)
        except (TypeError, ValueError):  # no signature, or a call that is about to fail with a better message
            return dict(leaves({"args": self.args, **self.kwargs}))
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            spread = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if spread else {name: value}
        return dict(leaves(named))

    def holding(self, module: torch.nn.Module, arrays: Mapping[Path, np.ndarray]) -> "Example":
        """The same structure with other values."""
        given = self.leaves(module)
        olds = {path: given[path] for path in arrays if isinstance(given[path], torch.Tensor)}
        return self.copied({id(old): from_onnx_array(arrays[path], old) for path, old in olds.items()})


def examples_of(module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, more: Any) -> list[Example]:
    """A set is a tuple of arguments, a mapping of keywords, or a lone tensor. `args` may be a list of tuples."""
    is_several = isinstance(args, list) and bool(args) and all(isinstance(item, tuple) for item in args)
    sets = args if is_several else [args]
    first = _example(module, sets[0], Example((), dict(kwargs or {})))
    is_one = not isinstance(more, list | tuple) or (isinstance(more, tuple) and len(more) == len(first.args) > 1)
    others = [*sets[1:], *([] if more is None else [more] if is_one else more)]
    return [first, *(_example(module, given, first) for given in others)]


def _example(module: torch.nn.Module, given: object, first: Example) -> Example:
    """What `given` leaves out is taken from the first set."""
    parameters = _parameters(module)
    takes_any = any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters.values())
    if isinstance(given, Mapping) and (takes_any or set(given) <= set(parameters)):
        keywords = {name: _tensor(value) for name, value in given.items()}
        names = [*parameters, *[""] * len(first.args)]
        args = tuple(keywords.pop(name, value) for name, value in zip(names, first.args, strict=False))
        return Example(args, {**first.kwargs, **keywords})
    items = () if given is None else given if isinstance(given, list | tuple) else (given,)
    return Example(tuple(map(_tensor, items)), first.kwargs)


def _parameters(module: torch.nn.Module) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(module.forward).parameters
    except ValueError:  # a traced module
        return {}


def _tensor(value: object) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value
