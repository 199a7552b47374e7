"""The methods of resampling within rows. Each offers its cost and its tables, and has a loop that reads them."""

from functools import lru_cache
from typing import Any

from numba.extending import overload

from ...taps import SHARED_COUNT
from ..layout import Layout
from ..vectors import INLINED, Address
from . import blocks, columns, picking, pixels
from .offer import Batch, Offer, Task

_LOOPS = {
    "blocks": picking.resample,
    "wide": pixels.singly,
    "pixels": pixels.together,
    "gathers": picking.resample,
    "columns": columns.resample,
}
_LEAST_SAVING = 10_000
"""Cycles. Each method is compiled apart, so small jobs keep to the usual one."""


def _offers(task: Task) -> tuple[Offer, ...]:
    """The usual method comes first."""
    return *blocks.offers(task), *pixels.offers(task), *blocks.gathers(task), *columns.offers(task)


_shared = lru_cache(SHARED_COUNT)(_offers)


def chosen(task: Task, rows: int) -> Offer:
    offers = _shared(task) if task.taps.is_short else _offers(task)
    cheapest = min(offers, key=lambda offer: offer.cycles)
    return cheapest if rows * (offers[0].cycles - cheapest.cycles) > _LEAST_SAVING else offers[0]


def resample(layout: Layout, weights: Address, batch: Batch) -> None:
    """In compiled code, the loop of the method that `weights` carries."""


@overload(resample, jit_options=INLINED)
def _by_method(layout: Layout, weights: Address, batch: Batch) -> Any:
    return _LOOPS[weights.method.name]
