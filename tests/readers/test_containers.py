"""Whatever holds values is compared, or else reported as unchecked."""

import array
import collections
import datetime
import enum
import functools
import logging
import pathlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import compare_tensors as ct

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


class Plain:
    def __init__(self, values):
        self.values, self.name, self.itself = values, "layer", self


class Slotted:
    __slots__ = ("__values", "unset")

    def __init__(self, values):
        self.__values = values


def offering(*names):
    """A class that shows its values through these attributes of an array alone."""

    def wrap(values):
        members = {name: property(lambda _, name=name: getattr(values, name)) for name in names}
        return type("Wrapper", (), members)()

    return wrap


def object_array(values):
    ragged = np.empty(2, object)
    ragged[:] = [X[0, :2], values]
    return ragged


def palette_image(values):
    image = Image.fromarray(values.astype(np.uint8))
    image.putpalette(bytes(768))
    return image


def sparse(kind):
    return lambda values: getattr(pytest.importorskip("scipy.sparse"), kind)(values)


KINDS = {
    "image": Image.fromarray,
    "palette": palette_image,
    "dlpack": offering("__dlpack__", "__dlpack_device__"),
    "interface": offering("__array_interface__"),
    "buffer": lambda values: array.array("f", values.flat),
    "bytearray": lambda values: bytearray(values.tobytes()),
    "deque": lambda values: collections.deque([values]),
    "deque of numbers": lambda values: collections.deque(values.ravel().tolist()),
    "sequence": lambda values: collections.UserList([values]),
    "view": lambda values: {"a": values}.values(),
    "items": lambda values: {"a": values}.items(),
    "set": lambda values: set(values.ravel().tolist()),
    "object array": object_array,
    "namespace": lambda values: SimpleNamespace(numpy=values),
    "plain": Plain,
    "slots": Slotted,
    "after a number": lambda values: (0.5, Plain(values)),
    **{kind: sparse(kind) for kind in ("csr_array", "coo_matrix", "dok_array")},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", [lambda value: value, lambda value: {"n": 1, "v": value}], ids=["alone", "member"])
def test_values_are_compared(kind, place):
    wrap = KINDS[kind]
    ct.assert_close(place(wrap(X)), place(wrap(X.copy())))
    assert ct.compare(place(wrap(X)), place(wrap(X + 100))).to_dict()["verdict"] == "differ"


def test_bytes_in_a_container_are_values():
    assert ct.compare({"n": 1, "v": b"ab"}, {"n": 1, "v": b"ab"}).ok
    assert not ct.compare({"n": 1, "v": b"ab"}, {"n": 1, "v": b"az"}).ok


class Unreachable:
    def __dlpack__(self, **options):
        raise BufferError("on another device")


@pytest.mark.parametrize(
    "value",
    [iter([X]), (each for each in [X]), object(), functools.partial(np.add, X), {Plain(X)}, Unreachable()],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_looked_into_is_unchecked(value):
    side = {"n": 1, "v": value}
    report = ct.compare(side, side).to_dict()
    assert (report["verdict"], [each["name"] for each in report["unchecked"]]) == ("incomplete", ["v"])
    with pytest.raises(AssertionError):
        ct.assert_close(side, side)
    assert ct.compare(side, side, exclude="v").ok
    with pytest.raises(ct.UsageError):
        ct.compare(value, value)


def test_metadata_is_left_out_and_named():
    metadata = {
        "name": "x",
        "tags": {"a", "b"},
        "path": pathlib.Path("a"),
        "when": datetime.date(2020, 1, 1),
        "mode": enum.Enum("Mode", "fast").fast,
        "types": [X.dtype, np.float32],
        "code": [len, np.tanh, sparse],
        "log": logging.getLogger(__name__),
        "nothing": None,
    }
    report = ct.compare({**metadata, "w": X}, {**metadata, "name": "y", "w": X})
    assert report.ok
    assert "left out, as not tensors: name" in str(report)


def test_an_array_that_must_be_fetched_from_its_device():
    class LikeCuPy:
        def __array__(self, *args, **options):
            raise TypeError("no implicit copy to the host")

        def get(self):
            return np.arange(3.0)

    assert ct.compare(np.arange(3.0), LikeCuPy()).ok and not ct.compare(np.ones(3), LikeCuPy()).ok
