"""Opening a file as the one tensor that a resize reads or writes."""

from dataclasses import dataclass

import numpy as np

from compare_tensors import readers
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import Tensor, TensorSet
from compare_tensors.core.wording import listed


@dataclass(frozen=True)
class TensorFile:
    path: str
    dtype: str | None = None
    shape: str | None = None
    name: str | None = None  # the member wanted, if the file is a set
    flag_prefix: str = "--"  # how the command spells this file's options

    def open(self) -> Tensor:
        """As the file and this record describe it. It may still be raw bytes, or lack a shape."""
        side = readers.open_side(self.path, self.dtype, self.shape)
        if not isinstance(side, TensorSet):
            if self.name is not None:
                raise UsageError(f"{self.path}: holds one tensor, with no name; leave out {self.flag_prefix}name")
            return side
        names = list(side)
        if self.name in side or (self.name is None and len(names) == 1):
            return side[names[0] if self.name is None else self.name]
        problem = "holds several tensors" if self.name is None else f"has no tensor named {self.name!r}"
        raise ReadError(f"{self.path}: {problem}; choose among {listed(names, 8)} with {self.flag_prefix}name")


def values_of(tensor: Tensor, like: np.dtype | None = None) -> np.ndarray:
    """In native byte order. Text records no type: it takes `like` if that holds its values, and else float32."""
    values = readers.settle(tensor).array()
    if not tensor.origin.typed and values.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            for dtype in (np.dtype(np.float32),) if like is None else (like, np.dtype(np.float32)):
                cast = values.astype(dtype)
                rounds = values.dtype.kind == "f" and dtype.kind not in "biu"
                if np.array_equal(np.isfinite(cast), np.isfinite(values)) if rounds else np.array_equal(cast, values):
                    return cast
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
