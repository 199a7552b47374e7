"""The page in the system's Firefox, through Mozilla's own driver, since Playwright needs a build of its own."""

import shutil

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from compare_tensors.report.page import notebook, render
from tests.full.page.steps import COUNT_PIXELS, DARKEST_RED
from tests.pictures import records
from tests.pictures.cases import AWKWARD, NOTHING_TO_DRAW, RAMP, changed

# It goes before the page's security policy, which admits no other script.
NOTE_ERRORS = """<head><script>
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
  addEventListener(kind, (event) => (document.documentElement.dataset.trouble = event.message ?? event.reason ?? kind));
}
</script>"""


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    assert binary, "these tests need Firefox on PATH: apt-get install firefox-esr"
    folder = str(tmp_path_factory.mktemp("firefox"))
    driver = Marionette(bin=binary, port=0, headless=True, workspace=folder, gecko_log=folder)
    driver.start_session()
    driver.set_window_rect(width=1280, height=900)
    driver.timeout.implicit = 30
    yield driver
    profile = driver.instance.profile
    driver.cleanup()
    profile.cleanup()


@pytest.fixture
def visit(firefox, tmp_path):
    """Each test also fails on an error in a script."""

    def check():
        assert not firefox.execute_script("return document.documentElement.dataset.trouble")

    def open_page(source, name="report"):
        check()
        (tmp_path / f"{name}.html").write_text(source.replace("<head>", NOTE_ERRORS, 1), encoding="utf-8")
        firefox.navigate((tmp_path / f"{name}.html").as_uri())

    yield open_page
    check()


def find(firefox, selector):
    return firefox.find_element(By.CSS_SELECTOR, selector)


def wait_for(firefox, selector, text):
    read = "return document.querySelector(arguments[0])?.textContent"
    within = f"body[data-ready] {selector}"
    Wait(firefox, 30).until(lambda _: firefox.execute_script(read, [within]) == text, message=f"{selector}: {text}")


def press(firefox, *keys):
    firefox.actions.sequence("key", "keyboard").send_keys("".join(keys)).perform()


def test_any_pair_is_shown(firefox, visit):
    for case, arrays in AWKWARD.items():
        visit(render(records.lone(*arrays)), case)
        find(firefox, "body[data-ready]")
        drawn = firefox.execute_script("return [...document.querySelectorAll('canvas')].some(c => c.width > 300)")
        assert drawn == (case not in NOTHING_TO_DRAW), case


def test_a_culprit_its_cells_the_keys_and_the_address(firefox, visit):
    visit(render(records.graph(50)))
    wait_for(firefox, "#detail h2", "node30, replayed on the same inputs")
    find(firefox, "#causes h3 button:last-of-type").click()
    wait_for(firefox, "#detail h2", "node45, replayed on the same inputs")
    find(firefox, "button[name=worst]").click()
    canvas = find(firefox, ".error canvas")
    assert firefox.execute_script(f"return ({COUNT_PIXELS})(...arguments)", [canvas, DARKEST_RED])
    press(firefox, Keys.PAGE_UP * 3, Keys.PAGE_DOWN)
    pointer = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    pointer.pointer_move(5, 5, origin=canvas).click().pointer_move(100, -100, origin=canvas).perform()
    find(firefox, "button[name=zoom-in]").click()
    press(firefox, Keys.ARROW_RIGHT)
    wait_for(firefox, ".index", "[0, 1, 8, 9]")
    find(firefox, "#filter").send_keys("node4")
    Wait(firefox, 30).until(lambda _: "filter=node4" in firefox.get_url())
    firefox.refresh()
    wait_for(firefox, ".index", "[0, 1, 8, 9]")
    wait_for(firefox, "#count", "11 of 50")
    find(firefox, "#table tr[data-entry='41'] td").click()
    wait_for(firefox, "#detail h2", "node41_out")
    firefox.go_back()
    wait_for(firefox, "#detail h2", "node45, replayed on the same inputs")


def test_the_page_works_within_a_notebook_cell(firefox, visit):
    visit("<!doctype html><meta charset=utf-8>" + notebook(records.lone(RAMP, changed(RAMP))))
    firefox.switch_to_frame(find(firefox, "iframe"))
    wait_for(firefox, ".candidate output", "77")
    find(firefox, "button[name=zoom-in]").click()
    press(firefox, Keys.ARROW_RIGHT)
    wait_for(firefox, ".candidate output", "181")
    firefox.switch_to_frame()
