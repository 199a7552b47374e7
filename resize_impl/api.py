"""The public functions: a framework's call in, an array or a shape out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .engine import apply, apply_transposed
from .frameworks import find_framework
from .plan import Plan


def plan_call(framework: str, input_shape: Sequence[int], dtype: DTypeLike = np.float32, /, **kwargs: Any) -> Plan:
    """What `framework` would do to an array of this shape and type."""
    return find_framework(framework).plan(input_shape, dtype, kwargs)


def output_shape(framework: str, input_shape: Sequence[int], **kwargs: Any) -> tuple[int, ...]:
    return plan_call(framework, input_shape, **kwargs).output_shape


def emulate(framework: str, x: ArrayLike, **kwargs: Any) -> np.ndarray:
    x = np.asarray(x)
    return apply(plan_call(framework, x.shape, x.dtype, **kwargs), x)


def emulate_grad(framework: str, grad_output: ArrayLike, input_shape: Sequence[int], **kwargs: Any) -> np.ndarray:
    gradient = np.asarray(grad_output)
    return apply_transposed(plan_call(framework, input_shape, gradient.dtype, **kwargs), gradient)


def resize(x: ArrayLike, *, scales: Any = None, sizes: Any = None, roi: Any = None, **attributes: Any) -> np.ndarray:
    return emulate("onnx", x, scales=scales, sizes=sizes, roi=roi, **attributes)
