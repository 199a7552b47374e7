import io
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from PIL import Image

import compare_tensors as ct
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.report import Report
from compare_tensors.report.heatmap import save_heatmap
from compare_tensors.report.text import lines
from compare_tensors.results import Comparison
from compare_tensors.results.resize import ResizeResult, Table
from tests.pictures import records
from tests.pictures.cases import AWKWARD, RAMP, changed
from tests.pictures.encoder import encoder

pytestmark = pytest.mark.filterwarnings("error")

MAGENTA, DARKEST_RED, BRIGHTEST_YELLOW = (0xFF, 0x2F, 0xE0), (0x4D, 0x0A, 0x12), (0xFD, 0xE7, 0x25)


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Gives the picture's pixels, and all that is written on it."""

    def draw_comparison(comparison):
        written, write = [], RendererAgg.draw_text

        def text(renderer, context, x, y, words, *arguments, **keywords):
            assert not keywords.get("ismath")
            written.append(words)
            write(renderer, context, x, y, words, *arguments, **keywords)

        monkeypatch.setattr(RendererAgg, "draw_text", text)
        save_heatmap(comparison, tmp_path / "out.png")
        with Image.open(tmp_path / "out.png") as image:
            return np.asarray(image.convert("RGB")), " ".join(text.strip() for text in written if text.strip())

    return draw_comparison


def where(pixels, colour):
    return np.argwhere((pixels == colour).all(axis=2))


@pytest.mark.parametrize("case", AWKWARD)
def test_any_pair_is_drawn_under_the_terminal_s_verdict(draw, case):
    comparison = records.lone(*AWKWARD[case])
    _, text = draw(comparison)
    assert lines(comparison)[0] in text
    assert Report(comparison).figure().texts[0].get_text() == f"{comparison.verdict.upper()}:"
    assert ("The tensors are empty." if case == "empty" else "Candidate") in text


def test_one_bad_pixel_of_a_huge_tensor_shows_where_it_lies(draw):
    reference = np.zeros((3000, 3000), np.float32)
    candidate = reference.copy()
    candidate[2250, 750] = 1
    pixels, text = draw(records.lone(reference, candidate))
    panel = where(pixels[:680, 1100:], (0xF7, 0xF8, 0xFA))
    corner, side = panel.min(axis=0), np.ptp(panel[:, 1])
    speck = where(pixels[: corner[0] + side, 1100:], DARKEST_RED)
    assert len(speck) >= 4
    assert (speck.mean(axis=0) - corner) / side == pytest.approx([0.75, 0.25], abs=0.01)
    assert "Worst at [2250, 750]: reference 0.0, candidate 1.0." in text
    assert "Downsampled" in text


def test_nan_has_a_colour_that_nothing_else_has(draw):
    assert not len(where(draw(records.lone(RAMP, changed(RAMP)))[0], MAGENTA))
    thirds = where(draw(records.lone(RAMP, changed(RAMP, np.nan)))[0], MAGENTA)[:, 1] * 3 // 1640
    assert set(thirds) == {1, 2}  # the candidate and the error


@pytest.mark.parametrize(("axes", "label"), [((0, 1, 2, 3), "[0, 41, :, :]"), ((0, 2, 3, 1), "[0, :, :, 41]")])
def test_the_worst_channel_is_shown_and_named(draw, axes, label):
    reference = np.zeros((1, 64, 20, 20))
    candidate = reference.copy()
    candidate[0, 7], candidate[0, 41, 3, 3] = 1, 2
    _, text = draw(records.lone(reference.transpose(axes), candidate.transpose(axes)))
    assert f"Slice {label}, the worst of 64." in text


def test_names_stay_text(draw):
    comparison = records.named({records.HOSTILE: (RAMP, changed(RAMP)), "b" * 5000: (RAMP, RAMP)}, reference="$a^$")
    _, text = draw(comparison)
    assert r"$\frac{$" in text
    assert r"\u4e2d\u6587 имя" in text
    assert text.isprintable()


def test_a_set_names_the_first_and_the_worst(draw):
    _, text = draw(
        records.named({"a": (RAMP, RAMP), "b": (RAMP, RAMP + 9), "c": (RAMP, RAMP[0]), "d": (RAMP, RAMP + 1)})
    )
    assert all(part in text for part in ("position in the set", "first: b", "worst: c", "∞"))


def test_a_graph_shows_both_errors_and_the_first_culprit_s_replay(draw):
    _, text = draw(records.graph(50))
    assert all(part in text for part in ("added by the node", "accumulated", "node30, node45 (Resize): The scale"))
    assert "node30, replayed on the same inputs" in text


def test_a_resize_shows_expected_against_measured(draw):
    _, text = draw(records.resize())
    assert all(part in text for part in ("Axis 2: source coordinate", "expected", "measured", "Axis 3"))
    assert "up to 11.2 input pixels" in text  # at i = 7: 14.5 for 3.25


def test_nothing_paired_is_still_a_picture(draw):
    _, text = draw(Comparison(only_reference=("lost",), only_candidate=("new",)))
    assert "1 tensor only in the reference: lost" in text


