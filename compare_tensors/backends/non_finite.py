"""NaN, infinity and float16 overflow in the tensors of a run, and the first nodes to make them."""

from collections.abc import Mapping

import numpy as np

from compare_tensors.backends.runtime import Value, Values, is_float
from compare_tensors.core.blocks import boxes
from compare_tensors.core.wording import listed, printable
from compare_tensors.model.network import Network, Node
from compare_tensors.noise.masks import HUGE
from compare_tensors.results import TensorResult

FP16_LARGEST = 65504.0


def largest_overflow(result: TensorResult, precision: str, is_mask: bool = False) -> float | None:
    """The largest value of the finite side, if the other is not finite wherever that exceeds float16."""
    stats = result.stats
    if stats is None or not stats.mismatched_nonfinite or result.reopen is None:
        return None
    pair = result.reopen()
    with np.errstate(all="ignore"):
        sides = [side.array().astype(np.float32) for side in (pair.reference, pair.candidate)]
        for wide, narrow in (sides, sides[::-1]):
            beyond = np.isfinite(wide) & (np.abs(wide) > FP16_LARGEST * 1.002) & (np.abs(wide) < HUGE)
            beyond &= wide > 0 if is_mask else True  # minus infinity masks as well as any number
            fits = (np.abs(narrow[np.isfinite(narrow)]) <= FP16_LARGEST).all()
            is_cut_there = np.isfinite(narrow).any() and np.array_equal(np.isinf(narrow), ~(np.abs(wide) < 65520))
            is_half = precision == "fp16" or is_cut_there
            if beyond.any() and fits and is_half and not np.isfinite(narrow[beyond]).any():
                return float(np.abs(wide[beyond]).max())
    return None


def is_tainted(value: Value, is_mask: bool) -> bool:
    """Whether it holds NaN or infinity, but for the minus infinity of a mask."""
    if not is_float(value) or not value.size:
        return False
    with np.errstate(all="ignore"):
        parts = (value[box] for box in boxes(value.shape))
        return not all((part < np.inf if is_mask else np.isfinite(part)).all() for part in parts)


class NonFiniteSources:
    """The nodes of one run that make NaN or infinity out of finite values."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.tainted: set[str] = set()
        self.found: dict[str, list[str]] = {}  # what they do -> their names

    def see(self, node: Node, inputs: Mapping[str, Value], outputs: Values) -> None:
        bad = [name for name, value in outputs.items() if is_tainted(value, name in self.network.masks)]
        self.tainted.update(bad)
        if not bad or self.network.is_fixed(node) or not self.tainted.isdisjoint(self.network.data(node)):
            return
        if any(is_tainted(inputs.get(name), False) for name in node.reads if name in self.network.inputs):
            deed = "reads NaN or infinity from an input"
        elif np.isnan(outputs[bad[0]]).any():
            deed = "makes NaN"
        else:
            deed = "overflows float16" if outputs[bad[0]].dtype == np.float16 else "makes infinity"
        self.found.setdefault(deed, []).append(f"{printable(node.name)} ({node.op_type})")

    def notes(self) -> list[str]:
        return [
            f"In {self.network.label}, the first node that {deed} is {names[0]}"
            + (f"; so do {listed(names[1:])}." if names[1:] else ".")
            for deed, names in self.found.items()
        ]
