"""Write a small DeepLab-style network, and the dump of a runtime whose Resize has its scale upside down.

    python examples/deeplab.py FOLDER
    compare-tensors FOLDER/deeplab.onnx FOLDER/rten-dump

The runtime is onnx's reference evaluator with that one fault, which an early version of rten had. Its tensors are
written in rten's binary format. The weights are random.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

SIDE, CLASSES = 64, 5


class DeepLab:
    """A residual backbone, atrous spatial pyramid pooling, and a decoder that enlarges twice."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        low = self.block("layer1", self.unit("stem", "image", 3, 12, stride=2), 12)
        deep = self.block("layer3", self.block("layer2", self.unit("down", low, 12, 16, stride=2), 16), 16, rate=2)
        pyramid = [self.unit(f"aspp{rate}", deep, 16, 8, rate=rate) for rate in (1, 2, 4)]
        context = self.unit("project", self.node("Concat", "aspp", *pyramid, axis=1), 24, 12, kernel=1)
        joined = self.node("Concat", "join", self.up("up1", context), self.unit("skip", low, 12, 6, kernel=1), axis=1)
        self.up("up2", self.conv("classify", self.unit("decode", joined, 18, 12), 12, CLASSES, kernel=1))

    def node(self, op_type: str, name: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        reads = [each if isinstance(each, str) else f"{name}.{at}" for at, each in enumerate(inputs)]
        self.weights += [
            numpy_helper.from_array(each.astype(np.float32), read)
            for each, read in zip(inputs, reads, strict=True)
            if not isinstance(each, str)
        ]
        self.nodes.append(helper.make_node(op_type, reads, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(self, name: str, x: str, before: int, after: int, kernel: int = 3, stride: int = 1, rate: int = 1) -> str:
        weight = self.random.normal(0, (2 / before) ** 0.5 / kernel, (after, before, kernel, kernel))
        geometry = {"pads": [kernel // 2 * rate] * 4, "strides": [stride] * 2, "dilations": [rate] * 2}
        return self.node("Conv", name, x, weight, self.random.normal(0, 0.1, after), **geometry)

    def unit(self, name: str, x: str, before: int, after: int, **geometry: int) -> str:
        return self.node("Relu", f"{name}_relu", self.conv(name, x, before, after, **geometry))

    def block(self, name: str, x: str, width: int, rate: int = 1) -> str:
        inner = self.conv(f"{name}b", self.unit(f"{name}a", x, width, width, rate=rate), width, width, rate=rate)
        return self.node("Relu", f"{name}_relu", self.node("Add", f"{name}_add", inner, x))

    def up(self, name: str, x: str) -> str:
        grid = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
        return self.node("Resize", name, x, "", np.array([1, 1, 2, 2]), **grid)

    def model(self) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])
        scores = helper.make_tensor_value_info("up2_out", onnx.TensorProto.FLOAT, [1, CLASSES, SIDE, SIDE])
        graph = helper.make_graph(self.nodes, "deeplab", [image], [scores], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


class Resize(OpRun):
    op_domain = ""

    def _run(self, x: np.ndarray, roi: None, scales: np.ndarray, **_: object) -> tuple[np.ndarray]:
        for axis in (2, 3):
            length = x.shape[axis]
            source = (np.arange(int(length * scales[axis])) + 0.5) * scales[axis] - 0.5  # the fault: * for /
            x = np.apply_along_axis(lambda row, at=source, n=length: np.interp(at, np.arange(n), row), axis, x)
        return (x.astype(np.float32),)


def picture() -> np.ndarray:
    """Three discs, one in each channel, on a little noise."""
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE
    discs = [np.hypot(y - row, x - column) < 0.22 for row, column in ((0.3, 0.3), (0.45, 0.7), (0.72, 0.4))]
    return (np.array([discs]) + np.random.default_rng(1).normal(0, 0.1, (1, 3, SIDE, SIDE))).astype(np.float32)


def main(folder: Path) -> None:
    model, dump = DeepLab().model(), folder / "rten-dump"
    dump.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "deeplab.onnx")
    tensors = ReferenceEvaluator(model, new_ops=[Resize]).run(None, {"image": picture()}, intermediate=True)
    for name in ("image", *(node.output[0] for node in model.graph.node)):
        header = np.array([tensors[name].ndim, *tensors[name].shape], "<u4")
        (dump / f"{name}.bin").write_bytes(header.tobytes() + tensors[name].astype("<f4").tobytes())


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
