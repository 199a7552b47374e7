"""verify_export on tensors that do not fit in memory, on weights that no input reaches, and on odd modules."""

import copy
import gc
import weakref

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import compare_tensors as ct
from compare_tensors.backends import store
from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.reference import Reference
from compare_tensors.backends.pytorch.state import Snapshot

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(store, "IN_MEMORY", 0)


def legacy(module, args, folder):
    torch.onnx.export(module, args, path := folder / "model.onnx", dynamo=False)
    return path


def causes(report):
    findings = (finding for culprit in report.to_dict()["culprits"] for finding in culprit["findings"])
    return [finding["summary"] for finding in findings if finding["verified"]]


class Writing(nn.Module):
    def forward(self, x):
        y = x * 2
        self.memory = weakref.ref(y.untyped_storage())
        y[1::2].t().add_(1)
        return y.t()[3:].relu_() + 1


def test_a_spilled_trace_has_the_same_values_and_frees_their_memory(monkeypatch):
    module, example = Writing(), Example((torch.randn(128, 128),))
    held = Reference(module, Snapshot(module)).traced(example)
    assert module.memory() is not None
    monkeypatch.setattr(store, "IN_MEMORY", 0)
    spilled = Reference(module, Snapshot(module)).traced(example)
    gc.collect()
    assert module.memory() is None and not spilled.failure
    for first, second in zip(held.trace.values, spilled.trace.values, strict=True):
        assert torch.equal(first.tensor, second.tensor)


def test_a_fault_is_found_among_spilled_tensors(no_room, tmp_path):
    module = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(inplace=True), nn.AvgPool2d(2), nn.Conv2d(4, 4, 1)).eval()
    path = legacy(module, (image := torch.randn(1, 4, 96, 96),), tmp_path)
    assert ct.verify_export(module, image, path).ok
    module[2].divisor_override = 3
    assert "loses divisor_override=3" in causes(ct.verify_export(module, image, path))[0]


@pytest.mark.parametrize("name", ["weight", "renamed"])
def test_a_stale_embedding_row_that_no_input_reaches(tmp_path, name):
    table, ids = nn.Embedding(100, 16).eval(), torch.arange(8)[None]
    model = onnx.load(legacy(table, (ids,), tmp_path))
    model.graph.initializer[0].name = model.graph.node[0].input[0] = name
    assert ct.verify_export(table, ids, model).ok
    table.weight.data[90:] += 1
    assert ct.verify_export(table, ids, model).verdict == "differ"


class Attention(nn.Module):
    def forward(self, x, keep):
        mask = torch.ones(6, 6, dtype=torch.bool).tril() & keep[:, None, None]
        return F.scaled_dot_product_attention(*[x[:, None]] * 3, mask)[:, 0] * 2


def test_fully_masked_rows_are_named_and_can_be_left_out():
    module, args = Attention().eval(), (torch.randn(2, 6, 16), torch.arange(6) >= torch.tensor([[0], [3]]))
    export = torch.onnx.export(module, args, verbose=False)
    assert "fully masked" in causes(ct.verify_export(module, args, export))[0]
    assert ct.verify_export(module, args, export, mask=args[1]).ok


def test_packed_weights_get_a_verdict(tmp_path):
    module, rows = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), torch.randn(4, 8)
    path = legacy(module, (rows,), tmp_path)
    quantised = torch.ao.quantization.quantize_dynamic(copy.deepcopy(module), {nn.Linear})
    assert ct.verify_export(quantised, rows, path).verdict == "differ"
    module.register_buffer("packed", torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))
    assert ct.verify_export(module, rows, path).ok


class Autocast(nn.Linear):
    def forward(self, x):
        with torch.autocast(self.kind, torch.bfloat16):
            return super().forward(x)


@pytest.mark.parametrize("kind", ["cpu", "xpu"])
def test_a_program_autocasts_only_the_device_that_it_names(tmp_path, kind):
    module, rows = Autocast(8, 3).eval(), torch.randn(4, 8)
    module.kind = kind
    torch.export.save(torch.export.export(module, (rows,)), tmp_path / "model.pt2")
    assert ct.compare(tmp_path / "model.pt2", module(rows), exact=True).ok
