"""What a method is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...remembered import remembered
from ...taps import Taps
from ..elements import Element
from ..layout import OVERRUN, Layout, Method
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


@inlined
def may_overrun(layout: Layout, offsets: Address, readable: int) -> bool:
    """Whether the source goes on beyond each row of a group."""
    return max(max(offsets[0], offsets[1]), max(offsets[2], offsets[3])) + layout.in_length + OVERRUN <= readable
