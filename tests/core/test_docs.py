import re

import pytest

from compare_tensors.cli.compare import compare
from tests.doc_examples import PAGES, ROOT, pages_with_examples, run_examples


@pytest.mark.parametrize("page", pages_with_examples(needing_torch=False), ids=lambda page: page.name)
def test_examples_run(page, run, tmp_path):
    run_examples(page, run, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_every_flag_is_documented():
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    flags = {(option.secondary_opts or option.opts)[0] for option in compare.params} - {"--version"}
    assert [flag for flag in flags if flag.startswith("--") and f"`{flag}" not in manual] == []
