"""The process in which another runtime runs. It answers calls of its driver's methods, one at a time."""

import ctypes
import math
import os
import pickle
import re
import resource
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from compare_tensors.backends.runtimes.driver import Driver, Refused, RunFailure
from compare_tensors.core.errors import UsageError

# These upload usage data or run pip. Both libraries work without them.
BLOCKED_MODULES = ("openvino_telemetry", "openvino.tools.ovc", "MNN.tools")
GRACE_SECONDS = 30  # after the time limit, by when the parent has ended us unless it is gone itself
REASON_LENGTH = 300


def main(channel: int, lifeline: int, folder: str, open_driver: Callable[[], Driver] | None = None) -> NoReturn:
    """Without `open_driver`, it is the first message. The first answer is the runtime's version."""
    try:
        sys.modules.update(dict.fromkeys(BLOCKED_MODULES))  # type: ignore[arg-type]
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        threading.Thread(target=_end_with_parent, args=(lifeline, folder), daemon=True).start()
        if open_driver is None:
            _serve(Connection(channel), None)
        else:  # OpenMP would wait for ever for the workers of the thread that forked
            server = threading.Thread(target=_serve, args=(Connection(channel), open_driver))
            server.start()
            server.join()
    finally:
        os._exit(1)


def _end_with_parent(lifeline: int, folder: str) -> None:
    os.read(lifeline, 1)  # nothing is ever written
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _serve(connection: Connection, open_driver: Callable[[], Driver] | None) -> None:
    try:
        driver = (open_driver or pickle.loads(connection.recv_bytes()))()
    except Exception as error:
        connection.send(_failure(error))
        return
    connection.send(driver.version)
    while True:
        try:
            method, argument, seconds = connection.recv()
        except EOFError:
            threading.Event().wait()  # for the other thread to clean up
        signal.alarm(math.ceil(seconds) + GRACE_SECONDS)
        answer: Any
        try:
            answer = pickle.dumps((getattr(driver, method)(argument), driver.remarks()), pickle.HIGHEST_PROTOCOL)
        except BaseException as error:
            answer = pickle.dumps(_failure(error))
        signal.alarm(0)
        ctypes.CDLL(None).fflush(None)  # a library may have printed its reason
        connection.send_bytes(answer)
        del answer, argument


def _failure(error: BaseException) -> Exception:
    if isinstance(error, RunFailure) or type(error) is UsageError:
        return error
    return Refused(condensed(str(error)) or type(error).__name__)


def condensed(text: str) -> str:
    """A library's message on one line, without the places in its source that it passed through."""
    text = re.sub(r"Exception from \S+:\d+:|Check '.*?' failed at \S+:\d+:|\S+\.(?:cc|[ch]pp|rs):\d+:?", " ", text)
    text = " ".join(text.partition("Stack backtrace:")[0].split())
    return text if len(text) <= REASON_LENGTH else f"{text[: REASON_LENGTH // 3]} ... {text[-REASON_LENGTH * 2 // 3 :]}"
