"""Sharing work that holds the interpreter's lock, which threads cannot, among copies of a command's process."""

import os
import pickle
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, pairwise
from typing import TypeVar

from compare_tensors.core.processors import THREADS

Item = TypeVar("Item")
Result = TypeVar("Result")

_is_allowed = False


def map_forked(function: Callable[[Item], Result], items: Sequence[Item], most: int) -> Generator[Result, None, None]:
    """`function` of each item, in order, from at most `most` processes. Close the generator to stop them."""
    count = min(most, THREADS) if most > 1 and _is_safe() else 1
    first, *others = (items[a:b] for a, b in pairwise(k * len(items) // count for k in range(count + 1)))
    with ExitStack() as cleanup:
        elsewhere = [_started(function, share, cleanup) for share in others]
        yield from chain(map(function, first), *elsewhere)


def allow() -> None:
    """For a command's own process. Never for a user's program, whose finalisers and fork hooks a copy would run."""
    global _is_allowed
    _is_allowed = True


def is_command() -> bool:
    return _is_allowed


def _is_safe() -> bool:
    """Never beside another thread, whose locks the copy would inherit. Only Linux can tell us that there is none."""
    if not _is_allowed:
        return False
    try:
        return len(os.listdir("/proc/self/task")) == 1 and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
    except OSError:
        return False


def _started(function: Callable[[Item], Result], share: Sequence[Item], cleanup: ExitStack) -> Iterator[Result]:
    """A share that fails in its copy is done again here, so that errors are raised here."""
    try:
        channel = cleanup.enter_context(open(os.memfd_create("results"), "w+b"))  # noqa: SIM115
        child = os.fork()
    except (OSError, AttributeError):
        return map(function, share)
    if child == 0:
        code = 1
        try:
            for item in share:
                pickle.dump(function(item), channel, pickle.HIGHEST_PROTOCOL)
            channel.flush()
            code = 0
        finally:
            os._exit(code)
    running = [child]

    def stop() -> None:
        for process in running:
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)

    def results() -> Iterator[Result]:
        status = os.waitpid(child, 0)[1]
        running.clear()
        channel.seek(0)
        for item in share:
            yield function(item) if status else pickle.load(channel)  # written by our own copy, never by a user

    cleanup.callback(stop)
    return results()
