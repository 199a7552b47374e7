"""What identifying, explaining and translating a resize return."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..frameworks.framework import Kwargs
from .causes import Departure
from .layouts import AxisView

Json = dict[str, Any]


@dataclass(frozen=True)
class Match:
    """A call that was replayed on the whole input and gave the output."""

    framework: str
    kwargs: Kwargs
    max_abs: float
    code: str
    """The call in the framework's own language, on an input named `x`."""
    group: int = 0
    """Calls of one group sample the same pixels with the same weights, on any input of this shape."""
    convention: str = ""
    """What the call does, in words."""
    note: str = ""
    view: AxisView | None = field(default=None, compare=False, repr=False)
    """If the call reproduces the output just by moving the input's axes, how."""

    def to_dict(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "view"}


@dataclass(frozen=True)
class AxisFit:
    """Output i of this axis reads the input around `slope * i + offset`."""

    axis: int
    slope: float
    offset: float
    kernel: str
    width: float
    """The source pixels that the kernel spans."""
    border: str | None
    """`clamp`, `renormalise`, `zeros`, `reflect`, `symmetric` or `wrap`; None if the data does not show it."""
    exact: bool
    """Whether this reproduces the output. If not, the kernel is only the closest known one."""
    coordinates: np.ndarray = field(compare=False, repr=False)
    """The source coordinate of each output; NaN where the data does not show it."""

    def to_dict(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "coordinates"}


@dataclass(frozen=True)
class ResizeFinding:
    """A departure from the stated resize, with its words."""

    departure: Departure = field(compare=False, repr=False)
    summary: str
    """What the runtime did, and what it should do."""
    params: Json
    is_alternative: bool = False
    """Whether it belongs to another explanation than the first, which reproduces the output equally well."""

    verified: ClassVar[bool] = True
    """A departure is reported only once it has reproduced the whole output."""

    @property
    def cause(self) -> str:
        return self.departure.cause.value

    def to_dict(self) -> Json:
        return {"cause": self.cause, "verified": self.verified, "summary": self.summary, "params": self.params}


@dataclass(frozen=True)
class Undone:
    """What else was done to a resize's result, and the resize that shows once that is undone."""

    resize: "Identification"
    order: str = ""
    """How the channels were reordered, in words."""
    gains: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    """If given, channel c of the output is `gains[c] * resized + offsets[c]`."""
    reversed_channels: bool = False

    def to_dict(self) -> Json:
        return vars(self) | {"resize": self.resize.to_dict()}


@dataclass(frozen=True)
class Identification:
    ok: bool
    """Whether the stated resize, or with none stated some known one, reproduces the output."""
    axes: tuple[int, ...]
    layout: str
    """Such as `NCHW`; empty if the resized axes fit no usual layout."""
    matches: tuple[Match, ...] = ()
    rearranged: tuple[Match, ...] = ()
    """Calls that reproduce the output once the input has the framework's axis order or type, as `code` shows."""
    fit: tuple[AxisFit, ...] = ()
    findings: tuple[ResizeFinding, ...] = ()
    notes: tuple[str, ...] = ()
    ambiguous: bool = False
    """Whether conventions that differ on other inputs agree on this one."""
    probe: np.ndarray | None = field(default=None, compare=False, repr=False)
    """If so, an input of the same shape and type on which they part."""
    convention: str = ""
    """What reproduces the output, in words; empty if nothing does."""
    attributes: Kwargs = field(default_factory=dict)
    """The values that reproduce the output, for the attributes that were left free."""
    reordered: Undone | None = None
    """If the output is a resize but for the order or the place of its channels."""
    rescaled: Undone | None = None
    """If it is one but for a gain and an offset on each channel. Only `resize-check` looks for that."""
    padded: Undone | None = None
    """If it is one of those inside a constant margin, as a letterbox is. Likewise."""
    expected: np.ndarray | None = field(default=None, compare=False, repr=False)
    """What the stated resize gives. Its shape may differ from the output's."""
    expected_coordinates: dict[int, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def undone(self) -> Undone | None:
        return self.padded or self.rescaled or self.reordered

    def to_dict(self) -> Json:
        listed = {name: getattr(self, name) for name in ("matches", "rearranged", "fit", "findings")}
        undone = {"reordered": self.reordered, "rescaled": self.rescaled, "padded": self.padded}
        return {
            "verdict": "match" if self.ok else "differ",
            "axes": list(self.axes),
            "layout": self.layout,
            "convention": self.convention,
            "attributes": self.attributes,
            "ambiguous": self.ambiguous,
            **{name: [record.to_dict() for record in records] for name, records in listed.items()},
            "notes": list(self.notes),
            **{name: record.to_dict() for name, record in undone.items() if record},
        }


@dataclass(frozen=True)
class Translation:
    exact: bool
    """Whether the call reproduces the source's values on every probe. If not, it is the closest."""
    framework: str
    kwargs: Kwargs
    code: str
    input_shape: tuple[int, ...]
    """The shape that `kwargs` is for. It is not the source's if `code` has to move axes."""
    source_code: str
    max_abs: float
    """The largest error on the probes: noise in [-1, 1], or over the range of a byte."""
    reason: str = ""
    """Why the values differ, if they do."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> Json:
        return {**vars(self), "input_shape": list(self.input_shape), "notes": list(self.notes)}
