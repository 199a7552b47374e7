"""Finding one's way about the page, as a new user would."""

import shlex
from itertools import combinations

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import compare_tensors as ct
from tests.full.page.steps import hover, names, reading
from tests.pictures import records
from tests.pictures.cases import RAMP, changed
from tests.pictures.encoder import NORM, encoder

FAILING_COLUMNS = """canvas => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, canvas.height >> 2, canvas.width, 1);
  return data.filter((red, at) => at % 4 === 0 && red - data[at + 2] > 50).length;
}"""


def column_and_nans(side):
    reference = np.ones((1, 6, side, side), np.float32)
    reference[0, 4, 7, -1] = 9
    candidate = reference.copy()
    candidate[0, 4, :, -1] = 0
    candidate[0, 1, 2, 3] = np.nan
    reference[0, 0, 5, 5] = candidate[0, 0, 5, 5] = np.nan
    return records.lone(reference, candidate)


def layers(count=500, first=412):
    pairs = {f"layer{at}": (RAMP[:2], RAMP[:2] + (at >= first) * (at - first + 1)) for at in range(count)}
    return records.named(pairs)


def click_stem(page, number, count):
    plot = page.get_by_role("application", name="Largest error of each slice")
    width = plot.bounding_box()["width"]
    plot.click(position={"x": 52 + (width - 60) * (number + 0.5) / count, "y": 100})


def index(page):
    return page.locator(".index")


@pytest.mark.parametrize("side", [20, 600], ids=["exact", "downsampled"])
def test_it_opens_on_the_column_and_the_nan_the_largest_error_and_each_stem_can_be_clicked(show, side):
    page, worst = show(column_and_nans(side)), f"[0, 4, 7, {side - 1}]"
    assert reading(page) == [worst, "9", "0", "-9"]
    for name, expected in [
        ("Jump to NaN", "[0, 1, 2, 3]"),
        ("Jump to worst", worst),
        ("Jump to shared NaN", "[0, 0, 5, 5]"),
        (f"9 at {worst}", worst),
        ("2 NaN", "[0, 1, 2, 3]"),
    ]:
        page.get_by_role("button", name=name).click()
        expect(index(page)).to_have_text(expected)
    for number in range(6):
        click_stem(page, number, 6)
        expect(page.locator(".slice .name")).to_have_text(f"[0, {number}, :, :]")


def test_a_shared_nan_is_never_the_worst_even_in_the_same_cell(show):
    reference = np.ones((2000, 2000), np.float32)
    reference[0, 0] = np.nan
    candidate = reference.copy()
    candidate[0, 1] += 0.25
    page = show(records.lone(reference, candidate, atol=1))
    page.get_by_role("button", name="Jump to worst").click()
    assert reading(page) == ["[0, 1]", "1", "1.25", "+0.25"]


@pytest.mark.parametrize("width", [1280, 420])
def test_no_two_names_read_the_same_and_no_labels_collide(show, width):
    page = show(ct.compare(encoder(), encoder({2: 0.1, 3: 0.2})).comparison)
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_function("() => [...document.querySelectorAll('.mark')].every(m => m.getBBox().x < innerWidth - 50)")
    assert len(set(names(page))) == len(names(page)) > 12
    assert page.locator("#table td.name").evaluate_all("cells => cells.every(c => c.scrollWidth <= c.clientWidth)")
    for layer in (2, 3):
        expect(page.locator("#trend .mark", has_text=f"layer.{layer}")).to_have_count(1)
    boxes = [mark.bounding_box() for mark in page.locator("#trend .mark").all()]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= width for box in boxes)
    assert all(abs(one["y"] - other["y"]) >= 16 for one, other in combinations(boxes, 2))


def test_a_label_opens_the_tensor_that_it_names(show):
    page = show(layers())
    for label in ("worst: layer499", "first: layer412"):
        page.get_by_text(label).click()
        expect(page.locator("#detail h2")).to_have_text(label.split()[1])


