"""Lossy copies of a model from onnxruntime's own converters, which take the names of nodes to leave alone."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tests.graph.networks import copied


def quantised(model, inputs, style, excluded=(), weight_type="QUInt8", **settings):
    """`style` is dynamic, QDQ or QOperator."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        get_next = staticmethod(iter([inputs, None]).__next__)

    settings |= {"nodes_to_exclude": list(excluded), "weight_type": quantization.QuantType[weight_type]}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        if style == "dynamic":
            quantization.quantize_dynamic(source, target, **settings)
        else:
            form = {"quant_format": quantization.QuantFormat[style], "activation_type": quantization.QuantType.QUInt8}
            quantization.quantize_static(source, target, Reader(), **form, **settings)
        return onnx.load(target)


def four_bits(model, excluded=()):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(copied(model), block_size=32, is_symmetric=True, nodes_to_exclude=list(excluded))
    quantiser.process()
    return quantiser.model.model


def half(model, excluded=(), keep_ends=True):
    """Through OnnxModel, which takes out the casts between two blocked nodes."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapped = OnnxModel(copied(model))
    wrapped.convert_float_to_float16(False, keep_io_types=keep_ends, node_block_list=list(excluded))
    wrapped.topological_sort()
    return wrapped.model


def brain_floats(model):
    """Every float weight and node in bfloat16, between float32 ends."""
    model = copied(model)
    graph = model.graph
    for weight in (weight for weight in graph.initializer if weight.data_type == TensorProto.FLOAT):
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(ml_dtypes.bfloat16), weight.name))
    inner = {value.name: f"{value.name}_bf16" for value in (*graph.input, *graph.output)}
    for node in graph.node:
        node.input[:], node.output[:] = ([inner.get(name, name) for name in side] for side in (node.input, node.output))
    for value in graph.input:
        graph.node.insert(0, helper.make_node("Cast", [value.name], [inner[value.name]], to=TensorProto.BFLOAT16))
    graph.node.extend(helper.make_node("Cast", [inner[y.name]], [y.name], to=TensorProto.FLOAT) for y in graph.output)
    return model


def converted(model, inputs, kind, excluded=()):
    if kind in ("fp16", "4 bits"):
        return (half if kind == "fp16" else four_bits)(model, excluded)
    return quantised(model, inputs, kind, excluded)


def output(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source).run(None, inputs)[0]


def error(right, got):
    return float(np.linalg.norm(got.astype("f8") - right) / np.linalg.norm(right.astype("f8")))
