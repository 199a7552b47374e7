"""Two pretrained models as people deploy them, with their inputs. Each keeps its publisher's licence."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


def resnet18(folder):
    """timm's weights in a graph that is written here, with its batch norms left for the runtimes to fuse."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def node(op_type, name, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def block(x, conv, norm, stride):
        size = weights[f"{conv}.weight"].shape[-1]
        x = node("Conv", conv, x, f"{conv}.weight", kernel_shape=[size] * 2, pads=[size // 2] * 4, strides=[stride] * 2)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", norm, x, *statistics, epsilon=1e-5)

    x = node("Relu", "act1", block("image", "conv1", "bn1", 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for name in (f"layer{layer}.{at}" for layer in range(1, 5) for at in range(2)):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = node("Relu", f"{name}.act1", block(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = block(y, f"{name}.conv2", f"{name}.bn2", 1)
        x = block(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x
        x = node("Relu", f"{name}.act2", node("Add", f"{name}.add", y, x))
    x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
    logits = node("Gemm", "fc", x, "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(values, name) for name, values in weights.items() if values.ndim],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "resnet18.onnx"
    )
    random = np.random.default_rng(0)
    blobs = np.kron(random.standard_normal((1, 3, 14, 14)), np.ones((16, 16)))
    np.savez(folder / "resnet18.npz", image=(blobs + 0.1 * random.standard_normal(blobs.shape)).astype("f4"))
    return folder / "resnet18.onnx", folder / "resnet18.npz"


def minilm(folder):
    """The published export, whose lengths are free. The sentence is 24 tokens, padded to 32."""
    ids = np.zeros((1, 32), np.int64)
    ids[0, :24] = [101, *np.random.default_rng(0).integers(2000, 9000, 22), 102]
    np.savez(folder / "minilm.npz", input_ids=ids, attention_mask=np.sign(ids), token_type_ids=0 * ids)
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.npz"
