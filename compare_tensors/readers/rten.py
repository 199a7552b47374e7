"""rten's binary dump: u32 rank, a u32 an axis, then float32 values. It has no magic, so the size must fit exactly."""

import math
import struct

import numpy as np

from compare_tensors.core.tensor import Origin, Shape, Tensor
from compare_tensors.readers import limits
from compare_tensors.readers.source import Source, checked_shape, stored

FLOAT32 = np.dtype("<f4")


def claimed_shape(source: Source) -> Shape | None:
    rank = int.from_bytes(source.head[:4], "little")
    if rank > limits.RANK or len(source.head) < 4 + 4 * rank:
        return None
    return struct.unpack_from(f"<{rank}I", source.head, 4)


def size_for(shape: Shape) -> int:
    return 4 * (1 + len(shape) + math.prod(shape))


def recognises(source: Source) -> bool:
    shape = claimed_shape(source)
    if shape is None or size_for(shape) != source.size or source.suffix == ".raw":
        return False
    # Raw integers such as [1, 6, ...] fit too. As floats they would be denormals, and near ones would pass as equal.
    return not looks_integral(np.frombuffer(source.head, FLOAT32, offset=4 + 4 * len(shape)))


def looks_integral(floats: np.ndarray) -> bool:
    """Whether these are the bits of small integers: some denormals, and no ordinary number."""
    with np.errstate(all="ignore"):
        sizes = np.abs(floats[floats != 0])
        tiny = np.finfo(floats.dtype).smallest_normal
        return bool((sizes < tiny).any() and not (sizes >= tiny).any())


def read(source: Source) -> Tensor:
    shape = checked_shape(claimed_shape(source) or ())
    offset = 4 + 4 * len(shape)
    return stored(source, offset, source.size - offset, shape, FLOAT32, Origin("rten", source.path))
