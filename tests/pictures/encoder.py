"""A small model with the long names that an export of BERT has."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

NORM = "/bert/encoder/layer.{}/attention/output/LayerNorm/LayerNormalization"
DENSE = "/bert/encoder/layer.{}/attention/output/dense/MatMul"


def encoder(epsilons=()):
    """`epsilons` maps a layer to one that is not the usual."""
    random, nodes, last = np.random.default_rng(0), [], "x"
    weights = [numpy_helper.from_array(np.ones(32, np.float32), "gain")]
    for layer in range(6):
        dense, norm, epsilon = DENSE.format(layer), NORM.format(layer), dict(epsilons).get(layer, 1e-5)
        weights.append(numpy_helper.from_array(random.standard_normal((32, 32), np.float32) / 5, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [last, f"w{layer}"], [f"{dense}_output_0"], dense))
        last = f"{norm}_output_0"
        nodes.append(helper.make_node("LayerNormalization", [*nodes[-1].output, "gain"], [last], norm, epsilon=epsilon))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 16, 32])] for name in ("x", last)]
    graph = helper.make_graph(nodes, "encoder", *ends, weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
