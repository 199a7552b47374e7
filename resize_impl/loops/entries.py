"""One entry point for each order of work and set of types, compiled when first needed.

Threads share a job by claiming chunks of rows from a counter, so the caller never waits for a helper that has
not started. Only the caller is given the arrays. It publishes their addresses and stays until every claimed
chunk is finished, so no helper can outlive them.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .caching import compiled
from .instructions import I32, I64, Value, call
from .layout import Layout
from .rows import Addresses, across_first, across_only, down_first, down_only
from .vectors import Lowered, cells, lowering

Entry = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int], None]
"""Takes the layout, the job, the source's and the target's bytes, and the thread's number (0 for the caller)."""

JOB_WORDS = 16
"""A job is this many zeroed int64, then each thread's memory."""
_CLAIMED, _FINISHED, _SOURCE, _TARGET = range(4)

_SPINS = 20_000
"""Atomic reads, some tens of microseconds in all, before a waiting thread gives up its processor."""


@intrinsic
def _fetch_add(_: Any, counter: Any, amount: Any) -> Lowered:
    def emit(builder: ir.IRBuilder, address: Value, by: Value) -> Value:
        return builder.atomic_rmw("add", builder.bitcast(address, I64.as_pointer()), by, "seq_cst")

    return lowering(types.int64, (counter, types.int64), emit)


@intrinsic
def _fetch(_: Any, counter: Any) -> Lowered:
    def emit(builder: ir.IRBuilder, address: Value) -> Value:
        return builder.load_atomic(builder.bitcast(address, I64.as_pointer()), "acquire", 8)

    return lowering(types.int64, (counter,), emit)


@intrinsic
def _nap(_: Any) -> Lowered:
    name, duration = ("Sleep", 0) if sys.platform == "win32" else ("usleep", 1)
    return lowering(types.none, (), lambda builder: call(builder, name, I32, I32(duration)))


@intrinsic
def _address(_: Any, array: Any) -> Lowered:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: tuple[Value]) -> Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, I64)

    return types.int64(array), generate


@intrinsic
def _read_layout(_: Any, words: Any) -> Lowered:
    record = ir.ArrayType(I64, len(Layout._fields))
    result = types.NamedUniTuple(types.int64, record.count, Layout)
    return lowering(result, (words,), lambda builder, at: builder.load(builder.bitcast(at, record.as_pointer())))


@cache
def entry(order: str, source: str, work: str, method: str, between: str, target: str) -> Entry:
    """Types are named as `cells` takes them: sums are kept in `work`, and scratch rows in `between`."""
    across_work = f"{work} by {method}"
    # numba drops a branch before typing it only if the condition is a plain constant.
    is_across_first, is_down_first, is_across_only = (order == o for o in ("across_first", "down_first", "across_only"))

    def run(words: np.ndarray, job: np.ndarray, x: np.ndarray, y: np.ndarray, thread: int) -> None:
        layout, state = _read_layout(cells(_address(words), "int64")), cells(_address(job), "int64")
        if thread == 0:
            _fetch_add(state + _SOURCE, _address(x))
            _fetch_add(state + _TARGET, _address(y))
        spins = 0
        while _fetch(state + _TARGET) == 0:
            spins += 1
            if spins > _SPINS:
                return
        workspace = (_address(job) + 8 * JOB_WORDS & -64) + thread * layout.thread_bytes
        at = Addresses(
            cells(state[_SOURCE], source),
            cells(state[_TARGET], target),
            cells(layout.down_weights, work),
            cells(layout.across_weights, across_work),
            workspace,
            cells(workspace + layout.workspace_bytes, between),
        )
        while True:
            start = _fetch_add(state + _CLAIMED, layout.chunk_rows)
            if start >= layout.total_out_rows:
                break
            stop = min(start + layout.chunk_rows, layout.total_out_rows)
            if is_across_first:
                across_first(layout, at, start, stop)
            elif is_down_first:
                down_first(layout, at, start, stop)
            elif is_across_only:
                across_only(layout, at, start, stop)
            else:
                down_only(layout, at, start, stop)
            _fetch_add(state + _FINISHED, stop - start)
        spins = 0
        if thread == 0:
            while _fetch(state + _FINISHED) < layout.total_out_rows:
                spins += 1
                if spins > 10 * _SPINS:
                    _nap()
        else:  # Linger, so that the caller is first to the interpreter's lock and need not sleep on it.
            while spins < _SPINS and _fetch(state + _TARGET):
                spins += 1

    words, readable = types.int64[::1], types.Array(types.uint8, 1, "C", readonly=True)
    signature = types.none(words, words, readable, readable, types.int64)
    return compiled(run, " ".join((order, source, work, method, between, target)), signature)
