"""Small networks, ways to change them, and another runtime (onnx's reference evaluator) to dump them with."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import compare_tensors as ct

FLOAT = onnx.TensorProto.FLOAT


class Builder:
    """net.Relu("act", x) adds a node called act, and returns its output, act_out. Arrays become weights."""

    def __init__(self, opset=21, seed=0, **inputs):
        self.opset, self.inputs, self.random = opset, inputs, np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype("f4")

    def weight(self, name, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def __getattr__(self, op_type):
        def add(name, *inputs, outputs=1, **attributes):
            reads = [x if isinstance(x, str) else self.weight(f"{name}_w{at}", x) for at, x in enumerate(inputs)]
            made = [f"{name}_out{at or ''}" for at in range(outputs)]
            self.nodes.append(helper.make_node(op_type, reads, made, name, **attributes))
            return made[0] if outputs == 1 else made

        return add

    def conv(self, name, x, before, after, **attributes):
        weight, bias = self.normal(after, before, 3, 3, scale=0.45 / before**0.5), self.normal(after, scale=0.1)
        return self.Conv(name, x, weight, bias, **{"pads": [1] * 4, **attributes})

    def linear(self, name, x, before, after):
        product = self.MatMul(name, x, self.normal(before, after, scale=before**-0.5))
        return self.Add(f"{name}_bias", product, self.normal(after, scale=0.1))

    def graph(self, *outputs, name="net"):
        inputs = [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for key, values in self.inputs.items()
        ]
        return helper.make_graph(self.nodes, name, inputs, [onnx.ValueInfoProto(name=y) for y in outputs], self.weights)

    def model(self, *outputs, domains=(), functions=()):
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        graph = self.graph(*(outputs or self.nodes[-1].output[:1]))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)
        model = onnx.shape_inference.infer_shapes(model)
        for output in model.graph.output:
            if not output.type.WhichOneof("value"):
                output.type.tensor_type.elem_type = FLOAT
        del model.graph.value_info[:]
        return model


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


def convnet(blocks=2):
    """Residual blocks of Conv, BatchNormalization and Relu, then a pool, a Resize and a Softmax."""
    net = Builder(image=normal(1, 3, 21, 26))

    def unit(name, x, before):
        x = net.conv(f"{name}_conv", x, before, 8)
        gain, variance = (net.random.uniform(0.5, 1.5, 8).astype("f4") for _ in range(2))
        return net.BatchNormalization(
            f"{name}_bn", x, gain, net.normal(8, scale=0.1), net.normal(8, scale=0.1), variance
        )

    x = net.Relu("stem_act", unit("stem", "image", 3))
    for block in range(blocks):
        inner = unit(f"b{block}b", net.Relu(f"b{block}_mid", unit(f"b{block}a", x, 8)), 8)
        x = net.Relu(f"b{block}_act", net.Add(f"b{block}_add", inner, x))
    x = net.AveragePool("pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.LeakyRelu("leak", net.conv("neck", x, 8, 8), alpha=0.1)
    x = net.Resize("up", x, "", np.float32([1, 1, 2, 2]), mode="linear")
    return net.model(net.Softmax("classes", net.conv("head", x, 8, 5), axis=1)), net.inputs


def transformer(layers=2, length=12, width=32):
    """An encoder as older exporters write it: LayerNorm and GELU spelled out, and an additive mask."""
    mask = np.int64([[1] * (length - 3) + [0] * 3])
    net = Builder(input_ids=np.random.default_rng(3).integers(0, 500, (1, length)), attention_mask=mask)

    def norm(name, x):
        centred = net.Sub(f"{name}_sub", x, net.ReduceMean(f"{name}_mean", x, np.int64([-1])))
        variance = net.ReduceMean(f"{name}_var", net.Pow(f"{name}_pow", centred, np.float32(2)), np.int64([-1]))
        spread = net.Sqrt(f"{name}_sqrt", net.Add(f"{name}_eps", variance, np.float32(1e-5)))
        scaled = net.Mul(f"{name}_gain", net.Div(f"{name}_div", centred, spread), 1 + net.normal(width, scale=0.1))
        return net.Add(f"{name}_shift", scaled, net.normal(width, scale=0.1))

    def heads(name, x, order):
        split = net.Reshape(f"{name}_split", net.linear(name, x, width, width), np.int64([1, length, 4, width // 4]))
        return net.Transpose(f"{name}_turn", split, perm=order)

    kept = net.Cast("mask_cast", net.Unsqueeze("mask_axes", "attention_mask", np.int64([1, 2])), to=FLOAT)
    bias = net.Mul("mask", net.Sub("mask_flip", np.float32(1), kept), np.finfo("f4").min)
    x = norm("embed_norm", net.Gather("embed", net.normal(500, width), "input_ids"))
    for n in range(layers):
        q, k, v = heads(f"q{n}", x, [0, 2, 1, 3]), heads(f"k{n}", x, [0, 2, 3, 1]), heads(f"v{n}", x, [0, 2, 1, 3])
        scores = net.Div(f"scale{n}", net.MatMul(f"scores{n}", q, k), np.float32((width // 4) ** 0.5))
        mixed = net.MatMul(f"mix{n}", net.Softmax(f"softmax{n}", net.Add(f"masked{n}", scores, bias)), v)
        mixed = net.Reshape(
            f"join{n}", net.Transpose(f"back{n}", mixed, perm=[0, 2, 1, 3]), np.int64([1, length, width])
        )
        x = norm(f"norm{n}a", net.Add(f"skip{n}a", net.linear(f"project{n}", mixed, width, width), x))
        wide = net.linear(f"widen{n}", x, width, 2 * width)
        gate = net.Add(
            f"gelu{n}_one", net.Erf(f"gelu{n}_erf", net.Div(f"gelu{n}_div", wide, np.float32(2**0.5))), np.float32(1)
        )
        wide = net.Mul(f"gelu{n}_half", net.Mul(f"gelu{n}_gate", wide, gate), np.float32(0.5))
        x = norm(f"norm{n}b", net.Add(f"skip{n}b", net.linear(f"narrow{n}", wide, 2 * width, width), x))
    return net.model(x), net.inputs


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "local": 1]> {text}')


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def changed(model, **edits):
    """Node name -> attributes (`op` is its operator), or weight name -> values or a function of them."""
    model = copied(model)
    for weight in model.graph.initializer:
        if (new := edits.pop(weight.name, None)) is not None:
            old = numpy_helper.to_array(weight)
            weight.CopyFrom(
                numpy_helper.from_array(np.asarray(new(old) if callable(new) else new, old.dtype), weight.name)
            )
    for node in model.graph.node:
        for key, value in edits.pop(node.name, {}).items():
            kept = [each for each in node.attribute if each.name != key]
            del node.attribute[:]
            node.attribute.extend(kept)
            if key == "op":
                node.op_type = value
            elif key == "inputs":
                node.input[:] = value
            elif value is not None:
                node.attribute.append(helper.make_attribute(key, value))
    assert not edits, f"no such node or weight: {edits}"
    return model


def renamed(model):
    """Every node, weight and inner tensor gets a serial name."""
    model = copied(model)
    graph = model.graph
    ends = {value.name for value in (*graph.input, *graph.output)}
    inner = [weight.name for weight in graph.initializer] + [name for node in graph.node for name in node.output]
    names = {name: f"val_{at}" for at, name in enumerate(inner) if name and name not in ends}
    for at, node in enumerate(graph.node):
        node.name = f"node_{at}"
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    for weight in graph.initializer:
        weight.name = names.get(weight.name, weight.name)
    del graph.value_info[:]
    return model


def fused(model, folder, level="EXTENDED"):
    """As onnxruntime's optimiser rewrites it."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    settings.optimized_model_filepath, settings.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return onnx.load(folder / "fused.onnx")


