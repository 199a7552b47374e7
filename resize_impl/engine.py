"""Carry out a plan on an array, forwards or, for gradients, transposed."""

import numpy as np

from .plan import Plan
from .taps import Taps, plan_taps


def _along(x: np.ndarray, axis: int, taps: Taps) -> np.ndarray:
    shape = [-1 if a == axis else 1 for a in range(x.ndim)]
    total = None
    with np.errstate(invalid="ignore"):
        for k in range(taps.width):
            weight = taps.weights[:, k].astype(x.dtype).reshape(shape)
            term = np.where(weight != 0, x.take(taps.first + k, axis) * weight, 0)
            total = term if total is None else total + term
    assert total is not None
    return total


def _rounded(y: np.ndarray, plan: Plan, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "iu":
        return y
    y = {"half_even": np.rint, "truncate": np.trunc, "half_up": lambda v: np.floor(v + 0.5)}[plan.rounding](y)
    return y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def apply(plan: Plan, x: np.ndarray) -> np.ndarray:
    """Resize `x`, whose shape is the plan's input shape."""
    dtype = plan.dtype or x.dtype
    tables = [(along.axis, plan_taps(along)) for along in plan.axes]
    y = x
    if all(taps.selects for _, taps in tables):
        for axis, taps in tables:
            y = y.take(taps.first, axis)
    else:
        y = y.astype(np.float64)
        for axis, taps in tables:
            y = _along(y, axis, taps)
            if plan.summation == "rounded_passes":
                y = _rounded(y, plan, dtype)
        y = _rounded(y, plan, dtype)
    y = y.astype(dtype)
    for axis, taps in tables:
        if taps.outside is not None:
            y[(slice(None),) * axis + (taps.outside,)] = plan.fill
    return y


def apply_transposed(plan: Plan, gradient: np.ndarray) -> np.ndarray:
    """The gradient with respect to the input, given the one with respect to the output."""
    y = gradient.astype(np.float64)
    for along in plan.axes:
        y = _along(y, along.axis, plan_taps(along).transposed())
    return y.astype(gradient.dtype)
