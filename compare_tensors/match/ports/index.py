"""The other side's tensors, found by a few sampled values in any layout. A tensor is read only once it is likely."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compare_tensors.core.tensor import Shape
from compare_tensors.match.ports.layouts import Layout, layouts, sampled


@dataclass(frozen=True, eq=False)
class Entry:
    key: int  # its place in the order of execution, as far as that is known
    name: str
    shape: Shape
    read: Callable[[], np.ndarray]
    norm: float
    sample: np.ndarray
    grain: float = 0.0  # the relative error of writing it as text


class Partner(NamedTuple):
    entry: Entry
    layout: Layout
    distance: float = 0.0  # relative L2, as the sample has it

    def read(self, shape: Shape) -> np.ndarray:
        return self.layout.apply(self.entry.read(), shape)


class LayoutIndex:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._by_size: dict[int, list[Entry]] = defaultdict(list)
        self._norms: dict[int, np.ndarray] = {}
        self._seen: dict[tuple[int, float, bytes], Entry] = {}

    def add(self, key: int, name: str, values: np.ndarray, read: Callable[[], np.ndarray], grain: float = 0.0) -> Entry:
        """Values that are there already, as a block's output is that of its last layer, keep their first entry."""
        entry = entry_of(key, name, values, read, grain)
        first = self._seen.setdefault((values.size, entry.norm, entry.sample.tobytes()), entry)
        if first is entry:
            self.entries.append(entry)
            self._by_size[values.size].append(entry)
        return first

    def of_size(self, size: int) -> list[Entry]:
        return self._by_size.get(size, [])

    def near(self, values: np.ndarray, limit: float) -> list[Partner]:
        """Those that may be within this relative L2, the nearest first."""
        entries = self.of_size(values.size)
        if not entries or not 0 < (norm := norm_of(values)) < math.inf:
            return []
        if values.size not in self._norms:
            self._norms[values.size] = np.array([entry.norm for entry in entries])
        alike = np.flatnonzero(np.abs(self._norms[values.size] - norm) <= limit * norm)
        return [each for each in ranked(values, [entries[at] for at in alike]) if each.distance <= 2 * limit]


def entry_of(key: int, name: str, values: np.ndarray, read: Callable[[], np.ndarray], grain: float = 0.0) -> Entry:
    flat = values.real.ravel()
    return Entry(key, name, values.shape, read, norm_of(flat), flat[sampled(flat.size)].astype(float), grain)


def ranked(values: np.ndarray, entries: Iterable[Entry]) -> list[Partner]:
    """Each in its best layout, the nearest first."""
    by_shape = defaultdict(list)
    for entry in entries:
        by_shape[entry.shape].append(entry)
    flat = values.ravel() if by_shape else values
    found = []
    for shape, group in by_shape.items():
        ways, places = layouts(values.shape, shape)
        ours, theirs = flat[places].astype(float), np.array([entry.sample for entry in group])
        sizes = np.square(theirs).sum(axis=1)[:, None] + np.square(ours).sum(axis=1)
        squares = np.nan_to_num(np.abs(sizes - 2 * theirs @ ours.T) / (sizes / 2 + 1e-300), nan=np.inf)
        for entry, row, best in zip(group, squares, squares.argmin(axis=1), strict=True):
            found.append(Partner(entry, ways[best], math.sqrt(row[best])))
    return sorted(found, key=lambda partner: (partner.distance, partner.entry.key))


def norm_of(values: np.ndarray) -> float:
    flat = values.ravel("K")
    return math.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))
