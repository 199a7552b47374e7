"""Outputs that are text, sequences or maps (a classifier's labels and scores), brought to numbers to be compared."""

from collections.abc import Iterator

import numpy as np

from compare_tensors.graph.running.runtime import Value


def as_numbers(ours: Value, theirs: Value) -> tuple[np.ndarray, np.ndarray]:
    """Each flattened, with a number for each text. Where their outlines differ, the outlines are returned."""
    codes: dict[object, int] = {}
    sides = [[_coded(part, codes) for part in _parts(value)] for value in (ours, theirs)]
    outlines = [[length for part in parts for length in (part.ndim, *part.shape)] for parts in sides]
    if outlines[0] != outlines[1] or not sides[0]:
        return np.array(outlines[0], np.int64), np.array(outlines[1], np.int64)
    first, second = (np.concatenate([part.ravel() for part in parts]) for parts in sides)
    return first, second


def _parts(value: Value) -> Iterator[np.ndarray]:
    if isinstance(value, list):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, dict):
        yield np.array(sorted(value), object)
        yield np.array([value[key] for key in sorted(value)], np.float32)
    elif value is not None:
        yield np.asarray(value)


def _coded(part: np.ndarray, codes: dict[object, int]) -> np.ndarray:
    if part.dtype.kind not in "OUS":
        return part
    return np.array([codes.setdefault(item, len(codes)) for item in part.flat], np.float32).reshape(part.shape)
