import shutil

import ml_dtypes
import numpy as np
import pytest

import compare_tensors as ct


def test_a_dump_is_whole_after_each_call_and_keeps_names_order_and_types(tmp_path):
    folder, x = tmp_path / "runs" / "port", np.arange(6, dtype="f4").reshape(2, 3)
    assert ct.dump(folder, "z/../last", x) is x
    assert list(ct.load(folder)) == ["z/../last"]
    ct.dump(folder, "a", x.astype(ml_dtypes.bfloat16))
    ct.dump(folder, "a", x.T)
    found = ct.load(folder)
    assert list(found) == ["z/../last", "a", "a#2"]
    assert found["a"].dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(found["a#2"], x.T)


def test_a_dump_replaces_nothing_and_starts_again_once_removed(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    for path in (tmp_path, tmp_path / "mine.txt"):
        with pytest.raises(ct.UsageError, match="already exists"):
            ct.dump(path, "x", np.ones(2))
    ct.dump(tmp_path / "port", "x", np.ones(2))
    shutil.rmtree(tmp_path / "port")
    ct.dump(tmp_path / "port", "x", np.ones(2))
    assert list(ct.load(tmp_path / "port")) == ["x"]


@pytest.mark.parametrize("arguments", [(np.ones(2), "x"), ("x", {"a": np.ones(2)})])
def test_bad_arguments_write_nothing(tmp_path, arguments):
    with pytest.raises(ct.UsageError):
        ct.dump(tmp_path / "port", *arguments)
    assert not list(tmp_path.iterdir())


def test_a_failed_assert_shows_the_whole_report(run, tmp_path):
    sides = "np.arange(99.0), np.arange(99.0) ** 2"
    (tmp_path / "test_it.py").write_text(
        f"import numpy as np, compare_tensors as ct\ndef test_it():\n    assert ct.compare({sides})\n"
    )
    done = run("python", "-m", "pytest", "-p", "compare_tensors.pytest_plugin", "-p", "no:hypothesispytest", code=1)
    report = str(ct.compare(np.arange(99.0), np.arange(99.0) ** 2))
    assert len(report) > 400
    assert report in done.stdout
