"""Memory for outputs: refuse what cannot fit, and spare large ones the cost of fresh pages."""

import os
import sys

import numpy as np

from .errors import ResizeError

_RECYCLED = range(2**16, 2**27)
"""Sizes in bytes. The system takes longer to clear fresh pages than the loops take to fill them."""

_CACHE_LINE = 64
_latest: list[tuple[np.ndarray, int]] = []
"""The last two large buffers, each with its distance from a cache line."""


_TOTAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize


def require_room(size: int, what: str) -> None:
    if size > _TOTAL:
        raise ResizeError(
            f"{what} needs {size / 2**30:,.1f} GiB, and this machine has {_TOTAL / 2**30:,.1f}; ask for a smaller size."
        )


def _holders(entry: tuple[np.ndarray, int]) -> int:
    return sys.getrefcount(entry[0])


_UNHELD = _holders((np.empty(0), 0))


def _recycled(size: int) -> tuple[np.ndarray, int] | None:
    """A kept buffer of this size that no array views any more. Other idle ones are let go."""
    for _ in range(len(_latest)):
        try:
            entry = _latest.pop(0)  # Atomic, so no other thread can take the same one.
        except IndexError:
            break
        if len(entry[0]) == size + _CACHE_LINE and _holders(entry) == _UNHELD:
            return entry
        _latest.append(entry)
    return None


def _fresh(size: int) -> tuple[np.ndarray, int]:
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return buffer, -buffer.ctypes.data % _CACHE_LINE


def aligned(size: int) -> np.ndarray:
    """Uninitialised bytes that start on a cache line."""
    buffer, start = _fresh(size)
    return buffer[start : start + size]


def allocate(size: int) -> np.ndarray:
    """Uninitialised bytes for an output or an intermediate."""
    if size not in _RECYCLED:
        return np.empty(size, np.uint8) if size < _RECYCLED.start else aligned(size)
    buffer, start = entry = _recycled(size) or _fresh(size)
    _latest.append(entry)
    del _latest[:-2]
    return buffer[start : start + size]
