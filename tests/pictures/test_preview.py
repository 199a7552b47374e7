import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_tensors.core import blocks
from compare_tensors.core.tensor import ComputedTensor, Pair, extent
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.preview import Limits, preview, shades
from compare_tensors.preview.layout import PlaneLayout
from compare_tensors.preview.planes import Grid
from compare_tensors.report.visual.views import TensorView, panels
from tests.pictures.records import pair

HALF = Tolerance(0.5, 0)
ROOMY = Limits(cells=10_000, side=100, planes=8)


def look(reference, candidate, mask=None, tolerance=HALF, limits=ROOMY):
    return preview(pair(np.asarray(reference), np.asarray(candidate), mask), tolerance, limits)


def worst_index(found):
    plane = found.planes[0]
    return found.layout.index(plane.number, int(plane.row[plane.worst]), int(plane.column[plane.worst]))


@pytest.mark.parametrize(
    ("shape", "label"),
    [
        ((), "[]"),
        ((7,), "[:]"),
        ((1, 1000, 1, 1), "[0, :, 0, 0]"),
        ((1, 3, 224, 224), "[0, 0, :, :]"),
        ((1, 224, 224, 3), "[0, :, :, 0]"),
        ((1080, 1920, 3), "[:, :, 0]"),
        ((2, 56, 56, 1), "[0, :, :, 0]"),
        ((1, 56, 56, 64 * 4), "[0, :, :, 0]"),
        ((1, 56, 56, 64), "[0, :, :, 0]"),
        ((1, 256, 20, 15), "[0, 0, :, :]"),
        ((1, 512, 4, 4), "[0, 0, :, :]"),
        ((1, 12, 128, 128), "[0, 0, :, :]"),
        ((32, 64, 768), "[0, :, :]"),
        ((1, 4, 8, 32, 32), "[0, 0, 0, :, :]"),
    ],
)
def test_the_spatial_axes_make_the_plane(shape, label):
    assert PlaneLayout.of(shape).label(0) == label


@given(st.integers(1, 10**7), st.integers(1, 10**7), st.integers(1, 10**6), st.integers(1, 2000))
def test_a_grid_keeps_its_limits_and_is_exact_when_it_can_be(rows, columns, cells, side):
    grid = Grid.over(range(rows), range(columns), cells, side)
    assert grid.shape[0] * grid.shape[1] <= cells
    assert max(grid.shape) <= side
    assert grid.exact == (rows * columns <= cells and max(rows, columns) <= side)


@given(
    st.lists(st.integers(1, 9), max_size=4),
    st.integers(0, 999),
    st.integers(4, 300),
    st.integers(5, 200),
    st.booleans(),
)
def test_each_cell_holds_the_worst_of_its_values_however_the_tensor_is_cut(shape, seed, cells, budget, fortran):
    random = np.random.default_rng(seed)
    reference = random.integers(-50, 50, shape)
    candidate = np.array(reference + random.integers(-999, 999, shape), order="F" if fortran else "C")
    errors = np.abs(candidate - reference)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BUDGET", budget)
        found = look(reference, candidate, limits=Limits(cells, 5, 4))
    stack = found.layout.stacked(np.asarray(errors))
    assert [stack[plane.number].max() for plane in found.planes] == sorted(stack.max(axis=(1, 2)))[::-1][
        : len(found.planes)
    ]
    for plane in [*found.planes, *filter(None, [found.close_up])]:
        rows, columns = plane.grid.rows, plane.grid.columns
        for i, j in np.ndindex(plane.grid.shape):
            index = found.layout.index(plane.number, plane.row[i, j], plane.column[i, j])
            block = stack[plane.number, rows[i] : rows[i] + rows.step, columns[j] : columns[j] + columns.step]
            assert plane.errors[i, j] == errors[index] == block.max()
            assert (plane.reference[i, j], plane.candidate[i, j]) == (reference[index], candidate[index])
    histogram = found.summary.histogram
    assert (histogram.equal, sum(histogram.failing)) == ((errors == 0).sum(), (errors > 0).sum())


def test_a_small_mismatch_outranks_a_large_error_that_is_allowed():
    found = look([[1000.0, 1.0]], [[1005.0, 1.1]], tolerance=Tolerance(0, 0.01), limits=Limits(1, 1, 1))
    assert worst_index(found) == (0, 1)


def test_the_histogram_counts_by_powers_of_two():
    candidate = [0, 0.25, 0.3, 0.5, 0.75, 2, np.nan, np.inf, np.nan]
    histogram = look([0] * 8 + [np.nan], candidate).summary.histogram
    assert (histogram.first, histogram.octaves) == (-2, 1)
    assert (histogram.passing, histogram.failing) == ((2, 1, 0, 0), (0, 1, 0, 1))
    assert (histogram.equal, histogram.nonfinite) == (2, 2)


