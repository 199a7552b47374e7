"""Each call whose export is wrong is traced to its node, module and line, and nothing else is blamed."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn import functional as F

import compare_tensors as ct
from tests.full.torch_networks import Around, Step, causes, culprits, dynamo, noise, older


def resize(**keywords):
    return lambda x: F.interpolate(x, **keywords)


RESIZE_LINE = resize().__code__.co_firstlineno
# Live in torch 2.13 with onnxruntime 1.32, each at two sizes.
MISMATCHES = [
    ((224, 224), {"size": 256}, "nearest-rule"),
    ((56, 28), {"size": (64, 32)}, "nearest-rule"),
    ((90, 90), {"scale_factor": 0.7, "mode": "bilinear"}, "size-rounding"),
    ((170, 20), {"scale_factor": 0.7, "mode": "bilinear"}, "size-rounding"),
    ((10, 13), {"scale_factor": (1.05, 2.0), "mode": "bilinear"}, "scale-from-sizes"),
    ((21, 16), {"scale_factor": (1.5, 1.04), "mode": "bilinear"}, "scale-from-sizes"),
    ((37, 37), {"scale_factor": 37.1 / 37, "mode": "bicubic"}, "scale-from-sizes"),
    ((16, 16), {"scale_factor": 16.1 / 16, "mode": "bicubic"}, "scale-from-sizes"),
    ((225, 225), {"scale_factor": 0.5, "mode": "bilinear", "antialias": True}, "scale-from-sizes"),
    ((33, 47), {"scale_factor": 0.4, "mode": "bicubic", "antialias": True}, "scale-from-sizes"),
    ((224, 224), {"size": 112, "mode": "bilinear", "antialias": True, "align_corners": True}, "coordinate-mode"),
    ((30, 41), {"size": (12, 20), "mode": "bilinear", "antialias": True, "align_corners": True}, "coordinate-mode"),
]


@pytest.mark.parametrize(("sides", "keywords", "cause"), MISMATCHES)
def test_a_resize_that_exports_wrongly(sides, keywords, cause):
    report = ct.verify_export(Around(resize(**keywords)), (noise(1, 3, *sides),))
    (culprit,) = culprits(report)
    assert (culprit["op_type"], len(culprit["nodes"]), causes(culprit)[0]) == ("Resize", 1, cause)
    source = culprit["source"]
    assert (source["module"], source["file"], source["line"]) == ("neck.1", __file__, RESIZE_LINE)
    assert source["call"].startswith("F.interpolate(") and f"{__file__}:{RESIZE_LINE}" in str(report)
    cure = culprit["findings"][0]["fix"]
    rewritten = eval("lambda x: " + cure[cure.index("F.interpolate") : cure.index("):") + 1])
    assert ct.verify_export(Around(rewritten), (noise(1, 3, *sides),)).ok


@pytest.mark.parametrize("export", [dynamo, older])
def test_a_lost_divisor(export):
    module, image = Around(lambda x: F.avg_pool2d(x, 3, divisor_override=5)), noise(2, 3, 12, 15)
    (culprit,) = culprits(ct.verify_export(module, (image,), export(module, (image,))))
    finding = culprit["findings"][0]
    assert culprit["op_type"] == "AveragePool" and finding["verified"]
    assert finding["params"] == {"name": "divisor_override", "reference": 5, "candidate": None}
    assert "9 / 5" in finding["fix"]
    assert ct.verify_export(Around(lambda x: F.avg_pool2d(x, 3) * (9 / 5)), (image,)).ok


@pytest.mark.parametrize("case", [1, 3, 4, 7])
def test_the_older_exporter_is_paired_by_values(case):
    sides, keywords, cause = MISMATCHES[case]
    module, image = Around(resize(**keywords)), noise(1, 3, *sides)
    (culprit,) = culprits(ct.verify_export(module, image, older(module, (image,))))
    assert (culprit["op_type"], causes(culprit)[0], culprit["source"]["line"]) == ("Resize", cause, RESIZE_LINE)


@pytest.mark.parametrize("export", [dynamo, older])
def test_faults_in_a_row_and_side_by_side_come_apart(export):
    def pyramid(x):
        wide = F.interpolate(x, scale_factor=(1.05, 2.0), mode="bilinear")
        pooled = F.avg_pool2d(wide, (1, 2), divisor_override=3)
        smooth = F.interpolate(x, scale_factor=1.02, mode="bicubic")
        right = F.interpolate(F.max_pool2d(x, 2), size=x.shape[2:], mode="bilinear")
        return pooled + smooth + right

    module, image = Around(pyramid), noise(1, 3, 10, 14)
    found = culprits(ct.verify_export(module, image, export(module, (image,))))
    lines = [culprit["source"]["line"] - pyramid.__code__.co_firstlineno for culprit in found]
    assert sorted(lines) == [1, 2, 3] and all(map(causes, found))


def test_a_new_shape_is_blamed_on_its_node_alone():
    def shrink_and_flatten(x):
        x = F.interpolate(x, scale_factor=0.7, mode="bilinear")
        return x.flatten(2).softmax(-1).reshape(x.shape) + torch.ones(62, 62)

    report = ct.verify_export(Around(shrink_and_flatten), noise(1, 3, 90, 90))
    assert [culprit["op_type"] for culprit in culprits(report)] == ["Resize"]
    assert report.to_dict()["verdict"] == "differ"


def test_a_fault_that_the_outputs_hide():
    module = nn.Sequential(Around(lambda x: F.avg_pool2d(x, 2, divisor_override=3)), Step(lambda x: x > 1e3)).eval()
    assert [culprit["op_type"] for culprit in culprits(ct.verify_export(module, noise(1, 3, 8, 8)))] == ["AveragePool"]


@pytest.mark.parametrize("side", [9, 37], ids=["folded into a constant", "left as a node"])
def test_a_resize_of_weights(side):
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(noise(1, 8, side, side, seed=2))

        def forward(self, x):
            table = F.interpolate(self.table, scale_factor=(side + 0.1) / side, mode="bicubic")
            return (x + table.flatten(2).transpose(1, 2)).tanh()

    module, tokens = Positions().eval(), noise(1, side * side, 8)
    model = dynamo(module, (tokens,))
    report = ct.verify_export(module, tokens, model)
    if not culprits(report):  # the exporter's own evaluator folded it correctly
        assert report.ok and not any(node.op_type == "Resize" for node in model.graph.node)
        return
    (culprit,) = culprits(report)
    assert culprit["source"]["call"].startswith("F.interpolate") and causes(culprit)


def encoder():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    module = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module.eval()


@pytest.mark.parametrize("export", [dynamo, older])
def test_a_changed_attribute_deep_in_a_transformer(export):
    module, tokens = encoder(), noise(2, 7, 16)
    model = export(module, (tokens,))
    assert ct.verify_export(module, tokens, model).ok
    node = [node for node in model.graph.node if node.op_type == "LayerNormalization"][3]
    next(each for each in node.attribute if each.name == "epsilon").f = 1e-3
    (culprit,) = culprits(ct.verify_export(module, tokens, model))
    assert culprit["nodes"] == [node.name] and culprit["source"]["module"] == "layers.1.norm2"
    assert culprit["findings"][0]["params"]["name"] == "epsilon"


@pytest.mark.parametrize("export", [dynamo, older])
def test_weights_that_changed_after_the_export(export):
    module, image = Around(torch.tanh), noise(1, 3, 9, 9)
    model = export(module, (image,))
    for layer in (module.stem[0], module.block[0]):
        layer.weight.data = layer.weight.data.flip(-1)
    found = culprits(ct.verify_export(module, image, model))
    assert [(each["op_type"], each["source"]["module"]) for each in found] == [("Conv", "stem.0"), ("Conv", "block.0")]
    assert [causes(each)[0] for each in found] == ["weights", "weights"]


@pytest.mark.parametrize("export", [dynamo, older])
def test_another_checkpoint(export):
    layers = [nn.Linear(8, 8), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8)]
    module, tokens = nn.Sequential(*layers).eval(), noise(2, 5, 8)
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model = export(module, (tokens,))
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    found = [(each["source"]["module"], causes(each)[0]) for each in culprits(ct.verify_export(module, tokens, model))]
    assert found == [(name, "weights") for name in "0123"]


def test_in_inference_mode():
    module, image = Around(resize(scale_factor=(1.05, 2.0), mode="bilinear")), noise(1, 3, 10, 13)
    model = older(module, (image,))
    with torch.inference_mode():
        (culprit,) = culprits(ct.verify_export(module, image, model))
    assert causes(culprit) == ["scale-from-sizes"] and "size=(10, 26)" in culprit["findings"][0]["fix"]


class Damped(nn.Module):
    """A normalised residual block that adds almost nothing, so that its successors look just like it."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8, bias=False)

    def forward(self, x):
        normed = x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        return x + 1e-7 * self.linear(normed).tanh()


