"""Real Chromium. Every test also fails on a console message, a dialog or a request for anything else."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from compare_tensors.report.page import render


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium on PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    page, path, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), tmp_path / "report.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or trouble.append(request.url))

    def open_page(comparison, source=render):
        path.write_text(source(comparison), encoding="utf-8")
        page.goto("about:blank")
        page.goto(path.as_uri())
        if source is render:
            page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert not trouble
