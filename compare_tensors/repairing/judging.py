"""The outputs of a model against the reference's: as one number for the search, and in full for the report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from compare_tensors.backends.runtime import Value, Values, is_array, is_float
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Pair
from compare_tensors.locate.budgets import mean_divergence, within_budgets
from compare_tensors.locate.single import with_prediction
from compare_tensors.match.names import selected
from compare_tensors.model import scores
from compare_tensors.model.network import Network
from compare_tensors.noise import judge
from compare_tensors.options import Options
from compare_tensors.replay.downstream import relative_error
from compare_tensors.results import TensorResult
from compare_tensors.results.repair import Outputs

Results = Mapping[str, TensorResult]

LEAST_LIMIT = 1e-12  # stands for a budget of zero, so that errors can be divided by it


class Judge:
    """`ends` gives the candidate's name for each output of the reference."""

    def __init__(self, reference: Network, ends: Mapping[str, str], options: Options) -> None:
        self.reference, self.options = reference, options
        self.ends = {name: ends[name] for name in reference.outputs if name in ends and selected(name, options)}
        if not self.ends:
            raise UsageError(f"--only and --exclude leave no output of {reference.label}, where a repair is judged")

    def relative_l2(self, right: Values, got: Values) -> float:
        """Of the worst output."""
        return max((relative_error(*pair) for _, *pair in self._pairs(right, got)), default=0.0)

    def excess(self, right: Values, got: Values) -> float:
        """The error as a multiple of what the budgets allow; with none, in relative L2."""
        if not self.options.has_budget:
            return self.relative_l2(right, got)
        return max((self._excess(*pair) for _, *pair in self._pairs(right, got)), default=0.0)

    def results(self, right: Values, got: Values, precision: str | None = None) -> Results:
        found = {}
        for name, ours, theirs in self._pairs(right, got):
            pair = Pair(ArrayTensor(ours), ArrayTensor(theirs))
            result = judge(pair, replace(self.options, drift=True, precision=self.options.precision or precision), name)
            axis = self.options.class_axis
            axis = scores.class_axis(self.reference, name, ours.shape) if axis is None else axis
            found[name] = with_prediction(within_budgets(result, pair, self.options), axis)
        return found

    def less_error(self, outputs: Values, right: Values, got: Values) -> Values:
        """The candidate's `outputs`, without the error that `got` has."""
        found = dict(outputs)
        for name, ours, theirs in self._pairs(right, got):
            if is_float(ours) and ours.shape == outputs[self.ends[name]].shape:
                with np.errstate(all="ignore"):
                    found[self.ends[name]] = outputs[self.ends[name]] - (theirs - ours)
        return found

    def _pairs(self, right: Values, got: Values) -> list[tuple[str, Value, Value]]:
        return [(name, right[name], got[key]) for name, key in self.ends.items() if is_array(right[name])]

    def _excess(self, right: np.ndarray, got: np.ndarray) -> float:
        """Cosine and KL go with the square of the error, so their roots are taken."""
        options, error = self.options, relative_error(right, got)
        if not 0 < error < math.inf:
            return error
        ratios = []
        if options.max_relative_l2 is not None:
            ratios.append(error / max(options.max_relative_l2, LEAST_LIMIT))
        if options.min_cosine is not None:
            ratios.append(math.sqrt(max(1 - _cosine(right, got), 0) / max(1 - options.min_cosine, LEAST_LIMIT)))
        if options.max_kl is not None:
            divergence = mean_divergence(Pair(ArrayTensor(right), ArrayTensor(got)), options.class_axis)
            if math.isnan(divergence):
                raise UsageError("--max-kl is for class scores; name those outputs with --only, and give --class-axis")
            ratios.append(math.sqrt(divergence / max(options.max_kl, LEAST_LIMIT)))
        return max(ratios)


def _cosine(right: np.ndarray, got: np.ndarray) -> float:
    ours, theirs = (np.asarray(each, np.float64)[np.isfinite(right)] for each in (right, got))
    lengths = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    return float(ours @ theirs) / lengths if lengths else 0.0


def worst(runs: Iterable[Results]) -> Results:
    found: dict[str, TensorResult] = {}
    for name, result in (item for results in runs for item in results.items()):
        if name not in found or (not result.ok, result.severity) > (not found[name].ok, found[name].severity):
            found[name] = result
    return found


def before_and_after(before: Sequence[Results], after: Sequence[Results]) -> tuple[Outputs, ...]:
    """Each has a member for each set of inputs. A candidate that did not run has no results."""
    earlier = worst(before)
    return tuple(Outputs(earlier.get(name), result) for name, result in worst(after).items())
