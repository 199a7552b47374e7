"""Each framework's arguments, turned into a plan. No pixel code lives here."""

from ..errors import unknown
from .framework import Framework
from .jax import AXON, JAX
from .mxnet import MXNET
from .onnx import ONNX, ONNXRUNTIME
from .opencv import OPENCV
from .pillow import PILLOW
from .tensorflow import TENSORFLOW, TENSORFLOW1
from .torch import ONEFLOW, TORCH
from .tvm import TVM

_ROWS = (TORCH, ONNXRUNTIME, ONNX, OPENCV, PILLOW, TENSORFLOW, TENSORFLOW1, JAX, MXNET, ONEFLOW, TVM, AXON)

FRAMEWORKS: dict[str, Framework] = {row.name: row for row in _ROWS}
"""The most familiar first."""


def find_framework(name: str) -> Framework:
    row = FRAMEWORKS.get(str(name).lower())
    if row is None:
        raise unknown("framework", name, FRAMEWORKS)
    return row
