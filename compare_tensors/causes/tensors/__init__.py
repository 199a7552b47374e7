"""Why two tensors differ. Each cause proposes on a sample; only the whole tensor verifies. See docs/causes.md."""

from dataclasses import replace

import numpy as np

from compare_tensors.causes.tensors.axes import too_small_to_search
from compare_tensors.causes.tensors.case import Case, witnesses_of
from compare_tensors.causes.tensors.hints import partial_form, same_values
from compare_tensors.causes.tensors.pattern import describe
from compare_tensors.causes.tensors.search import search
from compare_tensors.causes.tensors.views import both
from compare_tensors.core.gather import held
from compare_tensors.core.tensor import Pair
from compare_tensors.options import Options
from compare_tensors.readers.source import Cutout
from compare_tensors.results import Finding, TensorResult
from compare_tensors.results.findings import Cause
from compare_tensors.results.noise import Yardstick
from compare_tensors.results.tensor_findings import CoarserRun, Flipped, OtherSum, TensorFinding, TooFewDigits

__all__ = ["diagnose"]

_MOST_HELD_WEIGHTS = 1 << 22  # values; a comparison of checkpoints stays under 300 MiB
_BY_VALUE = {Cause.RESHAPED, Cause.AFFINE, Cause.ACTIVATION, Cause.PRECISION, Cause.OVERFLOW, Cause.QUANTIZED}


def diagnose(pair: Pair, result: TensorResult, options: Options) -> TensorResult:
    """The result with its causes added; failing that, with hints and a description of the error."""
    if result.ok or any(isinstance(each, OtherSum | TooFewDigits) for each in result.findings):
        return result
    cutouts = [isinstance(side, Cutout) for side in (pair.reference, pair.candidate)]
    if any(cutouts):
        is_comparable = all(cutouts) and pair.reference.size == pair.candidate.size
        return _within_a_printout(_diagnosed(pair, result, options)) if is_comparable else result
    return _diagnosed(pair, result, options)


def _within_a_printout(result: TensorResult) -> TensorResult:
    """The ends of each axis are no neighbours, so only a cause that takes each value by itself can be told."""
    is_valid = all(each.cause in _BY_VALUE or isinstance(each, Flipped) for each in result.findings)
    return result if is_valid else replace(result, findings=())


def _diagnosed(pair: Pair, result: TensorResult, options: Options) -> TensorResult:
    if min(pair.reference.size, pair.candidate.size) <= 1:
        return replace(result, findings=(*too_small_to_search(pair, options), *result.findings))
    is_computed = result.noise is not None and result.noise.yardstick not in (Yardstick.COPY, Yardstick.BLOCK)
    noise = result.noise if is_computed else None
    if is_computed or result.noise is None or pair.reference.size <= _MOST_HELD_WEIGHTS:
        pair = both(pair, held)
    case = Case(pair, result.tolerance, options, result.stats, witnesses_of(result.stats), noise)
    with np.errstate(all="ignore"):
        findings = search(case)
        if findings and findings[0].verified:
            return replace(result, findings=tuple(findings))
        hints = list(same_values(case)) or findings or (partial_form(case) if case.aligned else [])
        pattern = describe(case) if case.aligned else None
    return replace(result, findings=_with_flags(hints, result.findings), pattern=pattern)


def _with_flags(hints: list[TensorFinding], general: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """A hint from the values is more specific than the verdict's, but only the verdict's flags are known to pass."""
    passing: dict[str, CoarserRun] = {finding.cause: finding for finding in general if isinstance(finding, CoarserRun)}
    return tuple(replace(hint, passes_as=passing.get(hint.cause)) for hint in hints) or general
