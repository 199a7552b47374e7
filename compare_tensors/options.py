"""Everything that a user can ask of a comparison. The command's flags and the API's keywords share these names."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8")
OPTIMIZATIONS = ("none", "basic", "extended", "all")
FILE_OPTIONS = ("graph", "baseline", "mask", "names", "inputs", "custom_ops")
MODEL_OPTIONS = (
    "inputs",
    "repro",
    "runtime",
    "runtime_command",
    "runtime_timeout",
    "reference_provider",
    "candidate_provider",
    "reference_optimization",
    "candidate_optimization",
)


@dataclass(frozen=True)
class Options:
    # Judging
    atol: float | None = None
    rtol: float | None = None
    precision: str | None = None
    baseline: Any = None
    drift: bool = False
    min_cosine: float | None = None
    max_relative_l2: float | None = None
    max_kl: float | None = None
    # Describing a file that does not describe itself
    dtype: Any = None
    shape: tuple[int, ...] | None = None
    reference_dtype: Any = None
    reference_shape: tuple[int, ...] | None = None
    candidate_dtype: Any = None
    candidate_shape: tuple[int, ...] | None = None
    # Within a tensor
    transpose: tuple[int, ...] | None = None
    slice: Any = None
    mask: Any = None
    class_axis: int | None = None
    # Sets
    only: Sequence[str] = ()
    exclude: Sequence[str] = ()
    common: bool = False
    names: Any = None
    scheduler: str | None = None
    # Causes
    diagnose: bool = True
    explain: Sequence[str] = ()
    # Models
    inputs: Any = None
    graph: Any = None
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    runtime: Any = None  # a name, or a function
    runtime_option: Mapping[str, Any] = field(default_factory=dict)
    runtime_command: str | Sequence[str] | None = None
    runtime_timeout: float | None = None
    reference_provider: str | None = None
    candidate_provider: str | None = None
    reference_optimization: str | None = None
    candidate_optimization: str | None = None
    custom_ops: Sequence[str] = ()
    trust: bool = False
    backward: bool = False
    repro: PathLike | None = None

    @property
    def tolerance_stated(self) -> bool:
        return self.atol is not None or self.rtol is not None

    @property
    def has_runtime(self) -> bool:
        return self.runtime is not None or self.runtime_command is not None

    @property
    def has_budget(self) -> bool:
        return any(limit is not None for limit in (self.min_cosine, self.max_relative_l2, self.max_kl))

    @classmethod
    def parse(cls, **given: Any) -> "Options":
        """Check users' keywords, and bring the spellings that they may use to one form."""
        if not given:
            return _DEFAULTS
        given = {name: value for name, value in given.items() if value is not None}
        if given.pop("exact", False):
            if given.get("atol") or given.get("rtol"):
                raise UsageError("--exact allows no difference; leave out either it or --atol and --rtol")
            given |= {"atol": 0.0, "rtol": 0.0}
        for name, value in given.items():
            given[name] = _checked(name, value)
        options = cls(**given)
        if (options.drift or options.baseline is not None) and (options.tolerance_stated or options.has_budget):
            flag = "--drift" if options.drift else "--baseline"
            raise UsageError(
                f"{flag} guides the default verdict, which a tolerance or a budget replaces; give only one"
            )
        return options


_DEFAULTS = Options()
_NAMES = frozenset(option.name for option in fields(Options))
_CHOICES = {"precision": PRECISIONS, "reference_optimization": OPTIMIZATIONS, "candidate_optimization": OPTIMIZATIONS}
_RANGES = {
    "min_cosine": (-1.0, 1.0, "a number from -1 to 1"),
    "runtime_timeout": (1e-3, 1e6, "a number of seconds, up to a million"),
    **dict.fromkeys(
        ("atol", "rtol", "max_relative_l2", "max_kl"), (0.0, sys.float_info.max, "a finite number, zero or more")
    ),
}


def _checked(name: str, value: Any) -> object:
    flag = "--" + name.replace("_", "-")
    if name not in _NAMES:
        raise _unknown(name)
    if name in _RANGES:
        least, most, spelled = _RANGES[name]
        if not (isinstance(value, numbers.Real) and least <= float(value) <= most):
            raise UsageError(f"{flag} must be {spelled}, not {value!r}")
        return float(value)
    if name in _CHOICES:
        if str(value).lower() not in _CHOICES[name]:
            raise UsageError(f"{flag} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
        return str(value).lower()
    if name in ("class_axis", "seed") and not isinstance(value, numbers.Integral):
        raise UsageError(f"{flag} must be a whole number, not {value!r}")
    if name.endswith("shape") or name == "transpose":
        return parse_integers(value, flag, least=-64 if name == "transpose" else -1)
    if name in ("only", "exclude", "explain", "custom_ops"):
        return (value,) if isinstance(value, str) else tuple(map(str, value))
    return _settings(value) if name == "runtime_option" else value


def _settings(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    settings = {}
    for setting in value if isinstance(value, list | tuple) else [value]:
        key, equals, item = str(setting).partition("=")
        if not (key and equals):
            raise UsageError(f"--runtime-option takes KEY=VALUE, not {setting!r}")
        settings[key] = item
    return settings


def _unknown(name: str) -> UsageError:
    if name in ("heatmap", "html", "errors"):
        return UsageError(f"{name} is no option here; call save_{name}(path) on the report")
    import difflib

    nearest = difflib.get_close_matches(name, [*_NAMES, "exact"], 1)
    return UsageError(f"unknown option {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


def parse_integers(value: Any, flag: str, least: int = 0) -> tuple[int, ...]:
    """A shape or a list of axes, as people type it: 1,3,4 or 1x3x4 or (1, 3, 4)."""
    if isinstance(value, str):
        words = value.lower().strip("[]() ").replace("x", " ").replace(",", " ").split()
    else:
        words = [str(item) for item in ([value] if isinstance(value, numbers.Integral) else value)]
    if not all(word.removeprefix("-").isdecimal() and len(word) < 20 and int(word) >= least for word in words):
        raise UsageError(f"{flag} takes whole numbers with commas between them, not {value!r}")
    return tuple(map(int, words))
