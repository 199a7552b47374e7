"""A .pt2 archive as a side. It is read as data: nothing in it runs but tensor operators."""

import io
import json
import os
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import compare_tensors as ct
from tests.full.torch_networks import Around, Counter, Step, causes, culprits, dynamo, noise, older


def pool(x):
    return F.avg_pool2d(x, 2, divisor_override=3)


def save(folder, module, args, kwargs=None, **options):
    program = torch.export.export(module.eval(), args, kwargs, **options)
    torch.export.save(program, folder / "model.pt2")
    onnx.save(dynamo(program, ()), folder / "model.onnx")
    return folder / "model.pt2", folder / "model.onnx"


def edited(path, ending, change):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(path.with_name("edited.pt2"), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name.endswith(ending) else source.read(name))
    return path.with_name("edited.pt2")


def test_the_command(tmp_path, run):
    save(tmp_path, Around(pool), (noise(1, 3, 8, 8),))
    (culprit,) = json.loads(run("compare-tensors", "model.pt2", "model.onnx", "--json", code=1).stdout)["culprits"]
    source = culprit["source"]
    forward = Step.forward.__code__  # torch.export notes only the lines of `forward` methods
    assert (source["module"], source["file"], source["line"]) == (
        "neck.1",
        forward.co_filename,
        forward.co_firstlineno + 1,
    )
    assert culprit["op_type"] == "AveragePool" and "avg_pool2d" in source["call"] and causes(culprit)[0] == "attribute"


def test_the_program_may_be_the_candidate(tmp_path):
    program, model = save(tmp_path, Around(pool), (noise(1, 3, 8, 8),))
    (culprit,) = culprits(ct.compare(model, program))
    assert culprit["findings"][0]["params"] == {"name": "divisor_override", "reference": None, "candidate": 3}


