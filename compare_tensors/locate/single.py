"""One tensor against another: make the two comparable, and explain a difference."""

from dataclasses import replace

from compare_tensors import readers
from compare_tensors.core.stats.percentiles import percentiles
from compare_tensors.core.tensor import Pair, Tensor
from compare_tensors.locate.budgets import within_budgets
from compare_tensors.locate.printouts import as_printed
from compare_tensors.locate.window import windowed
from compare_tensors.noise import judge
from compare_tensors.noise.copies import is_parameter
from compare_tensors.options import Options
from compare_tensors.results import TensorResult


def prepared(reference: Tensor, candidate: Tensor, options: Options, strict: bool = False) -> Pair:
    """`options` must have been through `window.resolved`."""
    return windowed(*readers.comparable(reference, candidate), options, strict)


def judged(pair: Pair, options: Options, name: str, baseline: Pair | None = None) -> TensorResult:
    """--drift and --baseline say that the values were computed, whatever their name."""
    is_copied = is_parameter(name, pair) and not options.drift and baseline is None
    result = within_budgets(judge(pair, options, name, baseline, is_copied), pair, options)
    return with_prediction(as_printed(result, pair, options), options.class_axis)


def explain(result: TensorResult, options: Options) -> TensorResult:
    """For a pair that differs, add what takes more than the one pass: percentiles and the cause."""
    if result.reopen is None or result.ok:
        return result
    pair = result.reopen()
    if result.stats is not None:
        result = replace(result, percentiles=percentiles(pair))
    if not (options.diagnose and result.differs):
        return result
    from compare_tensors.causes.tensors import diagnose

    return diagnose(pair, result, options)


def with_prediction(result: TensorResult, axis: int | None) -> TensorResult:
    """Left as it is unless the two sides have one shape, and that axis."""
    rank = len(result.shape_reference)
    if axis is None or result.reopen is None or not (result.stats and result.stats.count and -rank <= axis < rank):
        return result
    from compare_tensors.causes.tensors.prediction import predict

    return replace(result, prediction=predict(result.reopen(), axis % rank))
