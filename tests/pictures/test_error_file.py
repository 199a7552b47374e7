"""--errors, beyond what the command's own tests show."""

from pathlib import PureWindowsPath

import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors.core import blocks


@pytest.mark.parametrize("order", ["C", "F"])
def test_errors_come_in_row_major_order_however_the_tensor_is_cut(tmp_path, monkeypatch, order):
    monkeypatch.setattr(blocks, "BUDGET", 20)
    reference = np.arange(210, dtype=np.float32).reshape(5, 6, 7)
    ct.compare(reference, np.array(3 * reference, order=order), diagnose=False).save_errors(tmp_path / "e.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "e.npy"), 2 * reference)


@pytest.mark.parametrize("name", ["a\udcff", "a\0b", "a" * 70_000], ids=["not Unicode", "a zero", "very long"])
def test_a_name_that_a_zip_cannot_hold(tmp_path, name):
    ct.compare({name: [1], "a": [2]}, {name: [4], "a": [2]}).save_errors(tmp_path / "e.npz")
    with np.load(tmp_path / "e.npz") as saved:
        assert [saved[key].item() for key in saved] == [3, 0]


def test_no_member_unzips_outside_its_folder_or_over_another(tmp_path):
    kept = ["layer/conv.weight", "a..b", "%2Fetc/x", "conv:0"]
    names = ["../../up", "/etc/x", "a/../../b", "..\\up", "\\root", "C:/x", "..", "a\nb", "a\\nb", *kept]
    sides = [{name: [step * at] for at, name in enumerate(names, 1)} for step in (1, 2)]
    ct.compare(*sides).save_errors(tmp_path / "e.npz")
    with np.load(tmp_path / "e.npz") as saved:
        assert sorted(saved[key].item() for key in saved) == list(range(1, len(names) + 1))
        assert [saved[name].item() for name in kept] == [names.index(name) + 1 for name in kept]
        for path in map(PureWindowsPath, saved):  # which takes both kinds of slash
            assert not path.anchor and ".." not in path.parts
