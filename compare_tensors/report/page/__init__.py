"""`--html`: one page that works offline, and the same page within a notebook."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from compare_tensors.core.wording import printable
from compare_tensors.preview import shades
from compare_tensors.report.page import causes, content, values
from compare_tensors.report.text import lines
from compare_tensors.report.visual.charts import coordinate_charts, share_chart, trend_chart
from compare_tensors.report.visual.palette import DARK, LIGHT
from compare_tensors.report.visual.views import NoPicture, subjects, verdict_and_headline
from compare_tensors.results import Comparison

PAGE_BYTES = 8_000_000
NOTEBOOK_BYTES = 1_000_000  # a notebook keeps a copy for each cell that shows a report
MOST_TABLE_ROWS = 2000
SCRIPTS = ("base.js", "chart.js", "cells.js", "panel.js", "viewer.js", "address.js", "table.js", "main.js")
THEMES = {"light": LIGHT, "dark": DARK}


def render(comparison: Comparison) -> str:
    return _page(comparison, PAGE_BYTES, embedded=False)


def notebook(comparison: Comparison) -> str:
    """The terminal's text, which needs no script, and for a difference the page in a frame of its own."""
    has_incomplete = any(result.verdict == "incomplete" for result in comparison.tensors)
    page = _page(comparison, NOTEBOOK_BYTES, embedded=True) if comparison.verdict == "differ" or has_incomplete else ""
    template = _templates().get_template("notebook.html")
    return template.render(comparison=comparison, lines=lines(comparison), page=Markup.escape(page), inks=LIGHT.inks)


def _page(comparison: Comparison, budget: int, embedded: bool) -> str:
    entries, positions = content.entries(comparison)
    shown = [subject.result for subject in subjects(comparison)]
    first = content.opening(comparison, shown, positions)
    shown = [result for result in shown if result.reopen and not result.identical]
    order = [positions[id(result)] for result in shown]
    script = "\n".join(_source(name) for name in SCRIPTS)
    manifest = values.packed(_manifest(comparison, entries, positions) | {"first": first})
    payloads, reasons = {}, {}
    for at, payload in zip(order, values.payloads(shown, max(budget - len(manifest), budget // 10)), strict=True):
        if isinstance(payload, NoPicture):
            reasons[str(at)] = printable(str(payload))
        elif payload:
            payloads[at] = Markup(payload)
    rows = sum("unlisted" not in entry for entry in entries)
    is_one_tensor = comparison.lone or comparison.resize is not None
    template = _templates().get_template("page.html")
    return template.render(
        comparison=comparison,
        verdict=verdict_and_headline(comparison),
        causes=causes.causes(comparison, positions),
        listing=rows > 1 if is_one_tensor else rows > 0,
        limits={"causes": causes.MOST_CAUSES, "places": causes.MOST_PLACES, "rows": MOST_TABLE_ROWS},
        embedded=embedded,
        themes=THEMES,
        style=Markup(_source("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        manifest=Markup(manifest),
        reasons=Markup(values.packed(reasons)),
        payloads=payloads,
        holds_values=bool(payloads or reasons),  # a scalar is told in place of a picture
    )


def _manifest(comparison: Comparison, entries: list[content.Entry], positions: dict[int, int]) -> dict[str, object]:
    trend, shares, resize = trend_chart(comparison), share_chart(comparison), comparison.resize
    return {
        "entries": entries,
        "trend": trend and values.chart_data(trend),
        "shares": shares and values.chart_data(shares),
        "by_share": shares is not None and not (comparison.graph and comparison.graph.culprits),
        "steps": content.steps(comparison, entries, positions),
        "coordinates": [
            values.chart_data(chart)
            for axis in (resize.coordinates if resize else ())
            for chart in coordinate_charts(axis)
        ],
        "shades": {name: getattr(shades, name) for name in ("RAMP", "FIRST_FAILING", "NAN", "INFINITE", "MASKED")},
        "palettes": {
            name: {palette: theme.colours(palette) for palette in ("value", "error")} for name, theme in THEMES.items()
        },
    }


def _source(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _as_text(value: object) -> object:
    """Beyond escaping: control characters, direction overrides and lone surrogates are spelled out."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
