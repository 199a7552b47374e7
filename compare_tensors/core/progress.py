"""A progress bar on stderr, for work that outlasts a second. Only the commands turn it on, and only on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

PATIENCE_SECONDS = 1.0
_free = threading.Lock()  # taken by the outermost job; nested ones stay silent
_free.acquire()


def enable() -> None:
    if sys.stderr is not None and sys.stderr.isatty() and _free.locked():
        _free.release()


@contextmanager
def track(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`, which any thread may call."""
    if not _free.acquire(blocking=False):
        yield lambda amount: None
        return
    due, done, lock = time.monotonic() + PATIENCE_SECONDS, 0.0, threading.Lock()
    bar: Any = None

    def advance(amount: float) -> None:
        nonlocal done, bar
        with lock:
            done += amount
            if bar is None and time.monotonic() >= due:
                from rich.console import Console
                from rich.progress import Progress

                bar = shown.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(title, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as shown:
        shown.callback(_free.release)
        yield advance
