"""Every planted fault is named, in either direction and through drift, and its line of numpy undoes it."""

import numpy as np
import pytest

from compare_tensors.causes.tensors import diagnose
from compare_tensors.core import blocks
from compare_tensors.core import gather as reading
from compare_tensors.core.file_tensor import FileTensor
from compare_tensors.core.tensor import ArrayTensor, Origin, Pair
from compare_tensors.noise import judge
from compare_tensors.options import Options
from tests.diagnose.planted import (
    FAULTS,
    blocked,
    causes,
    diagnosed,
    drift,
    fixed,
    found_as_planted,
    noise,
    smooth,
    sparse,
)

DATA = {"noise": noise(2, 6, 20, 24), "smooth": smooth(1, 3, 56, 64), "sparse": sparse(2, 10, 18, 20)}
WITHOUT_A_FIX = {"unwritten", "border", "slice"}
LATTICES = {"precision", "quantized"}  # drift can take a value across a tie, so their lines are tested without it


@pytest.mark.parametrize("fault", FAULTS)
def test_named_and_undone(fault):
    expected, plant = FAULTS[fault]
    for kind, x in DATA.items():
        y = np.ascontiguousarray(plant(drift(x)))
        for pair in ((x, y), (y, x)):
            result = diagnosed(*pair)
            assert result.verdict == "differ"
            assert found_as_planted(result, expected), (kind, result.findings)
            assert not result.pattern
            if not (WITHOUT_A_FIX | LATTICES) & set(causes(result)):
                assert diagnosed(*fixed(*pair, result.findings)).ok, (kind, result.findings)


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "sorted"])
def test_from_files_in_small_blocks_under_a_stated_tolerance(fault, tmp_path, monkeypatch):
    """Nothing may be held in memory here, as with a tensor of many GiB; a sort is then not looked for."""
    monkeypatch.setattr(reading, "HELD_BYTES", 0)
    monkeypatch.setattr(blocks, "BUDGET", 3000)
    expected, plant = FAULTS[fault]
    x = noise(3, 6, 22, 26)
    sides = []
    for name, values in (("a", x), ("b", np.ascontiguousarray(plant(drift(x))))):
        values.tofile(tmp_path / name)
        sides.append(FileTensor(str(tmp_path / name), 0, values.shape, values.dtype, Origin()))
    options = Options.parse(atol=1e-5, rtol=1e-4)
    pair = Pair(*sides)
    assert found_as_planted(diagnose(pair, judge(pair, options), options), expected)


@pytest.mark.parametrize("fault", [name for name, (expected, _) in FAULTS.items() if "slice" not in expected])
def test_one_wrong_value_outside_the_sample_is_never_passed_over(fault):
    x = noise(3, 6, 46, 48)
    wrong = x.copy()
    wrong[0, 2, 7, 11] = -1.5 * np.sign(x[0, 2, 7, 11])
    result = diagnosed(x, np.ascontiguousarray(FAULTS[fault][1](wrong)))
    assert not causes(result) or causes(result)[-1] == "stray"


def test_blocks_without_padding_in_a_file_too_large_to_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "HELD_BYTES", 0)
    x = noise(2, 8, 30, 30)
    blocked(x, 4).tofile(tmp_path / "b")
    pair = Pair(ArrayTensor(x), FileTensor(str(tmp_path / "b"), 0, (x.size,), x.dtype, Origin()))
    assert causes(diagnose(pair, judge(pair, Options()), Options())) == ["packed"]
