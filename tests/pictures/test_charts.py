import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_tensors.preview import shades
from compare_tensors.report.visual import axes
from compare_tensors.report.visual.charts import trend_chart
from compare_tensors.report.visual.palette import DARK, LIGHT
from compare_tensors.results import Comparison
from compare_tensors.results.graph import GraphResult, Step

# Linear RGB as seen without red or without green cones: Machado, Oliveira and Fernandes (2009), severity 1.
VISIONS = {
    "ordinary": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}


def linear(colours):
    return (np.asarray(colours) / 255) ** 2.2


@given(st.lists(st.floats(min_value=0) | st.just(math.nan), min_size=1))
def test_errors_of_any_size_keep_their_order_on_the_axis(errors):
    axis = axes.error_sizes(errors)
    heights = axis.place(np.sort(errors))
    assert (np.diff(heights) >= 0).all()
    assert 0 <= heights[0] <= heights[-1] <= 1 + 1e-12
    assert axis.ticks


def test_a_tick_lies_where_its_value_does():
    for axis in (
        axes.error_sizes([0, 3e-7, 0.2, math.nan]),
        axes.positions(40, 2600),
        axes.counts(7),
        axes.counts(10**6),
    ):
        assert len(axis.ticks) >= 3
        for at, label in axis.ticks:
            assert axis.place(float(label.replace(",", ""))) == pytest.approx(at)


def test_unmeasured_nodes_are_left_out_but_an_unmeasured_culprit_is_marked():
    steps = (Step("a", "Relu", "a", 0, 0), Step("b", "Relu", "b", None, None), Step("c", "Pad", "c", None, None, True))
    chart = trend_chart(Comparison(graph=GraphResult(3, 2, (), steps)))
    assert [series.x.tolist() for series in chart.series] == [[1 / 6], [1 / 6], [5 / 6]]
    assert chart.marks == ((5 / 6, 1.0, ("c",)),)


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("theme", [LIGHT, DARK])
def test_colour_blind_readers_tell_passing_failing_and_nan_apart(theme, vision):
    values, errors = (
        255 * np.clip(linear(table) @ np.transpose(VISIONS[vision]), 0, 1) ** (1 / 2.2)
        for table in (theme.colours("value"), theme.colours("error"))
    )
    for kinds in (
        (values[: shades.RAMP], values[[shades.NAN]], values[[shades.INFINITE]]),
        (errors[: shades.FIRST_FAILING], errors[shades.FIRST_FAILING : shades.RAMP], errors[[shades.NAN]]),
    ):
        for one, other in itertools.combinations(kinds, 2):
            assert np.linalg.norm(one[:, None] - other, axis=2).min() > 60


@pytest.mark.parametrize("theme", [LIGHT, DARK])
def test_text_has_the_contrast_that_wcag_asks(theme):
    def luminance(role):
        return linear(list(bytes.fromhex(theme.inks[role][1:]))) @ (0.2126, 0.7152, 0.0722) + 0.05

    for ink, ground in itertools.product(
        ("text", "muted", "accent", "differ", "match", "incomplete"), ("paper", "panel")
    ):
        assert max(luminance(ink) / luminance(ground), luminance(ground) / luminance(ink)) >= 4.5
