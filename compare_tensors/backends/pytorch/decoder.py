"""One step of a Hugging Face decoder, as a function of plain tensors under the names of its export."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import listed, printable
from compare_tensors.model.network import Network

Tensors = Mapping[str, torch.Tensor]

OTHERWISE = "give each step's inputs to verify_export"
# What an input's name holds, and its rank -> what it is. The first that fits decides.
_INPUTS = (
    ("use_cache", 1, "has_past"),
    ("position", 1, "cache_positions"),
    ("position", 2, "positions"),
    ("mask", 2, "mask"),
    ("ids|token|input", 2, "ids"),
)


@dataclass(frozen=True)
class Names:
    """Of an export's inputs and outputs. Those of Optimum's exports stand in for any that it lacks."""

    past: Sequence[str]  # keys and values in turn, layer by layer
    present: Sequence[str]
    logits: str = "logits"
    inputs: Mapping[str, str] = field(default_factory=dict)  # by what they are

    def of(self, role: str) -> str:
        usual = {"ids": "input_ids", "mask": "attention_mask", "positions": "position_ids"}
        return self.inputs.get(role) or usual[role]

    @classmethod
    def usual(cls, layers: int) -> "Names":
        parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
        return cls([f"past_key_values.{part}" for part in parts], [f"present.{part}" for part in parts])

    @classmethod
    def in_export(cls, network: Network, layers: int) -> "Names":
        inputs: dict[str, str] = {}
        past = []
        for name, declared in network.inputs.items():
            rank = len(declared.shape or ())
            role = next((role for word, axes, role in _INPUTS if axes == rank and re.search(word, name)), None)
            if rank == 4 and "mask" not in name:
                past.append(name)
            elif role is None or inputs.setdefault(role, name) != name:
                raise UsageError(f"{network.label}: what to feed to {printable(name)} is not known; {OTHERWISE}")
        outputs = [value.name for value in network.model.proto.graph.output]
        logits = next((name for name in outputs if "logits" in name), outputs[0])
        present = [name for name in outputs if name != logits]
        if "ids" not in inputs or len(past) not in (0, len(present)) or len(present) not in (0, 2 * layers):
            raise UsageError(
                f"{network.label}: a decoder takes input_ids and gives logits, here with a cache of {2 * layers} "
                f"tensors or none; it takes {listed(list(network.inputs))} and gives {listed(outputs)}; {OTHERWISE}"
            )
        return cls(_in_turn(past), _in_turn(present), logits, inputs)


def _in_turn(names: Sequence[str]) -> list[str]:
    """In the model's order, unless the names say which layer's keys and values they are."""
    places = {name: (re.findall(r"\d+", name)[:1], re.findall("key|value", name)[-1:]) for name in names}
    if not all(layer and part for layer, part in places.values()):
        return list(names)
    return sorted(names, key=lambda name: (int(places[name][0][0]), places[name][1]))


class Step(torch.nn.Module):
    def __init__(self, decoder: torch.nn.Module, ids: torch.Tensor) -> None:
        super().__init__()
        self.decoder, self.training = decoder, False
        self.takes = set(inspect.signature(decoder.forward).parameters)
        self.cache_name = "cache" if "cache" in self.takes else "past_key_values"
        try:
            with torch.no_grad():
                result = decoder(input_ids=ids, use_cache=True)
        except Exception as error:  # the user's code
            raise UsageError(f"the decoder fails on these input_ids: {type(error).__name__}: {error}") from error
        cache = result.get(self.cache_name) if isinstance(result, Mapping) and "logits" in result else None
        if not (held := _held(cache)):
            raise UsageError(
                f"this {type(decoder).__name__} does not return logits and a cache of keys and values, as Hugging "
                f"Face's causal language models do; {OTHERWISE}"
            )
        self.new_cache: Any = type(cache)
        self.layers = len(held) // 2
        self.empty = [tensor[:1, :, :0].clone() for tensor in held]
        self.names = Names.usual(self.layers)

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        names, cache = self.names, self.new_cache()
        for layer, (keys, values) in enumerate(zip(names.past[::2], names.past[1::2], strict=True)):
            cache.update(inputs[keys], inputs[values], layer)
        arguments = {"input_ids": inputs[names.of("ids")], "attention_mask": inputs[names.of("mask")]}
        if "position_ids" in self.takes:
            arguments["position_ids"] = inputs[names.of("positions")]
        result = self.decoder(**arguments, **{self.cache_name: cache}, use_cache=True)
        return {names.logits: result["logits"], **dict(zip(names.present, _held(cache), strict=False))}

    def inputs(self, ids: torch.Tensor, mask: torch.Tensor, earlier: Tensors | None) -> dict[str, torch.Tensor]:
        """For the tokens so far, after the step that gave `earlier`. With no cache, each step takes them all."""
        names, seen = self.names, 0
        past = [tensor.expand(len(ids), -1, -1, -1) for tensor in self.empty]
        if earlier is not None and names.past:
            seen, past = ids.shape[1] - 1, [earlier[name] for name in names.present]
        values = {"ids": ids[:, seen:], "mask": mask, "positions": (mask.cumsum(1) - 1).clamp(min=0)[:, seen:]}
        rare = {"has_past": torch.tensor([seen > 0]), "cache_positions": torch.arange(seen, ids.shape[1])}
        values |= {role: value for role, value in rare.items() if role in names.inputs}
        named = {names.of(role): value for role, value in values.items()} | dict(zip(names.past, past, strict=False))
        return {name: value.contiguous() for name, value in named.items()}


def _held(cache: Any) -> list[torch.Tensor]:
    """Nothing unless it is all keys and values."""
    held = [getattr(layer, part, None) for layer in getattr(cache, "layers", ()) for part in ("keys", "values")]
    tensors = [each for each in held if isinstance(each, torch.Tensor) and each.ndim == 4]
    return tensors if len(tensors) == len(held) else []
