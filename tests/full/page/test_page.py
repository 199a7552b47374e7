"""The page in Chromium: what it shows. test_navigation.py finds its way about."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from compare_tensors.report.page import notebook
from compare_tensors.report.text import lines
from compare_tensors.results import Unchecked
from compare_tensors.results.graph import SourceLine, WrongSide
from compare_tensors.results.ports import PortCulprit
from compare_tensors.results.run_findings import NarrowArithmetic, Scope
from compare_tensors.results.runtimes import RuntimeUse
from tests.full.page.steps import COUNT_PIXELS, DARKEST_RED, MAGENTA, hover, names, reading
from tests.pictures import records
from tests.pictures.cases import AWKWARD, NOTHING_TO_DRAW, RAMP, changed


def a_set():
    pairs = {"conv10": (RAMP, RAMP + 3), "conv2": (RAMP, RAMP), "norm": (RAMP, RAMP + 40), "head": (RAMP, RAMP[0])}
    return records.named(pairs, only_reference=("lost",), unchecked=(Unchecked("torn", "The file is cut off."),))


def test_any_pair_is_shown_under_the_terminal_s_verdict(show):
    for case, arrays in AWKWARD.items():
        comparison = records.lone(*arrays)
        page = show(comparison)
        assert page.locator("h1").text_content() == lines(comparison)[0]
        panels = 0 if case in NOTHING_TO_DRAW else {"one-empty": 1, "shapes": 2, "ranks": 2}.get(case, 3)
        assert page.locator("canvas").count() == panels, case
        assert "undefined" not in page.locator("main").inner_text(), case


def test_the_pointer_reads_all_three_panels_and_the_slider_changes_the_slice(show):
    candidate = RAMP.astype(np.float32)
    candidate[1, 2, 9] = 0.1
    page = show(records.lone(RAMP.astype(np.float32), candidate))
    assert reading(page) == ["[1, 2, 9]", "153", "0.1", "-152.9"]
    hover(page, "reference", 7.5 / 10, 3.5 / 12)
    assert reading(page) == ["[1, 7, 3]", "207", "207", "0"]
    assert len({cursor.get_attribute("style") for cursor in page.locator(".cursor").all()}) == 1
    expect(page.locator(".standing")).to_have_text("within tolerance")
    page.mouse.down()
    page.mouse.up()
    page.get_by_role("slider").fill("2")
    assert reading(page) == ["[2, 7, 3]", "327", "327", "0"]
    page.get_by_role("button", name="Jump to worst").click()
    assert reading(page)[0] == "[1, 2, 9]"
    expect(page.locator(".standing")).to_have_text("outside tolerance")
    expect(page.locator(".note")).to_have_text("Each cell is one exact value.")
    expect(page.get_by_role("img", name="Histogram of errors")).to_be_visible()


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        ([0, 2**62 + 1], [0, 2**62 + 2], ["4611686018427387905", "4611686018427387906", "+1"]),
        ([True, True], [True, False], ["true", "false", "-1"]),
        ([0, 1 + 2j], [0, 4 - 2j], ["1+2j", "4-2j", "5"]),
        ([0, 1 / 3], [0, -np.inf], ["0.3333333333333333", "-inf", "-inf"]),
    ],
)
def test_values_are_exact(show, reference, candidate, expected):
    assert reading(show(records.lone(np.array(reference), np.array(candidate)))) == ["[1]", *expected]


def test_a_huge_tensor_says_it_is_downsampled_and_keeps_its_bad_pixel(show):
    reference = np.arange(2000 * 3000, dtype=np.int32).reshape(1, 2000, 3000, 1)
    candidate = reference.copy()
    candidate[0, 1234, 777, 0] += 1
    page = show(records.lone(reference, candidate))
    expect(page.locator(".note")).to_contain_text("Downsampled")
    assert page.locator(".error canvas").evaluate(COUNT_PIXELS, DARKEST_RED) >= 9
    assert reading(page) == ["[0, 1234, 777, 0]", "3702777", "3702778", "+1"]
    hover(page, "error", 0.9, 0.9)
    index, value, *_ = reading(page)
    assert int(value) == reference[tuple(map(int, index.strip("[]").split(",")))]
    page.get_by_role("button", name="Exact close-up").click()
    page.locator(".panels").press("ArrowRight")
    assert reading(page) == ["[0, 1234, 778, 0]", "3702778", "3702778", "0"]


def test_nan_has_its_own_colour_and_masked_values_are_named(show):
    page = show(records.lone(RAMP, changed(RAMP, np.nan), RAMP % 120 > 0))
    assert [canvas.evaluate(COUNT_PIXELS, MAGENTA) > 0 for canvas in page.locator("canvas").all()] == [
        False,
        True,
        True,
    ]
    hover(page, "error", 0.05, 0.05)
    expect(page.locator(".standing")).to_have_text("masked out")


def test_the_table_sorts_filters_and_opens_a_tensor(show):
    page = show(a_set())
    assert names(page) == ["conv10", "conv2", "norm", "head", "lost", "torn"]
    page.get_by_role("button", name="Relative L2").click()
    assert names(page) == ["head", "norm", "conv10", "conv2", "lost", "torn"]
    page.get_by_role("button", name="Relative L2").click()
    assert names(page) == ["conv2", "conv10", "norm", "head", "lost", "torn"]
    page.get_by_role("button", name="Name").click()
    page.get_by_role("searchbox").fill("CONV")
    assert names(page) == ["conv2", "conv10"]
    expect(page.locator("#count")).to_have_text("2 of 6")
    page.locator("#status").select_option("not checked")
    expect(page.locator("#table")).to_contain_text("No tensor fits")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("cell", name="torn").click()
    expect(page.locator("#detail")).to_contain_text("The file is cut off.")


def test_the_keyboard_alone_reaches_a_value(show):
    page = show(a_set())

    def tab_to(selector):
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#trend svg")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#trend .tip")).to_contain_text("conv2")
    tab_to("#table tr")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail:has(.panels:focus) h2")).to_have_text("norm")
    for key in ("PageDown", "ArrowDown", "+", "Shift+ArrowRight"):
        page.keyboard.press(key)
    assert reading(page) == ["[1, 1, 10]", "142", "182", "+40"]
    page.keyboard.press("w")
    assert reading(page)[0] == "[0, 0, 0]"


def test_a_graph_marks_its_culprits_and_opens_their_replays(show):
    page = show(records.graph(1000, shape=(8, 8), faults=(30, 700)))
    expect(page.locator("#trend .mark")).to_have_text(["node30", "node700"])
    expect(page.locator("#detail h2")).to_have_text("node30, replayed on the same inputs")
    plot = page.locator("#trend svg")
    plot.scroll_into_view_if_needed()
    diamonds = plot.locator(".flagged").bounding_box()
    page.mouse.move(diamonds["x"] + diamonds["width"] - 4, diamonds["y"] + 6)
    expect(page.locator("#trend .tip")).to_contain_text("Resize node700")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#detail h2")).to_have_text("node700, replayed on the same inputs")
    expect(page.locator("tr[aria-current] .name")).to_have_text("node700_out")
    page.get_by_role("button", name="Show with inherited error").click()
    expect(page.locator("#detail h2")).to_have_text("node700_out")
    page.locator("#causes").get_by_role("button", name="node30").click()
    expect(page.locator("#detail h2")).to_contain_text("node30")
    page.locator("tr[aria-current]").press("End")
    expect(page.locator("#detail h2")).to_have_text("node999_out")


def test_a_resize_shows_its_calls_and_coordinates(show):
    page = show(records.resize())
    expect(page.get_by_role("cell", name="interpolate(x, size=(32, 32))")).to_be_visible()
    expect(page.locator("#coordinates svg")).to_have_count(3)
    expect(page.locator("#coordinates figure").first).to_contain_text("expectedmeasured")


def test_a_hostile_name_stays_text(show):
    page = show(records.graph(40, faults=(5,), prefix=records.HOSTILE))
    page.locator("#trend svg").hover()
    page.get_by_role("searchbox").fill("</script><b> имя7_")
    page.locator("#table td.name").click()
    for place in ("#table td.name", "#detail h2", "#causes h3", "#trend .mark", "#trend .tip"):
        expect(page.locator(place)).to_contain_text("onerror=alert(1)>")
    expect(page.locator("#detail h2")).to_contain_text(r"\x1b[2J\u202e\udc80 中文 имя7_out")
    assert page.locator("b, img").count() == 0


def test_the_theme_follows_the_system_until_it_is_switched(show):
    page = show(records.lone(RAMP, changed(RAMP)))
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 27)")
    expect(page.locator("#theme")).to_have_text("Light theme")
    assert page.locator(".error canvas").evaluate(COUNT_PIXELS, DARKEST_RED) == 0
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert page.locator(".error canvas").evaluate(COUNT_PIXELS, DARKEST_RED) > 0


def test_a_narrow_screen_needs_no_sideways_scrolling(show):
    page = show(records.graph(50, prefix="/a/long/path/to/a/layer/" * 4))
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("html")).to_have_js_property("scrollWidth", 390)


def test_the_page_works_within_a_notebook_cell(show):
    page = show(a_set(), lambda comparison: "<!doctype html><meta charset=utf-8>" + notebook(comparison))
    frame = page.frame_locator("iframe")
    frame.get_by_role("cell", name="norm").click()
    expect(frame.locator(".error output")).to_have_text("+40")


@pytest.mark.parametrize(("verdict", "status"), [("differ", "differs"), ("incomplete", "incomplete")])
def test_an_error_that_no_single_value_shows_is_drawn_under_its_own_status(show, verdict, status):
    page = show(records.subtle(verdict))
    expect(page.locator("#detail .status")).to_have_text(status)
    expect(page.locator("#status")).to_contain_text(f"{status} (1)")
    expect(page.locator(".readout .standing")).to_have_text("within tolerance")
    assert page.locator(".panel.error canvas").evaluate(COUNT_PIXELS, [0xFD, 0xE7, 0x25])


def test_it_tells_the_runtime_the_run_s_cause_the_wrong_side_and_both_source_lines(show):
    comparison = records.graph(50)
    theirs = SourceLine("model.up", "original.py", 7, "self.up(x)")
    culprits = tuple(
        PortCulprit(**vars(each) | {"wrong_side": WrongSide.REFERENCE}, reference_source=theirs)
        for each in comparison.graph.culprits
    )
    runtime = RuntimeUse("openvino", "2026.5", {"threads": 1}, 3)
    graph = replace(comparison.graph, culprits=culprits, precision="bf16", runtime=runtime)
    page = show(replace(comparison, graph=graph, findings=(NarrowArithmetic("candidate", "bf16", Scope.ALL),)))
    expect(page.locator(".sides dd")).to_contain_text(["bf16", "openvino 2026.5, threads=1"])
    expect(page.locator(".cause")).to_contain_text(
        ["the candidate rounds its values to bf16", "the reference is wrong"]
    )
    expect(page.locator(".source")).to_contain_text(["model.py:30", "model.py:45", "original.py:7"])


def test_shares_of_the_outputs_error_are_drawn_and_order_the_table(show):
    comparison = records.graph(9, faults=())
    shares = {2: 0.25, 6: 0.7, 7: 0.05}
    steps = tuple(replace(step, share=shares.get(at)) for at, step in enumerate(comparison.graph.steps))
    page = show(replace(comparison, graph=replace(comparison.graph, steps=steps)))
    assert names(page)[:3] == ["node6_out", "node2_out", "node7_out"]
    page.get_by_text("25%: node2").click()
    expect(page.locator("#detail h2")).to_have_text("node2_out")


def test_a_member_says_what_structure_its_error_has(show):
    values = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    page = show(records.named({"same": (values, values), "gained": (values, values * np.float32(1.02))}))
    expect(page.locator("#detail")).to_contain_text("The candidate is 2% too large")


def test_a_culprit_that_has_no_other_result_gets_a_row(show):
    comparison = records.graph(50)
    page = show(replace(comparison, tensors=comparison.tensors[-1:]))  # as a port keeps only its outputs
    assert [name.partition(",")[0] for name in names(page)] == ["node30", "node45", "node49_out"]
    page.locator("#trend .mark", has_text="node45").click()
    expect(page.locator("tr[aria-current] .name")).to_contain_text("node45")
