"""Flags, and what one side takes from the other."""

import ml_dtypes
import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors import readers
from compare_tensors.options import Options
from compare_tensors.readers.memory import as_side

X = (np.arange(24, dtype="f4").reshape(2, 3, 4) - 7) / 7
RTEN = np.uint32([3, 2, 3, 4]).tobytes() + X.tobytes()


def candidate(reference, path, **options):
    sides = readers.open_pair(
        as_side(reference) if isinstance(reference, np.ndarray) else reference, path, Options.parse(**options)
    )
    return readers.reconcile(*sides)[1]


def check(tensor, want):
    np.testing.assert_array_equal(tensor.array(), want, strict=True)


@pytest.mark.parametrize(
    ("reference", "stored"),
    [
        (X, X),
        (X, X.astype("f8")),
        (X.astype("f2"), X),
        (X.astype("f2"), X.astype("f2")),
        (X.astype(ml_dtypes.bfloat16), X.astype(ml_dtypes.bfloat16)),
        (np.int64([101, 7, -1]), np.int32([101, 7, -1])),
        (np.int64([101, 7, -1]), np.float32([101, 7, -1])),
        (np.int32([2, 5, 7, 9]), np.int32([2, 5, 7, 9])),
        (np.int64([200, 7]), np.uint8([200, 7])),
        (np.float32([0.7] * 3), np.float32([0.7] * 3)),  # the bytes spell 333?
    ],
)
def test_raw_takes_the_type_that_its_size_leaves(saved, reference, stored):
    tensor = candidate(reference, saved(stored.tobytes(), "a.bin"))
    check(tensor, stored)
    assert f"read as raw {stored.dtype}" in tensor.origin.notes[0]


def test_fp16_against_bf16_is_never_guessed(saved):
    path = saved(X.astype("f2").tobytes())
    with pytest.raises(ct.ReadError, match="float16 or bfloat16"):
        candidate(X, path)
    check(candidate(X, path, dtype="fp16"), X.astype("f2"))
    check(candidate(X.astype("f2"), path, shape="2,3,4"), X.astype("f2"))


def test_two_raw_files_need_flags(saved):
    path = saved(X.tobytes())
    with pytest.raises(ct.ReadError, match="--dtype and --shape"):
        ct.compare(path, path)
    check(candidate(path, path, dtype="f32"), X.ravel())
    check(candidate(path, path, shape="2,3,4"), X)
    check(candidate(path, path, dtype="f32", shape="-1,3,4"), X)


@pytest.mark.parametrize("content", [RTEN[:-10], RTEN[:-4], RTEN[:-16], RTEN[:48], RTEN + bytes(4)])
@pytest.mark.parametrize("flags", [{}, {"dtype": "float32"}, {"shape": (2, 3, 4)}])
def test_a_damaged_rten_file_is_not_raw(saved, content, flags):
    path = saved(content, "cut.bin")
    for other in (path, X):
        with pytest.raises(ct.ReadError, match=r"cut.bin: starts like an rten tensor \[2, 3, 4\]"):
            ct.compare(other, path, **flags)


def test_token_ids_that_fit_rten_are_not_compared_as_denormals(saved):
    ids = np.int32([1, 6, 30000, 5, 6, 7, 8, 9])
    a, b = saved(ids.tobytes(), "a.bin"), saved((ids + (ids == 30000)).tobytes(), "b.bin")
    with pytest.raises(ct.ReadError):
        ct.compare(a, b)
    assert not ct.compare(a, b, dtype="int32").ok
    assert ct.compare(ids, a).ok


def test_rten_stays_while_the_other_side_needs_the_flags(saved):
    rten, half = saved(RTEN, "a.bin"), saved(X.astype("f2").tobytes(), "b.bin")
    check(candidate(half, rten, dtype="fp16", shape=(2, 3, 4)), X)
    check(candidate(saved(str(X.tolist()), "b.json"), rten, dtype="fp16"), X)
    check(candidate(X, rten, dtype="float32", shape=(2, 3, 4)), X)


def test_a_dtype_for_the_file_wins_over_rten(saved):
    path, pair = saved(np.float32([0, 2.5]).tobytes()), np.float32([0, 2.5])
    assert ct.load(path).shape == ()
    check(candidate(pair, path, candidate_dtype="float32"), pair)
    check(candidate(pair, path, dtype="float32", shape=2), pair)


def test_flags_that_describe_nothing_are_refused(saved):
    with pytest.raises(ct.UsageError, match="--precision"):
        ct.compare(X, X, dtype="fp16")
    with pytest.raises(ct.UsageError, match="--shape"):
        ct.compare(X, X, shape=24)


def test_names_that_describe_raw_files(saved):
    check(readers.open_side(saved(X.astype("f2").tobytes(), "a.b.output.2.3.4.fp16.raw")), X.astype("f2"))
    check(readers.open_side(saved(X.tobytes(), "Result_0/y.raw")), X.ravel())
    assert readers.open_side(saved(X.tobytes(), "Result_0/y_native.raw")).origin.raw


@pytest.mark.parametrize(
    ("other", "text", "want"),
    [
        (np.float32([0.1]), "[0.1]", np.float32([0.1])),
        (np.float32([2]), "[2]", np.float32([2])),
        (np.float16([1]), "[70000.5]", [70000.5]),
        (np.float16([0]), "[1e-9]", [1e-9]),
        (np.float32([2**24]), "[16777217]", [16777217]),
        (np.int32([1]), "[1.5]", [1.5]),
        (np.uint8([44]), "[300]", [300]),
    ],
)
def test_text_takes_only_a_float_type_that_can_hold_it(saved, other, text, want):
    check(candidate(other, saved(text)), want)


def test_two_spellings_of_float32_are_identical(saved):
    short, long = saved(f"[{','.join(map(str, X.ravel()))}]", "a.json"), saved(str(X.ravel().tolist()), "b.json")
    assert ct.compare(short, long, exact=True).ok
    assert not ct.compare(saved("[0.5]", "c.json"), saved("[0.50000001]", "d.json"), exact=True).ok


def test_null_stands_for_anything_not_finite(saved):
    assert ct.compare(np.float32([np.inf, 1]), saved("[null, 1]")).ok
    assert not ct.compare(np.float32([np.inf, 1]), saved("[NaN, 1]")).ok


def test_a_table_takes_a_shape_unless_its_rows_cross_it(tmp_path):
    path = tmp_path / "a.csv"
    for rows in (1, 2, 3, 6, 24):
        np.savetxt(path, X.reshape(rows, -1))
        check(candidate(X, path), X)
    np.savetxt(path, X[0].T)
    check(candidate(X[0], path), X[0].T)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_text_is_narrowed_only_if_it_was_written_from_narrow_values(saved, narrow):
    values = X.ravel().astype(narrow)
    assert not ct.compare(values, saved(str(X.ravel().tolist())), exact=True).ok
    assert not ct.compare(np.array([2048], narrow), saved("[2049.0]"), exact=True).ok
    for spell in (str, lambda value: repr(float(value)), lambda value: f"{float(value):.6f}"):
        assert ct.compare(values, saved("\n".join(map(spell, values))), exact=True).ok
