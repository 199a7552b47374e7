"""The ordinary comparison of an expected resize with an actual one, at the tolerance that "reproduces" means."""

from dataclasses import replace

import numpy as np

from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.locate import single
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.results import TensorResult
from compare_tensors.results.findings import Finding
from compare_tensors.results.tensor_findings import Shifted
from resize_impl.identification.pair import readings


def allowance(x: np.ndarray, y: np.ndarray) -> float:
    """How far an output of `y`'s type may lie from a resize of `x` that reproduces it."""
    return readings(x, y)[0].limits.tolerance


def compared(expected: np.ndarray, actual: np.ndarray, allowed: float, name: str, stated: bool = False) -> TensorResult:
    result = judge(Pair(ArrayTensor(expected), ArrayTensor(actual)), Options(atol=allowed), name)
    basis = "from the input's largest magnitude" if allowed else "integers are exact"
    return result if stated else replace(result, tolerance=Tolerance(allowed, 0.0, basis))


def diagnosed(result: TensorResult, *, has_resize_cause: bool) -> TensorResult:
    """Where no resize cause holds, one of the ordinary ones may: swapped channels, a scale, an unwritten tail."""
    is_open = result.stats is not None and not has_resize_cause
    return single.explain(result, Options(atol=result.tolerance.atol, diagnose=is_open))


def preprocessing(x: np.ndarray, y: np.ndarray) -> tuple[Finding, ...]:
    """The proved steps from a photograph to a model's input, if a crop is among them."""
    result = single.explain(judge(Pair(ArrayTensor(x), ArrayTensor(y)), Options()), Options())
    steps = tuple(finding for finding in result.findings if finding.verified)
    return steps if any(isinstance(step, Shifted) and step.is_cropped for step in steps) else ()
