"""The report as strict JSON data. docs/json.md describes every key."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from compare_tensors.core.stats import Stats
from compare_tensors.report.findings import pattern_text, worded
from compare_tensors.report.findings.prediction import prediction_text
from compare_tensors.results import Comparison, Finding, TensorResult

SCHEMA = 1
FINDING = ("cause", "verified", "summary", "params", "evidence", "fix")
STATISTICS = (
    "count",
    "mismatched",
    "max_abs",
    "max_abs_index",
    "mean_abs",
    "rmse",
    "relative_l2",
    "cosine",
    "snr_db",
    "passing_atol",
    "bounds",
    "worst",
    "reference_nonfinite",
    "candidate_nonfinite",
)


def to_dict(comparison: Comparison) -> dict[str, Any]:
    keys = ("verdict", "reference", "candidate", "tensors", "only_reference", "only_candidate", "unchecked", "notes")
    data = {"schema": SCHEMA} | {key: getattr(comparison, key) for key in (*keys, "findings")}
    if comparison.graph is not None:
        graph = {field.name: getattr(comparison.graph, field.name) for field in fields(comparison.graph) if field.repr}
        data |= {"culprits": graph.pop("culprits"), "graph": graph}
    if comparison.resize is not None:
        from compare_tensors.report.resize_text import extra_keys

        data |= extra_keys(comparison)
    return plain(data)


def plain(value: Any) -> Any:
    """Records as dicts, tuples as lists, and non-finite numbers as "nan", "inf" and "-inf"."""
    kind = type(value)
    if value is None or kind is int or kind is bool or (kind is float and value - value == 0):
        return value
    if isinstance(value, str):  # a file name may hold bytes that are no text
        return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, (list, tuple)):
        items = [*map(plain, value)]
        return dict(zip(kind._fields, items, strict=True)) if hasattr(kind, "_fields") else items
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    return {key: plain(item) for key, item in _keys(value).items()}


def _keys(value: object) -> dict[str, object]:
    if isinstance(value, TensorResult):
        return _tensor(value)
    if isinstance(value, Finding):
        shown = worded(value)
        return {key: getattr(shown, key) for key in FINDING}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    if isinstance(value, range):
        return {"start": value.start, "stop": value.stop, "step": value.step}
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    raise TypeError(f"no JSON form for {type(value).__name__}")


def _tensor(result: TensorResult) -> dict[str, Any]:
    count = math.prod(result.shape_reference)
    stats = result.stats or Stats(count, mismatched=max(count, math.prod(result.shape_candidate)))
    return {
        "name": result.name,
        "name_candidate": result.name if result.name_candidate is None else result.name_candidate,
        "verdict": result.verdict,
        "shape_reference": result.shape_reference,
        "shape_candidate": result.shape_candidate,
        "dtype_reference": result.dtype_reference,
        "dtype_candidate": result.dtype_candidate,
        "identical": result.identical,
        "atol": result.tolerance.atol,
        "rtol": result.tolerance.rtol,
        "tolerance_basis": result.tolerance.basis,
        "noise": result.noise,
        "budgets": result.budgets,
        **{name: getattr(stats, name) for name in STATISTICS},
        **({} if result.stats else {"reference_nonfinite": None, "candidate_nonfinite": None}),
        "percentiles": result.percentiles or None,
        "findings": result.findings,
        "pattern": pattern_text(result.pattern) or None,
        "prediction": result.prediction and {"summary": prediction_text(result.prediction), **vars(result.prediction)},
        "notes": result.notes,
    }
