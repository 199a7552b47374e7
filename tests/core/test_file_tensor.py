"""Reading any box of a file gives what numpy's own slicing does."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare_tensors import readers
from compare_tensors.core import file_tensor


@given(
    data=st.data(),
    shape=array_shapes(max_dims=4, max_side=9),
    order=st.sampled_from("CF"),
    worth=st.sampled_from([0, 16, 200]),
    buffered=st.booleans(),
)
def test_any_box(tmp_path_factory, data, shape, order, worth, buffered):
    values = np.arange(np.prod(shape), dtype="i4").reshape(shape).copy(order)
    np.save(path := tmp_path_factory.getbasetemp() / "box.npy", values)
    ends = [sorted(data.draw(st.sets(st.integers(0, length), min_size=2, max_size=2))) for length in shape]
    box = tuple(slice(*pair) for pair in ends)
    with mock.patch.multiple(file_tensor, WORTH_A_READ=worth, LAYER_BYTES=3 * worth):
        got = readers.open_side(path).read(box, np.empty(1000, np.uint8) if buffered else None)
    np.testing.assert_array_equal(got, values[box], strict=True)


def test_a_column_of_short_rows_takes_few_reads(tmp_path):
    values = np.arange(300_000, dtype="f4").reshape(-1, 3)
    np.save(tmp_path / "rows.npy", values)
    side = readers.open_side(tmp_path / "rows.npy")
    with mock.patch.object(side, "_fill", wraps=side._fill) as reads:
        np.testing.assert_array_equal(side.read((slice(0, 100_000), slice(1, 2))), values[:, 1:2])
    assert reads.call_count < 10
