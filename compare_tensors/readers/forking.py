"""Sharing work that holds the interpreter's lock, which threads cannot, among copies of this process."""

import os
import pickle
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from compare_tensors.blocks import THREADS

Share = TypeVar("Share")
Result = TypeVar("Result")


def available() -> int:
    """How many processes may work. A fork is safe only with no other thread, which only Linux can tell us."""
    try:
        alone = len(os.listdir("/proc/self/task")) == 1 and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
    except OSError:
        return 1
    return THREADS if alone else 1


def map_forked(function: Callable[[Share], Result], shares: Sequence[Share]) -> list[Result]:
    """`function` of each share. One that fails in a copy is done again here, so that errors are raised here."""
    with ExitStack() as cleanup:
        waits = [_started(partial(function, share), cleanup) for share in shares[1:]]
        return [function(shares[0]), *(wait() for wait in waits)]


def _started(work: Callable[[], Result], cleanup: ExitStack) -> Callable[[], Result]:
    try:
        channel = cleanup.enter_context(open(os.memfd_create("result"), "w+b"))  # noqa: SIM115
        child = os.fork()
    except OSError:
        return work
    if child == 0:
        code = 1
        try:
            pickle.dump(work(), channel, pickle.HIGHEST_PROTOCOL)
            channel.flush()
            code = 0
        finally:
            os._exit(code)
    running = [child]

    def stop() -> None:
        for process in running:
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)

    def wait() -> Result:
        status = os.waitpid(child, 0)[1]
        running.clear()
        channel.seek(0)
        return work() if status else pickle.load(channel)  # written by our own copy, never by a user

    cleanup.callback(stop)
    return wait
