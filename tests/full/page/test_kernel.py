"""A real Jupyter kernel, and what it sends to the notebook."""

import base64
import io

import pytest
from jupyter_client.manager import start_new_kernel
from PIL import Image
from playwright.sync_api import expect

SET_UP = """
import numpy as np, compare_tensors as ct
reference = np.arange(360.0).reshape(3, 10, 12)
report = ct.compare(reference, np.where(reference == 153, 7, reference))
"""
ENDLESS = """
import onnx.parser
model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 20]>
    model (float[4] x) => (float[4] y) <bool go = {1}, int64 trips = {9223372036854775807}> {
        y = Loop(trips, go, x) <body = trip (int64 i, bool on, float[4] v) => (bool again, float[4] w) {
            again = Identity(on)
            w = Neg(v)
        }>
    }''')
import os, signal, threading
threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()  # what the stop button sends
ct.compare(model, model)
"""


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs code, and gives what the cell shows: a value in each of its forms, or the name of an error."""
    folder = tmp_path_factory.mktemp("kernel")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        manager, client = start_new_kernel(startup_timeout=120)

    def run_cell(code):
        outputs = []
        client.execute_interactive(code, output_hook=outputs.append, timeout=120, stop_on_error=False)
        shown = [each["content"] for each in outputs if each["msg_type"] not in ("status", "execute_input")]
        return [each.get("data") or each.get("ename") or each for each in shown]

    try:
        assert run_cell(SET_UP) == []
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_report_shows_its_text_and_a_page_that_works(cell, show):
    (shown,) = cell("report")
    assert shown["text/plain"].startswith("DIFFER: 1 of 360 values")
    frame = show(None, lambda _: "<!doctype html><meta charset=utf-8>" + shown["text/html"]).frame_locator("iframe")
    expect(frame.locator(".panel output")).to_have_text(["153", "7", "-146"])
    frame.get_by_role("button", name="Zoom in").click()
    frame.locator(".panels:focus").press("ArrowRight")
    expect(frame.locator(".index")).to_have_text("[1, 2, 10]")


def test_the_figure_is_shown_once_and_needs_no_pyplot(cell):
    (shown,) = cell("report.figure()")
    assert Image.open(io.BytesIO(base64.b64decode(shown["image/png"]))).width > 1000
    assert cell("import sys; 'matplotlib.pyplot' in sys.modules") == [{"text/plain": "False"}]


def test_the_stop_button_ends_an_endless_loop_and_the_kernel_lives(cell):
    assert cell(ENDLESS) == ["KeyboardInterrupt"]
    assert cell("report.verdict") == [{"text/plain": "'differ'"}]
