"""A user's program may fork while another of its threads compares. The child must inherit no lock that is held."""

import os
import sys
import threading
import time
from functools import cache, cached_property
from types import FrameType

PACKAGES = ("compare_tensors", "resize_impl")
MOST_SECONDS_FOR_IMPORTS = 30

exclusive = threading.RLock()  # for work on a library's global state, which other threads and a fork wait for


@cache
def prepare() -> None:
    """For a user's program. A command forks only where it has no other thread."""
    if not hasattr(os, "register_at_fork"):
        return
    # These take locks before a fork, which an import that we wait for may need. The last to register runs first.
    import concurrent.futures.thread  # noqa: F401
    import logging  # noqa: F401

    os.register_at_fork(before=exclusive.acquire, after_in_parent=exclusive.release, after_in_child=exclusive.release)
    os.register_at_fork(before=_let_imports_finish, after_in_child=_unlock_properties)


def _let_imports_finish() -> None:
    """A module that is half imported stays so in the child, and locked. We import much on first use."""
    deadline, this = time.monotonic() + MOST_SECONDS_FOR_IMPORTS, threading.get_ident()
    while time.monotonic() < deadline:
        if not any(_imports_for_us(frame) for thread, frame in sys._current_frames().items() if thread != this):
            return
        time.sleep(0.01)


def _imports_for_us(frame: FrameType | None) -> bool:
    is_importing = False
    while frame is not None:
        if is_importing and _is_ours(frame.f_globals.get("__name__")):
            return True
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


def _unlock_properties() -> None:
    """Until Python 3.12, each `cached_property` has one lock for all instances."""
    if sys.version_info >= (3, 12):
        return
    modules = [module for name, module in list(sys.modules.items()) if module and _is_ours(name)]
    for kind in {value for module in modules for value in vars(module).values() if isinstance(value, type)}:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                member.lock = threading.RLock()  # type: ignore[attr-defined]


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in PACKAGES
