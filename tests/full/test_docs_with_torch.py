import pytest

from tests.doc_examples import pages_with_examples, run_examples


@pytest.mark.parametrize("page", pages_with_examples(needing_torch=True), ids=lambda page: page.name)
def test_examples_run(page, run, tmp_path):
    run_examples(page, run, tmp_path)