def test_a_resize_and_the_older_exporter(tmp_path):
    module, image = Around(lambda x: F.interpolate(x, scale_factor=(1.05, 2.0), mode="bilinear")), noise(1, 3, 10, 13)
    program, _ = save(tmp_path, module, (image,))
    (culprit,) = culprits(ct.compare(program, older(module, (image,))))
    assert causes(culprit)[0] == "scale-from-sizes" and "size=(10, 26)" in culprit["findings"][0]["fix"]


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
        self.head.weight = self.embedding.weight
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.register_buffer("gain", noise(16)[::2], persistent=False)
        self.offset = noise(8).bfloat16()

    def forward(self, ids, power=2, *, extra):
        x = self.embedding(ids) * self.gain + self.offset.float()
        with torch.no_grad():
            x = x + torch.arange(ids.shape[1])[:, None] / (ids.shape[1] // 2 + 1)
        x = self.attention(x, x, x)[0].masked_fill(ids[..., None] == 0, -torch.inf).clamp(min=-2)
        first, second = x.split(4, -1)
        x = torch.cond(extra.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (torch.cat([second, first], -1),))
        x[:, 0] = extra
        return {"logits": self.head(x**power), "top": tuple(x.max(-1))}


def test_dynamic_sizes_keywords_and_control_flow(tmp_path):
    torch.manual_seed(0)
    module, ids = Varied().eval(), torch.tensor([[1, 0, 5, 8], [2, 2, 7, 3]])
    free = {"ids": {1: torch.export.Dim.AUTO}, "power": None, "extra": None}
    program, model = save(tmp_path, module, (ids, 2), {"extra": torch.ones(8)}, dynamic_shapes=free)
    report = ct.compare(program, model)
    assert report.ok and "exported with" in str(report), str(report)
    other = {"ids": np.array([[3, 1, 4, 1, 5, 0, 2]] * 2), "extra": -np.ones(8, np.float32)}
    np.savez(tmp_path / "inputs.npz", **other)
    assert ct.compare(program, model, inputs=tmp_path / "inputs.npz").ok
    logits = module(torch.tensor(other["ids"]), extra=torch.tensor(other["extra"]))["logits"]
    assert ct.compare(program, logits, inputs=tmp_path / "inputs.npz").ok
    assert not ct.compare(program, logits + 0.1, inputs=tmp_path / "inputs.npz").ok


def test_two_programs(tmp_path):
    for name, function in (("a", torch.sin), ("b", torch.cos)):
        torch.export.save(torch.export.export(Step(function), (noise(3),)), tmp_path / f"{name}.pt2")
    assert ct.compare(tmp_path / "a.pt2", tmp_path / "a.pt2").ok
    assert not ct.compare(tmp_path / "a.pt2", tmp_path / "b.pt2").ok


def test_two_programs_that_differ_in_a_number(tmp_path):
    for number in (1, 2):
        program = torch.export.export(Step(lambda x, number=number: (x.sin(), number)), (noise(3),))
        torch.export.save(program, tmp_path / f"{number}.pt2")
    assert not ct.compare(tmp_path / "1.pt2", tmp_path / "2.pt2").ok


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_program_that_changes_its_buffers(tmp_path, decomposed):
    program = torch.export.export(Counter(), (x := noise(3),))
    torch.export.save(program.run_decompositions({}) if decomposed else program, tmp_path / "model.pt2")
    report = ct.compare(tmp_path / "model.pt2", older(Step(lambda x: x * 1.0), (x,)))
    assert report.verdict == "incomplete" and "changes its buffers" in str(report)


def test_a_length_for_which_the_program_does_not_hold(tmp_path):
    module = Step(lambda x: x * 2 if x.shape[0] < 5 else x + 1)
    program, model = save(tmp_path, module, (noise(3),), dynamic_shapes=(({0: torch.export.Dim.AUTO},),))
    assert all(ct.compare(program, model, inputs={"args_0": np.ones(length, np.float32)}).ok for length in (1, 4))
    with pytest.raises(ct.UsageError, match=r"\[0 to 4\], not .*\[5\]"):
        ct.compare(program, model, inputs={"args_0": np.ones(5, np.float32)})


@pytest.fixture
def linear(tmp_path):
    return save(tmp_path, nn.Linear(3, 3), (noise(2, 3),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])


class MakesFolder:
    """Leaves a trace in the test's own folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)

    def pickled(self, _):
        torch.save(self, file := io.BytesIO())
        return file.getvalue()


def test_pickled_inputs_are_passed_over(tmp_path, linear):
    program = edited(linear[0], "sample_inputs/model.pt", MakesFolder(tmp_path / "ran").pickled)
    report = ct.compare(program, linear[1])
    assert report.ok and "random" in str(report) and not (tmp_path / "ran").exists()


def test_pickled_weights_need_trust(tmp_path, linear):
    def as_pickle(data):
        config = json.loads(data)
        config["config"]["bias"] |= {"use_pickle": True, "path_name": "../sample_inputs/model.pt"}
        return json.dumps(config).replace("../sample_inputs/model.pt", "weight_1")

    marked = edited(linear[0], "weights_config.json", as_pickle).rename(tmp_path / "marked.pt2")
    program = edited(marked, "weight_1", MakesFolder(tmp_path / "ran").pickled)
    with pytest.raises(ct.ReadError, match=r"edited\.pt2.*--trust"):
        ct.compare(program, linear[1])
    assert not (tmp_path / "ran").exists()
    ct.compare(program, linear[1], trust=True)
    assert (tmp_path / "ran").exists()


def test_text_in_the_graph_is_never_evaluated(tmp_path, linear):
    code = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"

    def with_code(data):
        program = json.loads(data)
        program["guards_code"] = [code]
        program["graph_module"]["graph"]["tensor_values"]["input"]["sizes"][0]["as_expr"]["expr_str"] = code
        return json.dumps(program)

    assert ct.compare(edited(linear[0], "models/model.json", with_code), linear[1]).ok
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "target", ["torch.os.mkdir", "_operator.call", "torch.ops.aten.save.default", "torch.ops.aten.from_file.default"]
)
def test_only_tensor_operators_run(linear, target):
    program = edited(
        linear[0], "model.json", lambda data: data.replace(b"torch.ops.aten.linear.default", target.encode())
    )
    with pytest.raises(ct.ReadError, match=f"it calls {target}"):
        ct.compare(program, linear[1])


@pytest.mark.parametrize("ending", ["models/model.json", "weight_0", "weights_config.json"])
def test_a_damaged_archive(linear, ending):
    with pytest.raises(ct.ReadError, match=r"edited\.pt2"):
        ct.compare(edited(linear[0], ending, lambda data: data[: len(data) // 2]), linear[1])
