"""`resize-check` against the real torch and OpenCV."""

import json

import cv2
import numpy as np
import pytest
import torch

from compare_tensors.resizing.audit import audit
from compare_tensors.resizing.modes import check_mode

interpolate = torch.nn.functional.interpolate


@pytest.mark.parametrize(
    "mode", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"]
)
def test_each_mode_that_torch_has_agrees_with_it(mode):
    comparison = check_mode(mode)
    trials = [trial for trial in comparison.resize.data["trials"] if trial.peer == "torch"]
    assert comparison.verdict == "match"
    assert sum(trial.outcome == "agrees" for trial in trials) >= 4
    centred = {trial.outcome for trial in trials if trial.probe == "length one"}
    assert centred == {"known" if mode == "pytorch_half_pixel" else "agrees"}


def test_the_code_for_opencvs_output_runs_in_opencv(run, tmp_path):
    x = np.random.default_rng(0).random((30, 44, 3), "f4")
    y = cv2.resize(x, (19, 13), interpolation=cv2.INTER_AREA)
    np.save(tmp_path / "in.npy", x)
    np.save(tmp_path / "out.npy", y)
    matches = json.loads(run("resize-check", "in.npy", "out.npy", "--json", code=0).stdout)["matches"]
    code = next(match["code"] for match in matches if match["framework"] == "opencv")
    assert np.array_equal(eval(code, {"cv2": cv2, "x": x}), y)


class Resizes(torch.nn.Module):
    def forward(self, x):
        small = x[..., :90, :90]
        return (
            interpolate(x, size=(256, 256), mode="nearest"),
            interpolate(small, scale_factor=0.7, mode="bilinear"),
            interpolate(small, size=[2 * n for n in small.shape[2:]], mode="bilinear"),
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_the_audit_of_a_real_export(tmp_path, dynamo):
    x = torch.rand(1, 2, 224, 224)
    torch.onnx.export(Resizes().eval(), (x,), tmp_path / "model.onnx", dynamo=dynamo, verbose=False)
    nodes = audit(str(tmp_path / "model.onnx"), {}, {}).resize.data["nodes"]
    causes = [[finding.cause for finding in one["findings"]] for one in nodes]
    assert causes == [["nearest-rule"], ["size-rounding"], []]
    twin = nodes[2]["equivalents"][0]
    assert twin["exact"]
    assert torch.equal(eval(twin["code"], {"torch": torch, "x": x[..., :90, :90]}), Resizes()(x)[2])