def test_values_that_are_gone_are_said_to_be(draw):
    def vanished():
        raise ReadError("a.npy: No such file or directory")

    comparison = records.lone(RAMP, changed(RAMP))
    for reopen, reason in ((None, "were not kept"), (vanished, "a.npy: No such file")):
        assert reason in draw(replace(comparison, tensors=(replace(comparison.tensors[0], reopen=reopen),)))[1]


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"out\.png: cannot be written"):
        save_heatmap(records.lone(RAMP, RAMP), tmp_path / "missing" / "out.png")


def test_values_that_changed_after_the_verdict_are_not_drawn_under_it(draw):
    candidate = changed(RAMP)
    comparison = records.lone(RAMP, candidate)
    candidate[...] = RAMP
    assert "have changed since they were compared" in draw(comparison)[1]


def test_of_equal_errors_the_picture_names_the_one_that_the_terminal_does(draw):
    reference = np.zeros((20, 20, 3))
    candidate = reference.copy()
    candidate[2, 2, 2] = candidate[9, 9, 0] = 1
    comparison = records.lone(reference, candidate)
    assert "[2, 2, 2]" in "".join(lines(comparison))
    assert "Worst at [2, 2, 2]" in draw(comparison)[1]


def test_a_json_null_that_stands_for_an_infinity_is_no_mismatch(run, tmp_path):
    np.save(tmp_path / "a.npy", np.array([1, np.inf, 3], np.float32))
    (tmp_path / "b.json").write_text("[1, null, 3]")
    run("compare-tensors", "a.npy", "b.json", "--heatmap", "out.png", code=0)
    with Image.open(tmp_path / "out.png") as image:
        assert set(where(np.asarray(image.convert("RGB")), MAGENTA)[:, 1] * 3 // 1640) == {
            1
        }  # the candidate, and not the error


def test_a_job_that_judges_nothing_has_no_verdict_and_shows_its_table(draw):
    table = Table("Cases", (), (("linear", "12 written"), ("cubic", "")))
    _, text = draw(Comparison(resize=ResizeResult("wrote: 12 cases", tables=(table,), judges=False)))
    assert text == "wrote: 12 cases Cases linear 12 written cubic"


@pytest.mark.parametrize("verdict", ["differ", "incomplete"])
def test_an_error_that_no_single_value_shows_is_not_faint(draw, verdict):
    comparison = records.subtle(verdict)
    pixels, text = draw(comparison)
    assert "Absolute error, no single value outside" in text
    assert len(where(pixels[:, 1100:], BRIGHTEST_YELLOW)) > 400  # the cell of the largest error, 22 pixels a side


def test_an_incomplete_tensor_neither_differs_nor_matches(draw):
    pixels, text = draw(records.subtle("incomplete"))
    assert "INCOMPLETE: gained" in text
    assert "incomplete" in text.split()
    assert "differs" not in text
    assert not len(where(pixels, (0xC2, 0x41, 0x0C)))


def test_a_notebook_is_given_the_picture_that_is_saved(tmp_path):
    report = Report(records.graph(50))
    report.save_heatmap(tmp_path / "out.png")
    figure = report.figure()
    assert isinstance(figure, Figure)
    assert figure._repr_png_() == (tmp_path / "out.png").read_bytes()


@pytest.mark.parametrize("form", ["png", "svg", "pdf"])
def test_the_figure_can_be_saved_as_matplotlib_saves_any(form):
    figure = Report(records.named({records.HOSTILE: (RAMP, changed(RAMP)), "b": (RAMP, RAMP)})).figure()
    file = io.BytesIO()
    figure.savefig(file, format=form, dpi=100, bbox_inches="tight")
    assert form.encode() in file.getvalue()[:200].lower()


def test_the_user_s_settings_neither_spoil_the_picture_nor_are_changed():
    report = Report(records.graph(50))
    plain = report.figure()._repr_png_()
    settings = {
        "text.usetex": True,
        "image.origin": "lower",
        "figure.facecolor": "black",
        "figure.autolayout": True,
        "axes.grid": True,
        "savefig.dpi": 10,
        "path.sketch": (1, 100, 2),
    }
    with matplotlib.rc_context(settings):
        before = matplotlib.rcParams.copy()
        assert report.figure()._repr_png_() == plain
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_long_text_of_wide_letters_stays_on_the_figure():
    table = Table("W" * 300, (), (("a", "i " * 100 + "W" * 2000),))
    figure = Report(Comparison(resize=ResizeResult("M " * 900, tables=(table,), verdict="differ"))).figure()
    assert max(text.get_window_extent().x1 for text in figure.texts) < figure.bbox.x1


def test_a_stray_nan_does_not_hide_a_wrong_column(draw):
    candidate = RAMP.copy()
    candidate[2, :, -1], candidate[0, 1, 1] = 0, np.nan
    _, text = draw(records.lone(RAMP, candidate))
    assert all(part in text for part in ("Slice [2, :, :]", "Worst finite at [2, 9, 11]", "NaN at [0, 1, 1]"))


def test_long_names_keep_their_layers_in_the_terminal_and_the_picture(draw):
    comparison = ct.compare(encoder(), encoder({2: 0.1, 3: 0.2})).comparison
    for text, times in (("\n".join(lines(comparison)), 1), (draw(comparison)[1], 2)):
        assert text.count("layer.3/") >= times <= text.count("layer.2/")
