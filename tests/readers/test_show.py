import json

import numpy as np

from compare_tensors import readers
from compare_tensors.core import blocks
from compare_tensors.options import Options
from compare_tensors.report import contents


def test_one_tensor(tmp_path, run):
    np.float16([[1, 3], [np.nan, -np.inf]]).tofile(tmp_path / "a.raw")
    assert "--dtype" in run("compare-tensors", "show", "a.raw", code=2).stderr
    assert run("compare-tensors", "show", "a.raw", "--dtype", "fp16", "--shape", "2,2", code=0).stdout.splitlines() == [
        "a.raw: raw, float16 [2, 2]",
        "  4 values, 1 to 3, mean 2, 1 NaN, 1 -inf",
        "  1, 3, nan, -inf",
    ]


def test_a_large_set_fits_a_screen_and_shows_what_is_wrong(tmp_path, run):
    np.savez(tmp_path / "a.npz", **{f"t{k}": [np.nan if k == 150 else k] for k in range(200)})
    screen = run("compare-tensors", "show", "a.npz", code=0).stdout
    assert len(screen.splitlines()) <= 20
    assert "200 tensors" in screen and "t150" in screen
    assert len(run("compare-tensors", "show", "a.npz", "--all").stdout.splitlines()) == 201


def test_json_with_an_unreadable_member(saved, run):
    saved('{"ids": [9007199254740993, -1], "bad\\u001b": [[1], [2, 3]], "other": 1}', "a.json")
    done = run("compare-tensors", "show", "a.json", "--json", "--only", "ids", "--only", "bad*", code=2)
    ids, bad = json.loads(done.stdout)["tensors"]
    assert (ids["min"], ids["max"], ids["shape"], ids["dtype"]) == (-1, 2**53 + 1, [2], "int64")
    assert "ragged" in bad["error"]
    assert "\x1b" not in run("compare-tensors", "show", "a.json", code=2).stdout


def test_figures_do_not_depend_on_the_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BUDGET", 4)
    np.save(path := tmp_path / "a.npy", [np.nan] * 4 + [1.7e308] * 4 + [np.inf, -1.7e308])
    (entry,) = contents.survey("a", readers.open_side(path), Options()).tensors
    assert (entry.min, entry.max, entry.nan, entry.posinf) == (-1.7e308, 1.7e308, 4, 1)
    assert np.isclose(entry.mean, 1.7e308 / 5 * 3)
