"""Each other form of a node, against the node itself in onnxruntime; and rewriting around a runtime with faults."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import compare_tensors as ct
from compare_tensors.locate.graph.jobs import open_model
from compare_tensors.options import Options
from compare_tensors.repairing.rewrites import forms_of
from compare_tensors.replay.downstream import KeptRun
from tests.graph.networks import Builder, convnet, copied, normal
from tests.repair.converters import error, output

IMAGE = normal(2, 4, 7, 9) * 3
HALVES = np.float32([-2.5, -1.5, -0.5, 0, 0.49, 0.5, 0.51, 1, 1.5, 2.5, 3.5, 1e9])
TIED = np.float32([[1, 3, 3, 0], [2, 2, 2, 2]])
CHANNELS = [normal(4, seed=2), normal(4, seed=3), normal(4, seed=4), 1 + normal(4) ** 2]
CASES = [
    *(
        ("formula", op_type, [IMAGE], {})
        for op_type in ["Relu", "Selu", "Sigmoid", "Tanh", "Mish", "HardSwish", "Gelu", "GlobalMaxPool"]
    ),
    *(("formula", op_type, [IMAGE], {"alpha": 0.3}) for op_type in ("LeakyRelu", "Elu", "Celu", "HardSigmoid")),
    *(("formula", op_type, [IMAGE], {"axis": 1}) for op_type in ("Softmax", "LogSoftmax")),
    ("formula", "GlobalAveragePool", [IMAGE], {}),
    ("formula", "Softplus", [IMAGE * 100], {}),
    ("formula", "Gelu", [IMAGE], {"approximate": "tanh"}),
    ("formula", "PRelu", [IMAGE, normal(4, 1, 1)], {}),
    ("formula", "Clip", [IMAGE, "", np.float32(1)], {}),
    ("formula", "LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
    *(
        ("formula", op_type, [abs(IMAGE), np.int64([-1, 1])], {"keepdims": 0})
        for op_type in ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
    ),
    ("formula", "Round", [HALVES], {}),
    ("formula", "Mod", [IMAGE, np.float32(-2)], {"fmod": 1}),
    ("formula", "LayerNormalization", [IMAGE, normal(7, 9), normal(7, 9)], {"axis": -2}),
    ("formula", "InstanceNormalization", [IMAGE, *CHANNELS[:2]], {}),
    ("formula", "BatchNormalization", [IMAGE, *CHANNELS], {}),
    ("formula", "Gemm", [TIED, normal(3, 4), normal(3)], {"transB": 1, "beta": 0.5}),
    ("function-body", "ThresholdedRelu", [IMAGE], {"alpha": 0.5}),
    ("function-body", "Softsign", [IMAGE], {}),
    ("function-body", "ReduceL2", [IMAGE, np.int64([1])], {}),
    ("function-body", "LayerNormalization", [IMAGE, normal(9)], {}),
    ("stated-defaults", "Softmax", [IMAGE], {}),
    ("reversed", "ArgMax", [TIED], {"axis": 1, "select_last_index": 1}),
    ("reversed", "ArgMin", [TIED], {"axis": -1, "keepdims": 0}),
    ("explicit-padding", "Conv", [IMAGE, normal(3, 4, 2, 2), normal(3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("slices", "MaxPool", [IMAGE], {"kernel_shape": [2, 3], "dilations": [2, 2], "strides": [1, 2]}),
    ("slices", "AveragePool", [IMAGE], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ("slices", "LpPool", [IMAGE], {"kernel_shape": [2, 2], "p": 3}),
    ("slices", "Conv", [IMAGE, normal(6, 2, 2, 3), normal(6)], {"dilations": [3, 2], "group": 2, "pads": [1, 0, 0, 2]}),
    ("gather", "Pad", [IMAGE, np.int64([0, 0, 2, 1, 0, 0, 0, 3])], {"mode": "wrap"}),
    ("gather", "DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}),
    ("gather", "Resize", [IMAGE, "", np.float32([1, 1, 1.7, 2])], {"nearest_mode": "ceil"}),
    ("gather", "Resize", [IMAGE, "", np.float32([1, 1, 2, 2])], {"mode": "cubic"}),
    ("matmul", "Resize", [IMAGE, "", "", np.int64([2, 4, 3, 4])], {"mode": "linear", "antialias": 1}),
]


def alone(op_type, operands, attributes, is_free=False):
    net = Builder(x=operands[0])
    model = net.model(getattr(net, op_type)("node", "x", *operands[1:], **attributes))
    for value in (*model.graph.input, *model.graph.output) if is_free else ():
        for at, dimension in enumerate(value.type.tensor_type.shape.dim[2:]):
            dimension.dim_param = f"{value.name}{at}"
    return model, net.inputs


def written_as(form, model, inputs):
    kept = KeptRun(open_model(model, Options(), "reference"), inputs)
    builder, model = dict(forms_of(kept, kept.network.nodes[0]))[form], copied(model)
    builder.write_into(model)
    onnx.checker.check_model(model)
    return model, builder


@pytest.mark.parametrize(("form", "op_type", "operands", "attributes"), CASES, ids=[f"{a}-{b}" for a, b, *_ in CASES])
def test_a_form_computes_what_the_node_does(form, op_type, operands, attributes):
    model, inputs = alone(op_type, operands, attributes)
    np.testing.assert_allclose(output(written_as(form, model, inputs)[0], inputs), output(model, inputs), 1e-5, 2e-5)


@settings(max_examples=40)
@given(
    pool=st.sampled_from([("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]),
    sizes=st.tuples(st.integers(2, 4), st.integers(1, 3), st.integers(0, 1), st.integers(0, 1)),
    ceil_mode=st.integers(0, 1),
    is_free=st.booleans(),
)
def test_a_padded_pool_is_right_at_other_lengths_too_or_else_fails_there(pool, sizes, ceil_mode, is_free):
    kernel, stride, begin, end = sizes
    assume(ceil_mode or begin or end)
    assume(is_free or not ceil_mode or end + stride <= kernel)  # or onnx infers another length than onnxruntime's
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [begin, 0, end, end]}
    model, inputs = alone(pool[0], [IMAGE], {**window, **pool[1], "ceil_mode": ceil_mode}, is_free)
    rewritten, builder = written_as("explicit-padding", model, inputs)
    np.testing.assert_allclose(output(rewritten, inputs), output(model, inputs), 1e-5, 1e-5)
    other = {"x": normal(2, 4, 9, 7) if builder.fixed_shape else normal(2, 4, 8, 10)}
    if builder.fixed_shape:
        with pytest.raises(Exception, match="Reshape"):
            output(rewritten, other)
    elif is_free:
        np.testing.assert_allclose(output(rewritten, other), output(model, other), 1e-5, 1e-5)


def careless(model, feeds):
    """Counts the padding of every pool, ignores the coordinates of a Resize, and has no LeakyRelu."""
    for node in model.graph.node:
        if node.op_type == "LeakyRelu":
            raise NotImplementedError("no LeakyRelu")
        slip = {"AveragePool": ("count_include_pad", 1), "Resize": ("coordinate_transformation_mode", "asymmetric")}
        if node.op_type in slip:
            kept = [each for each in node.attribute if each.name != slip[node.op_type][0]]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute(*slip[node.op_type])])
    return dict(
        zip((each.name for each in model.graph.output), ReferenceEvaluator(model).run(None, feeds), strict=True)
    )


def test_a_model_is_rewritten_around_three_faults_of_a_runtime():
    model, inputs = convnet(0)
    result = ct.repair(model, runtime=careless)
    assert result.ok and result.nodes == ("pool", "leak", "up")
    assert error(output(model, inputs), careless(copied(result.model), inputs)["classes_out"]) < 1e-6
    assert error(output(model, inputs), output(result.model, inputs)) < 1e-6


def test_a_node_that_has_no_other_form_is_named_and_nothing_is_written(tmp_path):
    def runtime(model, feeds):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", "Cos")
        return dict(
            zip((each.name for each in model.graph.output), ReferenceEvaluator(model).run(None, feeds), strict=True)
        )

    result = ct.repair(alone("Sin", [IMAGE], {})[0], runtime=runtime, output=tmp_path / "out.onnx")
    assert not result.ok and "Not cured: node" in str(result) and not list(tmp_path.iterdir())
