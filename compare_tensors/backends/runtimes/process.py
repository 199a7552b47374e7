"""Starting, asking and ending the child process of a runtime."""

import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from compare_tensors.backends.runtimes import child
from compare_tensors.backends.runtimes.driver import Crashed, Driver, Hung, RunFailure
from compare_tensors.core.wording import number

START = f"""import json, sys
sys.path[:], arguments = json.loads(sys.argv.pop())
from {child.__name__} import main
main(*arguments)"""
LOG_TAIL = 1 << 14  # bytes
COMPLAINT = re.compile(r"error|fail|assert|abort|invalid|corrupt|what\(\)|free\(\)|not ", re.IGNORECASE)


class Process:
    """It leads a process group of its own, so that whatever it starts ends with it."""

    def __init__(self, open_driver: bytes | Callable[[], Driver], folder: Path) -> None:
        """What is pickled runs in a new interpreter, and what cannot be in a fork of this one."""
        self._log = folder / "log"
        self._status: int | None = None
        self._popen: subprocess.Popen | None = None
        ours, theirs = (end.detach() for end in socket.socketpair())
        lifeline, self._lifeline = os.pipe()
        self._connection = Connection(ours)
        with open(self._log, "ab") as log:
            if isinstance(open_driver, bytes):
                request = json.dumps([list(map(str, sys.path)), [theirs, lifeline, str(folder)]])
                self._popen = subprocess.Popen(
                    [sys.executable, "-P", "-c", START, request],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=(theirs, lifeline),
                    start_new_session=True,
                )
                self._pid = self._popen.pid
            else:
                self._pid = self._fork(log.fileno(), lambda: child.main(theirs, lifeline, str(folder), open_driver))
        os.close(theirs)
        os.close(lifeline)
        if isinstance(open_driver, bytes):
            self.send(open_driver)

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # `receive` will say how it ended
            self._connection.send_bytes(message)

    def receive(self, seconds: float) -> Any:
        """Raises what the child sent to be raised; or Crashed or Hung, after which it is gone."""
        try:
            if not self._connection.poll(seconds):
                self.end()
                raise Hung(f"no answer in {number(float(seconds))} s")
            answer = pickle.loads(self._connection.recv_bytes())  # from our own child, never from a file
        except (EOFError, OSError):
            self.end()
            raise Crashed(ending(self._status or 0, self._log)) from None
        if isinstance(answer, RunFailure) and not str(answer):
            raise type(answer)(child.condensed(" ".join(_last_lines(self._log)[-2:])) or "it gives no reason")
        if isinstance(answer, Exception):
            raise answer
        return answer

    @property
    def is_running(self) -> bool:
        return self._status is None

    def forget_log(self) -> None:
        os.truncate(self._log, 0)

    def end(self) -> None:
        if self._status is not None:
            return
        for kill in (os.killpg, os.kill):  # a fork may not have made its group yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        self._status = 0
        with suppress(ChildProcessError):
            self._status = self._popen.wait() if self._popen else os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._connection.close()
        os.close(self._lifeline)

    def _fork(self, log: int, serve: Callable[[], None]) -> int:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # that there are threads
            pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                self._connection.close()
                os.close(self._lifeline)
                os.dup2(log, 1)
                os.dup2(log, 2)
                serve()
            finally:
                os._exit(1)
        return pid


def ending(status: int, log: Path) -> str:
    """How a process ended, with its last words."""
    how = f"exit code {status}"
    with suppress(ValueError):
        how = signal.Signals(-status).name
    lines = _last_lines(log)
    if panics := [at for at, line in enumerate(lines) if "panicked at" in line]:  # Rust's reason follows
        lines = lines[: panics[0] + 2]
    elif status < 0:  # a signal comes unannounced, perhaps after a line on something else
        lines = [line for line in lines[-1:] if COMPLAINT.search(line)]
    words = child.condensed("".join(lines[-1:]))
    return f"{how}: {words}" if words else how


def _last_lines(log: Path) -> list[str]:
    with open(log, "rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL))
        return [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
