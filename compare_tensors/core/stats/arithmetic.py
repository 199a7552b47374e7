"""Sums over one flat block that neither drift, overflow nor underflow, and the buffers that they reuse."""

import math
from functools import cache
from typing import ClassVar

import numpy as np

from compare_tensors.core.dtypes import kind_of

ROW = 1024  # short enough that float32 sums hold six digits and that BLAS starts no threads
BOOL, BYTE = np.dtype(bool), np.dtype(np.uint8)
ONES = {np.dtype(kind): np.ones(ROW, kind) for kind in (np.float32, np.float64)}
SAFE_SQUARES = {np.dtype(np.float32): 1e-25, np.dtype(np.float64): 1e-280}


class Scratch:
    """Named buffers, lent for a `with` block. Fresh memory costs more in page faults than the arithmetic does."""

    _idle: ClassVar[list["Scratch"]] = []

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._latest: dict[str, np.ndarray] = {}

    @classmethod
    def borrowed(cls) -> "Scratch":
        try:
            return cls._idle.pop()
        except IndexError:
            return cls()

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        self._idle.append(self)

    def get(self, name: str, count: int, dtype: np.dtype) -> np.ndarray:
        view = self._latest.get(name)
        if view is None or view.size != count or view.dtype is not dtype:
            size, buffer = count * dtype.itemsize, self._buffers.get(name)
            if buffer is None or buffer.size < size:
                spare = np.empty(size + 64, np.uint8)
                buffer = self._buffers[name] = spare[-spare.__array_interface__["data"][0] % 64 :]  # whole cache lines
            view = self._latest[name] = buffer[:size].view(dtype)
        return view


@cache
def working_dtype(*dtypes: np.dtype) -> np.dtype:
    """The narrowest type that holds these exactly, 64-bit integers aside."""
    if any(kind_of(dtype) == "c" for dtype in dtypes):
        return np.dtype(np.complex128)
    narrow = all(dtype.itemsize <= (4 if kind_of(dtype) == "f" else 2) for dtype in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)


def widened(values: np.ndarray, dtype: np.dtype, scratch: Scratch, name: str) -> np.ndarray:
    if values.dtype == dtype:
        return values
    out = scratch.get(name, values.size, dtype)
    # numpy converts small floats one at a time; a shift or a table is three times faster.
    if values.size < ROW or dtype != np.float32 or values.itemsize > 2 or kind_of(values.dtype) != "f":
        np.copyto(out, values, casting="unsafe")
    elif values.dtype.type.__name__ == "bfloat16" and values.dtype.isnative:
        bits = out.view(np.uint32)
        np.copyto(bits, values.view(np.uint16))
        np.left_shift(bits, 16, out=bits)
    else:
        codes = scratch.get("codes", values.size, np.dtype(np.intp))
        np.copyto(codes, values.view(f"u{values.itemsize}"))
        _every_value(values.dtype).take(codes, out=out, mode="wrap")
    return out


@cache
def _every_value(dtype: np.dtype) -> np.ndarray:
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def zeroed(values: np.ndarray, keep: np.ndarray, out: np.ndarray) -> np.ndarray:
    """np.where(keep, values, 0), without its branches."""
    if values.dtype.kind == "c":
        return np.where(keep, values, 0)
    bits = f"i{values.itemsize}"
    np.multiply(values.view(bits), keep, out=out.view(bits))
    return out


def fold_rows(reduction: np.ufunc, rows: np.ndarray) -> np.ndarray:
    """The reduction over the first axis. numpy takes many short rows slowly, so those go 256 at a time first."""
    if len(rows) > ROW:
        body = len(rows) // 256 * 256
        rows = np.concatenate([reduction.reduce(rows[:body].reshape(body // 256, 256, -1)), rows[body:]])
    return rows[0] if len(rows) == 1 else reduction.reduce(rows)


def _real(values: np.ndarray) -> np.ndarray:
    return values.view(np.float64) if values.dtype.kind == "c" else values


def _dot(a: np.ndarray, b: np.ndarray | None) -> float:
    """With no `b`, the sum of `a`: BLAS adds three times faster than numpy."""
    body, ones = a.size - a.size % ROW, ONES[a.dtype]
    total = float(a[body:].dot(ones[: a.size - body] if b is None else b[body:])) if body < a.size else 0.0
    if body:
        rows = np.vecdot(a[:body].reshape(-1, ROW), ones if b is None else b[:body].reshape(-1, ROW))
        total += float(np.add.reduce(rows, dtype=np.float64))
    return total


def _normalised(values: np.ndarray) -> tuple[np.ndarray, float]:
    """The values as float64 within [-1, 1], and what they were divided by."""
    top = max(float(values.max()), -float(values.min()))
    return (np.divide(values, top, dtype=np.float64) if 0 < top < math.inf else values), top


def rms(values: np.ndarray, count: int) -> float:
    """Not finite if a value is not."""
    values = _real(values)
    squares = _dot(values, values)
    if SAFE_SQUARES[values.dtype] < squares < math.inf:
        return math.sqrt(squares / count)
    values, top = _normalised(values)
    return top * math.sqrt(_dot(values, values) / count) if 0 < top < math.inf else abs(top)


def mean(values: np.ndarray, count: int) -> float:
    total = _dot(values, None)
    return total / count if total < math.inf else float((values.astype(np.float64) / count).sum())


def cosine(r: np.ndarray, c: np.ndarray, r_rms: float, c_rms: float, rmse: float, count: int) -> float | None:
    if not (r_rms and c_rms):
        return None
    if rmse < 0.1 * r_rms:  # the law of cosines keeps the digits of 1 - cos, and saves a pass
        gap = r_rms - c_rms
        return min(1.0, 1 - 0.5 * ((rmse - gap) / r_rms) * ((rmse + gap) / c_rms))
    r, c = _real(r), _real(c)
    if not 1e-12 < min(r_rms, c_rms) <= max(r_rms, c_rms) < 1e12:
        (r, r_top), (c, c_top) = _normalised(r), _normalised(c)
        r_rms, c_rms = r_rms / r_top, c_rms / c_top
    return max(-1.0, min(1.0, _dot(r, c) / count / r_rms / c_rms))