def test_masked_values_are_neither_worst_nor_counted():
    found = look([0.0, 0, 0], [9.0, np.nan, 1], mask=np.array([False, False, True]))
    assert worst_index(found) == (2,)
    assert (found.summary.histogram.failing, found.summary.histogram.nonfinite) == ((1,), 0)
    assert shades.error_shades(found.planes[0], found.error_scale).tolist() == [[shades.MASKED] * 2 + [shades.RAMP - 1]]


def test_int64_is_not_rounded_through_a_float():
    plane = look([2**62, 2**62], [2**62, 2**62 + 1]).planes[0]
    assert (plane.errors.tolist(), plane.candidate.tolist()) == ([[0, 1]], [[2**62, 2**62 + 1]])


def test_a_nan_that_both_sides_share_survives_downsampling():
    values = np.zeros((50, 50))
    values[17, 33] = np.nan
    plane = look(values, values + 0.1, limits=Limits(25, 5, 1)).planes[0]
    assert np.argwhere(np.isnan(plane.reference)).tolist() == [[1, 3]]
    assert not plane.failing.any()


def test_the_least_mismatch_keeps_a_strong_colour_beside_a_huge_one():
    found = look([0.0] * 4, [0, 0.5, 0.51, 1e300])
    painted = shades.error_shades(found.planes[0], found.error_scale)
    assert painted.tolist() == [[0, shades.FIRST_FAILING - 1, shades.FIRST_FAILING, shades.RAMP - 1]]


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_an_attention_mask_does_not_flatten_the_scores(mask):
    scores = np.array([[-1.0, 0, 2] + [mask] * 27])
    scale, _ = shades.value_scales(look(scores, scores).planes[0])
    assert (scale.low, scale.high) == (-1, 2)


def test_the_sides_share_a_scale_unless_it_would_flatten_one():
    ramp = np.linspace(0, 1, 50)
    assert [scale.high for scale in shades.value_scales(look(ramp, ramp * 2).planes[0])] == [2, 2]
    assert [scale.high for scale in shades.value_scales(look(ramp, ramp * 255).planes[0])] == [1, 255]


def test_the_scale_covers_the_close_up_as_well_as_the_worst_of_each_cell():
    reference = np.tile(np.arange(100.0), (3, 100))
    view = TensorView(("reference", "candidate"), look(reference, reference * 2))  # each cell shows a 99
    assert {panels(view, plane)[0].scale.low for plane in (view.preview.planes[0], view.preview.close_up)} == {0}


@pytest.mark.parametrize("shape", [(4000, 4000), (16_000_000,), (4_000_000, 2, 2)])
def test_memory_does_not_follow_the_size(shape, monkeypatch):
    monkeypatch.setattr(blocks, "THREADS", 1)
    bad = tuple(length * 2 // 3 for length in shape)

    def with_one_fault(box):
        values = np.zeros(extent(box), np.float32)
        if all(part.start <= at < part.stop for part, at in zip(box, bad, strict=True)):
            values[tuple(at - part.start for part, at in zip(box, bad, strict=True))] = 1
        return values

    zeros = ComputedTensor(shape, np.float32, lambda box: np.zeros(extent(box), np.float32))
    tracemalloc.start()
    found = preview(Pair(zeros, ComputedTensor(shape, np.float32, with_one_fault)), HALF, ROOMY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert worst_index(found) == bad
    assert peak < 32e6  # half of one side


@given(st.lists(st.sampled_from([0.0, 0.25, 1.0, 3.0, np.nan, "shared"]), min_size=24, max_size=24), st.integers(5, 40))
def test_each_landmark_is_the_first_of_its_kind_however_the_tensor_is_cut(errors, budget):
    reference = np.array([np.nan if error == "shared" else 0.0 for error in errors]).reshape(2, 3, 4)
    candidate = np.array([np.nan if error == "shared" else error for error in errors]).reshape(2, 3, 4)
    finite = np.nan_to_num(candidate)
    places = {
        "worst": (finite == finite.max()) & (finite > 0),
        "stray": np.isnan(candidate) & ~np.isnan(reference),
        "shared": np.isnan(reference),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BUDGET", budget)
        found = look(reference, candidate)
    expected = {kind: tuple(np.argwhere(where)[0]) for kind, where in places.items() if where.any()}
    assert {each.kind: each.index for each in found.summary.landmarks} == expected
    if expected.keys() >= {"worst", "stray"}:
        first = "stray" if places["stray"].sum() > (finite > 0.5).sum() else "worst"
        assert found.planes[0].number == expected[first][0]
