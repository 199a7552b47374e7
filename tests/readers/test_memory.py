from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors.readers.memory import as_side

X = np.float32([1, 2])


def test_an_array_is_not_copied():
    assert np.shares_memory(as_side(X[::-1]).array(), X)


def test_containers_flatten_in_their_own_order():
    @dataclass
    class Output:
        z: object
        a: object

    pair = namedtuple("Pair", "key value")
    side = as_side(Output({"loss": 0.5, "by": "me", 3: None}, [X, pair(X, [[1], [2]]), (1.5, X)]))
    assert list(side) == ["z.loss", "a.0", "a.1.key", "a.1.value", "a.2.0", "a.2.1"]
    assert side["a.1.value"].shape == (2, 1)
    assert side.origin.notes == ("left out, as not tensors: z.by",)


def test_names_that_collide_are_both_compared():
    assert not ct.compare({"a.b": X, "a": {"b": X}}, {"a.b": X, "a": {"b": -X}}).ok
    assert not ct.compare({"a.b": X, "a": {"b": X}}, {"a.b": -X, "a": {"b": X}}).ok


def test_python_numbers():
    assert ct.compare([0.1, 2], np.float32([0.1, 2]), exact=True).ok
    assert as_side([2**64 - 1, 1]).array().tolist() == [2**64 - 1, 1]


def test_what_load_gives_can_be_compared(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=X)
    with np.load(path) as theirs:
        assert ct.compare(ct.load(path), theirs).ok


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.ma.masked_equal(X, 1), "mask"),
        ([[1], [2, 3]], "ragged"),
        ([1, None], "not numbers"),
        ([1, "2"], "not numbers"),
        ([2**53 + 1, 0.5], "rounded"),
        (None, "not an array"),
        ({}, "no tensors"),
    ],
)
def test_refusals(value, words):
    with pytest.raises(ct.UsageError, match=words):
        as_side(value)


def test_a_container_that_holds_itself():
    loop = {}
    loop["again"] = loop
    with pytest.raises(ct.UsageError, match="contains itself"):
        as_side(loop)
