"""The loops call private parts of numba. Where a release lacks one, this says so."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from .errors import ResizeError

_PACKAGES = ("numba", "llvmlite")
_WORKING_RELEASE = "0.68"


@contextmanager
def needing_numba() -> Iterator[None]:
    """Wraps the importing and compiling of loops. An error that is not about numba passes unchanged."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        if _module_behind(error).partition(".")[0] not in _PACKAGES:
            raise
        raise ResizeError(
            f"The installed numba lacks something that resizing needs ({error})",
            f"run pip install 'numba=={_WORKING_RELEASE}.*', or update compare-tensors",
        ) from error


def _module_behind(error: ImportError | AttributeError) -> str:
    """The module that lacks the name, or whose class does."""
    if isinstance(error, ImportError):
        return error.name or ""
    return error.obj.__name__ if isinstance(error.obj, ModuleType) else type(error.obj).__module__
