"""Compile a function with numba, and keep the code on disk wherever that is possible."""

import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba import config, njit
from numba.core.compiler_lock import global_compiler_lock

from ..errors import ResizeError
from .machine import FEATURES

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_BUILD = zlib.crc32(f"{numba.__version__} {config.CPU_NAME} {sorted(FEATURES)}".encode() + _SOURCES)
"""Part of every cache file's name. numba notices a change only in the file of the function that it caches, and
processes that add to one index at once can be handed each other's code, even that for another processor."""

_jit = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)

if hasattr(os, "register_at_fork"):  # A child would wait for ever on a lock that another thread held at the fork.
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def compiled(function: Callable[..., Any], name: str, signature: Any) -> Any:
    """`name` tells apart the closures of one function."""
    if config.DISABLE_JIT:
        raise ResizeError("Resizing needs numba's compiler; unset NUMBA_DISABLE_JIT.")
    function.__qualname__ = f"{name} {_BUILD:08x}".replace(" ", "_")
    dispatcher = _jit(function)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
        dispatcher.enable_caching()
    try:
        try:
            dispatcher.compile(signature)
        except (EOFError, pickle.UnpicklingError):  # A crash cut a cache file short. This empties the index.
            dispatcher.recompile()
            dispatcher.compile(signature)
    except OSError:  # The cache is full, or another user's.
        if not dispatcher.signatures:
            dispatcher = _jit(function)
            dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher
