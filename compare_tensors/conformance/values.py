"""Values on which a careless kernel goes wrong."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from compare_tensors.conformance.case import Case
from compare_tensors.model import operators
from compare_tensors.results.conformance import Trait

OFFSET = 300  # spreads; E[x^2] - E[x]^2 then keeps two digits in float32, where subtracting the mean first keeps five
EXPONENTS = 120  # exp overflows float32 from 89 on
TINY = 2.0**-10  # so that the variance is near an epsilon
WIDE = 2**40

# Whose results on equal values, or on halves, the specification fixes.
BREAK_TIES = operators.DECIDERS - {"NonMaxSuppression"} | operators.named(
    "Cast Mod PRelu QuantizeLinear Shrink ThresholdedRelu Unique"
)
NORMS = operators.named(
    "GroupNormalization InstanceNormalization LayerNormalization LpNormalization MeanVarianceNormalization "
    "RMSNormalization"
)
SOFTMAXES = operators.named("LogSoftmax Softmax ReduceLogSumExp LogCumSumExp SoftmaxCrossEntropyLoss")
TAKE_EXPONENTS = (operators.SATURATING | SOFTMAXES) - {"HardSigmoid", "HardSwish"} | operators.named(
    "Attention Swish GRU LSTM RNN"
)
ON_INTEGERS = operators.named(
    "Abs Add ArgMax ArgMin Clip CumSum Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Neg ReduceMax "
    "ReduceMin ReduceSum Sign Sub"
)
DIVIDERS = ("Div", "Mod")


def normal(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Never zero, and whole for an integer type."""
    drawn = np.asarray(random.standard_normal(shape))
    if dtype.kind == "b":
        return np.asarray(drawn > 0)
    if dtype.kind in "iu":
        drawn = np.copysign(np.ceil(np.abs(8 * drawn)), drawn if dtype.kind == "i" else 1)
    return np.asarray(drawn, dtype)


def harder(case: Case, with_plain: bool = False) -> Iterator[Case]:
    """The same node on each kind of values that is hard for its operator. Only what is fed changes."""
    op_type = case.node.op_type
    for trait in _traits(op_type, with_plain):
        random, fed = np.random.default_rng(0), {}
        for name, values in case.feeds.items():
            is_divisor = op_type in DIVIDERS and name == case.node.input[1]
            if _applies(trait, op_type, values.dtype) and not is_divisor:
                drawn = _drawn(trait, random, values)
                fed[name] = np.asarray(np.abs(drawn) if _makes_unsigned(case) else drawn, values.dtype)
        if fed:
            name = f"{case.name}_{'random' if trait is Trait.PLAIN else trait}"
            yield replace(case, name=name, arguments=case.arguments | fed, trait=trait, plain=case)


def _makes_unsigned(case: Case) -> bool:
    """What a cast makes of a negative float is then undefined."""
    if case.node.op_type == "CastLike":
        return case.arguments[case.node.input[1]].dtype.kind == "u"
    return case.node.op_type == "Cast" and "UINT" in onnx.TensorProto.DataType.Name(case.attributes["to"])


def _traits(op_type: str, with_plain: bool) -> list[Trait]:
    wanted = {
        Trait.PLAIN: with_plain,
        Trait.TIES: op_type in BREAK_TIES,
        Trait.OFFSET: op_type in NORMS | SOFTMAXES,
        Trait.EXPONENTS: op_type in TAKE_EXPONENTS,
        Trait.TINY: op_type in NORMS,
        Trait.WIDE_INTEGERS: op_type in ON_INTEGERS,
    }
    return [trait for trait, is_wanted in wanted.items() if is_wanted]


def _applies(trait: Trait, op_type: str, dtype: np.dtype) -> bool:
    if trait is Trait.WIDE_INTEGERS:
        return dtype == np.int64
    takes_integers = op_type in ON_INTEGERS and trait in (Trait.PLAIN, Trait.TIES)
    return dtype.kind == "f" or (dtype.kind in "iu" and takes_integers)


def _drawn(trait: Trait, random: np.random.Generator, like: np.ndarray) -> np.ndarray:
    match trait:
        case Trait.TIES if like.dtype.kind == "f":
            return random.integers(-5, 6, like.shape) / 2
        case Trait.TIES:
            return random.integers(-5 if like.dtype.kind == "i" else 0, 6, like.shape)
        case Trait.OFFSET:
            return OFFSET + random.standard_normal(like.shape)
        case Trait.EXPONENTS:
            return random.uniform(-EXPONENTS, EXPONENTS, like.shape)
        case Trait.TINY:
            return TINY * random.standard_normal(like.shape)
        case Trait.WIDE_INTEGERS:
            return random.integers(-WIDE, WIDE, like.shape)
    return normal(random, like.shape, like.dtype)
