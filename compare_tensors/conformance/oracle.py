"""What the specification gives for a case, and how far rounding may take a runtime from that.

onnx's evaluator, in float64, and onnxruntime each have faults. A case without stated outputs counts only where they
agree, or where one of them is shown to be the one that errs.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, Runtime, Values, is_float
from compare_tensors.backends.specification import Specification
from compare_tensors.conformance.case import Case, is_portable
from compare_tensors.model import operators
from compare_tensors.model.model import Model, captured
from compare_tensors.model.network import Network
from compare_tensors.noise.bound import REACH
from compare_tensors.noise.distance import coarsest, disturbed, size, stored_precision
from compare_tensors.noise.formats import FORMATS
from compare_tensors.noise.masks import MASKED
from compare_tensors.noise.precision import PRECISIONS
from compare_tensors.replay.exact import KEEP_TYPES, LARGE_PRODUCT
from compare_tensors.results.conformance import Departure, Symptom, Trait

DRAWS = 3  # runs on disturbed inputs
IMPRECISE_BELOW = 0.02  # of a value's size; more is another result, and not the same one with fewer digits
NUMERICAL = (Trait.OFFSET, Trait.EXPONENTS, Trait.TINY, Trait.WIDE_INTEGERS)
# One rounding error, or a rule that the specification leaves open, moves their integer results by one.
ROUND_A_PRODUCT = operators.named("QLinearConv QLinearMatMul DynamicQuantizeLinear Resize")
EVALUATOR_DECIDES = ("Resize",)  # it runs resize_impl
DIVIDE_FIRST = ("QuantizeLinear",)  # the quotient is rounded before the step, so a near tie may go either way
POOLS = operators.named("AveragePool LpPool MaxPool")


class NoOracle(Exception):
    """Nothing says for sure what the outputs are."""


class Authority:
    """Runs the node of a case, with every argument fed."""

    def __init__(self, case: Case, runtime: Runtime) -> None:
        self.runtime = runtime
        self.backend = OnnxBackend(Network(Model(case.shell, case.name)), runtime)

    def run(self, case: Case, arguments: Values | None = None) -> Values | None:
        node, arguments = _with_stated_pads(case), arguments or case.arguments
        given = [arguments.get(name) for name in (*node.input, *captured(node))]
        if isinstance(self.runtime, Specification):
            is_large = sum(values.size for values in arguments.values()) > LARGE_PRODUCT
            if node.op_type in operators.CONTROL_FLOW or (node.op_type in operators.HEAVY and is_large):
                return None
            if node.op_type not in KEEP_TYPES and not operators.is_quantized(node.op_type):
                given = [np.asarray(values, np.float64) if is_float(values) else values for values in given]
        with suppress(RunError, ValueError):
            outputs = dict(zip(case.outputs, self.backend.run(node, given), strict=True))
            return outputs if all(map(is_portable, outputs.values())) else None
        return None


class Oracle:
    def __init__(self, case: Case, yardstick: Runtime) -> None:
        """Raises NoOracle."""
        self.case = case
        self.evaluator, self.yardstick = Authority(case, Specification()), Authority(case, yardstick)
        self.expected = self._agreed() if case.stated is None else case.stated

    @cached_property
    def authority(self) -> Authority | None:
        """One that gives the expected outputs, and so can say what other inputs or attributes would give."""
        is_evaluator_first = self.case.node.op_type in EVALUATOR_DECIDES
        for authority in (self.evaluator, self.yardstick) if is_evaluator_first else (self.yardstick, self.evaluator):
            outputs = authority.run(self.case)
            if outputs is not None and self.departure(outputs, "fp32", self.evaluator) is None:
                return authority
        return None

    def departure(
        self, actual: Values, precision: str, authority: Authority | None = None, expected: Values | None = None
    ) -> Departure | None:
        """None if rounding to `precision` accounts for all that parts these outputs from the expected ones."""
        case, expected = self.case, expected or self.expected
        stored = (stored_precision(each.dtype) for each in (*case.feeds.values(), *self.expected.values()))
        precision = coarsest((precision, *stored))
        if (found := _departure(case, actual, expected, precision, [])) is None or found.symptom is Symptom.SHAPE:
            return found
        authority = authority or self.authority
        nearby = list(self._nearby(authority, precision)) if authority and expected is self.expected else []
        return _departure(case, actual, expected, precision, nearby) if nearby else found

    def _nearby(self, authority: Authority, precision: str) -> Iterator[Values]:
        """The outputs for inputs that are off by a rounding. A tie, or a step, is not ours to move."""
        case = self.case
        floats = {name: values for name, values in case.arguments.items() if is_float(values) and values.size}
        moves = [{name: _rounded(values, precision) for name, values in floats.items()}]
        roundoff = PRECISIONS[precision].epsilon
        if case.node.op_type in DIVIDE_FIRST and case.trait is not Trait.TIES and case.stated is None:
            dividend = {name: x for name, x in floats.items() if name == case.node.input[0]}
            for amount in (4 * roundoff, -4 * roundoff):
                moves.append({name: disturbed(x, amount, 0.0, 0, False) for name, x in dividend.items()})
        elif case.node.op_type not in operators.STEPPED:
            for seed in range(DRAWS):
                each = enumerate(floats.items())
                moves.append({name: disturbed(x, roundoff, 0.0, seed + DRAWS * at, False) for at, (name, x) in each})
        for moved in moves if floats else ():
            outputs = authority.run(case, case.arguments | moved)
            if outputs and all(outputs[name].shape == values.shape for name, values in self.expected.items()):
                yield outputs

    def _agreed(self) -> Values:
        case = self.case
        exact, usual = self.evaluator.run(case), self.yardstick.run(case)
        if exact is None or usual is None:
            if (only := usual or exact) is None:
                raise NoOracle("neither onnx's evaluator nor onnxruntime gives tensors for it")
            return usual or _typed(only, dict.fromkeys(only, next(filter(is_float, case.feeds.values()), None)))
        self.expected = _typed(exact, usual)
        if self.departure(usual, "fp32", self.evaluator) is None or case.node.op_type in EVALUATOR_DECIDES:
            return self.expected
        if case.trait in NUMERICAL and case.plain is not None:  # the formula is right, and float64 has the digits
            Oracle(case.plain, self.yardstick.runtime)
            return self.expected
        for name in case.attributes:  # one that does without an attribute is the one that errs
            for suspect, given, other in ((self.evaluator, exact, usual), (self.yardstick, usual, self.expected)):
                bare = suspect.run(case.without(name))
                rival = self.yardstick if suspect is self.evaluator else self.evaluator
                rival_bare = rival.run(case.without(name))
                if bare and rival_bare and all(self._is_same(given, each) for each in (bare, rival_bare)):
                    return other
        raise NoOracle("onnx's evaluator and onnxruntime disagree on it")

    def _is_same(self, ours: Values, theirs: Values) -> bool:
        return self.departure(ours, "fp32", self.evaluator, theirs) is None


def _with_stated_pads(case: Case) -> onnx.NodeProto:
    """Both authorities get some pools' `auto_pad` wrong, so they are given the pads that it stands for."""
    settings = case.attributes if case.node.op_type in POOLS else {}
    if not settings.get("auto_pad", "").startswith("SAME") or "kernel_shape" not in settings:
        return case.node
    lengths, strides = np.array(case.arguments[case.node.input[0]].shape[2:]), np.array(settings.get("strides", 1))
    reach = (np.array(settings["kernel_shape"]) - 1) * settings.get("dilations", 1) + 1
    total = np.maximum((-(-lengths // strides) - 1) * strides + reach - lengths, 0)
    halves = [total // 2, total - total // 2][:: 1 if settings["auto_pad"] == "SAME_UPPER" else -1]
    node = case.without("auto_pad").without("ceil_mode").node
    operators.set_attribute(node, "pads", np.concatenate(halves).tolist())
    return node


def _typed(exact: Values, like: Values) -> Values:
    with np.errstate(over="ignore"):
        return {
            name: each if like[name] is None or not is_float(each) else each.astype(like[name].dtype)
            for name, each in exact.items()
        }


def _rounded(values: np.ndarray, precision: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(FORMATS[precision].nearest(np.array(values, np.float64, ndmin=1)), values.dtype).reshape(
            values.shape
        )


def _departure(case: Case, actual: Values, expected: Values, precision: str, nearby: list[Values]) -> Departure | None:
    for position, (name, wanted) in enumerate(expected.items()):
        given = actual[name]
        if given.shape != wanted.shape:
            return Departure(position, Symptom.SHAPE, wanted.shape, given.shape)
        others = [outputs[name] for outputs in nearby]
        if is_float(wanted) and given.dtype.kind != "O":
            wrong, excess = _float_errors(case, given.astype(np.float64), wanted.astype(np.float64), precision, others)
        else:
            wrong = np.logical_and.reduce([given != each for each in (wanted, *others)])
            if case.node.op_type in ROUND_A_PRODUCT and given.dtype.kind != "O":
                wrong &= np.abs(given.astype(np.float64) - wanted) > 1
            excess = np.where(wrong, 1.0, 0.0)
        if wrong.any():
            index = np.unravel_index(np.argmax(np.where(wrong, excess, -1)), wanted.shape)
            worst = excess[index]
            symptom = Symptom.IMPRECISE if worst < IMPRECISE_BELOW else Symptom.VALUES
            symptom = Symptom.NON_FINITE if worst == np.inf else symptom
            place, count = tuple(map(int, index)), int(wrong.sum())
            return Departure(
                position, symptom, wanted.shape, given.shape, count, place, wanted.item(place), given.item(place)
            )
    return None


def _float_errors(
    case: Case, given: np.ndarray, wanted: np.ndarray, precision: str, nearby: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Where the error is more than a correct kernel's, and the error as a share of each value's size."""
    with np.errstate(all="ignore"):
        finite = np.isfinite(wanted)
        # Small values beside large ones may be the remains of a sum, but the largest must not hide all the others.
        typical = max(float(np.median(np.abs(wanted[finite]))), min(size(wanted, False), 1)) if finite.any() else 0
        scale = np.abs(wanted) + typical
        allowed = PRECISIONS[precision].kernel * scale
        if case.tolerance is not None:
            allowed = np.maximum(allowed, case.tolerance.atol + case.tolerance.rtol * np.abs(wanted))
        error = np.abs(given - wanted)
        wrong = ~(error <= allowed)
        if nearby:
            wrong &= ~(np.abs(given - nearby[0]) <= allowed)
        if spreads := [np.nan_to_num(np.abs(each - wanted), posinf=0) for each in nearby[1:]]:
            spread = np.maximum.reduce(spreads)
            wrong &= ~(error <= allowed + REACH * np.maximum(spread, np.median(spread)))
        wrong &= np.abs(wanted) <= FORMATS[precision].largest
        if case.stated is not None:  # elsewhere, a value that is not finite is outside the operator's domain
            wrong |= ~finite & (given != wanted) & ~(np.isnan(given) & np.isnan(wanted))
        if case.node.op_type in operators.ATTENTIONS:
            wrong &= ~((given <= MASKED) & (wanted <= MASKED))
        share = np.where(np.isfinite(given), np.nan_to_num(error / scale, nan=1, posinf=1), np.inf)
    return np.asarray(wrong), np.asarray(share)
