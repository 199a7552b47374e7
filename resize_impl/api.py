"""The public functions: a framework's call in, an array or a shape out."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .engine import run_cached
from .errors import ResizeError
from .frameworks import find_framework
from .plan import Plan

_PLAIN = frozenset({str, int, float, bool, type(None)})


def _frozen(value: object) -> Hashable:
    """A key that is equal only for arguments that mean the same."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        return tuple(value) if _PLAIN.issuperset(map(type, value)) else tuple(map(_frozen, value))
    if getattr(value, "ndim", 0) > 1:
        return "shaped", tuple(getattr(value, "shape", ()))
    if hasattr(value, "tolist"):
        return "listed", _frozen(value.tolist())
    return value if isinstance(value, int | str | bytes | range) else object()


def _array(x: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ResizeError(f"The input is not an array of numbers: {error}") from None


def plan_call(framework: str, input_shape: Sequence[int], dtype: DTypeLike = np.float32, /, **kwargs: object) -> Plan:
    """What `framework` would do to an array of this shape and type. Reads no pixels and compiles nothing."""
    return find_framework(framework).plan(input_shape, dtype, kwargs)


def output_shape(framework: str, input_shape: Sequence[int], **kwargs: object) -> tuple[int, ...]:
    """The shape that `emulate` would return.

    >>> output_shape("torch", (1, 3, 90, 90), scale_factor=0.7)
    (1, 3, 62, 62)
    """
    return plan_call(framework, input_shape, **kwargs).output_shape


def emulate(framework: str, x: ArrayLike, **kwargs: object) -> np.ndarray:
    """Resize `x` as `framework` would, given that framework's own arguments and layout.

    >>> emulate("torch", [[[0.0, 4.0]]], size=4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    array = _array(x)
    key = str(framework), *kwargs, *map(_frozen, kwargs.values())
    return run_cached(key, lambda: plan_call(framework, array.shape, array.dtype, **kwargs), array, False)


def emulate_grad(framework: str, grad_output: ArrayLike, input_shape: Sequence[int], **kwargs: object) -> np.ndarray:
    """The gradient with respect to the input of that call of `emulate`: the transpose of the same taps."""
    gradient = _array(grad_output)
    key = str(framework), _frozen(input_shape), *kwargs, *map(_frozen, kwargs.values())
    dtype = np.float32 if gradient.dtype.kind in "biu" else gradient.dtype
    return run_cached(key, lambda: plan_call(framework, input_shape, dtype, **kwargs), gradient, True)


def resize(
    x: ArrayLike, *, scales: object = None, sizes: object = None, roi: object = None, **attributes: object
) -> np.ndarray:
    """ONNX Resize as its specification states it, with its attribute names and defaults.

    >>> resize([[1, 2, 3, 4], [5, 6, 7, 8]], scales=[0.6, 0.6]).tolist()
    [[1, 3]]
    """
    return emulate("onnx", x, scales=scales, sizes=sizes, roi=roi, **attributes)
