"""The verdict on one pair: choose the tolerance, measure, and say what a reader must know about either."""

from compare_tensors.core import blocks
from compare_tensors.core.stats import Stats, measure
from compare_tensors.core.tensor import ArrayTensor, Pair, Tensor
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise.default import default_tolerance
from compare_tensors.options import Options
from compare_tensors.results import TensorResult

NOISE_SIZED = 1e-5


def choose_tolerance(pair: Pair, options: Options) -> Tolerance:
    if options.tolerance_stated:
        return Tolerance(options.atol or 0.0, options.rtol or 0.0)
    if pair.reference.shape != pair.candidate.shape:
        pair = Pair(pair.reference, pair.reference)
    return default_tolerance(pair, options.precision)


def judge(pair: Pair, options: Options, name: str = "") -> TensorResult:
    reference, candidate = pair.reference, pair.candidate
    loaded = Pair(_loaded_if_small(reference), _loaded_if_small(candidate), pair.mask)
    tolerance = choose_tolerance(loaded, options)
    stats = measure(loaded, tolerance) if reference.shape == candidate.shape else None
    notes = dict.fromkeys(reference.origin.notes + candidate.origin.notes)
    return TensorResult(
        name=name,
        verdict="differ" if stats is None or stats.mismatched else "match",
        shape_reference=reference.shape,
        shape_candidate=candidate.shape,
        dtype_reference=reference.dtype.type.__name__,
        dtype_candidate=candidate.dtype.type.__name__,
        tolerance=tolerance,
        stats=stats,
        notes=(*notes, *(_advice(pair, stats, options) if stats and stats.mismatched else ())),
        reopen=lambda: pair,
    )


def _loaded_if_small(tensor: Tensor) -> Tensor:
    """One read then serves both the tolerance and the statistics."""
    small = tensor.size <= blocks.BUDGET and not isinstance(tensor, ArrayTensor)
    return ArrayTensor(tensor.array(), tensor.origin) if small else tensor


def _advice(pair: Pair, stats: Stats, options: Options) -> list[str]:
    if stats.mismatched_nonfinite:
        return []
    if options.tolerance_stated:
        rounded = any(side.origin.decimals or side.origin.significant for side in (pair.reference, pair.candidate))
        return ["One side is rounded text, which only the default tolerance allows for."] if rounded else []
    if max(stats.reference_rms or 0, stats.candidate_rms or 0) < NOISE_SIZED and (stats.relative_l2 or 0) > 0.3:
        return ["Both sides are near zero. If they are only rounding noise, they cannot be judged alone: give --atol."]
    return []
