"""A stated ONNX Resize: its arguments, those that it leaves free, and its plans."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from ..api import plan_call
from ..errors import ResizeError, unknown
from ..frameworks import FRAMEWORKS
from ..frameworks.framework import Kwargs
from ..frameworks.onnx import as_attributes
from ..plan import Plan, Shape
from .catalogue import CUBIC_AS, NEAREST_MODES
from .pair import ResizePair

MAY_BE_FREE = ("mode", "nearest_mode", "antialias", "cubic_coeff_a", "exclude_outside")
_RUNTIMES = ("onnx", "onnxruntime")
_FREE_VALUES: dict[str, tuple[object, ...]] = {
    "nearest_mode": NEAREST_MODES,
    "cubic_coeff_a": CUBIC_AS,
    "antialias": (0, 1),
    "exclude_outside": (0, 1),
}
_ATTRIBUTES_OF = {
    "nearest": ("nearest_mode",),
    "linear": ("antialias", "exclude_outside"),
    "cubic": ("cubic_coeff_a", "antialias", "exclude_outside"),
}


@dataclass(frozen=True)
class StatedResize:
    shape: Shape
    kwargs: Kwargs
    """For ONNX's Resize, without the free attributes."""
    free: frozenset[str]
    runtimes: tuple[str, ...]
    """Whose arithmetic and lengths count as right."""

    @classmethod
    def read(cls, pair: ResizePair, kwargs: Kwargs, free: Collection[str], runtime: str | None) -> "StatedResize":
        if runtime not in (None, *_RUNTIMES):
            raise unknown("runtime", runtime, _RUNTIMES)
        for name in free:
            if name not in MAY_BE_FREE:
                raise unknown("free attribute", name, MAY_BE_FREE)
        given = as_attributes(FRAMEWORKS["onnx"].stated(kwargs))
        if "scales" not in given and "sizes" not in given:
            axes = given.get("axes", range(pair.y.ndim))
            given["sizes"] = [pair.y.shape[axis % pair.y.ndim] for axis in axes]
        unstated = frozenset(MAY_BE_FREE if "mode" not in given else free) - given.keys()
        return cls(pair.x.shape, given, unstated, (runtime,) if runtime else _RUNTIMES)

    def call(self, **changes: object) -> Kwargs:
        """The stated arguments, with linear for a free kernel."""
        return {"mode": "linear"} | self.kwargs | changes

    def plan(self, **changes: object) -> Plan:
        """As the specification has it."""
        return plan_call("onnx", self.shape, np.float32, **self.call(**changes))

    def runtime_plan(self, dtype: DTypeLike = np.float32, **changes: object) -> Plan | None:
        """As the first of the runtimes has it, unless that refuses."""
        try:
            return plan_call(self.runtimes[0], self.shape, dtype, **self.call(**changes))
        except ResizeError:
            return None

    def output_shapes(self) -> dict[str, Shape]:
        nearest = self.call(mode="nearest", antialias=0)
        return {name: plan_call(name, self.shape, np.float32, **nearest).output_shape for name in self.runtimes}

    @property
    def by_scales(self) -> bool:
        return "scales" in self.kwargs

    def calls(self) -> Iterator[Kwargs]:
        """With each combination of values for the free attributes."""
        for mode in _ATTRIBUTES_OF if "mode" in self.free else [self.kwargs["mode"]]:
            names = [name for name in _ATTRIBUTES_OF[mode] if name in self.free]
            for values in product(*(_FREE_VALUES[name] for name in names)):
                chosen = {name: value for name, value in zip(names, values, strict=True) if value}
                yield {"mode": mode} | self.kwargs | chosen

    def free_values(self, plan: Plan) -> Kwargs:
        """What the free attributes are in that plan."""
        if plan.leading_axis is None:
            return {}
        convention = plan.leading_axis.convention
        values = {
            "mode": convention.kernel,
            "nearest_mode": convention.nearest,
            "cubic_coeff_a": round(convention.cubic_a, 6),
            "antialias": int(plan.widens),
            "exclude_outside": int(convention.border == "renormalise"),
        }
        names = "mode", *_ATTRIBUTES_OF.get(convention.kernel, ())
        return {name: values[name] for name in names if name in self.free}

    def expected_plan(self, dtype: DTypeLike, free_values: Kwargs) -> Plan:
        """With those values for the free attributes, unless ONNX has none such."""
        return self.runtime_plan(dtype, **free_values) or self.runtime_plan(dtype) or self.plan()
