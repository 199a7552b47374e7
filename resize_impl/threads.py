"""Helper threads that join a job while its caller works on it. They sleep when idle, and survive no fork."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from .errors import ResizeError

_invitations: SimpleQueue[tuple[Callable[..., object], tuple[object, ...]]] = SimpleQueue()
_helpers: list[threading.Thread] = []


def thread_limit() -> int:
    """NUMBA_NUM_THREADS if it is set, or else the processors that this process may use."""
    stated = os.environ.get("NUMBA_NUM_THREADS")
    if stated is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not stated.strip().isdecimal() or int(stated) < 1:
        raise ResizeError(f"NUMBA_NUM_THREADS must be a positive whole number, not {stated!r}.")
    return int(stated)


def _help() -> None:
    while True:
        function, arguments = _invitations.get()
        function(*arguments)
        del arguments


def invite(count: int, function: Callable[..., object], *arguments: object) -> None:
    """Offer `function(*arguments, number)`, for numbers from 1 to `count`. The caller must not rely on any of it."""
    while len(_helpers) < count:
        helper = threading.Thread(target=_help, name="resize", daemon=True)
        try:
            helper.start()
        except RuntimeError:  # The system has no thread to spare, or the interpreter is shutting down.
            return
        _helpers.append(helper)
    for number in range(1 + _invitations.qsize(), count + 1):
        _invitations.put((function, (*arguments, number)))


def _forget_helpers() -> None:
    global _invitations
    _invitations = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
