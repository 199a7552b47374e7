"""What a method is asked, what it answers, and what its loop is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...remembered import remembered
from ...taps import Taps
from ..elements import Element
from ..layout import GROUP, OVERRUN, Layout, Method
from ..vectors import Address, inlined

Fields = dict[str, int | np.ndarray]
"""Values for a `Layout`, with tables in place of their addresses."""


@dataclass(frozen=True)
class Task:
    taps: Taps
    channels: int
    source: Element
    work: Element
    target: Element


@dataclass(frozen=True)
class Offer:
    method: Method
    cycles: float
    """Roughly, for one row."""
    make_fields: Callable[[], Fields]

    @remembered
    def fields(self) -> Fields:
        """Only the offer that is taken makes its tables."""
        return self.make_fields()


class Batch(NamedTuple):
    """Rows that go across together, in compiled code."""

    target: Address
    stride: int
    """From one row of the target to the next."""
    source: Address
    offsets: Address
    """Where each row starts in the source. The last is repeated, up to as many as the method takes."""
    row_count: int
    readable: int
    """The elements of the source."""
    workspace: int


@inlined
def is_roomy_group(layout: Layout, batch: Batch) -> bool:
    """Whether there is a whole group, and the source goes on beyond each of its rows."""
    at = batch.offsets
    furthest = max(max(at[0], at[1]), max(at[2], at[3]))
    return batch.row_count == GROUP and furthest + layout.in_length + OVERRUN <= batch.readable
