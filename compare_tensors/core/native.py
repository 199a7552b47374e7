"""Calls into a runtime's native code, which may never return and may crash. Python's signal handlers see neither."""

import atexit
import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from compare_tensors.core import forking
from compare_tensors.core.errors import INTERRUPTED, TROUBLE
from compare_tensors.core.wording import printable

Result = TypeVar("Result")

CRASHES = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")
SECONDS_TO_UNWIND = 3  # after Ctrl-C
MOST_SECONDS_TO_SETTLE = 20
IDLE_SECONDS = 0.005  # of CPU time in one second
_PROCESS = os.getpid()

# By thread.
_stops: dict[int | None, Callable[[], object]] = {}
_doing: dict[int, str] = {}


@contextmanager
def background() -> Iterator[Executor]:
    """One thread. Leaving the block, by Ctrl-C too, stops the `stoppable` call that it is in."""
    pool = ThreadPoolExecutor(1)
    thread = pool.submit(threading.current_thread).result()
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        while thread.is_alive():
            if stop := _stops.get(thread.ident):
                stop()
            thread.join(0.05)


def stoppable(call: Callable[[], Result], stop: Callable[[], object]) -> Result:
    """Make a call that `stop` can end from another thread. The main thread only waits, so it still takes signals."""
    if threading.current_thread() is threading.main_thread():
        with background() as pool:
            return pool.submit(lambda: stoppable(call, stop)).result()
    _stops[threading.get_ident()] = stop
    try:
        return call()
    finally:
        del _stops[threading.get_ident()]


@contextmanager
def doing(work: str) -> Iterator[None]:
    """Say what a crash within the block would interrupt, such as "onnxruntime ran the node up2"."""
    thread = threading.get_ident()
    _doing[thread] = work
    try:
        yield
    finally:
        _doing.pop(thread, None)


def _guard_command() -> None:
    """For a command's own process, never a user's program."""
    for name in CRASHES:
        ctypes.CDLL(None).signal(getattr(signal, name), _on_crash)
    if threading.current_thread() is threading.main_thread():
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
        threading.Thread(target=_end_if_stuck, args=(signals,), daemon=True).start()


def _end_if_stuck(signals: int) -> None:
    """One kernel can take hours, and nothing stops it halfway."""
    while os.read(signals, 1)[0] not in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        pass
    time.sleep(SECONDS_TO_UNWIND)
    _exit_at_once("interrupted", INTERRUPTED)


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_crash(number: int) -> None:
    """A handler in C's sense. Python's own only set a flag and return, to the instruction that faulted."""
    if os.getpid() == _PROCESS:
        _exit_after(signal.Signals(number))
    ctypes.CDLL(None).signal(number, None)  # a forked copy dies as usual, for its parent to see


def _exit_after(crash: signal.Signals) -> None:
    """Memory may be corrupt, so nothing computed from here on could be trusted."""
    signal.alarm(2 * MOST_SECONDS_TO_SETTLE)  # in case the crash left a lock held
    if threading.get_ident() == threading.main_thread().ident:
        work = _doing.get(threading.get_ident())
    else:
        _settle()
        work = " and ".join(_doing.values())
    what = f"a crash ({crash.name}: {signal.strsignal(crash)})" + (f" while {printable(work)}" if work else "")
    _exit_at_once(f"{what}, so there is no verdict. Try other inputs, or another version of the runtime.", TROUBLE)


def _exit_at_once(message: str, code: int) -> None:
    try:
        with suppress(OSError):
            os.write(2, f"Error: {message}\n".encode(errors="backslashreplace"))
        atexit._run_exitfuncs()  # which remove temporary files
    finally:
        os._exit(code)


def _settle() -> None:
    """Let the other threads go on until they are stuck. After a whole model's crash, its nodes' turn names one."""
    for _ in range(MOST_SECONDS_TO_SETTLE):
        before = time.process_time()
        time.sleep(1)
        if time.process_time() - before < IDLE_SECONDS:
            return


if forking.is_command() and os.name == "posix":
    _guard_command()
