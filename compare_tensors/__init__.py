"""Find where two runs of a model part, and why."""

from typing import TYPE_CHECKING, Any

from compare_tensors.core import after_fork
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.version import __version__ as __version__

if TYPE_CHECKING:
    from compare_tensors.api import (
        Report,
        assert_close,
        compare,
        conform,
        dump,
        load,
        record,
        repair,
        verify_decoder,
        verify_export,
    )

__all__ = [
    "ReadError",
    "Report",
    "UsageError",
    "assert_close",
    "compare",
    "conform",
    "dump",
    "load",
    "record",
    "repair",
    "verify_decoder",
    "verify_export",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that the commands can set up the process before numpy loads.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    after_fork.prepare()
    from compare_tensors import api

    globals()[name] = found = getattr(api, name)
    return found


def __dir__() -> list[str]:
    return __all__
