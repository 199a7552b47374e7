"""What lies around a checkpoint's tensors: a GGUF file's hyperparameters, and a Hugging Face folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compare_tensors.core.tensor import TensorSet
from compare_tensors.match.index import readable
from compare_tensors.readers import gguf, open_side

CONFIG = "config.json"
WEIGHTS = ("model.safetensors.index.json", "model.safetensors", "pytorch_model.bin.index.json", "pytorch_model.bin")
LARGEST_CONFIG = 1 << 24  # bytes
# Those that the converter copies as they are: its key, after the architecture's name, and Hugging Face's.
_COPIED = {
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_eps",
    "rope.freq_base": "rope_theta",
}


@dataclass(frozen=True)
class Settings:
    stored: Mapping[str, Any]  # the GGUF file's
    config: Mapping[str, Any]  # empty if there is none

    @property
    def architecture(self) -> str:
        return str(self.stored.get("general.architecture", ""))

    @property
    def heads(self) -> int:
        return self._count("attention.head_count")

    @property
    def key_heads(self) -> int:
        return self._count("attention.head_count_kv") or self.heads

    @property
    def tokens(self) -> int:
        return self.stored.get("tokenizer.ggml.tokens", 0)

    @property
    def most_offset(self) -> int:
        """Of the first position. Without a configuration, any BERT may be a RoBERTa."""
        return 2 if "roberta" in str(self.config.get("model_type", "roberta")) else 0

    def shared(self) -> dict[str, tuple[str, np.float32, np.float32]]:
        """The configuration's key -> the file's key, the configuration's value and the file's."""
        found = {}
        for suffix, key in _COPIED.items():
            values = self.config.get(key), self.stored.get(name := f"{self.architecture}.{suffix}")
            if all(isinstance(value, int | float) and 0 < value < 1e38 for value in values):
                found[key] = name, *map(np.float32, values)
        return found  # type: ignore[return-value]

    def _count(self, suffix: str) -> int:
        values = self.config.get(_COPIED[suffix]), self.stored.get(f"{self.architecture}.{suffix}")
        return next((value for value in values if isinstance(value, int) and value > 0), 0)


def without_extras(first: TensorSet, second: TensorSet) -> tuple[TensorSet, TensorSet]:
    """A Hugging Face folder may also hold logs, and the same weights in other formats. Two folders stay whole."""
    is_folder = [side.origin.format == "folder" and gguf_path(side) is None for side in (first, second)]
    return (first, second) if all(is_folder) else (_weights(first), _weights(second))


def _weights(side: TensorSet) -> TensorSet:
    """Those that transformers would load."""
    folder = side.origin.path
    if side.origin.format != "folder" or folder is None or not os.path.isfile(os.path.join(folder, CONFIG)):
        return side
    for name in WEIGHTS:
        if os.path.isfile(path := os.path.join(folder, name)) and isinstance(weights := open_side(path), TensorSet):
            notes = (*weights.origin.notes, f"{folder}: the weights are those of {name}")
            return TensorSet(weights.openers, replace(weights.origin, notes=notes))
    return side


def gguf_path(side: TensorSet) -> str | None:
    """Also of a folder that holds one."""
    origin = side.origin
    if origin.format == "folder":
        origin = next((tensor.origin for _, tensor in readable(side, {"token_embd.weight"} & set(side))), origin)
    return origin.path if origin.format == "GGUF" else None


def read_settings(path: str, source: TensorSet) -> Settings:
    return Settings(gguf.settings(path), _config(source.origin.path))


def _config(checkpoint: str | None) -> dict[str, Any]:
    if checkpoint is None:
        return {}
    path = os.path.join(checkpoint if os.path.isdir(checkpoint) else os.path.dirname(checkpoint), CONFIG)
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > LARGEST_CONFIG:
            return {}
        with open(path, "rb") as file:
            config = {**json.load(file)}
        config |= config.get("text_config") or {}
        return config | (config.get("rope_parameters") or {})
    except (OSError, ValueError, TypeError, RecursionError):  # the file's own settings then serve
        return {}