def test_the_advice_for_a_model_s_matching_tensor_leads_to_its_heatmaps(show, run, tmp_path):
    onnx.save(encoder(), tmp_path / "a.onnx")
    onnx.save(encoder({0: 1.2e-5, 4: 0.2}), tmp_path / "b.onnx")

    def open_row(*options):
        run("compare-tensors", "a.onnx", "b.onnx", "--atol", "1e-3", "--html", "out.html", *options)
        page = show(None, lambda _: (tmp_path / "out.html").read_text())
        page.locator(f"td[title='{NORM.format(1)}_output_0'], td:text-is('{NORM.format(1)}_output_0')").click()
        expect(page.locator("#detail .status")).to_have_text("matches")
        return page

    page = open_row(*shlex.split(open_row().locator(".reason code").inner_text()))
    expect(page.locator("canvas")).to_have_count(3)


@pytest.mark.parametrize("way", ["row", "culprit", "overview"])
def test_the_heatmaps_take_the_focus_and_come_into_view(show, way):
    page = show(records.graph(50, shape=(40, 40)))
    page.set_viewport_size({"width": 1280, "height": 600})
    if way == "culprit":
        page.locator("#causes").get_by_role("button", name="node45").click()
    else:
        page.locator("tr[aria-current]" if way == "row" else "#trend svg").press("Enter")
    expect(page.locator(".panels")).to_be_focused()
    expect(page.locator(".panels")).to_be_in_viewport(ratio=0.99)
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator(".panels")).to_be_focused()
    for key in ["Shift+ArrowUp", "Shift+ArrowLeft"] * 4 + ["ArrowRight", "+"]:
        page.keyboard.press(key)
    expect(index(page)).to_have_text("[0, 1]")
    expect(page.locator(".note")).to_contain_text("Zoomed 4")


def test_a_click_on_a_row_shows_its_heatmaps_and_keeps_the_row(show):
    page = show(records.graph(50))
    page.get_by_role("cell", name="node33_out").click()
    expect(page.locator(".panels")).to_be_in_viewport(ratio=0.5)
    expect(page.locator("tr[aria-current]")).to_be_in_viewport()


@pytest.mark.parametrize("by_key", [False, True])
def test_zoom_is_on_the_cell_that_was_clicked(show, by_key):
    values = np.arange(6400.0).reshape(80, 80)
    page = show(records.lone(values, changed(values)))
    hover(page, "reference", 50.5 / 80, 20.5 / 80)
    page.mouse.down()
    page.mouse.up()
    hover(page, "error", 0.01, 0.99)
    expect(index(page)).to_have_text("[0, 79]")
    if by_key:
        page.keyboard.press("+")
    else:
        page.get_by_role("button", name="Zoom in").click()
    expect(index(page)).to_have_text("[50, 20]")
    hover(page, "error", 20.5 / 40, 20.5 / 40)
    expect(index(page)).to_have_text("[50, 20]")


@pytest.mark.parametrize("status", ["only in reference", "only in candidate", "not checked"])
def test_it_opens_on_a_missing_or_unreadable_member_in_its_place(show, tmp_path, status):
    for side in ("reference", "candidate"):
        (tmp_path / side).mkdir()
        for at in range(1, 12):
            if at != 9 or side in status or status == "not checked":
                np.save(tmp_path / side / f"layer{at}", RAMP + at)
    if status == "not checked":
        (tmp_path / "candidate/layer9.npy").write_bytes((tmp_path / "candidate/layer9.npy").read_bytes()[:200])
    page = show(ct.compare(tmp_path / "reference", tmp_path / "candidate").comparison)
    assert names(page) == [f"layer{at}" for at in range(1, 12)]
    expect(page.locator("#detail h2")).to_have_text("layer9")
    expect(page.locator("#detail .status")).to_have_text(status)
    expect(page.locator("#trend .mark")).to_have_text(f"{status}: layer9")


