"""Shows the whole report when `assert report` fails; pytest itself keeps a few hundred characters of it.

pytest loads this in every project where the package is installed, so it imports nothing heavy.
"""

import sys
from collections.abc import Generator
from typing import Any

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: Any) -> Generator[None, Any, None]:
    outcome = yield
    module = sys.modules.get("compare_tensors.report")
    if module is None or call.excinfo is None or not call.excinfo.errisinstance(AssertionError):
        return
    # pytest's rewriting of an assert leaves the value of each subexpression among the locals.
    values = call.excinfo.traceback[-1].locals.values()
    failed = {id(each): each for each in values if type(each) is module.Report and not each.ok}
    for text in (report.text() for report in failed.values()):
        if text not in str(call.excinfo.value):
            outcome.get_result().sections.append(("compare-tensors", text))
