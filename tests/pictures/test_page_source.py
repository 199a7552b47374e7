"""The page as a file. tests/full/page/ uses it in a browser."""

from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from compare_tensors.report.page import notebook, render
from compare_tensors.report.text import lines
from compare_tensors.results import Comparison, Unchecked
from compare_tensors.results.findings import Worded
from tests.pictures import records
from tests.pictures.cases import AWKWARD, NOTHING_TO_DRAW, RAMP, changed

pytestmark = pytest.mark.filterwarnings("error")


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem in ("script", "style") else data

    @property
    def payloads(self):
        return [
            int(found["id"].removeprefix("payload-"))
            for _, found in self.tags
            if found.get("id", "").startswith("payload-")
        ]


@pytest.mark.parametrize("case", AWKWARD)
def test_any_pair_gives_a_page_that_says_whether_it_holds_values(case):
    comparison = records.lone(*AWKWARD[case])
    page = Parsed(render(comparison))
    assert lines(comparison)[0] in page.text
    assert bool(page.payloads) == (case not in NOTHING_TO_DRAW)
    assert ("This page holds tensor values" in page.text) == (not comparison.tensors[0].identical)


def test_the_verdict_and_causes_come_first_and_one_fault_is_told_once():
    comparison = records.graph(50)
    text = Parsed(render(comparison)).text
    parts = (lines(comparison)[0], "Culprits", "model.py:30", "model.py:45", records.INVERTED.fix, "Tensors")
    assert sorted(parts, key=text.index) == list(parts)
    assert text.count(records.INVERTED.summary) == 1


def test_no_text_becomes_markup():
    name = records.HOSTILE
    result = replace(records.judged(RAMP, changed(RAMP), name=name), findings=(Worded(name, name, {}, name, name),))
    hostile = Comparison(
        (result,), name, name, only_reference=(name,), unchecked=(Unchecked(name, name),), notes=(name,)
    )
    for comparison in (hostile, records.resize(name), records.graph(40, prefix=name)):
        source = render(comparison)
        page = Parsed(source.encode().decode())
        assert not {"b", "img"} & {tag for tag, _ in page.tags}
        assert not any({"src", "href", "onerror"} & set(attributes) for _, attributes in page.tags)
        assert "</script><b>" in page.text
        assert "\u202e" not in source


def test_a_thousand_nodes_that_differ_fit_in_10_mb_and_each_has_values():
    source = render(records.graph(1000, shape=(1, 4, 32, 32), faults=(3,)))
    assert len(source.encode()) < 10e6
    assert sorted(Parsed(source).payloads) == list(range(1001))  # the last is the culprit's replay


def test_ten_thousand_tensors_fit_in_10_mb_and_the_worst_has_values():
    random = np.random.default_rng(0)
    usual = records.judged(*random.normal(size=(2, 40, 40)))
    tensors = [
        replace(usual, name=random.bytes(40).hex(), stats=replace(usual.stats, rmse=rmse, max_abs=rmse, mean_abs=rmse))
        for rmse in random.random(10_000).tolist()
    ]
    tensors[9000] = records.judged(RAMP, RAMP * 50, name="worst")
    source = render(Comparison(tuple(tensors)))
    assert len(source.encode()) < 10e6
    assert Parsed(source).payloads[:2] == [0, 9000]


def test_a_notebook_shows_the_text_and_keeps_scripts_inside_a_sandbox():
    comparison = records.named({records.HOSTILE: tuple(np.random.default_rng(0).normal(size=(2, 700, 700)))})
    source = notebook(comparison)
    cell = Parsed(source)
    assert [tag for tag, _ in cell.tags] == ["div", "pre", "b", "iframe"]
    assert lines(comparison)[0] in cell.text
    frame = cell.tags[-1][1]
    assert frame["sandbox"] == "allow-scripts"
    assert Parsed(frame["srcdoc"]).payloads == [0]
    assert len(source) < 1.2e6


def test_a_match_takes_a_notebook_only_its_text():
    assert [tag for tag, _ in Parsed(notebook(records.lone(RAMP, RAMP))).tags] == ["div", "pre", "b"]


def test_an_unexplained_span_says_so_and_what_to_dump_next():
    comparison = records.graph(40, faults=(5,))
    span = replace(comparison.graph.culprits[0], nodes=tuple("abcde"), span=5, findings=(), dump_next=("c_out",))
    text = Parsed(render(replace(comparison, graph=replace(comparison.graph, culprits=(span,))))).text
    assert all(part in text for part in ("A span of 5 nodes", "a … e", "unexplained", "also dump c_out"))
