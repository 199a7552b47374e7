"""Element types: their names, their kinds and how finely they store a number."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from compare_tensors.core.errors import UsageError

NUMPY_NAMES = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMPY_NAMES_INEXACT = ("float16", "float32", "float64", "complex64", "complex128")
ML_NAMES = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn",
    "int2",
    "int4",
    "uint2",
    "uint4",
)
# "i8" and "u8" are bytes, as in Rust and safetensors; numpy's spelling needs its byte order ("<i8").
ALIASES = {
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "long": "int64",
    "bf16": "bfloat16",
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
}


def parse_dtype(name: DTypeLike) -> np.dtype:
    """A dtype from any spelling in use: float32, F32, fp16, bf16, torch.int64, >f4, or a numpy type."""
    if not isinstance(name, str):
        name = str(name) if type(name).__module__ == "torch" else np.dtype(name)
        if isinstance(name, np.dtype):
            return name
    word = name.strip().lower().removeprefix("torch.").removeprefix("np.")
    word = ALIASES.get(word, word)
    if word in ML_NAMES:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, word))
    known = NUMPY_NAMES + NUMPY_NAMES_INEXACT
    if word in known or any(word.lstrip("<>|=") == np.dtype(other).str[1:] for other in known):
        return np.dtype(word)
    import difflib

    nearest = difflib.get_close_matches(word, known + ML_NAMES, 1) or ["float32"]
    raise UsageError(f"unknown dtype {name!r}; did you mean {nearest[0]}?")


@cache
def kind_of(dtype: np.dtype) -> str:
    """'b', 'i', 'u', 'f' or 'c', for the types of ml_dtypes too; '' for what is not a number."""
    if dtype.type.__module__.startswith("ml_dtypes"):
        return "f" if "float" in dtype.name else "c" if "complex" in dtype.name else dtype.name[0]
    return dtype.kind if dtype.kind in "biufc" else ""


def is_integral(dtype: np.dtype) -> bool:
    return kind_of(dtype) in ("b", "i", "u")


@dataclass(frozen=True)
class FloatLimits:
    epsilon: float
    smallest: float
    largest: float


@cache
def float_limits(dtype: np.dtype) -> FloatLimits:
    """For a float or complex dtype."""
    if dtype.type.__module__.startswith("ml_dtypes"):
        import ml_dtypes

        info = ml_dtypes.finfo(dtype)
    else:
        info = np.finfo(dtype.type)
    return FloatLimits(float(info.eps), float(info.smallest_subnormal), float(info.max))


def wide(values: np.ndarray) -> np.ndarray:
    """As float64 or complex128: exact for everything but integers beyond 2**53."""
    if values.dtype == np.float64:
        return values
    with np.errstate(all="ignore"):  # signalling NaNs
        return values.astype(np.complex128 if kind_of(values.dtype) == "c" else np.float64, copy=False)


def difference(reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """Candidate minus reference as float64 or complex128, with no value rounded before the subtraction."""
    (r, r_rest), (c, c_rest) = _split(reference), _split(candidate)
    with np.errstate(all="ignore"):
        return c - r if r_rest is None and c_rest is None else (c - r) + (_or_zero(c_rest) - _or_zero(r_rest))


def exceeds_float64(values: np.ndarray) -> bool:
    if values.dtype.kind in "iu" and values.itemsize == 8:
        return values.size > 0 and max(int(values.max()), -int(values.min())) > 2**53
    return values.dtype.type in (np.longdouble, np.clongdouble)


def _split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A float64 part, and what it cannot hold."""
    if not exceeds_float64(values):
        return wide(values), None
    with np.errstate(all="ignore"):
        rest = np.fmod(values, 2048) if values.dtype.kind in "iu" else np.nan_to_num(values - wide(values))
    return wide(values - rest), wide(rest)


def _or_zero(values: np.ndarray | None) -> np.ndarray | float:
    return 0.0 if values is None else values