def halved(model, keep_ends=True):
    """Converted to float16 by onnxruntime's own tool."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(copied(model), keep_io_types=keep_ends)


def quantized(model, inputs, folder, style):
    """By onnxruntime's own tools; `style` is dynamic, QDQ or QOperator."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    source, target = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(model, source)
    if style == "dynamic":
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
    else:
        unsigned = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(source, target, Reader(), quant_format=quantization.QuantFormat[style], **unsigned)
    return onnx.load(target)


def dumped(model, inputs, keep=None, **settings):
    """The inputs and the outputs of the nodes in `keep`, or of all."""
    with np.errstate(all="ignore"):
        values = ReferenceEvaluator(model, **settings).run(None, inputs, intermediate=True)
    nodes = [node for node in model.graph.node if keep is None or node.name in keep]
    return inputs | {name: np.asarray(values[name]) for node in nodes for name in node.output if name}


def session_dump(model, inputs):
    """The inputs and outputs of a plain onnxruntime session."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return inputs | dict(zip((output.name for output in model.graph.output), session.run(None, inputs), strict=True))


def compared(reference, candidate, **options):
    return ct.compare(reference, candidate, **options).to_dict()


def blamed(report):
    """The first name of each culprit -> its verified causes; an attribute as (name, the candidate's value)."""

    def cause(finding):
        params = finding["params"]
        return (params["name"], params["candidate"]) if finding["cause"] == "attribute" else finding["cause"]

    return {
        " ".join(culprit["nodes"]): [cause(finding) for finding in culprit["findings"] if finding["verified"]]
        for culprit in report["culprits"]
    }