@pytest.mark.parametrize("after", ["Pow", "ReduceMean", "MatMul", "Tanh"])
def test_an_extra_node_whose_effect_never_reaches_the_output(after):
    torch.manual_seed(0)
    module, x = nn.Sequential(Damped(), nn.Linear(8, 8), Damped()).eval(), noise(2, 5, 8)
    model = older(module, (x,))
    position, node = next(each for each in enumerate(model.graph.node) if each[1].op_type == after)
    extra = onnx.helper.make_node("Mul", ["before", "gain"], [node.output[0]], "extra")
    node.output[0] = "before"
    model.graph.node.insert(position + 1, extra)
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1.07), "gain"))
    assert [culprit["nodes"] for culprit in culprits(ct.verify_export(module, x, model))] == [["extra"]]


def test_the_example(run):
    output = run("python", Path(__file__).parents[2] / "examples/verify_export.py", code=0).stdout
    assert output.startswith("DIFFER: 2 of") and "verify_export.py:12" in output and "divisor_override=3" in output


def test_names_prove_nothing():
    module, image = Around(resize(scale_factor=(1.05, 2.0), mode="bilinear")), noise(1, 3, 10, 13)
    model = dynamo(module, (image,))
    inner = [node.output[0] for node in model.graph.node[:-1]]
    shuffled = dict(zip(inner, inner[1:] + inner[:1], strict=True))
    del model.graph.value_info[:]
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [shuffled.get(name, name) for name in names]
    assert [culprit["op_type"] for culprit in culprits(ct.verify_export(module, image, model))] == ["Resize"]


