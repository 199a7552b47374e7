"""Carry out a plan on an array, forwards or, for gradients, transposed, and keep what was prepared for next time."""

from collections.abc import Callable, Hashable

import numpy as np

from .errors import ResizeError
from .plan import Plan
from .program import PreparedResize, prepare

_KEPT_BYTES = 2**28
_PROGRAM_BYTES = 2**16
"""What a program counts for, beside its tables."""

_programs: dict[Hashable, PreparedResize] = {}
_kept_bytes = 0


def run_cached(key: Hashable, make_plan: Callable[[], Plan], x: np.ndarray, transposed: bool) -> np.ndarray:
    """Run the plan that `key` stands for, making it and its tables only if they are not kept from before."""
    global _kept_bytes
    key = key, x.shape, x.strides, x.dtype, transposed
    try:
        program = _programs.get(key)
        if program is None:
            program = prepare(make_plan(), x, transposed)
            if _kept_bytes > _KEPT_BYTES:
                _programs.clear()
                _kept_bytes = 0
            _programs[key] = program
            _kept_bytes += _PROGRAM_BYTES + program.table_bytes
        return program.run(x)
    except MemoryError:
        shape = make_plan().input_shape if transposed else make_plan().output_shape
        raise ResizeError(
            f"There is not enough memory for an output of shape {list(shape)}; ask for a smaller size."
        ) from None


def apply(plan: Plan, x: np.ndarray) -> np.ndarray:
    """Resize `x`, whose shape is the plan's input shape."""
    return run_cached(plan, lambda: plan, x, transposed=False)


def apply_transposed(plan: Plan, gradient: np.ndarray) -> np.ndarray:
    """The gradient with respect to the input, given the one with respect to the output."""
    return run_cached(plan, lambda: plan, gradient, transposed=True)