def test_figures_beside_a_nan_say_that_they_are_of_the_finite_values(show):
    page = show(records.named({"alone": (RAMP, changed(RAMP, np.nan)), "also": (RAMP, changed(RAMP * 1.5, np.nan))}))
    expect(page.locator(".facts")).to_contain_text("Finite valuesall 359 identical")
    expect(page.locator(".facts")).not_to_contain_text("Largest error")
    expect(page.locator("tr[aria-current] td").last).to_have_text("0 where finite")
    page.get_by_role("cell", name="also").click()
    expect(page.locator(".facts")).to_contain_text("Relative L2 over finite values0.5")
    expect(page.locator("tr[aria-current] td").last).to_have_text("0.5 where finite")


def test_the_view_survives_a_reload_back_and_being_sent(show):
    page = show(layers(30, first=10))

    def view():
        page.wait_for_selector("body[data-ready]")
        return page.locator("#detail h2").inner_text(), names(page), reading(page), page.locator(".note").inner_text()

    page.get_by_role("searchbox").fill("layer2")
    page.locator("#status").select_option("differs")
    page.get_by_role("button", name="Relative L2").click()
    page.get_by_role("cell", name="layer25").click()
    expect(page.locator("#detail h2")).to_have_text("layer25")
    for key in ("PageDown", "ArrowDown", "+"):
        page.locator(".panels").press(key)
    page.wait_for_url("**zoom=2")
    before, address = view(), page.url
    assert before[1] == [f"layer{at}" for at in range(29, 19, -1)]
    page.reload()
    assert view() == before
    page.get_by_role("cell", name="layer21").click()
    page.wait_for_url("**tensor=layer21**")
    page.go_back()
    expect(page.locator("#detail h2")).to_have_text("layer25")
    assert view() == before
    page.goto("about:blank")
    page.goto(address)
    assert view() == before
    expect(page.locator(".panels")).to_be_in_viewport()


def test_an_address_that_does_not_fit_is_ignored(show):
    page = show(layers(5, first=2))
    for view in ("tensor=lost&sort=-size&status=odd&at=9,x&axes=7", "at=1,999,999&zoom=1e99&close-up=x&theme=%"):
        page.goto(f"{page.url.partition('#')[0]}#{view}")
        expect(page.locator("body[data-ready] #detail h2")).to_have_text("layer2")
        assert len(names(page)) == 5


def test_a_wrong_column_of_one_pixel_is_thick_and_stands_off_the_frame(show):
    reference = np.ones((512, 512), np.float32)
    page = show(records.lone(reference, reference * (np.arange(512) < 511)))
    assert page.locator(".error canvas").evaluate(FAILING_COLUMNS) >= 4
    canvas, frame = (page.locator(f".error {part}").bounding_box() for part in ("canvas", ".frame"))
    assert frame["x"] + frame["width"] - canvas["x"] - canvas["width"] >= 5


@pytest.mark.parametrize("shape", [(3, 10, 12), (70, 300, 210)], ids=["whole", "large"])
def test_other_axes_can_be_drawn(show, shape):
    reference = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    candidate = reference.copy()
    candidate[1, 4, 9] += 5
    page = show(records.lone(reference, candidate))
    for axes, label, below in (("0,2", "[:, 4, :]", (2, 4, 9)), ("0,1", "[:, :, 9]", (2, 4, 9))):
        page.get_by_label("Axes drawn").select_option(axes)
        page.get_by_role("button", name="Jump to worst").click()
        expect(page.locator(".slice .name")).to_have_text(label)
        page.keyboard.press("ArrowDown")
        assert reading(page)[:2] == [str(list(below)), str(reference[below])]


def test_a_scalar_or_an_identical_pair_is_told_and_not_drawn(show):
    page = show(records.named({"loss": (np.array(1.5), np.array(2.25)), "same": (RAMP, RAMP)}))
    expect(page.locator(".reason")).to_have_text("The reference is 1.5. The candidate is 2.25.")
    page.get_by_role("cell", name="same").click()
    expect(page.locator(".reason")).to_have_text("Every value is identical, so there is nothing to draw.")
    expect(page.locator("canvas")).to_have_count(0)