@pytest.mark.parametrize("export", [dynamo, older])
def test_an_untrained_batch_norm_is_not_taken_for_its_input(export):
    for seed in range(4):
        torch.manual_seed(seed)
        layers = [
            nn.Conv1d(3, 6, 3),
            nn.BatchNorm1d(6),
            nn.Flatten(),
            nn.Linear(12, 6),
            nn.BatchNorm1d(6),
            nn.Linear(6, 3),
        ]
        module, x = nn.Sequential(*layers).eval(), noise(8, 3, 4, seed=seed)
        assert ct.verify_export(module, x, export(module, (x,))).ok


def test_a_tiny_bias_is_not_taken_for_a_fault():
    module = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).eval()
    for size in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
        module[0].bias.data = size * noise(8)
        assert ct.verify_export(module, noise(2, 5, 8), older(module, (noise(2, 5, 8),))).ok


def test_a_model_from_a_file_with_external_weights(tmp_path):
    module, image = Around(torch.relu), noise(1, 3, 8, 8)
    model = dynamo(module, (image,))
    weight = next(each for each in model.graph.initializer if each.name == "head.weight")
    weight.CopyFrom(numpy_helper.from_array(np.flip(numpy_helper.to_array(weight), 0), weight.name))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    (culprit,) = culprits(ct.verify_export(module, image, tmp_path / "model.onnx", repro=tmp_path / "repro"))
    assert culprit["source"]["module"] == "head" and list((tmp_path / "repro").rglob("*.onnx"))


CORRECT = {
    "nearest twice": resize(scale_factor=2),
    "nearest-exact": resize(size=(17, 23), mode="nearest-exact"),
    "bilinear": resize(size=(31, 9), mode="bilinear", align_corners=True),
    "area": resize(size=(4, 5), mode="area"),
    "group norm": lambda x: F.group_norm(x, 2),
    "instance norm": F.instance_norm,
    "shuffle": lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 2), 2),
    "reflect and pool": lambda x: F.avg_pool2d(F.pad(x, (1, 2, 0, 1), "reflect"), 3, 2, 1, count_include_pad=False),
    "gate": lambda x: x * F.hardsigmoid(x.mean((2, 3), keepdim=True)),
    "chunks": lambda x: torch.cat(x.chunk(3, 1)[::-1], 1),
    "sorted": lambda x: x.topk(5, -1).values.cumsum(-1),
    "no NaN": lambda x: torch.nan_to_num(x.log(), nan=0.5),
    "rounded": lambda x: (x * 4).round() / 4,
    "rms": lambda x: x * (x.pow(2).mean(1, keepdim=True) + 1e-6).rsqrt(),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_export_has_no_culprit(name):
    module, image = Around(CORRECT[name]), noise(2, 3, 16, 20)
    for export in (dynamo, older)[: 1 if name == "nearest-exact" else 2]:
        report = ct.verify_export(module, image, export(module, (image,)))
        assert report.ok, str(report)


def test_an_untrained_encoder_matches_its_float16_conversion(tmp_path):
    """Its norms hardly change their inputs, so many of its tensors are within float16's rounding of each other."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(48) for _ in range(6))
            self.layers = torch.nn.ModuleList(torch.nn.Linear(48, 48) for _ in range(6))

        def forward(self, x):
            for norm, layer in zip(self.norms, self.layers, strict=True):
                x = norm(x + 0.03 * layer(x))
            return x

    torch.manual_seed(0)
    module, args = Encoder().eval(), (torch.randn(2, 10, 48),)
    torch.onnx.export(module, args, tmp_path / "m.onnx", dynamo=False, opset_version=14)
    report = ct.verify_export(
        module, args, convert_float_to_float16(onnx.load(tmp_path / "m.onnx"), keep_io_types=True)
    )
    assert report.ok, report
